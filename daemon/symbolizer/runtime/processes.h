/* The process images whose runtimes are being read. All zeros is empty. */
#pragma once

#include "daemon/symbolizer/runtime/runtime.h"

#define RUNTIME_PROCESSES_MAX 256

/* Gives an fd of a process's memory, or a negative errno. */
typedef int memory_opener(void *context);

struct tracked_process {
    uint64_t image;
    const struct runtime *runtime;
    struct runtime_process process; /* its `state` is NULL until it is attached */
    uint64_t vdso;                  /* its address in this image; or 0 */
    int fd;
    int error;                       /* why it is not attached */
    uint64_t opened_at, attached_at; /* the last attempts */
};

struct runtime_processes {
    struct table by_image;
    struct function_table functions;
    struct target_memory memory;     /* of `current` */
    struct tracked_process *current; /* or NULL */
    uint64_t now, request;
    uint64_t reread_debt;
};

/* Begins a request. Pointers to processes, and the ids of old functions, may not outlast this. */
void runtime_processes_begin(struct runtime_processes *all);
/* Forgets the processes that have had no sample for a while. */
void runtime_processes_trim(struct runtime_processes *all);
void runtime_processes_deinit(struct runtime_processes *all);

/* Or NULL. */
struct tracked_process *runtime_processes_find(const struct runtime_processes *all, uint64_t image);
/* `bias` is what the file's addresses are moved by. May forget another. NULL if out of memory. */
struct tracked_process *runtime_processes_add(struct runtime_processes *all, uint64_t image,
                                              const struct runtime_file *file, uint64_t bias,
                                              uint64_t vdso);
/*
 * Makes a process ready for one sample: opens its memory and attaches, where that is due. -EAGAIN
 * while its runtime is starting; -ESRCH if it had exited or called exec; -EOPNOTSUPP for its
 * version.
 */
MUST_CHECK int runtime_processes_enter(struct runtime_processes *all,
                                       struct tracked_process *tracked, memory_opener *open,
                                       void *context);
