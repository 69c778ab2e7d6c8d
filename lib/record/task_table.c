#include "lib/record/task_table.h"

#include "lib/base/clock.h"
#include "lib/proc/proc.h"
#include "lib/record/mapping_event.h"

/* A thread runs on for a moment after its EXIT record, and SPE data comes later still. */
#define EXITED_KEPT_NS NS_PER_S
#define MAPS_BYTES_MAX (64 * MIB)
#define AUDIT_FLOOR 256

static bool tasks_can_ask_proc(const struct tasks *tasks, int32_t pid) {
    return tasks->target->creds && pid > 0;
}

static int32_t tasks_export(const struct tasks *tasks, int32_t tid) {
    return tasks_can_ask_proc(tasks, tid) ? pid_to_client(tasks->target->creds, tid) : MAX(tid, 0);
}

static void process_drop_image(struct process *process) {
    maps_unref(TAKE_PTR(process->maps));
    maps_unref(TAKE_PTR(process->maps_before_exec));
    if (process->jit)
        dso_unref(TAKE_PTR(process->jit));
    process->exec_time = 0;
}

static void process_release(struct tasks *tasks, struct process *process) {
    if (process->task_count)
        return;
    table_remove(&tasks->by_pid, (uint32_t)process->pid, (uintptr_t)process);
    process_drop_image(process);
    charge_force(&tasks->charge, tasks->charge.amount - sizeof(*process));
    free(process);
}

/* Takes the place of any earlier process with this pid. */
static struct process *process_new(struct tasks *tasks, int32_t pid) {
    struct process *process = malloc(sizeof(*process));

    if (!process || table_put(&tasks->by_pid, (uint32_t)pid, (uintptr_t)process) < 0) {
        free(process);
        return NULL;
    }
    *process = (struct process){.pid = pid, .visible_pid = tasks_export(tasks, pid)};
    charge_force(&tasks->charge, tasks->charge.amount + sizeof(*process));
    return process;
}

static int process_try_map(struct tasks *tasks, struct process *process,
                           const struct mapping_event *event, uint64_t offset) {
    struct mapping mapping = {event->start, event->end, offset, NULL};
    int r = 0;

    if (event->kind == DSO_JIT && process->jit)
        mapping.dso = dso_ref(process->jit);
    else
        r = resolver_map(tasks->resolver, event, &mapping.dso);
    if (r < 0)
        return r;
    if (event->kind == DSO_JIT) {
        mapping.offset = mapping.start;
        if (!process->jit)
            process->jit = dso_ref(mapping.dso);
    } else if (event->kind == DSO_VDSO) {
        mapping.offset = 0;
    }
    r = maps_insert(&process->maps, &mapping, tasks->charge.quota);
    dso_unref(mapping.dso);
    return r;
}

static void process_map(struct tasks *tasks, struct process *process, struct mapping_event *event,
                        uint64_t offset) {
    event->pid = process->pid;
    event->parent = process->parent;
    if (!mapping_event_classify(event) || process_try_map(tasks, process, event, offset) >= 0)
        return;
    /* What this replaced would go on giving its names. */
    maps_unref(TAKE_PTR(process->maps));
    tasks->short_of_memory = true;
    warnings_add(tasks->warnings, "mappingsOverQuota",
                 "There was no room to follow what a process mapped, so some frames are unknown. "
                 "Release samples, or have the quota on stored bytes raised.");
}

bool tasks_vouch(const struct tasks *tasks, int32_t pid, int32_t tid) {
    const struct target *target = tasks->target;
    struct proc_status status;

    return proc_read_status(tid, &status) >= 0 && status.pid == pid &&
           may_access_task(target->creds, tid, target->any_process, NULL) >= 0;
}

/* The thread's maps are read rather than the process's, whose first thread may have exited. */
static void process_load(struct tasks *tasks, struct task *task) {
    CLEANUP(buffer_deinit) struct buffer text_buffer = {0};
    struct mapping_event event = {.time = clock_now_ns()};
    struct process *process = task->process;
    bool read = tasks_can_ask_proc(tasks, task->tid) &&
                proc_read(task->tid, PROC_MAPS, MAPS_BYTES_MAX, &text_buffer) >= 0 &&
                text_buffer.size && tasks_vouch(tasks, process->pid, task->tid);
    uint64_t offset;

    task->gave_no_maps = process->lacks_maps = !read;
    if (!read && process->era > tasks->era)
        return;

    /* Held meanwhile, so that the files which are still mapped keep their modules. */
    struct maps *old = TAKE_PTR(process->maps);

    process_drop_image(process);
    process->era = tasks->era + 1;
    for (char *text = (char *)text_buffer.data;
         read && mapping_event_parse(&text, &event, &offset);)
        process_map(tasks, process, &event, offset);
    maps_unref(old);
}

