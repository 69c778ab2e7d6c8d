/*
 * What may be spent on reading a thread again, in frames walked. Each sample earns some. A budget
 * starts full, with no debt.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h>

#define REREAD_COST_OF_SYSCALL 16
#define REREAD_EARNED_PER_SAMPLE 512
#define REREAD_PROCESS_DEBT_MAX (UINT64_C(256) * REREAD_EARNED_PER_SAMPLE)
#define REREAD_TOTAL_DEBT_MAX (4 * REREAD_PROCESS_DEBT_MAX)

/* Its own limit keeps one process from starving others; the total holds for a series of forks. */
struct reread_budget {
    uint64_t debt;        /* spent, and not yet earned back */
    uint64_t *total_debt; /* borrowed: of all processes, past ones too */
};

static inline void reread_budget_earn(struct reread_budget *budget) {
    budget->debt -= MIN(budget->debt, REREAD_EARNED_PER_SAMPLE);
    *budget->total_debt -= MIN(*budget->total_debt, REREAD_EARNED_PER_SAMPLE);
}

static inline void reread_budget_spend(struct reread_budget *budget, uint64_t frames,
                                       uint64_t syscalls) {
    uint64_t cost = frames + syscalls * REREAD_COST_OF_SYSCALL;

    budget->debt += cost;
    *budget->total_debt += cost;
}

static inline bool reread_budget_has_room(const struct reread_budget *budget) {
    return budget->debt < REREAD_PROCESS_DEBT_MAX && *budget->total_debt < REREAD_TOTAL_DEBT_MAX;
}
