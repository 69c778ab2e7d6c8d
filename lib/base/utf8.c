#include "lib/base/utf8.h"

#include <string.h>

#define REPLACEMENT_SIZE (sizeof(UTF8_REPLACEMENT) - 1)

static size_t utf8_decode(const uint8_t *bytes, size_t size, uint32_t *character) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};

    *character = bytes[0];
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

    *character = code;

    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < least[length] || code > 0x10ffff || surrogate ? 0 : length;
}

size_t utf8_length(const uint8_t *bytes, size_t size) {
    uint32_t character;

    return utf8_decode(bytes, size, &character);
}

uint32_t utf8_next(const char **text) {
    uint32_t character;
    /* The NUL is no continuation byte, so decoding stops there. */
    size_t length = utf8_decode((const uint8_t *)*text, SIZE_MAX, &character);

    *text += MAX(length, 1);
    return length ? character : UNICODE_REPLACEMENT;
}

uint8_t *utf8_put(uint8_t *to, const uint8_t **from, const uint8_t *end) {
    size_t length = utf8_length(*from, (size_t)(end - *from));

    to = length ? mempcpy(to, *from, length) : mempcpy(to, UTF8_REPLACEMENT, REPLACEMENT_SIZE);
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
        to = utf8_put(to, &from, end);
    return (char *)copy;
}

bool unicode_is_control(uint32_t character) {
    return character < 0x20 || (character >= 0x7f && character < 0xa0) ||
           (character >= 0x2028 && character <= 0x202e) ||
           (character >= 0x2066 && character <= 0x2069);
}

void text_safe(struct buffer *out, const char *text) {
    while (*text) {
        const char *start = text;
        uint32_t character = utf8_next(&text);

        if (unicode_is_control(character))
            buffer_printf(out, character < 0x100 ? "\\x%02x" : "\\u%04x", character);
        else if (character == UNICODE_REPLACEMENT)
            buffer_text(out, "\ufffd");
        else
            buffer_append(out, start, (size_t)(text - start));
    }
}
