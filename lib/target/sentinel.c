#include "lib/target/sentinel.h"

#include "lib/target/site.h"

#include <poll.h>

int sentinel_init(struct sentinel *sentinel, int32_t tid, const struct meters *meters,
                  struct error *error) {
    struct perf_event_attr attr = dummy_attr();

    attr.disabled = 1;

    CLEANUP(closep) int fd = event_open(&attr, tid, -1);

    if (fd < 0)
        return fd == -ESRCH ? fd : open_errno_explain(fd, "dummy", error);

    int r = ring_init(&sentinel->ring, fd, 0, meters->ring_bytes, error);

    if (r < 0)
        return r;
    sentinel->fd = TAKE_FD(fd);
    return 0;
}

void sentinel_deinit(struct sentinel *sentinel) {
    ring_deinit(&sentinel->ring);
    closep(&sentinel->fd);
}

bool event_has_hung_up(int fd) {
    struct pollfd watch = {.fd = fd};

    return poll(&watch, 1, 0) > 0;
}
