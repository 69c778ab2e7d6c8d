/*
 * spinner [--wait] MS: spins for that much CPU time in a function that the macro SPIN names. Built
 * as a library, it offers the same as spinner_run.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifndef SPIN
#define SPIN spin_red
#endif

void spinner_run(long milliseconds);

static long cpu_microseconds(void) {
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

__attribute__((noinline)) static void SPIN(long milliseconds) {
    for (long end = cpu_microseconds() + 1000 * milliseconds; cpu_microseconds() < end;)
        for (volatile int i = 0; i < 100000; i++)
            continue;
}

void spinner_run(long milliseconds) {
    SPIN(milliseconds);
}

static void say_and_wait(const char *word) {
    puts(word);
    fflush(stdout);
    getchar();
}

int main(int argc, char **argv) {
    if (argc > 2)
        say_and_wait("ready");
    spinner_run(strtol(argv[argc - 1], NULL, 10));
    if (argc > 2)
        say_and_wait("done");
    return 0;
}
