/* The state of one frame, and DWARF expressions over it. */
#pragma once

#include "lib/perf/arch_regs.h"

#include <string.h>

#define EXPRESSION_OPERATIONS_MAX 64
#define RED_ZONE_BYTES 128

struct frame_state {
    uint64_t registers[ARCH_REGS_MAX];
    uint64_t known; /* a bit for each register */
    const uint8_t *stack;
    uint64_t stack_start;
    size_t stack_size;
    uint64_t red_zone; /* what to take for any word just below the copy; or 0 */
};

/* As libdw decodes it. */
struct cfi_operation {
    uint64_t code, operand, second_operand;
};

struct cfi_expression {
    uint64_t count;
    struct cfi_operation operations[];
};

static inline bool frame_register(const struct frame_state *frame, uint64_t number, uint64_t *out) {
    if (number >= ARCH_REGS_MAX || !(frame->known >> number & 1))
        return false;
    *out = frame->registers[number];
    return true;
}

/* False outside the copy of the stack. */
static inline bool frame_read(const struct frame_state *frame, uint64_t address, uint64_t *out) {
    uint64_t offset = address - frame->stack_start;

    if (UNLIKELY(frame->red_zone) && -offset - 1 < RED_ZONE_BYTES) {
        *out = frame->red_zone;
        return true;
    }
    if (offset >= frame->stack_size || frame->stack_size - offset < sizeof(*out))
        return false;
    memcpy(out, frame->stack + offset, sizeof(*out));
    return true;
}

/* False if it needs what is not known, or an operation that compilers do not use for unwinding. */
bool expression_evaluate(const struct cfi_expression *expression, const struct frame_state *frame,
                         uint64_t cfa, uint64_t *out);
