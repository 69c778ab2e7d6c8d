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

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>

#define PROBE_TRACEFS "/sys/kernel/tracing"
/* How a name begins: with a key, whose upper half is the pid of the worker that asked for it. */
#define PROBE_NAME_FORMAT PROBE_SUBSYSTEM "/p%016" PRIx64
#define PROBES_PER_WORKER_MAX 4096

/*
 * An fd that holds a lock of all openers and the broker. Under LOCK_SH no id can become a probe's
 * between its check and its use, and no removal can make a listing of the probes skip one. Either
 * would let a probe be opened as a plain tracepoint, on anyone's process.
 */
static inline int probes_lock(int operation) {
    CLEANUP(closep) int fd = open(PROBE_TRACEFS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 || flock(fd, operation) < 0 ? negative_errno() : TAKE_FD(fd);
}

/* One command in one write. glibc's dprintf leaks its buffer when the write fails. */
PRINTF_LIKE(2, 3) static inline int uprobe_events_write(int fd, const char *format, ...) {
    CLEANUP(closep) int lock = probes_lock(LOCK_EX);
    char line[256];
    va_list arguments;

    va_start(arguments, format);

    int length = vsnprintf(line, sizeof(line), format, arguments);

    va_end(arguments);
    if (lock < 0)
        return lock;
    return write(fd, line, MIN((size_t)length, sizeof(line) - 1)) < 0 ? negative_errno() : 0;
}
