#include "lib/record/record_processor.h"

static void offcpu_drop(struct record_processor *processor, struct sampled_task *task) {
    pipeline_totals(processor->pipeline)->dropped += task->wait != NULL;
    task_end_wait(task);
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
    if (!wait->has_stack)
        warnings_add(
            processor->tasks.warnings, "alreadyWaiting",
            "Threads that were already asleep when collection began have no stack for that "
            "first wait. To have it, start the session before they block.");
    record_processor_emit(processor, task, wait);
    wait->sample.time = time;
}

void offcpu_switch(struct record_processor *processor, struct sampled_task *task,
                   const struct raw_sample *raw) {
    if (raw->kind == KPERF_SAMPLE_SWITCH_IN) {
        if (task->wait)
            offcpu_emit(processor, task, raw->sample.time);
        task_end_wait(task);
        return;
    }
    /* Switch records are enabled a moment before the samples are. */
    if (!task->wait && raw->sample.time < processor->enabled_at)
        offcpu_begin_without_stack(processor, task, raw->identity.cgroup);
    if (task->wait && raw->kind == KPERF_SAMPLE_SWITCH_OUT_PREEMPTED)
        task->wait->kind = KPERF_SAMPLE_PREEMPTED;
}

void offcpu_flush(struct record_processor *processor, uint64_t time, bool resume) {
    task_table_begin_round(&processor->tasks);
    TABLE_FOREACH (slot, &processor->tasks.by_tid) {
        struct sampled_task *task = table_pointer(slot->value);

        if (task->wait && !task->exited_at)
            offcpu_emit(processor, task, time);
        if (!resume)
            task_end_wait(task);
    }
}

void offcpu_drop_all(struct record_processor *processor) {
    TABLE_FOREACH (slot, &processor->tasks.by_tid)
        offcpu_drop(processor, table_pointer(slot->value));
}
