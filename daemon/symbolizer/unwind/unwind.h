/* Unwinds a PERF_SAMPLE_STACK_USER copy. Every frame is in mapped code; when in doubt it stops. */
#pragma once

#include "daemon/symbolizer/unwind/rules.h"
#include "lib/record/resolver.h"

struct code_range {
    uint64_t start, end, offset;
    void *owner;
};

struct unwind_input {
    const struct arch_regs *arch;
    const struct code_range *code; /* sorted */
    size_t code_count;
    /* NULL ends the stack there. */
    const struct cfi_rule *(*rule_at)(void *owner, uint64_t offset, enum code_site site);
    const uint64_t *registers; /* as in PERF_SAMPLE_REGS_USER */
    const uint8_t *stack;
    size_t stack_size;
    const uint64_t *chain; /* the kernel's frame-pointer callchain, from the leaf */
    size_t chain_length;
    /*
     * If set, sees each frame whose registers are known, before it is unwound; `index` is its place
     * in the result. A rule that it returns is used in place of rule_at's.
     */
    const struct cfi_rule *(*visit)(void *context, const struct frame_state *frame,
                                    const struct code_range *code, size_t index, bool is_return);
    void *context;
};

struct unwind_result {
    uint64_t addresses[STACK_DEPTH_MAX];
    uint8_t is_return[STACK_DEPTH_MAX];
    size_t depth;
    bool complete;
    enum stack_cut cut; /* if it is not */
    uint64_t stack_end; /* as in struct unwind_query */
};

void unwind(const struct unwind_input *input, struct unwind_result *out);
