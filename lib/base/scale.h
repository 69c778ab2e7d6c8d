/* The estimate for a multiplexed counter. The daemon and its clients all use this one. */
#pragma once

#include "lib/base/macro.h"

/* `raw` as if the counter had run for all of time_enabled. `running_ns` must not be 0. */
static inline uint64_t scale_count(uint64_t raw, uint64_t enabled_ns, uint64_t running_ns) {
    return (uint64_t)MIN((__uint128_t)raw * enabled_ns / running_ns, UINT64_MAX);
}
