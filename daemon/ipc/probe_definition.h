/*
 * A probe is a tracepoint that an opener defines in tracefs's uprobe_events. The definition alone
 * changes no process: the kernel sets breakpoints only in the tasks on which it is open.
 *
 * The uprobe PMU would need no definition, but its events cannot be inherited: a fork reads the
 * path again, from the target's memory, and fails. And each definition has just one site, since the
 * kernel refuses to remove one that is in use only at its last site.
 */
#pragma once

#include "lib/base/macro.h"
#include "lib/privileged.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define PROBE_TRACEFS "/sys/kernel/tracing"
/* The number is a probe's key, whose upper half is the pid of the worker that asked for it. */
#define PROBE_NAME_FORMAT PROBE_SUBSYSTEM "/p%016" PRIx64
#define PROBE_REMOVAL_FORMAT "-:" PROBE_NAME_FORMAT "\n"
#define PROBES_PER_WORKER_MAX 4096

/* One command in one write. glibc's dprintf leaks its buffer when the write fails. */
PRINTF_LIKE(2, 3) static inline int uprobe_events_write(int fd, const char *format, ...) {
    char line[256];
    va_list arguments;

    va_start(arguments, format);

    int length = vsnprintf(line, sizeof(line), format, arguments);

    va_end(arguments);
    return write(fd, line, MIN((size_t)length, sizeof(line) - 1)) < 0 ? negative_errno() : 0;
}
