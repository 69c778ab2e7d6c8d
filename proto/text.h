/* Writing JSON values, UTF-8 and base64. Failure to allocate shows in the buffer. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/buffer.h"

/* The most that one byte can take inside a JSON string. */
#define TEXT_ESCAPE_MAX 6

/* The length of the character at `bytes`; 0 if it is NUL, cut short or not UTF-8. */
size_t utf8_length(const uint8_t *bytes, size_t size);
/* A copy with U+FFFD for each NUL and each byte that is not UTF-8; NULL when out of memory. */
char *utf8_copy(struct arena *arena, const void *bytes, size_t size);

/* A JSON string, with the same replacements. */
void text_bytes(struct buffer *out, const void *bytes, size_t size);
/* NULL is written as "". */
void text_string(struct buffer *out, const char *text);
void text_integer(struct buffer *out, uint64_t value, bool is_signed);
/* As the string "0x1f". */
void text_hex(struct buffer *out, uint64_t value);
void text_double(struct buffer *out, double value);
/* A comma, unless this is the start of an object or array. */
void text_separate(struct buffer *out);
/* Starts an object's next member. `name` needs no escaping. */
void text_key(struct buffer *out, const char *name);

/* Replaces the bytes from `start` to the end of the buffer with their base64. */
void base64_encode_tail(struct buffer *buffer, size_t start);
/* Decodes in place. Gives the new size, or -EBADMSG. */
MUST_CHECK ssize_t base64_decode(uint8_t *text, size_t size);
