/*
 * What the programs that test the libraries share. Each runs the one scenario that its first
 * argument names. They measure themselves, through a breakpoint on `watched`, so the right answers
 * are exact.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define EXPECT(condition) expect_equal(!!(condition), 1, #condition, __LINE__)
#define EXPECT_EQ(actual, expected) \
    expect_equal((long long)(actual), (long long)(expected), #actual, __LINE__)
#define EXPECT_TEXT(actual, expected) expect_text(actual, expected, __LINE__)
#define SCENARIO(function) \
    { #function, function }

struct scenario {
    const char *name;
    void (*run)(void);
};

/* The program defines these: its scenarios up to a null one, and the library's latest error. */
extern const struct scenario scenarios[];
const char *latest_error(void);

extern char **arguments; /* after the scenario's name */

_Noreturn void expect_failed(long long actual, long long expected, const char *what, int line);
static inline void expect_equal(long long actual, long long expected, const char *what, int line) {
    if (actual != expected)
        expect_failed(actual, expected, what, line);
}
void expect_text(const char *actual, const char *expected, int line);

/* The event that write_watched sets off, `count` times, on the line `watched_line`. */
char *watched_event(void);
void write_watched(int count);
extern int watched_line;

/* A child that stays until child_release, then writes `count` times and exits. */
struct child {
    pid_t pid;
    int gate;
};

struct child child_start(int count);
void child_release(struct child child);
void child_wait(struct child child);

/* Says "ready" and waits for a line, so that the test can do something to the daemon. */
void pause_for_test(void);
