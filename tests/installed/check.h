/* What the programs in this folder share. They use nothing but libkperf's names. */
#pragma once

#include <kperf/pcerrc.h>
#include <kperf/pmu.h>
#include <kperf/symbol.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define EQUAL(actual, expected) \
    equal(__FILE__, __LINE__, #actual, (long long)(actual), (long long)(expected))
/* The call gives its value for failure, and sets that code. */
#define REFUSED(call, failure, code) (CHECK((call) == (failure)), EQUAL(Perrorno(), code))

static inline _Noreturn void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: %s; the last error is %d: %s\n", file, line, what, Perrorno(),
            Perror());
    exit(1);
}

static inline void equal(const char *file, int line, const char *what, long long actual,
                         long long expected) {
    if (actual != expected) {
        fprintf(stderr, "expected %lld, got %lld\n", expected, actual);
        fail(file, line, what);
    }
}

/* Takes one page fault for each page. */
static inline void touch_pages(int count) {
    for (int i = 0; i < count; i++) {
        char *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        CHECK(page != MAP_FAILED);
        *page = 1;
        munmap(page, 1);
    }
}

/* The rows of a task over 1000 page faults. */
static inline int collect(enum PmuTaskType type, struct PmuAttr *attr, struct PmuData **rows) {
    int pd = PmuOpen(type, attr);

    CHECK(pd >= 0);
    EQUAL(PmuEnable(pd), 0);
    touch_pages(1000);
    EQUAL(PmuDisable(pd), 0);
    int length = PmuRead(pd, rows);
    CHECK(length > 0);
    PmuClose(pd);
    return length;
}
