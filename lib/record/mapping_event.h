/* What the kernel says of a process's executable mappings, in records and in /proc/PID/maps. */
#pragma once

#include "lib/record/resolver.h"

/* Sets the kind from the path and inode. False for what never has a name, as [vsyscall]. */
bool mapping_event_classify(struct mapping_event *event);

/*
 * Takes the next executable mapping from the text of a maps file, which it changes. Fills in what
 * the file has: the range, device, inode and path. False at the end.
 */
bool mapping_event_parse(char **text, struct mapping_event *event, uint64_t *offset);
