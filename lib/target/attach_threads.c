/*
 * Gives every thread of a running target each probe exactly once, without stopping it.
 *
 * A thread that appears while we work may have inherited the probes from one already done, and
 * opening them on it again would count it twice. So the first attempt succeeds only if no new
 * thread is found. Later attempts use marks (marks.h) to tell heirs from threads still to be done.
 * Either way it ends when two listings in a row find nothing to do, since one listing can skip
 * threads while others exit.
 *
 * Access is checked before and after each thread's probes are opened. An open /proc file shows that
 * the number stayed with one thread meanwhile, and a sentinel on its process shows that no
 * privileged program came and went between the checks.
 */
#include "lib/target/attach_threads.h"

#include "lib/base/clock.h"
#include "lib/target/inherit_detector.h"
#include "lib/target/task_exit_event.h"
#include "lib/target/thread_map.h"

#define MARKED_ATTEMPTS 3
#define ROUNDS_MAX 64
#define ATTEMPT_NS (3 * NS_PER_S) /* for the rounds after the first */
#define SETTLE_NS (100 * NS_PER_MS)
#define PAUSE_NS (200 * NS_PER_US)

struct guard {
    int32_t pid;
    struct task_exit_event exit_event;
};

/* A thread that was running when its probes were opened, and so may have been half way into a fork.
 */
struct restless {
    int32_t tid;
    uint64_t cpu_ticks;
};

struct attacher {
    struct evlist *evlist;
    const struct target *target;
    const struct quotas *quotas;
    struct error *error;
    struct thread_map thread_map;
    struct marks marks;
    bool marking;
    struct table done; /* tids that have a site, or are zombies */
    ARRAY(struct guard) guards;
    ARRAY(struct restless) restless;
    uint64_t deadline;
    bool changed; /* in this round */
};

static void attacher_forget(struct attacher *attacher) {
    ARRAY_FOREACH (guard, &attacher->guards)
        task_exit_event_deinit(&guard->exit_event);
    array_deinit(&attacher->guards);
    array_deinit(&attacher->restless);
    table_deinit(&attacher->done);
    marks_deinit(&attacher->marks);
    attacher->marks = (struct marks){0};
}

static void attacher_deinit(struct attacher *attacher) {
    attacher_forget(attacher);
    thread_map_deinit(&attacher->thread_map);
}

/* Undoes the sites of one thread, or with a tid of 0 those of a whole process. */
static void attacher_undo(struct attacher *attacher, int32_t pid, int32_t tid) {
    for (size_t i = attacher->evlist->points.count; i-- > 0;) {
        const struct attach_point *point = &attacher->evlist->points.items[i];

        if (tid ? point->tid != tid : point->pid != pid)
            continue;
        table_remove(&attacher->done, (uint32_t)point->tid, 0);
        marks_withdraw(&attacher->marks, point->tid);
        evlist_drop_point(attacher->evlist, i);
    }
    attacher->changed = true;
}

static int attacher_guard(struct attacher *attacher, const struct thread_map_thread *thread) {
    struct guard guard = {thread->pid, TASK_EXIT_EVENT_NONE};

    if (attacher->target->any_process)
        return 0;
    for (size_t i = attacher->guards.count; i-- > 0;)
        if (attacher->guards.items[i].pid == thread->pid)
            return 0;
    if (array_reserve(&attacher->guards, 1) < 0)
        return -ENOMEM;

    int r = task_exit_event_init(&guard.exit_event, thread->tid, attacher->quotas, attacher->error);

    if (r == 0)
        attacher->guards.items[attacher->guards.count++] = guard;
    return r;
}

static void attacher_check_guards(struct attacher *attacher) {
    for (size_t i = attacher->guards.count; i-- > 0;) {
        struct guard *guard = &attacher->guards.items[i];

        if (!event_has_hung_up(guard->exit_event.fd))
            continue;
        attacher_undo(attacher, guard->pid, 0);
        task_exit_event_deinit(&guard->exit_event);
        array_swap_remove(&attacher->guards, i);
    }
}

