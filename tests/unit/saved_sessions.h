/*
 * Sessions of each kind, saved and restored by the worker's own code on a fake kernel.
 *
 * A saved session is flat, so that it is easy to damage: a byte for the number of fds, one for
 * which of them is the sample store, and then sections with the snapshot and the store's three
 * regions.
 */
#pragma once

#include "lib/base/snapshot.h"

#include <kperf/types.h>

#define SAVED_FDS_MAX 32
#define SAVED_STATES 3

/* Opens each kind of session, and shows what it saves while running, stopped and ended. */
void saved_sessions_make(void (*see)(const struct buffer *saved));
/* Makes the fds in `fds`. Those that are not taken are the caller's to close. */
struct snapshot_reader saved_session_unpack(struct cursor saved, int fds[static SAVED_FDS_MAX]);
/*
 * Returns what session_restore does. A session that comes back is read, started, stopped, reset and
 * ended, and must give back all that it was charged. Call saved_sessions_make first.
 */
int saved_session_restore(struct snapshot_reader *reader, enum kperf_per per);
