/* A jit-PID.dump, as Node, .NET and Python write for perf inject: names, lines and times. */
#pragma once

#include "daemon/symbolizer/runtime/jit_map.h"

#define JIT_RECORD_MAX MIB /* what is read of one record */

/* As jit_map_feed, for a file that starts with JIT_DUMP_MAGIC. -EBADMSG if it cannot be followed.
 */
MUST_CHECK int jit_dump_feed(struct jit_map *map, const void *bytes, size_t size);
