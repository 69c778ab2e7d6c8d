#include "proto/decoder.h"

#include "proto/text.h"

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
    json_tokener_set_flags(decoder->tokener, JSON_TOKENER_STRICT);
    *out = TAKE_PTR(decoder);
    return 0;
}

void decoder_free(struct decoder *decoder) {
    if (decoder)
        json_tokener_free(decoder->tokener);
    free(decoder);
}

/* Moves `*at` from a string's opening quote to its closing one. */
static const char *screen_string(const uint8_t **at, const uint8_t *end) {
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
static const char *screen(const uint8_t *at, const uint8_t *end, size_t containers,
                          size_t *members) {
    int depth = 0;

    for (; at < end; at++) {
        const char *problem = *at == '"' ? screen_string(&at, end) : NULL;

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

int decoder_parse(struct decoder *decoder, const char *text, size_t size, size_t containers,
                  struct parsed *parsed) {
    const uint8_t *bytes = (const uint8_t *)text;

    parsed->problem = size > PROTO_REPLY_MAX
                          ? "is too long"
                          : screen(bytes, bytes + size, containers, &parsed->members);
    if (parsed->problem)
        return -EBADMSG;

    errno = 0;
    parsed->root = json_tokener_parse_ex(decoder->tokener, text, (int)size);

    /* json-c carries on after some failed allocations, with a part of the message missing. */
    bool exhausted = errno == ENOMEM;
    bool whole = parsed->root && json_tokener_get_parse_end(decoder->tokener) == size;

    json_tokener_reset(decoder->tokener);
    if (exhausted)
        return -ENOMEM;
    if (!whole || !json_object_is_type(parsed->root, json_type_object))
        parsed->problem = "is not one valid JSON object";
    return parsed->problem ? -EBADMSG : 0;
}
