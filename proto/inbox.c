#include "proto/inbox.h"

#include <sys/socket.h>

#define READ_MIN (2 * KIB)
#define KEEP_MAX (8 * KIB)

void inbox_deinit(struct inbox *inbox) {
    buffer_deinit(&inbox->bytes);
    *inbox = (struct inbox){0};
}

ssize_t inbox_fill(struct inbox *inbox, int fd, size_t limit) {
    struct buffer *bytes = &inbox->bytes;

    buffer_consume(bytes, inbox->start);
    inbox->scanned -= inbox->start;
    inbox->start = 0;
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

int inbox_next(struct inbox *inbox, size_t limit, char **text, size_t *size) {
    char *data = (char *)inbox->bytes.data;
    size_t unscanned = inbox->bytes.size - inbox->scanned;
    const char *nul = unscanned ? memchr(data + inbox->scanned, 0, unscanned) : NULL;

    inbox->scanned = nul ? (size_t)(nul - data) : inbox->bytes.size;
    if (inbox->scanned - inbox->start > limit)
        return -EMSGSIZE;
    if (!nul)
        return 0;
    *text = data + inbox->start;
    *size = inbox->scanned - inbox->start;
    inbox->start = ++inbox->scanned;
    return 1;
}

void inbox_trim(struct inbox *inbox) {
    if (!inbox_pending(inbox) && inbox->bytes.capacity > KEEP_MAX)
        inbox_deinit(inbox);
}
