#include "lib/proc/proc_path.h"

#include "lib/base/macro.h"

#include <fcntl.h>
#include <stdio.h>

static const struct {
    const char *format;
    int flags;
} files[PROC_FILE_COUNT] = {
    [PROC_STATUS] = {"/proc/%1$d/status", O_RDONLY},
    [PROC_STAT] = {"/proc/%1$d/task/%1$d/stat", O_RDONLY},
    [PROC_PROCESS_STAT] = {"/proc/%1$d/stat", O_RDONLY},
    [PROC_MAPS] = {"/proc/%1$d/maps", O_RDONLY},
    [PROC_TASKS] = {"/proc/%1$d/task", O_RDONLY | O_DIRECTORY},
    [PROC_PID_NAMESPACE] = {"/proc/%1$d/ns/pid", O_RDONLY},
    [PROC_USER_NAMESPACE] = {"/proc/%1$d/ns/user", O_RDONLY},
    [PROC_ROOT] = {"/proc/%1$d/root", O_PATH},
    [PROC_EXE] = {"/proc/%1$d/exe", O_PATH},
    [PROC_CHILDREN] = {"/proc/%1$d/task/%1$d/children", O_RDONLY},
    [PROC_ALL] = {"/proc", O_RDONLY | O_DIRECTORY},
};

int proc_path_open(int32_t tid, enum proc_file file) {
    char path[64];

    if ((unsigned)file >= PROC_FILE_COUNT)
        return -EINVAL;
    snprintf(path, sizeof(path), files[file].format, tid);

    int fd = open(path, files[file].flags | O_CLOEXEC);

    return fd < 0 ? negative_errno() : fd;
}
