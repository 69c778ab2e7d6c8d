/*
 * What happens to sessions between calls: a target's exit, CPU hotplug, a new policy, expiry and
 * closing. Main thread only; the work itself runs on each session's serial queue.
 */
#pragma once

#include "daemon/worker/session/registry.h"

struct maintenance {
    sd_event *event;
    struct jobs *jobs;
    struct registry *registry;
    sd_event_source *tick_source; /* on only while a session is running */
    sd_event_source *clock_source;
    size_t tick_position;
    int64_t uevents_seen;
    uint64_t cpus_seen;
    bool stopping;
};

MUST_CHECK int maintenance_init(struct maintenance *maintenance, sd_event *event, struct jobs *jobs,
                                struct registry *registry);
void maintenance_deinit(struct maintenance *maintenance);

/* Lists a session that has been opened. */
MUST_CHECK int maintenance_admit(struct maintenance *maintenance, struct session *session);
/* Unlists a session at once, to be closed when it is next scheduled. `waiter` may be NULL. */
void maintenance_close(struct maintenance *maintenance, struct session *session,
                       struct close_waiter *waiter);
void maintenance_close_attached(struct maintenance *maintenance, const struct peer *owner);
/* Submits the work that is pending, and sets the timers. Call it after each job or request. */
void maintenance_schedule(struct maintenance *maintenance, struct session *session);
/* Ends the collection that the policy no longer allows. */
void maintenance_apply_policy(struct maintenance *maintenance);
/* Closes every session, or suspends it if it is saved. They are gone when the jobs are idle. */
void maintenance_stop(struct maintenance *maintenance);
