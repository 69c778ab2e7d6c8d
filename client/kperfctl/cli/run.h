/* One run of kperfctl: what a verb is given, and the steps that verbs share. */
#pragma once

#include "client/kperfctl/cli/child.h"
#include "client/kperfctl/cli/last_recording.h"
#include "client/kperfctl/cli/options.h"

#include <limits.h>

#define STATUS_USAGE 2

/* For CLEANUP on a pointer to what kperf_result_free frees. */
static inline void resultp(const void *pointer) {
    kperf_result_free(*(const void *const *)pointer);
}

struct run {
    const char *verb;
    char **argv;
    struct options options;
    struct kperf *client;
    struct kperf_session *session;
    struct kperf_watch *watch;
    struct kperf_reader *reader;
    struct metric_plan *plan;          /* made for the first session, if metrics were asked for */
    uint64_t samples;                  /* that `reader` has given */
    bool unreleased;                   /* something has been read since the latest release */
    const struct kperf_counts *counts; /* the latest reading */
    struct output out;
    struct report report;
    struct filter *filter; /* between `reader` and `report` */
    struct last_recording last;
    struct rotation rotation;
    struct report_baseline baseline; /* of the current file of `rotation` */
    bool launching;                  /* the session is this run's own */
    bool buffered;                   /* no output shows its samples before the end */
    char host[HOST_NAME_MAX + 1];
    struct buffer command_line; /* the COMMAND, for a shell */
    struct child child;
    struct buffer command; /* the COMMAND, for people */
    uint64_t deadline_ns;  /* from --duration */
    bool ignores_sigxfsz;  /* we do, and a COMMAND should not */
    struct error error;
};

void run_init(struct run *run);
void run_deinit(struct run *run);
/* Keeps the cause and remedy of the library's latest failure, unless there is an earlier error. */
void run_keep_error(struct run *run);

/* Passes on the result of a call to the library. */
static inline int run_check(struct run *run, int r) {
    if (r < 0)
        run_keep_error(run);
    return r;
}

MUST_CHECK int run_connect(struct run *run);
/* Connects, and finds the session that the first argument names. */
MUST_CHECK int run_find_session(struct run *run);
/* Opens a session of this kind from the options, running at once or from the COMMAND's exec. */
MUST_CHECK int run_open_session(struct run *run, enum kperf_kind kind);
/* The kind of sampling that the options ask for. */
enum kperf_kind run_sampling_kind(const struct run *run);
MUST_CHECK int run_need_target(struct run *run);
/* Picks the formats, opens the outputs, and readies run->report and run->filter. */
MUST_CHECK int run_open_report(struct run *run, enum kperf_kind kind);
/* Gives the report the session's latest description, as the filter narrows it. */
MUST_CHECK int run_renew_info(struct run *run);
/* The same, after working out the filter's window from the session's start and end. */
MUST_CHECK int run_fit_filter(struct run *run);
/* run_fit_filter, and report_begin. */
MUST_CHECK int run_begin_samples(struct run *run);
/* For a verb that has no run->report: opens run->out, and refuses a second -o. */
MUST_CHECK int run_open_output(struct run *run);
/* Connects, and opens the output of a verb that has only text and JSON. Returns 1 for JSON. */
MUST_CHECK int run_open_listing(struct run *run);
/* The same without connecting. */
MUST_CHECK int run_open_local_listing(struct run *run);
/* Shows the session's warnings on standard error. */
void run_print_warnings(struct run *run);

/* For stat and record: forks any COMMAND, opens the report and the session, and sets both going. */
MUST_CHECK int run_launch(struct run *run, enum kperf_kind kind);
/* After run_stop and child_reap of a counting run: the same again, into the same report. */
MUST_CHECK int run_relaunch(struct run *run);
/* Whether the COMMAND has exited, the duration is over, or a signal has asked us to finish. */
bool run_is_over(struct run *run);
/* Waits until the run is over or the session ends, with a report at each -I. */
MUST_CHECK int run_wait(struct run *run, const char *progress_text);
/* Reports the counts, or their growth since the previous call. */
MUST_CHECK int run_report_counts(struct run *run);
/* Stops the session, and then tells any COMMAND that still runs to end. */
MUST_CHECK int run_stop(struct run *run);
/* Commits the output and waits for any COMMAND. Gives the exit status. */
MUST_CHECK int run_finish(struct run *run);
