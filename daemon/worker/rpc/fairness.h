/*
 * Shares the event loop between users, rather than between connections. The more of the loop's
 * time a user has had of late, the lower the priority of all their connections, so a flood on
 * hundreds of them delays another user by one dispatch and no more. The listener counts as a user.
 */
#pragma once

#include "lib/base/clock.h"
#include "lib/base/macro.h"

#include <systemd/sd-event.h>

#define FAIRNESS_HALF_LIFE_NS (100 * NS_PER_MS)

/* How much of the loop's time an owner has had, halved as it ages. All zeros is none. */
struct loop_time {
    uint64_t ns;
    uint64_t halved_at;
};

/* Whether a source may be dispatched now. If not, its priority has been lowered. */
bool fairness_admit(sd_event_source *source, struct loop_time *time);
/* Sets a source's priority afresh. Call it every half-life, so that priorities recover. */
void fairness_refresh(sd_event_source *source, struct loop_time *time);
/* Whether an owner has had so little time that it need not wait to be dispatched. */
bool fairness_under_budget(const struct loop_time *time);
