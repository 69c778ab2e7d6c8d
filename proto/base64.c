/* Base64 in place, for packed replies. */
#include "proto/interface.h"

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
