/*
 * hung-fs FILE DIRECTORY UID getattr|open|read: mounts a file system on DIRECTORY, in a mount
 * namespace of its own, where /program is FILE. That operation never returns, except to UID.
 */
#define FUSE_USE_VERSION 31
#include <fuse.h>

#include <errno.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

static int content;
static uid_t served;
static const char *hanging;

static void hang_in(const char *operation) {
    while (strcmp(operation, hanging) == 0 && fuse_get_context()->uid != served)
        pause();
}

static int fs_getattr(const char *path, struct stat *status, struct fuse_file_info *file) {
    (void)file;
    if (strcmp(path, "/") == 0) {
        *status = (struct stat){.st_mode = S_IFDIR | 0755, .st_nlink = 2};
        return 0;
    }
    hang_in("getattr");
    return strcmp(path, "/program") == 0 ? fstat(content, status) : -ENOENT;
}

static int fs_open(const char *path, struct fuse_file_info *file) {
    (void)path;
    hang_in("open");
    file->keep_cache = true;
    file->direct_io = fuse_get_context()->uid != served;
    return 0;
}

static int fs_read(const char *path, char *bytes, size_t size, off_t offset,
                   struct fuse_file_info *file) {
    (void)path, (void)file;
    hang_in("read");
    return (int)pread(content, bytes, size, offset);
}

int main(int argc, char **argv) {
    static const struct fuse_operations operations = {
        .getattr = fs_getattr, .open = fs_open, .read = fs_read};
    char *options[] = {argv[0], "-oallow_other,entry_timeout=0,attr_timeout=0"};
    struct fuse_args arguments = FUSE_ARGS_INIT(2, options);

    if (argc != 5 || unshare(CLONE_NEWNS) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return 1;
    content = open(argv[1], O_RDONLY);
    served = (uid_t)strtoul(argv[3], NULL, 10);
    hanging = argv[4];

    struct fuse *fuse = fuse_new(&arguments, &operations, sizeof(operations), NULL);

    if (content < 0 || !fuse || fuse_mount(fuse, argv[2]) < 0)
        return 1;
    puts("ready");
    fflush(stdout);
    return fuse_loop_mt(fuse, 0);
}
