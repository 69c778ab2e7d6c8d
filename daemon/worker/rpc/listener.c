#include "daemon/worker/rpc/listener.h"

#include "daemon/worker/rpc/connection.h"
#include "daemon/worker/rpc/fairness.h"
#include "daemon/worker/rpc/stray_fds.h"
#include "daemon/worker/server.h"
#include "lib/base/clock.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define PAUSE_US 100000

static int remove_if_stale(const struct sockaddr_un *address, struct error *error) {
    CLEANUP(closep) int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct stat info;

    if (lstat(address->sun_path, &info) < 0)
        return 0;
    if (!S_ISSOCK(info.st_mode))
        return error_set(error, ERROR_INVALID_ARGUMENT, "Choose another path with --socket.",
                         "%s exists, and is not a socket.", address->sun_path);
    if (probe < 0)
        return negative_errno();
    if (connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 || errno == EAGAIN)
        return error_set(error, ERROR_BUSY, "Stop it first, or choose another path with --socket.",
                         "Another daemon is already listening on %s.", address->sun_path);
    return errno != ECONNREFUSED || unlink(address->sun_path) < 0 ? negative_errno() : 0;
}

static int listener_open(struct listener *listener, const struct sockaddr_un *address, uid_t owner,
                         struct error *error) {
    struct sockaddr_un parent = *address;
    int r = remove_if_stale(address, error);

    if (r < 0)
        return r;
    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener->fd < 0)
        return negative_errno();

    mode_t mask = umask(022);

    (void)mkdir(dirname(parent.sun_path), 0755);
    umask(0111);
    if (bind(listener->fd, (const struct sockaddr *)address, sizeof(*address)) < 0 ||
        listen(listener->fd, SOMAXCONN) < 0)
        r = negative_errno();
    umask(mask);
    /* In a sticky directory only its owner can remove it. Failing that, it is merely left stale. */
    if (r == 0 && lchown(address->sun_path, owner, (gid_t)-1) < 0)
        log_message(LOG_DEBUG, "Could not take ownership of %s.", address->sun_path);
    return r;
}

int listener_bind(struct listener *listener, const char *path, uid_t owner, struct error *error) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (!*path || strlen(path) >= sizeof(address.sun_path))
        return error_set(error, ERROR_INVALID_ARGUMENT, "Choose another path with --socket.",
                         "A socket's path must have from 1 to %zu bytes.",
                         sizeof(address.sun_path) - 1);
    memcpy(address.sun_path, path, strlen(path));

    int r = listener_open(listener, &address, owner, error);

    if (r < 0 && error->kind == ERROR_NONE)
        error_set(error, ERROR_FAILED,
                  "Choose a path in a directory that you can write to, with --socket.",
                  "Could not listen on %s: %s.", path, strerrordesc_np(-r));
    return r;
}

static int accept_client(int listener) {
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    return fd < 0 ? negative_errno() : fd;
}

static void listener_accept(struct server *server) {
    struct listener *listener = &server->listener;
    int fd = accept_client(listener->fd);
    bool last_fd = fd == -EMFILE && listener->spare_fd >= 0;

    if (last_fd) {
        closep(&listener->spare_fd);
        fd = accept_client(listener->fd);
    }
    if (fd >= 0)
        connection_accept(server, fd, last_fd);
    if (listener->spare_fd < 0)
        listener->spare_fd = eventfd(0, EFD_CLOEXEC);
    if (fd < 0 && fd != -EAGAIN && fd != -ECONNABORTED && fd != -EINTR) {
        log_message(LOG_WARNING, "Could not accept a client, and will try again: %s.",
                    strerrordesc_np(-fd));
        sd_event_source_set_enabled(listener->source, SD_EVENT_OFF);
        sd_event_source_set_time_relative(listener->pause, PAUSE_US);
        sd_event_source_set_enabled(listener->pause, SD_EVENT_ONESHOT);
    }
}

static int listener_on_client(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct server *server = context;
    uint64_t began = clock_now_ns();

    if (!fairness_admit(server, source, &server->listener.loop_ns))
        return 0;
    listener_accept(server);
    server->listener.loop_ns += clock_now_ns() - began;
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

int listener_start(struct listener *listener, struct server *server) {
    stray_fds_forbid(listener->fd);
    listener->spare_fd = eventfd(0, EFD_CLOEXEC);
    if (listener->spare_fd < 0 || fcntl(listener->fd, F_SETFL, O_NONBLOCK) < 0)
        return negative_errno();

    int r = sd_event_add_io(server->event, &listener->source, listener->fd, EPOLLIN,
                            listener_on_client, server);

    if (r >= 0)
        r = sd_event_add_time_relative(server->event, &listener->pause, CLOCK_MONOTONIC, PAUSE_US,
                                       1000, listener_on_pause_end, listener);
    return r < 0 ? r : sd_event_source_set_enabled(listener->pause, SD_EVENT_OFF);
}

void listener_deinit(struct listener *listener) {
    listener->source = sd_event_source_disable_unref(listener->source);
    listener->pause = sd_event_source_disable_unref(listener->pause);
    closep(&listener->fd);
    closep(&listener->spare_fd);
}
