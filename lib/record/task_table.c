#include "lib/record/task_table.h"

#include "lib/base/clock.h"
#include "lib/proc/proc.h"

/* A thread runs on for a moment after its EXIT record, and SPE data comes later still. */
#define EXITED_KEPT_NS NS_PER_S
#define MAPS_BYTES_MAX (64 * MIB)
#define EXIT_SCAN_FLOOR 256

static _Atomic uint64_t latest_image;

void task_table_init(struct task_table *tasks, const struct sampler_config *config) {
    *tasks = (struct task_table){
        .target = config->target,
        .resolver = config->resolver,
        .warnings = config->warnings,
        .charge.quota = config->quotas->stored_bytes,
    };
}

static bool can_read_proc(const struct task_table *tasks, int32_t pid) {
    return tasks->target->creds && pid > 0;
}

static int32_t client_tid(const struct task_table *tasks, int32_t tid) {
    return can_read_proc(tasks, tid) ? pid_to_client(tasks->target->creds, tid) : MAX(tid, 0);
}

static void process_drop_maps(struct sampled_process *process) {
    maps_unref(TAKE_PTR(process->maps));
    maps_unref(TAKE_PTR(process->maps_before_exec));
    if (process->jit)
        dso_unref(TAKE_PTR(process->jit));
    process->exec_time = 0;
    process->image = ++latest_image;
}

static void process_release(struct task_table *tasks, struct sampled_process *process) {
    if (process->task_count)
        return;
    table_remove(&tasks->by_pid, (uint32_t)process->pid, (uintptr_t)process);
    process_drop_maps(process);
    charge_force(&tasks->charge, tasks->charge.amount - sizeof(*process));
    free(process);
}

/* Takes the place of any earlier process with this pid. */
static struct sampled_process *process_new(struct task_table *tasks, int32_t pid) {
    struct sampled_process *process = malloc(sizeof(*process));

    if (!process || table_put(&tasks->by_pid, (uint32_t)pid, (uintptr_t)process) < 0) {
        free(process);
        return NULL;
    }
    *process = (struct sampled_process){
        .pid = pid, .client_pid = client_tid(tasks, pid), .image = ++latest_image};
    charge_force(&tasks->charge, tasks->charge.amount + sizeof(*process));
    return process;
}

static int process_try_map(struct task_table *tasks, struct sampled_process *process,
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
        if (mapping_event_is_dump(event))
            resolver_map_dump(tasks->resolver, mapping.dso, event);
    } else if (event->kind == DSO_VDSO) {
        mapping.offset = 0;
    }
    r = maps_insert(&process->maps, &mapping, tasks->charge.quota);
    dso_unref(mapping.dso);
    return r;
}

static void process_map(struct task_table *tasks, struct sampled_process *process,
                        struct mapping_event *event, uint64_t offset) {
    event->pid = process->pid;
    event->parent = process->parent;
    if (!mapping_event_classify(event) || process_try_map(tasks, process, event, offset) >= 0)
        return;
    /* Otherwise samples would get the names of the mapping that this one replaced. */
    maps_unref(TAKE_PTR(process->maps));
    tasks->short_of_memory = true;
    warnings_add(tasks->warnings, "mappingsOverQuota",
                 "There was no room to follow what a process mapped, so some frames are unknown. "
                 "Release samples, or have the quota on stored bytes raised.");
}

bool task_table_recheck(const struct task_table *tasks, int32_t pid, int32_t tid) {
    const struct target *target = tasks->target;
    struct proc_status status;

    return proc_read_status(tid, &status) >= 0 && status.pid == pid &&
           may_access_task(target->creds, tid, target->any_process, NULL) >= 0;
}

/* The thread's maps are read rather than the process's, whose leader may have exited. */
static void process_load(struct task_table *tasks, struct sampled_task *task) {
    CLEANUP(buffer_deinit) struct buffer file = {0};
    struct mapping_event event = {.time = clock_now_ns()};
    struct sampled_process *process = task->process;
    bool read = can_read_proc(tasks, task->tid) &&
                proc_read(task->tid, PROC_MAPS, MAPS_BYTES_MAX, &file) >= 0 && file.size &&
                task_table_recheck(tasks, process->pid, task->tid);
    uint64_t offset;

    task->maps_unreadable = process->lacks_maps = !read;
    if (!read && process->generation > tasks->generation)
        return;

    /* Held meanwhile, so that the files which are still mapped keep their DSOs. */
    struct maps *old = TAKE_PTR(process->maps);

    process_drop_maps(process);
    process->generation = tasks->generation + 1;
    for (struct maps_parser parser = {.text = (char *)file.data};
         read && mapping_event_parse(&parser, &event, &offset);) {
        event.tid = task->tid;
        process_map(tasks, process, &event, offset);
    }
    maps_unref(old);
}

void task_end_wait(struct sampled_task *task) {
    if (task->wait)
        maps_unref(TAKE_PTR(task->wait)->maps);
}

