/*
 * A function undoes its frame before it returns, so following its code to a return shows where the
 * return address and the saved registers are. One that never returns is followed from its start
 * instead. Either can be fooled, so the unwinder checks the caller that such a rule gives.
 */
#include "daemon/symbolizer/unwind/infer.h"

#include "daemon/symbolizer/unwind/instruction.h"

#define STEPS_MAX 8192
#define PENDING_PATHS_MAX 256
#define STORES_MAX 16
#define FRAME_BYTES_MAX (16 * MIB)
#define START_SEARCH_BYTES 192

/* An address, from the value that sp or fp had where the walk began. */
struct stack_place {
    uint8_t base; /* or NO_REGISTER, if it is unknown */
    int32_t offset;
};

/* In a path's `restored`: the register is as it was where the walk began. */
#define UNCHANGED (NO_REGISTER + 1)

struct path_store {
    struct stack_place at;
    uint8_t target;
    struct stack_place restored, fp; /* as they were then */
};

struct code_path {
    uint64_t address;
    struct stack_place sp, fp;
    struct stack_place sp_at_call;              /* at the latest one */
    struct stack_place restored[ARCH_REGS_MAX]; /* where each register was last loaded from */
    struct path_store stores[STORES_MAX];
    size_t store_count;
};

struct code_walk {
    struct elf_image *image;
    struct file_source *source;
    const struct arch_regs *arch;
    instruction_decoder *decode;
    uint64_t preserved; /* a bit for each register that a caller needs back */
};

static const struct stack_place nowhere = {.base = NO_REGISTER};

static bool walk_init(struct code_walk *walk, struct elf_image *image, struct file_source *source) {
    *walk = (struct code_walk){image, source, arch_regs_for(image->machine), NULL, 0};
    if (image->machine == EM_X86_64) {
        walk->decode = instruction_decode_x86_64;
        walk->preserved = 0xf048; /* rbx, rbp, r12 to r15 */
    } else if (image->machine == EM_AARCH64) {
        walk->decode = instruction_decode_arm64;
        walk->preserved = 0x7ff80000; /* x19 to x30 */
    }
    return walk->decode;
}

static bool calls_push(const struct code_walk *walk) {
    return walk->arch->return_address == walk->arch->pc;
}

static bool walk_decode(const struct code_walk *walk, uint64_t address, struct instruction *out) {
    uint8_t code[INSTRUCTION_BYTES_MAX];

    return walk->decode(
        code, image_read_code(walk->image, walk->source, address, code, sizeof(code)), out);
}

static struct stack_place path_place(const struct code_walk *walk, const struct code_path *path,
                                     uint8_t base, int32_t offset) {
    struct stack_place from = base == walk->arch->sp   ? path->sp
                              : base == walk->arch->fp ? path->fp
                                                       : nowhere;
    int64_t sum = (int64_t)from.offset + offset;

    if (from.base == NO_REGISTER || llabs(sum) > (int64_t)FRAME_BYTES_MAX)
        return nowhere;
    return (struct stack_place){from.base, (int32_t)sum};
}

static const struct path_store *path_store_at(const struct code_path *path, struct stack_place at) {
    for (size_t i = path->store_count; i-- > 0;)
        if (path->stores[i].at.base == at.base && path->stores[i].at.offset == at.offset)
            return &path->stores[i];
    return NULL;
}

static void path_apply(const struct code_walk *walk, struct code_path *path,
                       const struct instruction_effect *effect) {
    struct stack_place place = path_place(walk, path, effect->base, effect->offset);
    bool preserved = walk->preserved >> effect->target & 1;
    struct stack_place value = effect->kind == EFFECT_SET ? place : nowhere;

    if (effect->kind == EFFECT_STORE) {
        if (preserved && place.base != NO_REGISTER && path->store_count < STORES_MAX)
            path->stores[path->store_count++] = (struct path_store){
                place, effect->target, path->restored[effect->target], path->fp};
        return;
    }
    if (effect->kind == EFFECT_LOAD && preserved) {
        const struct path_store *store = path_store_at(path, place);

        path->restored[effect->target] = !store                            ? place
                                         : store->target == effect->target ? store->restored
                                                                           : nowhere;
        if (store && store->target == walk->arch->fp)
            value = store->fp;
    }
    if (effect->target == walk->arch->sp)
        path->sp = value;
    if (effect->target == walk->arch->fp)
        path->fp = value;
}

