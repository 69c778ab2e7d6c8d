#include "lib/base/file.h"

#include "lib/base/parse.h"

#include <fcntl.h>

int file_read_all(int fd, size_t limit, struct buffer *out) {
    for (size_t total = 0; total <= limit;) {
        size_t room = MAX(total, 4000);
        uint8_t *end = buffer_reserve(out, room);

        if (!end)
            return -ENOMEM;

        ssize_t got = TEMP_FAILURE_RETRY(read(fd, end, room));

        if (got < 0)
            return negative_errno();
        if (got == 0) {
            *end = 0;
            return 0;
        }
        out->size += (size_t)got;
        total += (size_t)got;
    }
    return -EFBIG;
}

int file_read_line(int directory, const char *path, char *out, size_t size) {
    CLEANUP(closep) int fd = openat(directory, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    if (fd < 0)
        return negative_errno();

    ssize_t got = TEMP_FAILURE_RETRY(read(fd, out, size));

    if (got < 0)
        return negative_errno();
    if ((size_t)got == size)
        return -EFBIG;
    if (got > 0 && out[got - 1] == '\n')
        got--;
    out[got] = 0;
    return (int)got;
}

int file_read_int(int directory, const char *path, int64_t *out) {
    char text[32];
    int r = file_read_line(directory, path, text, sizeof(text));

    return r < 0 ? r : parse_int(text, INT64_MIN, INT64_MAX, out);
}

int file_pread_all(int fd, void *bytes, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(fd, (char *)bytes + done, size - done, (off_t)(offset + done)));

        if (got <= 0)
            return got < 0 ? negative_errno() : -ENODATA;
        done += (size_t)got;
    }
    return 0;
}
