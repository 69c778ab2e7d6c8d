/*
 * A connection to the worker that has a session which this worker's client may see: another user's,
 * for root, or a container's. That worker may have been taken over, so its replies are decoded and
 * bounded like a client's calls, and the session's id and owner are the broker's.
 */
#pragma once

#include "daemon/worker/peer.h"
#include "proto/frame_reader.h"
#include "proto/varlink.h"

struct forward {
    uint32_t id;
    char id_text[9];
    uid_t uid;
    int fd;
    struct frame_reader input;
    enum method method; /* of the call in progress */
    bool more;
    bool busy; /* replies to it are still to come */
};

#define FORWARD_NONE ((struct forward){.fd = -1})

/* A reply that is no error, decoded. */
struct forward_reply {
    union {
        struct session_reply session;
        struct counts_reply counts;
        struct batch_envelope samples;
        struct watch_reply watch;
    };
    bool continues;
};

/* -ENOENT if the peer can see no such session; -ENODATA if it could not be restored. */
MUST_CHECK int forward_connect(struct forward *forward, const struct peer *peer, uint32_t id);
void forward_deinit(struct forward *forward);
/* Names another session of the same worker. */
void forward_set_id(struct forward *forward, uint32_t id);

MUST_CHECK int forward_send(struct forward *forward, enum method method, const void *request,
                            bool more);
/*
 * Never blocks. 1 with a reply, whose whole message is appended to `raw` unless that is NULL; 0 if
 * there is none yet. An error that the other worker gave is set in `error`, made printable.
 */
MUST_CHECK int forward_receive(struct forward *forward, struct decoder *decoder,
                               struct arena *arena, struct forward_reply *reply, struct buffer *raw,
                               struct error *error);
