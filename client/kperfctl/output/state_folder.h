/* Where kperfctl keeps the last recording: in $XDG_STATE_HOME/kperf, or ~/.local/state/kperf. */
#pragma once

#include "lib/base/arena.h"

/* NULL if the environment names no such place, or when out of memory. */
char *state_last_recording(struct arena *arena);
/*
 * Makes the folders above that file, for their owner alone. -EPERM if they would be in another
 * user's, as when sudo keeps $HOME.
 */
MUST_CHECK int state_make_folders(char *path);
