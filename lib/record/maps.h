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

/* Whether it is of a jit-PID.dump, which counts as generated code. */
bool mapping_event_is_dump(const struct mapping_event *event);
/* Sets the kind from the path and inode. False for what never has a name, as [vsyscall]. */
bool mapping_event_classify(struct mapping_event *event);

/* A line of a maps file. */
struct listed_mapping {
    struct mapping_event event;
    uint64_t offset;
    bool executable;
};

/* Set `text` to that of a maps file, which will be changed, and the rest to zeros. */
struct maps_parser {
    char *text;
    struct listed_mapping previous, next;
};

/*
 * Takes the next executable mapping, and keeps only the event's time. Code that was moved from a
 * file to anonymous memory is given as that part of the file. False at the end.
 */
bool mapping_event_parse(struct maps_parser *parser, struct mapping_event *event, uint64_t *offset);