static void path_call(const struct code_walk *walk, struct code_path *path) {
    path->sp_at_call = path->sp;
    if (!calls_push(walk))
        path->restored[walk->arch->return_address] = nowhere;
}

/* A call that never returns runs on into the next function, whose return undoes none of ours. */
static bool path_can_return(const struct code_walk *walk, const struct code_path *path) {
    if (path->sp.base == NO_REGISTER || (path->sp.base == walk->arch->sp && path->sp.offset < 0) ||
        (path->sp.base == path->sp_at_call.base && path->sp.offset <= path->sp_at_call.offset))
        return false;
    return calls_push(walk) ? !path_store_at(path, path->sp)
                            : path->restored[walk->arch->return_address].base != NO_REGISTER;
}

/* Moves `path` to the instruction at `goal`, or for 0 to a return. False if none is reached. */
static bool walk_to(const struct code_walk *walk, struct code_path *path, uint64_t goal) {
    CLEANUP(array_cleanup) ARRAY(struct code_path) pending = {0};
    CLEANUP(table_deinit) struct table seen = {0};

    while (!goal || path->address != goal) {
        struct instruction next;

        if (seen.count == STEPS_MAX)
            return false;
        if (table_get(&seen, path->address) || table_add(&seen, path->address, 1) < 0 ||
            !walk_decode(walk, path->address, &next))
            next = (struct instruction){.flow = FLOW_STOP};
        for (size_t i = 0; i < next.effect_count; i++)
            path_apply(walk, path, &next.effects[i]);
        path->address += next.size;
        if (next.flow == FLOW_CALL)
            path_call(walk, path);
        if (next.flow == FLOW_JUMP)
            path->address += (uint64_t)(int64_t)next.distance;
        if (next.flow == FLOW_BRANCH && pending.count < PENDING_PATHS_MAX &&
            array_push(&pending, *path) >= 0)
            pending.items[pending.count - 1].address += (uint64_t)(int64_t)next.distance;
        if (next.flow == FLOW_RETURN && !goal && path_can_return(walk, path))
            return true;
        if (next.flow != FLOW_RETURN && next.flow != FLOW_STOP)
            continue;
        if (!pending.count)
            return false;
        *path = pending.items[--pending.count];
    }
    return true;
}

static struct code_path path_from(const struct code_walk *walk, uint64_t address) {
    struct code_path path = {
        .address = address,
        .sp.base = walk->arch->sp,
        .fp.base = walk->arch->fp,
        .sp_at_call = nowhere,
    };

    for (size_t i = 0; i < ARCH_REGS_MAX; i++)
        path.restored[i].base = UNCHANGED;
    return path;
}

static void rule_begin(const struct code_walk *walk, struct cfi_rule *rule,
                       struct stack_place cfa) {
    rule_init(rule, walk->arch, RULE_INFERRED, cfa.base, cfa.offset);
    if (calls_push(walk))
        rule_save_at(rule, walk->arch->return_address, -8);
}

static bool infer_from_return(const struct code_walk *walk, uint64_t address, bool after_call,
                              struct cfi_rule *rule) {
    struct code_path path = path_from(walk, address);

    if (after_call)
        path_call(walk, &path);
    if (!walk_to(walk, &path, 0))
        return false;

    struct stack_place cfa = {path.sp.base, path.sp.offset + (calls_push(walk) ? 8 : 0)};

    rule_begin(walk, rule, cfa);
    for (uint8_t i = 0; i < walk->arch->register_count; i++) {
        if (path.restored[i].base == cfa.base)
            rule_save_at(rule, i, path.restored[i].offset - cfa.offset);
        else if (path.restored[i].base != UNCHANGED)
            rule->locations[rule->count++] =
                (struct cfi_location){.target = i, .kind = LOCATION_REGISTER, .base = NO_REGISTER};
    }
    return true;
}

