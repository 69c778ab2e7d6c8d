#include "client/kperfctl/cli/dispatch.h"

#include <libgen.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>

#define SERVE_PROGRAM "kperfctl-serve"

/* The exporter has a folder beside ours in a build, and in libexec once installed, wherever to. */
static int exec_exporter(struct run *run) {
    static const char *const nearby[] = {"../exporter", "../libexec/kperfd"};
    CLEANUP(freep) char *self = realpath("/proc/self/exe", NULL);
    const char *folder = self ? dirname(self) : NULL;
    char path[PATH_MAX];

    for (size_t i = 0; folder && i < COUNT_OF(nearby); i++)
        if (snprintf(path, sizeof(path), "%s/%s/" SERVE_PROGRAM, folder, nearby[i]) < PATH_MAX)
            execv(path, run->argv);
    execv(KPERF_LIBEXEC "/" SERVE_PROGRAM, run->argv);
    return error_set(&run->error, ERROR_FAILED, "It is a part of kperfctl: install that again.",
                     "Could not run " KPERF_LIBEXEC "/" SERVE_PROGRAM ": %s.", strerror(errno));
}

int main(int argc, char **argv) {
    /* Large arrays then grow in place, and leave no holes in the heap. */
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    return dispatch(argc, argv, exec_exporter);
}
