#include "daemon/symbolizer/unwind/instruction.h"

#include "lib/base/buffer.h"

#define RBP 6
#define RSP 7
#define REX_W 8
#define TWO_BYTE 0x100 /* added to the opcodes after 0F */
#define OTHER_MAP 0x200

/*
 * What follows each opcode: m a ModRM byte; b, w or d an immediate of 1, 2 or 4 bytes; z one of 2
 * or 4; v one of up to 8; o an address; B and Z a ModRM and then b or z; g those for TEST alone; e
 * three bytes. p is a prefix and x is invalid.
 */
static const char operands[] = "mmmmbzxxmmmmbzxx"
                               "mmmmbzxxmmmmbzxx"
                               "mmmmbzpxmmmmbzpx"
                               "mmmmbzpxmmmmbzpx"
                               "pppppppppppppppp"
                               "................"
                               "xxxmppppzZbB...."
                               "bbbbbbbbbbbbbbbb"
                               "BZxBmmmmmmmmmmmm"
                               "..........x....."
                               "oooo....bz......"
                               "bbbbbbbbvvvvvvvv"
                               "BBw.xxBZe.w..bx."
                               "mmmmxxx.mmmmmmmm"
                               "bbbbbbbbddxb...."
                               "p.pp..gg......mm"
                               /* After 0F. */
                               "mmmmx.....x.xm.x"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmxxxxmmmmmmmm"
                               "......x.mxBxxxxx"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "BBBBmmm.mmxxmmmm"
                               "dddddddddddddddd"
                               "mmmmmmmmmmmmmmmm"
                               "...mBmxx...mBmmm"
                               "mmmmmmmmmmBmmmmm"
                               "mmBmBBBm........"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm"
                               "mmmmmmmmmmmmmmmm";
_Static_assert(sizeof(operands) == 2 * 256 + 1, "one for each opcode");

struct x86_fields {
    unsigned opcode;
    uint8_t rex;
    bool short_operand, short_address;
    uint8_t extension; /* of the opcode, in ModRM */
    uint8_t reg;
    uint8_t rm;   /* NO_REGISTER if the operand is in memory */
    uint8_t base; /* of such an operand, if it has no index; else NO_REGISTER */
    bool rip_relative;
    int32_t displacement, immediate;
};

static uint8_t take_byte(struct cursor *in) {
    const uint8_t *byte = cursor_take(in, 1);

    return byte ? *byte : 0;
}

/* Of more than four bytes, only the first four. */
static int32_t take_number(struct cursor *in, size_t size) {
    uint8_t bytes[8] = {0};
    int32_t number;

    cursor_copy(in, bytes, size);
    memcpy(&number, bytes, sizeof(number));
    return size == 1 ? (number ^ 0x80) - 0x80 : number;
}

static uint8_t dwarf_number(unsigned low_bits, bool extended) {
    static const uint8_t numbers[] = {0, 2, 1, 3, RSP, RBP, 4, 5};

    return extended ? (uint8_t)(8 + (low_bits & 7)) : numbers[low_bits & 7];
}

/* Returns the letter for its operands. */
static char take_opcode(struct cursor *in, struct x86_fields *x) {
    uint8_t byte;

    while (byte = take_byte(in), operands[byte] == 'p') {
        x->rex = byte >> 4 == 4 ? byte : 0;
        x->short_operand |= byte == 0x66;
        x->short_address |= byte == 0x67;
    }
    if (byte == 0xc5 || byte == 0xc4 || byte == 0x62) {
        uint8_t first = take_byte(in); /* of a VEX or EVEX prefix */
        unsigned map = byte == 0xc5 ? 1 : first & 7;

        cursor_take(in, byte == 0xc5 ? 0 : byte == 0xc4 ? 1 : 2);
        byte = take_byte(in);
        x->opcode = OTHER_MAP;
        if (map == 3 || (map == 1 && operands[TWO_BYTE + byte] == 'B'))
            return 'B';
        return map == 1 && byte == 0x77 ? '.' : 'm';
    }
    x->opcode = byte == 0x0f ? TWO_BYTE + (unsigned)take_byte(in) : byte;
    if (x->opcode == TWO_BYTE + 0x38 || x->opcode == TWO_BYTE + 0x3a)
        take_byte(in);
    return operands[x->opcode];
}

static void take_modrm(struct cursor *in, struct x86_fields *x) {
    uint8_t modrm = take_byte(in);
    unsigned mode = modrm >> 6;
    bool has_sib = mode != 3 && (modrm & 7) == 4;
    uint8_t last = has_sib ? take_byte(in) : modrm;
    bool has_index = has_sib && ((last >> 3 & 7) != 4 || x->rex & 2);
    bool lacks_base = mode == 0 && (last & 7) == 5;

    x->extension = modrm >> 3 & 7;
    x->reg = dwarf_number(x->extension, x->rex & 4);
    x->rip_relative = lacks_base && !has_sib;
    if (mode == 3)
        x->rm = dwarf_number(modrm, x->rex & 1);
    else if (!has_index && !lacks_base)
        x->base = dwarf_number(last, x->rex & 1);
    x->displacement = take_number(in, mode == 1 ? 1 : mode == 2 || lacks_base ? 4 : 0);
}

