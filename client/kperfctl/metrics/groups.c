#include "client/kperfctl/metrics/groups.h"

void metric_groups_deinit(struct metric_groups *groups) {
    ARRAY_FOREACH (group, &groups->list)
        array_deinit(group);
    array_deinit(&groups->list);
}

static bool groups_cover(const struct metric_groups *groups, const struct event_set *set) {
    ARRAY_FOREACH (group, &groups->list) {
        size_t found = 0;

        while (found < set->count && event_set_has(group, set->items[found]))
            found++;
        if (found == set->count)
            return true;
    }
    return set->count == 0;
}

static int groups_push(struct metric_groups *groups, const struct event_set *set) {
    if (groups_cover(groups, set))
        return 0;

    struct event_set *group = array_add(&groups->list, (struct event_set){0});

    if (!group)
        return -ENOMEM;
    ARRAY_FOREACH (event, set)
        if (array_push(group, *event) < 0)
            return -ENOMEM;
    groups->event_count += set->count;
    return 0;
}

int metric_groups_add_alone(struct metric_groups *groups, uint32_t event) {
    return groups_push(groups, &(struct event_set){&event, 1, 1});
}

/* Intel's top-down events count only behind `slots`. Gives those, led by it, and then the rest. */
static int set_order(struct event_set *set, size_t *led, struct metric_events *events,
                     struct error *error) {
    CLEANUP(array_cleanup) struct event_set ordered = {0};
    const char *leader = NULL;
    int r = 0;

    ARRAY_FOREACH (event, set) {
        leader = leader ?: events->list.items[*event].slots;
        if (events->list.items[*event].is_slots && !ordered.count &&
            array_push(&ordered, *event) < 0)
            return -ENOMEM;
    }
    if (leader && !ordered.count) {
        int slots = metric_events_intern(events, leader);

        r = slots < 0 ? slots : metric_events_resolve(events, (uint32_t)slots, error);
        r = r < 0 ? r : array_push(&ordered, (uint32_t)slots);
    }
    ARRAY_FOREACH (event, set)
        if (r == 0 && events->list.items[*event].slots)
            r = event_set_add(&ordered, *event);
    *led = ordered.count;
    ARRAY_FOREACH (event, set)
        if (r == 0)
            r = event_set_add(&ordered, *event);
    SWAP(*set, ordered);
    return r;
}

/* 1 if the events of these formulas are now in one group; else 0, and they are alone if `anyhow`.
 */
static int add_together(struct metric_groups *groups, struct metric_events *events,
                        struct formula *const *formulas, size_t count, bool anyhow,
                        struct error *error) {
    CLEANUP(array_cleanup) struct event_set set = {0};
    size_t led;

    for (size_t i = 0; i < count; i++)
        ARRAY_FOREACH (input, &formulas[i]->inputs)
            if (!events->list.items[input->event].is_time && event_set_add(&set, input->event) < 0)
                return -ENOMEM;

    int r = set_order(&set, &led, events, error);

    if (r < 0)
        return r;
    if (groups_cover(groups, &set) || metric_events_fit(events, &set))
        return groups_push(groups, &set) ?: 1;
    return anyhow ? groups_push(groups, &(struct event_set){set.items, led, led}) : 0;
}

static int compare_by_size(const void *a, const void *b) {
    const struct formula *left = *(struct formula *const *)a, *right = *(struct formula *const *)b;

    if (left->inputs.count != right->inputs.count)
        return left->inputs.count > right->inputs.count ? -1 : 1;
    return (left > right) - (left < right);
}

int metric_groups_add(struct metric_groups *groups, struct metric_events *events,
                      struct formula *const *formulas, size_t count, struct error *error) {
    CLEANUP(freep) struct formula **sorted = calloc(count + 1, sizeof(struct formula *));
    int together = count > 1 ? add_together(groups, events, formulas, count, false, error) : 0;
    int r = sorted ? MIN(together, 0) : -ENOMEM;

    if (r < 0 || !count)
        return r;
    /* A large group may serve the smaller formulas too. */
    memcpy(sorted, formulas, count * sizeof(struct formula *));
    qsort(sorted, count, sizeof(struct formula *), compare_by_size);
    for (size_t i = 0; r >= 0 && !together && i < count; i++)
        r = add_together(groups, events, &sorted[i], 1, true, error);
    for (size_t i = 0; i < count; i++)
        ARRAY_FOREACH (input, &formulas[i]->inputs)
            r = r < 0 ? r : metric_groups_add_alone(groups, input->event);
    return MIN(r, 0);
}

/* Points the inputs that the group has at it, and returns how many those are. */
static size_t place_in_group(const struct event_set *group, size_t first, struct formula *formula) {
    size_t found = 0;

    ARRAY_FOREACH (input, &formula->inputs)
        ARRAY_FOREACH (event, group) {
            found += *event == input->event;
            if (*event == input->event)
                input->position = (uint32_t)(first + (size_t)(event - group->items));
        }
    return found;
}

bool metric_groups_place(const struct metric_groups *groups, struct formula *formula) {
    const struct event_set *best = NULL;
    size_t first = 0, best_first = 0, best_count = 0;

    ARRAY_FOREACH (input, &formula->inputs)
        input->position = UINT32_MAX;
    ARRAY_FOREACH (group, &groups->list) {
        size_t count = place_in_group(group, first, formula);

        if (count > best_count) {
            best = group;
            best_first = first;
            best_count = count;
        }
        first += group->count;
    }
    if (best)
        place_in_group(best, best_first, formula);
    ARRAY_FOREACH (input, &formula->inputs)
        if (input->position == UINT32_MAX)
            return false;
    return true;
}
