/*
 * Carries hits from the thread that drains the rings to the store, by way of a thread that may wait
 * for the resolver. The draining side never waits.
 *
 * Usually hits are interned at once, and compact pages cross over to be named. Hits that have to
 * be unwound cross first, as copies. When too many of those are waiting, the next ones give up
 * their copied stacks, and after that they are dropped.
 */
#pragma once

#include "lib/base/thread.h"
#include "lib/record/sample_encoder.h"
#include "lib/record/store_writer.h"

#define PIPELINE_STACKS_MAX (64 * MIB) /* waiting, before stacks are shed */
#define PIPELINE_QUEUE_MAX (96 * MIB)  /* waiting, before samples are dropped */

/* All is borrowed, and must outlive the pipeline. */
struct pipeline_config {
    const struct sampling_options *options;
    const struct target *target;
    struct store *store;
    struct resolver *resolver;
    struct quota *stored_bytes;
    struct warnings *warnings;
    size_t chain_limit;            /* kernel.perf_event_max_stack */
    void (*stored)(void *context); /* there is more to read; called on the naming thread */
    void *context;
};

struct pipeline;

MUST_CHECK int pipeline_new(const struct pipeline_config *config, struct pipeline **pipeline);
/* It must be stopped. Takes NULL. */
void pipeline_free(struct pipeline *pipeline);
MUST_CHECK int pipeline_start(struct pipeline *pipeline);
/* Stores all that was sent. If the resolver holds that up for long, the rest goes unnamed. */
void pipeline_stop(struct pipeline *pipeline);
/* For a stopped pipeline whose store has been cleared. */
void pipeline_reset(struct pipeline *pipeline);
/* Waits until a pipeline_send with this ticket or a later one has been stored, or `deadline`. */
void pipeline_wait(struct pipeline *pipeline, uint64_t ticket, uint64_t deadline);

/* The rest is for the draining thread. */
void pipeline_add(struct pipeline *pipeline, const struct raw_sample *raw);
/* Where to count what happened besides hits; it goes with the next send. */
struct kperf_summary *pipeline_totals(struct pipeline *pipeline);
/* Whether a send would carry anything. */
bool pipeline_has_news(const struct pipeline *pipeline);
/* Sends what has gathered, which is all that happened before `until`. */
void pipeline_send(struct pipeline *pipeline, uint64_t until, uint64_t ticket);
