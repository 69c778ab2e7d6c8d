/* Cuts a socket's byte stream into NUL-terminated messages. All zeros is an empty inbox. */
#pragma once

#include "lib/base/buffer.h"

struct inbox {
    struct buffer bytes;
    size_t start;   /* of the first message not yet handed out */
    size_t scanned; /* there is no NUL from `start` to here */
};

void inbox_deinit(struct inbox *inbox);
/*
 * One recv, which blocks only if `fd` does. Gives the bytes read, 0 at the end of the stream, or a
 * negative errno; -ENOBUFS if more than `limit` bytes are already waiting for inbox_next.
 */
MUST_CHECK ssize_t inbox_fill(struct inbox *inbox, int fd, size_t limit);
/*
 * 1 with a message, which the caller may overwrite, and which lasts until the next fill or trim.
 * 0 if none is whole yet. -EMSGSIZE if the next one is longer than `limit`.
 */
MUST_CHECK int inbox_next(struct inbox *inbox, size_t limit, char **text, size_t *size);
/* Gives back the memory of an inbox that has grown and is now empty. */
void inbox_trim(struct inbox *inbox);

static inline size_t inbox_pending(const struct inbox *inbox) {
    return inbox->bytes.size - inbox->start;
}
