/* The state of a sampling or SPE session, and the parts that sampling_ops is made of. */
#pragma once

#include "daemon/worker/session/session_ops.h"
#include "lib/event/trace_format.h"
#include "lib/record/sampler.h"

struct sampled_event {
    struct trace_format format;
    bool supported;
};

/* The members before `resolver` stay as they are from open to close. */
struct sampling {
    struct session_ctx *ctx;
    struct sampling_options options;
    struct store *store;
    ARRAY(struct sampled_event) events;
    const struct kperf_event_info **infos; /* by event, in `arena` */
    struct arena arena;

    struct resolver *resolver; /* NULL once the session has finished */
    struct sampler *sampler;
    struct stack_faults faults;
};

struct sampler_config sampling_config(struct sampling *sampling);

/* request.c: checks a request, and completes the session's events with defaults and rates. */
MUST_CHECK int sampling_options_parse(struct sampling_options *options, struct session_ctx *ctx,
                                      const struct open_request *request, struct error *error);
/* spe.c: makes the SPE PMU, set up as the request says, the session's event. */
MUST_CHECK int spe_event_add(struct session_ctx *ctx, const struct open_request *request,
                             const char *sysfs, struct error *error);

/* trace.c */
bool request_is_trace(const struct open_request *request);
/* Adds the calls' names to the session's events, and fills in the sources and their `filter`. */
MUST_CHECK int trace_setup(struct sampling *sampling, const struct open_request *request,
                           struct buffer *filter, struct error *error);
MUST_CHECK int trace_load_format(const struct event *call, struct trace_format *format);

/* summary.c: the totals so far. It also updates the warnings about them. Never blocks. */
struct kperf_summary sampling_summarize(struct sampling *sampling);
/* stack_warnings.c: those of them that are about cut stacks and unnamed frames. */
void sampling_warn_of_stacks(struct sampling *sampling, const struct kperf_summary *totals);
/* coverage.c: fills in the CPU times of the totals, and updates the warning `undersampled`. */
void sampling_judge_coverage(struct sampling *sampling, struct store_status *status);
/* Leaves it to that warning to say what events that were narrowed to user mode have missed. */
void sampling_drop_narrowed_warning(struct session_ctx *ctx);
/* export.c: the next batch, with what the reader may not see left out. */
MUST_CHECK int sampling_export(struct sampling *sampling, struct store_cursor cursor,
                               struct samples_call *call, struct error *error);
/* sample_counts.c: adds the samples held to `rows`. */
MUST_CHECK int sampling_count_samples(struct sampling *sampling, struct count_table *rows,
                                      struct error *error);

/* precision.c: settles precise_ip for the modifiers p and P, by trial. */
MUST_CHECK int event_fit_precision(struct session_ctx *ctx, struct event *event,
                                   struct error *error);
