/* The scheduler's split of a target's CPU time into modes, which no event that needs no right has.
 */
#pragma once

#include "lib/base/clock.h"
#include "lib/record/task_table.h"

#define CPU_TICK_NS (10 * NS_PER_MS) /* USER_HZ is 100 wherever we run */

struct cpu_ticks {
    uint64_t user, system;
};

/* The sums over the table's target, since its parts began. What cannot be read is left out. */
struct cpu_ticks cpu_ticks_read(const struct task_table *tasks);
