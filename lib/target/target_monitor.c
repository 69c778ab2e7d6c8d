#include "lib/target/target_monitor.h"

#include "lib/proc/proc.h"
#include "lib/target/attach.h"

#include <linux/capability.h>
#include <sys/epoll.h>
#include <sys/stat.h>

static uint64_t credentials_hash(const struct proc_status *status, uint64_t capabilities) {
    const uint64_t parts[] = {status->uids[1], status->gids[1], capabilities};

    return snapshot_v1_hash(parts, COUNT_OF(parts));
}

static int target_monitor_watch(struct target_monitor *monitor, int fd) {
    return epoll_ctl(monitor->fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLHUP}) < 0
               ? negative_errno()
               : 0;
}

/* Closing is not enough: a copy of the fd in the service manager's store would keep it watched. */
static void target_monitor_unwatch(struct target_monitor *monitor, int fd) {
    epoll_ctl(monitor->fd, EPOLL_CTL_DEL, fd, NULL);
}

static int last_tree_exit_fd(const struct target_monitor *monitor) {
    return monitor->tree_exit_events.points.items[monitor->tree_exit_events.points.count - 1]
        .fds[0];
}

static int target_monitor_watch_tree_exit(struct target_monitor *monitor) {
    if (!monitor->tree_exit_events.points.count)
        return 0;

    /* One page, and no way to go on without it, so it is not refused for a quota. */
    int r = ring_init(&monitor->tree_exit_ring, last_tree_exit_fd(monitor), 0, NULL, NULL);

    return r < 0 ? r : target_monitor_watch(monitor, last_tree_exit_fd(monitor));
}

static int target_monitor_add_process(struct target_monitor *monitor,
                                      const struct attach_point *point, struct error *error) {
    struct target_process process = {
        .pid = point->pid, .tid = point->tid, .exit_event = TASK_EXIT_EVENT_NONE};
    struct proc_status status;
    struct proc_stat stat = {0};

    for (size_t i = monitor->processes.count; i-- > 0;)
        if (monitor->processes.items[i].pid == point->pid)
            return 0;
    if (array_reserve(&monitor->processes, 1) < 0)
        return -ENOMEM;

    int r = charge_set(&monitor->fd_charge, monitor->processes.count + 2, error);

    if (r < 0)
        return r;
    r = proc_read_stat(point->pid, &stat);
    if (r < 0)
        return r;
    r = proc_read_status(point->tid, &status);
    if (r < 0)
        return r;
    r = task_exit_event_init(&process.exit_event, point->tid, monitor->quotas, error);
    if (r < 0)
        return r;
    process.start_time = stat.start_time;
    process.credentials = credentials_hash(&status, status.capabilities);
    process.ids = credentials_hash(&status, 0);
    process.sets_ids = status.capabilities & (1U << CAP_SETUID | 1U << CAP_SETGID);
    monitor->processes.items[monitor->processes.count++] = process;
    return target_monitor_watch(monitor, process.exit_event.fd);
}

static int target_monitor_begin(struct target_monitor *monitor, const struct quotas *quotas) {
    monitor->quotas = quotas;
    monitor->fd_charge.quota = quotas->fds;
    monitor->fd = epoll_create1(EPOLL_CLOEXEC);
    return monitor->fd < 0 ? negative_errno() : 0;
}

int target_monitor_init(struct target_monitor *monitor, const struct target *target,
                        const struct quotas *quotas, struct error *error) {
    /* An inherited event can be mapped only if it is bound to a CPU; any CPU will do. */
    struct event_spec tree_exit = {.attr = dummy_attr(), .cpu = cpus_next(&target->cpus, 0)};
    int r = target_monitor_begin(monitor, quotas);

    if (r < 0)
        return r;
    tree_exit.attr.disabled = 1;
    r = evlist_attach(&monitor->tree_exit_events, target, &tree_exit, 1, quotas, NULL, error);
    if (r < 0)
        return r;
    ARRAY_FOREACH (point, &monitor->tree_exit_events.points) {
        r = target_monitor_add_process(monitor, point, error);
        if (r < 0 && r != -ESRCH)
            return r;
    }
    return target_monitor_watch_tree_exit(monitor);
}

