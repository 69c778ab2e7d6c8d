/* Decides which files a symbolizer gets. */
#pragma once

#include "daemon/worker/symclient/dso.h"
#include "lib/base/buffer.h"

/*
 * Answers a NEED about `module`, whose index has been read from `need`. Appends the body of the
 * FILE to `out`, and returns the fd that goes with it, or an error.
 */
int supply_file(struct held_dso *dso, struct cursor *need, struct buffer *out);
