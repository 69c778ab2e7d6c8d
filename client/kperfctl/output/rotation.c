#include "client/kperfctl/output/rotation.h"

#include "client/kperfctl/output/date.h"
#include "lib/profile/wall_clock.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#define DIGITS_2 "[0-9][0-9]"
#define NAME_PATTERN                                                                        \
    DIGITS_2 DIGITS_2 "-" DIGITS_2 "-" DIGITS_2 "T" DIGITS_2 DIGITS_2 DIGITS_2 "." DIGITS_2 \
                      "[0-9]Z.kperf"
/* Under a limit on size, a file ends early once it has this share, which is kept free for it. */
#define FILES_IN_LIMIT 8

int rotation_init(struct rotation *rotation, const char *folder, struct rotation_limits limits,
                  struct error *error) {
    rotation->limits = limits;
    rotation->folder = folder;
    if ((mkdir(folder, ACCESSPERMS) < 0 && errno != EEXIST) ||
        (rotation->folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_set(error, ERROR_FAILED, "With --rotate, -o names a folder of your own.",
                         "Could not use %.300s as a folder: %s.", folder, strerror(errno));
    if (flock(rotation->folder_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_set(error, ERROR_BUSY, "Stop that one, or name another folder with -o.",
                         "Another kperfctl is recording into %.300s.", folder);
    return 0;
}

void rotation_deinit(struct rotation *rotation) {
    closep(&rotation->folder_fd);
    free(TAKE_PTR(rotation->path));
}

/* With no colons, which scp, tar and other systems' disks trip over. */
static int rotation_name(struct rotation *rotation, uint64_t wall_ns) {
    struct figure utc = figure_utc(wall_ns);
    char *path;

    if (asprintf(&path, "%s/%.13s%.2s%.6sZ.kperf", rotation->folder, utc.text, utc.text + 14,
                 utc.text + 17) < 0)
        return -ENOMEM;
    free(rotation->path);
    rotation->path = path;
    return 0;
}

int rotation_open(struct rotation *rotation, struct output *out, struct error *error) {
    struct kperf_clock now = wall_clock_read();
    uint64_t every = rotation->limits.every_ns, name = now.wall_time;

    /* On the wall clock's grid, so that hourly files begin on the hour. */
    rotation->due_ns = now.time + every - now.wall_time % every;
    do {
        if (rotation_name(rotation, name) < 0)
            return -ENOMEM;
        name += NS_PER_MS;
    } while (access(rotation->path, F_OK) == 0);
    return output_open(out, rotation->path, OUTPUT_IN_PLACE, error);
}

bool rotation_is_due(const struct rotation *rotation, const struct output *out) {
    uint64_t limit = rotation->limits.retain_bytes;

    return clock_now_ns() >= rotation->due_ns ||
           (limit && output_position(out) >= limit / FILES_IN_LIMIT);
}

static int is_rotated_file(const struct dirent *entry) {
    return fnmatch(NAME_PATTERN, entry->d_name, 0) == 0;
}

/* Files come newest first, and `bytes` has the sizes of those before. */
static int prune_file(const struct rotation *rotation, const char *name, uint64_t *bytes,
                      struct error *error) {
    const struct rotation_limits *limits = &rotation->limits;
    struct stat status;

    if (fstatat(rotation->folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISREG(status.st_mode))
        return 0;

    uint64_t now = wall_clock_read().wall_time;
    uint64_t ended = (uint64_t)status.st_mtim.tv_sec * NS_PER_S + (uint64_t)status.st_mtim.tv_nsec;

    *bytes += (uint64_t)status.st_size;

    bool expired = limits->retain_ns
                       ? now - MIN(ended, now) > limits->retain_ns
                       : *bytes > limits->retain_bytes - limits->retain_bytes / FILES_IN_LIMIT;

    if (!expired || strcmp(name, basename(rotation->path)) == 0 ||
        unlinkat(rotation->folder_fd, name, 0) == 0 || errno == ENOENT)
        return 0;
    return error_set(error, ERROR_FAILED, "Remove it, or record into a folder of your own.",
                     "Could not remove %.300s/%s, so --retain cannot be kept to: %s.",
                     rotation->folder, name, strerror(errno));
}

int rotation_prune(const struct rotation *rotation, struct error *error) {
    CLEANUP(freep) struct dirent **entries = NULL;
    uint64_t bytes = 0;
    int r = 0;

    if (!rotation->limits.retain_ns && !rotation->limits.retain_bytes)
        return 0;

    int count = scandirat(rotation->folder_fd, ".", &entries, is_rotated_file, alphasort);

    if (count < 0)
        return error_from_errno(error, negative_errno(), "list the folder of --rotate");
    while (count-- > 0) {
        r = r ?: prune_file(rotation, entries[count]->d_name, &bytes, error);
        free(entries[count]);
    }
    return r;
}
