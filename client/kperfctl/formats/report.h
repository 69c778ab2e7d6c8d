/*
 * Writes a result in one of the formats. A new format is a file with a `struct format`, declared
 * here and listed in report.c.
 *
 * For counts, call report_counts once per reading. For samples, call report_begin, report_sample
 * for each, and report_end. Then call report_commit.
 *
 * With several outputs, each has a report, and those calls on the first go to them all. One that
 * fails to write is left behind: the others go on, and report_commit gives its failure.
 */
#pragma once

#include "client/kperfctl/metrics/values.h"
#include "client/kperfctl/output/output.h"
#include "client/kperfctl/profile/call_stats.h"
#include "client/kperfctl/profile/hardware_stats.h"
#include "client/kperfctl/profile/interval_counts.h"
#include "client/kperfctl/profile/ranking.h"
#include "client/kperfctl/profile/wait_stats.h"
#include "lib/base/warnings.h"

struct report;

enum format_flags {
    FORMAT_BINARY = 1,       /* never for a terminal */
    FORMAT_HAS_WARNINGS = 2, /* else they go to standard error */
    FORMAT_PROFILE = 4,      /* `profile` is filled in, before `sample` is called */
    FORMAT_HARDWARE = 8,     /* and so is `hardware` */
    FORMAT_STREAMS = 16,     /* what has been written is of use even if the end never comes */
    FORMAT_ROWS = 32,        /* can show --per rows of a sampling session */
    FORMAT_INTERVALS = 64,   /* can show one reading of counts after another */
    FORMAT_TOPOLOGY = 128,   /* needs `topology` for rows of cores, nodes and sockets */
    FORMAT_CALLS = 1 << 12,  /* `sample` takes the calls of a trace */
    FORMAT_WAITS = 1 << 13,  /* `waits` is filled in, beside `profile` */
    FORMAT_SAVES = 1 << 15,  /* keeps the samples and rows, for a later report */
};

/* A format shows counts if it has `counts`, and samples if it has `sample` or `end`. */
struct format {
    const char *name;
    const char *extensions; /* each followed by a space */
    unsigned flags;
    int (*counts)(struct report *report, const struct interval_counts *interval);
    size_t state_size; /* of report->state, which starts as zeros */
    int (*begin)(struct report *report);
    int (*sample)(struct report *report, const struct kperf_sample *sample);
    int (*flush)(struct report *report, bool everything); /* what `sample` has held back */
    int (*end)(struct report *report);
    int (*calls)(struct report *report); /* for a trace, in place of all three: see `calls` below */
    void (*deinit)(void *state);
};

extern const struct format format_text, format_json, format_jsonl, format_folded, format_csv,
    format_flamegraph, format_pprof, format_perf, format_trace, format_prometheus;
extern const struct format format_kperf;
extern const struct format format_stat_csv, format_stat_json, format_script;

#define TRACE_FORMATS "text, json, jsonl, csv, trace, kperf"

/* NULL if there is none. */
const struct format *format_named(const char *name);
const struct format *format_of_path(const char *path);
bool format_shows(const struct format *format, enum kperf_kind kind);
/* Appends the names of the formats that show `kind`, with commas. */
void format_list(struct buffer *out, enum kperf_kind kind);
/* The same, each with its first extension. */
void format_list_extensions(struct buffer *out, enum kperf_kind kind);

/* The part of a session that the earlier files of a series hold. */
struct report_baseline {
    struct kperf_summary summary;
    uint64_t time, elapsed_ns;
};

struct report {
    const struct format *format;
    struct output *out;
    struct report *next; /* that of another output */
    int failure;
    bool warned_elsewhere; /* another report shows the warnings on standard error */
    bool borrows;

