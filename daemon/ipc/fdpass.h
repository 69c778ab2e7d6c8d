/* Messages with fds, on SOCK_SEQPACKET sockets. */
#pragma once

#include "lib/base/macro.h"

#include <sys/types.h>

#define FDPASS_MAX 250

/* The fds stay the caller's. `flags` are sendmsg's. */
MUST_CHECK int fdpass_send(int socket, const void *bytes, size_t size, const int *fds,
                           size_t fd_count, int flags);
/*
 * The message's size, 0 at the end. `fd_count` is the room in `fds` and then the number received,
 * which the caller owns. -EMFILE, with none kept, if some of them could not be received.
 */
ssize_t fdpass_receive(int socket, void *bytes, size_t size, int *fds, size_t *fd_count, int flags);
