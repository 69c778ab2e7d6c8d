/* What the check suites share. */
#pragma once

#include <check.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

/* Each suite's file defines this. */
void add_tests(TCase *tests);

/*
 * `reason` is why the test cannot run here, or NULL if it can. check has no skips, and would count
 * a test that returns early as passed.
 */
static inline void add_test_unless(TCase *tests, const TTest *test, const char *reason) {
    if (reason)
        dprintf(STDOUT_FILENO, "SKIP %s: %s\n", test->name, reason);
    else
        tcase_add_test(tests, test);
}

/* A seeded generator for property tests: the same sequence on every run. */
static inline uint64_t test_random(uint64_t *state) {
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}
