#include "daemon/symbolizer/unwind/instruction.h"

#include <string.h>

#define LR 30
#define SP 31 /* or the zero register, where an instruction takes that */

static int32_t signed_field(uint32_t word, unsigned low, unsigned bits) {
    int32_t sign = 1 << (bits - 1);

    return ((int32_t)(word >> low & ((1U << bits) - 1)) ^ sign) - sign;
}

static void set_flow(uint32_t word, struct instruction *out) {
    unsigned target = word >> 5 & 31;
    int32_t words = 1;

    if ((word & 0x7c000000) == 0x14000000) { /* B, BL */
        out->flow = word >> 31 ? FLOW_CALL : FLOW_JUMP;
        words = signed_field(word, 0, 26);
    } else if (word >> 24 == 0x54 || (word & 0x7c000000) == 0x34000000) { /* B.cond, CBZ, TBZ */
        out->flow = FLOW_BRANCH;
        words = signed_field(word, 5, (word & 0x7e000000) == 0x36000000 ? 14 : 19);
    } else if ((word & 0xfefff000) == 0xd63f0000) { /* BLR */
        out->flow = FLOW_CALL;
    } else if ((word & 0xfffff000) == 0xd65f0000) { /* RET, and with a signed address */
        out->flow = target == LR || word & 0x800 ? FLOW_RETURN : FLOW_STOP;
    } else if ((word & 0xfefff000) == 0xd61f0000) { /* BR: linkers' stubs use x16 and x17 */
        out->flow = target == 16 || target == 17 ? FLOW_RETURN : FLOW_STOP;
    } else if (word >> 16 == 0 || (word & 0xffe0001f) == 0xd4200000) { /* UDF, BRK */
        out->flow = FLOW_STOP;
    }
    out->distance = 4 * (words - 1);
}

/* A load or store of `count` registers. `mode` is 1 to add the offset after, and 3 before. */
static void add_transfer(uint32_t word, size_t count, unsigned mode, int32_t offset,
                         struct instruction *out) {
    bool general = !(word >> 26 & 1) && word >> 31 && (count == 2 || word >> 30 & 1);
    enum effect_kind kind = word >> 22 & 1 ? EFFECT_LOAD : EFFECT_STORE;
    unsigned base = word >> 5 & 31;
    bool moves = mode & 1;

    /* The base moves first, since it may also be what is loaded. */
    if (moves)
        instruction_add(out, EFFECT_SET, base, base, offset);
    for (size_t i = 0; general && i < count; i++) {
        unsigned target = word >> 10 * i & 31;

        instruction_add(out, kind, target == SP ? NO_REGISTER : target, base,
                        (mode == 1 ? -offset
                         : moves   ? 0
                                   : offset) +
                            8 * (int32_t)i);
    }
}

static void add_effects(uint32_t word, struct instruction *out) {
    unsigned target = word & 31;

    if ((word & 0xbf800000) == 0x91000000) { /* ADD and SUB of a number */
        int32_t number = (int32_t)(word >> 10 & 0xfff) << (word >> 22 & 1 ? 12 : 0);

        instruction_add(out, EFFECT_SET, target, word >> 5 & 31, word >> 30 & 1 ? -number : number);
    } else if ((word & 0xbfe00000) == 0x8b200000 || (word & 0xff800000) == 0x92000000 ||
               (word & 0xffe0f800) == 0x04205000) { /* those of a register; AND; ADDVL */
        instruction_add(out, EFFECT_SET, target, NO_REGISTER, 0);
    } else if ((word & 0x3a000000) == 0x28000000) { /* LDP, STP */
        unsigned scale = word >> 26 & 1 ? 2 + (word >> 30) : 2 + (word >> 31);

        add_transfer(word, 2, word >> 23 & 3, signed_field(word, 15, 7) * (1 << scale), out);
    } else if ((word & 0x3b200000) == 0x38000000) { /* LDR and STR with a signed offset */
        add_transfer(word, 1, word >> 10 & 3, signed_field(word, 12, 9), out);
    } else if ((word & 0xff800000) == 0xf9000000) {
        add_transfer(word, 1, 0, 8 * (int32_t)(word >> 10 & 0xfff), out);
    }
}

bool instruction_decode_arm64(const uint8_t *code, size_t size, struct instruction *out) {
    uint32_t word;

    if (size < sizeof(word))
        return false;
    memcpy(&word, code, sizeof(word));
    *out = (struct instruction){.size = sizeof(word)};
    set_flow(word, out);
    add_effects(word, out);
    return true;
}
