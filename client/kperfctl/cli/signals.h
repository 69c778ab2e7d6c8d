/*
 * Signals, turned into flags and an fd to poll. SIGINT, SIGTERM and SIGHUP ask for the result so
 * far; another one, a second or more later, ends the program at once.
 */
#pragma once

#include "lib/base/macro.h"

#include <poll.h>

#define NO_DEADLINE UINT64_MAX

MUST_CHECK int signals_catch(void);
/* The signal that asked us to finish, or 0. */
int signals_stop_request(void);
/* Whether it came from the terminal, which has then sent it to the COMMAND too. */
bool signals_from_terminal(void);
/* Whether a child has changed state since the last call. */
bool signals_take_sigchld(void);
/* Waits for a signal, for either fd (-1 for none) to be readable, or for the deadline. */
void signals_wait(int fd, int other_fd, uint64_t deadline_ns);
