/* The socket on which the broker sends notices to a child. What does not fit waits in a queue. */
#pragma once

#include "daemon/ipc/control.h"
#include "lib/base/array.h"

#include <systemd/sd-event.h>

struct queued_notice {
    void *bytes;
    size_t size;
    int fd;
};

/* All zeros is closed. A child that leaves its notices unread is replaced, which bounds the queue.
 */
struct link {
    sd_event_source *source; /* owns the socket */
    ARRAY(struct queued_notice) queue;
};

/* Returns the child's end. Only a child that `can_answer` can send anything. */
int link_open(struct link *link, sd_event *event, bool can_answer);
void link_close(struct link *link);
/* `grant` may be NULL, and `fd` -1; the fd stays the caller's. */
MUST_CHECK int link_send(struct link *link, const struct notice *notice,
                         const struct grant_info *grant, int fd);
/* Whether the child has sent anything since the last call. */
bool link_take_answers(struct link *link);