static size_t immediate_size(char letter, const struct x86_fields *x) {
    size_t operand = x->short_operand && !(x->rex & REX_W) ? 2 : 4;

    switch (letter) {
    case 'b':
    case 'B':
        return 1;
    case 'w':
        return 2;
    case 'e':
        return 3;
    case 'd':
        return 4;
    case 'z':
    case 'Z':
        return operand;
    case 'v':
        return x->rex & REX_W ? 8 : operand;
    case 'o':
        return x->short_address ? 4 : 8;
    case 'g':
        return x->extension > 1 ? 0 : x->opcode == 0xf6 ? 1 : operand;
    default:
        return 0;
    }
}

static enum instruction_flow flow_of(const struct x86_fields *x) {
    switch (x->opcode) {
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
    case TWO_BYTE + 0x80 ... TWO_BYTE + 0x8f:
        return FLOW_BRANCH;
    case 0xe8:
        return FLOW_CALL;
    case 0xe9:
    case 0xeb:
        return FLOW_JUMP;
    case 0xc2:
    case 0xc3:
        return FLOW_RETURN;
    case 0xff:
        if (x->extension == 4 && x->rip_relative)
            return FLOW_RETURN;
        return x->extension == 2                      ? FLOW_CALL
               : x->extension > 2 && x->extension < 6 ? FLOW_STOP
                                                      : FLOW_NEXT;
    case 0xc8:
    case 0xca ... 0xcc:
    case 0xcf:
    case 0xf4:
    case TWO_BYTE + 0x0b:
        return FLOW_STOP;
    default:
        return FLOW_NEXT;
    }
}

static void add_push(struct instruction *out, unsigned target) {
    instruction_add(out, EFFECT_SET, RSP, RSP, -8);
    instruction_add(out, EFFECT_STORE, target, RSP, 0);
}

static void add_pop(struct instruction *out, unsigned target) {
    instruction_add(out, EFFECT_SET, RSP, RSP, 8);
    instruction_add(out, EFFECT_LOAD, target, RSP, -8);
}

/* Of the instructions on 64 bits. Only those that compilers use on the stack pointer are known. */
static void add_wide_effects(const struct x86_fields *x, struct instruction *out) {
    bool arithmetic = x->opcode < 0x38; /* all but CMP */
    bool immediate = (x->opcode == 0x81 || x->opcode == 0x83) && x->extension != 7;

    if (x->opcode == 0x8d)
        instruction_add(out, EFFECT_SET, x->reg, x->base, x->displacement);
    else if (x->opcode == 0x89 && x->rm == NO_REGISTER)
        instruction_add(out, EFFECT_STORE, x->reg, x->base, x->displacement);
    else if (x->opcode == 0x8b && x->rm == NO_REGISTER)
        instruction_add(out, EFFECT_LOAD, x->reg, x->base, x->displacement);
    else if (x->opcode == 0x89)
        instruction_add(out, EFFECT_SET, x->rm, x->reg, 0);
    else if (x->opcode == 0x8b)
        instruction_add(out, EFFECT_SET, x->reg, x->rm, 0);
    else if (immediate && (x->extension == 0 || x->extension == 5) && x->immediate != INT32_MIN)
        instruction_add(out, EFFECT_SET, x->rm, x->rm, x->extension ? -x->immediate : x->immediate);
    else if (immediate || (arithmetic && (x->opcode & 7) == 1))
        instruction_add(out, EFFECT_SET, x->rm, NO_REGISTER, 0);
    else if ((arithmetic && (x->opcode & 7) == 3) || x->opcode >> 4 == (TWO_BYTE + 0x40) >> 4)
        instruction_add(out, EFFECT_SET, x->reg, NO_REGISTER, 0);
    else if (x->opcode == 0x94 || (x->opcode == 0x87 && (x->reg == RSP || x->rm == RSP)))
        instruction_add(out, EFFECT_SET, RSP, NO_REGISTER, 0);
}

static void add_effects(const struct x86_fields *x, struct instruction *out) {
    if (x->opcode >= 0x50 && x->opcode <= 0x5f) {
        (x->opcode < 0x58 ? add_push : add_pop)(out, dwarf_number(x->opcode, x->rex & 1));
    } else if (x->opcode == 0x68 || x->opcode == 0x6a || x->opcode == 0x9c ||
               (x->opcode == 0xff && x->extension == 6)) {
        add_push(out, NO_REGISTER);
    } else if (x->opcode == 0x8f || x->opcode == 0x9d) {
        add_pop(out, NO_REGISTER);
    } else if (x->opcode == 0xc9) {
        instruction_add(out, EFFECT_SET, RSP, RBP, 0);
        add_pop(out, RBP);
    } else if (x->rex & REX_W) {
        add_wide_effects(x, out);
    }
}

bool instruction_decode_x86_64(const uint8_t *code, size_t size, struct instruction *out) {
    struct cursor in = cursor_over(code, MIN(size, INSTRUCTION_BYTES_MAX));
    struct x86_fields x = {.reg = NO_REGISTER, .rm = NO_REGISTER, .base = NO_REGISTER};
    char letter = take_opcode(&in, &x);

    if (strchr("mBZg", letter))
        take_modrm(&in, &x);
    x.immediate = take_number(&in, immediate_size(letter, &x));
    *out = (struct instruction){
        .size = (uint8_t)(in.at - code), .flow = flow_of(&x), .distance = x.immediate};
    add_effects(&x, out);
    return letter != 'x' && !in.failed;
}
