#include "daemon/symbolizer/unwind/rules.h"

#include "daemon/symbolizer/unwind/go_rules.h"
#include "daemon/symbolizer/unwind/infer.h"

#include <dwarf.h>

#define CACHED_OFFSETS_MAX (512 * KIB)
#define ENTRY_CODE_BYTES_MAX 128
#define CHECKED_FUNCTIONS_MAX 256
#define CHECKED_ROWS_MAX 12

void rules_deinit(struct cfi_rules *rules) {
    table_deinit(&rules->by_offset);
    intern_deinit(&rules->stored);
}

static const void *store(struct cfi_rules *rules, const void *bytes, size_t size) {
    uint32_t id = intern_add(&rules->stored, bytes, size);

    return id ? intern_get(&rules->stored, id)->bytes : NULL;
}

static bool fits_offset(uint64_t number) {
    return (int64_t)number == (int32_t)number;
}

static bool location_expression(struct cfi_rules *rules, const Dwarf_Op *ops, size_t count,
                                struct cfi_location *location) {
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    struct cfi_expression head = {.count = count};

    if (count > EXPRESSION_OPERATIONS_MAX)
        return false;
    buffer_append(&bytes, &head, sizeof(head));
    for (size_t i = 0; i < count; i++) {
        struct cfi_operation operation = {ops[i].atom, ops[i].number, ops[i].number2};

        buffer_append(&bytes, &operation, sizeof(operation));
    }
    location->expression = bytes.failed ? NULL : store(rules, bytes.data, bytes.size);
    return location->expression;
}

static bool location_cfa(struct cfi_rules *rules, Dwarf_Frame *frame,
                         struct cfi_location *location) {
    Dwarf_Op *ops;
    size_t count;

    if (dwarf_frame_cfa(frame, &ops, &count) < 0 || !count)
        return false;
    if (count == 1 && ops->atom == DW_OP_bregx && ops->number < ARCH_REGS_MAX &&
        fits_offset(ops->number2)) {
        location->base = (uint16_t)ops->number;
        location->offset = (int32_t)ops->number2;
        return true;
    }
    location->kind = LOCATION_EXPRESSION;
    return location_expression(rules, ops, count, location);
}

static bool location_register(struct cfi_rules *rules, const Dwarf_Op *ops, size_t count,
                              struct cfi_location *location) {
    bool from_cfa = ops->atom == DW_OP_call_frame_cfa;

    if (count == 1 && ops->atom == DW_OP_regx) {
        location->kind = LOCATION_REGISTER;
        location->base = (uint16_t)MIN(ops->number, ARCH_REGS_MAX);
        return true;
    }
    if (from_cfa && (count == 1 || (count == 2 && ops[1].atom == DW_OP_plus_uconst &&
                                    fits_offset(ops[1].number)))) {
        location->kind = LOCATION_AT_CFA;
        location->offset = count == 2 ? (int32_t)ops[1].number : 0;
        return true;
    }

    bool is_value = ops[count - 1].atom == DW_OP_stack_value;

    location->kind = is_value ? LOCATION_EXPRESSION : LOCATION_AT_EXPRESSION;
    return location_expression(rules, ops, count - is_value, location);
}

static const struct cfi_location *rule_location(const struct cfi_rule *rule, uint8_t target) {
    for (size_t i = 0; i < rule->count; i++)
        if (rule->locations[i].target == target)
            return &rule->locations[i];
    return NULL;
}

static void find_frame_record(const struct arch_regs *arch, struct cfi_rule *rule) {
    const struct cfi_location *fp = rule_location(rule, arch->fp);
    const struct cfi_location *pc = rule_location(rule, rule->return_address);

    /* arm64 code counts its CFA from sp even when it keeps a frame pointer. */
    rule->has_frame_record =
        fp && pc && fp->kind == LOCATION_AT_CFA && pc->kind == LOCATION_AT_CFA &&
        pc->offset == (int64_t)fp->offset + 8 &&
        (rule->cfa.base == arch->fp || !arch->record_ends_frame || rule->kind == RULE_INFERRED);
    rule->record = rule->has_frame_record ? fp->offset : 0;
}

static bool rule_from_frame(struct cfi_rules *rules, const struct arch_regs *arch,
                            Dwarf_Frame *frame, struct cfi_rule *rule) {
    bool signal;
    int column = dwarf_frame_info(frame, NULL, NULL, &signal);

    if (column < 0 || column >= arch->register_count)
        return false;
    rule_init(rule, arch, signal ? RULE_SIGNAL : RULE_CALL, 0, 0);
    rule->return_address = (uint8_t)column;
    for (uint8_t number = 0; number < arch->register_count; number++) {
        Dwarf_Op room[3];
        Dwarf_Op *ops;
        size_t count;

        if (dwarf_frame_register(frame, number, room, &ops, &count) < 0)
            return false;
        /* libdw also calls "undefined" some registers that the tables just do not mention. */
        if (!count && ops && number == column)
            rule->kind = RULE_OUTERMOST;
        if (!count || (number == arch->sp && count == 2 && ops[0].atom == DW_OP_call_frame_cfa &&
                       ops[1].atom == DW_OP_stack_value))
            continue;
        rule->locations[rule->count].target = number;
        if (!location_register(rules, ops, count, &rule->locations[rule->count++]))
            return false;
    }
    if (!location_cfa(rules, frame, &rule->cfa))
        return rule->kind == RULE_OUTERMOST;
    find_frame_record(arch, rule);
    return true;
}