void task_end_wait(struct task *task) {
    if (task->wait)
        maps_unref(TAKE_PTR(task->wait)->maps);
}

static void task_free(struct tasks *tasks, struct task *task) {
    if (tasks->recent == task)
        tasks->recent = NULL;
    task_end_wait(task);
    charge_force(&tasks->charge, tasks->charge.amount - sizeof(*task) - task->wait_memory.capacity);
    buffer_deinit(&task->wait_memory);
    task->process->task_count--;
    process_release(tasks, task->process);
    free(task);
}

static void task_rename(struct task *task, const char *comm) {
    memset(task->identity.comm, 0, COMM_BYTES);
    memcpy(task->identity.comm, comm, MIN(strlen(comm), COMM_BYTES - 1));
}

/* Takes the place of any earlier task with this tid. Frees an unused process if it fails. */
static struct task *task_new(struct tasks *tasks, struct process *process, int32_t tid) {
    struct task *old = tasks_find(tasks, tid);
    struct task *task = process ? malloc(sizeof(*task)) : NULL;

    if (!task || table_put(&tasks->by_tid, (uint32_t)tid, (uintptr_t)task) < 0) {
        free(task);
        if (process)
            process_release(tasks, process);
        return NULL;
    }
    *task = (struct task){
        .tid = tid,
        .process = process,
        .identity.pid = process->visible_pid,
        .identity.tid = tid == process->pid ? process->visible_pid : tasks_export(tasks, tid),
    };
    process->task_count++;
    charge_force(&tasks->charge, tasks->charge.amount + sizeof(*task));
    if (old)
        task_free(tasks, old);
    return task;
}

static void task_load(struct tasks *tasks, struct task *task) {
    const struct task *leader = tasks_find(tasks, task->process->pid);
    struct proc_stat stat;

    task->era = tasks->era + 1;
    if (tasks_can_ask_proc(tasks, task->tid) && proc_read_stat(task->tid, &stat) >= 0 &&
        tasks_vouch(tasks, task->process->pid, task->tid))
        task_rename(task, stat.comm);
    else if (task->identity.comm[0])
        return;
    else if (leader && leader != task)
        task_rename(task, leader->identity.comm);
    else
        task_rename(task, task->tid ? "[unknown]" : "swapper");
}

/* The task, without a look at its name or mappings. */
static struct task *tasks_enter(struct tasks *tasks, int32_t pid, int32_t tid) {
    struct task *task = tasks_find(tasks, tid);

    if (task && task->process->pid == pid)
        return task;

    struct process *process = table_pointer(table_get(&tasks->by_pid, (uint32_t)pid));

    return task_new(tasks, process ? process : process_new(tasks, pid), tid);
}

struct task *tasks_look_up(struct tasks *tasks, int32_t pid, int32_t tid) {
    struct task *task = tasks_enter(tasks, pid, tid);

    if (task && task->era <= tasks->era)
        task_load(tasks, task);
    if (task &&
        (task->process->era <= tasks->era || (task->process->lacks_maps && !task->gave_no_maps)))
        process_load(tasks, task);
    tasks->recent = task;
    return task;
}

static void tasks_fork(struct tasks *tasks, const struct record_sideband *record) {
    const struct task *parent = tasks_get(tasks, record->parent.pid, record->parent.tid);
    struct process *process = parent ? parent->process : NULL;

    if (!parent || record->tid == parent->tid)
        return;
    if (record->pid != process->pid && (process = process_new(tasks, record->pid))) {
        process->parent = parent->process->pid;
        process->era = parent->process->era;
        process->maps = maps_ref(parent->process->maps);
        process->withheld = parent->process->withheld;
    }

    struct task *task = task_new(tasks, process, record->tid);

    if (task) {
        task_rename(task, parent->identity.comm);
        task->era = parent->era;
    }
}

static void tasks_rename(struct tasks *tasks, const struct record_sideband *record, bool exec) {
    struct task *task = tasks_enter(tasks, record->pid, record->tid);

    if (!task)
        return;
    task_rename(task, record->text);
    task->era = tasks->era + 1;
    if (!exec)
        return;

    struct process *process = task->process;
    struct maps *before = TAKE_PTR(process->maps);

    process_drop_image(process);
    process->maps_before_exec = before;
    process->exec_time = record->time;
    process->lacks_maps = false;
    process->era = tasks->era + 1;
    /* A thread that calls exec takes over the tid of the first, whose exit has been reported. */
    task->exited_at = 0;
}

