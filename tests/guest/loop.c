/*
 * loop [--wait] MILLIONS
 *
 * Runs that many million instructions: three quarters in heavy, and a quarter in light. --wait is
 * as in tests/workloads/known.c.
 */
#include "count-down.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static __attribute__((noipa)) void heavy(void) {
    run_instructions(750000);
}

static __attribute__((noipa)) void light(void) {
    run_instructions(250000);
}

static void say_and_wait(const char *line) {
    puts(line);
    fflush(stdout);
    getchar();
}

int main(int argc, char **argv) {
    bool wait = argc > 2 && strcmp(argv[1], "--wait") == 0;

    if (wait)
        say_and_wait("ready");
    for (long left = strtol(argv[argc - 1], NULL, 10); left > 0; left--) {
        heavy();
        light();
    }
    if (wait)
        say_and_wait("done");
    return EXIT_SUCCESS;
}
