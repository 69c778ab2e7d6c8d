/*
 * A task's memory, for naming a runtime's frames. It is more than the policy gives a user, who gets
 * only names, so the worker must never hold it. It is sent on the worker's own end of the socket to
 * the symbolizer, from where only the symbolizer can receive it.
 */
#include "daemon/ipc/fdpass.h"
#include "daemon/ipc/symbolizer_protocol.h"
#include "daemon/opener/opener.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

_Atomic uint64_t symbolizer_cookie;

static bool leads_to_symbolizer(int socket) {
    uint64_t cookie = 0;

    return getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof(cookie)}) == 0 &&
           cookie && cookie == symbolizer_cookie;
}

int serve_deliver_memory(struct opener_call *call) {
    CLEANUP(grant_match_deinit) struct grant_match match = {0};
    struct message_header header = {.type = MESSAGE_MEMORY};
    char path[32];
    int r = grant_match_sampling(&match, call->request.pid, &(bool){false});

    if (r < 0)
        return r;
    if (!match.grant->runtime_frames)
        return -EPERM;
    if (!leads_to_symbolizer(call->fd))
        return -ENOTCONN;
    snprintf(path, sizeof(path), "/proc/%d/mem", call->request.pid);

    /* The fd stays with this address space, through an exec or the reuse of the pid. */
    CLEANUP(closep) int fd = or_errno(open(path, O_RDONLY | O_CLOEXEC));

    r = fd < 0 ? fd : grant_match_confirm(&match);
    return r < 0 ? r : fdpass_send(call->fd, &header, sizeof(header), &fd, 1, 0);
}
