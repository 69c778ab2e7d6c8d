/* Apart from file.c, since the privileged programs only read. */
#include "lib/base/file.h"

int file_write_all(int fd, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t put = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, size - done));

        if (put < 0)
            return negative_errno();
        done += (size_t)put;
    }
    return 0;
}

int file_pwrite_all(int fd, const void *bytes, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t put = TEMP_FAILURE_RETRY(
            pwrite(fd, (const char *)bytes + done, size - done, (off_t)(offset + done)));

        if (put < 0)
            return negative_errno();
        done += (size_t)put;
    }
    return 0;
}
