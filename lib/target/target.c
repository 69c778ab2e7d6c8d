#include "lib/target/target.h"

#include "lib/proc/proc.h"
#include "lib/target/event_spec.h"

#include <string.h>

void target_deinit(struct target *target) {
    ARRAY_FOREACH (cgroup, &target->cgroups) {
        free(cgroup->name);
        closep(&cgroup->fd);
    }
    array_deinit(&target->cgroups);
    array_deinit(&target->tasks);
}

static int task_identify(const struct target *target, int32_t number, bool thread,
                         struct target_task *task, struct error *error) {
    int32_t tid = pid_from_client(target->creds, number);
    struct proc_status status;
    struct proc_stat stat;

    if (tid < 0)
        return tid;

    int r = proc_read_stat(tid, &stat);
    if (r == -EACCES)
        return may_access_task(target->creds, tid, target->any_process, error) ?: r;
    if (r < 0)
        return r;
    r = may_access_task(target->creds, tid, target->any_process, error);
    if (r < 0)
        return r;
    r = proc_read_status(tid, &status);
    if (r < 0)
        return r;
    if (!thread && status.pid != tid)
        return error_set(
            error, ERROR_NO_SUCH_PROCESS, "Name the process, or give the number as a thread id.",
            "%d is a thread of process %d.", number, pid_to_client(target->creds, status.pid));
    *task = (struct target_task){status.pid, thread ? tid : 0, stat.start_time};
    return 0;
}

static bool has_task(const struct target *target, const struct target_task *wanted) {
    ARRAY_FOREACH (task, &target->tasks)
        if (task->pid == wanted->pid && task->tid == wanted->tid &&
            task->start_time == wanted->start_time)
            return true;
    return false;
}

int target_add_task(struct target *target, int32_t number, bool thread, struct error *error) {
    const char *noun = thread ? "thread" : "process";
    struct target_task task = {0};

    if (number <= 0)
        return error_set(error, ERROR_NO_SUCH_PROCESS, NO_SUCH_PROCESS_REMEDY,
                         "%d cannot be the number of a %s.", number, noun);

    int r = task_identify(target, number, thread, &task, error);

    if (r == -ESRCH && error->kind == ERROR_NONE)
        return error_set(error, ERROR_NO_SUCH_PROCESS, NO_SUCH_PROCESS_REMEDY, "There is no %s %d.",
                         noun, number);
    if (r < 0)
        return r;
    return has_task(target, &task) ? 0 : array_push(&target->tasks, task);
}

bool target_same(const struct target *a, const struct target *b) {
    if (a->kind != b->kind || a->tasks.count != b->tasks.count ||
        a->cgroups.count != b->cgroups.count)
        return false;
    ARRAY_FOREACH (task, &a->tasks)
        if (!has_task(b, task))
            return false;
    for (size_t i = 0; i < a->cgroups.count; i++)
        if (a->cgroups.items[i].inode != b->cgroups.items[i].inode)
            return false;
    return true;
}

void target_save(const struct target *target, struct snapshot *out) {
    CLEANUP(buffer_deinit) struct buffer cpus = {0};

    cpus_format(&target->cpus, &cpus);
    buffer_string(&out->bytes, buffer_cstring(&cpus));
    out->bytes.failed |= cpus.failed;
    buffer_varint(&out->bytes, target->kind);
    buffer_varint(&out->bytes, target->cpus_given);
    buffer_varint(&out->bytes, target->any_process);
    buffer_varint(&out->bytes, target->awaits_exec);
    buffer_varint(&out->bytes, target->tasks.count);
    ARRAY_FOREACH (task, &target->tasks) {
        buffer_varint(&out->bytes, (uint32_t)task->pid);
        buffer_varint(&out->bytes, (uint32_t)task->tid);
        buffer_varint(&out->bytes, task->start_time);
    }
    buffer_varint(&out->bytes, target->cgroups.count);
    ARRAY_FOREACH (cgroup, &target->cgroups) {
        buffer_string(&out->bytes, cgroup->name);
        buffer_varint(&out->bytes, cgroup->inode);
        snapshot_put_fd(out, cgroup->fd);
    }
}

int target_restore(struct target *target, struct snapshot_reader *in) {
    struct cursor *bytes = &in->bytes;

    if (cpus_parse(cursor_string(bytes) ?: "?", &target->cpus) < 0)
        return -EBADMSG;
    target->kind = (enum target_kind)cursor_varint(bytes);
    target->cpus_given = cursor_varint(bytes);
    target->any_process = cursor_varint(bytes);
    target->awaits_exec = cursor_varint(bytes);
    for (uint64_t left = cursor_varint(bytes); left && !bytes->failed; left--) {
        struct target_task task;

        task.pid = (int32_t)cursor_varint(bytes);
        task.tid = (int32_t)cursor_varint(bytes);
        task.start_time = cursor_varint(bytes);
        if (array_push(&target->tasks, task) < 0)
            return -ENOMEM;
    }
    for (uint64_t left = cursor_varint(bytes); left && !bytes->failed; left--) {
        struct target_cgroup *cgroup =
            array_add(&target->cgroups, (struct target_cgroup){.fd = -1});

        if (!cgroup)
            return -ENOMEM;
        cgroup->name = strdup(cursor_string(bytes) ?: "");
        cgroup->inode = cursor_varint(bytes);
        cgroup->fd = snapshot_take_fd(in);
        if (!cgroup->name)
            return -ENOMEM;
    }
    in->cgroup_count = target->cgroups.count;
    return bytes->failed ? -EBADMSG : 0;
}

int target_try(const struct target *target, const struct perf_event_attr *attr, int cpu) {
    return privileged_perf_try(attr, target->kind == TARGET_TASKS, cpu,
                               target->kind == TARGET_CGROUPS ? target->cgroups.items[0].fd : -1);
}

bool target_takes_group(const struct target *target, const struct event_spec *specs, size_t count) {
    const struct target_task *task = target->kind == TARGET_TASKS ? target->tasks.items : NULL;
    struct event_spec idle[PERF_GROUP_MAX];
    int fds[PERF_GROUP_MAX];

    for (size_t i = 0; i < count; i++) {
        idle[i] = specs[i];
        idle[i].attr.disabled = i == 0; /* Arm's driver takes no account of a disabled member. */
        idle[i].attr.enable_on_exec = idle[i].attr.inherit_stat = 0;
        idle[i].own_thread_only = true;
        idle[i].filter = NULL;
    }

    int r = event_specs_open(idle, count, task ? task->tid ?: task->pid : -1,
                             target->cgroups.count ? target->cgroups.items[0].fd : -1, fds, NULL);

    event_specs_close(fds, count);
    return r != -EOPNOTSUPP;
}
