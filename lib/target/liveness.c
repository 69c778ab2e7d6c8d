#include "lib/target/liveness.h"

#include "lib/base/table.h"
#include "lib/proc/proc.h"
#include "lib/target/site.h"
#include "lib/target/threads.h"

#include <sys/epoll.h>

static uint64_t credentials_digest(const struct proc_status *status) {
    const uint64_t parts[] = {status->uids[1], status->gids[1], status->capabilities};

    return hash_bytes(0, parts, sizeof(parts));
}

static int liveness_watch(struct liveness *liveness, int fd) {
    return epoll_ctl(liveness->fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLHUP}) < 0
               ? negative_errno()
               : 0;
}

/* Closing is not enough: a copy of the fd in the service manager's store would keep it watched. */
static void liveness_unwatch(struct liveness *liveness, int fd) {
    epoll_ctl(liveness->fd, EPOLL_CTL_DEL, fd, NULL);
}

static int last_lifeline(const struct liveness *liveness) {
    return liveness->lifelines.sites.items[liveness->lifelines.sites.count - 1].fds[0];
}

static int liveness_watch_lifeline(struct liveness *liveness) {
    if (!liveness->lifelines.sites.count)
        return 0;

    /* One page, and no way to go on without it, so it is not refused for a quota. */
    int r = ring_init(&liveness->watched, last_lifeline(liveness), 0, NULL, NULL);

    return r < 0 ? r : liveness_watch(liveness, last_lifeline(liveness));
}

static int liveness_add_member(struct liveness *liveness, const struct site *site,
                               struct error *error) {
    struct member member = {.pid = site->pid, .tid = site->tid, .sentinel = SENTINEL_NONE};
    struct proc_status status;
    struct proc_stat stat = {0};

    for (size_t i = liveness->members.count; i-- > 0;)
        if (liveness->members.items[i].pid == site->pid)
            return 0;

    int r = array_reserve(&liveness->members, 1);

    if (r == 0)
        r = charge_set(&liveness->fd_charge, liveness->members.count + 2, error);
    if (r == 0)
        r = proc_read_stat(site->pid, &stat);
    if (r == 0)
        r = proc_read_status(site->tid, &status);
    if (r == 0)
        r = sentinel_init(&member.sentinel, site->tid, liveness->meters, error);
    if (r < 0)
        return r == -ESRCH ? 0 : r;
    member.start_time = stat.start_time;
    member.credentials = credentials_digest(&status);
    liveness->members.items[liveness->members.count++] = member;
    return liveness_watch(liveness, member.sentinel.fd);
}

static int liveness_begin(struct liveness *liveness, const struct meters *meters) {
    liveness->meters = meters;
    liveness->fd_charge.meter = meters->fds;
    liveness->fd = epoll_create1(EPOLL_CLOEXEC);
    return liveness->fd < 0 ? negative_errno() : 0;
}

int liveness_init(struct liveness *liveness, const struct target *target,
                  const struct meters *meters, struct error *error) {
    /* An inherited event can be mapped only if it is bound to a CPU; which one is of no account. */
    struct probe lifeline = {.attr = dummy_attr(), .cpu = cpus_next(&target->cpus, 0)};
    int r = liveness_begin(liveness, meters);

    lifeline.attr.disabled = 1;
    if (r == 0)
        r = attachment_init(&liveness->lifelines, target, &lifeline, 1, meters, NULL, error);
    ARRAY_FOREACH (site, &liveness->lifelines.sites)
        if (r == 0)
            r = liveness_add_member(liveness, site, error);
    return r < 0 ? r : liveness_watch_lifeline(liveness);
}

void liveness_end(struct liveness *liveness) {
    ring_deinit(&liveness->watched);
    attachment_deinit(&liveness->lifelines);
    ARRAY_FOREACH (member, &liveness->members)
        sentinel_deinit(&member->sentinel);
    array_deinit(&liveness->members);
    charge_force(&liveness->fd_charge, liveness->fd >= 0);
}

void liveness_deinit(struct liveness *liveness) {
    closep(&liveness->fd);
    liveness_end(liveness);
}

static bool member_status(const struct member *member, struct proc_status *status) {
    struct proc_stat stat = {0};

    return proc_read_stat(member->pid, &stat) == 0 && stat.start_time == member->start_time &&
           proc_read_status(member->pid, status) == 0;
}

