/* The file, named by $KPERF_FAULTS, through which a test has one step of a process tree fail. */
#pragma once

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct faults {
    _Atomic int64_t countdown; /* the step that takes this from 1 to 0 fails */
    _Atomic int64_t blocks;    /* allocated and not yet freed, in the worker */
    char failed[48];           /* what that step was */
};

static inline struct faults *faults_map(void) {
    const char *path = getenv("KPERF_FAULTS");
    /* The broker's children inherit a filter that lets openat only read. */
    struct open_how how = {.flags = O_RDWR | O_CLOEXEC};
    int fd = (int)syscall(__NR_openat2, AT_FDCWD, path, &how, sizeof(how));
    void *faults = mmap(NULL, sizeof(struct faults), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (faults == MAP_FAILED)
        abort();
    close(fd);
    return faults;
}

static inline bool faults_step_fails(struct faults *faults) {
    return faults->countdown > 0 && atomic_fetch_sub(&faults->countdown, 1) == 1;
}
