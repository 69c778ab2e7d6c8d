#include "lib/record/record_processor.h"

/* Less than this may be periods under way, one on each CPU, whose samples are still to come. */
#define UNSAMPLED_PERIODS_MAX 16

static void offcpu_drop(struct record_processor *processor, struct sampled_task *task) {
    pipeline_totals(processor->pipeline)->dropped += task->wait != NULL;
    task_end_wait(task);
}

static void offcpu_run_until(struct sampled_task *task, uint64_t time) {
    if (!task->running_since || time <= task->running_since)
        return;
    task->unsampled_ns += time - task->running_since;
    task->running_since = time;
}

/* Emits the time on the CPU that no sample has had, if there are at least so many periods of it. */
static void offcpu_emit_unsampled(struct record_processor *processor, struct sampled_task *task,
                                  uint64_t time, uint64_t periods) {
    if (task->unsampled_ns <= periods * processor->id_map->list.items[0].period)
        return;

    struct raw_sample raw = {
        .kind = KPERF_SAMPLE_EVENT,
        .cpu = -1,
        .identity = task->identity,
        .sample.time = time,
        .sample.period = task->unsampled_ns,
    };

    raw.identity.cgroup = -1;
    task->unsampled_ns = 0;
    record_processor_emit(processor, task, &raw);
}

void offcpu_weigh_sample(struct record_processor *processor, struct sampled_task *task,
                         struct raw_sample *raw) {
    /* With no switch-in to go by, as after a loss, the clock is all that there is. */
    if (!task->running_since && !task->wait)
        task->unsampled_ns += raw->sample.period;
    offcpu_assume_running(processor, task, raw->sample.time);
    offcpu_run_until(task, raw->sample.time);

    uint64_t whole = raw->sample.period;

    raw->sample.period = MAX(MIN(whole, task->unsampled_ns), 1);
    processor->sampled.trimmed_ns += whole - MIN(whole, raw->sample.period);
    task->unsampled_ns -= MIN(raw->sample.period, task->unsampled_ns);
    offcpu_emit_unsampled(processor, task, raw->sample.time, UNSAMPLED_PERIODS_MAX);
}

void offcpu_assume_running(struct record_processor *processor, struct sampled_task *task,
                           uint64_t time) {
    /* With -C, it may be on a CPU whose time is not wanted. */
    if (processor->balances_clock && !task->running_since && !task->wait &&
        !processor->tasks.target->cpus_given)
        task->running_since = time;
}

void offcpu_restart_running(struct record_processor *processor, uint64_t time) {
    if (!processor->balances_clock)
        return;
    TABLE_FOREACH (slot, &processor->tasks.by_tid) {
        struct sampled_task *task = table_pointer(slot->value);

        task->running_since = task->running_since ? time : 0;
        task->unsampled_ns = 0;
    }
}

void offcpu_exit(struct record_processor *processor, struct sampled_task *task, uint64_t time) {
    offcpu_run_until(task, time);
    task->running_since = 0;
    offcpu_emit_unsampled(processor, task, time, 0);
}

/* Each task reuses its buffer from one wait to the next. */
static int offcpu_reserve(struct record_processor *processor, struct sampled_task *task,
                          size_t size) {
    struct charge *charge = &processor->tasks.charge;
    size_t before = task->wait_memory.capacity;

    if (size < before)
        return 0;
    if (quota_room(charge->quota) < 2 * size + store_headroom(charge->quota))
        return -EDQUOT;
    buffer_clear(&task->wait_memory);
    if (!buffer_reserve(&task->wait_memory, size))
        return -ENOMEM;
    charge_force(charge, charge->amount + task->wait_memory.capacity - before);
    return 0;
}

void offcpu_begin(struct record_processor *processor, struct sampled_task *task,
                  const struct raw_sample *raw) {
    struct raw_sample wait = *raw;

    /* Neither the idle task nor one that has exited is waiting for anything. */
    if (task->tid <= 0 || task->exited_at)
        return;
    if (task->wait && task->wait->has_stack)
        offcpu_drop(processor, task);
    task_end_wait(task);
    wait.kind = KPERF_SAMPLE_BLOCKED;
    wait.event = processor->offcpu_event;
    if (offcpu_reserve(processor, task, raw_sample_copy_size(&wait)) < 0)
        raw_sample_drop_stack(&wait);
    if (offcpu_reserve(processor, task, raw_sample_copy_size(&wait)) < 0)
        pipeline_totals(processor->pipeline)->dropped++;
    else
        task->wait = raw_sample_copy(task->wait_memory.data, &wait);
}

