/* The two methods that can go on replying: ReadSamples and Watch. See struct method_handler. */
#pragma once

#include "daemon/worker/rpc/call.h"

int read_samples_begin(struct call *call);
int read_samples_run(struct call *call);
int read_samples_next(struct call *call);
int watch_begin(struct call *call);
int watch_next(struct call *call);

/* Cheap, as every stream is asked whenever any session notifies. */
bool stream_has_update(const struct call *call);
