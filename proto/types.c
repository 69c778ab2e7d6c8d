/* The structs of <kperf/types.h> on the wire. */
#include "proto/interface.h"

#define KEY(wire, member, ...) \
    MEMBER(wire, member, INT32, .flags = FIELD_OPTIONAL | FIELD_MINUS_ONE, __VA_ARGS__)
#define MEASURED(wire, member, ...) \
    MEMBER(wire, member, INT64, .flags = FIELD_OPTIONAL | FIELD_MINUS_ONE, __VA_ARGS__)
#define TYPE(symbol, name, doc, ...)                                    \
    static const struct schema_field symbol##_fields[] = {__VA_ARGS__}; \
    const struct schema symbol = {name, doc, FIELDS(symbol##_fields)}

/* clang-format off */
#define SUBJECT struct kperf_warning
TYPE(warning_schema, "Warning",
    "Something was narrowed, lost or left out. Show it beside the result.",
    MEMBER("code", code, STRING, .doc = "Stable, as \"narrowed\"."),
    MEMBER("message", message, STRING));
#undef SUBJECT

#define SUBJECT struct kperf_field_info
TYPE(field_info_schema, "Field", "A field of a tracepoint.",
    MEMBER("name", name, STRING),
    MEMBER("type", type, ENUM, .names = &field_type_names),
    MEMBER("size", size, UINT32, .doc = "Bytes in the integer, or in one element of the array."),
    OPTIONAL("format", format, STRING, .doc = "Its line in tracefs's format file."));
#undef SUBJECT

#define SUBJECT struct kperf_event_info
TYPE(event_schema, "Event", "An event of a session.",
    MEMBER("name", name, STRING, .doc = "As collected: cycles:u where cycles was narrowed."),
    OPTIONAL("unit", unit, STRING),
    MEMBER("scale", scale, DOUBLE, .doc = "A value times this is in the unit."),
    MEMBER("supported", supported, BOOL),
    MEMBER("narrowed", narrowed, BOOL),
    KEY("group", group, .doc = "Equal within a {group}."),
    MEMBER("type", type, UINT32, .doc = "This and config are perf_event_attr's."),
    MEMBER("config", config, HEX),
    OPTIONAL("frequency", frequency, UINT64),
    OPTIONAL("period", period, UINT64),
    OPTIONAL_LIST("fields", fields, field_count, OBJECT, .schema = &field_info_schema));
#undef SUBJECT

#define SUBJECT struct kperf_summary
TYPE(summary_schema, "Summary", "samples + lost + dropped is what the kernel produced.",
    MEMBER("samples", samples, UINT64, .doc = "Stored, including those since released."),
    MEMBER("lost", lost, UINT64, .doc = "The ring was full."),
    MEMBER("dropped", dropped, UINT64, .doc = "The store was full, or overwrote or withheld them."),
    MEMBER("throttled", throttled, UINT64, .doc = "Times that the kernel paused an event."),
    MEMBER("overwritten", overwritten, UINT64, .doc = "The part of dropped that aged out."),
    MEMBER("storedBytes", stored_bytes, UINT64),
    MEMBER("stacks", stacks, UINT64, .doc = "Samples with a user call stack."),
    MEMBER("wholeStacks", whole_stacks, UINT64),
    MEMBER("frames", frames, UINT64, .doc = "In all samples' stacks, counting repeats."),
    MEMBER("namedFrames", named_frames, UINT64),
    OPTIONAL("gapNs", gap_ns, UINT64, .doc = "Not sampled, while the daemon restarted."),
    OPTIONAL("speBadPackets", spe_bad_packets, UINT64),
    OPTIONAL("speTruncations", spe_truncations, UINT64),
    OPTIONAL("speCollisions", spe_collisions, UINT64),
    OPTIONAL("switches", switches, UINT64, .doc = "Switch records, which are not samples."),
    MEASURED("cpuNs", cpu_ns, .doc = "The targets' CPU time. Absent if not measured."),
    MEASURED("sampledNs", sampled_ns, .doc = "The part of it that the samples stand for."),
    MEASURED("kernelNs", kernel_ns, .doc = "The part in the kernel, if that is not sampled."));
#undef SUBJECT

#define SUBJECT struct kperf_clock
TYPE(clock_schema, "Clock", "A reading of both clocks. Their difference holds until the next.",
    MEMBER("time", time, UINT64),
    MEMBER("wallTime", wall_time, UINT64, .doc = "Nanoseconds since 1970."));
#undef SUBJECT

#define SUBJECT struct kperf_session_info
TYPE(session_schema, "Session", "Events being collected on a target.",
    MEMBER("id", id, STRING),
    OPTIONAL("name", name, STRING),
    MEMBER("uid", uid, UINT32),
    MEMBER("kind", kind, ENUM, .names = &kind_names),
    MEMBER("state", state, ENUM, .names = &state_names),
    MEMBER("detached", detached, BOOL),
    MEMBER("target", target, STRING, .doc = "For people, as \"pid 12\"."),
    MEMBER("per", per, ENUM, .names = &per_names),
    MEMBER("callGraph", call_graph, ENUM, .names = &call_graph_names, .doc = "The method in use."),
    MEMBER("offCpu", off_cpu, BOOL),
    MEMBER("aggregate", aggregate, BOOL),
    MEMBER("elapsedNs", elapsed_ns, UINT64, .doc = "Spent running, since the last reset."),
    OPTIONAL("expiresInNs", expires_in_ns, UINT64, .doc = "Until it is discarded, if left unread."),
    LIST("events", events, event_count, OBJECT, .schema = &event_schema),
    LIST("warnings", warnings, warning_count, OBJECT, .schema = &warning_schema),
    OPTIONAL("summary", summary, OBJECT, .schema = &summary_schema, .doc = "Unless counting."),
    OPTIONAL("startTime", start_time, UINT64, .doc = "When it first ran, since the last reset."),
    OPTIONAL("endTime", end_time, UINT64, .doc = "When it last ran."),
    OPTIONAL_LIST("clocks", clocks, clock_count, OBJECT, .schema = &clock_schema,
                  .doc = "The first, and one for each setting of the clock or resume."),
    OPTIONAL("trace", trace, BOOL, .doc = "Its samples are calls, and its events their names."),
    OPTIONAL("slowerThanNs", slower_than_ns, UINT64));
#undef SUBJECT

static bool count_has_no_value(const void *object) {
    const struct kperf_count *count = object;

    return count->status != KPERF_STATUS_EXACT && count->status != KPERF_STATUS_SCALED;
}

#define SUBJECT struct kperf_count
TYPE(count_schema, "Count", "One event in one row. When sampling, it counts the samples held.",
    MEMBER("event", event, STRING),
    MEMBER("eventIndex", event_index, UINT32, .doc = "Among the session's events."),
    MEMBER("status", status, ENUM, .names = &status_names),
    OPTIONAL("partial", partial, BOOL, .doc = "What was missed is unknown: a lower bound."),
    MEMBER("value", value, UINT64, .is_null = count_has_no_value,
           .doc = "Null when not counted or unsupported."),
    MEMBER("raw", raw, UINT64, .doc = "Before scaling."),
    MEMBER("enabledNs", enabled_ns, UINT64),
    MEMBER("runningNs", running_ns, UINT64),
    OPTIONAL("period", period, UINT64, .doc = "When sampling: the sum of the samples' periods."),
    KEY("cpu", cpu,
        .doc = "This and the rest are the row's key, and absent where they don't apply."),
    KEY("core", core),
    KEY("numa", numa),
    KEY("socket", socket),
    KEY("pid", pid),
    KEY("tid", tid),
    OPTIONAL("comm", comm, STRING),
    OPTIONAL("cgroup", cgroup, STRING),
    OPTIONAL("reuse", reuse, UINT32, .doc = "How many earlier tasks had the row's pid or tid."),
    OPTIONAL("snapshot", snapshot, BOOL, .doc = "The value is a level, not a running total."));
#undef SUBJECT

#define SUBJECT struct kperf_catalog_event
TYPE(catalog_event_schema, "CatalogEvent", "An event that can be named here.",
    MEMBER("name", name, STRING),
    MEMBER("kind", kind, STRING,
           .doc = "software, hardware, cache, vendor, pmu, uncore or tracepoint."),
    MEMBER("description", description, STRING),
    OPTIONAL("aliases", aliases, STRING, .doc = "Separated by commas."),
    MEMBER("usable", usable, BOOL, .doc = "By this caller, on this host."),
    OPTIONAL("reason", reason, STRING, .doc = "Why not."));
#undef SUBJECT

#define SUBJECT struct kperf_encoding
TYPE(encoding_schema, "Encoding", "The perf_event_attr that a name stands for.",
    MEMBER("event", event, STRING),
    OPTIONAL("pmu", pmu, STRING),
    OPTIONAL("cpus", cpus, STRING, .doc = "Where it would be opened; absent for anywhere."),
    MEMBER("type", type, UINT32),
    MEMBER("config", config, HEX),
    MEMBER("config1", config1, HEX),
    MEMBER("config2", config2, HEX),
    MEMBER("excludeUser", exclude_user, BOOL),
    MEMBER("excludeKernel", exclude_kernel, BOOL),
    MEMBER("excludeHv", exclude_hv, BOOL),
    MEMBER("excludeHost", exclude_host, BOOL),
    MEMBER("excludeGuest", exclude_guest, BOOL),
    MEMBER("precise", precise, UINT32),
    OPTIONAL("period", period, UINT64),
    OPTIONAL("config3", config3, HEX));
#undef SUBJECT

#define SUBJECT struct kperf_cpu
TYPE(cpu_schema, "Cpu", "A logical CPU. What is unknown is absent.",
    MEMBER("cpu", cpu, INT32), MEMBER("online", online, BOOL), KEY("core", core),
    KEY("numa", numa),         KEY("socket", socket));
#undef SUBJECT

#define SUBJECT struct kperf_quota
TYPE(quota_schema, "Quota", "One of the caller's quotas.",
    MEMBER("name", name, STRING),
    MEMBER("used", used, UINT64),
    MEMBER("limit", limit, INT64, .flags = FIELD_OPTIONAL | FIELD_MINUS_ONE,
           .doc = "Absent if there is none."));
#undef SUBJECT

#define SUBJECT struct kperf_check
TYPE(check_schema, "Check", "One thing that this caller can or cannot do here.",
    MEMBER("name", name, STRING),
    MEMBER("ok", ok, BOOL),
    MEMBER("detail", detail, STRING),
    OPTIONAL("remedy", remedy, STRING));
#undef SUBJECT
/* clang-format on */
