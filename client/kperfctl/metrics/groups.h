/*
 * Puts metrics' events in groups. A ratio is right only if its counts cover the same time, so a
 * metric's events are one group where they fit, even if that counts some of them twice.
 */
#pragma once

#include "client/kperfctl/metrics/formula.h"

/* In the session's order. An event alone is a group of one. All zeros is empty. */
struct metric_groups {
    ARRAY(struct event_set) list;
    size_t event_count;
};

void metric_groups_deinit(struct metric_groups *groups);
/* Unless some group has it already. */
MUST_CHECK int metric_groups_add_alone(struct metric_groups *groups, uint32_t event);
/* Adds all the resolved events of `formulas`: as one group, else one for each, else alone. */
MUST_CHECK int metric_groups_add(struct metric_groups *groups, struct metric_events *events,
                                 struct formula *const *formulas, size_t count,
                                 struct error *error);
/* Sets the positions of a formula's inputs, within one group if it can. False if one is missing. */
bool metric_groups_place(const struct metric_groups *groups, struct formula *formula);
