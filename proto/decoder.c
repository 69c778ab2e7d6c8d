#include "proto/decoder.h"

#include "lib/base/utf8.h"

#include <ctype.h>
#include <locale.h>

struct decoder {
    struct json_tokener *tokener;
};

int decoder_new(struct decoder **out) {
    CLEANUP(freep) struct decoder *decoder = calloc(1, sizeof(*decoder));

    if (!decoder)
        return -ENOMEM;
    decoder->tokener = json_tokener_new_ex(PROTO_DEPTH_MAX + 1);
    if (!decoder->tokener)
        return -ENOMEM;
    *out = TAKE_PTR(decoder);
    return 0;
}

void decoder_free(struct decoder *decoder) {
    if (decoder)
        json_tokener_free(decoder->tokener);
    free(decoder);
}

/* Moves `*at` from a string's opening quote to its closing one. */
static const char *precheck_string(const uint8_t **at, const uint8_t *end) {
    const uint8_t *next = *at + 1;

    while (next < end && *next != '"') {
        size_t left = (size_t)(end - next);
        size_t length = *next < 0x80 ? 1 : utf8_length(next, left);

        if (!length)
            return "is not valid UTF-8";
        if (*next < ' ')
            return "has a control character in a string";
        if (*next == '\\' && left >= 6 && memcmp(next, "\\u0000", 6) == 0)
            return "has a NUL in a string";
        next += *next == '\\' && left > 1 ? 2 : length;
    }
    *at = next;
    return next < end ? NULL : "ends inside a string";
}

/*
 * Even when strict, json-c takes single quotes, control characters and bad UTF-8, and cuts a key at
 * a NUL. It also spends most of a kilobyte on "{}", so containers are counted before it runs.
 */
static const char *precheck(const uint8_t *at, const uint8_t *end, size_t containers,
                            size_t *members) {
    int depth = 0;

    for (; at < end; at++) {
        const char *problem = *at == '"' ? precheck_string(&at, end) : NULL;

        if (problem)
            return problem;
        if (*at == '\'' || !*at)
            return "is not valid JSON";
        *members += *at == ':';
        depth -= *at == '}' || *at == ']';
        if (*at != '{' && *at != '[')
            continue;
        if (++depth > PROTO_DEPTH_MAX)
            return "is nested too deeply";
        if (containers-- == 0)
            return "has too many objects and arrays";
    }
    return NULL;
}

/* A run of bytes beyond ASCII, or else ASCII up to and including the next colon. */
static size_t piece_length(const char *text, size_t size) {
    size_t length = 0;

    while (length < size && isascii(text[length]) == isascii(*text))
        if (text[length++] == ':')
            break;
    return length;
}

/*
 * json-c carries on after some failed allocations: with a part of the message missing, or into a
 * crash if it was a key's. So it is stopped after each key, and errno is checked. Returns how much
 * it parsed.
 */
static ssize_t tokenize(struct json_tokener *tokener, const char *text, size_t size,
                        struct json_object **root) {
    /* json-c copies the thread's locale at each call, which costs nothing for this one. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    size_t done = 0;

    if (!plain)
        return -ENOMEM;

    locale_t callers = uselocale(plain);
    bool exhausted;

    do {
        size_t length = piece_length(text + done, size - done);

        /* When strict, json-c 0.18 takes every byte beyond ASCII for a control character. */
        json_tokener_set_flags(tokener, length && !isascii(text[done]) ? 0 : JSON_TOKENER_STRICT);
        errno = 0;
        *root = json_tokener_parse_ex(tokener, text + done, (int)length);
        exhausted = errno == ENOMEM;
        done += json_tokener_get_parse_end(tokener);
    } while (!exhausted && done < size && json_tokener_get_error(tokener) == json_tokener_continue);
    json_tokener_reset(tokener);
    uselocale(callers);
    freelocale(plain);
    return exhausted ? -ENOMEM : (ssize_t)done;
}

int decoder_parse(struct decoder *decoder, const char *text, size_t size, size_t containers,
                  struct parsed_message *parsed) {
    const uint8_t *bytes = (const uint8_t *)text;

    parsed->problem = size > PROTO_REPLY_MAX
                          ? "is too long"
                          : precheck(bytes, bytes + size, containers, &parsed->members);
    if (parsed->problem)
        return -EBADMSG;

    ssize_t done = tokenize(decoder->tokener, text, size, &parsed->root);

    if (done < 0)
        return (int)done;
    if ((size_t)done != size || !json_object_is_type(parsed->root, json_type_object))
        parsed->problem = "is not one valid JSON object";
    return parsed->problem ? -EBADMSG : 0;
}