/* For a member whose sentinel has hung up. */
static bool member_was_detached(const struct member *member) {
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
static bool member_outlives_sentinel(struct liveness *liveness, struct member *member) {
    CLEANUP(array_cleanup) struct pid_list tids = {0};
    struct proc_status status;

    if (!member_status(member, &status) || proc_list_threads(member->pid, &tids) < 0)
        return false;
    ARRAY_FOREACH (tid, &tids) {
        if (sentinel_init(&member->sentinel, *tid, liveness->meters, NULL) < 0)
            continue;
        member->tid = *tid;
        (void)liveness_watch(liveness, member->sentinel.fd);
        return true;
    }
    return false;
}

static void liveness_update_members(struct liveness *liveness) {
    for (size_t i = liveness->members.count; i-- > 0;) {
        struct member *member = &liveness->members.items[i];

        if (!event_has_hung_up(member->sentinel.fd))
            continue;

        bool detached = member_was_detached(member);

        liveness_unwatch(liveness, member->sentinel.fd);
        sentinel_deinit(&member->sentinel);
        liveness->detached |= detached;
        if (detached || !member_outlives_sentinel(liveness, member))
            array_swap_remove(&liveness->members, i);
    }
}

bool liveness_update(struct liveness *liveness) {
    liveness_update_members(liveness);
    while (liveness->lifelines.sites.count) {
        /* A lifeline that could not be mapped says nothing; better to wait on than to end early. */
        if (!liveness->watched.page && liveness_watch_lifeline(liveness) < 0)
            return true;
        if (!event_has_hung_up(last_lifeline(liveness)))
            return true;
        liveness_unwatch(liveness, last_lifeline(liveness));
        ring_deinit(&liveness->watched);
        attachment_drop_site(&liveness->lifelines, liveness->lifelines.sites.count - 1);
    }
    /* The sentinel hangs up in the same breath as the lifeline, perhaps just after the first look.
     */
    liveness_update_members(liveness);
    return !liveness->lifelines.assured && liveness->members.count;
}

bool liveness_plainly_owned(const struct liveness *liveness, const struct observer *observer) {
    ARRAY_FOREACH (member, &liveness->members)
        if (!observer_still_owns(observer, member->tid))
            return false;
    return true;
}

int liveness_check(struct liveness *liveness, const struct observer *observer,
                   struct error *error) {
    ARRAY_FOREACH (member, &liveness->members) {
        struct error objection = {0};
        int r = observer_check(observer, member->tid, false, &objection);

        /* Once the sentinel has hung up, the events are off that task and its number means nothing.
         */
        if (r == 0 || r == -ESRCH || event_has_hung_up(member->sentinel.fd))
            continue;
        if (error)
            *error = objection;
        return r;
    }
    return 0;
}

void liveness_save(const struct liveness *liveness, struct snapshot *out) {
    buffer_varint(&out->bytes, liveness->detached);
    buffer_varint(&out->bytes, liveness->fd >= 0);
    if (liveness->fd < 0)
        return;
    attachment_save(&liveness->lifelines, out);
    buffer_varint(&out->bytes, liveness->members.count);
    ARRAY_FOREACH (member, &liveness->members) {
        buffer_varint(&out->bytes, (uint32_t)member->pid);
        buffer_varint(&out->bytes, (uint32_t)member->tid);
        buffer_varint(&out->bytes, member->start_time);
        buffer_varint(&out->bytes, member->credentials);
        snapshot_put_fd(out, member->sentinel.fd);
    }
}

static int member_restore(struct liveness *liveness, struct snapshot_reader *in) {
    if (array_push(&liveness->members, (struct member){.sentinel = SENTINEL_NONE}) < 0)
        return -ENOMEM;

    struct member *member = &liveness->members.items[liveness->members.count - 1];

    member->pid = (int32_t)cursor_varint(&in->bytes);
    member->tid = (int32_t)cursor_varint(&in->bytes);
    member->start_time = cursor_varint(&in->bytes);
    member->credentials = cursor_varint(&in->bytes);
    member->sentinel.fd = snapshot_take_fd(in);
    if (in->bytes.failed)
        return -EBADMSG;

    int r = ring_init(&member->sentinel.ring, member->sentinel.fd, 0, liveness->meters->ring_bytes,
                      NULL);

    return r < 0 ? r : liveness_watch(liveness, member->sentinel.fd);
}

int liveness_restore(struct liveness *liveness, struct snapshot_reader *in,
                     const struct meters *meters) {
    liveness->detached = cursor_varint(&in->bytes);
    if (!cursor_varint(&in->bytes))
        return 0;

    int r = liveness_begin(liveness, meters);

    if (r == 0)
        r = attachment_restore(&liveness->lifelines, in, meters);
    for (uint64_t left = cursor_varint(&in->bytes); left && r == 0; left--)
        r = member_restore(liveness, in);
    charge_force(&liveness->fd_charge, liveness->members.count + 1);
    return r < 0 ? r : liveness_watch_lifeline(liveness);
}
