#include "daemon/broker/workers.h"

#include "daemon/broker/grants.h"
#include "daemon/broker/quotas.h"
#include "daemon/broker/sessions.h"
#include "daemon/broker/stale_probes.h"
#include "daemon/broker/stray_fds.h"
#include "lib/base/clock.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define PING_US (UINT64_C(2) * 1000 * 1000)
#define OPENER_PINGS 3
#define WORKER_PINGS 5
#define STOPPING_PINGS 10
#define RESTORE_CRASHES_MAX 2
#define REQUESTS_QUEUED_BYTES 16384
#define REQUESTS_QUEUED_MAX 128 /* more than fit in those */

/* A pair of fds that are closed at the end of the block, unless taken. */
struct fd_pair {
    int fds[2];
};

#define FD_PAIR_NONE ((struct fd_pair){{-1, -1}})

static void fd_pair_close(struct fd_pair *pair) {
    closep(&pair->fds[0]);
    closep(&pair->fds[1]);
}

static void child_kill(struct broker_child *child) {
    /* The pid is cleared when it is reaped, so it cannot be another's. */
    if (child->pid)
        kill(child->pid, SIGKILL);
    link_close(&child->link);
    child->pid = 0;
    child->missed_pings = 0;
}

/* `first` and `second` are the fds after those that control.h gives to every child. */
static int child_start(struct worker *worker, struct broker_child *child, int first, int second) {
    struct broker *broker = worker->broker;
    bool is_opener = child == &worker->opener;
    CLEANUP(closep) int notices = link_open(&child->link, broker->event, is_opener);
    const int fds[] = {notices, worker->creds.pid_namespace_fd, worker->creds.user_namespace_fd,
                       first, second};
    struct notice setup = {.type = NOTICE_SETUP};
    char uid[16]; /* only for ps to show */

    if (notices < 0)
        return notices;
    snprintf(uid, sizeof(uid), "%u", worker->creds.uid);

    pid_t pid = program_spawn(is_opener ? &broker->opener_program : &broker->worker_program, uid,
                              fds, COUNT_OF(fds));

    if (pid < 0)
        return pid;
    child->pid = pid;
    setup.setup.creds = worker->creds;
    setup.setup.worker_pid = worker->process.pid;
    setup.setup.user_only = broker->user_only;
    return link_send(&child->link, &setup, NULL, -1);
}

static int opener_tell_of_symbolizer(struct worker *worker) {
    struct notice notice = {NOTICE_SYMBOLIZER, .symbolizer.cookie = worker->symbolizer_cookie};

    return worker->opener.pid && worker->symbolizer_cookie
               ? link_send(&worker->opener.link, &notice, NULL, -1)
               : 0;
}

static int opener_try_start(struct worker *worker) {
    CLEANUP(fd_pair_close) struct fd_pair control = FD_PAIR_NONE;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control.fds) < 0)
        return negative_errno();

    int r = child_start(worker, &worker->opener, control.fds[0], worker->broker->uprobe_events);

    if (r < 0)
        return r;
    r = grants_send(worker) ?: opener_tell_of_symbolizer(worker);
    if (r < 0)
        return r;
    return link_send(&worker->process.link, &(struct notice){.type = NOTICE_OPENER}, NULL,
                     control.fds[1]);
}

static int opener_start(struct worker *worker) {
    child_kill(&worker->opener);

    int r = opener_try_start(worker);

    if (r < 0)
        child_kill(&worker->opener);
    return r;
}

static int worker_ping(struct worker *worker) {
    struct notice ping = {NOTICE_PING, .ping.policy_seq = worker->broker->policy_seq};

    return link_send(&worker->process.link, &ping, NULL, -1);
}

/* control.h explains the choice. Fails as pipe2 does. */
static int requests_open(struct fd_pair *ends) {
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends->fds) < 0)
        return -1;
    stray_fds_forbid(ends->fds[0]);
    if (!stray_fds_possible(ends->fds[0]))
        return setsockopt(ends->fds[1], SOL_SOCKET, SO_SNDBUF, &(int){REQUESTS_QUEUED_BYTES},
                          sizeof(int));
    fd_pair_close(ends);
    return pipe2(ends->fds, O_CLOEXEC | O_DIRECT | O_NONBLOCK);
}

