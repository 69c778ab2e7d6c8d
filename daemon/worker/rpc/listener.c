#include "daemon/worker/rpc/listener.h"

#include "daemon/worker/rpc/connection.h"
#include "daemon/worker/rpc/fairness.h"
#include "daemon/worker/rpc/stray_fds.h"
#include "lib/base/clock.h"

#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define PAUSE_US 100000

static int accept_client(int listener) {
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    return fd < 0 ? negative_errno() : fd;
}

static void listener_accept(struct listener *listener) {
    int fd = accept_client(listener->fd);
    bool last_fd = fd == -EMFILE && listener->spare_fd >= 0;

    if (last_fd) {
        closep(&listener->spare_fd);
        fd = accept_client(listener->fd);
    }
    if (fd >= 0)
        connection_accept(listener->connections, fd, last_fd);
    if (listener->spare_fd < 0)
        listener->spare_fd = eventfd(0, EFD_CLOEXEC);
    if (fd < 0 && fd != -EAGAIN && fd != -ECONNABORTED && fd != -EINTR) {
        log_message(LOG_WARNING, "Could not accept a client, and will try again: %s.",
                    strerror(-fd));
        sd_event_source_set_enabled(listener->source, SD_EVENT_OFF);
        sd_event_source_set_time_relative(listener->pause, PAUSE_US);
        sd_event_source_set_enabled(listener->pause, SD_EVENT_ONESHOT);
    }
}

static int listener_on_client(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct listener *listener = context;
    uint64_t began = clock_now_ns();

    if (!fairness_admit(source, &listener->loop_time))
        return 0;
    listener_accept(listener);
    listener->loop_time.ns += clock_now_ns() - began;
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

int listener_start(struct listener *listener, struct connections *connections) {
    sd_event *event = connections->service->maintenance.event;

    listener->connections = connections;
    stray_fds_forbid(listener->fd);
    listener->spare_fd = eventfd(0, EFD_CLOEXEC);
    if (listener->spare_fd < 0 || fcntl(listener->fd, F_SETFL, O_NONBLOCK) < 0)
        return negative_errno();

    int r = sd_event_add_io(event, &listener->source, listener->fd, EPOLLIN, listener_on_client,
                            listener);

    if (r < 0)
        return r;
    r = sd_event_add_time_relative(event, &listener->pause, CLOCK_MONOTONIC, PAUSE_US, 1000,
                                   listener_on_pause_end, listener);
    return r < 0 ? r : sd_event_source_set_enabled(listener->pause, SD_EVENT_OFF);
}

void listener_deinit(struct listener *listener) {
    listener->source = sd_event_source_disable_unref(listener->source);
    listener->pause = sd_event_source_disable_unref(listener->pause);
    closep(&listener->fd);
    closep(&listener->spare_fd);
}
