/*
 * Samples, added up by call stack. Memory follows the number of distinct stacks, and a sample whose
 * stack has been seen before costs a few comparisons and two additions.
 *
 * It holds the model of lib/profile/model.h, with ids that last for the life of the profile,
 * whatever the reader's generation. Frames leave out their addresses at run time, so that the same
 * code is one frame in every process. An inlined function has a stack node of its own.
 */
#pragma once

#include "client/kperfctl/profile/sample_split.h"
#include "lib/base/clock.h"
#include "lib/base/intern.h"
#include "lib/profile/stack_tree.h"

#include <kperf/client.h>
#include <linux/perf_event.h>
#include <string.h>

/* What a profile can be split or ranked by. */
enum sort_key {
    KEY_FUNCTION = 1 << 0,
    KEY_MODULE = 1 << 1,
    KEY_FILE = 1 << 2,
    KEY_LINE = 1 << 3,
    KEY_COMM = 1 << 4,
    KEY_PROCESS = 1 << 5,
    KEY_THREAD = 1 << 6,
    KEY_CPU = 1 << 7,
    KEY_CGROUP = 1 << 8,
    KEY_ADDRESS = 1 << 9,
    KEY_TIME = 1 << 10,
    KEY_FIELD = 1 << 11,
    /* Without it, the frames of a runtime itself are left out where it runs a user's function. */
    KEY_ALL_FRAMES = 1 << 12,
};

#define KEYS_OF_CODE (KEY_FUNCTION | KEY_MODULE | KEY_FILE | KEY_LINE | KEY_ADDRESS)

/* What the thread was doing. */
enum activity {
    ACTIVITY_ON_CPU,
    ACTIVITY_BLOCKED,
    ACTIVITY_PREEMPTED,
    ACTIVITY_COUNT,
};

struct profile_function {
    uint32_t name;
    uint32_t module;
    uint32_t kind; /* enum kperf_frame_kind */
};

/* All that tells samples apart, besides their stack. What was not asked for is 0. */
struct sample_context {
    uint32_t series; /* an index */
    uint32_t activity;
    uint32_t comm;
    uint32_t cgroup;
    int32_t pid;
    int32_t tid;
    int32_t cpu;
    uint32_t fields[SPLIT_FIELDS_MAX]; /* strings, as sample_split_value makes them */
    uint64_t slice;                    /* its start, by the wall clock */
};

struct sample_sum {
    uint64_t samples;
    uint64_t weight; /* the sum of periods; nanoseconds in a timed series */
};

struct profile_entry {
    uint32_t node; /* never 0: an unknown stack is one "[unknown]" frame */
    uint32_t context;
    struct sample_sum amount;
};

/* Samples that may be summed: one event's, or off-CPU time together with on-CPU time. */
struct profile_series {
    const char *name;
    bool timed;
    bool off_cpu;
    bool already_waiting; /* waits that began before the profile did: no stacks, but by thread */
    struct sample_sum total;
    uint64_t by_activity[ACTIVITY_COUNT];
};

struct profile {
    unsigned keys;
    struct sample_split split;             /* set it for KEY_TIME and KEY_FIELD */
    const struct kperf_session_info *info; /* and for KEY_TIME keep this up to date */
    struct buffer scratch;
    struct intern strings, functions, frames, contexts;
    ARRAY(uint32_t) function_of_frame; /* by frame id */
    struct stack_tree stacks;
    ARRAY(struct profile_entry) entries;
    ARRAY(struct profile_series) series; /* one per event; some stay empty */
    uint64_t samples;
    uint32_t last_entry; /* the index of the one that was added to last, and by how much */
    struct sample_sum last_amount;

    ARRAY(uint32_t) first_entries; /* by node, from 1; most nodes have no other */
    struct table later_entries;    /* by node and context */
    uint32_t off_cpu_series;       /* an index */
    uint32_t waiting_series;       /* likewise; the same one unless profile_split_already_waiting */
    bool has_wall_event;           /* the first event's samples go there too */
    uint32_t stackless_nodes[2];   /* of time on the CPU, and of waits; or 0 */

    /* What the reader's ids and pointers stand for, in this generation. */
    uint32_t generation;
    ARRAY(uint32_t) frame_ids;
    ARRAY(struct known_stack) known_stacks;
    ARRAY(const struct kperf_stack *) path;
    struct table string_of_pointer;
    const char *last_comm, *last_cgroup;
    struct sample_context last_context;
    uint32_t last_context_id;
};

