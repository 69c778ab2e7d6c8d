/* The PMUs that sysfs describes. Nothing is cached or held open; safe from any thread. */
#pragma once

#include "lib/event/dir_names.h"
#include "lib/proc/cpus.h"

#include <linux/perf_event.h>

#define PMUS_MAX 4096
#define PMU_TEXT_MAX 512 /* in one file of format/, events/ or caps/ */

enum pmu_kind {
    PMU_CORE,
    PMU_UNCORE,
    PMU_OTHER, /* follows tasks but is no core PMU, as msr */
    PMU_SOFTWARE,
    PMU_TRACEPOINT,
    PMU_BREAKPOINT,
    PMU_PROBE, /* kprobe and uprobe: their config1 is a pointer into whoever opens them */
    PMU_SPE,
    PMU_TRACE, /* any other that writes to an AUX ring, as intel_pt */
};

struct pmu {
    const char *name;
    const char *path; /* its directory */
    enum pmu_kind kind;
    uint32_t type;
    const struct cpus *cpus; /* its cpumask or cpus; NULL if it has neither */
};

/* In natural order of name. */
struct pmus {
    ARRAY(struct pmu) list;
    size_t core_count; /* more than one on a hybrid CPU */
    struct arena arena;
};

MUST_CHECK int pmus_init(struct pmus *pmus, const char *sysfs);
void pmus_deinit(struct pmus *pmus);

/* One line of FOLDER/NAME, as "events", "cycles". -ENOENT if there is none. */
MUST_CHECK int pmu_read(const struct pmu *pmu, const char *folder, const char *name,
                        char out[PMU_TEXT_MAX]);
/* The files in "events" or "format"; none if the PMU lacks that folder. */
MUST_CHECK int pmu_list(const struct pmu *pmu, const char *folder, struct dir_names *out);
/* A number in caps/, as "min_interval" or "branches"; 0 if there is none. */
uint64_t pmu_capability(const struct pmu *pmu, const char *name);

/* Where a term of format/ goes. The value's bits fill the mask's from the lowest up. */
struct pmu_term {
    unsigned word; /* 0 to 3: config to config3 */
    uint64_t mask;
};

/* -ENOENT if the PMU has no such term; -EOPNOTSUPP if it lies beyond config3. */
MUST_CHECK int pmu_find_term(const struct pmu *pmu, const char *name, struct pmu_term *out);
/* Replaces a term's bits in `attr`. Fails as pmu_find_term, or with -ERANGE if it won't fit. */
MUST_CHECK int pmu_set_term(const struct pmu *pmu, const char *name, uint64_t value,
                            struct perf_event_attr *attr);

/* The length of a PMU's name without its instance number: 10 for "uncore_imc_3". */
size_t pmu_prefix_length(const char *name);
/* Whether two uncore PMUs are numbered units of one kind, as uncore_imc_0 and uncore_imc_1. */
bool pmus_are_siblings(const struct pmu *a, const struct pmu *b);
