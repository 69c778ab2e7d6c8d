#include "daemon/broker/listener.h"

#include "daemon/broker/grants.h"
#include "daemon/broker/quotas.h"
#include "daemon/broker/stray_fds.h"
#include "daemon/broker/workers.h"
#include "lib/base/clock.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define PAUSE_US 100000
#define FLOOD_ACCEPTS 2048 /* in a second */
#define FLOOD_BACKLOG 16
#define FLOOD_US 2000000

/* The texts are the daemon's own, and need no escaping. */
static void send_refusal(int socket, const struct error *error) {
    char reply[sizeof(*error) + 128];
    int length =
        snprintf(reply, sizeof(reply),
                 "{\"error\":\"io.kperf.%s\",\"parameters\":{\"cause\":\"%s\",\"remedy\":\"%s\"}}",
                 error_kind_name(error->kind), error->cause, error->remedy);

    send(socket, reply, (size_t)length + 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* An idle worker is kept only for speed, so it makes way for one that is needed. */
static int check_room_for_worker(struct broker *broker, const struct broker_user *user,
                                 const struct grant_info *grant, struct error *error) {
    bool own = user->used[QUOTA_WORKERS] >= grant->limits[QUOTA_WORKERS];

    if (quota_check(broker, user, grant, QUOTA_WORKERS, 1, NULL) < 0)
        workers_stop_one_idle(broker, own ? user : NULL);
    return quota_check(broker, user, grant, QUOTA_WORKERS, 1, error);
}

static int hand_over(struct worker *worker, const struct peer_identity *peer, int socket) {
    struct broker_grant *grant = grant_get(worker, peer->grant, 0);
    int r = grant ? worker_start(worker) : -ENOMEM;

    if (r < 0)
        return r;

    struct notice notice = {NOTICE_CONNECTION, .connection = {.grant = grant->info->id,
                                                              .uid = peer->creds.uid,
                                                              .pid = peer->pid,
                                                              .error = peer->error}};

    r = link_send(&worker->process.link, &notice, NULL, socket);
    if (r < 0)
        return r;
    grant->connections++;
    quota_set_used(worker, QUOTA_CONNECTIONS, worker->used[QUOTA_CONNECTIONS] + 1);
    return 0;
}

static int admit(struct broker *broker, const struct broker_user *user, struct peer_identity *peer,
                 int socket, struct error *error) {
    /* Limits do not depend on namespaces, so a flood is refused before /proc is read. */
    grant_evaluate(broker, &peer->creds, peer->grant);

    int r = quota_check(broker, user, peer->grant, QUOTA_CONNECTIONS, 1, error);

    if (r < 0)
        return r;
    peer_identify(peer, socket);
    /* A client that was killed as it connected is not worth a worker. */
    if (peer->error && poll(&(struct pollfd){.fd = socket}, 1, 0) > 0)
        return 0;

    struct worker *worker = worker_find(broker, &peer->creds);

    r = worker ? 0 : check_room_for_worker(broker, user, peer->grant, error);
    if (r < 0)
        return r;
    worker = worker ?: worker_new(broker, &peer->creds);
    if (!worker)
        return -ENOMEM;
    r = hand_over(worker, peer, socket);
    /* It has just died, and SIGCHLD is still to come. */
    if ((r == -EPIPE || r == -ECONNRESET) && worker->process.pid) {
        worker_reset(worker, "has died");
        r = hand_over(worker, peer, socket);
    }
    worker_update(worker);
    return r;
}

static void listener_admit(struct listener *listener, int socket) {
    CLEANUP(peer_identity_deinit) struct peer_identity peer = PEER_IDENTITY_NONE;
    struct error error = {0};
    int r = peer_read_ids(&peer, socket);
    struct broker_user *user = r < 0 ? NULL : user_get(listener->broker, peer.creds.uid);

    if (r == 0)
        r = user ? admit(listener->broker, user, &peer, socket, &error) : -ENOMEM;
    if (r < 0) {
        error_from_errno(&error, r, "accept the connection");
        send_refusal(socket, &error);
    }
    if (r < 0 && user)
        log_user_audit(user->references > 1 ? &user->log_limit : &listener->log_limit, user->uid,
                       &(struct audit){AUDIT_REFUSE, peer.pid, .refusal = &error});
    user_put(listener->broker, user);
}

/*
 * All users wait in one queue, so its length is the delay that a flood causes. It is short only
 * during one, since a connect that may not block fails when the queue is full.
 */
static void listener_count_accept(struct listener *listener) {
    uint64_t now = clock_now_ns();

    if (now - listener->counted_since >= NS_PER_S) {
        listener->counted_since = now;
        listener->accepts = 0;
    }
    if (++listener->accepts == FLOOD_ACCEPTS &&
        sd_event_source_set_time_relative(listener->flood_end, FLOOD_US) >= 0 &&
        sd_event_source_set_enabled(listener->flood_end, SD_EVENT_ONESHOT) >= 0)
        listen(listener->fd, FLOOD_BACKLOG);
}

static int listener_on_flood_end(sd_event_source *source, uint64_t now, void *context) {
    const struct listener *listener = context;

    listen(listener->fd, SOMAXCONN);
    return 0;
}

/*
 * systemd's socket outlives a broker that ends during a flood. A listening socket has the
 * credentials of the last caller of listen(2), so one that no broker has touched is left alone.
 */
static void listener_restore_backlog(const struct listener *listener) {
    struct ucred last;
    socklen_t size = sizeof(last);

    if (getsockopt(listener->fd, SOL_SOCKET, SO_PEERCRED, &last, &size) == 0 &&
        last.uid == geteuid())
        listen(listener->fd, SOMAXCONN);
}

static int listener_on_client(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct listener *listener = context;
    int socket = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (socket >= 0) {
        listener->failing = false;
        listener_count_accept(listener);
        reload_resolve_names(listener->reload);
        listener_admit(listener, socket);
        stray_fds_close(&socket);
        return 0;
    }
    if (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR)
        return 0;
    if (!listener->failing)
        log_message(LOG_WARNING, "Could not accept a client, and will keep trying: %m.");
    listener->failing = true;
    sd_event_source_set_enabled(source, SD_EVENT_OFF);
    sd_event_source_set_time_relative(listener->pause, PAUSE_US);
    sd_event_source_set_enabled(listener->pause, SD_EVENT_ONESHOT);
    return 0;
}

static int listener_on_pause_end(sd_event_source *source, uint64_t now, void *context) {
    struct listener *listener = context;

    if (sd_event_source_set_enabled(listener->source, SD_EVENT_ON) < 0) {
        sd_event_source_set_time_relative(source, PAUSE_US);
        sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
    }
    return 0;
}

int listener_start(struct listener *listener) {
    sd_event *event = listener->broker->event;

    stray_fds_forbid(listener->fd);
    if (fcntl(listener->fd, F_SETFL, O_NONBLOCK) < 0)
        return negative_errno();
    listener_restore_backlog(listener);

    int r = sd_event_add_io(event, &listener->source, listener->fd, EPOLLIN, listener_on_client,
                            listener);

    if (r < 0)
        return r;
    r = sd_event_add_time(event, &listener->flood_end, CLOCK_MONOTONIC, UINT64_MAX, 0,
                          listener_on_flood_end, listener);
    if (r < 0)
        return r;
    return sd_event_add_time(event, &listener->pause, CLOCK_MONOTONIC, UINT64_MAX, 1000,
                             listener_on_pause_end, listener);
}

void listener_deinit(struct listener *listener) {
    listener->source = sd_event_source_disable_unref(listener->source);
    listener->pause = sd_event_source_disable_unref(listener->pause);
    listener->flood_end = sd_event_source_disable_unref(listener->flood_end);
    stray_fds_close(&listener->fd);
}