static void task_free(struct task_table *tasks, struct sampled_task *task) {
    if (tasks->recent == task)
        tasks->recent = NULL;
    task_end_wait(task);
    charge_force(&tasks->charge, tasks->charge.amount - sizeof(*task) - task->wait_memory.capacity);
    buffer_deinit(&task->wait_memory);
    task->process->task_count--;
    process_release(tasks, task->process);
    free(task);
}

static void task_set_comm(struct sampled_task *task, const char *comm) {
    memset(task->identity.comm, 0, COMM_BYTES);
    memcpy(task->identity.comm, comm, MIN(strlen(comm), COMM_BYTES - 1));
}

/* Takes the place of any earlier task with this tid. Frees an unused process if it fails. */
static struct sampled_task *task_new(struct task_table *tasks, struct sampled_process *process,
                                     int32_t tid) {
    struct sampled_task *old = task_table_find(tasks, tid);
    struct sampled_task *task = process ? malloc(sizeof(*task)) : NULL;

    if (!task || table_put(&tasks->by_tid, (uint32_t)tid, (uintptr_t)task) < 0) {
        free(task);
        if (process)
            process_release(tasks, process);
        return NULL;
    }
    *task = (struct sampled_task){
        .tid = tid,
        .process = process,
        .identity.pid = process->client_pid,
        .identity.tid = tid == process->pid ? process->client_pid : client_tid(tasks, tid),
    };
    process->task_count++;
    charge_force(&tasks->charge, tasks->charge.amount + sizeof(*task));
    if (old)
        task_free(tasks, old);
    return task;
}

static void task_load(struct task_table *tasks, struct sampled_task *task) {
    const struct sampled_task *leader = task_table_find(tasks, task->process->pid);
    struct proc_stat stat;

    task->generation = tasks->generation + 1;
    if (can_read_proc(tasks, task->tid) && proc_read_stat(task->tid, &stat) >= 0 &&
        task_table_recheck(tasks, task->process->pid, task->tid))
        task_set_comm(task, stat.comm);
    else if (task->identity.comm[0])
        return;
    else if (leader && leader != task)
        task_set_comm(task, leader->identity.comm);
    else
        task_set_comm(task, task->tid ? "[unknown]" : "swapper");
}

/* Finds or adds the task, without loading its comm or maps. */
static struct sampled_task *task_table_intern(struct task_table *tasks, int32_t pid, int32_t tid) {
    struct sampled_task *task = task_table_find(tasks, tid);

    if (task && task->process->pid == pid)
        return task;

    struct sampled_process *process = table_pointer(table_get(&tasks->by_pid, (uint32_t)pid));

    return task_new(tasks, process ? process : process_new(tasks, pid), tid);
}

struct sampled_task *task_table_lookup(struct task_table *tasks, int32_t pid, int32_t tid) {
    struct sampled_task *task = task_table_intern(tasks, pid, tid);

    if (task && task->generation <= tasks->generation)
        task_load(tasks, task);
    if (task && task_needs_maps(tasks, task))
        process_load(tasks, task);
    tasks->recent = task;
    return task;
}

static void apply_fork(struct task_table *tasks, const struct record_sideband *record) {
    const struct sampled_task *parent =
        task_table_get(tasks, record->parent.pid, record->parent.tid);
    struct sampled_process *process = parent ? parent->process : NULL;

    if (!parent || record->tid == parent->tid)
        return;
    if (record->pid != process->pid && (process = process_new(tasks, record->pid))) {
        process->parent = parent->process->pid;
        process->generation = parent->process->generation;
        process->maps = maps_ref(parent->process->maps);
        process->denied = parent->process->denied;
    }

    struct sampled_task *task = task_new(tasks, process, record->tid);

    if (task) {
        task_set_comm(task, parent->identity.comm);
        task->generation = parent->generation;
    }
}

static void apply_comm(struct task_table *tasks, const struct record_sideband *record, bool exec) {
    struct sampled_task *task = task_table_intern(tasks, record->pid, record->tid);

    if (!task)
        return;
    task_set_comm(task, record->text);
    task->generation = tasks->generation + 1;
    if (!exec)
        return;

    struct sampled_process *process = task->process;
    struct maps *before = TAKE_PTR(process->maps);

    process_drop_maps(process);
    process->maps_before_exec = before;
    process->exec_time = record->time;
    process->lacks_maps = false;
    process->generation = tasks->generation + 1;
    /* A thread that calls exec takes over the tid of the leader, whose exit has been reported. */
    task->exited_at = 0;
}

static void apply_exit(struct task_table *tasks, struct sampled_task *task) {
    if (task && !task->exited_at && array_push(&tasks->exited, task->tid) >= 0)
        task->exited_at = clock_now_ns();
}

