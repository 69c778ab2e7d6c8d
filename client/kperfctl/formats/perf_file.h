/* The container of a perf.data: header, attrs, records, and then the feature sections. */
#pragma once

#include "client/kperfctl/formats/report.h"
#include "client/kperfctl/profile/address_layout.h"

#include <linux/perf_event.h>

/* The fields of every sample, in this order; PERF_SAMPLE_CALLCHAIN is added with a call graph. */
#define PERF_FILE_SAMPLE_TYPE                                                       \
    (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
     PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD | PERF_SAMPLE_BRANCH_STACK)
#define PERF_FILE_BUILD_ID_MAX 20

struct perf_file {
    uint64_t attrs_at, records_at;
    bool has_branches;
};

/* Event `i` of the session has the id `i + 1`. At least one record must follow in the output. */
MUST_CHECK int perf_file_begin(struct perf_file *file, struct report *report);
MUST_CHECK int perf_file_end(struct perf_file *file, struct report *report,
                             const struct intern *layout);

/* Starts a record, and gives its position for perf_record_end. */
size_t perf_record_begin(struct buffer *out, uint32_t type, uint16_t misc);
/* Ends the record with a name, unless that is NULL, and fills in its size. */
void perf_record_end(struct buffer *out, size_t start, const char *name);
/* Returns the number of bytes; 0 for NULL, or for a build id that perf cannot hold. */
uint8_t perf_build_id(const char *hex, uint8_t bytes[PERF_FILE_BUILD_ID_MAX]);

static inline void perf_u32(struct buffer *out, uint32_t value) {
    buffer_append(out, &value, sizeof(value));
}

static inline void perf_u64(struct buffer *out, uint64_t value) {
    buffer_append(out, &value, sizeof(value));
}
