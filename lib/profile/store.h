/*
 * A session's samples, in a memfd that can outlive the daemon. Safe from any thread.
 *
 * There are two logs: table entries, and the rows that refer to them. Both are divided into
 * generations, each with its own numbering, so that the entries can go when the last of their
 * rows has. A header that is written after each change says how much of the logs is valid, so a
 * store is consistent whenever its writer is killed.
 */
#pragma once

#include "lib/base/quota.h"
#include "lib/profile/block_log.h"
#include "lib/profile/coverage.h"

#include <kperf/types.h>

#define STORE_VERSION 1
#define STORE_CURSOR_MAX 96

struct store;

/* All zeros keeps everything until a reader releases it. */
struct retention {
    uint64_t bytes; /* a flight recorder of this size */
    uint64_t ns;    /* or of this length */
    bool aggregate; /* equal rows are summed */
};

/* Adds the members that are sums: not stored_bytes, nor the CPU times. */
void summary_add(struct kperf_summary *sum, const struct kperf_summary *more);

struct store_status {
    struct kperf_summary totals;
    struct coverage coverage;
    uint64_t complete_until; /* all that happened before this time is accounted for */
    uint32_t generation;     /* the latest */
    uint64_t row_blocks;     /* held */
};

MUST_CHECK int store_new(struct retention retention, const struct quotas *quotas,
                         struct store **store, struct error *error);
/* Opens the file of an earlier store, and takes over `fd` even on failure. */
MUST_CHECK int store_reopen(int fd, const struct quotas *quotas, struct store **store);
/* Takes NULL. */
void store_free(struct store *store);
int store_fd(const struct store *store);
/* Never waits for a slow operation. */
struct store_status store_status(struct store *store);
/* The latest generation that has lost rows to a release or to age, or 0. Never waits. */
uint32_t store_trimmed_generation(const struct store *store);

/*
 * Writing. Generations only rise. What is added is charged to the quota unconditionally, because
 * the encoder reserved it when it accepted the samples.
 */
MUST_CHECK int store_append_entries(struct store *store, uint32_t generation,
                                    const struct buffer *bytes);
/* `block` gives the generation, time, size and samples. On failure nothing is added. */
MUST_CHECK int store_append(struct store *store, struct log_block block, const void *rows,
                            const struct kperf_summary *totals);
/* Adds to the totals, and ages a flight recorder to `until`. */
void store_account(struct store *store, const struct kperf_summary *totals, uint64_t until);
/* Takes effect with the next store_account. */
void store_set_coverage(struct store *store, const struct coverage *coverage);
/* Discards everything, the totals too. What is written next must begin a generation. */
void store_clear(struct store *store);
/* The part of a quota that samples leave free, so that tasks can still be followed. */
uint64_t store_headroom(const struct quota *quota);

/* A reader's position. */
struct store_cursor {
    uint32_t generation; /* 0 before the first block */
    uint64_t entries, rows;
};

enum store_step {
    STORE_END,
    STORE_ENTRIES,
    STORE_ROWS,
    STORE_NEW_GENERATION, /* the cursor has moved into it, and no bytes were read */
};

/* NULL `text` is the oldest sample held. */
MUST_CHECK int store_cursor_parse(struct store *store, const char *text,
                                  struct store_cursor *cursor, struct error *error);
void store_cursor_format(const struct store *store, const struct store_cursor *cursor,
                         char text[STORE_CURSOR_MAX]);
/*
 * Puts the next block in `bytes`, and returns an enum store_step. A reader whose rows are gone
 * goes on from the oldest.
 */
MUST_CHECK int store_read(struct store *store, struct store_cursor *cursor, struct buffer *bytes,
                          struct error *error);
/* The number that the next block of rows will get, to compare with a cursor's `rows`. */
uint64_t store_rows_end(struct store *store);
/* Discards the rows before the cursor. */
MUST_CHECK int store_release(struct store *store, const struct store_cursor *cursor,
                             struct error *error);