/* A return address is looked up less one, and a sample can be at either instruction. */
static bool is_sigreturn(const struct arch_regs *arch, const struct elf_image *image,
                         uint64_t offset) {
    const uint64_t starts[] = {offset + 1, offset, offset - 4};
    const size_t size = sizeof(arch->sigreturn);

    for (size_t i = 0; arch->signal_registers && i < COUNT_OF(starts); i++)
        if (image->memory.size >= size && starts[i] <= image->memory.size - size &&
            memcmp(image->memory.data + starts[i], arch->sigreturn, size) == 0)
            return true;
    return false;
}

static void rule_for_sigreturn(const struct arch_regs *arch, struct cfi_rule *rule) {
    rule_init(rule, arch, RULE_SIGNAL, arch->sp, 0);
    rule->return_address = arch->pc;
    for (uint8_t i = 0; i < arch->register_count; i++)
        rule_save_at(rule, arch->sampled[i], arch->signal_registers + 8 * i);
}

/* The dynamic loader's _start, for one, has no table to say that it is the outermost frame. */
static bool is_entry_code(const struct elf_image *image, uint64_t address) {
    struct symbol symbol;

    if (!image->entry || address - image->entry >= ENTRY_CODE_BYTES_MAX ||
        address >= function_starts_after(&image->starts, image->entry - 1))
        return false;
    if (symtab_find(&image->symbols, address, &symbol))
        return symbol.start == image->entry || strcmp(symbol.name, "_dl_start_user") == 0;
    return image->starts.count;
}

/* musl's has no table. The registers are in a ucontext_t on top of the stack. */
static bool rule_for_x86_sigreturn(const struct arch_regs *arch, struct elf_image *image,
                                   struct file_source *source, uint64_t address,
                                   struct cfi_rule *rule) {
    static const uint8_t sigreturn[] = {0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05};
    static const uint8_t saved[] = {8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16};
    uint8_t code[sizeof(sigreturn)];

    if (arch->elf_machine != EM_X86_64 ||
        image_read_code(image, source, address, code, sizeof(code)) != sizeof(code) ||
        memcmp(code, sigreturn, sizeof(code)) != 0)
        return false;
    rule_init(rule, arch, RULE_SIGNAL, arch->sp, 0);
    for (size_t i = 0; i < COUNT_OF(saved); i++)
        rule_save_at(rule, saved[i], 40 + 8 * (int32_t)i);
    return true;
}

/* A coroutine's first function is entered with a return address that its library has made up. */
static bool rule_if_planted(const struct arch_regs *arch, struct elf_image *image,
                            struct file_source *source, uint64_t address, struct cfi_rule *rule) {
    int32_t callee;

    if (infer_call_before(image, source, address, &callee) != 0)
        return false;
    rule_guess(arch, rule);
    rule->is_planted = true;
    return true;
}

static void rule_without_table(const struct arch_regs *arch, struct elf_image *image,
                               struct file_source *source, uint64_t address, bool is_return,
                               struct cfi_rule *rule) {
    bool pushes = arch->return_address == arch->pc;
    uint64_t next = address + is_return;
    struct symbol symbol;

    if (symtab_find(&image->stubs, address, &symbol)) {
        /* 11 bytes in, a lazy x86 stub has pushed its number. */
        int32_t pushed = address - symbol.start < 11 ? 8 : 16;

        rule_init(rule, arch, RULE_CALL, arch->sp, pushes ? pushed : 0);
        if (pushes)
            rule_save_at(rule, arch->return_address, -8);
    } else if (is_entry_code(image, address)) {
        rule_init(rule, arch, RULE_OUTERMOST, arch->sp, 0);
    } else if (rule_for_x86_sigreturn(arch, image, source, next, rule) ||
               (is_return && rule_if_planted(arch, image, source, next, rule))) {
        return;
    } else if (infer_rule(image, source, next, is_return, rule)) {
        find_frame_record(arch, rule);
    } else {
        rule_guess(arch, rule);
    }
}

