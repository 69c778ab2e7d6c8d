/* Splits a socket's byte stream into NUL-terminated messages. All zeros is an empty reader. */
#pragma once

#include "lib/base/buffer.h"

struct frame_reader {
    struct buffer bytes;
    size_t start;   /* of the first message not yet handed out */
    size_t scanned; /* there is no NUL from `start` to here */
};

void frame_reader_deinit(struct frame_reader *reader);
/*
 * One recv, which blocks only if `fd` does. Returns the bytes read, 0 at the end of the stream, or
 * a negative errno; -ENOBUFS if more than `limit` bytes already wait for frame_reader_next.
 */
MUST_CHECK ssize_t frame_reader_fill(struct frame_reader *reader, int fd, size_t limit);
/*
 * 1 with a message, which the caller may overwrite, and which lasts until the next fill or trim.
 * 0 if none is complete yet. -EMSGSIZE if the next one is longer than `limit`.
 */
MUST_CHECK int frame_reader_next(struct frame_reader *reader, size_t limit, char **text,
                                 size_t *size);
/* Frees the buffer if it has grown and is empty. */
void frame_reader_trim(struct frame_reader *reader);

static inline size_t frame_reader_pending(const struct frame_reader *reader) {
    return reader->bytes.size - reader->start;
}
