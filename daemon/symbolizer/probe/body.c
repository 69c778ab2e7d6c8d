/*
 * The instructions at which a function's calls begin and end.
 *
 * A return probe would be simpler, but it replaces the return address. That crashes Go, breaks C++
 * exceptions and makes a system call that seccomp filters kill for. So each return instruction gets
 * an ordinary probe, and so does each jump to another function. A probe in the middle of an
 * instruction would corrupt it, so a function that does not decode cleanly is refused.
 */
#include "daemon/symbolizer/probe/machine.h"
#include "daemon/symbolizer/request.h"
#include "lib/record/probe_tag.h"

#define PARTS_MAX 8
#define PART_BYTES_MAX (4 * MIB)
#define LOCK_PREFIX 0xf0
#define GO_STACK_CHECK_MAX 8 /* instructions */

struct body_scan {
    struct request_dso *dso;
    struct elf_image *image;
    struct symbol parts[PARTS_MAX]; /* the function, and then its cold parts */
    size_t part_count;
    unsigned flags;
    bool after_branch; /* the last instruction may or may not have gone to an entry */
    uint64_t counted_at;
    size_t site_count;
    struct buffer sites;
};

static bool symbol_has(const struct symbol *symbol, uint64_t address) {
    return address - symbol->start < symbol->size;
}

/*
 * Only the file itself says where code begins and ends. A user can forge the debug file of a system
 * library, and a probe stays with its task into a setuid program.
 */
static bool scan_find_code(const struct body_scan *scan, uint64_t address, struct symbol *found) {
    struct symbol named;

    if (image_find_own_symbol(scan->image, address, found))
        return true;
    if (!image_find_unwind_entry(scan->image, &scan->dso->source, address, found))
        return false;
    if (image_find_symbol(scan->image, &scan->dso->source, found->start, &named))
        found->name = named.name;
    return true;
}

/* Without a symbol, a cold part shows by starting with its function's frame on the stack. */
static bool scan_is_cold_part(const struct body_scan *scan, const struct symbol *code) {
    uint64_t rule[2];

    if (code->name)
        return symbol_is_cold_part(code->name);
    return image_frame_rule(scan->image, &scan->dso->source, code->start, rule) &&
           (rule[0] != DWARF_SP || rule[1] != ENTRY_CFA_OFFSET);
}

static void scan_add_site(struct body_scan *scan, uint64_t address, unsigned roles, uint64_t target,
                          const char *import) {
    uint64_t offset = 0;

    if (scan->site_count++ > PROBE_SITES_MAX)
        return;
    image_offset(scan->image, address, &offset);
    buffer_varint(&scan->sites, offset);
    buffer_varint(&scan->sites, roles);
    buffer_varint(&scan->sites, target);
    buffer_string(&scan->sites, import);
}

/* The roles of a jump. `import` is set for one to a stub in the PLT. */
static unsigned scan_jump(struct body_scan *scan, uint64_t target, const char **import) {
    struct symbol code;

    if (target == scan->parts[0].start)
        return PROBE_LOOP;
    for (size_t i = 0; i < scan->part_count; i++)
        if (symbol_has(&scan->parts[i], target))
            return 0;

    bool known = scan_find_code(scan, target, &code);

    if (known && scan->part_count < PARTS_MAX && scan_is_cold_part(scan, &code)) {
        scan->parts[scan->part_count++] = code;
        return 0;
    }
    if (!known || code.start != target) {
        scan->flags |= BODY_ESCAPES;
        return 0;
    }
    *import = code.name && strstr(code.name, "@plt") ? code.name : NULL;
    return PROBE_TAIL_CALL;
}

/* Whether the instructions fill the part exactly, and each of its own jumps lands on one. */
static bool decodes_cleanly(const uint8_t *code, size_t size) {
    CLEANUP(freep) bool *starts = calloc(size, sizeof(*starts));
    struct instruction instruction;

    for (size_t at = 0; starts && at < size; at += instruction.size) {
        if (!native_decode(code + at, size - at, &instruction))
            return false;
        starts[at] = true;
        /* glibc jumps over a LOCK prefix while it has only one thread. */
        if (NATIVE_MACHINE == EM_X86_64 && code[at] == LOCK_PREFIX)
            starts[at + 1] = true;
    }
    for (size_t at = 0; starts && at < size; at += instruction.size) {
        native_decode(code + at, size - at, &instruction);

        size_t target = at + instruction.size + (size_t)(int64_t)instruction.distance;

        if ((instruction.flow == FLOW_JUMP || instruction.flow == FLOW_BRANCH) && target < size &&
            !starts[target])
            return false;
    }
    return starts;
}

/*
 * A Go function starts again once its stack has grown, or its goroutine has been preempted. Gives
 * the length of the check that leads there: branches to a block that calls and then jumps back.
 */
