/*
 * Fds that a client sends although the protocol has none.
 *
 * Whoever drops the last reference to a socket also closes the fds queued on it, and the client can
 * arrange for that to block, with SO_LINGER. From Linux 6.16 the kernel can refuse them outright.
 */
#pragma once

#include <stdbool.h>

/* For the listener. Connections made from then on inherit it, where the kernel has it. */
void stray_fds_forbid(int socket);
bool stray_fds_possible(int socket);
/* Closes a client's socket, and cuts any lingering short after a millisecond. */
void stray_fds_close(int *socket);
