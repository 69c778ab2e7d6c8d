/* Decides which files a symbolizer gets. */
#pragma once

#include "base/buffer.h"
#include "daemon/naming/module.h"

/*
 * Answers a NEED about `module`, whose index has been read from `need`. Appends the body of the
 * FILE to `out`, and returns the fd that goes with it, or an error.
 */
int supply_file(struct held_module *module, struct cursor *need, struct buffer *out);
