/* What unwinding needs to know of an architecture. Registers have their DWARF numbers. */
#pragma once

#include "lib/base/macro.h"

#define ARCH_REGS_MAX 33

struct arch_regs {
    uint16_t elf_machine;
    uint64_t sample_mask;           /* perf_event_attr.sample_regs_user */
    uint8_t sampled[ARCH_REGS_MAX]; /* the registers in the order of a sample */
    uint8_t register_count;         /* sampled, and numbered from 0 without a gap */
    uint8_t pc, sp, fp;
    uint8_t return_address;    /* the link register; `pc` if calls push it */
    uint8_t record_offset;     /* how far below `fp` the saved fp and pc are */
    bool record_ends_frame;    /* the caller's `sp` is just above those two */
    bool signs_addresses;      /* return addresses may have a PAC in their top bits */
    bool user_walk_may_fault;  /* the kernel follows user frames with page faults enabled */
    uint32_t sigreturn[2];     /* the vDSO's trampoline, if its CFI does not cover it */
    uint16_t signal_registers; /* where that finds the registers, in sample order */
};

/* NULL for an architecture that cannot be unwound. */
const struct arch_regs *arch_regs_for(uint16_t elf_machine);
const struct arch_regs *arch_regs_native(void);
/* Where a register is among those of a sample. */
size_t arch_regs_sample_index(const struct arch_regs *machine, uint8_t number);

static inline size_t arch_regs_pc_index(const struct arch_regs *machine) {
    return arch_regs_sample_index(machine, machine->pc);
}
