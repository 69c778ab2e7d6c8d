#include "kperfctl/formats/names.h"

#include "lib/base/macro.h"

/* The names are in the order of the enum, which never changes. */
#define RETURN_NAME(value, ...)                       \
    static const char *const names[] = {__VA_ARGS__}; \
    return (size_t)(value) < COUNT_OF(names) ? names[value] : "unknown"

const char *kind_name(enum kperf_kind kind) {
    RETURN_NAME(kind, "counting", "sampling", "spe");
}

const char *state_name(enum kperf_state state) {
    RETURN_NAME(state, "stopped", "running", "finished", "revoked");
}

const char *per_name(enum kperf_per per) {
    RETURN_NAME(per, "default", "system", "cpu", "core", "numa", "socket", "thread", "process",
                "cgroup");
}

const char *call_graph_name(enum kperf_call_graph method) {
    RETURN_NAME(method, "none", "auto", "fp", "dwarf");
}

const char *status_name(enum kperf_status status) {
    RETURN_NAME(status, "exact", "scaled", "notCounted", "unsupported");
}

const char *frame_kind_name(enum kperf_frame_kind kind) {
    RETURN_NAME(kind, "user", "kernel", "jit", "unknown");
}

const char *sample_kind_name(enum kperf_sample_kind kind) {
    RETURN_NAME(kind, "sample", "blocked", "preempted", "switchIn", "switchOut",
                "switchOutPreempted");
}

const char *spe_operation_name(enum kperf_spe_operation operation) {
    RETURN_NAME(operation, "other", "load", "store", "branch");
}