void target_monitor_end(struct target_monitor *monitor) {
    ring_deinit(&monitor->tree_exit_ring);
    evlist_deinit(&monitor->tree_exit_events);
    ARRAY_FOREACH (process, &monitor->processes)
        task_exit_event_deinit(&process->exit_event);
    array_deinit(&monitor->processes);
    charge_force(&monitor->fd_charge, monitor->fd >= 0);
}

void target_monitor_deinit(struct target_monitor *monitor) {
    closep(&monitor->fd);
    target_monitor_end(monitor);
}

static bool process_read_status(const struct target_process *process, struct proc_status *status) {
    struct proc_stat stat = {0};

    return proc_read_stat(process->pid, &stat) == 0 && stat.start_time == process->start_time &&
           proc_read_status(process->pid, status) == 0;
}

static bool is_in_other_user_namespace(int32_t pid, const struct client_creds *creds) {
    CLEANUP(closep) int fd = proc_open(pid, PROC_USER_NAMESPACE);
    struct stat info;

    return fd >= 0 && fstat(fd, &info) == 0 &&
           (info.st_dev != creds->user_namespace.device ||
            info.st_ino != creds->user_namespace.inode);
}

/*
 * Whether a zombie has credentials that only a privileged exec can have given it. Giving up root,
 * dropping capabilities and entering a user namespace all change them, and detach nothing.
 */
static bool process_gained_privilege(const struct target_process *process,
                                     const struct proc_status *status,
                                     const struct client_creds *creds) {
    if (credentials_hash(status, status->capabilities) == process->credentials)
        return false;
    if (credentials_hash(status, 0) != process->ids)
        return !process->sets_ids || status->uids[0] != status->uids[1] ||
               status->gids[0] != status->gids[1];
    return status->capabilities && !process->sets_ids &&
           !is_in_other_user_namespace(process->pid, creds);
}

/* For a process whose exit event has polled POLLHUP. */
static bool process_was_detached(const struct target_process *process,
                                 const struct client_creds *creds) {
    struct proc_status status;
    struct proc_stat thread;

    /* With hidepid, one that is no longer the client's cannot be read. */
    if (!process_read_status(process, &status))
        return proc_read_stat(process->pid, &thread) == -EACCES;
    /* A thread that lives on without its events has execed; in a zombie, only the ids tell. */
    return process_gained_privilege(process, &status, creds) ||
           (proc_read_stat(process->tid, &thread) == 0 && !thread.exiting && status.has_memory &&
            status.file_owner != status.uids[1]);
}

/* Moves the exit event to another thread of the process. False if it has none left. */
static bool process_move_exit_event(struct target_monitor *monitor,
                                    struct target_process *process) {
    CLEANUP(array_cleanup) struct pid_list tids = {0};
    struct proc_status status;

    if (!process_read_status(process, &status) || proc_list_threads(process->pid, &tids) < 0)
        return false;
    ARRAY_FOREACH (tid, &tids) {
        if (task_exit_event_init(&process->exit_event, *tid, monitor->quotas, NULL) < 0)
            continue;
        process->tid = *tid;
        (void)target_monitor_watch(monitor, process->exit_event.fd);
        return true;
    }
    return false;
}

static void target_monitor_update_processes(struct target_monitor *monitor,
                                            const struct client_creds *creds) {
    for (size_t i = monitor->processes.count; i-- > 0;) {
        struct target_process *process = &monitor->processes.items[i];

        if (!event_has_pollhup(process->exit_event.fd))
            continue;

        bool detached = process_was_detached(process, creds);

        target_monitor_unwatch(monitor, process->exit_event.fd);
        task_exit_event_deinit(&process->exit_event);
        monitor->detached |= detached;
        if (detached || !process_move_exit_event(monitor, process))
            array_swap_remove(&monitor->processes, i);
    }
}

