/*
 * The byte buffer, and a cursor for reading one back. All zeros is an empty buffer.
 *
 * Both remember failure, so a run of appends or reads needs one check at its end: after a failed
 * allocation `failed` is set and the content is unusable; after a read past the end `failed` is set
 * and every read gives zeros.
 */
#pragma once

#include "lib/base/macro.h"

#include <string.h>

#define VARINT_MAX 10

struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
};

void buffer_deinit(struct buffer *buffer);
uint8_t *buffer_grow(struct buffer *buffer, size_t more);

/* Room for `more` bytes at the end, or NULL. The caller adds what it wrote to `size`. */
static inline uint8_t *buffer_reserve(struct buffer *buffer, size_t more) {
    if (UNLIKELY(buffer->capacity - buffer->size <= more))
        return buffer_grow(buffer, more);
    return buffer->data + buffer->size;
}

static inline void buffer_append(struct buffer *buffer, const void *bytes, size_t size) {
    uint8_t *end = buffer_reserve(buffer, size);
    if (end && size) {
        memcpy(end, bytes, size);
        buffer->size += size;
    }
}

static inline void buffer_byte(struct buffer *buffer, uint8_t byte) {
    buffer_append(buffer, &byte, 1);
}

static inline void buffer_text(struct buffer *buffer, const char *text) {
    buffer_append(buffer, text, strlen(text));
}

/* Writes an unsigned LEB128 number, and returns its end. */
static inline uint8_t *varint_put(uint8_t *at, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

static inline void buffer_varint(struct buffer *buffer, uint64_t value) {
    uint8_t *end = buffer_reserve(buffer, VARINT_MAX);
    if (end)
        buffer->size = (size_t)(varint_put(end, value) - buffer->data);
}

/* Folds a signed number so that small magnitudes make short varints. */
static inline uint64_t zigzag(int64_t value) {
    return ((uint64_t)value << 1) ^ (uint64_t)(value >> 63);
}

static inline int64_t unzigzag(uint64_t value) {
    return (int64_t)((value >> 1) ^ -(value & 1));
}

/* A length, the text and a NUL, for cursor_string. NULL is kept apart from "". */
void buffer_string(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
/* The content with a NUL after it, until the next change; NULL if the buffer has failed. */
char *buffer_cstring(struct buffer *buffer);
/* Drops bytes from the front. */
void buffer_consume(struct buffer *buffer, size_t size);

static inline void buffer_clear(struct buffer *buffer) {
    buffer->size = 0;
    buffer->failed = false;
}

MUST_CHECK static inline int buffer_status(const struct buffer *buffer) {
    return buffer->failed ? -ENOMEM : 0;
}

struct cursor {
    const uint8_t *at;
    size_t left;
    bool failed;
};

static inline struct cursor cursor_over(const void *bytes, size_t size) {
    return (struct cursor){.at = bytes, .left = size};
}

/* The next `size` bytes in place, or NULL. */
static inline const uint8_t *cursor_take(struct cursor *cursor, size_t size) {
    const uint8_t *start = cursor->at;
    if (UNLIKELY(size > cursor->left)) {
        cursor->failed = true;
        cursor->left = 0;
        return NULL;
    }
    if (size) {
        cursor->at += size;
        cursor->left -= size;
    }
    return start;
}

static inline void cursor_copy(struct cursor *cursor, void *out, size_t size) {
    const uint8_t *bytes = cursor_take(cursor, size);
    if (bytes)
        memcpy(out, bytes, size);
    else
        memset(out, 0, size);
}

static inline uint64_t cursor_varint(struct cursor *cursor) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && cursor->left; shift += 7) {
        uint8_t byte = *cursor->at++;
        cursor->left--;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    cursor->failed = true;
    cursor->left = 0;
    return 0;
}

/* A length, and that many bytes. */
static inline struct cursor cursor_section(struct cursor *in) {
    size_t size = cursor_varint(in);
    const uint8_t *bytes = cursor_take(in, size);

    return cursor_over(bytes, bytes ? size : 0);
}

/* What buffer_string wrote, in place. */
const char *cursor_string(struct cursor *cursor);
