/*
 * --focus, --ignore, --show and --hide, with pprof's meanings. An expression matches a function by
 * its name, its source file or its module, and an inlined function counts as a frame of its own.
 * Each frame and each stack is looked at once in a generation.
 */
#pragma once

#include "client/kperfctl/profile/debug_files.h"
#include "client/kperfctl/profile/profile.h"

#include <regex.h>

enum stack_rule {
    RULE_FOCUS,
    RULE_IGNORE,
    RULE_SHOW,
    RULE_HIDE,
    RULE_COUNT,
};

/* What becomes of a frame with those that it is inlined in, or of a stack with its callers. */
struct stack_verdict {
    const void *left; /* the original, a copy under the same id, or NULL */
    bool known, focused, ignored;
    uint32_t renamed; /* how many of the frames got their names from `debug_files` */
};

/* All zeros but for `rules` and `debug_files` is ready. */
struct stack_filter {
    const regex_t *rules[RULE_COUNT]; /* borrowed; NULL where there is none */
    struct debug_files *debug_files;  /* likewise; they name a frame before it is matched */
    uint64_t renamed;                 /* frames, over all the samples */
    const struct kperf_frame *leaf;   /* of the sample, in user mode */
    ARRAY(struct stack_verdict) frames, stacks;
    ARRAY(const void *) path;
    struct arena copies;
    ARRAY(struct kperf_branch) branches;
    ARRAY(const struct kperf_branch *) branch_list;
};

/* Leaves it ready for a new generation. */
void stack_filter_clear(struct stack_filter *filter);
/* 1 if the sample stays, with what is left of its stack; 0 if it goes; or -ENOMEM. */
MUST_CHECK int stack_filter_apply(struct stack_filter *filter, struct kperf_sample *sample);