void offcpu_begin_without_stack(struct record_processor *processor, struct sampled_task *task,
                                int32_t cgroup) {
    struct raw_sample raw = {.cpu = -1, .identity = task->identity};

    raw.identity.cgroup = cgroup;
    offcpu_begin(processor, task, &raw);
}

static void offcpu_emit(struct record_processor *processor, struct sampled_task *task,
                        uint64_t time) {
    struct raw_sample *wait = task->wait;

    wait->sample.time = MAX(wait->sample.time, processor->enabled_at);
    if (time <= wait->sample.time)
        return;
    wait->sample.period = time - wait->sample.time;
    /* A turn in the run queue is too short to be worth a warning. */
    if (!wait->has_stack && wait->kind == KPERF_SAMPLE_BLOCKED)
        warnings_add(
            processor->tasks.warnings, "alreadyWaiting",
            "Threads that were already asleep when collection began have no stack for that "
            "first wait. To have it, start the session before they block.");
    record_processor_emit(processor, task, wait);
    wait->sample.time = time;
}

static void offcpu_switch_in(struct record_processor *processor, struct sampled_task *task,
                             const struct raw_sample *raw) {
    /* It was only runnable when collection began. */
    if (!task->wait && task->running_since && task->running_since == processor->enabled_at) {
        offcpu_begin_without_stack(processor, task, raw->identity.cgroup);
        if (task->wait)
            task->wait->kind = KPERF_SAMPLE_PREEMPTED;
    }
    if (task->wait)
        offcpu_emit(processor, task, raw->sample.time);
    task_end_wait(task);
    task->running_since = 0;
    if (processor->balances_clock && cpus_has(&processor->tasks.target->cpus, raw->cpu))
        task->running_since = MAX(raw->sample.time, processor->enabled_at + 1);
}

void offcpu_switch(struct record_processor *processor, struct sampled_task *task,
                   const struct raw_sample *raw) {
    uint64_t time = raw->sample.time;

    if (raw->kind == KPERF_SAMPLE_SWITCH_IN) {
        offcpu_switch_in(processor, task, raw);
        return;
    }
    offcpu_run_until(task, time);
    task->running_since = 0;
    if (processor->balances_clock)
        offcpu_emit_unsampled(processor, task, time, UNSAMPLED_PERIODS_MAX);
    /* Switch records are enabled a moment before the samples are. */
    if (!task->wait && time < processor->enabled_at)
        offcpu_begin_without_stack(processor, task, raw->identity.cgroup);
    if (!task->wait)
        return;
    /* It was still on the CPU while the kernel took its stack. */
    task->wait->sample.time = MAX(task->wait->sample.time, time);
    if (raw->kind == KPERF_SAMPLE_SWITCH_OUT_PREEMPTED)
        task->wait->kind = KPERF_SAMPLE_PREEMPTED;
}

void offcpu_flush(struct record_processor *processor, uint64_t time, bool resume) {
    task_table_begin_round(&processor->tasks);
    TABLE_FOREACH (slot, &processor->tasks.by_tid) {
        struct sampled_task *task = table_pointer(slot->value);

        if (task->wait && !task->exited_at)
            offcpu_emit(processor, task, time);
        else
            offcpu_run_until(task, time);
        offcpu_emit_unsampled(processor, task, time, resume ? UNSAMPLED_PERIODS_MAX : 0);
        if (resume)
            continue;
        task_end_wait(task);
        task->running_since = 0;
    }
}

void offcpu_drop_all(struct record_processor *processor) {
    TABLE_FOREACH (slot, &processor->tasks.by_tid) {
        struct sampled_task *task = table_pointer(slot->value);

        offcpu_drop(processor, task);
        task->running_since = 0;
    }
}
