/* The opener's calls, made in this process with whatever privilege it has. */
#pragma once

#include "daemon/worker/symclient/symbolizer_client.h"

/* What a new symbolizer runs, if not symbolizer_main. `starts` counts those before it. */
extern void (*local_symbolizer)(int socket, unsigned starts);
/* If set, looking up this path gives -ETIMEDOUT, and is counted. */
extern const char *local_hung_path;
extern unsigned local_hangs;
/* If set, the file that map_files leads to. */
extern int local_mapped_fd;

/* The DSO for local_event(path); NULL on failure. */
struct dso *local_map(struct resolver *resolver, const char *path);
/* Describes a mapping of `path` made just now, by a process that has gone. */
struct mapping_event local_event(const char *path);
