#include "daemon/symbolizer/unwind/unwind.h"

#define BIT(number) (UINT64_C(1) << (number))

struct walk {
    const struct unwind_input *input;
    const struct arch_regs *machine;
    struct unwound *out;
    struct frame_state frame;
    const struct code_range *code; /* that holds the newest frame */
    uint64_t address_mask;
    uint64_t first_fp;
    bool sp_is_floor; /* the real stack pointer may be higher */
};

static bool find_code(struct walk *walk, uint64_t address) {
    const struct code_range *code = walk->input->code;

    if (walk->code && address >= walk->code->start && address < walk->code->end)
        return true;
    for (size_t low = 0, high = walk->input->code_count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (address < code[middle].start) {
            high = middle;
        } else if (address >= code[middle].end) {
            low = middle + 1;
        } else {
            walk->code = &code[middle];
            return true;
        }
    }
    return false;
}

static bool add_frame(struct walk *walk, uint64_t address, bool is_return) {
    struct unwound *out = walk->out;

    if (out->depth == STACK_DEPTH_MAX || !find_code(walk, address - is_return))
        return false;
    out->addresses[out->depth] = address;
    out->is_return[out->depth++] = is_return;
    return true;
}

static bool newest_is_return(const struct walk *walk) {
    return walk->out->is_return[walk->out->depth - 1];
}

/* A call can be the last instruction of its function, so a return address is looked up less one. */
static const struct rule *newest_rule(const struct walk *walk) {
    uint64_t address = walk->out->addresses[walk->out->depth - 1] - newest_is_return(walk);

    return walk->input->rule_at(walk->code->owner,
                                address - walk->code->start + walk->code->offset);
}

static bool place_value(const struct walk *walk, const struct place *place, uint64_t cfa,
                        uint64_t *out) {
    const struct frame_state *frame = &walk->frame;
    uint64_t address = cfa + (uint64_t)(int64_t)place->offset;

    switch (place->kind) {
    case PLACE_AT_CFA:
        /* In an epilogue the tables still point below the stack at what has been popped. */
        if (address < frame->stack_start && walk->out->depth == 1)
            return place->target != walk->machine->pc && frame_register(frame, place->target, out);
        return frame_read(frame, address, out);
    case PLACE_REGISTER:
        if (!frame_register(frame, place->base, out))
            return false;
        *out += (uint64_t)(int64_t)place->offset;
        return true;
    case PLACE_AT_EXPRESSION:
        return expression_evaluate(place->expression, frame, cfa, &address) &&
               frame_read(frame, address, out);
    default:
        return expression_evaluate(place->expression, frame, cfa, out);
    }
}

static bool find_cfa(const struct walk *walk, const struct rule *rule, uint64_t *cfa) {
    const struct arch_regs *machine = walk->machine;
    uint64_t sp = walk->frame.registers[machine->sp];

    if (walk->sp_is_floor && rule->cfa.base != machine->fp) {
        if (!rule->framed || !frame_register(&walk->frame, machine->fp, cfa))
            return false;
        *cfa -= (uint64_t)(int64_t)rule->record;
    } else if (!place_value(walk, &rule->cfa, 0, cfa)) {
        return false;
    }
    if (rule->kind == RULE_GUESS)
        return *cfa % 8 == 0 && *cfa >= sp + 16;
    /* Only a function that has made no call can have no frame. */
    return rule->kind == RULE_SIGNAL || *cfa > sp || (*cfa == sp && !newest_is_return(walk));
}

/* Makes the frame its caller's. False, with the frame as it was, without a return address. */
static bool restore_caller(struct walk *walk, const struct rule *rule, uint64_t cfa) {
    const struct arch_regs *machine = walk->machine;
    struct frame_state *frame = &walk->frame;
    uint64_t known = rule->kind == RULE_GUESS ? 0 : frame->known & ~BIT(machine->pc);
    uint64_t values[ARCH_REGS_MAX];

    known |= BIT(machine->sp);
    for (size_t i = 0; i < rule->count; i++) {
        values[i] = 0;
        if (place_value(walk, &rule->places[i], cfa, &values[i]))
            known |= BIT(rule->places[i].target);
        else
            known &= ~BIT(rule->places[i].target);
    }
    if (!(known & BIT(rule->return_address)) || !(known & BIT(machine->sp)))
        return false;
    frame->registers[machine->sp] = cfa;
    for (size_t i = 0; i < rule->count; i++)
        frame->registers[rule->places[i].target] = values[i];
    frame->registers[machine->pc] = frame->registers[rule->return_address] & walk->address_mask;
    /* The call overwrote the caller's link register. */
    frame->known = (known & ~BIT(rule->return_address)) | BIT(machine->pc);
    walk->sp_is_floor = rule->kind == RULE_GUESS && !machine->record_ends_frame;
    return true;
}

