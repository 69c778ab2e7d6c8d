/* Whole reads and writes that survive EINTR and short transfers. */
#pragma once

#include "lib/base/buffer.h"

#include <sys/types.h>

/* Appends the rest of `fd` to `out`, with a NUL after it. -EFBIG beyond `limit` bytes. */
MUST_CHECK int file_read_all(int fd, size_t limit, struct buffer *out);
/* Reads a short text file without its final newline. Returns the length; -EFBIG if it won't fit. */
MUST_CHECK int file_read_line(int directory, const char *path, char *out, size_t size);
/* Reads a file that holds one decimal number. */
MUST_CHECK int file_read_int(int directory, const char *path, int64_t *out);
MUST_CHECK int file_write_all(int fd, const void *bytes, size_t size);
MUST_CHECK int file_pwrite_all(int fd, const void *bytes, size_t size, uint64_t offset);
/* -ENODATA if the file ends first. */
MUST_CHECK int file_pread_all(int fd, void *bytes, size_t size, uint64_t offset);