static int worker_try_start(struct worker *worker) {
    struct broker *broker = worker->broker;
    CLEANUP(fd_pair_close) struct fd_pair requests = FD_PAIR_NONE;
    CLEANUP(fd_pair_close) struct fd_pair replies = FD_PAIR_NONE;

    if (requests_open(&requests) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, replies.fds) < 0 ||
        shutdown(replies.fds[0], SHUT_RD) < 0)
        return negative_errno();

    int r = sd_event_add_io(broker->event, &worker->requests_source, requests.fds[0], EPOLLIN,
                            broker->on_request, worker);

    if (r < 0)
        return r;
    sd_event_source_set_io_fd_own(worker->requests_source, TAKE_FD(requests.fds[0]) >= 0);
    worker->replies_fd = TAKE_FD(replies.fds[0]);
    worker->policy_seq = broker->policy_seq;
    r = child_start(worker, &worker->process, requests.fds[1], replies.fds[1]);
    return r < 0 ? r : opener_start(worker);
}

void worker_kill_symbolizer(struct worker *worker) {
    for (size_t i = 0; i < SYMBOLIZERS_MAX; i++)
        if (worker->symbolizers[i])
            kill(worker->symbolizers[i], SIGKILL);
}

/* Kills its processes, and gives back all that only they held. */
static void worker_end(struct worker *worker) {
    struct broker *broker = worker->broker;

    child_kill(&worker->process);
    child_kill(&worker->opener);
    worker_kill_symbolizer(worker);
    worker->requests_source = sd_event_source_disable_unref(worker->requests_source);
    closep(&worker->replies_fd);
    for (size_t i = broker->sessions.count; i-- > 0;) {
        struct broker_session *session = broker->sessions.items[i];

        if (session->worker != worker || session->stage == SESSION_UNRESTORED)
            continue;
        session->crashes += session->id == worker->restoring;
        session->stage =
            session->crashes < RESTORE_CRASHES_MAX ? SESSION_STORED : SESSION_UNRESTORED;
        if (session->entry.fd < 0)
            session_remove(session, false);
    }
    worker->restoring = 0;
    ARRAY_FOREACH (grant, &worker->grants)
        (*grant)->connections = 0;
    for (enum quota_kind kind = 0; kind < QUOTA_COUNT; kind++)
        if (kind != QUOTA_SESSIONS)
            quota_set_used(worker, kind, 0);
}

int worker_start(struct worker *worker) {
    struct broker *broker = worker->broker;

    if (worker->process.pid)
        return 0;
    /* Nothing would tell it to stop. */
    if (broker->stopping)
        return -ESHUTDOWN;
    worker->started_at = clock_now_ns();
    worker->stopping = false;
    quota_set_used(worker, QUOTA_WORKERS, 1);
    if (sd_event_source_get_enabled(broker->ping_source, NULL) <= 0) {
        sd_event_source_set_time_relative(broker->ping_source, PING_US);
        sd_event_source_set_enabled(broker->ping_source, SD_EVENT_ONESHOT);
    }

    int r = worker_try_start(worker);

    if (r < 0)
        worker_end(worker);
    return r;
}

static void worker_free(struct worker *worker) {
    struct broker *broker = worker->broker;

    for (size_t i = 0; i < broker->workers.count; i++)
        if (broker->workers.items[i] == worker)
            array_swap_remove(&broker->workers, i);
    grants_sweep(worker);
    array_deinit(&worker->grants);
    sd_event_source_disable_unref(worker->idle_source);
    closep(&worker->creds.pid_namespace_fd);
    closep(&worker->creds.user_namespace_fd);
    user_put(broker, worker->user);
    free(worker);
}

/* The worker exits at EOF. It no longer counts, so that a new one can take its place at once. */
static void worker_stop(struct worker *worker) {
    worker->stopping = true;
    worker->process.missed_pings = 0;
    link_close(&worker->process.link);
    quota_set_used(worker, QUOTA_WORKERS, 0);
    sd_event_source_set_enabled(worker->idle_source, SD_EVENT_OFF);
}

static int worker_on_idle(sd_event_source *source, uint64_t now, void *context) {
    worker_stop(context);
    return 0;
}

struct worker *worker_new(struct broker *broker, struct client_creds *creds) {
    struct worker *worker = malloc(sizeof(*worker));

    if (!worker)
        return NULL;
    *worker = (struct worker){
        .broker = broker,
        .user = user_get(broker, creds->uid),
        .number = ++broker->last_worker_number,
        .creds = *creds,
        .replies_fd = -1,
    };
    creds->pid_namespace_fd = creds->user_namespace_fd = -1;
    if (worker->user && array_push(&broker->workers, worker) == 0 &&
        sd_event_add_time(broker->event, &worker->idle_source, CLOCK_MONOTONIC, UINT64_MAX, 1000,
                          worker_on_idle, worker) >= 0)
        return worker;
    worker_free(worker);
    return NULL;
}

