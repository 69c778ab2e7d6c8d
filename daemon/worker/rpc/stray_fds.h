/*
 * Fds that a client sends although the protocol has none.
 *
 * Whoever drops the last reference to a file does its closing, and the client can arrange for that
 * to block: with SO_LINGER, say. So the event loop must neither read past such an fd, nor close a
 * socket that has one queued. From Linux 6.16 the kernel can refuse them outright.
 */
#pragma once

#include "lib/base/macro.h"

#include <sys/types.h>

/* For the listener. Connections made from then on inherit it, where the kernel has it. */
void stray_fds_forbid(int socket);
/* False if the kernel lets none reach this connection. Otherwise use the functions below. */
bool stray_fds_possible(int socket);
/* How many bytes can be read without meeting one: as recv's result, or -EBADMSG if an fd is next.
 */
ssize_t stray_fds_look_ahead(int socket);
/* Shuts the socket down and discards its input. True if that stopped at an fd, or was too long. */
bool stray_fds_remain(int socket);
/* Closes a socket for which stray_fds_remain, cutting any lingering short. May block all the same.
 */
void stray_fds_close(int *socket);
