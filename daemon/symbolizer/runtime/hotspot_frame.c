/* HotSpot has no unwind tables, but its compilers write only a few prologues and epilogues. */
#include "daemon/symbolizer/runtime/hotspot_frame.h"

#include <elf.h>

#define BEFORE 64 /* bytes of code that are looked at */
#define AFTER 24

#define X86_PUSH_RBP 0x55
#define X86_POP_RBP 0x5d
#define X86_RET 0xc3
#define X86_ADD_RSP 0xc4
#define X86_SUB_RSP 0xec
#define X86_POLL_MAX 16 /* between the pop and the ret */

#define A64_RET 0xd65f03c0
#define A64_PUSH_RECORD 0xa9bf7bfd /* stp x29, x30, [sp, #-16]! */
#define A64_POP_RECORD 0xa8c17bfd  /* ldp x29, x30, [sp], #16 */
#define A64_ADD_SP 0x910003ff
#define A64_SUB_SP 0xd10003ff
#define A64_WITHOUT_IMMEDIATE 0xff8003ff
#define A64_POLL_MAX 4

struct frame_shape frame_shape_none(const struct arch_regs *arch) {
    bool pushes = arch->return_address == arch->pc;

    return (struct frame_shape){.height = pushes ? 8 : 0, .pc_is_saved = pushes};
}

/* Whether an add or sub of a constant to rsp ends at `end`. */
static bool x86_adjusts_rsp(const uint8_t *end, uint8_t operation) {
    return (end[-4] == 0x48 && end[-3] == 0x83 && end[-2] == operation) ||
           (end[-7] == 0x48 && end[-6] == 0x81 && end[-5] == operation);
}

/* Either push %rbp; sub $N, %rsp; or sub $N, %rsp; mov %rbp, N-8(%rsp). */
static void x86_prologue(const uint8_t *pc, size_t run, int32_t size, struct frame_shape *shape) {
    for (size_t back = 0; back + 4 <= run && back + 7 <= BEFORE; back++) {
        if (x86_adjusts_rsp(pc - back, X86_SUB_RSP)) {
            *shape = frame_shape_whole(size);
            shape->fp_is_saved = back || pc[0] != 0x48 || pc[1] != 0x89;
            return;
        }
    }
    if ((run >= 1 && pc[-1] == X86_PUSH_RBP) ||
        (run >= 4 && memcmp(pc - 4, "\x55\x48\x8b\xec", 4) == 0))
        *shape = frame_shape_whole(16);
}

static bool x86_partial(const uint8_t *pc, size_t prologue_run, bool in_prologue, int32_t size,
                        struct frame_shape *shape) {
    if (in_prologue) {
        x86_prologue(pc, prologue_run, size, shape);
        return true;
    }
    if (*pc == X86_RET || (*pc == X86_PUSH_RBP && memcmp(pc + 1, "\x48\x8b\xec", 3) == 0))
        return true;
    if ((*pc == X86_POP_RBP && x86_adjusts_rsp(pc, X86_ADD_RSP)) ||
        memcmp(pc - 1, "\x55\x48\x8b\xec", 4) == 0) {
        *shape = frame_shape_whole(16);
        return true;
    }
    for (size_t back = 1; back <= X86_POLL_MAX && pc[-(ptrdiff_t)back] != X86_RET; back++)
        if (pc[-(ptrdiff_t)back] == X86_POP_RBP && x86_adjusts_rsp(pc - back, X86_ADD_RSP))
            return memchr(pc, X86_RET, X86_POLL_MAX);
    return false;
}

static bool a64_partial(const uint32_t *pc, size_t prologue_run, bool in_prologue,
                        struct frame_shape *shape) {
    bool returns = false;

    for (const uint32_t *at = pc - prologue_run / 4; in_prologue && at < pc; at++) {
        if ((*at & A64_WITHOUT_IMMEDIATE) == A64_SUB_SP)
            shape->height += (int32_t)((*at >> 10 & 0xfff) << (*at >> 22 & 1 ? 12 : 0));
        if (*at == A64_PUSH_RECORD)
            *shape = frame_shape_whole(shape->height + 16);
    }
    if (in_prologue || *pc == A64_RET || *pc == A64_PUSH_RECORD)
        return true;
    if (*pc == A64_POP_RECORD || pc[-1] == A64_PUSH_RECORD) {
        *shape = frame_shape_whole(16);
        return true;
    }
    for (int i = 0; i <= A64_POLL_MAX; i++)
        returns |= pc[i] == A64_RET;
    for (int i = 1; returns && i <= A64_POLL_MAX && pc[-i] != A64_RET; i++)
        if (pc[-i] == A64_POP_RECORD || (pc[-i] & A64_WITHOUT_IMMEDIATE) == A64_ADD_SP)
            return true;
    return false;
}

bool frame_shape_partial(const struct arch_regs *arch, struct target_memory *memory,
                         const struct code_blob *blob, uint64_t pc, struct frame_shape *shape) {
    uint32_t code[(BEFORE + AFTER) / 4];
    size_t run = MIN(pc - blob->code, BEFORE);
    bool in_prologue = blob->frame_size && pc < blob->frame_ready;

    *shape = frame_shape_none(arch);
    if (!memory_read(memory, pc - BEFORE, code, sizeof(code)))
        return false;
    return arch->elf_machine == EM_X86_64
               ? x86_partial((uint8_t *)code + BEFORE, run, in_prologue, blob->frame_size, shape)
               : a64_partial(code + BEFORE / 4, run, in_prologue, shape);
}