bool target_monitor_update(struct target_monitor *monitor, const struct client_creds *creds) {
    target_monitor_update_processes(monitor, creds);
    while (monitor->tree_exit_events.points.count) {
        /* An unmapped event always polls POLLHUP; better to wait on than to end early. */
        if (!monitor->tree_exit_ring.page && target_monitor_watch_tree_exit(monitor) < 0)
            return true;
        if (!event_has_pollhup(last_tree_exit_fd(monitor)))
            return true;
        target_monitor_unwatch(monitor, last_tree_exit_fd(monitor));
        ring_deinit(&monitor->tree_exit_ring);
        evlist_drop_point(&monitor->tree_exit_events, monitor->tree_exit_events.points.count - 1);
    }
    /* Both kinds of event get POLLHUP at exit; poll again to close the race. */
    target_monitor_update_processes(monitor, creds);
    return !monitor->tree_exit_events.attach_complete && monitor->processes.count;
}

bool target_monitor_check_quickly(const struct target_monitor *monitor,
                                  const struct client_creds *creds) {
    ARRAY_FOREACH (process, &monitor->processes)
        if (!client_still_owns(creds, process->tid))
            return false;
    return true;
}

int target_monitor_check(struct target_monitor *monitor, const struct client_creds *creds,
                         struct error *error) {
    ARRAY_FOREACH (process, &monitor->processes) {
        struct error denial = {0};
        int r = may_access_task(creds, process->tid, false, &denial);

        /* After POLLHUP the events are off that task, and its tid may have been reused. */
        if (r == 0 || r == -ESRCH || event_has_pollhup(process->exit_event.fd))
            continue;
        if (error)
            *error = denial;
        return r;
    }
    return 0;
}

void target_monitor_save(const struct target_monitor *monitor, struct snapshot *out) {
    buffer_varint(&out->bytes, monitor->detached);
    buffer_varint(&out->bytes, monitor->fd >= 0);
    if (monitor->fd < 0)
        return;
    evlist_save(&monitor->tree_exit_events, out);
    buffer_varint(&out->bytes, monitor->processes.count);
    ARRAY_FOREACH (process, &monitor->processes) {
        buffer_varint(&out->bytes, (uint32_t)process->pid);
        buffer_varint(&out->bytes, (uint32_t)process->tid);
        buffer_varint(&out->bytes, process->start_time);
        buffer_varint(&out->bytes, process->credentials);
        buffer_varint(&out->bytes, process->ids);
        buffer_varint(&out->bytes, process->sets_ids);
        snapshot_put_fd(out, process->exit_event.fd);
    }
}

static int process_restore(struct target_monitor *monitor, struct snapshot_reader *in) {
    struct target_process *process =
        array_add(&monitor->processes, (struct target_process){.exit_event = TASK_EXIT_EVENT_NONE});

    if (!process)
        return -ENOMEM;
    process->pid = (int32_t)cursor_varint(&in->bytes);
    process->tid = (int32_t)cursor_varint(&in->bytes);
    process->start_time = cursor_varint(&in->bytes);
    process->credentials = cursor_varint(&in->bytes);
    /* Right for a process with no capability; any other is judged as it was in version 1. */
    process->ids = in->version < 2 ? process->credentials : cursor_varint(&in->bytes);
    process->sets_ids = in->version >= 2 && cursor_varint(&in->bytes);
    process->exit_event.fd = snapshot_take_fd(in);
    if (in->bytes.failed)
        return -EBADMSG;

    int r = ring_init(&process->exit_event.ring, process->exit_event.fd, 0,
                      monitor->quotas->ring_bytes, NULL);

    return r < 0 ? r : target_monitor_watch(monitor, process->exit_event.fd);
}

int target_monitor_restore(struct target_monitor *monitor, struct snapshot_reader *in,
                           const struct quotas *quotas) {
    monitor->detached = cursor_varint(&in->bytes);
    if (!cursor_varint(&in->bytes))
        return 0;

    int r = target_monitor_begin(monitor, quotas);

    if (r < 0)
        return r;
    r = evlist_restore(&monitor->tree_exit_events, in, quotas);
    if (r < 0)
        return r;
    for (uint64_t left = cursor_varint(&in->bytes); left; left--) {
        r = process_restore(monitor, in);
        if (r < 0)
            return r;
    }
    charge_force(&monitor->fd_charge, monitor->processes.count + 1);
    return target_monitor_watch_tree_exit(monitor);
}
