#include "daemon/symbolizer/unwind/instruction.h"

#include <string.h>

#define RA 1
#define AUIPC 0x17
#define BRANCH 0x63
#define JALR 0x67
#define JAL 0x6f

/* `places` gives, for each bit of `word` from `top` down, its place in a signed offset; or -1. */
static int32_t scattered_offset(uint32_t word, int top, const int8_t *places, size_t count) {
    int32_t sign = 1 << places[0], offset = 0;

    for (size_t i = 0; i < count; i++)
        offset |= places[i] < 0 ? 0 : (int32_t)(word >> (top - (int)i) & 1) << places[i];
    return (offset ^ sign) - sign;
}

#define OFFSET(word, top, ...)                                 \
    scattered_offset(word, top, (const int8_t[]){__VA_ARGS__}, \
                     sizeof((const int8_t[]){__VA_ARGS__}))

static int32_t decode_compressed(uint32_t word, struct instruction *out) {
    unsigned base = word >> 7 & 31;

    if ((word & 0xe003) == 0xa001) { /* C.J */
        out->flow = FLOW_JUMP;
        return OFFSET(word, 12, 11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5);
    }
    if ((word & 0xc003) == 0xc001) { /* C.BEQZ, C.BNEZ */
        out->flow = FLOW_BRANCH;
        return OFFSET(word, 12, 8, 4, 3, -1, -1, -1, 7, 6, 2, 1, 5);
    }
    if ((word & 0xe07f) == 0x8002) /* C.JR, C.JALR, C.EBREAK */
        out->flow = word & 0x1000 && base ? FLOW_CALL : base == RA ? FLOW_RETURN : FLOW_STOP;
    return out->size;
}

/* `next` is the word that follows, or 0. */
static int32_t decode_whole(uint32_t word, uint32_t next, struct instruction *out) {
    unsigned target = word >> 7 & 31;

    switch (word & 0x7f) {
    case JAL:
        out->flow = target ? FLOW_CALL : FLOW_JUMP;
        return OFFSET(word, 31, 20, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 11, 19, 18, 17, 16, 15, 14, 13,
                      12);
    case BRANCH:
        out->flow = FLOW_BRANCH;
        return OFFSET((word >> 25) << 5 | target, 11, 12, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 11);
    case JALR:
        out->flow = target ? FLOW_CALL : word >> 15 == RA ? FLOW_RETURN : FLOW_STOP;
        return out->size;
    case AUIPC:
        if ((next & 0xfffff) != (JALR | target << 15))
            return out->size;
        out->flow = FLOW_JUMP;
        out->size = 8;
        return (int32_t)((word & 0xfffff000) + (uint32_t)((int32_t)next >> 20));
    default:
        return out->size;
    }
}

bool instruction_decode_riscv64(const uint8_t *code, size_t size, struct instruction *out) {
    uint32_t words[2] = {0};

    memcpy(words, code, MIN(size, sizeof(words)));
    *out = (struct instruction){.size = (words[0] & 3) == 3 ? 4 : 2};

    int32_t offset = out->size == 2 ? decode_compressed(words[0] & 0xffff, out)
                                    : decode_whole(words[0], words[1], out);

    out->distance = (int32_t)((uint32_t)offset - out->size);
    return out->size <= size && (words[0] & 0x1f) != 0x1f;
}
