/* The container of a perf.data: header, attrs, records, and then the feature sections. */
#pragma once

#include "lib/base/buffer.h"

#include <kperf/types.h>
#include <linux/perf_event.h>

#define PERF_FILE_BUILD_ID_MAX 20

/* The caller sets the first four. Event `i` has the id `i + 1`. */
struct perf_file {
    const struct kperf_event_info *const *events;
    size_t event_count;
    uint64_t sample_type;
    bool sample_id_all;
    bool has_branches;
    struct buffer build_ids;
    uint64_t attrs_at, records_at;
};

struct perf_file_section {
    uint64_t offset, size;
};

struct perf_file_header {
    uint64_t magic, size, attr_size;
    struct perf_file_section attrs, records, unused;
    uint64_t features[4];
};

void perf_file_deinit(struct perf_file *file);
/* Appends the start of the file to `out`. At least one record must follow. */
void perf_file_begin(struct perf_file *file, struct buffer *out);
/* Does nothing for a build id that perf cannot hold. */
void perf_file_add_build_id(struct perf_file *file, const char *hex, const char *path);
/* Appends what follows the records, which end at `position`. The result belongs at position 0. */
struct perf_file_header perf_file_end(const struct perf_file *file, struct buffer *out,
                                      uint64_t position);

/* Starts a record, and gives its position for perf_record_end. */
size_t perf_record_begin(struct buffer *out, uint32_t type, uint16_t misc);
/* Ends the record with a name, unless that is NULL, and fills in its size. */
void perf_record_end(struct buffer *out, size_t start, const char *name);
/* These two leave their record open, for the ids of sample_id_all. */
size_t perf_comm_begin(struct buffer *out, int32_t pid, int32_t tid, const char *comm);

struct perf_mapping {
    uint64_t start, length, offset;
    const char *path;
    const char *build_id; /* or NULL */
};

size_t perf_mmap_begin(struct buffer *out, int32_t pid, const struct perf_mapping *mapping);

/* The third word of a branch entry. */
static inline uint64_t perf_branch_flags(bool mispredicted, bool predicted, uint64_t cycles) {
    return mispredicted | (uint64_t)predicted << 1 | MIN(cycles, UINT16_MAX) << 4;
}

static inline void perf_u32(struct buffer *out, uint32_t value) {
    buffer_append(out, &value, sizeof(value));
}

static inline void perf_u64(struct buffer *out, uint64_t value) {
    buffer_append(out, &value, sizeof(value));
}
