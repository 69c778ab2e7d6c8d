/* Walks a copied stack. Every frame that it gives is in mapped code; when in doubt it stops. */
#pragma once

#include "daemon/symbolizer/unwind/rules.h"
#include "lib/record/resolver.h"

struct code_range {
    uint64_t start, end, offset;
    void *owner;
};

struct unwind_input {
    const struct arch_regs *machine;
    const struct code_range *code; /* sorted */
    size_t code_count;
    /* NULL ends the stack there. */
    const struct rule *(*rule_at)(void *owner, uint64_t offset);
    const uint64_t *registers; /* in the order of a sample */
    const uint8_t *stack;
    size_t stack_size;
    const uint64_t *chain; /* the kernel's walk along the frame pointers, from the leaf */
    size_t chain_length;
};

struct unwound {
    uint64_t addresses[STACK_DEPTH_MAX];
    uint8_t is_return[STACK_DEPTH_MAX];
    size_t depth;
    bool whole;
    uint64_t stack_end; /* as in struct unwind_query */
};

void unwind(const struct unwind_input *input, struct unwound *out);