/* -EPERM, with no message, for a descendant that is to be left out. */
static int attacher_check(struct attacher *attacher, const struct thread_map_thread *thread) {
    const struct target *target = attacher->target;
    struct proc_status status;
    int r = proc_read_status(thread->tid, &status);

    if (r == 0 && status.pid != thread->pid)
        return -ESRCH;
    if (r == 0)
        r = may_access_task(target->creds, thread->tid, target->any_process,
                            thread->named ? attacher->error : NULL);
    return r == -EACCES && !thread->named ? -EPERM : r;
}

static int attacher_open(struct attacher *attacher, const struct thread_map_thread *thread,
                         int stat_fd) {
    struct evlist *evlist = attacher->evlist;
    struct attach_point point = {.pid = thread->pid, .tid = thread->tid, .cgroup = -1};
    struct proc_stat stat = {0};
    int r = attacher_guard(attacher, thread);

    if (r == 0)
        r = attacher_check(attacher, thread);
    if (r == 0 && attacher->marking)
        r = marks_place(&attacher->marks, thread->tid, MARK_BEFORE, attacher->error);
    if (r == 0)
        r = evlist_add_point(evlist, point, -1, attacher->error);
    if (r == 0 && attacher->marking)
        r = marks_place(&attacher->marks, thread->tid, MARK_AFTER, attacher->error);
    if (r == 0)
        r = attacher_check(attacher, thread);
    if (r == 0)
        r = proc_reread_stat(stat_fd, &stat);
    if (r < 0)
        return r;
    memcpy(evlist->points.items[evlist->points.count - 1].comm, stat.comm, sizeof(stat.comm));
    if ((stat.state == 'R' || stat.state == 'D') && !attacher->target->awaits_exec &&
        array_push(&attacher->restless, (struct restless){thread->tid, stat.cpu_ticks}) < 0)
        return -ENOMEM;
    return table_put(&attacher->done, (uint32_t)thread->tid, 1);
}

static int attacher_attach(struct attacher *attacher, const struct thread_map_thread *thread) {
    CLEANUP(closep) int stat_fd = proc_open(thread->tid, PROC_STAT);
    struct proc_stat stat = {0};
    int r = stat_fd < 0 ? stat_fd : attacher_open(attacher, thread, stat_fd);

    attacher->changed = true;
    marks_collect(&attacher->marks);
    if (r != -ESRCH && r != -EPERM)
        return r;
    marks_withdraw(&attacher->marks, thread->tid);
    attacher_undo(attacher, thread->pid, r == -ESRCH ? thread->tid : 0);
    if (r == -EPERM) {
        attacher->evlist->has_left_out = true;
        return table_put(&attacher->thread_map.left_out, (uint32_t)thread->pid, 1);
    }
    /* A zombie stays in the listings, and must not keep them from coming clean. */
    if (stat_fd >= 0 && proc_reread_stat(stat_fd, &stat) == 0 && stat.exiting)
        return table_put(&attacher->done, (uint32_t)thread->tid, 1);
    return 0;
}

/* 1 if the thread has been on a CPU, or is gone: either way, it has shown its marks. */
static int thread_has_run(int32_t tid) {
    struct proc_status status;
    struct proc_stat stat = {0};
    int r = proc_read_status(tid, &status);

    if (r == 0)
        r = proc_read_stat(tid, &stat);
    if (r < 0)
        return r == -ESRCH ? 1 : r;
    return status.switches || stat.cpu_ticks;
}

/* Deals with a thread that was not in the first listing. -EAGAIN if there is no telling. */
static int attacher_resolve(struct attacher *attacher, const struct thread_map_thread *thread) {
    struct proc_stat stat = {0};
    int32_t origin;

    if (!attacher->marking)
        return -EAGAIN;
    for (;; clock_sleep_ns(PAUSE_NS)) {
        int has_run = thread_has_run(thread->tid);

        if (has_run < 0)
            return has_run;
        marks_collect(&attacher->marks);

        enum inheritance inherited = marks_judge(&attacher->marks, thread->tid, &origin);

        if (inherited == INHERITED_ALL)
            return 0;
        if (attacher->marks.unreliable || clock_now_ns() > attacher->deadline)
            return -EAGAIN;
        if (!has_run)
            continue;
        if (inherited == INHERITED_NOTHING)
            return attacher_attach(attacher, thread);
        /* One with a part of the probes does no harm once it is gone, but may have left a child. */
        if (proc_read_stat(thread->tid, &stat) != -ESRCH)
            attacher_undo(attacher, 0, origin);
        attacher->changed = true;
        return 0;
    }
}

