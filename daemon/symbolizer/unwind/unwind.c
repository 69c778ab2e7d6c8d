#include "daemon/symbolizer/unwind/unwind.h"

#define BIT(number) (UINT64_C(1) << (number))
/* An address that is further above the copy than this is taken to be in another stack. */
#define STACK_SPAN_MAX (8 * MIB)
#define SEARCHED_FRAME_BYTES (4 * KIB)

struct unwind_state {
    const struct unwind_input *input;
    const struct arch_regs *arch;
    struct unwind_result *out;
    struct frame_state frame;
    const struct code_range *code; /* that holds the newest frame */
    uint64_t address_mask;
    uint64_t first_fp;
    uint64_t second_record; /* the first frame record that was passed and is not at that; or 0 */
    bool guessed;           /* some frame was found by a guess */
    bool by_table;          /* the newest frame was found by an unwind table */
    bool sp_is_lower_bound; /* the real stack pointer may be higher */
};

static bool find_code(struct unwind_state *state, uint64_t address) {
    const struct code_range *code = state->input->code;

    if (state->code && address >= state->code->start && address < state->code->end)
        return true;

    size_t i = address_upper_bound(code, state->input->code_count, sizeof(*code), address);

    if (!i || address >= code[i - 1].end)
        return false;
    state->code = &code[i - 1];
    return true;
}

static bool add_frame(struct unwind_state *state, uint64_t address, bool is_return) {
    struct unwind_result *out = state->out;

    if (out->depth == STACK_DEPTH_MAX || !find_code(state, address - is_return))
        return false;
    out->addresses[out->depth] = address;
    out->is_return[out->depth++] = is_return;
    return true;
}

static bool newest_is_return(const struct unwind_state *state) {
    return state->out->is_return[state->out->depth - 1];
}

/* A call can be the last instruction of its function, so a return address is looked up less one. */
static const struct cfi_rule *rule_at(struct unwind_state *state, uint64_t address,
                                      enum code_site site) {
    address -= site != SITE_INSTRUCTION;
    if (!find_code(state, address))
        return NULL;
    return state->input->rule_at(state->code->owner,
                                 address - state->code->start + state->code->offset, site);
}

static const struct cfi_rule *newest_rule(struct unwind_state *state) {
    return rule_at(state, state->out->addresses[state->out->depth - 1],
                   newest_is_return(state) ? SITE_RETURN : SITE_INSTRUCTION);
}

static bool location_value(const struct unwind_state *state, const struct cfi_location *location,
                           uint64_t cfa, uint64_t *out) {
    const struct frame_state *frame = &state->frame;
    uint64_t address = cfa + (uint64_t)(int64_t)location->offset;

    switch (location->kind) {
    case LOCATION_AT_CFA:
        /* In an epilogue the tables still point below the stack at what has been popped. */
        if (address < frame->stack_start && state->out->depth == 1)
            return location->target != state->arch->pc &&
                   frame_register(frame, location->target, out);
        return frame_read(frame, address, out);
    case LOCATION_REGISTER:
        if (!frame_register(frame, location->base, out))
            return false;
        *out += (uint64_t)(int64_t)location->offset;
        return true;
    case LOCATION_AT_EXPRESSION:
        return expression_evaluate(location->expression, frame, cfa, &address) &&
               frame_read(frame, address, out);
    default:
        return expression_evaluate(location->expression, frame, cfa, out);
    }
}

static bool find_cfa(const struct unwind_state *state, const struct cfi_rule *rule, uint64_t *cfa) {
    const struct arch_regs *arch = state->arch;
    uint64_t sp = state->frame.registers[arch->sp];

    if (state->sp_is_lower_bound && rule->cfa.base != arch->fp) {
        if (!rule->has_frame_record || !frame_register(&state->frame, arch->fp, cfa))
            return false;
        *cfa -= (uint64_t)(int64_t)rule->record;
    } else if (!location_value(state, &rule->cfa, 0, cfa)) {
        return false;
    }
    if (rule->kind == RULE_GUESS)
        return *cfa % 8 == 0 && *cfa >= sp + 16;
    /* Only a function that has made no call can have no frame. */
    return rule->kind == RULE_SIGNAL || *cfa > sp || (*cfa == sp && !newest_is_return(state));
}

/* Restores the caller's registers. False, with no change, if the return address is unknown. */
static bool restore_caller(struct unwind_state *state, const struct cfi_rule *rule, uint64_t cfa) {
    const struct arch_regs *arch = state->arch;
    struct frame_state *frame = &state->frame;
    uint64_t known = rule->kind == RULE_GUESS ? 0 : frame->known & ~BIT(arch->pc);
    uint64_t values[ARCH_REGS_MAX];

    known |= BIT(arch->sp);
    for (size_t i = 0; i < rule->count; i++) {
        values[i] = 0;
        if (location_value(state, &rule->locations[i], cfa, &values[i]))
            known |= BIT(rule->locations[i].target);
        else
            known &= ~BIT(rule->locations[i].target);
    }
    if (!(known & BIT(rule->return_address)) || !(known & BIT(arch->sp)))
        return false;
    frame->registers[arch->sp] = cfa;
    for (size_t i = 0; i < rule->count; i++)
        frame->registers[rule->locations[i].target] = values[i];
    frame->registers[arch->pc] = frame->registers[rule->return_address] & state->address_mask;
    /* The call overwrote the caller's link register. */
    frame->known = (known & ~BIT(rule->return_address)) | BIT(arch->pc);
    state->sp_is_lower_bound = rule->kind == RULE_GUESS && !arch->record_ends_frame;
    return true;
}

