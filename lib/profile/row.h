/*
 * The stored form of a sample. A row is a byte of flags and a few varints, and leaves out what it
 * shares with the row before it in its block. A change needs a new STORE_VERSION.
 */
#pragma once

#include "lib/base/buffer.h"
#include "lib/perf/spe_decoder.h"
#include "lib/profile/model.h"

#define ROW_BYTES_MAX 64 /* without its detail */
#define ROW_RAW_MAX 65536

enum {
    ROW_KIND_BITS = 7,
    ROW_TRUNCATED = 1 << 3,
    ROW_HAS_TASK = 1 << 4,
    ROW_HAS_EVENT = 1 << 5,
    ROW_HAS_COUNT = 1 << 6,
    ROW_HAS_DETAIL = 1 << 7,
};

/* `before` is the block's previous row, all zeros at its start, and is updated. */
void row_write(struct buffer *out, struct sample *before, const struct sample *row,
               const void *detail, size_t detail_size);

/* `row` holds the block's previous row. False at the end, or with in->failed if malformed. */
static inline bool row_read(struct cursor *in, struct sample *row, struct cursor *detail) {
    if (!in->left)
        return false;

    uint8_t flags = *cursor_take(in, 1);

    row->kind = (enum kperf_sample_kind)(flags & ROW_KIND_BITS);
    row->truncated = flags & ROW_TRUNCATED;
    row->time += (uint64_t)unzigzag(cursor_varint(in));
    row->stack = (uint32_t)cursor_varint(in);
    if (flags & ROW_HAS_TASK) {
        row->task = (uint32_t)cursor_varint(in);
        row->cpu = (int32_t)(cursor_varint(in) - 1);
    }
    if (flags & ROW_HAS_EVENT) {
        row->event = (uint32_t)cursor_varint(in);
        row->period = cursor_varint(in);
    }
    row->count = flags & ROW_HAS_COUNT ? cursor_varint(in) : 1;

    /* Member by member: a copy of the struct would wait for these stores. */
    size_t size = flags & ROW_HAS_DETAIL ? cursor_varint(in) : 0;

    detail->at = cursor_take(in, size);
    detail->left = in->failed ? 0 : size;
    detail->failed = false;
    return !in->failed;
}

/* A row's detail is a sequence of parts, each of which begins with one of these as a varint. */
enum detail_kind {
    DETAIL_RAW = 1,
    DETAIL_BRANCH,
    DETAIL_SPE,
};

/* A tracepoint's data, without its common_ fields. */
void detail_write_raw(struct buffer *out, const uint8_t *raw, size_t size);
/* Returns where the two frame ids are, as uint32_t, so that they can be renumbered in place. */
size_t detail_write_branch(struct buffer *out, const struct branch *branch);
enum kperf_spe_operation spe_record_operation(const struct spe_record *record);
/* The instruction address, time and context are not kept: the row has the stack, time and task. */
void detail_write_spe(struct buffer *out, const struct spe_record *record);

/* These read what follows the kind. `raw` has room for ROW_RAW_MAX bytes; the size is returned. */
size_t detail_read_raw(struct cursor *in, uint8_t *raw);
void detail_read_branch(struct cursor *in, struct branch *branch);
void detail_read_spe(struct cursor *in, struct kperf_spe *spe);
