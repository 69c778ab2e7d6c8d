/* Where and why a session's stacks were cut, and its frames left unnamed. Safe from any thread. */
#pragma once

#include "lib/record/resolver.h"

#include <kperf/types.h>
#include <pthread.h>

#define STACK_FAULTS_MAX 32
#define FAULT_MODULE_MAX 160

/* A cause is an enum stack_cut, or this. */
#define FAULT_UNNAMED CUT_COUNT

struct stack_fault {
    unsigned cause;
    enum kperf_frame_kind kind;
    char module[FAULT_MODULE_MAX]; /* of the outermost frame, or of the unnamed one; or "" */
    uint64_t count;                /* of stacks, or of frames */
};

#define RUNTIMES_MAX 4

/* The samples of one managed runtime, by enum runtime_outcome. */
struct runtime_tally {
    char name[16]; /* "" if it is not in use */
    char caveat[320], why_unread[320];
    uint64_t seen, approximate, rejected, unread;
};

/* The most frequent faults. All zeros is empty. */
struct stack_faults {
    pthread_mutex_t lock;
    struct stack_fault items[STACK_FAULTS_MAX];
    struct runtime_tally runtimes[RUNTIMES_MAX];
};

/* `module` may be NULL. */
void stack_faults_add(struct stack_faults *faults, unsigned cause, enum kperf_frame_kind kind,
                      const char *module, uint64_t count);
void stack_faults_add_runtime(struct stack_faults *faults, const struct runtime_note *note);
struct runtime_tally stack_faults_runtime(struct stack_faults *faults, size_t index);
void stack_faults_clear(struct stack_faults *faults);
/* The worst module for the commonest cause from `first` to `last`. Its count is 0 if none. */
struct stack_fault stack_faults_worst(struct stack_faults *faults, unsigned first, unsigned last);
