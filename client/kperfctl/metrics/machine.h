/* What formulas can ask about this machine, from /sys and /proc. */
#pragma once

#include "client/kperfctl/metrics/expr.h"

#define CPUID_MAX 80

struct machine {
    /* As perf spells it: "GenuineIntel-6-55-4", or Arm's MIDR in hexadecimal. "" if unknown. */
    char cpuid[CPUID_MAX];
    bool hybrid;                    /* Intel's, whose large cores are the PMU cpu_core */
    double literals[LITERAL_COUNT]; /* NaN where unknown; #core_wide is the caller's to set */
};

void machine_init(struct machine *machine);
/*
 * On Arm, whether it is that part, of that revision or later. Elsewhere `pattern` is an extended
 * regular expression for the whole id, with or without the stepping.
 */
bool machine_is(const struct machine *machine, const char *pattern);
/* As cpu_core and cpu_atom. Takes NULL. */
bool is_hybrid_pmu(const char *name);
