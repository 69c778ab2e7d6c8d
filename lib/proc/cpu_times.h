/* The scheduler's split of CPU time into modes, which it makes by where its ticks fall. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CPU_TICK_NS UINT64_C(10000000) /* USER_HZ is 100 wherever we run */

struct cpu_times {
    uint64_t user_ns, system_ns;
    uint64_t guest_ns; /* the part of `user_ns` in KVM guests; a cgroup's is not known */
};

static inline void cpu_times_add(struct cpu_times *sum, struct cpu_times more) {
    sum->user_ns += more.user_ns;
    sum->system_ns += more.system_ns;
    sum->guest_ns += more.guest_ns;
}

/* Adds those of the cgroup at `directory`. False if it has none, as on v1. */
bool cpu_times_add_cgroup(struct cpu_times *sum, int directory);
/* Calls `see` for each CPU that is online. */
void cpu_times_for_each_cpu(void (*see)(void *context, size_t cpu, struct cpu_times times),
                            void *context);
