#include "client/kperfctl/output/output.h"

#include "lib/base/compat.h"
#include "lib/base/file.h"
#include "lib/base/table.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define SPILL_BYTES (64 * KIB)
#define OWN_FDS "/proc/self/fd"

static int output_explain(const struct output *out, int r, struct error *error) {
    bool full = r == -ENOSPC || r == -EDQUOT || r == -EFBIG;
    const char *why =
        !out->final_path || out->fd >= 0 ? strerror(-r)
        : r == -EPERM
            ? "it may not be replaced, being another user's in a sticky folder, or protected"
        : r == -EBUSY ? "it is a mount point, which cannot be replaced"
                      : strerror(-r);

    error_set(error, ERROR_FAILED,
              full ? "Make room, or name another place with -o." : "Name another place with -o.",
              "Could not write to %s: %s.", out->name, why);
    return r;
}

static void output_probe_terminal(struct output *out) {
    const char *no_colour = getenv("NO_COLOR"), *term = getenv("TERM");
    struct winsize size;

    if (ioctl(out->fd, TIOCGWINSZ, &size) < 0)
        return;
    out->terminal = true;
    out->width = size.ws_col ?: 80;
    out->colour = !(no_colour && *no_colour) && term && strcmp(term, "dumb") != 0;
}

/* Replacing the file behind /dev/stdout would cut the shell's redirection off from it. */
static bool names_an_fd(const char *path) {
    static const char *const prefixes[] = {"/dev/std", "/dev/fd/", "/proc/"};

    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(path, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static int output_name_temp(struct output *out) {
    CLEANUP(freep) char *copy = strdup(out->final_path);
    char *path;

    if (!copy || asprintf(&path, "%s/.kperfctl-%016" PRIx64, dirname(copy), random_u64()) < 0)
        return -ENOMEM;
    out->temp_path = path;
    return 0;
}

/* Prefers O_TMPFILE, which not even SIGKILL leaves behind. */
static int output_open_temp(struct output *out, const char *folder, mode_t mode) {
    if (access(OWN_FDS, X_OK) == 0)
        out->fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (out->fd >= 0)
        return 0;
    if (output_name_temp(out) < 0)
        return -ENOMEM;
    out->fd = open(out->temp_path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    return out->fd < 0 ? negative_errno() : 0;
}

static uint64_t identity_of(const struct stat *file, const char *name_in_it) {
    const uint64_t ids[] = {file->st_dev, file->st_ino};

    return hash_bytes(hash_bytes(0, ids, sizeof(ids)), name_in_it, strlen(name_in_it)) | 1;
}

/* What would make rename(2) fail after all the work, although the file may be written. */
static int check_replaceable(const char *path, const struct stat *old, const struct stat *folder) {
    struct statx details;
    uid_t self = geteuid();

    if ((folder->st_mode & S_ISVTX) && self != 0 && old->st_uid != self && folder->st_uid != self)
        return -EPERM;
    if (statx(AT_FDCWD, path, 0, 0, &details) < 0)
        return 0;
    if (details.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return -EBUSY;
    return details.stx_attributes & STATX_ATTR_APPEND ? -EPERM : 0;
}

/* `old` is NULL if there is no such file yet. */
static int output_open_replacement(struct output *out, const char *path, const struct stat *old,
                                   bool private) {
    out->final_path = realpath(path, NULL) ?: strdup(path);

    CLEANUP(freep) char *copy = out->final_path ? strdup(out->final_path) : NULL;
    const char *folder = copy ? dirname(copy) : NULL;
    const char *slash = strrchr(path, '/');
    struct stat parent;

    if (!folder)
        return -ENOMEM;
    if ((old && access(path, W_OK) < 0) || stat(folder, &parent) < 0)
        return negative_errno();

    int r = old ? check_replaceable(out->final_path, old, &parent) : 0;

    r = r ?: output_open_temp(out, folder, private ? S_IRUSR | S_IWUSR : DEFFILEMODE);
    if (r < 0)
        return r;
    if (!old)
        out->identity = identity_of(&parent, slash ? slash + 1 : path);
    return old && !private && fchmod(out->fd, old->st_mode & ACCESSPERMS) < 0 ? negative_errno()
                                                                              : 0;
}

static int output_open_file(struct output *out, const char *path, unsigned flags) {
    struct stat old;
    bool exists = stat(path, &old) == 0, is_fd = names_an_fd(path);
    bool regular = exists && S_ISREG(old.st_mode);

    if (!exists && errno != ENOENT)
        return negative_errno();
    if (!exists && *path && path[strlen(path) - 1] == '/')
        return -EISDIR;
    out->owns_fd = true;
    out->identity = regular ? identity_of(&old, "") : 0;
    out->deferred = (flags & OUTPUT_IN_PLACE) && !is_fd && (regular || !exists);
    if (!is_fd && *path && (!exists || (regular && !out->deferred)))
        return output_open_replacement(out, path, exists ? &old : NULL, flags & OUTPUT_PRIVATE);
    /* With O_CREAT the kernel applies fs.protected_regular and fs.protected_fifos. */
    out->fd =
        open(path, (is_fd ? O_APPEND : O_CREAT) | O_WRONLY | O_CLOEXEC | O_NOCTTY, DEFFILEMODE);
    return out->fd < 0 ? negative_errno() : 0;
}

int output_open(struct output *out, const char *path, unsigned flags, struct error *error) {
    if (!path || strcmp(path, "-") == 0) {
        bool to_stderr = !path && (flags & OUTPUT_STDERR);

        out->fd = to_stderr ? STDERR_FILENO : STDOUT_FILENO;
        out->name = to_stderr ? "standard error" : "standard output";
    } else {
        int r = output_open_file(out, path, flags);

        out->name = path;
        if (r < 0)
            return output_explain(out, r, error);
    }
    output_probe_terminal(out);
    return 0;
}

int output_check_spares(const char *path, const char *input, struct error *error) {
    struct stat written, read;

    if (!path || strcmp(path, "-") == 0 || stat(path, &written) < 0 || stat(input, &read) < 0 ||
        written.st_dev != read.st_dev || written.st_ino != read.st_ino)
        return 0;
    return error_set(error, ERROR_INVALID_ARGUMENT, "Give -o another name.",
                     "%.300s is one of the files to read, and would be lost.", path);
}

void output_deinit(struct output *out) {
    if (out->temp_path)
        unlink(out->temp_path);
    if (out->owns_fd)
        closep(&out->fd);
    free(out->temp_path);
    free(out->final_path);
    buffer_deinit(&out->buffer);
    *out = OUTPUT_IN_MEMORY;
}

/* Gives the file its name. With `whole`, it is closed first. */
static int output_publish(struct output *out, bool whole) {
    if (!out->temp_path) {
        char link[sizeof(OWN_FDS) + 16];

        if (output_name_temp(out) < 0)
            return -ENOMEM;
        snprintf(link, sizeof(link), OWN_FDS "/%d", out->fd);
        if (linkat(AT_FDCWD, link, AT_FDCWD, out->temp_path, AT_SYMLINK_FOLLOW) < 0)
            return negative_errno();
    }
    /* A network file system may report a full disk only now. */
    if ((whole && close(TAKE_FD(out->fd)) < 0) || rename(out->temp_path, out->final_path) < 0)
        return negative_errno();
    free(TAKE_PTR(out->temp_path));
    free(TAKE_PTR(out->final_path));
    return 0;
}

static int output_take_place(struct output *out) {
    out->deferred = false;
    if (out->final_path)
        return output_publish(out, false);
    return ftruncate(out->fd, 0) < 0 ? negative_errno() : 0;
}

static int output_write(struct output *out, size_t size) {
    if (!out->failure)
        out->failure = buffer_status(&out->buffer);
    if (!out->failure && out->deferred)
        out->failure = output_take_place(out);
    if (out->fd < 0 || !size)
        return out->failure;
    if (!out->failure)
        out->failure = file_write_all(out->fd, out->buffer.data, size);
    out->written += size;
    buffer_consume(&out->buffer, size);
    return out->failure;
}

int output_spill(struct output *out) {
    return out->buffer.size < SPILL_BYTES ? out->failure : output_write(out, out->buffer.size - 1);
}

int output_flush(struct output *out, struct error *error) {
    int r = output_write(out, out->buffer.size);

    return r < 0 ? output_explain(out, r, error) : 0;
}

int output_commit(struct output *out, bool durable, struct error *error) {
    int r = output_flush(out, error);

    if (r < 0)
        return r;
    /* Pipes and terminals cannot be synced, and say EINVAL. */
    if (durable && fdatasync(out->fd) < 0 && errno != EINVAL && errno != EROFS)
        return output_explain(out, negative_errno(), error);
    r = out->final_path ? output_publish(out, true) : 0;
    return r < 0 ? output_explain(out, r, error) : 0;
}

void output_style(struct output *out, const char *style) {
    if (out->colour)
        buffer_printf(&out->buffer, "\033[%sm", style);
}
