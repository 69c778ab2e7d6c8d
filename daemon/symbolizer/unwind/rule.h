/* One row of call frame information (CFI): how to get from a frame to its caller's. */
#pragma once

#include "daemon/symbolizer/unwind/expression.h"

enum cfi_location_kind {
    LOCATION_AT_CFA,        /* saved at the CFA + offset */
    LOCATION_REGISTER,      /* is register `base` + offset */
    LOCATION_AT_EXPRESSION, /* saved where the expression says */
    LOCATION_EXPRESSION,    /* is its value */
};

struct cfi_location {
    uint8_t target; /* the caller's register */
    uint8_t kind;
    uint16_t base;
    int32_t offset;
    const struct cfi_expression *expression;
};

enum cfi_rule_kind {
    RULE_CALL,
    RULE_SIGNAL,    /* the "caller" was interrupted */
    RULE_GUESS,     /* no CFI covers the code, so a frame pointer is assumed */
    RULE_INFERRED,  /* no CFI covers it, but its instructions gave this */
    RULE_SWITCH,    /* it may have changed stacks: only the frame pointer leads to the caller */
    RULE_OUTERMOST, /* there is no caller */
    RULE_ROOT,      /* the same, on a stack that may be moved or used again */
};

/* What an offset that is looked up stands for. */
enum code_site {
    SITE_INSTRUCTION, /* the one that was about to run */
    SITE_RETURN,      /* the byte before a return address */
    SITE_CALL,        /* the same, but its rule has only `callee`; none if no call ends there */
};

/* One row of CFI. Registers without a location keep their values. */
struct cfi_rule {
    uint8_t kind;
    uint8_t return_address; /* the register that then holds it */
    uint8_t count;
    bool has_frame_record; /* fp points at the saved fp and return address */
    bool is_planted;       /* no call gave this return address: it is where a function is entered */
    bool hides_caller;     /* of a RULE_SWITCH: the frame pointer is still its caller's */
    bool is_main;          /* only the C library's start-up code is above it */
    bool starts_thread;    /* it is such code */
    int32_t callee;        /* from the return address; 0 if that is not known */
    int32_t record;        /* if so: where those two are, from the CFA */
    struct cfi_location cfa;
    struct cfi_location locations[ARCH_REGS_MAX]; /* only `count` of these are stored */
};

/* Begins a rule whose CFA is register `base` + `offset`. */
void rule_init(struct cfi_rule *rule, const struct arch_regs *arch, enum cfi_rule_kind kind,
               uint8_t base, int32_t offset);
/* Adds that register `target` is saved at the CFA + `offset`. */
void rule_save_at(struct cfi_rule *rule, uint8_t target, int32_t offset);
/* The rule for code that has no CFI. */
void rule_guess(const struct arch_regs *arch, struct cfi_rule *rule);