/*
 * Where in the kernel's chain the return address in the frame record at `record` is; or 0. The
 * kernel's walk is retraced in the copy, to see that it really came to that record.
 */
static size_t find_in_chain(const struct walk *walk, uint64_t record) {
    const struct unwind_input *input = walk->input;
    uint64_t fp = walk->first_fp;
    uint64_t address;

    if (!input->chain_length || input->chain[0] != walk->out->addresses[0])
        return 0;
    for (size_t i = 1; i < input->chain_length; i++) {
        uint64_t at = fp - walk->machine->record_offset;

        if (at == record)
            return i;
        if (!frame_read(&walk->frame, at, &fp) || !frame_read(&walk->frame, at + 8, &address) ||
            (address ^ input->chain[i]) & walk->address_mask)
            return 0;
    }
    return 0;
}

/* The chain is good for as long as each function in it keeps a frame pointer. */
static void follow_chain(struct walk *walk, const struct rule *rule, uint64_t cfa) {
    const struct unwind_input *input = walk->input;
    size_t i = rule->framed ? find_in_chain(walk, cfa + (uint64_t)(int64_t)rule->record) : 0;

    for (; i && i < input->chain_length && rule && rule->framed; i++) {
        if (!add_frame(walk, input->chain[i] & walk->address_mask, true))
            return;
        rule = newest_rule(walk);
        if (rule && rule->kind == RULE_OUTERMOST) {
            walk->out->whole = true;
            return;
        }
    }
}

static bool step(struct walk *walk) {
    const struct rule *rule = newest_rule(walk);
    struct unwound *out = walk->out;
    uint64_t cfa;

    if (!rule)
        return false;
    if (rule->kind == RULE_OUTERMOST) {
        out->whole = true;
        out->stack_end = walk->sp_is_floor ? 0 : walk->frame.registers[walk->machine->sp];
        return false;
    }
    /* A handler "returns" to the first instruction of the trampoline, which no call precedes. */
    if (rule->kind == RULE_SIGNAL)
        out->is_return[out->depth - 1] = false;
    if (!find_cfa(walk, rule, &cfa))
        return false;
    if (!restore_caller(walk, rule, cfa)) {
        follow_chain(walk, rule, cfa);
        return false;
    }
    return add_frame(walk, walk->frame.registers[walk->machine->pc], rule->kind != RULE_SIGNAL);
}

/* A pointer authentication code takes the bits that no user address uses. */
static uint64_t address_mask(const struct unwind_input *input) {
    if (!input->machine->signs_addresses || !input->code_count)
        return UINT64_MAX;
    return UINT64_MAX >> __builtin_clzll((input->code[input->code_count - 1].end - 1) | 1);
}

void unwind(const struct unwind_input *input, struct unwound *out) {
    const struct arch_regs *machine = input->machine;
    struct walk walk = {
        .input = input,
        .machine = machine,
        .out = out,
        .frame.known = BIT(machine->register_count) - 1,
        .frame.stack = input->stack,
        .frame.stack_size = input->stack_size,
        .address_mask = address_mask(input),
    };

    for (size_t i = 0; i < machine->register_count; i++)
        walk.frame.registers[machine->sampled[i]] = input->registers[i];
    walk.frame.stack_start = walk.frame.registers[machine->sp];
    walk.first_fp = walk.frame.registers[machine->fp];
    out->addresses[0] = walk.frame.registers[machine->pc];
    out->is_return[0] = false;
    out->depth = 1;
    out->whole = false;
    out->stack_end = 0;
    for (bool going = find_code(&walk, out->addresses[0]); going;)
        going = step(&walk);
}
