/*
 * The methods of io.kperf, with the parameters and the reply of each. The tables in interface.c map
 * these structs to JSON, and are the source of the interface description too.
 *
 * An absent parameter decodes to zero, false or NULL.
 */
#pragma once

#include <kperf/types.h>

enum method {
    METHOD_GET_INFO, /* these two are org.varlink.service's */
    METHOD_GET_INTERFACE_DESCRIPTION,
    METHOD_OPEN,          /* open_request -> session_reply */
    METHOD_START,         /* session_request -> session_reply */
    METHOD_STOP,          /* session_request -> session_reply */
    METHOD_RESET,         /* session_request -> session_reply */
    METHOD_DESCRIBE,      /* session_request -> session_reply */
    METHOD_CLOSE,         /* session_request -> nothing */
    METHOD_READ_COUNTS,   /* counts_request -> counts_reply */
    METHOD_READ_SAMPLES,  /* samples_request -> a batch and its envelope; streams with `more` */
    METHOD_RELEASE,       /* release_request -> nothing */
    METHOD_WATCH,         /* watch_request -> watch_reply; needs `more` */
    METHOD_LIST_SESSIONS, /* sessions_request -> sessions_reply */
    METHOD_LIST_EVENTS,   /* events_request -> events_reply */
    METHOD_ENCODE_EVENT,  /* encode_request -> struct kperf_encodings */
    METHOD_DESCRIBE_HOST, /* host_request -> struct kperf_host */
    METHOD_OPEN_SELF,     /* open_request -> session_reply, and fds */
    METHOD_COUNT,
};

struct string_list {
    const char *const *items;
    size_t count;
};

struct int_list {
    const int32_t *items;
    size_t count;
};

struct info_reply {
    const char *vendor;
    const char *product;
    const char *version;
    const char *url;
    struct string_list interfaces;
};

struct description_request {
    const char *interface;
};

struct description_reply {
    const char *description;
};

/* The members mean what enum kperf_option says of them. */
struct open_request {
    int32_t self_pid; /* not on the wire: for OpenSelf, the pid of the caller; else 0 */
    enum kperf_kind kind;
    struct string_list events;
    struct int_list pids;
    struct int_list tids;
    bool all_cpus;
    const char *cpus;
    struct string_list cgroups;
    struct string_list units;
    const char *name;
    bool detached;
    bool start;
    bool on_exec;
    enum kperf_per per;
    const char *filter;

    uint64_t frequency;
    uint64_t period;
    enum kperf_call_graph call_graph;
    uint64_t stack_bytes;
    bool lines;
    bool switch_events;
    bool off_cpu;
    const char *branch_filter;
    uint64_t ring_bytes;
    uint64_t keep_bytes;
    uint64_t keep_ns;
    bool aggregate;

    struct string_list spe_flags;
    uint64_t spe_min_latency;

    struct string_list syscalls;
    struct string_list functions;
    struct string_list usdt;
    struct string_list probe_files;
    uint64_t slower_than_ns;

    bool buffered;
};

/* In every request that begins with `session`, that is an id or a name. */
struct session_request {
    const char *session;
};

struct session_reply {
    const struct kperf_session_info *session;
};

struct counts_request {
    const char *session;
    enum kperf_per per;
    uint64_t page; /* `next` of the previous reply on this connection: more of the same reading */
    bool packed;   /* the reply may be in the packed form */
};

struct counts_reply {
    struct kperf_counts counts; /* flattened into the reply's parameters */
    uint64_t next;              /* 0 on the last page */
};

struct samples_request {
    const char *session;
    const char *cursor; /* from an earlier reply; NULL for the oldest sample held */
    bool release;       /* first discard the samples before `cursor` */
    bool packed;
};

/* What a reply of ReadSamples has besides its batch. */
struct batch_envelope {
    uint32_t generation; /* differs from the previous batch's when the ids start again */
    const char *cursor;  /* where the next batch begins */
    bool end;            /* nothing more is stored just now */
    enum kperf_state state;
    const struct kperf_summary *summary;
    bool continues; /* Varlink's */
};

struct release_request {
    const char *session;
    const char *cursor;
};

struct watch_request {
    struct string_list sessions;
};

/* The stream ends with NoSuchSession if one of its sessions is closed. */
struct watch_reply {
    uint32_t index; /* in the request's list */
    const char *session;
    enum kperf_state state;
};

struct sessions_request {
    uint64_t page;
};

struct sessions_reply {
    const struct kperf_session_info *const *sessions;
    size_t count;
    uint64_t next;
};

struct events_request {
    const char *pattern;
    uint64_t page;
};

struct events_reply {
    struct kperf_catalog catalog; /* flattened */
    uint64_t next;
};

struct encode_request {
    const char *event;
};

struct host_request {
    bool diagnose;
};

union request {
    struct description_request description;
    struct open_request open;
    struct session_request session;
    struct counts_request counts;
    struct samples_request samples;
    struct release_request release;
    struct watch_request watch;
    struct sessions_request sessions;
    struct events_request events;
    struct encode_request encode;
    struct host_request host;
};
