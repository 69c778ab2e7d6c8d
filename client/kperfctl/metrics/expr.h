/* The expression language of perf's metrics: its syntax, and its arithmetic. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/array.h"

#define EXPR_LENGTH_MAX 65536
#define EXPR_NESTING_MAX 200

/* In the order of their numbers of operands: none, one, two and three. */
enum expr_op {
    EXPR_NUMBER,
    EXPR_NAME,    /* an event or a metric */
    EXPR_LITERAL, /* `index` is an enum expr_literal */
    EXPR_SOURCE_COUNT,
    EXPR_HAS_EVENT,
    EXPR_STRCMP_CPUID,
    EXPR_INPUT,    /* never parsed: the count of a formula's input `index` */
    EXPR_DURATION, /* never parsed: duration_time */
    EXPR_NEGATE,
    EXPR_OR,
    EXPR_XOR,
    EXPR_AND,
    EXPR_LESS,
    EXPR_GREATER,
    EXPR_ADD,
    EXPR_SUBTRACT,
    EXPR_MULTIPLY,
    EXPR_DIVIDE,
    EXPR_MODULO,
    EXPR_MIN,
    EXPR_MAX,
    EXPR_D_RATIO,
    EXPR_IF, /* the condition, then the two values */
};

enum expr_literal {
    LITERAL_SMT_ON,
    LITERAL_CORE_WIDE,
    LITERAL_NUM_CPUS,
    LITERAL_NUM_CPUS_ONLINE,
    LITERAL_NUM_CORES,
    LITERAL_NUM_DIES,
    LITERAL_NUM_PACKAGES,
    LITERAL_SYSTEM_TSC_FREQ,
    LITERAL_HAS_PMEM,
    LITERAL_SLOTS,
    LITERAL_COUNT,
};

struct expr_node {
    enum expr_op op;
    uint32_t operands[3]; /* earlier nodes */
    uint32_t index;
    double number;
    const char *name; /* without its backslashes, and with '/' for '@' */
};

/* Operands come before what uses them. All zeros is empty. */
struct expr {
    ARRAY(struct expr_node) nodes;
    uint32_t root;
};

struct expr_problem {
    size_t offset;
    const char *text; /* as "a ')' is missing" */
};

/* Names go in `arena`. -EINVAL with `problem` filled in, or -ENOMEM. Deinit `expr` either way. */
MUST_CHECK int expr_parse(struct expr *expr, const char *text, struct arena *arena,
                          struct expr_problem *problem);

static inline void expr_deinit(struct expr *expr) {
    array_deinit(&expr->nodes);
}

static inline unsigned expr_operand_count(enum expr_op op) {
    return op < EXPR_NEGATE ? 0 : op == EXPR_NEGATE ? 1 : op < EXPR_IF ? 2 : 3;
}

/* Whether the other operand is of no account: after a true one of '|', or a false one of '&'. */
bool expr_decides(enum expr_op op, double operand);
/* For an op that has operands. What has no answer, as a division by 0, is NaN, which spreads. */
double expr_apply(enum expr_op op, const double operands[3]);
