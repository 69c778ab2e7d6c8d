/*
 * Gives every thread of a running target each event exactly once, without stopping it.
 *
 * A thread that appears meanwhile may have inherited the events from one already done, and opening
 * them on it again would count it twice. So the first attempt succeeds only if no new thread is
 * found. Later attempts use an inherit_detector to tell such children from threads still to be
 * done. Either way it ends when two listings in a row find nothing to do, since one listing can
 * skip threads while others exit.
 *
 * Access is checked before and after each thread's events are opened. An open /proc file shows that
 * the tid was not reused meanwhile, and a task_exit_event on its process shows that no privileged
 * program was executed between the checks.
 */
#include "lib/target/attach.h"

#include "lib/base/clock.h"
#include "lib/target/inherit_detector.h"
#include "lib/target/task_exit_event.h"
#include "lib/target/thread_map.h"

#define DETECTING_ATTEMPTS 3
#define ROUNDS_MAX 64
#define ATTEMPT_NS (3 * NS_PER_S) /* for the rounds after the first */
#define FORK_WAIT_NS (100 * NS_PER_MS)
#define PAUSE_NS (200 * NS_PER_US)

struct exec_watch {
    int32_t pid;
    struct task_exit_event exit_event;
};

/* A thread that was running when its events were opened, and so may have been inside fork(2). */
struct running_thread {
    int32_t tid;
    uint64_t cpu_ticks;
};

struct attacher {
    struct evlist *evlist;
    const struct target *target;
    const struct quotas *quotas;
    struct error *error;
    struct thread_map thread_map;
    struct inherit_detector detector;
    bool detecting;
    struct table done; /* tids that have an attach point, or are zombies */
    ARRAY(struct exec_watch) exec_watches;
    ARRAY(struct running_thread) running_threads;
    uint64_t deadline;
    bool changed; /* in this round */
};

static void attacher_reset(struct attacher *attacher) {
    ARRAY_FOREACH (watch, &attacher->exec_watches)
        task_exit_event_deinit(&watch->exit_event);
    array_deinit(&attacher->exec_watches);
    array_deinit(&attacher->running_threads);
    table_deinit(&attacher->done);
    inherit_detector_deinit(&attacher->detector);
    attacher->detector = (struct inherit_detector){0};
}

static void attacher_deinit(struct attacher *attacher) {
    attacher_reset(attacher);
    thread_map_deinit(&attacher->thread_map);
}

/* Drops the attach point of one thread, or with a tid of 0 those of a whole process. */
static void attacher_detach(struct attacher *attacher, int32_t pid, int32_t tid) {
    for (size_t i = attacher->evlist->points.count; i-- > 0;) {
        const struct attach_point *point = &attacher->evlist->points.items[i];

        if (tid ? point->tid != tid : point->pid != pid)
            continue;
        table_remove(&attacher->done, (uint32_t)point->tid, 0);
        inherit_detector_close(&attacher->detector, point->tid);
        evlist_drop_point(attacher->evlist, i);
    }
    attacher->changed = true;
}

static int attacher_watch_exec(struct attacher *attacher, const struct thread_map_thread *thread) {
    struct exec_watch watch = {thread->pid, TASK_EXIT_EVENT_NONE};

    if (attacher->target->any_process)
        return 0;
    for (size_t i = attacher->exec_watches.count; i-- > 0;)
        if (attacher->exec_watches.items[i].pid == thread->pid)
            return 0;
    if (array_reserve(&attacher->exec_watches, 1) < 0)
        return -ENOMEM;

    int r = task_exit_event_init(&watch.exit_event, thread->tid, attacher->quotas, attacher->error);

    if (r < 0)
        return r;
    attacher->exec_watches.items[attacher->exec_watches.count++] = watch;
    return 0;
}

static void attacher_poll_exec_watches(struct attacher *attacher) {
    for (size_t i = attacher->exec_watches.count; i-- > 0;) {
        struct exec_watch *watch = &attacher->exec_watches.items[i];

        if (!event_has_pollhup(watch->exit_event.fd))
            continue;
        attacher_detach(attacher, watch->pid, 0);
        task_exit_event_deinit(&watch->exit_event);
        array_swap_remove(&attacher->exec_watches, i);
    }
}

/* -EPERM, with no message, for a descendant that is to be left out. */
static int attacher_check_access(struct attacher *attacher,
                                 const struct thread_map_thread *thread) {
    const struct target *target = attacher->target;
    struct proc_status status;
    int r = proc_read_status(thread->tid, &status);

    if (r < 0)
        return r == -EACCES && !thread->named ? -EPERM : r;
    if (status.pid != thread->pid)
        return -ESRCH;
    r = may_access_task(target->creds, thread->tid, target->any_process,
                        thread->named ? attacher->error : NULL);
    return r == -EACCES && !thread->named ? -EPERM : r;
}

