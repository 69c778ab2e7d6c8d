#include "lib/base/json.h"

#include "lib/base/utf8.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

static const char hex_digits[] = "0123456789abcdef";

void json_member(struct buffer *out, const char *key) {
    uint8_t last = out->size ? out->data[out->size - 1] : '\n';

    if (last != '{' && last != '[' && last != ':' && last != ',' && last != '\n')
        buffer_byte(out, ',');
    if (key) {
        buffer_byte(out, '"');
        buffer_text(out, key);
        buffer_text(out, "\":");
    }
}

void json_begin(struct buffer *out, const char *key, char bracket) {
    json_member(out, key);
    buffer_byte(out, (uint8_t)bracket);
}

void json_end(struct buffer *out, const char *brackets) {
    buffer_text(out, brackets);
}

void json_key(struct buffer *out, const char *key) {
    json_string(out, NULL, key);
    buffer_byte(out, ':');
}

static bool is_plain(char byte) {
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\' && byte != '<';
}

static void json_character(struct buffer *out, const char **text) {
    const char *start = *text;
    uint32_t character = utf8_next(text);

    /* Only "</" and "<!" mean something in a script element; C++ names stay readable. */
    bool markup = character == '<' && (**text == '/' || **text == '!');

    if (character == '"' || character == '\\')
        buffer_printf(out, "\\%c", (int)character);
    else if (markup || unicode_is_control(character) || character == UNICODE_REPLACEMENT)
        buffer_printf(out, "\\u%04x", character);
    else
        buffer_append(out, start, (size_t)(*text - start));
}

void json_string(struct buffer *out, const char *key, const char *text) {
    json_member(out, key);
    if (!text) {
        buffer_text(out, "null");
        return;
    }
    buffer_byte(out, '"');
    while (*text) {
        const char *start = text;

        while (is_plain(*text))
            text++;
        buffer_append(out, start, (size_t)(text - start));
        if (*text)
            json_character(out, &text);
    }
    buffer_byte(out, '"');
}

void json_optional(struct buffer *out, const char *key, const char *text) {
    if (text)
        json_string(out, key, text);
}

void json_bytes(struct buffer *out, const char *key, const void *bytes, size_t size) {
    const uint8_t *from = size ? bytes : "";
    const uint8_t *end = from + size;

    json_member(out, key);

    uint8_t *to = buffer_reserve(out, size * JSON_ESCAPE_MAX + 2);

    if (!to)
        return;
    *to++ = '"';
    while (from < end) {
        if (!*from || *from >= 0x80) {
            to = utf8_put(to, &from, end);
        } else if (*from < ' ') {
            to = mempcpy(to, "\\u00", 4);
            *to++ = (uint8_t)hex_digits[*from >> 4];
            *to++ = (uint8_t)hex_digits[*from++ & 0xf];
        } else {
            if (*from == '"' || *from == '\\')
                *to++ = '\\';
            *to++ = *from++;
        }
    }
    *to++ = '"';
    out->size = (size_t)(to - out->data);
}

/* Not printf, which would be most of the cost of writing a sample. */
static inline void json_digits(struct buffer *out, uint64_t value, unsigned base) {
    char digits[20];
    size_t start = sizeof(digits);

    do
        digits[--start] = hex_digits[value % base];
    while (value /= base);
    buffer_append(out, digits + start, sizeof(digits) - start);
}

void json_integer(struct buffer *out, const char *key, uint64_t value, bool is_signed) {
    json_member(out, key);
    if (is_signed && (int64_t)value < 0) {
        buffer_byte(out, '-');
        value = -value;
    }
    json_digits(out, value, 10);
}

void json_hex(struct buffer *out, const char *key, uint64_t value) {
    json_member(out, key);
    buffer_text(out, "\"0x");
    json_digits(out, value, 16);
    buffer_byte(out, '"');
}

void json_boolean(struct buffer *out, const char *key, bool value) {
    json_member(out, key);
    buffer_text(out, value ? "true" : "false");
}

void json_printf(struct buffer *out, const char *key, const char *format, ...) {
    char text[64];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    json_member(out, key);
    buffer_text(out, text);
}

void json_splice(struct buffer *out, const void *bytes, size_t size) {
    json_member(out, NULL);
    buffer_append(out, bytes, size);
}

void buffer_double(struct buffer *out, double value) {
    char text[32];

    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof(text), "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    buffer_text(out, text);
}

void json_double(struct buffer *out, const char *key, double value) {
    json_member(out, key);
    if (isfinite(value))
        buffer_double(out, value);
    else
        buffer_text(out, "null");
}
