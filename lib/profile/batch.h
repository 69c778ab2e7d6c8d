/*
 * A batch is the model by column: some samples, after the table entries that they are the first
 * to need. It is the payload of a packed reply, so tables and columns are only added at the end.
 *
 * A column of numbers holds each one's difference from the one before, as a zigzag varint; a
 * difference of 0 is followed by the length of that run. Most columns of most batches never change,
 * so they cost a comparison for each row and a few bytes in all.
 */
#pragma once

#include "lib/base/buffer.h"
#include "lib/profile/model.h"

#define BATCH_ROWS_MAX (512 * KIB) /* in one table */
#define COLUMNS_MAX 15

/* The tables, by their encoded numbers. */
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
    SAMPLE_TRUNCATED,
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

struct batch_layout {
    size_t columns;
    const struct model_member *members; /* by column; NULL for strings and samples */
};

extern const struct batch_layout batch_layouts[TABLE_COUNT];

struct column_reader {
    uint64_t last;
    uint64_t run;
    struct cursor bytes;
};

/* Malformed input shows in bytes.failed. */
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
