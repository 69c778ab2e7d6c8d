/*
 * The tables of a batch, and the coding of their columns. Private to this folder and its tests.
 *
 * A column of numbers holds each one's difference from the one before, as a zigzag varint; a
 * difference of 0 is followed by the length of that run. Most columns of most batches never change,
 * so they cost a comparison for each row and a few bytes in all.
 */
#pragma once

#include "proto/batch.h"
#include "proto/schema.h"

/* These are the tables' numbers in the packed form. */
enum batch_table {
    TABLE_STRINGS,
    TABLE_FRAMES,
    TABLE_STACKS,
    TABLE_TASKS,
    TABLE_SAMPLES,
    TABLE_BRANCHES,
    TABLE_SPE,
    TABLE_COUNT,
};

enum sample_column {
    SAMPLE_KIND,
    SAMPLE_CUT,
    SAMPLE_TIME,
    SAMPLE_TASK,
    SAMPLE_CPU,
    SAMPLE_EVENT,
    SAMPLE_STACK,
    SAMPLE_COUNT,
    SAMPLE_PERIOD,
    SAMPLE_BRANCH_COUNT,
    SAMPLE_HAS_SPE,
    SAMPLE_FIELD_COUNT,
    SAMPLE_FIELDS, /* not numbers: each value is its tag and what that calls for */
};

enum value_tag {
    VALUE_HIDDEN,
    VALUE_NUMBER, /* a zigzag varint */
    VALUE_TEXT,   /* a length and bytes */
    VALUE_ARRAY,  /* a count and zigzag varints */
};

#define COLUMNS_MAX 14

struct batch_stack {
    uint32_t frame, caller;
};

extern const struct schema table_schemas[TABLE_COUNT];

struct column_writer {
    uint64_t last;
    uint64_t run; /* repeats of `last` that are not yet written */
    struct buffer bytes;
};

struct table_writer {
    uint32_t first;
    size_t rows;
    struct column_writer columns[COLUMNS_MAX];
};

struct column_reader {
    uint64_t last;
    uint64_t run;
    struct cursor bytes;
};

/* A fault shows in bytes.failed. */
static inline uint64_t column_next(struct column_reader *column) {
    if (column->run) {
        column->run--;
        return column->last;
    }

    uint64_t difference = cursor_varint(&column->bytes);
    if (!difference) {
        uint64_t run = cursor_varint(&column->bytes);

        column->bytes.failed |= run == 0;
        column->run = run - 1;
    }
    return column->last += (uint64_t)unzigzag(difference);
}

static inline struct cursor cursor_section(struct cursor *in) {
    size_t size = cursor_varint(in);
    const uint8_t *bytes = cursor_take(in, size);

    return cursor_over(bytes, bytes ? size : 0);
}

/* Writes a finished table as a member of the plain reply. */
void table_write_plain(struct buffer *out, enum batch_table which, const struct table_writer *table,
                       const struct kperf_event_info *const *events);