/*
 * Where in the kernel's callchain the return address in the frame record at `record` is; or 0. The
 * kernel's walk is retraced in the copy, to see that it really came to that record.
 */
static size_t find_in_chain(const struct unwind_state *state, uint64_t record) {
    const struct unwind_input *input = state->input;
    uint64_t fp = state->first_fp;
    uint64_t address;

    if (!input->chain_length || input->chain[0] != state->out->addresses[0])
        return 0;
    for (size_t i = 1; i < input->chain_length; i++) {
        uint64_t at = fp - state->arch->record_offset;

        if (at == record)
            return i;
        /* On arm64, Go saves the frame pointer just below the stack pointer. */
        if (i == 1 && at + 8 == state->frame.stack_start)
            fp = state->second_record;
        else if (!frame_read(&state->frame, at, &fp))
            return 0;
        if (!frame_read(&state->frame, at + 8, &address) ||
            (address ^ input->chain[i]) & state->address_mask)
            return 0;
    }
    return 0;
}

static bool is_outermost(const struct cfi_rule *rule) {
    return rule->kind == RULE_OUTERMOST || rule->kind == RULE_ROOT;
}

/* The callchain, from entry `i`, is valid for as long as each function in it keeps a frame pointer.
 */
static void follow_chain(struct unwind_state *state, const struct cfi_rule *rule, size_t i) {
    const struct unwind_input *input = state->input;

    for (; i && i < input->chain_length && rule && rule->has_frame_record; i++) {
        bool from_main = rule->is_main;

        if (!add_frame(state, input->chain[i] & state->address_mask, true))
            return;
        rule = newest_rule(state);
        /* The C library may keep none, but then only its own start-up code is left. */
        state->out->complete |= from_main || (rule && (is_outermost(rule) || rule->starts_thread));
        if (rule && is_outermost(rule))
            return;
    }
}

/* The other stack was not copied, but the kernel has followed the frame pointer into it. */
static void follow_switch(struct unwind_state *state, const struct cfi_rule *rule) {
    const struct unwind_input *input = state->input;
    uint64_t newest = state->out->addresses[state->out->depth - 1];
    uint64_t fp;
    size_t i = frame_register(&state->frame, state->arch->fp, &fp)
                   ? find_in_chain(state, fp - state->arch->record_offset)
                   : 0;

    state->out->cut = CUT_OTHER_STACK;
    /* A leaf's saved frame pointer is not known if it is below the copy, so fp may be its own. */
    if (i && input->chain[i] == newest)
        i++;
    if (i && i < input->chain_length && rule->hides_caller) {
        const struct cfi_rule *call = rule_at(state, input->chain[i], SITE_CALL);

        if (call && call->callee)
            add_frame(state, input->chain[i] + (uint64_t)(int64_t)call->callee, false);
    }
    follow_chain(state, rule, i);
}

/* Why no caller was found by `rule`, which gave `cfa`, or 0 if it gave none. */
static enum stack_cut find_cut(const struct unwind_state *state, const struct cfi_rule *rule,
                               uint64_t cfa) {
    uint64_t height = cfa - state->frame.stack_start;

    if (height > state->frame.stack_size && height < STACK_SPAN_MAX)
        return CUT_COPY;
    if (rule->kind == RULE_GUESS)
        return CUT_NO_RULE;
    return cfa && height >= STACK_SPAN_MAX ? CUT_OTHER_STACK : CUT_UNKNOWN;
}

static bool is_return_address(struct unwind_state *state, uint64_t address) {
    if (rule_at(state, address, SITE_CALL))
        return true;

    const struct cfi_rule *rule = rule_at(state, address, SITE_RETURN);

    return rule && rule->kind == RULE_SIGNAL;
}

/* As restore_caller, for a rule that may be wrong: only if a call precedes the return address. */
static bool restore_if_sound(struct unwind_state *state, const struct cfi_rule *rule,
                             uint64_t *cfa) {
    struct unwind_state trial = *state;

    if (!find_cfa(&trial, rule, cfa) || !restore_caller(&trial, rule, *cfa) ||
        !is_return_address(&trial, trial.frame.registers[state->arch->pc]))
        return false;
    *state = trial;
    return true;
}

/*
 * Some assembly, as OpenSSL's SHA-512, keeps its caller's stack pointer below its own, where the
 * copy does not reach. It has it in its frame too: the first word there that serves is taken.
 */