static int attacher_open_dummies(struct attacher *attacher, int32_t tid,
                                 enum inherit_position position) {
    return attacher->detecting
               ? inherit_detector_open(&attacher->detector, tid, position, attacher->error)
               : 0;
}

static int attacher_open(struct attacher *attacher, const struct thread_map_thread *thread,
                         int stat_fd) {
    struct evlist *evlist = attacher->evlist;
    struct attach_point point = {.pid = thread->pid, .tid = thread->tid, .cgroup = -1};
    struct proc_stat stat = {0};
    int r = attacher_watch_exec(attacher, thread);

    if (r < 0)
        return r;
    r = attacher_check_access(attacher, thread);
    if (r < 0)
        return r;
    r = attacher_open_dummies(attacher, thread->tid, OPENED_BEFORE);
    if (r < 0)
        return r;
    r = evlist_add_point(evlist, attacher->target, point, attacher->error);
    if (r < 0)
        return r;
    r = attacher_open_dummies(attacher, thread->tid, OPENED_AFTER);
    if (r < 0)
        return r;
    r = attacher_check_access(attacher, thread);
    if (r < 0)
        return r;
    r = proc_reread_stat(stat_fd, &stat);
    if (r < 0)
        return r;
    memcpy(evlist->points.items[evlist->points.count - 1].comm, stat.comm, sizeof(stat.comm));
    if ((stat.state == 'R' || stat.state == 'D') && !attacher->target->awaits_exec &&
        array_push(&attacher->running_threads,
                   (struct running_thread){thread->tid, stat.cpu_ticks}) < 0)
        return -ENOMEM;
    return table_put(&attacher->done, (uint32_t)thread->tid, 1);
}

/* The opener may be the first to find that a task is not the client's, and does not say why. */
static int attacher_explain_refusal(struct attacher *attacher,
                                    const struct thread_map_thread *thread) {
    int r = attacher_check_access(attacher, thread);

    if (r < 0 && r != -EACCES && attacher->error)
        *attacher->error = (struct error){0};
    return r ?: -EACCES;
}

static int attacher_attach(struct attacher *attacher, const struct thread_map_thread *thread) {
    CLEANUP(closep) int stat_fd = proc_open(thread->tid, PROC_STAT);
    struct proc_stat stat = {0};
    int r = stat_fd < 0 ? stat_fd : attacher_open(attacher, thread, stat_fd);

    if (r == -EACCES)
        r = attacher_explain_refusal(attacher, thread);
    attacher->changed = true;
    inherit_detector_drain(&attacher->detector);
    if (r != -ESRCH && r != -EPERM)
        return r;
    inherit_detector_close(&attacher->detector, thread->tid);
    attacher_detach(attacher, thread->pid, r == -ESRCH ? thread->tid : 0);
    if (r == -EPERM) {
        attacher->evlist->has_left_out = true;
        return table_put(&attacher->thread_map.left_out, (uint32_t)thread->pid, 1);
    }
    /* A zombie stays in the listings, and must not count as a new thread each time. */
    if (stat_fd >= 0 && proc_reread_stat(stat_fd, &stat) == 0 && stat.exiting)
        return table_put(&attacher->done, (uint32_t)thread->tid, 1);
    return 0;
}

/* 1 if the thread has been on a CPU, and so has written its PERF_RECORD_SWITCH, or is gone. */
static int thread_has_run(int32_t tid) {
    struct proc_status status;
    struct proc_stat stat = {0};
    int r = proc_read_status(tid, &status);

    if (r < 0)
        return r == -ESRCH ? 1 : r;
    r = proc_read_stat(tid, &stat);
    if (r < 0)
        return r == -ESRCH ? 1 : r;
    return status.switches || stat.cpu_ticks;
}

/* For a thread that was not in the first listing. -EAGAIN if what it inherited is unknown. */
static int attacher_attach_new_thread(struct attacher *attacher,
                                      const struct thread_map_thread *thread) {
    struct proc_stat stat = {0};
    int32_t origin;

    if (!attacher->detecting)
        return -EAGAIN;
    for (;; clock_sleep_ns(PAUSE_NS)) {
        int has_run = thread_has_run(thread->tid);

        if (has_run < 0)
            return has_run;
        inherit_detector_drain(&attacher->detector);

        enum inheritance inherited =
            inherit_detector_query(&attacher->detector, thread->tid, &origin);

        if (inherited == INHERITED_ALL)
            return 0;
        if (attacher->detector.records_lost || clock_now_ns() > attacher->deadline)
            return -EAGAIN;
        if (!has_run)
            continue;
        if (inherited == INHERITED_NOTHING)
            return attacher_attach(attacher, thread);
        /* One with only some events does no harm once it is gone, but may have left a child. */
        if (proc_read_stat(thread->tid, &stat) != -ESRCH)
            attacher_detach(attacher, 0, origin);
        attacher->changed = true;
        return 0;
    }
}

