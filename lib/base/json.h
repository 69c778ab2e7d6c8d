/*
 * Writes JSON straight into a buffer, adding commas by looking at the last byte. `key` is NULL for
 * an element of an array or a whole document, and is otherwise ours, so it is not escaped.
 * Failure to allocate shows in the buffer.
 */
#pragma once

#include "lib/base/buffer.h"

/* The most that one byte can take inside a string. */
#define JSON_ESCAPE_MAX 6

/* Starts a member or an element; the caller appends its value. */
void json_member(struct buffer *out, const char *key);
/* `bracket` is '{' or '['. Close it with json_end. */
void json_begin(struct buffer *out, const char *key, char bracket);
/* `brackets` closes what is open, as "]}\n". */
void json_end(struct buffer *out, const char *brackets);
/* A key that is not ours; the value follows with a NULL key. */
void json_key(struct buffer *out, const char *key);

/* NULL is null. The result is valid UTF-8, and safe on a terminal and in an HTML script element. */
void json_string(struct buffer *out, const char *key, const char *text);
/* Leaves the member out if `text` is NULL. */
void json_optional(struct buffer *out, const char *key, const char *text);
/* For the wire: escapes only what JSON requires. A NUL or a byte that is not UTF-8 is U+FFFD. */
void json_bytes(struct buffer *out, const char *key, const void *bytes, size_t size);
void json_integer(struct buffer *out, const char *key, uint64_t value, bool is_signed);
/* A string, as "0x1f", since JavaScript rounds numbers above 2^53. */
void json_hex(struct buffer *out, const char *key, uint64_t value);
void json_boolean(struct buffer *out, const char *key, bool value);
/* A value that is valid JSON as it is formatted. */
void json_printf(struct buffer *out, const char *key, const char *format, ...) PRINTF_LIKE(3, 4);
/* Members or a value that were written to another buffer. */
void json_splice(struct buffer *out, const void *bytes, size_t size);

/* The shortest text that reads back as `value`. */
void buffer_double(struct buffer *out, double value);
void json_double(struct buffer *out, const char *key, double value);

/* json_bytes of a C string; NULL is "". */
static inline void json_text(struct buffer *out, const char *key, const char *text) {
    json_bytes(out, key, text, text ? strlen(text) : 0);
}

static inline void json_unsigned(struct buffer *out, const char *key, uint64_t value) {
    json_integer(out, key, value, false);
}

static inline void json_signed(struct buffer *out, const char *key, int64_t value) {
    json_integer(out, key, (uint64_t)value, true);
}