static bool restore_from_red_zone(struct unwind_state *state, const struct cfi_rule *rule) {
    struct frame_state *frame = &state->frame;
    uint64_t start = frame->stack_start;
    bool found = false;
    uint64_t word, cfa;

    for (uint64_t at = start;
         !found && at - start < SEARCHED_FRAME_BYTES && frame_read(frame, at, &word); at += 8) {
        frame->red_zone = word;
        found =
            word > at && word - start < SEARCHED_FRAME_BYTES && restore_if_sound(state, rule, &cfa);
    }
    frame->red_zone = 0;
    return found;
}

static bool step_by(struct unwind_state *state, const struct cfi_rule *rule) {
    const struct arch_regs *arch = state->arch;
    struct unwind_result *out = state->out;
    struct cfi_rule guess;
    uint64_t cfa = 0;
    bool restored = rule->kind == RULE_INFERRED && restore_if_sound(state, rule, &cfa);

    if (rule->kind == RULE_INFERRED && !restored && find_cut(state, rule, cfa) != CUT_COPY) {
        rule_guess(arch, &guess);
        rule = &guess;
        cfa = 0;
    }
    if (!restored && find_cfa(state, rule, &cfa)) {
        restored = restore_caller(state, rule, cfa);
        out->cut = find_cut(state, rule, cfa);
        if (!restored && rule->has_frame_record)
            follow_chain(state, rule, find_in_chain(state, cfa + (uint64_t)(int64_t)rule->record));
    } else if (!restored) {
        out->cut = find_cut(state, rule, cfa);
        restored = out->depth == 1 && rule->cfa.kind == LOCATION_EXPRESSION &&
                   restore_from_red_zone(state, rule);
    }
    if (!restored)
        return false;

    uint64_t caller = state->frame.registers[arch->pc];

    if (rule->has_frame_record && !state->second_record &&
        cfa + (uint64_t)(int64_t)rule->record != state->first_fp)
        state->second_record = cfa + (uint64_t)(int64_t)rule->record;
    state->by_table = rule->kind == RULE_CALL;
    state->guessed |= rule->kind == RULE_GUESS;
    /* Some libraries start a thread or a coroutine with a return address of 0, before any mask. */
    out->complete =
        state->by_table && !state->guessed && !state->frame.registers[rule->return_address];
    return add_frame(state, caller, rule->kind != RULE_SIGNAL);
}

static const struct cfi_rule *visit_newest(const struct unwind_state *state) {
    const struct unwind_input *input = state->input;

    return input->visit ? input->visit(input->context, &state->frame, state->code,
                                       state->out->depth - 1, newest_is_return(state))
                        : NULL;
}

static bool step(struct unwind_state *state) {
    const struct cfi_rule *rule = visit_newest(state) ?: newest_rule(state);
    struct unwind_result *out = state->out;

    out->cut = CUT_UNKNOWN;
    if (!rule)
        return false;
    /* A handler "returns" to the first instruction of the trampoline, which no call precedes. */
    if (rule->kind == RULE_SIGNAL || (rule->is_planted && state->by_table))
        out->is_return[out->depth - 1] = false;
    if (is_outermost(rule) || (rule->is_planted && state->by_table && rule->kind == RULE_GUESS)) {
        out->complete = true;
        if (rule->kind == RULE_OUTERMOST && !state->sp_is_lower_bound)
            out->stack_end = state->frame.registers[state->arch->sp];
        return false;
    }
    if (rule->kind != RULE_SWITCH)
        return step_by(state, rule);
    follow_switch(state, rule);
    return false;
}

/* A pointer authentication code takes the bits that no user address uses. */
static uint64_t address_mask(const struct unwind_input *input) {
    if (!input->arch->signs_addresses || !input->code_count)
        return UINT64_MAX;
    return UINT64_MAX >> __builtin_clzll((input->code[input->code_count - 1].end - 1) | 1);
}

void unwind(const struct unwind_input *input, struct unwind_result *out) {
    const struct arch_regs *arch = input->arch;
    struct unwind_state state = {
        .input = input,
        .arch = arch,
        .out = out,
        .frame.known = BIT(arch->register_count) - 1,
        .frame.stack = input->stack,
        .frame.stack_size = input->stack_size,
        .address_mask = address_mask(input),
    };

    for (size_t i = 0; i < arch->register_count; i++)
        state.frame.registers[arch->sampled[i]] = input->registers[i];
    state.frame.stack_start = state.frame.registers[arch->sp];
    state.first_fp = state.frame.registers[arch->fp];
    out->addresses[0] = state.frame.registers[arch->pc];
    out->is_return[0] = false;
    out->depth = 1;
    out->complete = false;
    out->cut = CUT_UNKNOWN;
    out->stack_end = 0;
    for (bool going = find_code(&state, out->addresses[0]); going;)
        going = step(&state);
    if (out->depth == STACK_DEPTH_MAX)
        out->cut = CUT_DEPTH;
}
