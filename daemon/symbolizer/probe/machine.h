/* What probes must know of this machine's instructions. Only its own programs can be probed. */
#pragma once

#include "daemon/symbolizer/elf/image.h"
#include "daemon/symbolizer/unwind/instruction.h"

#include <dwarf.h>

#if defined(__x86_64__)
#define NATIVE_MACHINE EM_X86_64
#define DWARF_SP 7
#define ENTRY_CFA_OFFSET 8
#define native_decode instruction_decode_x86_64
#define NOP_BYTES 1
#define NOP "\x90"

/* Not a jump through the GOT, which is a FLOW_RETURN too. */
static inline bool native_is_return(const uint8_t *code, size_t size) {
    uint8_t opcode = code[size > 1 && (*code == 0xf2 || *code == 0xf3)];

    return opcode == 0xc2 || opcode == 0xc3;
}

/* The kernel refuses LOCK and segment prefixes, and some releases mistake VEX and EVEX. */
static inline bool native_can_probe(const uint8_t *code) {
    static const uint8_t refused[] = {0xf0, 0x26, 0x2e, 0x36, 0x3e, 0x62, 0xc4, 0xc5, 0xcc};

    return !memchr(refused, *code, sizeof(refused));
}
#elif defined(__aarch64__)
#define NATIVE_MACHINE EM_AARCH64
#define DWARF_SP 31
#define ENTRY_CFA_OFFSET 0
#define native_decode instruction_decode_arm64
#define NOP_BYTES 4
#define NOP "\x1f\x20\x03\xd5"

/* The kernel cannot probe RETAA and RETAB. */
static inline bool native_is_return(const uint8_t *code, size_t size) {
    return memcmp(code, "\xc0\x03\x5f\xd6", size) == 0;
}

/* Nor exclusive loads and stores, nor SVC and its like. */
static inline bool native_can_probe(const uint8_t *code) {
    return (code[3] & 0x3f) != 0x08 && code[3] != 0xd4;
}
#else
#define NATIVE_MACHINE EM_RISCV
#define DWARF_SP 2
#define ENTRY_CFA_OFFSET 0
#define native_decode instruction_decode_riscv64
#define NOP_BYTES 2
#define NOP "\x01\x00"
#define LONG_NOP "\x13\x00\x00\x00"

static inline bool native_is_return(const uint8_t *code, size_t size) {
    return memcmp(code, size == 2 ? "\x82\x80" : "\x67\x80\x00\x00", MIN(size, 4)) == 0;
}

/* The kernel cannot probe atomics, fences or system instructions. */
static inline bool native_can_probe(const uint8_t *code) {
    return !memchr("\x2f\x0f\x73", *code & 0x7f, 3);
}
#endif

/* Takes four bytes. */
static inline bool native_is_nop(const uint8_t *code) {
#ifdef LONG_NOP
    if (memcmp(code, LONG_NOP, 4) == 0)
        return true;
#endif
    return memcmp(code, NOP, NOP_BYTES) == 0;
}

/* The reverse of image_address. */
static inline bool image_offset(const struct elf_image *image, uint64_t address, uint64_t *offset) {
    ARRAY_FOREACH (segment, &image->segments) {
        if (address - segment->address < segment->size) {
            *offset = segment->offset + (address - segment->address);
            return true;
        }
    }
    return false;
}

/* The register and the offset that give the canonical frame address there. */
static inline bool image_frame_rule(struct elf_image *image, struct file_source *source,
                                    uint64_t address, uint64_t rule[static 2]) {
    CLEANUP(freep) Dwarf_Frame *frame = NULL;
    Dwarf_Op *operation;
    size_t count;

    if (image_find_frame(image, source, address, &frame) < 0 ||
        dwarf_frame_cfa(frame, &operation, &count) != 0 || count != 1 ||
        operation->atom != DW_OP_bregx)
        return false;
    rule[0] = operation->number;
    rule[1] = operation->number2;
    return true;
}

/* A part of a function that the compiler has moved away. It is jumped to, and never called. */
static inline bool symbol_is_cold_part(const char *name) {
    const char *suffix = strstr(name, ".cold");

    return suffix && (!suffix[5] || suffix[5] == '.');
}
