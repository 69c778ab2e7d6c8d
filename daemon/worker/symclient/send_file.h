/* Decides which files a symbolizer gets. */
#pragma once

#include "daemon/worker/symclient/dso.h"
#include "lib/base/buffer.h"

/*
 * Answers a FILE_REQUEST about `dso`, whose index has been read from `in`. Appends the body of the
 * FILE_REPLY to `out`, and returns the fd that goes with it, or an error.
 */
int answer_file_request(struct dso_priv *dso, struct cursor *in, struct buffer *out);
