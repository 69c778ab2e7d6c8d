#include "daemon/symbolizer/unwind/expression.h"

#include <dwarf.h>

/* No operation pushes more than one value, and none branches, so this cannot overflow. */
struct cfi_stack {
    uint64_t values[EXPRESSION_OPERATIONS_MAX];
    size_t count;
};

static bool push(struct cfi_stack *stack, uint64_t value) {
    stack->values[stack->count++] = value;
    return true;
}

static bool push_register(struct cfi_stack *stack, const struct frame_state *frame, uint64_t number,
                          uint64_t offset) {
    uint64_t value;

    return frame_register(frame, number, &value) && push(stack, value + offset);
}

static bool push_copy(struct cfi_stack *stack, uint64_t depth) {
    return depth < stack->count && push(stack, stack->values[stack->count - 1 - depth]);
}

static bool apply_binary(struct cfi_stack *stack, uint64_t code) {
    if (stack->count < 2)
        return false;

    uint64_t b = stack->values[--stack->count];
    uint64_t a = stack->values[--stack->count];

    switch (code) {
    case DW_OP_plus:
        return push(stack, a + b);
    case DW_OP_minus:
        return push(stack, a - b);
    case DW_OP_mul:
        return push(stack, a * b);
    case DW_OP_and:
        return push(stack, a & b);
    case DW_OP_or:
        return push(stack, a | b);
    case DW_OP_xor:
        return push(stack, a ^ b);
    case DW_OP_shl:
        return push(stack, b < 64 ? a << b : 0);
    case DW_OP_shr:
        return push(stack, b < 64 ? a >> b : 0);
    case DW_OP_eq:
        return push(stack, a == b);
    case DW_OP_ne:
        return push(stack, a != b);
    case DW_OP_lt:
        return push(stack, (int64_t)a < (int64_t)b);
    case DW_OP_le:
        return push(stack, (int64_t)a <= (int64_t)b);
    case DW_OP_gt:
        return push(stack, (int64_t)a > (int64_t)b);
    case DW_OP_ge:
        return push(stack, (int64_t)a >= (int64_t)b);
    case DW_OP_swap:
        return push(stack, b) && push(stack, a);
    default:
        return false;
    }
}

static bool apply_unary(struct cfi_stack *stack, const struct cfi_operation *operation,
                        const struct frame_state *frame) {
    if (!stack->count)
        return false;

    uint64_t value = stack->values[--stack->count];

    switch (operation->code) {
    case DW_OP_deref:
        return frame_read(frame, value, &value) && push(stack, value);
    case DW_OP_plus_uconst:
        return push(stack, value + operation->operand);
    case DW_OP_neg:
        return push(stack, -value);
    case DW_OP_not:
        return push(stack, ~value);
    case DW_OP_drop:
        return true;
    default:
        return push(stack, value) && apply_binary(stack, operation->code);
    }
}

static bool apply(struct cfi_stack *stack, const struct cfi_operation *operation,
                  const struct frame_state *frame, uint64_t cfa) {
    switch (operation->code) {
    case DW_OP_lit0 ... DW_OP_lit31:
        return push(stack, operation->code - DW_OP_lit0);
    case DW_OP_const1u ... DW_OP_consts:
        return push(stack, operation->operand);
    case DW_OP_breg0 ... DW_OP_breg31:
        return push_register(stack, frame, operation->code - DW_OP_breg0, operation->operand);
    case DW_OP_bregx:
        return push_register(stack, frame, operation->operand, operation->second_operand);
    case DW_OP_call_frame_cfa:
        return push(stack, cfa);
    case DW_OP_dup:
        return push_copy(stack, 0);
    case DW_OP_over:
        return push_copy(stack, 1);
    case DW_OP_pick:
        return push_copy(stack, operation->operand);
    case DW_OP_nop:
        return true;
    default:
        return apply_unary(stack, operation, frame);
    }
}

bool expression_evaluate(const struct cfi_expression *expression, const struct frame_state *frame,
                         uint64_t cfa, uint64_t *out) {
    struct cfi_stack stack = {0};

    if (expression->count > EXPRESSION_OPERATIONS_MAX)
        return false;
    for (size_t i = 0; i < expression->count; i++)
        if (!apply(&stack, &expression->operations[i], frame, cfa))
            return false;
    if (stack.count)
        *out = stack.values[stack.count - 1];
    return stack.count;
}