struct worker *worker_find(const struct broker *broker, const struct client_creds *creds) {
    ARRAY_FOREACH (each, &broker->workers) {
        const struct client_creds *own = &(*each)->creds;

        if (!(*each)->stopping && own->uid == creds->uid && own->confined == creds->confined &&
            namespace_equal(own->pid_namespace, creds->pid_namespace) &&
            namespace_equal(own->user_namespace, creds->user_namespace))
            return *each;
    }
    return NULL;
}

static bool worker_is_idle(const struct worker *worker) {
    return worker->process.pid && !worker->stopping && !worker->used[QUOTA_CONNECTIONS] &&
           !worker->used[QUOTA_SESSIONS];
}

void worker_update(struct worker *worker) {
    bool idle = worker_is_idle(worker) && worker->idle_limit_ns < INT64_MAX;

    grants_sweep(worker);
    if (!worker->process.pid && !worker->used[QUOTA_SESSIONS]) {
        worker_free(worker);
        return;
    }
    if (idle)
        sd_event_source_set_time_relative(worker->idle_source, worker->idle_limit_ns / NS_PER_US);
    sd_event_source_set_enabled(worker->idle_source, idle ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

/* For its stored sessions. One that dies young waits for the next ping, so as not to spin. */
static void worker_restart(struct worker *worker) {
    if (worker->used[QUOTA_SESSIONS] &&
        clock_now_ns() - worker->started_at > PING_US * NS_PER_US / 2)
        (void)!worker_start(worker);
    worker_update(worker);
}

void worker_reset(struct worker *worker, const char *why) {
    char line[160];

    snprintf(line, sizeof(line), "The worker %s. Its attached sessions are lost.", why);
    log_user_message(&worker->user->log_limit, worker->user->uid, LOG_ERR, line);
    worker->broker->failed |= worker->broker->stopping;
    worker_end(worker);
}

void worker_replace(struct worker *worker, const char *why) {
    worker_reset(worker, why);
    worker_restart(worker);
}

static void opener_replace(struct worker *worker, const char *why) {
    char line[160];

    snprintf(line, sizeof(line), "The opener %s, and is being replaced.", why);
    log_user_message(&worker->user->log_limit, worker->user->uid, LOG_ERR, line);
    child_kill(&worker->opener);
}

static void worker_check(struct worker *worker) {
    struct broker_child *opener = &worker->opener;

    if (!worker->process.pid) {
        worker_restart(worker);
        return;
    }
    if (worker->process.missed_pings++ >= (worker->stopping ? STOPPING_PINGS : WORKER_PINGS)) {
        worker_replace(worker, "did not answer, and was killed");
        return;
    }
    if (worker->stopping)
        return;
    if (link_take_answers(&opener->link))
        opener->missed_pings = 0;
    if (opener->pid && opener->missed_pings++ >= OPENER_PINGS)
        opener_replace(worker, "did not answer");
    if (!opener->pid)
        (void)opener_start(worker);
    /* One that cannot be sent counts as missed. */
    (void)!link_send(&opener->link, &(struct notice){.type = NOTICE_PING}, NULL, -1);
    (void)worker_ping(worker);
}

static int workers_on_ping(sd_event_source *source, uint64_t now, void *context) {
    struct broker *broker = context;

    for (size_t i = broker->workers.count; i-- > 0;)
        worker_check(broker->workers.items[i]);
    sd_event_source_set_time_relative(source, PING_US);
    return sd_event_source_set_enabled(source,
                                       broker->workers.count ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

static void describe_status(int status, char *text, size_t size) {
    if (WIFSIGNALED(status))
        snprintf(text, size, "was killed by signal %d", WTERMSIG(status));
    else if (WEXITSTATUS(status) == EXIT_UNCONFINED)
        snprintf(text, size, "could not give up its privileges, and exited");
    else
        snprintf(text, size, "exited with status %d", WEXITSTATUS(status));
}

/* Whether `pid` was this worker's process or its opener. */
static bool worker_reap(struct worker *worker, pid_t pid, int status) {
    char why[64];

    describe_status(status, why, sizeof(why));
    for (size_t i = 0; i < SYMBOLIZERS_MAX; i++)
        if (worker->symbolizers[i] == pid)
            worker->symbolizers[i] = 0;
    if (pid == worker->opener.pid) {
        bool young = !worker->opener.missed_pings;

        worker->opener.pid = 0;
        opener_replace(worker, why);
        if (!young && !worker->stopping)
            (void)opener_start(worker);
        return true;
    }
    if (pid != worker->process.pid)
        return false;
    worker->process.pid = 0;
    /* It may have closed sessions just before it exited, or handed its end to another writer. */
    for (int i = 0; i < REQUESTS_QUEUED_MAX; i++)
        worker->broker->on_request(worker->requests_source, -1, 0, worker);
    if (!worker->stopping || status) {
        worker_replace(worker, why);
    } else {
        worker_end(worker);
        worker_update(worker);
    }
    return true;
}

static int workers_on_child(sd_event_source *source, const struct signalfd_siginfo *info,
                            void *context) {
    struct broker *broker = context;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        bool logged = false;

        stale_probes_remove_soon(broker->uprobe_events);
        for (size_t i = 0; !logged && i < broker->workers.count; i++)
            logged = worker_reap(broker->workers.items[i], pid, status);
        if (!logged && WIFEXITED(status) && WEXITSTATUS(status) == EXIT_UNCONFINED)
            log_message(LOG_ERR, "Process %d could not give up its privileges, and exited.", pid);
    }
    return 0;
}

int workers_init(struct broker *broker) {
    int r = sd_event_add_signal(broker->event, NULL, SIGCHLD, workers_on_child, broker);

    if (r < 0)
        return r;
    r = sd_event_add_time(broker->event, &broker->ping_source, CLOCK_MONOTONIC, UINT64_MAX, 0,
                          workers_on_ping, broker);
    return r < 0 ? r : sd_event_source_set_enabled(broker->ping_source, SD_EVENT_OFF);
}

void workers_deinit(struct broker *broker) {
    while (broker->sessions.count)
        session_remove(broker->sessions.items[broker->sessions.count - 1], true);
    while (broker->workers.count) {
        worker_end(broker->workers.items[0]);
        worker_free(broker->workers.items[0]);
    }
    array_deinit(&broker->sessions);
    table_deinit(&broker->sessions_by_id);
    array_deinit(&broker->workers);
    ARRAY_FOREACH (user, &broker->users)
        free(*user);
    array_deinit(&broker->users);
    sd_event_source_disable_unref(broker->ping_source);
}

bool workers_stop_one_idle(struct broker *broker, const struct broker_user *user) {
    ARRAY_FOREACH (worker, &broker->workers) {
        if (worker_is_idle(*worker) && (!user || (*worker)->user == user)) {
            worker_stop(*worker);
            return true;
        }
    }
    return false;
}

void workers_stop(struct broker *broker) {
    broker->stopping = true;
    ARRAY_FOREACH (worker, &broker->workers)
        if ((*worker)->process.pid && !(*worker)->stopping)
            worker_stop(*worker);
}

bool workers_are_running(const struct broker *broker) {
    ARRAY_FOREACH (worker, &broker->workers)
        if ((*worker)->process.pid)
            return true;
    return false;
}

void workers_announce_policy(struct broker *broker) {
    broker->policy_seq++;
    ARRAY_FOREACH (worker, &broker->workers)
        (void)worker_ping(*worker);
}

bool workers_have_policy(const struct broker *broker) {
    ARRAY_FOREACH (each, &broker->workers)
        if ((*each)->process.pid && !(*each)->stopping && (*each)->policy_seq != broker->policy_seq)
            return false;
    return true;
}

int worker_spawn_symbolizer(struct worker *worker, uint64_t memory_limit, int fds[2]) {
    CLEANUP(fd_pair_close) struct fd_pair ends = FD_PAIR_NONE;
    pid_t *slot = worker->symbolizers;
    char limit[24];

    worker_kill_symbolizer(worker);
    while (*slot)
        if (++slot == worker->symbolizers + SYMBOLIZERS_MAX)
            return -EBUSY;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.fds) < 0)
        return negative_errno();
    snprintf(limit, sizeof(limit), "%" PRIu64,
             MIN(memory_limit, worker->user->ceiling[QUOTA_SYMBOLIZER_BYTES]));

    /* An opener that has not heard of the socket only refuses more. */
    if (getsockopt(ends.fds[0], SOL_SOCKET, SO_COOKIE, &worker->symbolizer_cookie,
                   &(socklen_t){sizeof(uint64_t)}) == 0)
        (void)!opener_tell_of_symbolizer(worker);

    pid_t pid = program_spawn(&worker->broker->symbolizer_program, limit, &ends.fds[1], 1);

    if (pid < 0)
        return pid;
    *slot = pid;
    fds[1] = (int)syscall(__NR_pidfd_open, pid, 0);
    if (fds[1] < 0)
        return negative_errno();
    fds[0] = TAKE_FD(ends.fds[0]);
    return 0;
}