static size_t go_stack_check_size(const uint8_t *code, size_t size) {
    struct instruction instruction;
    size_t at = 0, checked = 0, block = 0;

    for (size_t i = 0;
         i < GO_STACK_CHECK_MAX && at < size && native_decode(code + at, size - at, &instruction);
         i++) {
        at += instruction.size;

        size_t target = at + (size_t)(int64_t)instruction.distance;

        if (instruction.flow == FLOW_BRANCH && (!block || block == target)) {
            block = target;
            checked = at;
        } else if (instruction.flow != FLOW_NEXT) {
            break;
        }
    }
    for (at = block; block && at < size && native_decode(code + at, size - at, &instruction);) {
        at += instruction.size;
        if (instruction.flow == FLOW_JUMP && at + (size_t)(int64_t)instruction.distance == 0)
            return checked;
        if (instruction.flow != FLOW_NEXT && instruction.flow != FLOW_CALL)
            break;
    }
    return 0;
}

static void scan_instruction(struct body_scan *scan, uint64_t address, const uint8_t *code,
                             const struct instruction *instruction) {
    uint64_t target = address + instruction->size + (uint64_t)(int64_t)instruction->distance;
    const char *import = NULL;
    unsigned roles = 0;

    if (instruction->flow == FLOW_JUMP || instruction->flow == FLOW_BRANCH)
        roles = scan_jump(scan, target, &import);
    else if (instruction->flow == FLOW_RETURN)
        roles = PROBE_RETURN;
    if (roles == PROBE_LOOP && scan->counted_at == scan->parts[0].start)
        scan->flags |= BODY_LOOPS;
    if (roles && (!native_can_probe(code) ||
                  (roles == PROBE_RETURN && !native_is_return(code, instruction->size)))) {
        scan->flags |= BODY_ESCAPES;
        roles = 0;
    }
    roles |= scan->after_branch && native_can_probe(code) ? PROBE_NOT_TAKEN : 0;
    scan->after_branch = instruction->flow == FLOW_BRANCH && roles & (PROBE_LOOP | PROBE_TAIL_CALL);
    roles |= address == scan->parts[0].start ? PROBE_ENTRY : 0;
    if (roles)
        scan_add_site(scan, address, roles, roles & PROBE_TAIL_CALL ? target : 0, import);
}

static enum probe_refusal scan_part(struct body_scan *scan, struct symbol part) {
    CLEANUP(freep)
    uint8_t *code = part.size && part.size <= PART_BYTES_MAX ? malloc(part.size) : NULL;
    struct instruction instruction;

    if (!code || !request_dso_begin(scan->dso, PHASE_SYMBOLS) ||
        image_read_code(scan->image, &scan->dso->source, part.start, code, part.size) !=
            part.size ||
        !decodes_cleanly(code, part.size))
        return REFUSAL_UNDECODABLE;
    if (part.start == scan->parts[0].start) {
        if (!native_can_probe(code))
            return REFUSAL_INSTRUCTION;
        scan->counted_at += scan->flags & BODY_GO ? go_stack_check_size(code, part.size) : 0;
    }
    for (size_t at = 0; at < part.size; at += instruction.size) {
        native_decode(code + at, part.size - at, &instruction);
        scan_instruction(scan, part.start + at, code + at, &instruction);
    }
    return REFUSAL_NONE;
}

static enum probe_refusal scan_body(struct body_scan *scan, uint64_t address) {
    enum probe_refusal refusal = REFUSAL_NONE;
    struct go_function function;

    if (!scan->image || !scan_find_code(scan, address, scan->parts) ||
        scan->parts->start != address)
        return REFUSAL_UNDECODABLE;
    if (scan->image->machine != NATIVE_MACHINE)
        return REFUSAL_MACHINE;
    scan->flags = go_table_find(&scan->image->go, address, &function) ? BODY_GO : 0;
    scan->part_count = 1;
    for (size_t i = 0; i < scan->part_count && !refusal; i++)
        refusal = scan_part(scan, scan->parts[i]);
    return refusal;
}

int request_probe_body(struct symbolizer_request *request) {
    uint64_t address = cursor_varint(&request->in), offset = 0;

    if (!request->dso_count || request->in.failed || request->dsos->key.kind != DSO_FILE)
        return -EPROTO;

    struct body_scan scan = {
        .dso = request->dsos, .image = request_dso_image(request->dsos), .counted_at = address};
    enum probe_refusal refusal = scan_body(&scan, address);

    if (!refusal)
        image_offset(scan.image, scan.counted_at, &offset);
    buffer_varint(request->out, refusal);
    buffer_varint(request->out, scan.flags);
    buffer_varint(request->out, offset);
    buffer_append(request->out, scan.sites.data, refusal ? 0 : scan.sites.size);
    request->out->failed |= scan.sites.failed;
    buffer_deinit(&scan.sites);
    return 0;
}
