#include "proto/frame_reader.h"

#include <sys/socket.h>

#define READ_MIN (2 * KIB)
#define KEEP_MAX (8 * KIB)

void frame_reader_deinit(struct frame_reader *reader) {
    buffer_deinit(&reader->bytes);
    *reader = (struct frame_reader){0};
}

ssize_t frame_reader_fill(struct frame_reader *reader, int fd, size_t limit) {
    struct buffer *bytes = &reader->bytes;

    buffer_consume(bytes, reader->start);
    reader->scanned -= reader->start;
    reader->start = 0;
    if (bytes->size > limit)
        return -ENOBUFS;

    size_t allowed = limit + 1 - bytes->size;
    uint8_t *end = buffer_reserve(bytes, MIN(allowed, READ_MIN));
    if (!end)
        return -ENOMEM;

    ssize_t got = recv(fd, end, MIN(allowed, bytes->capacity - bytes->size), 0);
    if (got < 0)
        return negative_errno();
    bytes->size += (size_t)got;
    return got;
}

int frame_reader_next(struct frame_reader *reader, size_t limit, char **text, size_t *size) {
    char *data = (char *)reader->bytes.data;
    size_t unscanned = reader->bytes.size - reader->scanned;
    const char *nul = unscanned ? memchr(data + reader->scanned, 0, unscanned) : NULL;

    reader->scanned = nul ? (size_t)(nul - data) : reader->bytes.size;
    if (reader->scanned - reader->start > limit)
        return -EMSGSIZE;
    if (!nul)
        return 0;
    *text = data + reader->start;
    *size = reader->scanned - reader->start;
    reader->start = ++reader->scanned;
    return 1;
}

void frame_reader_trim(struct frame_reader *reader) {
    if (!frame_reader_pending(reader) && reader->bytes.capacity > KEEP_MAX)
        frame_reader_deinit(reader);
}
