/*
 * Varlink messages, for both ends. Encoders append one whole message, NUL included, and report
 * failure through the buffer. Nothing here does I/O or keeps global state.
 */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/buffer.h"
#include "lib/base/error.h"
#include "proto/bounds.h"
#include "proto/enum_names.h"
#include "proto/messages.h"

/* JSON parser state, reused between messages. For one thread at a time. */
struct decoder;

MUST_CHECK int decoder_new(struct decoder **decoder);
void decoder_free(struct decoder *decoder);

/* Why a well-formed message is not a call that can be served: org.varlink.service's errors. */
enum call_fault {
    FAULT_NONE,
    FAULT_INTERFACE_NOT_FOUND,
    FAULT_METHOD_NOT_FOUND,
    FAULT_INVALID_PARAMETER,
    FAULT_EXPECTED_MORE,
};

struct varlink_call {
    enum method method;
    bool more;
    bool oneway;
    enum call_fault fault;
    const char *bad_field; /* with a fault: the interface, method or parameter */
    union request request;
};

/*
 * Decodes `size` bytes, which a NUL follows. Strings and lists are put in `arena`. -EBADMSG, with
 * `error` set, if it is not one JSON object that is shaped like a call and within the limits.
 */
MUST_CHECK int varlink_decode_call(struct decoder *decoder, const char *text, size_t size,
                                   struct arena *arena, struct varlink_call *call,
                                   struct error *error);
void varlink_encode_call(struct buffer *out, enum method method, const void *request, bool more);

/* `reply` is the struct that enum method names; NULL for a method that returns nothing. */
void varlink_encode_reply(struct buffer *out, enum method method, const void *reply,
                          bool continues);
/* ReadCounts' reply in the packed form, which is much quicker to decode. */
void varlink_encode_packed_counts(struct buffer *out, const struct counts_reply *reply);
void varlink_encode_error(struct buffer *out, const struct error *error);
void varlink_encode_fault(struct buffer *out, enum call_fault fault, const char *bad_field);

struct varlink_reply {
    bool continues;
    int result; /* 0, or the negative errno that goes with `error` */
    struct kperf_error error;
    struct cursor packed; /* ReadSamples: the payload for batch_decoder_load, inside the message */
};

/*
 * Decodes a reply to `method`, which it overwrites, into the struct that enum method names; for
 * ReadSamples that is a batch_envelope. Strings and lists are put in `arena`. Unknown fields are
 * ignored. 0 even if the reply is an error; -EBADMSG or -ENOMEM if it cannot be read.
 */
MUST_CHECK int varlink_decode_reply(struct decoder *decoder, char *text, size_t size,
                                    enum method method, struct arena *arena, void *result,
                                    struct varlink_reply *reply);

/* Appends the description of io.kperf or org.varlink.service as text; -ENOENT for another. */
MUST_CHECK int varlink_describe(struct buffer *out, const char *interface);

static inline bool state_has_ended(enum kperf_state state) {
    return state == KPERF_STATE_FINISHED || state == KPERF_STATE_REVOKED;
}
