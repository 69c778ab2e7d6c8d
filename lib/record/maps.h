/*
 * The executable mappings of a process at one time. Reference-counted and copied on write, so that
 * a fork costs nothing and a sample can keep the mappings of its time. NULL is empty.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/quota.h"
#include "lib/record/resolver.h"

struct maps {
    _Atomic unsigned references;
    uint64_t version; /* never the same for different mappings */
    struct dso *jit;  /* the anonymous code that was mapped last; or NULL */
    ARRAY(struct mapping) mappings;
    struct charge charge;
    /* Set by unwinding, even while shared: where the main thread's outermost frame is; or 0. */
    _Atomic uint64_t stack_end;
};

struct maps *maps_ref(struct maps *maps);
void maps_unref(struct maps *maps);
/* Maps over whatever was there; *maps is replaced if it was shared. -EDQUOT or -ENOMEM. */
MUST_CHECK int maps_insert(struct maps **maps, const struct mapping *mapping, struct quota *quota);
/* Or NULL. */
const struct mapping *maps_find(const struct maps *maps, uint64_t address);

/* Sets the kind from the path and inode. False for what never has a name, as [vsyscall]. */
bool mapping_event_classify(struct mapping_event *event);

/*
 * Takes the next executable mapping from the text of a maps file, which it changes. Fills in what
 * the file has: the range, device, inode and path. False at the end.
 */
bool mapping_event_parse(char **text, struct mapping_event *event, uint64_t *offset);
