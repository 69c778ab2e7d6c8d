#include "daemon/worker/rpc/fairness.h"

#define BUDGET_NS (2 * NS_PER_MS)

bool fairness_under_budget(const struct loop_time *time) {
    return time->ns < BUDGET_NS;
}

/* sd-event serves the lowest first. Each doubling of the time is a step. */
static int64_t priority_for(struct loop_time *time) {
    uint64_t now = clock_now_ns();
    uint64_t halvings = MIN((now - time->halved_at) / FAIRNESS_HALF_LIFE_NS, 63);

    if (halvings) {
        time->ns >>= halvings;
        time->halved_at = now;
    }
    return fairness_under_budget(time) ? SD_EVENT_PRIORITY_NORMAL
                                       : 64 - __builtin_clzll(time->ns / BUDGET_NS);
}

void fairness_refresh(sd_event_source *source, struct loop_time *time) {
    sd_event_source_set_priority(source, priority_for(time));
}

bool fairness_admit(sd_event_source *source, struct loop_time *time) {
    int64_t due = priority_for(time);
    int64_t held = 0;

    sd_event_source_get_priority(source, &held);
    return held >= due || sd_event_source_set_priority(source, due) < 0;
}
