#include "proto/text.h"

#include <math.h>
#include <stdio.h>

#define REPLACEMENT "\xef\xbf\xbd"
#define REPLACEMENT_SIZE (sizeof(REPLACEMENT) - 1)

static const char hex_digits[] = "0123456789abcdef";

size_t utf8_length(const uint8_t *bytes, size_t size) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};

    if (bytes[0] < 0x80)
        return bytes[0] != 0;

    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    uint32_t code = bytes[0] & (0x7fU >> length);

    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || length > size)
        return 0;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }

    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < least[length] || code > 0x10ffff || surrogate ? 0 : length;
}

/* Copies one character, or the replacement for one bad byte, and moves both ends on. */
static uint8_t *put_character(uint8_t *to, const uint8_t **from, const uint8_t *end) {
    size_t length = utf8_length(*from, (size_t)(end - *from));

    to = length ? mempcpy(to, *from, length) : mempcpy(to, REPLACEMENT, REPLACEMENT_SIZE);
    *from += length ? length : 1;
    return to;
}

char *utf8_copy(struct arena *arena, const void *bytes, size_t size) {
    const uint8_t *from = bytes;
    size_t plain = 0;

    while (plain < size && from[plain] && from[plain] < 0x80)
        plain++;
    if (plain == size)
        return arena_copy(arena, bytes, size);

    const uint8_t *end = from + size;
    uint8_t *copy = arena_alloc(arena, plain + (size - plain) * REPLACEMENT_SIZE + 1, 1);

    for (uint8_t *to = copy; to && from < end;)
        to = put_character(to, &from, end);
    return (char *)copy;
}

void text_bytes(struct buffer *out, const void *bytes, size_t size) {
    const uint8_t *from = size ? bytes : "";
    const uint8_t *end = from + size;
    uint8_t *to = buffer_reserve(out, size * TEXT_ESCAPE_MAX + 2);

    if (!to)
        return;
    *to++ = '"';
    while (from < end) {
        if (!*from || *from >= 0x80) {
            to = put_character(to, &from, end);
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

void text_string(struct buffer *out, const char *text) {
    text_bytes(out, text, text ? strlen(text) : 0);
}

static inline void put_digits(struct buffer *out, uint64_t value, unsigned base) {
    char digits[20];
    size_t at = sizeof(digits);

    do {
        digits[--at] = hex_digits[value % base];
        value /= base;
    } while (value);
    buffer_append(out, digits + at, sizeof(digits) - at);
}

void text_integer(struct buffer *out, uint64_t value, bool is_signed) {
    if (is_signed && (int64_t)value < 0) {
        buffer_byte(out, '-');
        value = -value;
    }
    put_digits(out, value, 10);
}

void text_hex(struct buffer *out, uint64_t value) {
    buffer_text(out, "\"0x");
    put_digits(out, value, 16);
    buffer_byte(out, '"');
}

void text_double(struct buffer *out, double value) {
    char text[32];

    if (!isfinite(value))
        value = 0;
    snprintf(text, sizeof(text), "%.15g", value);
    if (strtod(text, NULL) != value)
        snprintf(text, sizeof(text), "%.17g", value);
    buffer_text(out, text);
}

void text_separate(struct buffer *out) {
    if (out->size && out->data[out->size - 1] != '{' && out->data[out->size - 1] != '[')
        buffer_byte(out, ',');
}

void text_key(struct buffer *out, const char *name) {
    text_separate(out);
    buffer_byte(out, '"');
    buffer_text(out, name);
    buffer_text(out, "\":");
}

static inline void encode_group(uint8_t *to, uint32_t group) {
    static const uint8_t alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

    to[0] = alphabet[group >> 18];
    to[1] = alphabet[group >> 12 & 63];
    to[2] = alphabet[group >> 6 & 63];
    to[3] = alphabet[group & 63];
}

void base64_encode_tail(struct buffer *buffer, size_t start) {
    size_t size = buffer->size - start;
    size_t groups = (size + 2) / 3;
    size_t padding = groups * 3 - size;
    uint8_t *end = buffer_reserve(buffer, groups * 4 - size);

    if (!end)
        return;
    memset(end, 0, padding);

    /* From the back, so that no group is overwritten before it is read. */
    uint8_t *data = buffer->data + start;
    for (size_t i = groups; i-- > 0;)
        encode_group(data + i * 4,
                     (uint32_t)(data[i * 3] << 16 | data[i * 3 + 1] << 8 | data[i * 3 + 2]));
    memset(data + groups * 4 - padding, '=', padding);
    buffer->size = start + groups * 4;
}

/* A digit's value with bit 6 set; 0 for any other byte. */
#define DIGIT(c, value) [c] = (64 | (value))
#define DIGITS_2(c, value) DIGIT(c, value), DIGIT((c) + 1, (value) + 1)
#define DIGITS_8(c, value)                                                              \
    DIGITS_2(c, value), DIGITS_2((c) + 2, (value) + 2), DIGITS_2((c) + 4, (value) + 4), \
        DIGITS_2((c) + 6, (value) + 6)
static const uint8_t digit_values[256] = {
    DIGITS_8('A', 0),  DIGITS_8('I', 8),  DIGITS_8('Q', 16), DIGITS_2('Y', 24),
    DIGITS_8('a', 26), DIGITS_8('i', 34), DIGITS_8('q', 42), DIGITS_2('y', 50),
    DIGITS_8('0', 52), DIGITS_2('8', 60), DIGIT('+', 62),    DIGIT('/', 63),
};

ssize_t base64_decode(uint8_t *text, size_t size) {
    size_t padding = 0;
    uint32_t valid = 64;

    if (size % 4)
        return -EBADMSG;
    while (size && padding < 2 && text[size - 1 - padding] == '=')
        text[size - ++padding] = 'A';
    for (size_t i = 0; i < size / 4; i++) {
        const uint8_t *from = text + i * 4;
        uint32_t a = digit_values[from[0]], b = digit_values[from[1]];
        uint32_t c = digit_values[from[2]], d = digit_values[from[3]];

        valid &= a & b & c & d;
        text[i * 3] = (uint8_t)(a << 2 | (b >> 4 & 3));
        text[i * 3 + 1] = (uint8_t)(b << 4 | (c >> 2 & 15));
        text[i * 3 + 2] = (uint8_t)(c << 6 | (d & 63));
    }
    return valid ? (ssize_t)(size / 4 * 3 - padding) : -EBADMSG;
}
