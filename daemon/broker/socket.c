#include "daemon/broker/socket.h"

#include "daemon/ipc/log.h"

#include <libgen.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

static int remove_if_stale(const struct sockaddr_un *address, struct error *error) {
    CLEANUP(closep) int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct stat info;

    if (lstat(address->sun_path, &info) < 0)
        return 0;
    if (!S_ISSOCK(info.st_mode))
        return error_set(error, ERROR_INVALID_ARGUMENT, "Choose another path with --socket.",
                         "%s exists, and is not a socket.", address->sun_path);
    if (probe < 0)
        return negative_errno();
    if (connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 || errno == EAGAIN)
        return error_set(error, ERROR_BUSY, "Stop it first, or choose another path with --socket.",
                         "Another daemon is already listening on %s.", address->sun_path);
    return errno != ECONNREFUSED || unlink(address->sun_path) < 0 ? negative_errno() : 0;
}

static int bind_and_listen(int *fd, const struct sockaddr_un *address, uid_t owner,
                           struct error *error) {
    struct sockaddr_un parent = *address;
    int r = remove_if_stale(address, error);

    if (r < 0)
        return r;
    *fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*fd < 0)
        return negative_errno();

    mode_t mask = umask(022);

    (void)mkdir(dirname(parent.sun_path), 0755);
    umask(0111);
    if (bind(*fd, (const struct sockaddr *)address, sizeof(*address)) < 0 ||
        listen(*fd, SOMAXCONN) < 0)
        r = negative_errno();
    umask(mask);
    /* In a sticky directory only its owner can remove it. Failing that, it is merely left stale. */
    if (r == 0 && lchown(address->sun_path, owner, (gid_t)-1) < 0)
        log_message(LOG_DEBUG, "Could not take ownership of %s.", address->sun_path);
    return r;
}

int socket_bind(int *fd, const char *path, uid_t owner, struct error *error) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (!*path || strlen(path) >= sizeof(address.sun_path))
        return error_set(error, ERROR_INVALID_ARGUMENT, "Choose another path with --socket.",
                         "A socket's path must have from 1 to %zu bytes.",
                         sizeof(address.sun_path) - 1);
    memcpy(address.sun_path, path, strlen(path));

    int r = bind_and_listen(fd, &address, owner, error);

    if (r < 0 && error->kind == ERROR_NONE)
        error_set(error, ERROR_FAILED,
                  "Choose a path in a directory that you can write to, with --socket.",
                  "Could not listen on %s: %s.", path, strerror(-r));
    return r;
}
