/* The words for the library's enums, on the command line and in every format. */
#pragma once

#include <kperf/client.h>

/* Each gives "unknown" for a value that a later library has added. */
const char *kind_name(enum kperf_kind kind);
const char *state_name(enum kperf_state state);
const char *per_name(enum kperf_per per);
const char *call_graph_name(enum kperf_call_graph method);
const char *status_name(enum kperf_status status);
const char *frame_kind_name(enum kperf_frame_kind kind);
const char *sample_kind_name(enum kperf_sample_kind kind);
const char *spe_operation_name(enum kperf_spe_operation operation);
