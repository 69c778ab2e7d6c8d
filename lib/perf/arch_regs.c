#include "lib/perf/arch_regs.h"

#include <elf.h>

#define FROM_1_TO_31                                                                               \
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, \
        27, 28, 29, 30, 31

/* A siginfo_t, and the part of a ucontext_t before uc_mcontext. */
#define SIGNAL_CONTEXT_OFFSET (128 + 176)

static const struct arch_regs machines[] = {
    {
        .elf_machine = EM_X86_64,
        .sample_mask = 0xff01ff, /* without the flags and segment registers */
        .sampled = {0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15},
        .register_count = 17,
        .pc = 16,
        .sp = 7,
        .fp = 6,
        .return_address = 16,
        .record_ends_frame = true,
    },
    {
        .elf_machine = EM_AARCH64,
        .sample_mask = (UINT64_C(1) << 33) - 1,
        .sampled = {0, FROM_1_TO_31, 32},
        .register_count = 33,
        .pc = 32,
        .sp = 31,
        .fp = 29,
        .return_address = 30,
        .signs_addresses = true,
        .sigreturn = {0xd2801168, 0xd4000001},         /* mov x8, #139; svc #0 */
        .signal_registers = SIGNAL_CONTEXT_OFFSET + 8, /* after the fault address */
    },
    {
        .elf_machine = EM_RISCV,
        .user_walk_may_fault = true,
        .sample_mask = (UINT64_C(1) << 32) - 1,
        .sampled = {0, FROM_1_TO_31}, /* the pc takes the place of x0, which is always zero */
        .register_count = 32,
        .pc = 0,
        .sp = 2,
        .fp = 8,
        .return_address = 1,
        .record_offset = 16,
        .record_ends_frame = true,
        .sigreturn = {0x08b00893, 0x00000073}, /* li a7, 139; ecall */
        .signal_registers = SIGNAL_CONTEXT_OFFSET,
    },
};

const struct arch_regs *arch_regs_for(uint16_t elf_machine) {
    for (size_t i = 0; i < COUNT_OF(machines); i++)
        if (machines[i].elf_machine == elf_machine)
            return &machines[i];
    return NULL;
}

const struct arch_regs *arch_regs_native(void) {
#if defined(__x86_64__) && defined(__LP64__)
    return arch_regs_for(EM_X86_64);
#elif defined(__aarch64__)
    return arch_regs_for(EM_AARCH64);
#elif defined(__riscv) && defined(__LP64__)
    return arch_regs_for(EM_RISCV);
#else
    return NULL;
#endif
}

size_t arch_regs_sample_index(const struct arch_regs *machine, uint8_t number) {
    size_t index = 0;

    while (machine->sampled[index] != number)
        index++;
    return index;
}
