#include "lib/target/target_monitor.h"

#include "lib/base/table.h"
#include "lib/proc/proc.h"
#include "lib/target/attach_point.h"
#include "lib/target/attach_threads.h"

#include <sys/epoll.h>

static uint64_t credentials_digest(const struct proc_status *status) {
    const uint64_t parts[] = {status->uids[1], status->gids[1], status->capabilities};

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

static int last_lifeline(const struct target_monitor *monitor) {
    return monitor->tree_exit_events.points.items[monitor->tree_exit_events.points.count - 1]
        .fds[0];
}

static int target_monitor_watch_lifeline(struct target_monitor *monitor) {
    if (!monitor->tree_exit_events.points.count)
        return 0;

    /* One page, and no way to go on without it, so it is not refused for a quota. */
    int r = ring_init(&monitor->watched, last_lifeline(monitor), 0, NULL, NULL);

    return r < 0 ? r : target_monitor_watch(monitor, last_lifeline(monitor));
}

static int target_monitor_add_member(struct target_monitor *monitor,
                                     const struct attach_point *point, struct error *error) {
    struct target_process member = {
        .pid = point->pid, .tid = point->tid, .exit_event = TASK_EXIT_EVENT_NONE};
    struct proc_status status;
    struct proc_stat stat = {0};

    for (size_t i = monitor->members.count; i-- > 0;)
        if (monitor->members.items[i].pid == point->pid)
            return 0;

    int r = array_reserve(&monitor->members, 1);

    if (r == 0)
        r = charge_set(&monitor->fd_charge, monitor->members.count + 2, error);
    if (r == 0)
        r = proc_read_stat(point->pid, &stat);
    if (r == 0)
        r = proc_read_status(point->tid, &status);
    if (r == 0)
        r = task_exit_event_init(&member.exit_event, point->tid, monitor->quotas, error);
    if (r < 0)
        return r == -ESRCH ? 0 : r;
    member.start_time = stat.start_time;
    member.credentials = credentials_digest(&status);
    monitor->members.items[monitor->members.count++] = member;
    return target_monitor_watch(monitor, member.exit_event.fd);
}

static int target_monitor_begin(struct target_monitor *monitor, const struct quotas *quotas) {
    monitor->quotas = quotas;
    monitor->fd_charge.quota = quotas->fds;
    monitor->fd = epoll_create1(EPOLL_CLOEXEC);
    return monitor->fd < 0 ? negative_errno() : 0;
}

int target_monitor_init(struct target_monitor *monitor, const struct target *target,
                        const struct quotas *quotas, struct error *error) {
    /* An inherited event can be mapped only if it is bound to a CPU; which one is of no account. */
    struct event_spec lifeline = {.attr = dummy_attr(), .cpu = cpus_next(&target->cpus, 0)};
    int r = target_monitor_begin(monitor, quotas);

    lifeline.attr.disabled = 1;
    if (r == 0)
        r = evlist_init(&monitor->tree_exit_events, target, &lifeline, 1, quotas, NULL, error);
    ARRAY_FOREACH (point, &monitor->tree_exit_events.points)
        if (r == 0)
            r = target_monitor_add_member(monitor, point, error);
    return r < 0 ? r : target_monitor_watch_lifeline(monitor);
}

void target_monitor_end(struct target_monitor *monitor) {
    ring_deinit(&monitor->watched);
    evlist_deinit(&monitor->tree_exit_events);
    ARRAY_FOREACH (member, &monitor->members)
        task_exit_event_deinit(&member->exit_event);
    array_deinit(&monitor->members);
    charge_force(&monitor->fd_charge, monitor->fd >= 0);
}

void target_monitor_deinit(struct target_monitor *monitor) {
    closep(&monitor->fd);
    target_monitor_end(monitor);
}

static bool member_status(const struct target_process *member, struct proc_status *status) {
    struct proc_stat stat = {0};

    return proc_read_stat(member->pid, &stat) == 0 && stat.start_time == member->start_time &&
           proc_read_status(member->pid, status) == 0;
}

/* For a member whose sentinel has hung up. */
static bool member_was_detached(const struct target_process *member) {
    struct proc_status status;
    struct proc_stat thread;

    if (!member_status(member, &status))
        return false;
    /* A thread that lives on without its events has execed; in a zombie, only the ids tell. */
    return credentials_digest(&status) != member->credentials ||
           (proc_read_stat(member->tid, &thread) == 0 && !thread.exiting && status.has_memory &&
            status.file_owner != status.uids[1]);
}

/* Whether the process has more to it than the thread that its sentinel was on. */
static bool member_outlives_task_exit_event(struct target_monitor *monitor,
                                            struct target_process *member) {
    CLEANUP(array_cleanup) struct pid_list tids = {0};
    struct proc_status status;

    if (!member_status(member, &status) || proc_list_threads(member->pid, &tids) < 0)
        return false;
    ARRAY_FOREACH (tid, &tids) {
        if (task_exit_event_init(&member->exit_event, *tid, monitor->quotas, NULL) < 0)
            continue;
        member->tid = *tid;
        (void)target_monitor_watch(monitor, member->exit_event.fd);
        return true;
    }
    return false;
}

static void target_monitor_update_members(struct target_monitor *monitor) {
    for (size_t i = monitor->members.count; i-- > 0;) {
        struct target_process *member = &monitor->members.items[i];

        if (!event_has_hung_up(member->exit_event.fd))
            continue;

        bool detached = member_was_detached(member);

        target_monitor_unwatch(monitor, member->exit_event.fd);
        task_exit_event_deinit(&member->exit_event);
        monitor->detached |= detached;
        if (detached || !member_outlives_task_exit_event(monitor, member))
            array_swap_remove(&monitor->members, i);
    }
}

bool target_monitor_update(struct target_monitor *monitor) {
    target_monitor_update_members(monitor);
    while (monitor->tree_exit_events.points.count) {
        /* A lifeline that could not be mapped says nothing; better to wait on than to end early. */
        if (!monitor->watched.page && target_monitor_watch_lifeline(monitor) < 0)
            return true;
        if (!event_has_hung_up(last_lifeline(monitor)))
            return true;
        target_monitor_unwatch(monitor, last_lifeline(monitor));
        ring_deinit(&monitor->watched);
        evlist_drop_point(&monitor->tree_exit_events, monitor->tree_exit_events.points.count - 1);
    }
    /* The sentinel hangs up in the same breath as the lifeline, perhaps just after the first look.
     */
    target_monitor_update_members(monitor);
    return !monitor->tree_exit_events.attach_complete && monitor->members.count;
}

bool target_monitor_plainly_owned(const struct target_monitor *monitor,
                                  const struct client_creds *creds) {
    ARRAY_FOREACH (member, &monitor->members)
        if (!client_still_owns(creds, member->tid))
            return false;
    return true;
}

int target_monitor_check(struct target_monitor *monitor, const struct client_creds *creds,
                         struct error *error) {
    ARRAY_FOREACH (member, &monitor->members) {
        struct error objection = {0};
        int r = may_access_task(creds, member->tid, false, &objection);

        /* Once the sentinel has hung up, the events are off that task and its number means nothing.
         */
        if (r == 0 || r == -ESRCH || event_has_hung_up(member->exit_event.fd))
            continue;
        if (error)
            *error = objection;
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
    buffer_varint(&out->bytes, monitor->members.count);
    ARRAY_FOREACH (member, &monitor->members) {
        buffer_varint(&out->bytes, (uint32_t)member->pid);
        buffer_varint(&out->bytes, (uint32_t)member->tid);
        buffer_varint(&out->bytes, member->start_time);
        buffer_varint(&out->bytes, member->credentials);
        snapshot_put_fd(out, member->exit_event.fd);
    }
}

static int member_restore(struct target_monitor *monitor, struct snapshot_reader *in) {
    if (array_push(&monitor->members, (struct target_process){.exit_event = TASK_EXIT_EVENT_NONE}) <
        0)
        return -ENOMEM;

    struct target_process *member = &monitor->members.items[monitor->members.count - 1];

    member->pid = (int32_t)cursor_varint(&in->bytes);
    member->tid = (int32_t)cursor_varint(&in->bytes);
    member->start_time = cursor_varint(&in->bytes);
    member->credentials = cursor_varint(&in->bytes);
    member->exit_event.fd = snapshot_take_fd(in);
    if (in->bytes.failed)
        return -EBADMSG;

    int r = ring_init(&member->exit_event.ring, member->exit_event.fd, 0,
                      monitor->quotas->ring_bytes, NULL);

    return r < 0 ? r : target_monitor_watch(monitor, member->exit_event.fd);
}

int target_monitor_restore(struct target_monitor *monitor, struct snapshot_reader *in,
                           const struct quotas *quotas) {
    monitor->detached = cursor_varint(&in->bytes);
    if (!cursor_varint(&in->bytes))
        return 0;

    int r = target_monitor_begin(monitor, quotas);

    if (r == 0)
        r = evlist_restore(&monitor->tree_exit_events, in, quotas);
    for (uint64_t left = cursor_varint(&in->bytes); left && r == 0; left--)
        r = member_restore(monitor, in);
    charge_force(&monitor->fd_charge, monitor->members.count + 1);
    return r < 0 ? r : target_monitor_watch_lifeline(monitor);
}
