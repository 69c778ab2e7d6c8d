/*
 * Reads many rings as one sequence, in order of time. For one thread at a time.
 *
 * A sample must be seen after the mmap that it falls in, though the two are in different rings and
 * those are being written as we read. A round scans every ring and takes the latest time seen as
 * its limit. Whatever led up to a record of that time or earlier had been written by then, so a
 * second scan finds it, and all up to the limit can be merged. No clock is read and nothing waits.
 *
 * Scanning is where ring memory is first touched and call chains are hashed, which is most of the
 * work.
 */
#pragma once

#include "lib/perf/record.h"
#include "lib/perf/ring.h"

#define ORDERED_BACKLOG_MAX (64 * MIB)

/* A record that has been scanned and not yet delivered. */
struct ordered_entry {
    uint64_t time;
    uint64_t position;
    uint64_t chain_hash, ip; /* of a sample with a call chain; else 0 */
};

/* A ring, and how far it has been read. */
struct ring_reader {
    struct ring *ring;
    int32_t cpu;
    uint32_t largest_record;
    bool overflowed; /* it has been too full for the largest record; the caller clears this */
    bool damaged;    /* a malformed record made it skip to the head; the caller clears this */
    bool behind;     /* the last scan stopped short of the head */
    uint64_t goal, delivered_to, scanned_to, latest;
    uint64_t full_at, full_time; /* its head, and the time, when it was last seen too full */
    struct buffer backlog;       /* copies of the records that end at the ring's tail */
    size_t next;
    ARRAY(struct ordered_entry) ahead;
};

struct ordered_event {
    struct ring_reader *reader;
    const struct perf_event_header *header; /* until the callback returns */
    uint64_t chain_hash;                    /* of a sample's call chain; 0 without one */
    const struct ordered_entry *upcoming; /* a little later in its ring, to prefetch for; or NULL */
    /*
     * The end of the latest loss, in any ring, that began before this record; or 0. It can be later
     * than the record. PERF_RECORD_LOST tells too late: a task may by then have run on another CPU.
     */
    uint64_t lost_until;
};

struct ordered_events {
    ARRAY(struct ring_reader) readers; /* in the order of adding */
    ARRAY(struct ring_reader *) heap;  /* only its memory is kept */
    const struct id_map *id_map;
    uint64_t seed;
    void *scratch;
    uint64_t lost_until;
    struct charge backlog_charge; /* the caller may set its quota */
};

/* `seed` is for the hashes of call chains. `id_map` and the rings are borrowed. */
MUST_CHECK int ordered_events_init(struct ordered_events *ordered, const struct id_map *id_map,
                                   uint64_t seed);
MUST_CHECK int ordered_events_add_ring(struct ordered_events *ordered, struct ring *ring, int cpu,
                                       uint32_t largest_record);
/* Takes all zeros. */
void ordered_events_deinit(struct ordered_events *ordered);

/* Sets the goal of the rounds that follow: all that is in the rings now. */
void ordered_events_begin(struct ordered_events *ordered);
/* Finds the records of the next round. False once the goal has been reached. */
bool ordered_events_scan(struct ordered_events *ordered, uint64_t *limit);
/* Delivers the scanned records up to `limit`, and advances data_tail past them. */
void ordered_events_deliver(struct ordered_events *ordered, uint64_t limit,
                            void (*deliver)(void *context, const struct ordered_event *record),
                            void *context);
/*
 * Copies the records out of each ring that is filling up, to make room for the kernel. They are
 * delivered as if they had stayed. It may be called from within `deliver`, but the record that is
 * being delivered is then no longer valid. Beyond ORDERED_BACKLOG_MAX, or half of what the quota
 * has left, records stay where they are.
 */
void ordered_events_make_room(struct ordered_events *ordered);
