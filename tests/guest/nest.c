/*
 * nest ROUNDS
 *
 * For building without frame pointers. Spends its time under recursion, a frame of variable size,
 * a callback from libc, the vDSO and a signal handler, between "ready" and "done" as in loop.c.
 */
#include <alloca.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define OWN_FRAME __attribute__((noipa))

static volatile unsigned sink;

static OWN_FRAME void leaf(unsigned rounds) {
    while (rounds--)
        sink += rounds;
}

static int compare(const void *a, const void *b) {
    leaf(20);
    return *(const int *)a - *(const int *)b;
}

static void on_signal(int number) {
    leaf(20000);
    sink += (unsigned)number;
}

static OWN_FRAME void work(size_t count) {
    int *numbers = alloca(count * sizeof(*numbers));
    struct timespec now;

    for (size_t i = 0; i < count; i++) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        numbers[i] = (int)(now.tv_nsec % 1009);
    }
    qsort(numbers, count, sizeof(*numbers), compare);
    raise(SIGUSR1);
    sink++;
}

static OWN_FRAME void descend(int depth) {
    if (depth)
        descend(depth - 1);
    else
        work(200);
    leaf(1000);
    sink++;
}

int main(int argc, char **argv) {
    signal(SIGUSR1, on_signal);
    puts("ready");
    fflush(stdout);
    getchar();
    for (long round = strtol(argv[argc - 1], NULL, 10); round > 0; round--)
        descend((int)(round % 12));
    puts("done");
    fflush(stdout);
    getchar();
    return EXIT_SUCCESS;
}
