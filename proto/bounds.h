/* Every limit of the protocol, but for a batch's rows (lib/profile/batch.h). */
#pragma once

#include "lib/base/macro.h"

#define PROTO_DEFAULT_SOCKET "/run/kperfd/kperfd.sock"
/* Of a counting session that names none. */
#define PROTO_DEFAULT_EVENTS                                  \
    "task-clock,context-switches,cpu-migrations,page-faults," \
    "cycles,instructions,branches,branch-misses"

#define PROTO_REQUEST_MAX (256 * KIB)
#define PROTO_REPLY_MAX (4 * MIB)
#define PROTO_DEPTH_MAX 16     /* nested objects and arrays */
#define PROTO_STRING_MAX 4096  /* bytes in a string of a request */
#define PROTO_LIST_MAX 4096    /* items in a list of a request */
#define PROTO_NAME_MAX 64      /* bytes in a session's name */
#define PROTO_COUNTS_PAGE 4096 /* rows in one reply */
#define PROTO_EVENTS_PAGE 1024 /* catalogue entries in one reply */
#define PROTO_FDS_MAX 64       /* that come with one reply */
