/* A set of logical CPUs. All zeros is empty. */
#pragma once

#include "lib/base/buffer.h"

#define CPUS_MAX 8192

struct cpus {
    uint64_t words[CPUS_MAX / 64];
};

static inline bool cpus_has(const struct cpus *cpus, int cpu) {
    return cpu >= 0 && cpu < CPUS_MAX && (cpus->words[cpu / 64] >> (cpu % 64) & 1);
}

static inline void cpus_add(struct cpus *cpus, int cpu) {
    cpus->words[cpu / 64] |= UINT64_C(1) << (cpu % 64);
}

static inline void cpus_remove(struct cpus *cpus, int cpu) {
    cpus->words[cpu / 64] &= ~(UINT64_C(1) << (cpu % 64));
}

/* The lowest CPU from `from` on, or -1. */
int cpus_next(const struct cpus *cpus, int from);
size_t cpus_count(const struct cpus *cpus);
void cpus_intersect(struct cpus *cpus, const struct cpus *other);
/* "0-3,8"; "" is empty. -EINVAL or -ERANGE. */
MUST_CHECK int cpus_parse(const char *text, struct cpus *out);
void cpus_format(const struct cpus *cpus, struct buffer *out);
/* Parses a file that holds such a list. */
MUST_CHECK int cpus_read(int directory, const char *path, struct cpus *out);

#define CPUS_FOREACH(cpu, cpus) \
    for (int cpu = cpus_next(cpus, 0); (cpu) >= 0; (cpu) = cpus_next(cpus, (cpu) + 1))