    /*
     * Set by the caller, who also renews `info` whenever the library does. The other reports borrow
     * everything from here to `profile` from the first.
     */
    struct error *error;
    const struct kperf_session_info *info;
    const char *subject; /* what was measured, for people; NULL for the session's target */
    const char *host;
    const char *command;                    /* quoted for a shell; or NULL */
    const struct report_baseline *baseline; /* for one file of a series; or NULL */
    bool clock_changed;                     /* since the last report_flush */
    struct sort_order sort;
    size_t limit; /* of rows in a ranking; 0 for the format's own default */
    bool all_frames;
    bool intervals;
    bool event_glob;                    /* the events were named by one */
    uint64_t slower_than_ns;            /* of the calls to list; 0 for the session's own */
    bool quiet;                         /* no warnings on standard error */
    const char *separator;              /* of stat-csv; NULL for a comma */
    const struct kperf_host *topology;  /* for stat-csv and stat-json; or NULL */
    struct warnings own_warnings;       /* kperfctl's, about how the run went */
    bool cut_short;                     /* the daemon went away, so `info` is out of date */
    const struct interval_counts *rows; /* of a sampling session under --per; or NULL */
    const struct metric_plan *plan;     /* or NULL */
    const struct interval_counts *metric_window; /* if the metrics are of less than the counts */

    struct profile profile;
    struct hardware_stats hardware;
    struct metric_values metrics; /* of this reading */
    struct call_stats calls;
    struct wait_stats waits;
    struct warnings warnings;
    struct intern printed; /* warnings that were shown with an earlier reading */
    uint64_t readings;     /* of counts, before this one */
    void *state;
};

#define REPORT_INIT ((struct report){.warnings = WARNINGS_INIT, .own_warnings = WARNINGS_INIT})

/* Chooses the format and the output of a REPORT_INIT report. */
void report_set_format(struct report *report, const struct format *format, struct output *out,
                       struct error *error);
void report_deinit(struct report *report);
/* Gives a report what the caller has set in another. */
void report_inherit(struct report *report, const struct report *from);
/* Whether every output's format has this flag; and whether any has. */
bool report_all_formats(const struct report *report, enum format_flags flag);
bool report_any_format(const struct report *report, enum format_flags flag);
/* `earlier` is the reading before, if `intervals` is set and there was one. */
MUST_CHECK int report_counts(struct report *report, const struct kperf_counts *counts,
                             const struct kperf_counts *earlier);
MUST_CHECK int report_interval_counts(struct report *report,
                                      const struct interval_counts *interval);
MUST_CHECK int report_begin(struct report *report);
MUST_CHECK int report_sample(struct report *report, const struct kperf_sample *sample);
/* Writes out the formats that stream. Without `everything` they may hold the last second back. */
MUST_CHECK int report_flush(struct report *report, bool everything);
MUST_CHECK int report_end(struct report *report);
/* output_commit, for every output. */
MUST_CHECK int report_commit(struct report *report, bool durable);
/* Readies an ended report, which has one output, for report_begin again. */
void report_restart(struct report *report);

/* For the formats. */
const char *report_subject(const struct report *report);
/* When the measurement began, by the wall clock. */
uint64_t report_started_at(const struct report *report);
/* 0 if no calls are to be listed. */
uint64_t report_slower_than(const struct report *report);
/* NULL if the daemon named no such event. */
const struct kperf_event_info *report_event(const struct report *report, uint32_t index);
/* Appends the warnings that have not been shown yet, for people. Returns how many. */
size_t report_print_warnings(struct report *report, struct output *out);
/* warnings_gather, with `own_warnings` added. */
void report_gather_warnings(struct report *report, const struct kperf_session_info *info,
                            const struct interval_counts *interval);
void report_warn_on_stderr(struct report *report);
/*
 * Replaces `warnings` with the daemon's own, and with what the session's summary and state imply
 * that those leave unsaid. `interval` may be NULL.
 */
void warnings_gather(struct warnings *warnings, const struct kperf_session_info *info,
                     const struct interval_counts *interval);