static bool infer_from_start(const struct code_walk *walk, uint64_t start, uint64_t address,
                             struct cfi_rule *rule) {
    const struct arch_regs *arch = walk->arch;
    struct code_path path = path_from(walk, start);
    int32_t pushed = calls_push(walk) ? 8 : 0;
    uint64_t saved = 0;

    if (!walk_to(walk, &path, address))
        return false;

    /* Code without frame pointers may keep the address of a local variable in fp. */
    const struct path_store *record =
        path.fp.base == arch->sp ? path_store_at(&path, path.fp) : NULL;
    bool by_fp = record && record->target == arch->fp;
    struct stack_place now = by_fp ? path.fp : path.sp;

    if (now.base != arch->sp || now.offset > 0)
        return false;
    rule_begin(walk, rule, (struct stack_place){by_fp ? arch->fp : arch->sp, pushed - now.offset});
    for (const struct path_store *store = path.stores; store < path.stores + path.store_count;
         store++) {
        if (store->at.base == arch->sp && !(saved >> store->target & 1))
            rule_save_at(rule, store->target, store->at.offset - pushed);
        saved |= UINT64_C(1) << store->target;
    }
    return true;
}

/* The x86-64 ABI has the outermost frame clear rbp. */
static bool clears_frame_pointer(const struct code_walk *walk, uint64_t address) {
    uint8_t code[12];

    return image_read_code(walk->image, walk->source, address - sizeof(code), code, sizeof(code)) ==
               sizeof(code) &&
           memmem(code, sizeof(code), "\x31\xed\x5f", 3); /* xor %ebp, %ebp; pop %rdi */
}

/* Without a symbol: the nearest x86-64 prologue that leaves the stack aligned for this call. */
static bool infer_from_prologue(const struct code_walk *walk, uint64_t address,
                                struct cfi_rule *rule) {
    uint8_t code[START_SEARCH_BYTES];

    if (image_read_code(walk->image, walk->source, address - sizeof(code), code, sizeof(code)) !=
        sizeof(code))
        return false;
    for (size_t at = sizeof(code) - 2; at >= 5; at--) {
        struct instruction first;
        /* A return, the end of some padding, or a jump or call. */
        bool after_end = code[at - 1] == 0xc3 || code[at - 1] == 0x90 || code[at - 1] == 0xcc ||
                         code[at - 1] == 0 || (code[at - 5] & 0xfe) == 0xe8;

        if (after_end && walk->decode(code + at, sizeof(code) - at, &first) && first.effect_count &&
            first.effects[0].target == walk->arch->sp && first.effects[0].offset < 0 &&
            infer_from_start(walk, address - sizeof(code) + at, address, rule) &&
            rule->cfa.offset % 16 == 0)
            return true;
    }
    return false;
}

bool infer_rule(struct elf_image *image, struct file_source *source, uint64_t address,
                bool after_call, struct cfi_rule *rule) {
    struct code_walk walk;
    struct symbol symbol;

    if (!walk_init(&walk, image, source))
        return false;
    if (infer_from_return(&walk, address, after_call, rule))
        return true;
    if (after_call && calls_push(&walk) && clears_frame_pointer(&walk, address)) {
        rule_init(rule, walk.arch, RULE_OUTERMOST, walk.arch->sp, 0);
        return true;
    }
    if (image_find_symbol(image, source, address - after_call, &symbol))
        return infer_from_start(&walk, symbol.start, address, rule);
    return after_call && calls_push(&walk) && infer_from_prologue(&walk, address, rule);
}

int infer_call_before(struct elf_image *image, struct file_source *source, uint64_t address,
                      int32_t *distance) {
    /* The direct call is tried first. Longer ones only add prefixes. */
    static const uint8_t x86_sizes[] = {5, 2, 3, 4, 6, 7, 0};
    static const uint8_t arm64_sizes[] = {4, 0};
    struct code_walk walk;
    struct instruction call;
    uint8_t byte;

    *distance = 0;
    if (!walk_init(&walk, image, source) || !image_read_code(image, source, address - 1, &byte, 1))
        return -1;
    for (const uint8_t *size = calls_push(&walk) ? x86_sizes : arm64_sizes; *size; size++) {
        if (walk_decode(&walk, address - *size, &call) && call.flow == FLOW_CALL &&
            call.size == *size) {
            *distance = call.distance;
            return 1;
        }
    }
    return 0;
}
