/*
 * Reading a counter from its register, by the protocol of struct perf_event_mmap_page. Only for
 * the thread that the event counts: for any other, the register holds something else.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__) || defined(__aarch64__)
#define HAVE_COUNTER_REGISTERS 1
#else
#define HAVE_COUNTER_REGISTERS 0
#endif

struct page_reading {
    uint64_t value;
    uint64_t enabled_ns;
    uint64_t running_ns;
};

/* False if the event is not on a counter just now, or the kernel does not allow it. */
bool perf_page_read(const volatile struct perf_event_mmap_page *page, struct page_reading *reading);
