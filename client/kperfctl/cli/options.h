/* The command line. Every flag is a row in one table, which also gives --help. */
#pragma once

#include "client/kperfctl/formats/report.h"
#include "client/kperfctl/output/rotation.h"
#include "client/kperfctl/profile/filter.h"

#define OUTPUTS_MAX 16

/* A verb takes some of these groups of flags. */
enum flag_group {
    GROUP_EVENTS = 1 << 0,
    GROUP_SAMPLING = 1 << 1,
    GROUP_STORE = 1 << 2, /* more of sampling, which `top` has no use for */
    GROUP_TARGET = 1 << 3,
    GROUP_NAME = 1 << 4,
    GROUP_PER = 1 << 5,
    GROUP_OUTPUT = 1 << 6,
    GROUP_RANKING = 1 << 7,
    GROUP_READ = 1 << 8,
    GROUP_DURATION = 1 << 9,
    GROUP_INTERVAL = 1 << 10,
    GROUP_ENCODE = 1 << 11,
    GROUP_SERVE = 1 << 12,
    GROUP_COMMON = 1 << 13,
    GROUP_FILTER = 1 << 14,
    GROUP_ROTATE = 1 << 15,
    GROUP_TRACE = 1 << 20, /* which calls to time */
    GROUP_CALLS = 1 << 21, /* which of them to list */
    GROUP_METRICS = 1 << 22,
    GROUP_METRIC_FILE = 1 << 23,
    GROUP_STAT = 1 << 24,
    GROUP_DIFF = 1 << 25,
    GROUP_ANNOTATE = 1 << 26,
};

struct options {
    struct kperf_config *config;  /* WHAT and TARGET, and --name and --per */
    struct kperf_config *profile; /* only for serve: TARGET again, and the sampling flags */
    bool sampling;                /* a flag asked for samples */
    bool spe;
    bool traces;     /* --syscalls, --function or --usdt */
    bool has_probes; /* in those, or among the events */
    bool has_event_glob;
    bool has_target;
    bool has_cgroups; /* -G or --unit */
    bool has_rate;
    bool has_call_graph;
    bool auto_call_graph, all_cpus, detached; /* a verb's choices, which outlive a renewal */
    bool keeps;       /* --keep or --aggregate: the daemon bounds the store */
    int64_t max_rate; /* what -F max stands for, before any quota; or 0 */
    enum kperf_per per;
    struct metric_request metrics;
    bool has_events;
    bool has_metric_events; /* `config` has been given them */
    bool part_of_cores;     /* a target other than -a */
    const char *user;       /* -u, as it was typed; or NULL */
    uid_t uid;

    const char *socket;
    const char *outputs[OUTPUTS_MAX]; /* with no -o, the first is NULL */
    size_t output_count;
    struct filter_options filter;
    bool all_frames;
    struct rotation_limits rotation;
    const char *format;
    struct sort_order sort;
    size_t limit;
    uint64_t duration_ns;
    uint64_t interval_ns;
    uint64_t slower_than_ns;
    uint64_t delay_ns;
    size_t repeats, warmups;
    const char *separator;
    bool json;
    bool quiet;
    bool has_gate;
    double fail_above;
    const char *binary, *source_dir;
    const char *listen;
    bool profiles;
    bool consume;
    bool follow;
    bool encode;
    bool help;

    char **arguments; /* what is left; NULL follows the last */
    size_t argument_count;

    /* What options_parse was given. */
    unsigned groups;
    bool stop_early;
    int argc;
    char **argv;
};

/* A row of the table in flags.c. */
struct flag {
    const char *name;  /* or NULL */
    char letter;       /* or 0 */
    const char *value; /* its name in --help; NULL if there is none, and "[=...]" if optional */
    enum flag_group group;
    /* -EINVAL or -ERANGE means that the value is not what `expects` describes. */
    int (*apply)(struct options *options, const struct flag *flag, const char *value);
    size_t where; /* an enum kperf_option, or an offset in struct options */
    const char *help;
    const char *expects;
};

#define FLAGS_MAX 128

extern const struct flag flag_table[];
extern const size_t flag_count;

/*
 * Parses argv[1..] into zeroed options; argv[0] is the verb. With `stop_early`, the first word that
 * is not a flag ends the flags, as a COMMAND needs.
 */
MUST_CHECK int options_parse(struct options *options, unsigned groups, bool stop_early, int argc,
                             char **argv, struct error *error);
/* Puts `config` back to what the flags say, for another session. */
MUST_CHECK int options_renew_config(struct options *options);
void options_deinit(struct options *options);
void options_print_help(struct output *out, unsigned groups);
