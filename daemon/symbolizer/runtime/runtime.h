/*
 * A managed runtime, whose functions are named from the memory of the process that runs them. To
 * add one, write a `struct runtime` in a file here, and list it in runtime.c.
 *
 * A sample is handled in two steps. While its native stack is unwound, `unwind` gives the rule for
 * each frame of generated code. Then `describe` gives the functions that each frame stands for.
 */
#pragma once

#include "daemon/symbolizer/runtime/functions.h"
#include "daemon/symbolizer/runtime/memory.h"
#include "daemon/symbolizer/runtime/reread_budget.h"
#include "daemon/symbolizer/unwind/rules.h"
#include "lib/record/resolver.h"

#define RUNTIME_SYMBOLS_MAX 24
#define RUNTIME_READS_MAX 8192 /* of memory, for one sample */
#define RUNTIME_VERSION_MAX 64

/* An exported symbol. One that the file lacks is all zeros. */
struct runtime_symbol {
    uint64_t address, size;
};

/* What a file has of a runtime. */
struct runtime_file {
    bool examined;
    const struct runtime *runtime; /* or NULL */
    struct runtime_symbol symbols[RUNTIME_SYMBOLS_MAX];
};

/* One process image, as the runtime's code sees it. */
struct runtime_process {
    const struct arch_regs *arch;
    struct target_memory *memory;
    struct function_table *functions;
    struct reread_budget budget;
    struct runtime_symbol symbols[RUNTIME_SYMBOLS_MAX]; /* at their addresses in the process */
    uint64_t now;                                       /* CLOCK_MONOTONIC */
    uint64_t request;                  /* changes when there may be something new to read */
    char version[RUNTIME_VERSION_MAX]; /* for the warning, if it is not supported */
    void *state;                       /* the runtime's own */
};

enum native_code {
    CODE_OTHER,
    CODE_RUNTIME, /* in the runtime's file */
    CODE_GENERATED,
};

struct native_frame {
    enum native_code code;
    uint64_t pc;
    bool is_return;
    uint64_t sp;              /* 0 if the frame was found without its registers */
    struct frame_state state; /* with `sp`, unless CODE_OTHER */
};

struct runtime_sample {
    int32_t tid;
    const struct native_frame *frames; /* leaf first */
    size_t depth;
    uint64_t carry; /* the runtime's own, from one frame to the next; at first 0 */

    /* Out. */
    uint64_t ids[STACK_DEPTH_MAX]; /* of the functions of one frame, innermost first */
    size_t count;
    bool approximate; /* part of the answer is not of the instant of the sample */
    bool rejected;    /* part of the answer could not be confirmed, and was left out */
};

struct runtime {
    const char *name;
    const char *marker; /* a function that only this runtime's file has */
    const char
        *library; /* the file's name, if generated code can run with none of its frames near */
    const char *symbols[RUNTIME_SYMBOLS_MAX];
    const char *remedy;     /* where its memory or version cannot be read */
    const char *caveat;     /* what is approximate, and what is shown in place of the rejected */
    unsigned interval_ms;   /* how soon after a sample its memory should be read, at 1 kHz */
    unsigned rejections_ms; /* the same, while frames are rejected or processes gone */

    /* Sets `state`. -EOPNOTSUPP with a `version`; after any other error it is tried again. */
    int (*attach)(struct runtime_process *process);
    void (*detach)(void *state);
    /* The rule for a frame of generated code, until the next call. NULL if it is not known. */
    const struct cfi_rule *(*unwind)(struct runtime_process *process,
                                     const struct native_frame *frame);
    /* The same where memory cannot be read, so that `remedy` gives whole stacks; or NULL. */
    const struct cfi_rule *(*unwind_unread)(const struct arch_regs *arch,
                                            const struct native_frame *frame);
    /*
     * Adds the functions that frame `index` runs, with runtime_sample_add. They are shown as its
     * callees, or in its place if this returns true.
     */
    bool (*describe)(struct runtime_process *process, struct runtime_sample *sample, size_t index);
};

extern const struct runtime cpython_runtime, hotspot_runtime;

/* Looks for a runtime in an image, unless `file` has been examined. */
void runtime_file_examine(struct runtime_file *file, const struct elf_image *image,
                          struct file_source *source);
/* Whether a file of this name may be the `library` of a runtime. */
bool runtime_is_library(const char *name);

/* Ignores an id of 0, and any for which there is no room. */
static inline void runtime_sample_add(struct runtime_sample *sample, uint64_t id) {
    if (id && sample->count < COUNT_OF(sample->ids))
        sample->ids[sample->count++] = id;
}
