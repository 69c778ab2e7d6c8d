/*
 * How to get from a frame to its caller's. libdw takes microseconds to work that out, so it is
 * asked once for each address, and its answer is kept in a form that takes nanoseconds to apply.
 */
#pragma once

#include "daemon/symbolizer/elf/image.h"
#include "daemon/symbolizer/unwind/expression.h"
#include "lib/base/intern.h"

enum place_kind {
    PLACE_AT_CFA,        /* saved at the CFA + offset */
    PLACE_REGISTER,      /* is register `base` + offset */
    PLACE_AT_EXPRESSION, /* saved where the expression says */
    PLACE_EXPRESSION,    /* is its value */
};

struct place {
    uint8_t target; /* the caller's register */
    uint8_t kind;
    uint16_t base;
    int32_t offset;
    const struct expression *expression;
};

enum rule_kind {
    RULE_CALL,
    RULE_SIGNAL,    /* the "caller" was interrupted */
    RULE_GUESS,     /* no table covers the code, so it is taken to keep a frame pointer */
    RULE_OUTERMOST, /* there is no caller */
};

/* Registers without a place keep their values. */
struct rule {
    uint8_t kind;
    uint8_t return_address; /* the register that then holds it */
    uint8_t count;
    bool framed;    /* the frame pointer leads to the caller's, and to the return address */
    int32_t record; /* if so: where those two are, from the CFA */
    struct place cfa;
    struct place places[ARCH_REGS_MAX]; /* only `count` of these are stored */
};

/* The rules of one image. All zeros is empty. */
struct rules {
    struct table by_offset;
    struct intern stored; /* rules and expressions */
    uint64_t era;         /* of the guesses in `by_offset` */
};

void rules_deinit(struct rules *rules);
/* The rule at a file offset, which lasts as long as `rules`. NULL if it cannot be known. */
const struct rule *rules_find(struct rules *rules, struct image *image, struct file_source *source,
                              uint64_t offset);
/* The rule for code that has no tables. */
void rule_guess(const struct arch_regs *machine, struct rule *rule);
/* Whether the functions that make a frame also keep a frame pointer, judged by a few hundred. */
bool rules_keep_frame_pointers(struct rules *rules, struct image *image,
                               struct file_source *source);
