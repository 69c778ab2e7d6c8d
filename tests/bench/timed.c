/*
 * timed [--target] COMMAND...: prints what a command and its children cost; with --target, under
 * the names that a profiled program uses. The peak memory of a process starts from that of its
 * parent, which is why the benchmarks do not ask from Python.
 */
#include "lib/base/clock.h"

#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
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
    const char *prefix = argc > 1 && strcmp(argv[1], "--target") == 0 ? "target_" : "";
    char **command = argv + (*prefix ? 2 : 1);

    if (!*command || posix_spawnp(&pid, *command, NULL, NULL, command, environ) != 0 ||
        wait4(pid, &status, 0, &usage) != pid)
        return 127;
    printf("%swall_ns %" PRIu64 "\n%scpu_ns %" PRIu64 "\n%speak_bytes %ld\n", prefix,
           clock_now_ns() - start, prefix, span_ns(usage.ru_utime) + span_ns(usage.ru_stime),
           prefix, usage.ru_maxrss * 1024);
    return status != 0;
}
