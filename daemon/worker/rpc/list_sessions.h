/* ListSessions: this worker's sessions, among those of other workers that its client may see. */
#pragma once

#include "daemon/worker/rpc/call.h"

int list_sessions_run(struct call *call);
void list_sessions_end(struct call *call);
