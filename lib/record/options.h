/* What a sampling session collects, after the check of the caller's rights. */
#pragma once

#include "lib/profile/store.h"

struct sampling_options {
    enum kperf_call_graph call_graph; /* KPERF_CALL_GRAPH_AUTO until the sampler has chosen */
    uint32_t stack_bytes;             /* 0 for the default */
    uint64_t branch_type;             /* PERF_SAMPLE_BRANCH_ bits; or 0 */
    uint64_t ring_bytes;              /* 0 for the default; with `spe`, of the AUX area */
    struct retention retention;
    bool kernel; /* kernel frames may be kept */
    bool lines;
    bool switches;
    bool off_cpu; /* the last event is context-switches, whose samples begin the waits */
    bool spe;     /* the only event is the SPE PMU */
};
