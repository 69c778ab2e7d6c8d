#include "daemon/symbolizer/unwind/rules.h"

#include <dwarf.h>

#define CACHED_OFFSETS_MAX (512 * KIB)
#define ENTRY_CODE_BYTES_MAX 128
#define SURVEYED_FUNCTIONS 256
#define SURVEYED_ROWS 12

void rules_deinit(struct rules *rules) {
    table_deinit(&rules->by_offset);
    intern_deinit(&rules->stored);
}

static const void *store(struct rules *rules, const void *bytes, size_t size) {
    uint32_t id = intern_add(&rules->stored, bytes, size);

    return id ? intern_get(&rules->stored, id)->bytes : NULL;
}

static void rule_save_at(struct rule *rule, uint8_t target, int32_t offset) {
    rule->places[rule->count++] =
        (struct place){.target = target, .kind = PLACE_AT_CFA, .offset = offset};
}

static void rule_init(struct rule *rule, const struct arch_regs *machine, enum rule_kind kind,
                      uint8_t base, int32_t offset) {
    *rule = (struct rule){
        .kind = (uint8_t)kind,
        .return_address = machine->return_address,
        .cfa = {.kind = PLACE_REGISTER, .base = base, .offset = offset},
    };
}

void rule_guess(const struct arch_regs *machine, struct rule *rule) {
    rule_init(rule, machine, RULE_GUESS, machine->fp, 16 - machine->record_offset);
    rule->framed = true;
    rule->record = -16;
    rule_save_at(rule, machine->fp, -16);
    rule_save_at(rule, machine->return_address, -8);
}

static bool fits_offset(uint64_t number) {
    return (int64_t)number == (int32_t)number;
}

static bool place_expression(struct rules *rules, const Dwarf_Op *ops, size_t count,
                             struct place *place) {
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    struct expression head = {.count = count};

    if (count > EXPRESSION_OPERATIONS_MAX)
        return false;
    buffer_append(&bytes, &head, sizeof(head));
    for (size_t i = 0; i < count; i++) {
        struct operation operation = {ops[i].atom, ops[i].number, ops[i].number2};

        buffer_append(&bytes, &operation, sizeof(operation));
    }
    place->expression = bytes.failed ? NULL : store(rules, bytes.data, bytes.size);
    return place->expression;
}

static bool place_cfa(struct rules *rules, Dwarf_Frame *frame, struct place *place) {
    Dwarf_Op *ops;
    size_t count;

    if (dwarf_frame_cfa(frame, &ops, &count) < 0 || !count)
        return false;
    if (count == 1 && ops->atom == DW_OP_bregx && ops->number < ARCH_REGS_MAX &&
        fits_offset(ops->number2)) {
        place->base = (uint16_t)ops->number;
        place->offset = (int32_t)ops->number2;
        return true;
    }
    place->kind = PLACE_EXPRESSION;
    return place_expression(rules, ops, count, place);
}

static bool place_register(struct rules *rules, const Dwarf_Op *ops, size_t count,
                           struct place *place) {
    bool from_cfa = ops->atom == DW_OP_call_frame_cfa;

    if (count == 1 && ops->atom == DW_OP_regx) {
        place->kind = PLACE_REGISTER;
        place->base = (uint16_t)MIN(ops->number, ARCH_REGS_MAX);
        return true;
    }
    if (from_cfa && (count == 1 || (count == 2 && ops[1].atom == DW_OP_plus_uconst &&
                                    fits_offset(ops[1].number)))) {
        place->kind = PLACE_AT_CFA;
        place->offset = count == 2 ? (int32_t)ops[1].number : 0;
        return true;
    }

    bool is_value = ops[count - 1].atom == DW_OP_stack_value;

    place->kind = is_value ? PLACE_EXPRESSION : PLACE_AT_EXPRESSION;
    return place_expression(rules, ops, count - is_value, place);
}

static const struct place *rule_place(const struct rule *rule, uint8_t target) {
    for (size_t i = 0; i < rule->count; i++)
        if (rule->places[i].target == target)
            return &rule->places[i];
    return NULL;
}

