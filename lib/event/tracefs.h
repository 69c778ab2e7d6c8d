/* Reads tracefs's events/ through privileged_tracefs_open. Blocks; safe from any thread. */
#pragma once

#include "lib/base/buffer.h"
#include "lib/base/error.h"
#include "lib/event/dir_names.h"

#define TRACEFS_REMEDY \
    "As root, run 'mount -t tracefs tracefs /sys/kernel/tracing' and restart kperfd."

/* The subsystems, or with a `subsystem` its tracepoints. -ENODEV without tracefs. */
MUST_CHECK int tracefs_list(const char *subsystem, struct dir_names *out);
/* Appends one file of "subsystem/name", with a NUL after it. -ENOENT if there is none. */
MUST_CHECK int tracefs_read(const char *tracepoint, const char *file, struct buffer *out);
/* Sets the error for a failure of those, and returns a negative errno. */
int tracefs_explain(struct error *error, int r, const char *tracepoint);
