/* Reading and repairing text that may not be UTF-8. */
#pragma once

#include "lib/base/arena.h"
#include "lib/base/buffer.h"

#define UNICODE_REPLACEMENT 0xfffd
#define UTF8_REPLACEMENT "\xef\xbf\xbd"

/* The length of the character at `bytes`; 0 if it is NUL, truncated or not UTF-8. */
size_t utf8_length(const uint8_t *bytes, size_t size);
/* Steps over one character, or over one invalid byte, giving UNICODE_REPLACEMENT. Not at a NUL. */
uint32_t utf8_next(const char **text);
/* Copies one character, or U+FFFD for a NUL or invalid byte. Advances `from`; returns the end. */
uint8_t *utf8_put(uint8_t *to, const uint8_t **from, const uint8_t *end);
/* A copy with the same replacements; NULL when out of memory. */
char *utf8_copy(struct arena *arena, const void *bytes, size_t size);
/* Whether a character controls a terminal, breaks a line or reorders its neighbours. */
bool unicode_is_control(uint32_t character);
/* Appends `text` as valid UTF-8, with control characters spelt out as \x1b or \u202e. */
void text_safe(struct buffer *out, const char *text);
