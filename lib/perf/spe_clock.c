#include "lib/perf/spe_clock.h"

#include "lib/base/clock.h"

#ifdef __aarch64__
static uint64_t timer_ticks(void) {
    uint64_t ticks;

    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks) : : "memory");
    return ticks;
}

struct spe_clock spe_clock_now(void) {
    struct spe_clock clock = {0};
    uint64_t narrowest = UINT64_MAX;

    __asm__ volatile("mrs %0, cntfrq_el0" : "=r"(clock.hertz));
    /* One of the tries may be preempted between its two readings. */
    for (int tries = 0; tries < 3; tries++) {
        uint64_t before = timer_ticks();
        uint64_t ns = clock_now_ns();
        uint64_t span = timer_ticks() - before;

        if (span < narrowest) {
            narrowest = span;
            clock.ticks = before + span / 2;
            clock.ns = ns;
        }
    }
    return clock;
}
#else
struct spe_clock spe_clock_now(void) {
    return (struct spe_clock){0};
}
#endif
