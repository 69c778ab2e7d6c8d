/*
 * Writes a reply of ReadSamples: samples by column, after the definitions that they are the first
 * to need. Strings, frames, stacks and tasks are each numbered from 1 within a generation, in the
 * order defined, and a definition refers only to earlier ones. 0 refers to nothing.
 *
 * Plain batches are JSON arrays; packed ones hold the same as varint columns in base64. Neither
 * builds a JSON tree or allocates per sample. Failure to allocate shows in batch_finish.
 */
#pragma once

#include "lib/base/buffer.h"

#include <kperf/types.h>

struct batch;

/* Members mean what those of struct kperf_frame do; texts are string ids. */
struct batch_frame {
    enum kperf_frame_kind kind;
    bool named;
    uint32_t name, symbol, module, build_id, file;
    uint32_t line;
    uint64_t offset, address, file_address, symbol_start, symbol_size;
    uint32_t inlined_in; /* a frame id */
};

struct batch_task {
    int32_t pid, tid;
    uint32_t comm, cgroup; /* string ids */
};

struct batch_sample {
    enum kperf_sample_kind kind;
    bool cut;
    uint64_t time;
    uint32_t task;
    int32_t cpu;
    uint32_t event; /* an index into the session's events */
    uint32_t stack;
    uint64_t count;
    uint64_t period;
};

struct batch_branch {
    uint32_t from, to; /* frame ids */
    uint64_t from_address, to_address;
    uint32_t cycles;
    bool mispredicted, predicted;
};

struct batch_envelope {
    uint32_t generation; /* differs from the previous batch's when the numbering starts afresh */
    const char *cursor;  /* where the next batch begins */
    bool end;            /* nothing more is stored just now */
    enum kperf_state state;
    const struct kperf_summary *summary;
    bool continues; /* Varlink's */
};

/* `events` gives the tracepoint fields' names and types, and must outlive the batch. */
MUST_CHECK int batch_new(bool packed, const struct kperf_event_info *const *events,
                         size_t event_count, struct batch **batch);
void batch_free(struct batch *batch);

/* Each takes the id being defined; within a batch those of one sort are consecutive. */
void batch_add_string(struct batch *batch, uint32_t id, const char *bytes, size_t size);
void batch_add_frame(struct batch *batch, uint32_t id, const struct batch_frame *frame);
void batch_add_stack(struct batch *batch, uint32_t id, uint32_t frame, uint32_t caller);
void batch_add_task(struct batch *batch, uint32_t id, const struct batch_task *task);

void batch_add_sample(struct batch *batch, const struct batch_sample *sample);
/* These add to the latest sample. A tracepoint's gets every field of its event, in order. */
void batch_add_hidden(struct batch *batch);
void batch_add_number(struct batch *batch, uint64_t value);
void batch_add_text(struct batch *batch, const char *bytes, size_t size);
void batch_add_array(struct batch *batch, const uint64_t *elements, size_t count);
void batch_add_branch(struct batch *batch, const struct batch_branch *branch);
void batch_add_spe(struct batch *batch, const struct kperf_spe *spe);

/* An upper bound on the size of the message so far, to be kept under PROTO_REPLY_MAX. */
size_t batch_size(const struct batch *batch);
/* Appends the whole Varlink reply to `out`, and empties the batch for its next use. */
MUST_CHECK int batch_finish(struct batch *batch, const struct batch_envelope *envelope,
                            struct buffer *out);