/*
 * A fork that began before the probes were opened gives a child without them, which shows up only
 * when the fork ends. Wait until each thread has been seen asleep, or has run on for a while.
 */
static void attacher_settle(struct attacher *attacher) {
    uint64_t until = clock_now_ns() + SETTLE_NS;

    for (uint64_t pause = PAUSE_NS; attacher->restless.count && clock_now_ns() < until;
         pause = MIN(2 * pause, 2 * NS_PER_MS)) {
        clock_sleep_ns(pause);
        marks_collect(&attacher->marks);
        for (size_t i = attacher->restless.count; i-- > 0;) {
            const struct restless *thread = &attacher->restless.items[i];
            struct proc_stat stat = {0};

            if (proc_read_stat(thread->tid, &stat) < 0 ||
                (stat.state != 'R' && stat.state != 'D') || stat.cpu_ticks >= thread->cpu_ticks + 2)
                array_swap_remove(&attacher->restless, i);
        }
    }
    attacher->restless.count = 0;
}

static int attacher_round(struct attacher *attacher, bool first) {
    int r = thread_map_take(&attacher->thread_map);

    attacher->changed = false;
    ARRAY_FOREACH (thread, &attacher->thread_map.threads) {
        if (r < 0)
            break;
        if (table_get(&attacher->done, (uint32_t)thread->tid) ||
            table_get(&attacher->thread_map.left_out, (uint32_t)thread->pid))
            continue;
        r = first ? attacher_attach(attacher, thread) : attacher_resolve(attacher, thread);
    }
    attacher_check_guards(attacher);
    return r;
}

/* 0 when every thread is done; -EAGAIN when some may not be, though none is done twice. */
static int attacher_attempt(struct attacher *attacher) {
    int r = attacher->marking ? marks_init(&attacher->marks, attacher->quotas, attacher->error) : 0;
    unsigned clean = 0;

    if (r == 0)
        r = attacher_round(attacher, true);
    attacher->deadline = clock_now_ns() + ATTEMPT_NS;
    for (unsigned round = 0; r == 0 && clean < 2; round++) {
        if (round == ROUNDS_MAX || clock_now_ns() > attacher->deadline)
            return -EAGAIN;
        attacher_settle(attacher);
        r = attacher_round(attacher, false);
        clean = attacher->changed ? 0 : clean + 1;
    }
    return r;
}

static int attacher_retry(struct attacher *attacher, bool marking) {
    while (attacher->evlist->points.count)
        evlist_drop_point(attacher->evlist, 0);
    attacher_forget(attacher);
    attacher->marking = marking;
    return attacher_attempt(attacher);
}

int attach_threads(struct evlist *evlist, const struct target *target, const struct quotas *quotas,
                   struct warnings *warnings, struct error *error) {
    struct error failure = {0};
    CLEANUP(attacher_deinit)
    struct attacher attacher = {
        .evlist = evlist,
        .target = target,
        .quotas = quotas,
        .error = &failure,
        .thread_map.target = target,
    };
    int r = attacher_attempt(&attacher);

    for (unsigned attempt = 0; r == -EAGAIN && attempt < MARKED_ATTEMPTS; attempt++) {
        r = attacher_retry(&attacher, true);
        /* Marks take two fds a thread and CPU. Where they don't fit, do without. */
        if (r == -EDQUOT) {
            failure = (struct error){0};
            r = attacher_retry(&attacher, false);
        }
    }
    if ((r == 0 || r == -EAGAIN) && !evlist->points.count)
        r = open_errno_explain(-ESRCH, NULL, &failure);
    if (r < 0 && r != -EAGAIN) {
        if (error)
            *error = failure;
        return r;
    }
    evlist->attach_complete = r == 0;
    if (!evlist->attach_complete)
        warnings_add(
            warnings, "attachUnsure",
            "The target was starting threads too fast to be sure of finding them all, so some "
            "may be missing. Launch it under the profiler, or attach at a quieter moment.");
    if (evlist->has_left_out)
        warnings_add(
            warnings, "childrenLeftOut",
            "Some of the target's child processes are not yours to inspect, and are left out.");
    return 0;
}