/*
 * A fork that began before the events were opened gives a child without them, which shows up only
 * when the fork ends. Wait until each thread has been seen asleep, or has run on for a while.
 */
static void attacher_wait_for_forks(struct attacher *attacher) {
    uint64_t until = clock_now_ns() + FORK_WAIT_NS;

    for (uint64_t pause = PAUSE_NS; attacher->running_threads.count && clock_now_ns() < until;
         pause = MIN(2 * pause, 2 * NS_PER_MS)) {
        clock_sleep_ns(pause);
        inherit_detector_drain(&attacher->detector);
        for (size_t i = attacher->running_threads.count; i-- > 0;) {
            const struct running_thread *thread = &attacher->running_threads.items[i];
            struct proc_stat stat = {0};

            if (proc_read_stat(thread->tid, &stat) < 0 ||
                (stat.state != 'R' && stat.state != 'D') || stat.cpu_ticks >= thread->cpu_ticks + 2)
                array_swap_remove(&attacher->running_threads, i);
        }
    }
    attacher->running_threads.count = 0;
}

static int attacher_round(struct attacher *attacher, bool first) {
    int r = thread_map_take(&attacher->thread_map, attacher->target);

    attacher->changed = false;
    ARRAY_FOREACH (thread, &attacher->thread_map.threads) {
        if (r < 0)
            break;
        if (table_get(&attacher->done, (uint32_t)thread->tid) ||
            table_get(&attacher->thread_map.left_out, (uint32_t)thread->pid))
            continue;
        r = first ? attacher_attach(attacher, thread)
                  : attacher_attach_new_thread(attacher, thread);
    }
    /* Also after -EAGAIN, since the last attempt's events are kept. */
    attacher_poll_exec_watches(attacher);
    return r;
}

/* 0 when every thread is done; -EAGAIN when some may not be, though none is done twice. */
static int attacher_attempt(struct attacher *attacher) {
    int r = attacher->detecting
                ? inherit_detector_init(&attacher->detector, attacher->quotas, attacher->error)
                : 0;
    unsigned clean = 0;

    if (r < 0)
        return r;
    r = attacher_round(attacher, true);
    if (r < 0)
        return r;
    attacher->deadline = clock_now_ns() + ATTEMPT_NS;
    for (unsigned round = 0; clean < 2; round++) {
        if (round == ROUNDS_MAX || clock_now_ns() > attacher->deadline)
            return -EAGAIN;
        attacher_wait_for_forks(attacher);
        r = attacher_round(attacher, false);
        if (r < 0)
            return r;
        clean = attacher->changed ? 0 : clean + 1;
    }
    return 0;
}

static int attacher_retry(struct attacher *attacher, bool detecting) {
    while (attacher->evlist->points.count)
        evlist_drop_point(attacher->evlist, 0);
    attacher_reset(attacher);
    attacher->detecting = detecting;
    return attacher_attempt(attacher);
}

static int attach_threads(struct evlist *evlist, const struct target *target,
                          const struct quotas *quotas, struct warnings *warnings,
                          struct error *error) {
    struct error failure = {0};
    CLEANUP(attacher_deinit)
    struct attacher attacher = {
        .evlist = evlist,
        .target = target,
        .quotas = quotas,
        .error = &failure,
    };
    int r = attacher_attempt(&attacher);

    for (unsigned attempt = 0; r == -EAGAIN && attempt < DETECTING_ATTEMPTS; attempt++) {
        r = attacher_retry(&attacher, true);
        /* The detector takes two fds for each thread and CPU. Beyond the quota, do without. */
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

/* One attach point for each cgroup, or one for the system. */
static int attach_cpus(struct evlist *evlist, const struct target *target, struct error *error) {
    evlist->attach_complete = true;
    for (int32_t cgroup = target->kind == TARGET_CGROUPS ? 0 : -1;
         cgroup < (int32_t)target->cgroups.count; cgroup++) {
        struct attach_point point = {.pid = -1, .tid = -1, .cgroup = cgroup};
        int r = evlist_add_point(evlist, target, point, error);

        if (r < 0)
            return r;
    }
    return 0;
}

int evlist_attach(struct evlist *evlist, const struct target *target,
                  const struct event_spec *specs, size_t count, const struct quotas *quotas,
                  struct warnings *warnings, struct error *error) {
    *evlist = (struct evlist){.fd_charge.quota = quotas->fds};
    for (size_t i = 0; i < count; i++)
        if (evlist_add_spec(evlist, specs[i]) < 0) {
            evlist_deinit(evlist);
            return -ENOMEM;
        }

    int r = target->kind == TARGET_TASKS ? attach_threads(evlist, target, quotas, warnings, error)
                                         : attach_cpus(evlist, target, error);

    if (r < 0)
        evlist_deinit(evlist);
    return r;
}