static bool rule_for_address(struct cfi_rules *rules, struct elf_image *image,
                             struct file_source *source, uint64_t address, enum code_site site,
                             struct cfi_rule *rule) {
    const struct arch_regs *arch = arch_regs_for(image->machine);
    CLEANUP(freep) Dwarf_Frame *frame = NULL;
    int r = go_rule(&image->go, arch, address, site, rule);

    if (r != -ENOENT)
        return r >= 0;
    r = image_find_frame(image, source, address, &frame);
    if (r == -ENOENT)
        rule_without_table(arch, image, source, address, site == SITE_RETURN, rule);
    else if (r < 0 || !rule_from_frame(rules, arch, frame, rule))
        return false;
    else if (site == SITE_RETURN && rule->kind == RULE_CALL &&
             function_starts_after(&image->starts, address) == address + 1)
        rule_if_planted(arch, image, source, address + 1, rule);
    return true;
}

static bool rule_make(struct cfi_rules *rules, struct elf_image *image, struct file_source *source,
                      uint64_t offset, enum code_site site, struct cfi_rule *rule) {
    const struct arch_regs *arch = arch_regs_for(image->machine);
    struct symbol symbol;
    uint64_t address;

    if (!arch || !image_address(image, offset, &address))
        return false;
    if (site == SITE_CALL) {
        rule_init(rule, arch, RULE_CALL, 0, 0);
        return infer_call_before(image, source, address + 1, &rule->callee) > 0;
    }
    if (is_sigreturn(arch, image, offset)) {
        rule_for_sigreturn(arch, rule);
        return true;
    }
    if (!rule_for_address(rules, image, source, address, site, rule))
        return false;
    if (site == SITE_RETURN && image_find_symbol(image, source, address, &symbol)) {
        rule->is_main = strcmp(symbol.name, "main") == 0;
        rule->starts_thread = strcmp(symbol.name, "start_thread") == 0;
    }
    return true;
}

const struct cfi_rule *rules_find(struct cfi_rules *rules, struct elf_image *image,
                                  struct file_source *source, uint64_t offset,
                                  enum code_site site) {
    uint64_t key = offset << 2 | site;
    const struct cfi_rule *found = table_pointer(table_get(&rules->by_offset, key));
    struct cfi_rule rule;

    /* A debug file with tables may have been installed since a guess was made. */
    if (found && ((found->kind != RULE_GUESS && found->kind != RULE_INFERRED) ||
                  source->generation <= rules->generation))
        return found;
    if (found || rules->by_offset.count >= CACHED_OFFSETS_MAX)
        table_clear(&rules->by_offset);
    if (!rules->by_offset.count)
        rules->generation = MAX(rules->generation, source->generation);
    if (!rule_make(rules, image, source, offset, site, &rule))
        return NULL;
    found = store(rules, &rule,
                  offsetof(struct cfi_rule, locations) + rule.count * sizeof(*rule.locations));
    return found && table_put(&rules->by_offset, key, (uintptr_t)found) >= 0 ? found : NULL;
}

enum frame_style {
    STYLE_NO_FRAME,
    STYLE_FRAME_POINTER,
    STYLE_NO_FRAME_POINTER,
};

static enum frame_style function_style(struct cfi_rules *rules, struct elf_image *image,
                                       struct file_source *source, uint64_t address) {
    const struct arch_regs *arch = arch_regs_for(image->machine);
    uint64_t end = function_starts_after(&image->starts, address);
    enum frame_style style = STYLE_NO_FRAME;

    for (size_t row = 0; row < CHECKED_ROWS_MAX && address < end; row++) {
        CLEANUP(freep) Dwarf_Frame *frame = NULL;
        struct cfi_rule rule;

        if (image_find_frame(image, source, address, &frame) < 0)
            break;
        /* Entry points, signal trampolines and the PLT are the same in any build. */
        if (!rule_from_frame(rules, arch, frame, &rule) || rule.kind != RULE_CALL ||
            rule.cfa.kind != LOCATION_REGISTER)
            return STYLE_NO_FRAME;
        if (rule.has_frame_record)
            return STYLE_FRAME_POINTER;
        if (arch->return_address == arch->pc ? rule.cfa.offset > 8
                                             : !!rule_location(&rule, rule.return_address))
            style = STYLE_NO_FRAME_POINTER;
        dwarf_frame_info(frame, NULL, &address, NULL);
    }
    return style;
}

bool rules_keep_frame_pointers(struct cfi_rules *rules, struct elf_image *image,
                               struct file_source *source) {
    size_t step = image->starts.count / CHECKED_FUNCTIONS_MAX + 1;
    size_t counts[STYLE_NO_FRAME_POINTER + 1] = {0};

    if (!arch_regs_for(image->machine))
        return true;
    /* Go gives a leaf function no frame, which hides its caller. Nothing speaks for other code. */
    if (image->go.count || !image->starts.count)
        return false;
    for (size_t i = 0; i < image->starts.count; i += step)
        counts[function_style(rules, image, source, image->starts.items[i])]++;
    /* Even a C library that is built with frame pointers has some assembly without them. */
    return counts[STYLE_NO_FRAME_POINTER] * 20 <= counts[STYLE_FRAME_POINTER];
}
