/* A trace's table of calls, its histograms and its slow calls, in each format that has them. */
#pragma once

#include "client/kperfctl/formats/report.h"

int text_calls(struct report *report);
int json_calls(struct report *report);
/* The member "waits" of an off-CPU profile. */
void json_waits(struct report *report);

/* A bar for each power of two from the shortest to the longest. */
void text_histogram(struct output *out, const struct histogram *histogram);
/* The member "histogram", without its empty buckets. */
void json_histogram(struct buffer *out, const struct histogram *histogram);

static inline const char *call_name(const struct report *report, uint32_t event) {
    return report_event(report, event) ? report_event(report, event)->name : "?";
}

/* `name` points at each of a slow call's frames, leaf first. */
#define SLOW_FRAME_FOREACH(name, stats, call)                                                    \
    for (const char *                                                                            \
             name = (call)->stack ? intern_get(&(stats)->texts, (call)->stack)->bytes : NULL,    \
            *name##_end = name ? name + intern_get(&(stats)->texts, (call)->stack)->size : NULL; \
         name != name##_end; name += strlen(name) + 1)