/* What stands for a stack that is NULL. Its ids are 0. */
extern const struct kperf_stack unknown_stack;

/* Samples are always split by event, activity and comm, and by `keys` besides. */
MUST_CHECK int profile_init(struct profile *profile, const struct kperf_session_info *info,
                            unsigned keys);
/* Gives the waits that have no stack a series of their own, so that they dilute no ranking. */
MUST_CHECK int profile_split_already_waiting(struct profile *profile);
void profile_deinit(struct profile *profile);
/* Frees what only adding needs. Nothing may be added afterwards. */
void profile_end(struct profile *profile);
/* Ignores switch records. */
MUST_CHECK int profile_add(struct profile *profile, const struct kperf_sample *sample);
/* The profile's id for a frame of the latest sample added; 0 if out of memory. */
uint32_t profile_add_frame(struct profile *profile, const struct kperf_frame *frame);
/* The node of the stack of the latest sample added; 0 if out of memory. */
uint32_t profile_add_stack(struct profile *profile, const struct kperf_stack *stack);
/* How many series have samples. */
size_t profile_series_in_use(const struct profile *profile);

static inline bool event_is_clock(const struct kperf_event_info *event) {
    return event->unit && strcmp(event->unit, "ns") == 0;
}

/* On big.LITTLE the type and config are each PMU's own, so the name counts too. */
static inline bool event_is_cycles(const struct kperf_event_info *event) {
    const char *name = event->name + (strncmp(event->name, "cpu-", 4) == 0 ? 4 : 0);

    return (event->type == PERF_TYPE_HARDWARE &&
            (uint32_t)event->config == PERF_COUNT_HW_CPU_CYCLES) ||
           (strncmp(name, "cycles", 6) == 0 && strchr(":/", name[6]));
}

/* Whether a sample of this event stands for a known time on the CPU. */
static inline bool event_measures_time(const struct kperf_event_info *event) {
    return event_is_clock(event) || (event->frequency && event_is_cycles(event));
}

#define CYCLE_NS_MAX 3 /* no core that we run on is slower than 333 MHz */

/*
 * For such an event. At a frequency, a new counter begins with a burst of very short periods, which
 * are not a whole interval each.
 */
static inline uint64_t sample_cpu_ns(const struct kperf_sample *sample) {
    if (event_is_clock(sample->event))
        return sample->period;
    return MIN(sample->count * NS_PER_S / sample->event->frequency, sample->period * CYCLE_NS_MAX);
}

static inline void sample_sum_add(struct sample_sum *sum, struct sample_sum more) {
    sum->samples += more.samples;
    sum->weight += more.weight;
}

/* NULL for 0. */
static inline const char *profile_string(const struct profile *profile, uint32_t id) {
    return id ? intern_get(&profile->strings, id)->bytes : NULL;
}

static inline const struct profile_function *profile_function(const struct profile *profile,
                                                              uint32_t id) {
    return (const void *)intern_get(&profile->functions, id)->bytes;
}

static inline const struct frame *profile_frame(const struct profile *profile, uint32_t id) {
    return (const void *)intern_get(&profile->frames, id)->bytes;
}

static inline const struct sample_context *profile_context(const struct profile *profile,
                                                           uint32_t id) {
    return (const void *)intern_get(&profile->contexts, id)->bytes;
}

static inline const struct stack_node *profile_node(const struct profile *profile, uint32_t id) {
    return stack_tree_node(&profile->stacks, id);
}

static inline uint32_t profile_node_function(const struct profile *profile, uint32_t node) {
    return profile->function_of_frame.items[profile_node(profile, node)->frame];
}

static inline const char *profile_function_name(const struct profile *profile, uint32_t id) {
    return profile_string(profile, profile_function(profile, id)->name);
}

/* For qsort: the larger first. */
static inline int descending(uint64_t a, uint64_t b) {
    return (a < b) - (a > b);
}

static inline uint64_t id_pair(uint32_t high, uint32_t low) {
    return (uint64_t)high << 32 | low;
}

/* Grows an ARRAY with zeros until it has an item `index`. 0 or -ENOMEM. */
#define array_reach(array, index)                                                       \
    ((size_t)(index) < (array)->count                                                   \
         ? 0                                                                            \
         : array_zero_fill(&(array)->items, &(array)->count, &(array)->capacity, index, \
                           sizeof(*(array)->items)))
MUST_CHECK int array_zero_fill(void *items, size_t *count, size_t *capacity, size_t index,
                               size_t item_size);
