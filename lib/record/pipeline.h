/*
 * Carries samples from the reader thread to the store, by way of a store thread, which may wait for
 * the resolver. The reader thread never waits.
 *
 * Usually samples are encoded at once, and compact blocks are queued to be symbolized. Samples that
 * have to be unwound are queued first, as copies. When too many of those are waiting, the next ones
 * lose their user stacks, and after that they are dropped.
 */
#pragma once

#include "lib/base/thread.h"
#include "lib/record/sample_encoder.h"
#include "lib/record/sampler_config.h"
#include "lib/record/store_writer.h"

#define PIPELINE_STACKS_MAX (64 * MIB) /* waiting, before user stacks are dropped */
#define PIPELINE_QUEUE_MAX (96 * MIB)  /* waiting, before samples are dropped */

struct pipeline;

/* `max_stack` is kernel.perf_event_max_stack. */
MUST_CHECK int pipeline_new(const struct sampler_config *config, size_t max_stack,
                            struct pipeline **pipeline);
/* It must be stopped. Takes NULL. */
void pipeline_free(struct pipeline *pipeline);
/* For a command, before the start: see late_names.h. A flush or a stop ends any wait. */
void pipeline_await_late_names(struct pipeline *pipeline);
MUST_CHECK int pipeline_start(struct pipeline *pipeline);
/* Stores all that was sent. If the resolver holds that up for long, the rest is not symbolized. */
void pipeline_stop(struct pipeline *pipeline);
/* For a stopped pipeline whose store has been cleared. */
void pipeline_reset(struct pipeline *pipeline);
/* Waits until a pipeline_send with at least this `flush_seq` has been stored, or `deadline`. */
void pipeline_wait(struct pipeline *pipeline, uint64_t flush_seq, uint64_t deadline);

/* The rest is for the reader thread. */
void pipeline_add(struct pipeline *pipeline, const struct raw_sample *raw);
/* A sample like `raw`, but for these two, is soon to be added. */
void pipeline_prefetch(struct pipeline *pipeline, const struct raw_sample *raw, uint64_t chain_hash,
                       uint64_t ip);
/* A target has begun another program, which may have a runtime. */
void pipeline_note_exec(struct pipeline *pipeline);
/*
 * Where a runtime needs it, passes on what has gathered to be unwound, and returns in how many
 * milliseconds to do so again. Else 0.
 */
unsigned pipeline_hurry(struct pipeline *pipeline, uint64_t now);
/* Where to count what happened besides samples; it goes with the next send. */
struct kperf_summary *pipeline_totals(struct pipeline *pipeline);
/* Goes with the next send too. */
void pipeline_set_coverage(struct pipeline *pipeline, const struct coverage *coverage);
/* Whether a send would carry anything. */
bool pipeline_has_unsent(const struct pipeline *pipeline);
/* Sends what has gathered, which is all that happened before `until`. */
void pipeline_send(struct pipeline *pipeline, uint64_t until, uint64_t flush_seq);
