#include "lib/record/stack_faults.h"

#include "lib/base/thread.h"

#include <stdio.h>
#include <string.h>

/* A newcomer replaces the rarest and inherits its count, so that a frequent fault always stays. */
void stack_faults_add(struct stack_faults *faults, unsigned cause, enum kperf_frame_kind kind,
                      const char *module, uint64_t count) {
    struct stack_fault *rarest = faults->items;

    module = module ?: "";
    LOCK_SCOPE(&faults->lock);
    for (struct stack_fault *each = faults->items; each < faults->items + STACK_FAULTS_MAX;
         each++) {
        if (each->cause == cause && each->kind == kind &&
            strncmp(each->module, module, sizeof(each->module) - 1) == 0) {
            each->count += count;
            return;
        }
        if (each->count < rarest->count)
            rarest = each;
    }
    rarest->cause = cause;
    rarest->kind = kind;
    rarest->count += count;
    snprintf(rarest->module, sizeof(rarest->module), "%s", module);
}

void stack_faults_add_runtime(struct stack_faults *faults, const struct runtime_note *note) {
    struct runtime_tally *tally = faults->runtimes;
    bool unread = note->outcome & RUNTIME_UNREAD;

    LOCK_SCOPE(&faults->lock);
    while (*tally->name && strncmp(tally->name, note->name, sizeof(tally->name) - 1) != 0)
        if (++tally == faults->runtimes + RUNTIMES_MAX)
            return;
    if (!tally->seen++)
        snprintf(tally->name, sizeof(tally->name), "%s", note->name);
    if (unread || !*tally->caveat)
        snprintf(unread ? tally->why_unread : tally->caveat, sizeof(tally->caveat), "%s",
                 note->text);
    tally->approximate += !!(note->outcome & RUNTIME_APPROXIMATE);
    tally->rejected += !!(note->outcome & RUNTIME_REJECTED);
    tally->unread += unread;
}

struct runtime_tally stack_faults_runtime(struct stack_faults *faults, size_t index) {
    LOCK_SCOPE(&faults->lock);
    return faults->runtimes[index];
}

void stack_faults_clear(struct stack_faults *faults) {
    LOCK_SCOPE(&faults->lock);
    memset(faults->items, 0, sizeof(faults->items));
    memset(faults->runtimes, 0, sizeof(faults->runtimes));
}

struct stack_fault stack_faults_worst(struct stack_faults *faults, unsigned first, unsigned last) {
    uint64_t by_cause[FAULT_UNNAMED + 1] = {0};
    struct stack_fault worst = {.cause = first};

    LOCK_SCOPE(&faults->lock);
    for (size_t i = 0; i < STACK_FAULTS_MAX; i++)
        by_cause[faults->items[i].cause] += faults->items[i].count;
    for (unsigned cause = first; cause <= last; cause++)
        if (by_cause[cause] > by_cause[worst.cause])
            worst.cause = cause;
    for (size_t i = 0; i < STACK_FAULTS_MAX; i++)
        if (faults->items[i].cause == worst.cause && faults->items[i].count > worst.count)
            worst = faults->items[i];
    return worst;
}
