#include "daemon/broker/program.h"

#include "lib/base/macro.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>

int program_open(const char *name) {
    /* Beside kperfd in a build folder; in libexec once installed, under whatever prefix. */
    static const char *const nearby[] = {".", "../libexec/kperfd"};
    CLEANUP(freep) char *self = realpath("/proc/self/exe", NULL);
    const char *folder = self ? dirname(self) : NULL;
    char path[PATH_MAX];
    int fd = -1;

    for (size_t i = 0; folder && fd < 0 && i < COUNT_OF(nearby); i++)
        if (snprintf(path, sizeof(path), "%s/%s/%s", folder, nearby[i], name) < PATH_MAX)
            fd = open(path, O_PATH | O_CLOEXEC);
    snprintf(path, sizeof(path), KPERF_LIBEXEC "/%s", name);
    if (fd < 0)
        fd = open(path, O_PATH | O_CLOEXEC);
    return fd < 0 ? negative_errno() : fd;
}

int program_exec(int program, const char *const *argv) {
    fexecve(program, (char *const *)argv, environ);
    return negative_errno();
}
