#include "lib/event/tracefs.h"

#include "lib/base/file.h"
#include "lib/privileged.h"

#include <stdio.h>

#define TRACEFS_FILE_MAX (256 * KIB)

int tracefs_list(const char *subsystem, struct dir_names *out) {
    int fd = privileged_tracefs_open(subsystem ? subsystem : ".");

    return fd < 0 ? fd : dir_names_read(out, fd, true);
}

int tracefs_read(const char *tracepoint, const char *file, struct buffer *out) {
    char path[3 * NAME_MAX];

    snprintf(path, sizeof(path), "%s/%s", tracepoint, file);

    CLEANUP(closep) int fd = privileged_tracefs_open(path);

    if (fd == -ENOTDIR || fd == -ENAMETOOLONG)
        return -ENOENT;
    return fd < 0 ? fd : file_read_all(fd, TRACEFS_FILE_MAX, out);
}

int tracefs_explain(struct error *error, int r, const char *tracepoint) {
    if (r == -ENODEV)
        return error_set(error, ERROR_UNSUPPORTED, TRACEFS_REMEDY,
                         "Tracepoints such as '%s' need tracefs, which is not mounted.",
                         tracepoint);
    if (r == -EACCES || r == -EPERM)
        return error_set(error, ERROR_UNSUPPORTED, "Run kperfd as root, as its service does.",
                         "Tracepoints such as '%s' need tracefs, which the daemon may not read.",
                         tracepoint);
    if (r == -ENOENT)
        return error_set(error, ERROR_INVALID_EVENT, "See 'kperfctl events tracepoint'.",
                         "There is no tracepoint '%s'.", tracepoint);
    return error_from_errno(error, r, "read tracefs");
}
