/*
 * Reads many rings as one sequence, in order of time.
 *
 * A sample must be seen after the mmap that it falls in, though the two are in different rings and
 * those are being written as we read. A round scans every ring and takes the latest time seen as
 * its limit. Whatever led up to a record of that time or earlier had been written by then, so a
 * second scan finds it, and all up to the limit can be merged. No clock is read and nothing waits.
 *
 * Scanning is where ring memory is first touched and call chains are hashed, which is most of the
 * work. With many rings it is spread over threads.
 */
#pragma once

#include "lib/perf/crew.h"
#include "lib/perf/record.h"
#include "lib/perf/ring.h"

#define MERGE_LOOKAHEAD 1024      /* records scanned ahead in one ring */
#define MERGE_RINGS_PER_THREAD 32 /* a CPU has two */

struct scanned {
    uint64_t time;
    uint64_t position;
    uint64_t chain_hash;
};

/* A ring, and how far the merge has come in it. Set the first three members and zero the rest. */
struct lane {
    struct ring ring;
    int32_t cpu;
    uint32_t largest_record;

    bool crowded; /* it has been too full for the largest record; the caller clears this */
    bool damaged; /* what was in it made no sense, and was skipped */
    bool behind;  /* the last scan stopped short of the head */
    uint64_t goal, scanned_to, latest;
    size_t next;
    ARRAY(struct scanned) ahead;
};

void lane_deinit(struct lane *lane);

struct merged {
    struct lane *lane;
    const struct perf_event_header *header; /* until the callback returns */
    uint64_t chain_hash;                    /* of a sample's call chain; 0 without one */
};

struct merge {
    struct lane *lanes; /* borrowed, as are the streams */
    size_t lane_count;
    const struct streams *streams;
    uint64_t seed;
    struct crew *crew;
    struct lane **heap;
    void *scratch;
};

MUST_CHECK int merge_init(struct merge *merge, struct lane *lanes, size_t count,
                          const struct streams *streams, uint64_t seed);
/* Takes all zeros. */
void merge_deinit(struct merge *merge);

/* Sets the goal of the rounds that follow: all that is in the rings now. */
void merge_begin(struct merge *merge);
/* Finds the records for merge_deliver. False once the goal has been reached. */
bool merge_scan(struct merge *merge, uint64_t *limit);
/* Delivers the scanned records up to `limit`, and gives their room back to the kernel. */
void merge_deliver(struct merge *merge, uint64_t limit,
                   void (*deliver)(void *context, const struct merged *record), void *context);
