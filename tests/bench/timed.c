/*
 * timed COMMAND...: prints what a command and its children cost. The peak memory of a process
 * starts from that of its parent, which is why the benchmarks do not ask from Python.
 */
#include "lib/base/clock.h"

#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static uint64_t span_ns(struct timeval span) {
    return (uint64_t)span.tv_sec * NS_PER_S + (uint64_t)span.tv_usec * NS_PER_US;
}

int main(int argc, char **argv) {
    uint64_t start = clock_now_ns();
    struct rusage usage;
    pid_t pid;
    int status;

    if (argc < 2 || posix_spawnp(&pid, argv[1], NULL, NULL, argv + 1, environ) != 0 ||
        wait4(pid, &status, 0, &usage) != pid)
        return 127;
    printf("wall_ns %" PRIu64 "\ncpu_ns %" PRIu64 "\npeak_bytes %ld\n", clock_now_ns() - start,
           span_ns(usage.ru_utime) + span_ns(usage.ru_stime), usage.ru_maxrss * 1024);
    return status != 0;
}
