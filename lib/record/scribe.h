/* Names the places on a page, and commits the page to the store. For one thread at a time. */
#pragma once

#include "lib/base/intern.h"
#include "lib/base/warnings.h"
#include "lib/record/options.h"
#include "lib/record/page.h"
#include "lib/target/target.h"

#define SCRIBE_STRING_MAX 4096 /* longer names are cut */

struct frame_facts {
    uint32_t id;
    bool named, in_kernel;
};

struct stack_facts {
    uint16_t depth, named;
    bool has_user_frames;
};

/* Set the first five members and charge.meter, and zero the rest. */
struct scribe {
    struct store *store;
    struct resolver *resolver;
    const struct sampling_options *options;
    const struct target *target;
    struct warnings *warnings;
    struct charge charge;

    uint32_t generation;
    bool broken; /* a definition was not stored, so the rest of the generation cannot be */
    struct intern strings;
    ARRAY(struct frame_facts) places;
    ARRAY(struct stack_facts) stacks;
    uint32_t frame_count, task_count;
    struct buffer block, text;
};

void scribe_deinit(struct scribe *scribe);
/* What cannot be stored is counted as dropped. Without `naming` the resolver is not asked. */
void scribe_commit(struct scribe *scribe, struct page *page, bool naming);
