#include "client/libkperf-client/perf_page.h"

#include <stdatomic.h>

#if defined(__x86_64__)
#include <x86intrin.h>

/* Intel's top-down register, which holds fractions that only the kernel can turn into counts. */
#define RDPMC_METRICS (1U << 29)

static bool read_counter(uint32_t counter, uint64_t *value) {
    if (counter & RDPMC_METRICS)
        return false;
    _mm_lfence();
    *value = __rdpmc((int)counter);
    return true;
}

static uint64_t read_timestamp(void) {
    return __rdtsc();
}
#elif defined(__aarch64__)
#define CYCLE_COUNTER 31
#define MRS(name, value) __asm__ volatile("isb; mrs %0, " name : "=r"(value) : : "memory")
/* clang-format off */
#define EVENT_COUNTER(n) case n: MRS("pmevcntr" #n "_el0", *value); return true;
#define TEN_EVENT_COUNTERS(tens)                                                                \
    EVENT_COUNTER(tens##0) EVENT_COUNTER(tens##1) EVENT_COUNTER(tens##2) EVENT_COUNTER(tens##3) \
    EVENT_COUNTER(tens##4) EVENT_COUNTER(tens##5) EVENT_COUNTER(tens##6) EVENT_COUNTER(tens##7) \
    EVENT_COUNTER(tens##8) EVENT_COUNTER(tens##9)

static bool read_counter(uint32_t counter, uint64_t *value) {
    switch (counter) {
    TEN_EVENT_COUNTERS() TEN_EVENT_COUNTERS(1) TEN_EVENT_COUNTERS(2) EVENT_COUNTER(30)
    case CYCLE_COUNTER: MRS("pmccntr_el0", *value); return true;
    default: return false;
    }
}
/* clang-format on */

static uint64_t read_timestamp(void) {
    uint64_t value;

    MRS("cntvct_el0", value);
    return value;
}
#else
static bool read_counter(uint32_t counter, uint64_t *value) {
    *value = 0;
    return false;
}

static uint64_t read_timestamp(void) {
    return 0;
}
#endif

/* The page's times are those of the moment when the event was last put on its counter. */
static uint64_t ns_since_update(const volatile struct perf_event_mmap_page *page) {
    uint64_t cycles = read_timestamp();
    unsigned shift = page->time_shift & 63;
    uint64_t mult = page->time_mult;

    if (page->cap_user_time_short)
        cycles = page->time_cycles + ((cycles - page->time_cycles) & page->time_mask);
    return page->time_offset + (cycles >> shift) * mult +
           (((cycles & ((UINT64_C(1) << shift) - 1)) * mult) >> shift);
}

/* The kernel writes the page on this thread's own CPU, so only the compiler needs a barrier. */
bool perf_page_read(const volatile struct perf_event_mmap_page *page,
                    struct page_reading *reading) {
    uint32_t sequence;

    do {
        sequence = page->lock;
        atomic_signal_fence(memory_order_seq_cst);

        uint32_t index = page->index;
        unsigned unused_bits = (64U - page->pmc_width) & 63;
        uint64_t counter;

        if (!page->cap_user_rdpmc || !page->cap_user_time || !index ||
            !read_counter(index - 1, &counter))
            return false;

        uint64_t elapsed_ns = ns_since_update(page);

        reading->value =
            (uint64_t)page->offset + (uint64_t)((int64_t)(counter << unused_bits) >> unused_bits);
        reading->enabled_ns = page->time_enabled + elapsed_ns;
        reading->running_ns = page->time_running + elapsed_ns;
        atomic_signal_fence(memory_order_seq_cst);
    } while (page->lock != sequence);
    return true;
}
