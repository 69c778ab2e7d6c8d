/* What a machine instruction does to the flow of control and to the stack; nothing else of it. */
#pragma once

#include "lib/perf/arch_regs.h"

#define INSTRUCTION_BYTES_MAX 15
#define NO_REGISTER ARCH_REGS_MAX

enum instruction_flow {
    FLOW_NEXT,
    FLOW_CALL,   /* `distance` is 0 if it is indirect */
    FLOW_BRANCH, /* to `distance`, or on */
    FLOW_JUMP,
    FLOW_RETURN, /* or a tail call through the GOT */
    FLOW_STOP,   /* a trap, or a jump to somewhere unknown */
};

enum effect_kind {
    EFFECT_SET,   /* target = base + offset, where the base may be NO_REGISTER */
    EFFECT_LOAD,  /* target = the word there */
    EFFECT_STORE, /* the word there = target, which may be NO_REGISTER */
};

/* Registers have their DWARF numbers. */
struct instruction_effect {
    uint8_t kind, target, base;
    int32_t offset;
};

struct instruction {
    uint8_t size;
    enum instruction_flow flow;
    int32_t distance; /* from the instruction's end */
    uint8_t effect_count;
    struct instruction_effect effects[3]; /* in order */
};

/* False if these bytes do not begin with an instruction that it knows. */
typedef bool instruction_decoder(const uint8_t *code, size_t size, struct instruction *out);
instruction_decoder instruction_decode_x86_64, instruction_decode_arm64;
/* Gives the flow, and no effects. An AUIPC and the jump that uses it count as one. */
instruction_decoder instruction_decode_riscv64;

static inline void instruction_add(struct instruction *instruction, enum effect_kind kind,
                                   unsigned target, unsigned base, int32_t offset) {
    instruction->effects[instruction->effect_count++] =
        (struct instruction_effect){(uint8_t)kind, (uint8_t)target, (uint8_t)base, offset};
}
