/*
 * Decodes the records of a perf ring, in place. Any bytes are safe to give: a record need only be
 * aligned to 8 and as long as its header says. What comes out points into the record.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/table.h"

#include <linux/perf_event.h>

/* The parts of an attr that decide what its records hold. */
struct record_layout {
    uint64_t sample_type;
    uint64_t read_format;
    uint64_t branch_sample_type;
    uint64_t sample_regs_user;
    bool sample_id_all;
    bool build_id;
};

struct record_layout record_layout_of(const struct perf_event_attr *attr);

/* What the layout lacks is 0 or NULL. Fields that follow the user stack are not decoded. */
struct perf_sample {
    uint64_t id;
    uint64_t ip;
    int32_t pid, tid;
    uint64_t time;
    uint64_t period;
    const uint64_t *chain; /* with the kernel's PERF_CONTEXT_ markers */
    const uint8_t *raw;
    const struct perf_branch_entry *branches;
    const uint64_t *registers; /* NULL unless the task runs the 64-bit ABI */
    const uint8_t *stack;
    uint32_t chain_length, raw_size, branch_count, register_count, stack_size;
};

/* -EBADMSG if the record is shorter than its layout needs. */
MUST_CHECK int record_decode_sample(const struct record_layout *layout,
                                    const struct perf_event_header *header,
                                    struct perf_sample *sample);

/* Only a sample's time, which is much quicker; 0 if it has none. */
static inline uint64_t record_sample_time(const struct record_layout *layout,
                                          const struct perf_event_header *header) {
    uint64_t type = layout->sample_type;
    size_t word = 1U + !!(type & PERF_SAMPLE_IDENTIFIER) + !!(type & PERF_SAMPLE_IP) +
                  !!(type & PERF_SAMPLE_TID);

    return type & PERF_SAMPLE_TIME && word < header->size / 8U ? ((const uint64_t *)header)[word]
                                                               : 0;
}

/* Any record but a sample. A type with no member here has only what sample_id_all appends. */
struct record_sideband {
    int32_t pid, tid;  /* the task that it is about, else the one that was running */
    uint64_t time, id; /* from sample_id_all; or 0 */
    const char *text;  /* MMAP, MMAP2: the path. COMM: the name */
    union {
        struct {
            uint64_t start, length, offset;
            uint32_t major, minor;
            uint64_t inode, inode_generation;
        } map;
        struct {
            int32_t pid, tid;
        } parent; /* FORK, EXIT */
        struct {
            uint64_t offset, size, flags;
        } aux;
        struct {
            uint64_t value, enabled_ns, running_ns;
        } read;        /* READ; not decoded with PERF_FORMAT_GROUP */
        uint64_t lost; /* LOST, LOST_SAMPLES */
    };
};

/* -EBADMSG if the record is too short, or its text has no end. */
MUST_CHECK int record_decode_sideband(const struct record_layout *layout,
                                      const struct perf_event_header *header,
                                      struct record_sideband *sideband);

/* One event in one cgroup, over all its CPUs and threads. */
struct evsel {
    struct record_layout layout;
    uint32_t event;
    int32_t cgroup;  /* or -1 */
    uint64_t period; /* where the layout has none */
    bool cpu_wide;   /* it samples a whole CPU, of which only some tasks are wanted */
};

/*
 * Finds the evsel of a record, among those that share some rings. Either all have
 * PERF_SAMPLE_IDENTIFIER, or the first one's layout serves for all. There is at least one.
 */
struct id_map {
    ARRAY(struct evsel) list;
    struct table ids; /* the kernel's event id -> 1 + an index into `list` */
    size_t fallback;  /* 1 + the index for samples with an unknown id; or 0 */
};

void id_map_deinit(struct id_map *id_map);
/* NULL for a sample that belongs to none. */
static inline const struct evsel *id_map_find(const struct id_map *id_map,
                                              const struct perf_event_header *header) {
    const struct evsel *first = id_map->list.items;
    const uint64_t *words = (const uint64_t *)header;
    bool is_sample = header->type == PERF_RECORD_SAMPLE;

    if (!(first->layout.sample_type & PERF_SAMPLE_IDENTIFIER) || header->size < 16)
        return first;

    uint64_t number = table_get(&id_map->ids, words[is_sample ? 1 : header->size / 8 - 1]);

    if (!number)
        number = is_sample ? id_map->fallback : 1;
    return number ? first + number - 1 : NULL;
}

/* Every 64-bit architecture that we run on gives the kernel the upper half. */
static inline bool address_is_kernel(uint64_t address) {
    return address >> 63;
}
