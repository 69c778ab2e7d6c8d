#include "proto/enum_names.h"

#include <kperf/types.h>

#define ENUM_NAMES(...)                           \
    .values = (const char *const[]){__VA_ARGS__}, \
    .count = COUNT_OF(((const char *const[]){__VA_ARGS__}))

const struct enum_names kind_names = {"Kind", "What a session collects.",
                                      ENUM_NAMES("counting", "sampling", "spe")};
const struct enum_names state_names = {
    "State", "finished: its targets have exited. revoked: its owner may no longer observe them.",
    ENUM_NAMES("stopped", "running", "finished", "revoked")};
const struct enum_names per_names = {
    "Per", "What counts are split by. A cpu is logical, and a core physical.",
    ENUM_NAMES("default", "system", "cpu", "core", "numa", "socket", "thread", "process",
               "cgroup")};
const struct enum_names call_graph_names = {
    "CallGraph", "How stacks are taken. auto picks what gives whole stacks for the target.",
    ENUM_NAMES("none", "auto", "fp", "dwarf")};
const struct enum_names status_names = {"Status",
                                        "How good a count is. A scaled one is an estimate.",
                                        ENUM_NAMES("exact", "scaled", "notCounted", "unsupported"),
                                        .fallback = KPERF_STATUS_NOT_COUNTED};
const struct enum_names field_type_names = {
    "FieldType", "The type of a tracepoint's field.",
    ENUM_NAMES("signed", "unsigned", "pointer", "text", "signedArray", "unsignedArray"),
    .fallback = KPERF_FIELD_UNSIGNED};
const struct enum_names frame_kind_names = {
    "FrameKind", "Where code lies.", ENUM_NAMES("user", "kernel", "jit", "unknown", "runtime"),
    .fallback = KPERF_FRAME_UNKNOWN};
const struct enum_names sample_kind_names = {
    "SampleKind",
    "blocked and preempted: off the CPU from time, for period ns. Switch records have no event,\n"
    "period or stack. call and failedCall: in a trace, from time, for period ns.",
    ENUM_NAMES("event", "blocked", "preempted", "switchIn", "switchOut", "switchOutPreempted",
               "call", "failedCall")};
const struct enum_names operation_names = {"SpeOperation", "What a sampled instruction did.",
                                           ENUM_NAMES("other", "load", "store", "branch")};