static void find_frame_record(const struct arch_regs *machine, struct rule *rule) {
    const struct place *fp = rule_place(rule, machine->fp);
    const struct place *pc = rule_place(rule, rule->return_address);

    /* arm64 code counts its CFA from sp even when it keeps a frame pointer. */
    rule->framed = fp && pc && fp->kind == PLACE_AT_CFA && pc->kind == PLACE_AT_CFA &&
                   pc->offset == (int64_t)fp->offset + 8 &&
                   (rule->cfa.base == machine->fp || !machine->record_ends_frame);
    rule->record = rule->framed ? fp->offset : 0;
}

static bool rule_from_frame(struct rules *rules, const struct arch_regs *machine,
                            Dwarf_Frame *frame, struct rule *rule) {
    bool signal;
    int column = dwarf_frame_info(frame, NULL, NULL, &signal);

    if (column < 0 || column >= machine->register_count)
        return false;
    rule_init(rule, machine, signal ? RULE_SIGNAL : RULE_CALL, 0, 0);
    rule->return_address = (uint8_t)column;
    for (uint8_t number = 0; number < machine->register_count; number++) {
        Dwarf_Op room[3];
        Dwarf_Op *ops;
        size_t count;

        if (dwarf_frame_register(frame, number, room, &ops, &count) < 0)
            return false;
        /* libdw also calls "undefined" some registers that the tables just do not mention. */
        if (!count && ops && number == column)
            rule->kind = RULE_OUTERMOST;
        if (!count || (number == machine->sp && count == 2 && ops[0].atom == DW_OP_call_frame_cfa &&
                       ops[1].atom == DW_OP_stack_value))
            continue;
        rule->places[rule->count].target = number;
        if (!place_register(rules, ops, count, &rule->places[rule->count++]))
            return false;
    }
    if (!place_cfa(rules, frame, &rule->cfa))
        return rule->kind == RULE_OUTERMOST;
    find_frame_record(machine, rule);
    return true;
}

/* A return address is looked up less one, and a sample can be at either instruction. */
static bool is_sigreturn(const struct arch_regs *machine, const struct image *image,
                         uint64_t offset) {
    const uint64_t starts[] = {offset + 1, offset, offset - 4};
    const size_t size = sizeof(machine->sigreturn);

    for (size_t i = 0; machine->signal_registers && i < COUNT_OF(starts); i++)
        if (image->memory.size >= size && starts[i] <= image->memory.size - size &&
            memcmp(image->memory.data + starts[i], machine->sigreturn, size) == 0)
            return true;
    return false;
}

static void rule_for_sigreturn(const struct arch_regs *machine, struct rule *rule) {
    rule_init(rule, machine, RULE_SIGNAL, machine->sp, 0);
    rule->return_address = machine->pc;
    for (uint8_t i = 0; i < machine->register_count; i++)
        rule_save_at(rule, machine->sampled[i], machine->signal_registers + 8 * i);
}

/* The dynamic loader's _start, for one, has no table to say that it is the outermost frame. */
static bool is_entry_code(const struct image *image, uint64_t address) {
    struct symbol symbol;

    if (!image->entry || address - image->entry >= ENTRY_CODE_BYTES_MAX ||
        address >= function_starts_after(&image->starts, image->entry - 1))
        return false;
    if (symtab_find(&image->symbols, address, &symbol))
        return symbol.start == image->entry || strcmp(symbol.name, "_dl_start_user") == 0;
    return image->starts.count;
}

static void rule_without_table(const struct arch_regs *machine, const struct image *image,
                               uint64_t address, struct rule *rule) {
    bool pushes = machine->return_address == machine->pc;
    struct symbol symbol;

    if (symtab_find(&image->stubs, address, &symbol)) {
        /* 11 bytes in, a lazy x86 stub has pushed its number. */
        int32_t pushed = address - symbol.start < 11 ? 8 : 16;

        rule_init(rule, machine, RULE_CALL, machine->sp, pushes ? pushed : 0);
        if (pushes)
            rule_save_at(rule, machine->return_address, -8);
    } else if (is_entry_code(image, address)) {
        rule_init(rule, machine, RULE_OUTERMOST, machine->sp, 0);
    } else {
        rule_guess(machine, rule);
    }
}

