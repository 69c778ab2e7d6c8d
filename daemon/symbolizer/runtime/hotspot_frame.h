/* How much of its frame HotSpot's generated code has, at an instruction that was interrupted. */
#pragma once

#include "daemon/symbolizer/runtime/hotspot_vm.h"

/* The caller's stack pointer is `height` above a register. */
struct frame_shape {
    bool from_fp;
    int32_t height;
    bool fp_is_saved; /* below the return address; else it is in its register */
    bool pc_is_saved; /* at the top of the frame; else it is in the link register */
};

static inline struct frame_shape frame_shape_whole(int32_t height) {
    return (struct frame_shape){.height = height, .fp_is_saved = true, .pc_is_saved = true};
}

/* As at the first instruction of a function. */
struct frame_shape frame_shape_none(const struct arch_regs *arch);
/* Whether `pc` is in a prologue or an epilogue, which is then described in `shape`. */
bool frame_shape_partial(const struct arch_regs *arch, struct target_memory *memory,
                         const struct code_blob *blob, uint64_t pc, struct frame_shape *shape);
