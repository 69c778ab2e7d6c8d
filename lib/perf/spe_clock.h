/* Turns SPE timestamps, which are ticks of Arm's generic timer, into CLOCK_MONOTONIC. */
#pragma once

#include "lib/base/macro.h"

/* One moment on both clocks. They drift apart, so take a new one for each batch of records. */
struct spe_clock {
    uint64_t ticks;
    uint64_t ns;
    uint64_t hertz; /* 0 on a machine without the timer */
};

struct spe_clock spe_clock_now(void);

/* `hertz` must not be 0. */
static inline uint64_t spe_clock_convert(const struct spe_clock *clock, uint64_t ticks) {
    __int128_t ns = (__int128_t)(int64_t)(ticks - clock->ticks) * 1000000000 / clock->hertz;

    return clock->ns + (uint64_t)ns;
}
