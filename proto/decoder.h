/* json-c behind the checks that it leaves out. Private to this folder. */
#pragma once

#include "proto/varlink.h"

#include <json.h>

struct parsed_message {
    struct json_object *root; /* an object */
    size_t members;           /* of all objects, as the text has them */
    const char *problem;      /* after -EBADMSG: what is wrong, to follow "The message" */
};

/* Parses one object, with at most `containers` objects and arrays. -EBADMSG or -ENOMEM. */
MUST_CHECK int decoder_parse(struct decoder *decoder, const char *text, size_t size,
                             size_t containers, struct parsed_message *parsed);

static inline void parsed_deinit(struct parsed_message *parsed) {
    json_object_put(parsed->root);
}

/* If the text begins with a string literal, where the rest starts; else NULL. */
#define AFTER_PREFIX(text, size, literal)                                             \
    ((size) >= sizeof(literal) - 1 && memcmp(text, literal, sizeof(literal) - 1) == 0 \
         ? (text) + sizeof(literal) - 1                                               \
         : NULL)