/*
 * Whether anonymous code in the place of a file's is that code, moved to huge pages. No record says
 * when a library is unmapped, so only of the program, which is lowest, is that known without /proc.
 */
static bool is_moved_text(const struct task_table *tasks, const struct sampled_task *task,
                          struct mapping_event event) {
    const struct maps *maps = task->process->maps;
    const struct mapping *old = maps_find(maps, event.start);
    CLEANUP(buffer_deinit) struct buffer file = {0};
    uint64_t start = event.start, offset;

    if (!old || old->dso->kind != DSO_FILE || old->end < event.end ||
        !mapping_event_classify(&event) || event.kind != DSO_JIT)
        return false;
    if (old == maps->mappings.items)
        return true;
    if (!can_read_proc(tasks, task->tid) ||
        proc_read(task->tid, PROC_MAPS, MAPS_BYTES_MAX, &file) < 0)
        return false;
    for (struct maps_parser parser = {.text = (char *)file.data};
         mapping_event_parse(&parser, &event, &offset);)
        if (event.start <= start && start < event.end)
            return event.start - offset == old->start - old->offset &&
                   strcmp(event.path, old->dso->path) == 0;
    return false;
}

static void apply_mmap(struct task_table *tasks, const struct record_sideband *record) {
    struct sampled_task *task = task_table_get(tasks, record->pid, record->tid);
    struct mapping_event event = {
        .tid = record->tid,
        .time = record->time,
        .start = record->map.start,
        .end = record->map.start + record->map.length,
        .major = record->map.major,
        .minor = record->map.minor,
        .inode = record->map.inode,
        .inode_generation = record->map.inode_generation,
        .path = record->text,
    };

    if (task && !is_moved_text(tasks, task, event))
        process_map(tasks, task->process, &event, record->map.offset);
}

void task_table_apply(struct task_table *tasks, const struct perf_event_header *header,
                      const struct record_sideband *record) {
    if (header->type == PERF_RECORD_FORK)
        apply_fork(tasks, record);
    else if (header->type == PERF_RECORD_EXIT)
        apply_exit(tasks, task_table_find(tasks, record->tid));
    else if (header->type == PERF_RECORD_COMM)
        apply_comm(tasks, record, header->misc & PERF_RECORD_MISC_COMM_EXEC);
    else if (!(header->misc & PERF_RECORD_MISC_MMAP_DATA))
        apply_mmap(tasks, record);
}

void task_table_invalidate(struct task_table *tasks) {
    tasks->generation++;
    tasks->recent = NULL;
}

/* Finds the exits that went unreported. Runs when the table has doubled, to amortize its cost. */
static void find_missed_exits(struct task_table *tasks) {
    struct proc_stat stat;

    if (tasks->by_tid.count <= 2 * tasks->living_at_scan + tasks->exited.count + EXIT_SCAN_FLOOR)
        return;
    tasks->living_at_scan = 0;
    TABLE_FOREACH (slot, &tasks->by_tid) {
        struct sampled_task *task = table_pointer(slot->value);

        if (!task->exited_at && can_read_proc(tasks, task->tid) &&
            proc_read_stat(task->tid, &stat) == -ESRCH)
            apply_exit(tasks, task);
        tasks->living_at_scan += !task->exited_at;
    }
}

void task_table_sweep(struct task_table *tasks, uint64_t now) {
    size_t kept = 0;

    ARRAY_FOREACH (tid, &tasks->exited) {
        struct sampled_task *task = task_table_find(tasks, *tid);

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
    find_missed_exits(tasks);
    if (tasks->short_of_memory &&
        quota_room(tasks->charge.quota) > 2 * store_headroom(tasks->charge.quota)) {
        tasks->short_of_memory = false;
        task_table_invalidate(tasks);
    }
}

void task_table_check_access(struct task_table *tasks, struct sampled_task *task) {
    const struct client_creds *creds = tasks->target->creds;
    struct sampled_process *process = task->process;
    bool any_process = tasks->target->any_process;

    process->checked_in_round = tasks->round;
    if (!creds || (any_process && !creds->confined))
        return;

    int r =
        any_process || !client_still_owns(creds, process->pid)
            ? may_access_task(creds, task->tid > 0 ? task->tid : process->pid, any_process, NULL)
            : 0;

    /* A process that is gone keeps the result of its last check. */
    if (r != -ESRCH)
        process->denied = r < 0;
    if (process->denied)
        warnings_add(tasks->warnings, "withheld",
                     "Samples of a process that you may no longer inspect were withheld, and are "
                     "counted as dropped: it changed its ids, or made itself non-dumpable.");
}

void task_table_deinit(struct task_table *tasks) {
    TABLE_FOREACH (slot, &tasks->by_tid)
        task_free(tasks, table_pointer(slot->value));
    table_deinit(&tasks->by_tid);
    table_deinit(&tasks->by_pid);
    array_deinit(&tasks->exited);
    charge_deinit(&tasks->charge);
}
