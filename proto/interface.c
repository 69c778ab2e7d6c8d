/* The methods, with their parameters and replies. */
#include "proto/interface.h"

#define ITEMS(wire, member, kind, ...) \
    OPTIONAL_LIST(wire, member.items, member.count, kind, __VA_ARGS__)
#define SESSION MEMBER("session", session, STRING, .doc = "An id or a name.")
#define PAGE OPTIONAL("page", page, UINT64, .doc = "The previous reply's next.")
#define NEXT OPTIONAL("next", next, UINT64, .doc = "Absent on the last page.")
#define ASK_PACKED OPTIONAL("packed", packed, BOOL, .doc = "Reply in the packed form.")
#define FOREIGN(wire, kind, ...) \
    { .name = (wire), .type = FIELD_##kind, .flags = FIELD_FOREIGN | FIELD_OPTIONAL, __VA_ARGS__ }
#define PARAMETERS(name, ...)                                         \
    static const struct schema_field name##_fields[] = {__VA_ARGS__}; \
    static const struct schema name = {FIELDS(name##_fields)}

static const struct schema_field no_fields[1];
static const struct schema nothing = {.fields = no_fields};

/* clang-format off */
#define SUBJECT struct info_reply
PARAMETERS(info_reply,
    MEMBER("vendor", vendor, STRING),
    MEMBER("product", product, STRING),
    MEMBER("version", version, STRING),
    MEMBER("url", url, STRING),
    LIST("interfaces", interfaces.items, interfaces.count, STRING));
#undef SUBJECT

#define SUBJECT struct description_request
PARAMETERS(description_request, MEMBER("interface", interface, STRING));
#undef SUBJECT

#define SUBJECT struct description_reply
PARAMETERS(description_reply, MEMBER("description", description, STRING));
#undef SUBJECT

#define SUBJECT struct open_request
PARAMETERS(open_request,
    OPTIONAL("kind", kind, ENUM, .names = &kind_names, .doc = "counting if absent."),
    ITEMS("events", events, STRING, .doc = "In perf's syntax; each may hold several."),
    ITEMS("pids", pids, INT32, .doc = "Processes, with their threads and children."),
    ITEMS("tids", tids, INT32, .doc = "Threads, with those that they start later."),
    OPTIONAL("allCpus", all_cpus, BOOL, .doc = "The whole system."),
    OPTIONAL("cpus", cpus, STRING, .doc = "As \"0-3,8\"; alone, or narrowing another target."),
    ITEMS("cgroups", cgroups, STRING, .doc = "Paths from the hierarchy's root, with globs."),
    ITEMS("units", units, STRING, .doc = "systemd units."),
    OPTIONAL("name", name, STRING, .doc = "Names the session, as its id does."),
    OPTIONAL("detached", detached, BOOL, .doc = "The session outlives this connection."),
    OPTIONAL("start", start, BOOL, .doc = "Start at once."),
    OPTIONAL("onExec", on_exec, BOOL, .doc = "Start when the target next calls exec."),
    OPTIONAL("per", per, ENUM, .names = &per_names, .doc = "The split that counts must allow."),
    OPTIONAL("filter", filter, STRING, .doc = "A kernel filter for the tracepoints."),
    OPTIONAL("frequency", frequency, UINT64, .doc = "Samples a second."),
    OPTIONAL("period", period, UINT64, .doc = "Events a sample."),
    OPTIONAL("callGraph", call_graph, ENUM, .names = &call_graph_names),
    OPTIONAL("stackBytes", stack_bytes, UINT64, .doc = "To copy for DWARF unwinding."),
    OPTIONAL("lines", lines, BOOL, .doc = "Source lines and inlined functions."),
    OPTIONAL("switchEvents", switch_events, BOOL),
    OPTIONAL("offCpu", off_cpu, BOOL),
    OPTIONAL("branchFilter", branch_filter, STRING, .doc = "perf's -j names, as \"any,u\"."),
    OPTIONAL("ringBytes", ring_bytes, UINT64, .doc = "For each CPU."),
    OPTIONAL("keepBytes", keep_bytes, UINT64, .doc = "A flight recorder of this size."),
    OPTIONAL("keepNs", keep_ns, UINT64, .doc = "A flight recorder of this length."),
    OPTIONAL("aggregate", aggregate, BOOL, .doc = "Keep only a count for each stack."),
    ITEMS("speFlags", spe_flags, STRING,
          .doc = "timestamps, physical-addresses, physical-timestamps, jitter, loads, stores,\n"
                 "branches, retired, l1d-refill, tlb-walk, mispredict, u or k."),
    OPTIONAL("speMinLatency", spe_min_latency, UINT64, .doc = "Cycles."),
    ITEMS("syscalls", syscalls, STRING, .doc = "Trace these system calls, by name or glob."),
    ITEMS("functions", functions, STRING, .doc = "Trace these functions, as [FILE:]GLOB."),
    ITEMS("usdt", usdt, STRING, .doc = "Trace these USDT sites, as [FILE:]PROVIDER:NAME."),
    ITEMS("probeFiles", probe_files, STRING,
          .doc = "Files that the target will map. With onExec, probes look only in these."),
    OPTIONAL("slowerThanNs", slower_than_ns, UINT64, .doc = "Only such calls keep a stack."),
    OPTIONAL("buffered", buffered, BOOL,
             .doc = "Followers may wait up to 2 s for samples, which costs less."));
PARAMETERS(open_self_request,
    LIST("events", events.items, events.count, STRING, .doc = "They make one group."),
    LIST("tids", tids.items, tids.count, INT32, .doc = "One thread of the process that connected."));
#undef SUBJECT

#define SUBJECT struct session_request
PARAMETERS(session_request, SESSION);
#undef SUBJECT

#define SUBJECT struct session_reply
PARAMETERS(session_reply, MEMBER("session", session, OBJECT, .schema = &session_schema));
#undef SUBJECT

#define SUBJECT struct counts_request
PARAMETERS(counts_request,
    SESSION, OPTIONAL("per", per, ENUM, .names = &per_names), PAGE, ASK_PACKED);
#undef SUBJECT

#define SUBJECT struct counts_reply
PARAMETERS(counts_reply,
    LIST_WITH(FIELD_UNLESS_PACKED, "counts", counts.counts, counts.count, OBJECT,
              .schema = &count_schema, .doc = "By key, then in the order of the events."),
    MEMBER("per", counts.per, ENUM, .flags = FIELD_UNLESS_PACKED, .names = &per_names),
    MEMBER("state", counts.state, ENUM, .flags = FIELD_UNLESS_PACKED, .names = &state_names),
    MEMBER("elapsedNs", counts.elapsed_ns, UINT64, .flags = FIELD_UNLESS_PACKED),
    LIST_WITH(FIELD_UNLESS_PACKED, "warnings", counts.warnings, counts.warning_count, OBJECT,
              .schema = &warning_schema),
    NEXT,
    FOREIGN("packed", STRING, .doc = "If asked for: base64, in place of all the others."));
#undef SUBJECT

#define SUBJECT struct samples_request
PARAMETERS(samples_request,
    SESSION,
    OPTIONAL("cursor", cursor, STRING, .doc = "From an earlier reply; else the oldest sample."),
    OPTIONAL("release", release, BOOL, .doc = "First discard the samples before the cursor."),
    ASK_PACKED);
#undef SUBJECT

#define SUBJECT struct batch_envelope
PARAMETERS(samples_reply,
    MEMBER("generation", generation, UINT32, .doc = "When it changes, forget every definition."),
    MEMBER("cursor", cursor, STRING, .doc = "Where the next batch begins."),
    MEMBER("end", end, BOOL, .doc = "Nothing more is stored just now."),
    MEMBER("state", state, ENUM, .names = &state_names),
    OPTIONAL("summary", summary, OBJECT, .schema = &summary_schema),
    FOREIGN("strings", OBJECT, .schema = &table_schemas[TABLE_STRINGS]),
    FOREIGN("frames", OBJECT, .schema = &table_schemas[TABLE_FRAMES]),
    FOREIGN("stacks", OBJECT, .schema = &table_schemas[TABLE_STACKS]),
    FOREIGN("tasks", OBJECT, .schema = &table_schemas[TABLE_TASKS]),
    FOREIGN("samples", OBJECT, .schema = &table_schemas[TABLE_SAMPLES]),
    FOREIGN("branches", OBJECT, .schema = &table_schemas[TABLE_BRANCHES]),
    FOREIGN("spe", OBJECT, .schema = &table_schemas[TABLE_SPE]),
    FOREIGN("packed", STRING, .doc = "If asked for: base64, in place of the tables."));
#undef SUBJECT

#define SUBJECT struct release_request
PARAMETERS(release_request, SESSION, MEMBER("cursor", cursor, STRING));
#undef SUBJECT

#define SUBJECT struct watch_request
PARAMETERS(watch_request, LIST("sessions", sessions.items, sessions.count, STRING));
#undef SUBJECT

#define SUBJECT struct watch_reply
PARAMETERS(watch_reply,
    MEMBER("index", index, UINT32, .doc = "In the request's list."),
    MEMBER("session", session, STRING),
    MEMBER("state", state, ENUM, .names = &state_names));
#undef SUBJECT

#define SUBJECT struct sessions_request
PARAMETERS(sessions_request, PAGE);
#undef SUBJECT

#define SUBJECT struct sessions_reply
PARAMETERS(sessions_reply,
    LIST("sessions", sessions, count, OBJECT, .schema = &session_schema), NEXT);
#undef SUBJECT

#define SUBJECT struct events_request
PARAMETERS(events_request,
    OPTIONAL("pattern", pattern, STRING, .doc = "A kind, a glob, or text to find."), PAGE);
#undef SUBJECT

#define SUBJECT struct events_reply
PARAMETERS(events_reply,
    LIST("events", catalog.events, catalog.count, OBJECT, .schema = &catalog_event_schema), NEXT);
#undef SUBJECT

#define SUBJECT struct encode_request
PARAMETERS(encode_request, MEMBER("event", event, STRING));
#undef SUBJECT

#define SUBJECT struct kperf_encodings
PARAMETERS(encode_reply,
    LIST("encodings", encodings, count, OBJECT, .schema = &encoding_schema,
         .doc = "One for each event and PMU instance."));
#undef SUBJECT

#define SUBJECT struct host_request
PARAMETERS(host_request,
    OPTIONAL("diagnose", diagnose, BOOL, .doc = "Also try what the host can do."));
#undef SUBJECT

#define SUBJECT struct kperf_host
PARAMETERS(host_reply,
    MEMBER("version", version, STRING, .doc = "The daemon's."),
    MEMBER("architecture", architecture, STRING),
    LIST("rights", rights, right_count, STRING, .doc = "The caller's."),
    LIST("quotas", quotas, quota_count, OBJECT, .schema = &quota_schema),
    LIST("cpus", cpus, cpu_count, OBJECT, .schema = &cpu_schema),
    OPTIONAL_LIST("checks", checks, check_count, OBJECT, .schema = &check_schema));
#undef SUBJECT

#define METHOD(interface, name, in, out, ...) \
    {interface, name, .request = &(in), .reply = &(out), .doc = __VA_ARGS__}

const struct method_info method_table[METHOD_COUNT] = {
    [METHOD_GET_INFO] = METHOD(SERVICE_INTERFACE, "GetInfo", nothing, info_reply,
        "Names this service and its interfaces."),
    [METHOD_GET_INTERFACE_DESCRIPTION] = METHOD(SERVICE_INTERFACE, "GetInterfaceDescription",
        description_request, description_reply, "Describes one of those interfaces."),
    [METHOD_OPEN] = METHOD(INTERFACE, "Open", open_request, session_reply,
        "Opens a session, all or nothing. It ends with this connection unless detached."),
    [METHOD_START] = METHOD(INTERFACE, "Start", session_request, session_reply,
        "Starts or resumes collecting."),
    [METHOD_STOP] = METHOD(INTERFACE, "Stop", session_request, session_reply,
        "Stops collecting, and keeps the data."),
    [METHOD_RESET] = METHOD(INTERFACE, "Reset", session_request, session_reply,
        "Sets counts to zero and discards samples."),
    [METHOD_DESCRIBE] = METHOD(INTERFACE, "Describe", session_request, session_reply,
        "Tells how a session stands."),
    [METHOD_CLOSE] = METHOD(INTERFACE, "Close", session_request, nothing,
        "Ends a session and discards its data."),
    [METHOD_READ_COUNTS] = METHOD(INTERFACE, "ReadCounts", counts_request, counts_reply,
        "Totals since the start or the last reset. All pages on one connection are one reading."),
    [METHOD_READ_SAMPLES] = METHOD(INTERFACE, "ReadSamples", samples_request, samples_reply,
        "One batch of samples, with the definitions that it is the first to need. Empty tables\n"
        "are absent. With more, it streams until the end of a session that is not running."),
    [METHOD_RELEASE] = METHOD(INTERFACE, "Release", release_request, nothing,
        "Lets the daemon discard the samples before a cursor."),
    [METHOD_WATCH] = METHOD(INTERFACE, "Watch", watch_request, watch_reply,
        "Streams each session's state, at first and when it changes. Needs more. Ends with\n"
        "NoSuchSession if one is closed.", .needs_more = true),
    [METHOD_LIST_SESSIONS] = METHOD(INTERFACE, "ListSessions", sessions_request, sessions_reply,
        "The caller's sessions; for root, everyone's."),
    [METHOD_LIST_EVENTS] = METHOD(INTERFACE, "ListEvents", events_request, events_reply,
        "The events that can be named on this host."),
    [METHOD_ENCODE_EVENT] = METHOD(INTERFACE, "EncodeEvent", encode_request, encode_reply,
        "What an event's name stands for. It may be another CPU model's."),
    [METHOD_DESCRIBE_HOST] = METHOD(INTERFACE, "DescribeHost", host_request, host_reply,
        "The host's CPUs, and the caller's rights and quotas."),
    [METHOD_OPEN_SELF] = METHOD(INTERFACE, "OpenSelf", open_self_request, session_reply,
        "Opens a running counting session on one of the caller's own threads. The fd of each event\n"
        "comes as SCM_RIGHTS, no later than the reply's first byte. Needs the right self-read."),
};
/* clang-format on */
