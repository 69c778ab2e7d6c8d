/* Brings back the sessions that the broker has stored for this worker. */
#pragma once

#include "daemon/worker/session/maintenance.h"

/* Blocks. Fails only if the broker cannot be asked. */
MUST_CHECK int sessions_restore(struct maintenance *maintenance, struct grants *grants);
