#include "tests/clients/scenario.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

char **arguments;
int watched_line;
static volatile uint64_t watched;

void expect_failed(long long actual, long long expected, const char *what, int line) {
    fprintf(stderr, "line %d: %s is %lld, not %lld. Latest error: %s\n", line, what, actual,
            expected, latest_error());
    _exit(1);
}

void expect_text(const char *actual, const char *expected, int line) {
    if (actual && strcmp(actual, expected) == 0)
        return;
    fprintf(stderr, "line %d: '%s' is not '%s'\n", line, actual ? actual : "(null)", expected);
    _exit(1);
}

char *watched_event(void) {
    static char name[64];

    snprintf(name, sizeof(name), "mem:%p/8:w", (void *)&watched);
    return name;
}

__attribute__((noinline, no_sanitize("address", "thread", "undefined"))) void
write_watched(int count) {
    /* clang-format off */
    for (watched_line = __LINE__; count > 0; count--) watched = 1;
    /* clang-format on */
}

struct child child_start(int count) {
    int gate[2];
    char byte;

    EXPECT_EQ(pipe(gate), 0);

    pid_t pid = fork();
    if (pid == 0) {
        close(gate[1]);
        if (read(gate[0], &byte, 1) == 1)
            write_watched(count);
        _exit(0);
    }
    close(gate[0]);
    return (struct child){pid, gate[1]};
}

void child_release(struct child child) {
    EXPECT_EQ(write(child.gate, "", 1), 1);
    close(child.gate);
}

void child_wait(struct child child) {
    int status = -1;

    EXPECT_EQ(TEMP_FAILURE_RETRY(waitpid(child.pid, &status, 0)), child.pid);
    EXPECT_EQ(status, 0);
}

void pause_for_test(void) {
    char byte;

    puts("ready");
    fflush(stdout);
    EXPECT_EQ(TEMP_FAILURE_RETRY(read(STDIN_FILENO, &byte, 1)), 1);
}

int main(int argc, char **argv) {
    for (const struct scenario *scenario = scenarios; scenario->name; scenario++) {
        if (argc > 1 && strcmp(argv[1], scenario->name) == 0) {
            arguments = argv + 2;
            scenario->run();
            return 0;
        }
    }
    fprintf(stderr, "Usage: %s SCENARIO [ARGUMENT...]\n", argv[0]);
    return 2;
}
