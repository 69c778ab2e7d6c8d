#include "lib/target/task_exit_event.h"

#include "lib/target/event_spec.h"

#include <poll.h>

int task_exit_event_init(struct task_exit_event *exit_event, int32_t tid,
                         const struct quotas *quotas, struct error *error) {
    struct perf_event_attr attr = dummy_attr();

    attr.disabled = 1;

    CLEANUP(closep) int fd = event_open(&attr, tid, -1);

    if (fd < 0)
        return fd == -ESRCH ? fd : open_errno_explain(fd, "dummy", error);

    int r = ring_init(&exit_event->ring, fd, 0, quotas->ring_bytes, error);

    if (r < 0)
        return r;
    exit_event->fd = TAKE_FD(fd);
    return 0;
}

void task_exit_event_deinit(struct task_exit_event *exit_event) {
    ring_deinit(&exit_event->ring);
    closep(&exit_event->fd);
}

bool event_has_pollhup(int fd) {
    struct pollfd watch = {.fd = fd};

    return poll(&watch, 1, 0) > 0;
}
