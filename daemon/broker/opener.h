/* The opener: the one process that holds capabilities. */
#pragma once

/*
 * Forks it, with the caller's capabilities and none of its fds but the executable `symbolizer`.
 * There must be no other thread. `socket_path` is what to remove at the end, or NULL. Returns the
 * worker's end of its control socket.
 */
int opener_start(const char *socket_path, int symbolizer);
