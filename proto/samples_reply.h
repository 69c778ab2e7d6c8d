/* Writes a reply of ReadSamples: a batch, as JSON arrays or packed in base64, with no JSON tree. */
#pragma once

#include "lib/profile/batch_encoder.h"
#include "proto/interface.h"

struct samples_reply {
    struct batch_encoder batch; /* for the caller to fill */
    bool packed;
    const struct kperf_event_info *const *events;
    size_t event_count;
    size_t field_name_max; /* the length of the longest */
};

/* `events` gives the tracepoint fields' names and types, and must outlive the reply. */
void samples_reply_init(struct samples_reply *reply, bool packed,
                        const struct kperf_event_info *const *events, size_t event_count);
void samples_reply_deinit(struct samples_reply *reply);
/* An upper bound on the size of the message so far, to be kept under PROTO_REPLY_MAX. */
size_t samples_reply_size(const struct samples_reply *reply);
/* Appends the whole Varlink reply to `out`, and empties the batch. */
MUST_CHECK int samples_reply_write(struct samples_reply *reply,
                                   const struct batch_envelope *envelope, struct buffer *out);
