/* Turns records, in order of time, into raw samples for the pipeline. For one thread at a time. */
#pragma once

#include "lib/perf/ordered_events.h"
#include "lib/perf/spe_clock.h"
#include "lib/record/call_tracer.h"
#include "lib/record/pipeline.h"
#include "lib/record/task_table.h"

/* A thread's time on a CPU, known by its end. */
struct timeslice {
    uint64_t until;
    int32_t pid, tid;
};

/* The SPE stream of one CPU. */
struct spe_queue {
    struct spe_decoder decoder;
    ARRAY(struct timeslice) timeslices; /* that ended since the last PERF_RECORD_AUX */
    bool timeslices_missing;
    bool stalled; /* the AUX area filled, which disables the event; the caller clears this */
};

/* What struct coverage takes from the records. */
struct sampled_sums {
    uint64_t periods, throttled_ns, tasks, trimmed_ns;
};

struct recent_counts {
    uint64_t exits, samples; /* the timed event's */
};

struct record_processor {
    const struct sampling_options *options;
    const struct id_map *id_map;
    struct pipeline *pipeline; /* the caller's, set before the first record */
    uint32_t offcpu_event;     /* its index */
    struct task_table tasks;
    struct call_tracer tracer;
    bool probes_may_miss;               /* see SAMPLE_TYPE_STAYS_WITH_TASK */
    uint64_t enabled_at;                /* the caller keeps this current */
    struct spe_clock spe_clock;         /* and this */
    ARRAY(struct spe_queue) spe_queues; /* by CPU */

    uint32_t timed_event;        /* the caller's: see sampling_evlist_find_timed */
    bool skips_idle;             /* likewise: it is a clock, which runs on in idle */
    struct sampled_sums sampled; /* the caller takes these two */
    struct recent_counts recent;
    struct table throttled_at;               /* by CPU */
    uint64_t cpu_wide_since, cpu_wide_until; /* the span in which CPU-wide samples count */
    bool balances_clock;                     /* see offcpu_weigh_sample */
};

void record_processor_init(struct record_processor *processor, const struct sampler_config *config,
                           const struct id_map *id_map);
void record_processor_deinit(struct record_processor *processor);
/* Takes any record. Counting PERF_RECORD_LOST is left to the caller. */
void process_record(struct record_processor *processor, const struct ordered_event *record);
/* False, with nothing done, for a record that may need /proc or a file. Not for task targets. */
bool process_record_unless_waiting(struct record_processor *processor,
                                   const struct ordered_event *record);

/* Passes on a sample of `task`, or drops it if the client may not have it. */
static inline void record_processor_emit(struct record_processor *processor,
                                         struct sampled_task *task, const struct raw_sample *raw) {
    if (task_table_is_allowed(&processor->tasks, task))
        pipeline_add(processor->pipeline, raw);
    else
        pipeline_totals(processor->pipeline)->dropped += !sample_kind_is_switch(raw->kind);
}

/*
 * Off-CPU time, in offcpu.c. A wait begins with a sample of context-switches, gets its kind from
 * the PERF_RECORD_SWITCH that follows, and is emitted when the thread is switched in again.
 */
void offcpu_begin(struct record_processor *processor, struct sampled_task *task,
                  const struct raw_sample *raw);
void offcpu_switch(struct record_processor *processor, struct sampled_task *task,
                   const struct raw_sample *raw);
/* For a thread that was already asleep at `enabled_at`, so that where it waits is unknown. */
void offcpu_begin_without_stack(struct record_processor *processor, struct sampled_task *task,
                                int32_t cgroup);
/*
 * A clock's samples miss the kernel without the right to see it, and overlap the waits when
 * switches are frequent. So the switch records measure each thread's time on the CPU too. This cuts
 * a sample's period down to the part of that time which no sample has had yet, and what is left
 * over is emitted with no stack. Together with the waits, that is the thread's wall time.
 */
void offcpu_weigh_sample(struct record_processor *processor, struct sampled_task *task,
                         struct raw_sample *raw);
/* For a thread that is running or runnable at `time`, when it is first seen. */
void offcpu_assume_running(struct record_processor *processor, struct sampled_task *task,
                           uint64_t time);
/* Forgets the time on the CPU before `time`. */
void offcpu_restart_running(struct record_processor *processor, uint64_t time);
void offcpu_exit(struct record_processor *processor, struct sampled_task *task, uint64_t time);
/* Ends every wait at `time`. With `resume`, each goes on as a new one from then. */
void offcpu_flush(struct record_processor *processor, uint64_t time, bool resume);
/* Drops every wait, because the record that ends one may have been lost. */
void offcpu_drop_all(struct record_processor *processor);

/* Arm SPE, in spe.c. */
void spe_add_timeslice(struct record_processor *processor, int32_t cpu, struct timeslice timeslice);
void spe_process_aux(struct record_processor *processor, struct ring_reader *reader,
                     const struct evsel *evsel, const struct record_sideband *record);
