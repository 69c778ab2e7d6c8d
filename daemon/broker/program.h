/* The daemon's other executables. */
#pragma once

#include "lib/base/macro.h"

#include <sys/types.h>

#define PROGRAM_FDS_MAX 5

struct program {
    const char *name;
    uint64_t capabilities; /* that it needs */
    int fd;
};

/*
 * Finds the executable. Opened at the start, it stays of this release through an upgrade, and in
 * reach after the change of uid.
 */
MUST_CHECK int program_open(struct program *program);
/*
 * Execs it in a child that dies with the broker. That has /dev/null as standard input and output,
 * then standard error, then `fds` with /dev/null for -1, and no other. `argument` may be NULL.
 * Returns the pid.
 */
pid_t program_spawn(const struct program *program, const char *argument, const int *fds,
                    size_t fd_count);
