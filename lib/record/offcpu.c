#include "lib/record/record_processor.h"

static void waits_drop(struct intake *intake, struct task *task) {
    pipeline_totals(intake->pipeline)->dropped += task->wait != NULL;
    task_end_wait(task);
}

/* Each thread keeps its memory from one wait to the next. */
static int waits_reserve(struct intake *intake, struct task *task, size_t size) {
    struct charge *charge = &intake->tasks.charge;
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

void waits_begin(struct intake *intake, struct task *task, const struct raw_sample *raw) {
    struct raw_sample wait = *raw;

    /* Neither the idle task nor one that has exited is waiting for anything. */
    if (task->tid <= 0 || task->exited_at)
        return;
    if (task->wait && task->wait->has_stack)
        waits_drop(intake, task);
    task_end_wait(task);
    wait.kind = KPERF_SAMPLE_BLOCKED;
    wait.event = intake->wait_event;
    if (waits_reserve(intake, task, raw_sample_copy_size(&wait)) < 0)
        raw_sample_drop_stack(&wait);
    if (waits_reserve(intake, task, raw_sample_copy_size(&wait)) < 0)
        pipeline_totals(intake->pipeline)->dropped++;
    else
        task->wait = raw_sample_copy(task->wait_memory.data, &wait);
}

void waits_assume(struct intake *intake, struct task *task, int32_t cgroup) {
    struct raw_sample raw = {.cpu = -1, .identity = task->identity};

    raw.identity.cgroup = cgroup;
    waits_begin(intake, task, &raw);
}

static void waits_emit(struct intake *intake, struct task *task, uint64_t time) {
    struct raw_sample *wait = task->wait;

    wait->sample.time = MAX(wait->sample.time, intake->began);
    if (time <= wait->sample.time)
        return;
    wait->sample.period = time - wait->sample.time;
    if (!wait->has_stack)
        warnings_add(
            intake->tasks.warnings, "alreadyWaiting",
            "Threads that were already asleep when collection began have no stack for that "
            "first wait. To have it, start the session before they block.");
    intake_emit(intake, task, wait);
    wait->sample.time = time;
}

void waits_switch(struct intake *intake, struct task *task, const struct raw_sample *raw) {
    if (raw->kind == KPERF_SAMPLE_SWITCH_IN) {
        if (task->wait)
            waits_emit(intake, task, raw->sample.time);
        task_end_wait(task);
        return;
    }
    /* Switch records are enabled a moment before the samples are. */
    if (!task->wait && raw->sample.time < intake->began)
        waits_assume(intake, task, raw->identity.cgroup);
    if (task->wait && raw->kind == KPERF_SAMPLE_SWITCH_OUT_PREEMPTED)
        task->wait->kind = KPERF_SAMPLE_PREEMPTED;
}

void waits_settle(struct intake *intake, uint64_t time, bool resume) {
    tasks_begin_round(&intake->tasks);
    TABLE_FOREACH (slot, &intake->tasks.by_tid) {
        struct task *task = table_pointer(slot->value);

        if (task->wait && !task->exited_at)
            waits_emit(intake, task, time);
        if (!resume)
            task_end_wait(task);
    }
}

void waits_abandon(struct intake *intake) {
    TABLE_FOREACH (slot, &intake->tasks.by_tid)
        waits_drop(intake, table_pointer(slot->value));
}
