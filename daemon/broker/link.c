#include "daemon/broker/link.h"

#include "daemon/broker/stray_fds.h"
#include "daemon/ipc/fdpass.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

static void queued_notice_deinit(struct queued_notice *queued) {
    free(queued->bytes);
    stray_fds_close(&queued->fd);
}

static int link_try(const struct link *link, const struct queued_notice *queued) {
    return fdpass_send(sd_event_source_get_io_fd(link->source), queued->bytes, queued->size,
                       &queued->fd, queued->fd >= 0, MSG_DONTWAIT);
}

static int link_on_writable(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct link *link = context;
    size_t done = 0;
    int r = 0;

    while (done < link->queue.count && (r = link_try(link, &link->queue.items[done])) == 0)
        queued_notice_deinit(&link->queue.items[done++]);
    link->queue.count -= done;
    memmove(link->queue.items, link->queue.items + done,
            link->queue.count * sizeof(*link->queue.items));
    /* After any other error no ping gets through either, and so the child is replaced. */
    return sd_event_source_set_enabled(source, r == -EAGAIN ? SD_EVENT_ON : SD_EVENT_OFF);
}

int link_open(struct link *link, sd_event *event, bool can_answer) {
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return negative_errno();

    CLEANUP(closep) int ours = pair[0];
    CLEANUP(closep) int theirs = pair[1];

    if (!can_answer && shutdown(ours, SHUT_RD) < 0)
        return negative_errno();

    int r = sd_event_add_io(event, &link->source, ours, EPOLLOUT, link_on_writable, link);

    if (r < 0)
        return r;
    sd_event_source_set_io_fd_own(link->source, TAKE_FD(ours) >= 0);
    sd_event_source_set_enabled(link->source, SD_EVENT_OFF);
    return TAKE_FD(theirs);
}

void link_close(struct link *link) {
    link->source = sd_event_source_disable_unref(link->source);
    ARRAY_FOREACH (queued, &link->queue)
        queued_notice_deinit(queued);
    array_deinit(&link->queue);
}

int link_send(struct link *link, const struct notice *notice, const struct grant_info *grant,
              int fd) {
    size_t size = sizeof(*notice) + (grant ? grant_info_size(grant) : 0);
    CLEANUP(freep) char *bytes = malloc(size);

    if (!link->source || !bytes)
        return bytes ? -EPIPE : -ENOMEM;
    memcpy(bytes, notice, sizeof(*notice));
    if (grant)
        memcpy(bytes + sizeof(*notice), grant, grant_info_size(grant));

    int r = link->queue.count ? -EAGAIN : link_try(link, &(struct queued_notice){bytes, size, fd});

    if (r != -EAGAIN)
        return r;
    if (array_reserve(&link->queue, 1) < 0)
        return -ENOMEM;
    if (fd >= 0 && (fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return negative_errno();
    link->queue.items[link->queue.count++] = (struct queued_notice){TAKE_PTR(bytes), size, fd};
    sd_event_source_set_enabled(link->source, SD_EVENT_ON);
    return 0;
}

bool link_take_answers(struct link *link) {
    bool answered = false;
    char byte;

    while (link->source &&
           recv(sd_event_source_get_io_fd(link->source), &byte, 1, MSG_DONTWAIT) > 0)
        answered = true;
    return answered;
}
