/* Tells the daemon in which files to look for probes, which it cannot find out before an exec. */
#pragma once

#include "lib/base/buffer.h"

#include <kperf/client.h>

/* Adds the program that runs for this command name, and the libraries that it starts with. */
MUST_CHECK int probe_files_add(struct kperf_config *config, const char *command);
/* Appends [FILE:]NAME with a relative FILE made absolute, as the daemon has no working directory.
 */
void probe_put_absolute(struct buffer *out, const char *text, size_t length);
/* Appends a list of events with that done to each probe. Returns whether it has one. */
bool probe_events_put_absolute(struct buffer *out, const char *list);