static bool rule_make(struct rules *rules, struct image *image, struct file_source *source,
                      uint64_t offset, struct rule *rule) {
    const struct arch_regs *machine = arch_regs_for(image->machine);
    CLEANUP(freep) Dwarf_Frame *frame = NULL;
    uint64_t address;

    if (!machine || !image_address(image, offset, &address))
        return false;
    if (is_sigreturn(machine, image, offset)) {
        rule_for_sigreturn(machine, rule);
        return true;
    }

    int r = image_find_frame(image, source, address, &frame);

    if (r == -ENOENT)
        rule_without_table(machine, image, address, rule);
    return r == -ENOENT || (r >= 0 && rule_from_frame(rules, machine, frame, rule));
}

const struct rule *rules_find(struct rules *rules, struct image *image, struct file_source *source,
                              uint64_t offset) {
    const struct rule *found = table_pointer(table_get(&rules->by_offset, offset));
    struct rule rule;

    /* A debug file with tables may have been installed since a guess was made. */
    if (found && (found->kind != RULE_GUESS || source->era <= rules->era))
        return found;
    if (found || rules->by_offset.count >= CACHED_OFFSETS_MAX)
        table_clear(&rules->by_offset);
    if (!rules->by_offset.count)
        rules->era = MAX(rules->era, source->era);
    if (!rule_make(rules, image, source, offset, &rule))
        return NULL;
    found = store(rules, &rule, offsetof(struct rule, places) + rule.count * sizeof(*rule.places));
    return found && table_put(&rules->by_offset, offset, (uintptr_t)found) >= 0 ? found : NULL;
}

enum habit {
    HABIT_NO_FRAME,
    HABIT_FRAME_POINTER,
    HABIT_NO_FRAME_POINTER,
};

static enum habit function_habit(struct rules *rules, struct image *image,
                                 struct file_source *source, uint64_t address) {
    const struct arch_regs *machine = arch_regs_for(image->machine);
    uint64_t end = function_starts_after(&image->starts, address);
    enum habit habit = HABIT_NO_FRAME;

    for (size_t row = 0; row < SURVEYED_ROWS && address < end; row++) {
        CLEANUP(freep) Dwarf_Frame *frame = NULL;
        struct rule rule;

        if (image_find_frame(image, source, address, &frame) < 0)
            break;
        /* Entry points, signal trampolines and the PLT are the same in any build. */
        if (!rule_from_frame(rules, machine, frame, &rule) || rule.kind != RULE_CALL ||
            rule.cfa.kind != PLACE_REGISTER)
            return HABIT_NO_FRAME;
        if (rule.framed)
            return HABIT_FRAME_POINTER;
        if (machine->return_address == machine->pc ? rule.cfa.offset > 8
                                                   : !!rule_place(&rule, rule.return_address))
            habit = HABIT_NO_FRAME_POINTER;
        dwarf_frame_info(frame, NULL, &address, NULL);
    }
    return habit;
}

bool rules_keep_frame_pointers(struct rules *rules, struct image *image,
                               struct file_source *source) {
    size_t step = image->starts.count / SURVEYED_FUNCTIONS + 1;
    size_t counts[HABIT_NO_FRAME_POINTER + 1] = {0};

    if (!arch_regs_for(image->machine))
        return true;
    if (!image->starts.count)
        return !image->has_eh_frame && !image->has_debug_frame;
    for (size_t i = 0; i < image->starts.count; i += step)
        counts[function_habit(rules, image, source, image->starts.items[i])]++;
    /* Even a C library that is built with frame pointers has some assembly without them. */
    return counts[HABIT_NO_FRAME_POINTER] * 20 <= counts[HABIT_FRAME_POINTER];
}
