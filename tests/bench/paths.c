/*
 * paths COUNT CALLS STEPS: the benchmarks' target.
 *
 * Makes CALLS calls, down COUNT distinct paths in turn; 1,024 paths are 22 frames deep. Each ends
 * in STEPS of arithmetic, or if that is 0 in one getppid. Prints its wall and CPU nanoseconds.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if defined(__clang__)
#define OWN_FRAME __attribute__((noinline))
#else
#define OWN_FRAME __attribute__((noipa))
#endif

static unsigned long steps;
static volatile unsigned long sink;

static void branch(unsigned long path, unsigned long rest);

static OWN_FRAME void leaf(void) {
    /* Without a variable on the stack, gcc would give the loop no frame. */
    volatile unsigned long first = 1;
    unsigned long value = first;

    /* In a register: through memory, some CPUs run this loop at either of two speeds. */
    for (unsigned long i = steps; i; i--) {
        value = value * 31 + i;
        __asm__ volatile("" : "+r"(value));
    }
    if (!steps)
        syscall(SYS_getppid);
    sink = value + first;
}

static OWN_FRAME void left(unsigned long path, unsigned long rest) {
    rest ? branch(path, rest) : leaf();
    sink += 1;
}

static OWN_FRAME void right(unsigned long path, unsigned long rest) {
    rest ? branch(path, rest) : leaf();
    sink += 2;
}

static OWN_FRAME void branch(unsigned long path, unsigned long rest) {
    (path & 1 ? right : left)(path >> 1, rest >> 1);
    sink += 3;
}

static long long now_ns(clockid_t clock) {
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;

    unsigned long count = strtoul(argv[1], NULL, 10);
    unsigned long calls = strtoul(argv[2], NULL, 10);
    long long start = now_ns(CLOCK_MONOTONIC);

    steps = strtoul(argv[3], NULL, 10);
    for (unsigned long call = 0; count && call < calls; call++)
        branch(call % count, count - 1);
    printf("target_wall_ns %lld\ntarget_cpu_ns %lld\n", now_ns(CLOCK_MONOTONIC) - start,
           now_ns(CLOCK_PROCESS_CPUTIME_ID));
    return 0;
}
