#include "client/kperfctl/output/output.h"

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

    error_set(error, ERROR_FAILED,
              full ? "Make room, or name another place with -o." : "Name another place with -o.",
              "Could not write to %s: %s.", out->name, strerror(-r));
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
static int output_open_temp(struct output *out, const char *path) {
    out->final_path = realpath(path, NULL) ?: strdup(path);

    CLEANUP(freep) char *copy = out->final_path ? strdup(out->final_path) : NULL;

    if (!copy)
        return -ENOMEM;
    if (access(OWN_FDS, X_OK) == 0)
        out->fd = open(dirname(copy), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (out->fd >= 0)
        return 0;
    if (output_name_temp(out) < 0)
        return -ENOMEM;
    out->fd = open(out->temp_path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    return out->fd < 0 ? negative_errno() : 0;
}

static int output_open_file(struct output *out, const char *path, bool in_place) {
    struct stat old;
    bool exists = stat(path, &old) == 0, is_fd = names_an_fd(path);

    out->owns_fd = true;
    if (in_place || is_fd || !*path || (exists && !S_ISREG(old.st_mode))) {
        int mode = is_fd ? O_APPEND : O_CREAT | O_TRUNC;

        out->fd = open(path, mode | O_WRONLY | O_CLOEXEC | O_NOCTTY, 0666);
        return out->fd < 0 ? negative_errno() : 0;
    }
    if (exists ? access(path, W_OK) < 0 : errno != ENOENT)
        return negative_errno();

    int r = output_open_temp(out, path);

    if (r < 0)
        return r;
    return exists && fchmod(out->fd, old.st_mode & ACCESSPERMS) < 0 ? negative_errno() : 0;
}

int output_open(struct output *out, const char *path, unsigned flags, struct error *error) {
    if (!path || strcmp(path, "-") == 0) {
        bool to_stderr = !path && (flags & OUTPUT_STDERR);

        out->fd = to_stderr ? STDERR_FILENO : STDOUT_FILENO;
        out->name = to_stderr ? "standard error" : "standard output";
    } else {
        int r = output_open_file(out, path, flags & OUTPUT_IN_PLACE);

        out->name = path;
        if (r < 0)
            return output_explain(out, r, error);
    }
    output_probe_terminal(out);
    return 0;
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

static int output_write(struct output *out, size_t size) {
    if (!out->failure)
        out->failure = buffer_status(&out->buffer);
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

static int output_publish(struct output *out) {
    if (!out->temp_path) {
        char link[sizeof(OWN_FDS) + 16];

        if (output_name_temp(out) < 0)
            return -ENOMEM;
        snprintf(link, sizeof(link), OWN_FDS "/%d", out->fd);
        if (linkat(AT_FDCWD, link, AT_FDCWD, out->temp_path, AT_SYMLINK_FOLLOW) < 0)
            return negative_errno();
    }
    /* A network file system may report a full disk only now. */
    if (close(TAKE_FD(out->fd)) < 0 || rename(out->temp_path, out->final_path) < 0)
        return negative_errno();
    free(TAKE_PTR(out->temp_path));
    return 0;
}

int output_commit(struct output *out, bool durable, struct error *error) {
    int r = output_flush(out, error);

    if (r < 0)
        return r;
    /* Pipes and terminals cannot be synced, and say EINVAL. */
    if (durable && fdatasync(out->fd) < 0 && errno != EINVAL && errno != EROFS)
        return output_explain(out, negative_errno(), error);
    r = out->final_path ? output_publish(out) : 0;
    return r < 0 ? output_explain(out, r, error) : 0;
}

void output_style(struct output *out, const char *style) {
    if (out->colour)
        buffer_printf(&out->buffer, "\033[%sm", style);
}
