/*
 * The model of a profile, shared by the store, the wire and the client.
 *
 * A sample refers by id to a task and a stack, a stack to a frame and to its caller's stack, and
 * frames and tasks to strings. Each of those four tables is numbered from 1 within a generation,
 * an entry refers only to earlier ones, and 0 refers to nothing. Members mean what those of the
 * same name in <kperf/types.h> do, where the ids have been resolved to pointers.
 */
#pragma once

#include "lib/base/macro.h"

#include <kperf/types.h>

struct frame {
    enum kperf_frame_kind kind;
    bool named;
    uint32_t name, symbol, module, build_id, file; /* string ids */
    uint32_t line, first_line;
    uint32_t inlined_in; /* a frame id */
    uint64_t offset, address, file_address, symbol_start, symbol_size;
};

/* A stack is a node of the call tree. */
struct stack_node {
    uint32_t frame;  /* the leaf */
    uint32_t caller; /* a stack id */
};

struct sample_task {
    int32_t pid, tid;
    uint32_t comm, cgroup; /* string ids */
};

struct sample {
    enum kperf_sample_kind kind;
    bool truncated; /* the stack does not reach the outermost frame */
    uint64_t time;
    uint32_t task, stack;
    int32_t cpu;
    uint32_t event; /* an index into the session's events */
    uint64_t count, period;
};

/* An entry of a sample's branch stack. */
struct branch {
    uint32_t from, to; /* frame ids */
    uint64_t from_address, to_address;
    uint32_t cycles;
    bool mispredicted, predicted;
};

static inline bool sample_kind_is_switch(enum kperf_sample_kind kind) {
    return kind >= KPERF_SAMPLE_SWITCH_IN && kind <= KPERF_SAMPLE_SWITCH_OUT_PREEMPTED;
}

static inline bool sample_kind_is_call(enum kperf_sample_kind kind) {
    return kind == KPERF_SAMPLE_CALL || kind == KPERF_SAMPLE_FAILED_CALL;
}

/* Whether the sample is a stretch off the CPU, which lasts for its period. */
static inline bool sample_kind_is_wait(enum kperf_sample_kind kind) {
    return kind == KPERF_SAMPLE_BLOCKED || kind == KPERF_SAMPLE_PREEMPTED;
}

/* An integer member of a struct. An encoding lists them in its own order. */
struct model_member {
    uint8_t offset, size;
    bool is_int32;
};

#define MODEL_MEMBER(type, name)                      \
    {                                                 \
        offsetof(type, name), sizeof((type){0}.name), \
            _Generic((type){0}.name, int32_t          \
                     : true, default                  \
                     : false)                         \
    }

/* Sign-extended. */
static inline uint64_t model_load(const void *object, struct model_member member) {
    const void *at = (const char *)object + member.offset;

    if (member.size == sizeof(uint32_t) && member.is_int32)
        return (uint64_t)(int64_t)(*(const int32_t *)at);
    if (member.size == sizeof(uint32_t))
        return *(const uint32_t *)at;
    return member.size == sizeof(bool) ? *(const bool *)at : *(const uint64_t *)at;
}

/* False if the value does not fit. */
static inline bool model_store(void *object, struct model_member member, uint64_t value) {
    void *at = (char *)object + member.offset;

    if (member.size == sizeof(bool))
        *(bool *)at = value;
    else if (member.size == sizeof(uint32_t))
        *(uint32_t *)at = (uint32_t)value;
    else
        *(uint64_t *)at = value;
    return model_load(object, member) == value;
}
