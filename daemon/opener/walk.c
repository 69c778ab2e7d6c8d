/* Path lookup with the user's permissions, which the opener's capabilities would pass over. */
#include "daemon/ipc/privileges.h"
#include "daemon/opener/opener.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#define REWRITES_MAX 40

struct fd_path fd_path(int fd) {
    struct fd_path path;

    snprintf(path.text, sizeof(path.text), "/proc/thread-self/fd/%d", fd);
    return path;
}

int fd_stat(int fd, struct statx *status) {
    return fd < 0 ? fd
                  : or_errno(statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
                                   STATX_BASIC_STATS | STATX_MNT_ID, status));
}

int fd_check_file_system(int fd) {
    static const uint32_t types[] = {PROC_SUPER_MAGIC,    SYSFS_MAGIC,      DEBUGFS_MAGIC,
                                     TRACEFS_MAGIC,       SECURITYFS_MAGIC, CGROUP_SUPER_MAGIC,
                                     CGROUP2_SUPER_MAGIC, BPF_FS_MAGIC,     EFIVARFS_MAGIC,
                                     PSTOREFS_MAGIC,      SELINUX_MAGIC,    NSFS_MAGIC};
    struct statfs filesystem;

    if (fstatfs(fd, &filesystem) < 0)
        return negative_errno();
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if ((uint32_t)filesystem.f_type == types[i])
            return -EACCES;
    return 0;
}

bool user_reads_everything(const struct grant_info *grant) {
    return grant && !worker_creds.confined &&
           grant->capabilities & (CAP_BIT(CAP_DAC_READ_SEARCH) | CAP_BIT(CAP_DAC_OVERRIDE));
}

bool user_may(const struct grant_info *grant, int fd, const struct statx *status, unsigned wanted) {
    if (user_reads_everything(grant))
        return true;
    if (grant && status->stx_uid == worker_creds.uid)
        return status->stx_mode & wanted << 6;
    if (!(status->stx_mode &
          wanted << (grant && grant_info_has_group(grant, status->stx_gid) ? 3 : 0)))
        return false;
    /* An ACL can deny what the mode seems to allow. */
    return getxattr(fd_path(fd).text, "system.posix_acl_access", NULL, 0) < 0 &&
           (errno == ENODATA || errno == EOPNOTSUPP);
}

/* Replaces what is between `from` and `to` in `path`. Returns -EAGAIN, to start again. */
static int rewrite(char path[static PATH_MAX], size_t from, size_t to, const char *text) {
    char changed[PATH_MAX];

    if (snprintf(changed, PATH_MAX, "%.*s%s%s", (int)from, path, text, path + to) >= PATH_MAX)
        return -ENAMETOOLONG;
    memcpy(path, changed, strlen(changed) + 1);
    return -EAGAIN;
}

/* The root of a FUSE mount has no mode until someone has asked for it. */
static int check_mount(int fd, struct statx *status) {
    int r = fd_check_file_system(fd);

    if (r < 0)
        return r;
    return fstat(fd, &(struct stat){0}) < 0 ? negative_errno() : fd_stat(fd, status);
}

/* Links and dots are resolved in the text, so that no rename can lead a step out of the root. */
static int walk_once(const struct grant_info *grant, int root, char path[static PATH_MAX]) {
    CLEANUP(closep) int fd = or_errno(fcntl(root, F_DUPFD_CLOEXEC, 0));
    struct statx status;
    uint64_t checked_mount = 0;
    size_t parent = 0;

    for (size_t at = 0, end = 0;; parent = at) {
        char text[PATH_MAX] = "";
        int r = fd_stat(fd, &status);

        if (r == 0 && status.stx_mnt_id != checked_mount)
            r = check_mount(fd, &status);
        if (r < 0)
            return r;
        checked_mount = status.stx_mnt_id;
        if (S_ISLNK(status.stx_mode))
            return readlinkat(fd, "", text, sizeof(text) - 1) < 0
                       ? negative_errno()
                       : rewrite(path, text[0] == '/' ? 0 : at, end, text);
        at = end + strspn(path + end, "/");
        end = at + strcspn(path + at, "/");
        if (at == end)
            return TAKE_FD(fd);
        if (!S_ISDIR(status.stx_mode) || !user_may(grant, fd, &status, S_IXOTH))
            return -EACCES;
        memcpy(text, path + at, end - at);
        if (strcmp(text, ".") == 0 || strcmp(text, "..") == 0)
            return rewrite(path, text[1] ? parent : at, end, "");

        CLEANUP(closep) int directory = fd;

        fd = or_errno(openat(directory, text, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    }
}

int walk(const struct grant_info *grant, int root, const char *path) {
    char text[PATH_MAX];
    int r = -EAGAIN;

    snprintf(text, sizeof(text), "%s", path);
    for (int i = 0; r == -EAGAIN && i < REWRITES_MAX; i++)
        r = walk_once(grant, root, text);
    return r == -EAGAIN ? -ELOOP : r;
}
