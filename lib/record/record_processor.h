/* Makes hits of the records that come out of the merge. For one thread at a time. */
#pragma once

#include "lib/perf/ordered_events.h"
#include "lib/perf/spe_clock.h"
#include "lib/record/pipeline.h"
#include "lib/record/task_table.h"

#define INTAKE_TURNS_MAX 65536

/* A thread's time on a CPU, known by its end. */
struct turn {
    uint64_t until;
    int32_t pid, tid;
};

/* The SPE stream of one CPU. */
struct spe_feed {
    struct spe_decoder decoder;
    ARRAY(struct turn) turns; /* that ended since the last AUX record */
    bool turns_missing;
    bool stalled; /* the AUX area filled, which disables the event; the caller clears this */
};

/* Set the first five members and zero the rest. */
struct intake {
    const struct sampling_options *options;
    const struct id_map *id_map;
    struct pipeline *pipeline;
    uint32_t wait_event; /* the index of the off-CPU event */
    struct tasks tasks;

    uint64_t began;
    struct spe_clock spe_clock;   /* the caller keeps it current */
    ARRAY(struct spe_feed) feeds; /* by CPU */
};

void intake_deinit(struct intake *intake);
/* Takes any record. Counting what the kernel lost is left to the caller. */
void intake_record(struct intake *intake, const struct ordered_event *record);
/* Passes on a hit of `task`, or withholds it. */
void intake_emit(struct intake *intake, struct task *task, const struct raw_sample *raw);

/*
 * Off-CPU time, in waits.c. A wait begins with a sample of context-switches, gets its kind from
 * the switch record that follows, and becomes a hit when the thread is switched in again.
 */
void waits_begin(struct intake *intake, struct task *task, const struct raw_sample *raw);
void waits_switch(struct intake *intake, struct task *task, const struct raw_sample *raw);
/* For a thread that was already asleep at `began`, so that where it waits is unknown. */
void waits_assume(struct intake *intake, struct task *task, int32_t cgroup);
/* Ends every wait at `time`. With `resume`, each goes on as a new one from then. */
void waits_settle(struct intake *intake, uint64_t time, bool resume);
/* Drops every wait, because the record that ends one may have been lost. */
void waits_abandon(struct intake *intake);

/* Arm SPE, in spe.c. */
void spe_note_turn(struct intake *intake, int32_t cpu, struct turn turn);
void spe_take_chunk(struct intake *intake, struct ring_reader *reader, const struct evsel *evsel,
                    const struct record_sideband *record);
