/*
 * A COMMAND. It is forked first and waits, so that a session can be opened on it before its exec;
 * and it is reaped last, because the daemon checks its rights against the zombie.
 */
#pragma once

#include "lib/base/error.h"

#include <sys/types.h>

#define STATUS_SIGNALLED 128 /* plus the signal */

struct child {
    pid_t pid; /* 0 if there is none */
    int go_fd; /* valid while `waiting` */
    bool waiting;
    bool exited;
    bool timed_out; /* we sent SIGTERM because the duration was over */
    const char *program;
};

/* Call it before changing any signal's disposition: the COMMAND gets ours. */
MUST_CHECK int child_fork(struct child *child, char **argv, struct error *error);
/* Lets it exec. If that fails, child_reap gives 126 or 127. */
MUST_CHECK int child_release(struct child *child, struct error *error);
/* Does not reap it. */
bool child_has_exited(struct child *child);
/* Unless it has exited, passes on the signal that stopped us, or else sends SIGTERM. */
void child_terminate(struct child *child);
/* Waits, and gives the exit status that a shell would; 0 if there is no child or it timed out. */
int child_reap(struct child *child);
