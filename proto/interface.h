/* The tables that define io.kperf. Private to this folder and its tests. */
#pragma once

#include "lib/profile/batch.h"
#include "proto/schema.h"

#define INTERFACE "io.kperf"
#define SERVICE_INTERFACE "org.varlink.service"

/* The first byte of every packed payload. */
#define PACKED_VERSION 1
/* How a packed reply begins, which lets a client find the payload without parsing JSON. */
#define PACKED_PREFIX "{\"parameters\":{\"packed\":\""

struct method_info {
    const char *interface;
    const char *name;
    const char *doc;
    const struct schema *request;
    const struct schema *reply;
    bool needs_more;
};

extern const struct method_info method_table[METHOD_COUNT];
extern const struct schema table_schemas[TABLE_COUNT];

extern const struct schema warning_schema, summary_schema, session_schema, count_schema;
extern const struct schema catalog_event_schema, encoding_schema;
extern const struct schema cpu_schema, quota_schema, check_schema;

/* base64.c: replaces the bytes from `start` to the end of the buffer with their base64. */
void base64_encode_tail(struct buffer *buffer, size_t start);
/* Decodes in place. Returns the new size, or -EBADMSG. */
MUST_CHECK ssize_t base64_decode(uint8_t *text, size_t size);

/* Begins a reply with its packed payload, which the caller appends. Gives what packed_end needs. */
size_t packed_begin(struct buffer *out);
void packed_end(struct buffer *out, size_t start);
/* Ends a reply of ReadSamples, after its tables. */
void batch_end_reply(struct buffer *out, const struct batch_envelope *envelope);
