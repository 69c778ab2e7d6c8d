/* Serves calls by the table of methods. The steps that these return may be negative errnos. */
#pragma once

#include "daemon/worker/rpc/call.h"

const struct method_handler *method_handler(const struct call *call);
/* The first step of a call that has been decoded. */
int method_begin(struct call *call);
/* The next step of a stream. */
int method_continue(struct call *call);