static void tasks_exit(struct tasks *tasks, struct task *task) {
    if (task && !task->exited_at && array_push(&tasks->exited, task->tid) >= 0)
        task->exited_at = clock_now_ns();
}

static void tasks_map(struct tasks *tasks, const struct record_sideband *record) {
    struct task *task = tasks_get(tasks, record->pid, record->tid);
    struct mapping_event event = {
        .time = record->time,
        .start = record->map.start,
        .end = record->map.start + record->map.length,
        .major = record->map.major,
        .minor = record->map.minor,
        .inode = record->map.inode,
        .inode_generation = record->map.inode_generation,
        .path = record->text,
    };

    if (task)
        process_map(tasks, task->process, &event, record->map.offset);
}

void tasks_apply(struct tasks *tasks, const struct perf_event_header *header,
                 const struct record_sideband *record) {
    if (header->type == PERF_RECORD_FORK)
        tasks_fork(tasks, record);
    else if (header->type == PERF_RECORD_EXIT)
        tasks_exit(tasks, tasks_find(tasks, record->tid));
    else if (header->type == PERF_RECORD_COMM)
        tasks_rename(tasks, record, header->misc & PERF_RECORD_MISC_COMM_EXEC);
    else if (!(header->misc & PERF_RECORD_MISC_MMAP_DATA))
        tasks_map(tasks, record);
}

void tasks_distrust(struct tasks *tasks) {
    tasks->era++;
    tasks->recent = NULL;
}

/* Finds the exits that went unreported. Its cost is spread over the growth that sets it off. */
static void tasks_audit(struct tasks *tasks) {
    struct proc_stat stat;

    if (tasks->by_tid.count <= 2 * tasks->living_at_audit + tasks->exited.count + AUDIT_FLOOR)
        return;
    tasks->living_at_audit = 0;
    TABLE_FOREACH (slot, &tasks->by_tid) {
        struct task *task = table_pointer(slot->value);

        if (!task->exited_at && tasks_can_ask_proc(tasks, task->tid) &&
            proc_read_stat(task->tid, &stat) == -ESRCH)
            tasks_exit(tasks, task);
        tasks->living_at_audit += !task->exited_at;
    }
}

void tasks_sweep(struct tasks *tasks, uint64_t now) {
    size_t kept = 0;

    ARRAY_FOREACH (tid, &tasks->exited) {
        struct task *task = tasks_find(tasks, *tid);

        if (!task || !task->exited_at)
            continue;
        if (task->exited_at + EXITED_KEPT_NS > now) {
            tasks->exited.items[kept++] = *tid;
        } else {
            table_remove(&tasks->by_tid, (uint32_t)*tid, 0);
            task_free(tasks, task);
        }
    }
    tasks->exited.count = kept;
    tasks_audit(tasks);
    if (tasks->short_of_memory &&
        quota_room(tasks->charge.quota) > 2 * store_headroom(tasks->charge.quota)) {
        tasks->short_of_memory = false;
        tasks_distrust(tasks);
    }
}

void tasks_check(struct tasks *tasks, struct task *task) {
    const struct client_creds *creds = tasks->target->creds;
    struct process *process = task->process;
    bool any_process = tasks->target->any_process;

    process->checked_in_round = tasks->round;
    if (!creds || (any_process && !creds->confined))
        return;

    int r =
        any_process || !client_still_owns(creds, process->pid)
            ? may_access_task(creds, task->tid > 0 ? task->tid : process->pid, any_process, NULL)
            : 0;

    /* A process that is gone keeps the standing that it last had. */
    if (r != -ESRCH)
        process->withheld = r < 0;
    if (process->withheld)
        warnings_add(tasks->warnings, "withheld",
                     "Samples of a process that you may no longer inspect were withheld, and are "
                     "counted as dropped: it changed its ids, or made itself non-dumpable.");
}

void tasks_deinit(struct tasks *tasks) {
    TABLE_FOREACH (slot, &tasks->by_tid)
        task_free(tasks, table_pointer(slot->value));
    table_deinit(&tasks->by_tid);
    table_deinit(&tasks->by_pid);
    array_deinit(&tasks->exited);
    charge_deinit(&tasks->charge);
}
