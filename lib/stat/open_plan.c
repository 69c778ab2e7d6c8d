#include "lib/stat/open_plan.h"

#include "lib/privileged.h"

#define READ_TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

struct group_planner {
    const struct count_request *request;
    struct event_group *group;
    struct error *error;
    size_t members[PERF_GROUP_MAX]; /* indexes of events */
    size_t member_count;
    bool usable[PERF_GROUP_MAX]; /* by member */
    bool by_cpu;
    bool needs_time_base;
};

static bool part_covers_all(const struct count_request *request, const struct event_part *part) {
    CPUS_FOREACH (cpu, &request->topology->online)
        if (!part_covers(part, cpu))
            return false;
    return true;
}

static const struct event *planner_event(const struct group_planner *planner, size_t member) {
    return &planner->request->events->events.items[planner->members[member]];
}

/* The leader that a topdown event needs. The two share a counter, and so their modes. */
static struct perf_event_attr slots_attr(const struct event_part *part) {
    struct perf_event_attr attr = part->attr;

    attr.config = TOPDOWN_SLOTS_CONFIG;
    return attr;
}

static bool is_slots(const struct event_part *part) {
    return part->attr.type == PERF_TYPE_RAW && part->attr.config == TOPDOWN_SLOTS_CONFIG;
}

static bool event_needs_slots(const struct event *event) {
    for (size_t i = 0; i < event->part_count; i++)
        if (event->parts[i].needs_slots)
            return true;
    return false;
}

/* 1 if the event can be counted on this target, 0 if the machine lacks it. */
static int event_is_usable(const struct count_request *request, const struct event *event,
                           struct error *error) {
    const struct event_part *taken = NULL, *refused = NULL;

    if (event_traits(event)->system_only && request->target->kind != TARGET_SYSTEM) {
        warnings_add(request->warnings, "uncoreTarget",
                     "'%s' belongs to no process or cgroup. Count it on the whole system.",
                     event->name);
        return 0;
    }
    /* Every kernel has these, and a trial would patch its code twice, or wait out a slow close. */
    if (event_traits(event)->no_trial_open ||
        (event_traits(event)->software && event->parts[0].attr.config <= PERF_COUNT_SW_DUMMY))
        return 1;
    for (size_t i = 0; i < event->part_count; i++) {
        int cpu =
            part_first_cpu(&event->parts[i], &request->target->cpus, &request->topology->online);

        if (cpu < 0)
            continue;

        const struct event_part *part = &event->parts[i];
        struct perf_event_attr attr = part->needs_slots ? slots_attr(part) : part->attr;
        int r = target_try(request->target, &attr, cpu);

        if (r < 0 &&
            (!open_errno_is_unsupported(r) || (event_traits(event)->user_attr && r == -EINVAL)))
            return open_errno_explain(r, event->name, error);
        *(r < 0 ? &refused : &taken) = part;
    }
    /* With one kind of core unable to count it, a total would silently miss that kind. */
    if (taken && refused)
        warnings_add(request->warnings, "notOnEveryPmu",
                     "'%s' has no total, as %s cannot count it. To count it where it exists, write "
                     "%s/%.*s/.",
                     event->name, refused->pmu, taken->pmu, (int)strcspn(event->name, ":/"),
                     event->name);
    if (!taken && !refused)
        warnings_add(request->warnings, "noCpuForEvent",
                     "'%s' can't be counted on any of the CPUs that were asked for.", event->name);
    return taken && !refused;
}

static int planner_check_events(struct group_planner *planner, struct error *error) {
    const struct count_request *request = planner->request;
    bool tasks = request->target->kind == TARGET_TASKS;
    bool hardware = false;
    bool pinned = false;

    planner->by_cpu =
        !tasks || request->per_cpu || request->per_thread || request->target->cpus_given;
    for (size_t i = 0; i < planner->member_count; i++) {
        const struct event *event = planner_event(planner, i);
        int usable = event_is_usable(request, event, error);

        if (usable < 0)
            return usable;
        planner->usable[i] = usable;
        hardware |= usable && event_traits(event)->core_pmu;
        pinned |= usable && event->parts[0].attr.pinned;
        for (size_t part = 0; usable && part < event->part_count; part++)
            planner->by_cpu |= !part_covers_all(request, &event->parts[part]);
    }
    /* A pinned event that finds no counter stops its own clocks too, so would seem exact. */
    planner->by_cpu |= pinned;
    planner->needs_time_base = pinned || (tasks && planner->by_cpu && hardware);
    return 0;
}

static struct event_spec spec_for(const struct count_request *request, struct perf_event_attr attr,
                                  int cpu) {
    struct event_spec spec = {.attr = attr, .cpu = cpu};

    spec.attr.size = sizeof(spec.attr);
    spec.attr.sample_period = 0;
    spec.attr.freq = 0;
    /* PERF_RECORD_READ comes for one event at a time, and only if it is bound to a CPU. */
    spec.attr.read_format = READ_TIMES | (request->per_thread ? 0 : PERF_FORMAT_GROUP);
    spec.attr.inherit_stat = request->per_thread;
    spec.attr.disabled = 0;
    return spec;
}

/* The software event that stands in for a tool event: see tool_counts.h. */
static struct perf_event_attr tool_event_attr(const struct event *event,
                                              const struct target *target) {
    struct perf_event_attr attr = dummy_attr();

    /* Whatever it excludes, task-clock counts all the time, and misses no descendant. */
    if (event->parts[0].attr.config != TOOL_DURATION_TIME && target->kind == TARGET_TASKS)
        attr.config = PERF_COUNT_SW_TASK_CLOCK;
    return attr;
}

static struct planned_event plan_part(const struct group_planner *planner, size_t member,
                                      const struct event_part *part, int cpu, size_t time_base) {
    const struct count_request *request = planner->request;
    const struct event *event = planner_event(planner, member);
    struct perf_event_attr attr =
        event->class == EVENT_TOOL ? tool_event_attr(event, request->target) : part->attr;
    struct planned_event planned = {.spec = spec_for(request, attr, cpu),
                                    .event = planner->members[member],
                                    .time_base = time_base};

    planned.spec.name = event->name;
    planned.spec.filter = event_traits(event)->has_fields ? request->filter : NULL;
    planned.spec.migrates = event_traits(event)->system_only;
    return planned;
}

/* Puts slots first in a kernel group that has topdown events, and adds it if it is missing. */
static int lead_with_slots(struct event_group *group, size_t first, size_t slots,
                           struct planned_event missing, struct error *error) {
    if (slots == NO_SPEC) {
        slots = group->list.count;
        if (slots - first == PERF_GROUP_MAX)
            return error_set(error, ERROR_INVALID_EVENT, "Split the group.",
                             "With the leader 'slots', a group has more than %d events.",
                             PERF_GROUP_MAX);
        if (array_push(&group->list, missing) < 0)
            return -ENOMEM;
    }
    for (; slots > first; slots--)
        SWAP(group->list.items[slots], group->list.items[slots - 1]);
    return 0;
}

/* Plans one kernel group. Returns its size. */
static int planner_add_group(struct group_planner *planner, int cpu, size_t instance,
                             size_t time_base) {
    struct event_group *group = planner->group;
    struct planned_event leader = {0};
    size_t first = group->list.count;
    size_t slots = NO_SPEC;
    uint64_t group_hash = 0;

    for (size_t i = 0; i < planner->member_count; i++) {
        const struct event_part *part =
            planner->usable[i] ? event_nth_part(planner_event(planner, i), cpu, instance) : NULL;

        if (!part)
            continue;
        if (part->needs_slots) {
            leader = plan_part(planner, i, &(struct event_part){.attr = slots_attr(part)}, cpu,
                               time_base);
            leader.leads_only = true;
        }
        if (is_slots(part) && slots == NO_SPEC)
            slots = group->list.count;
        if (array_push(&group->list, plan_part(planner, i, part, cpu, time_base)) < 0)
            return -ENOMEM;
    }

    int r = leader.leads_only ? lead_with_slots(group, first, slots, leader, planner->error) : 0;
    size_t size = group->list.count - first;

    for (size_t i = 0; i < size; i++) {
        struct event_spec *spec = &group->list.items[first + i].spec;

        spec->leader = (int32_t)i;
        group_hash = hash_bytes(group_hash, &spec->attr, sizeof(spec->attr));
    }
    for (size_t i = 0; size > 1 && i < size; i++)
        group->list.items[first + i].group_hash = group_hash + i;
    return r < 0 ? r : (int)size;
}

static int planner_add_cpu(struct group_planner *planner, int cpu, size_t time_base) {
    int size = 1;

    for (size_t instance = 0; size > 0; instance++)
        size = planner_add_group(planner, cpu, instance, time_base);
    return size;
}

static int planner_add_cpus(struct group_planner *planner) {
    const struct count_request *request = planner->request;
    size_t ordinal = 0;

    CPUS_FOREACH (cpu, &request->target->cpus) {
        struct planned_event time_base = {
            .spec = spec_for(request, dummy_attr(), cpu), .event = NO_SPEC, .time_base = NO_SPEC};

        if (planner->needs_time_base && array_push(&planner->group->list, time_base) < 0)
            return -ENOMEM;
    }
    CPUS_FOREACH (cpu, &request->target->cpus) {
        int r = planner_add_cpu(planner, cpu, planner->needs_time_base ? ordinal++ : NO_SPEC);

        if (r < 0)
            return r;
    }
    return 0;
}

/* Whether the kernel takes each distinct kernel group of a plan. */
static bool event_group_fits(const struct event_group *group, const struct count_request *request) {
    CLEANUP(table_deinit) struct table tried = {0};
    struct event_spec specs[PERF_GROUP_MAX];

    ARRAY_FOREACH (last, &group->list) {
        const struct planned_event *end = group->list.items + group->list.count;
        int cpu = last->spec.cpu;

        specs[last->spec.leader] = last->spec;
        if (!last->spec.leader || (last + 1 < end && last[1].spec.leader) ||
            (cpu >= 0 && !cpus_has(&request->topology->online, cpu)) ||
            table_get(&tried, last->group_hash))
            continue;
        if (!target_takes_group(request->target, specs, (size_t)last->spec.leader + 1))
            return false;
        (void)!table_put(&tried, last->group_hash, 1);
    }
    return true;
}

/* An event outside braces, or one that is taken out of its group. */
static bool is_alone(const struct event *event, int32_t split_group) {
    return event->group < 0 || event->group == split_group || event->class == EVENT_TOOL;
}

/* The kernel takes a topdown event once in a group, and counts all in the leader's modes. */
static bool planner_may_join(const struct group_planner *planner, const struct event *event) {
    const struct perf_event_attr *attr = &event->parts[event->part_count - 1].attr;

    for (size_t i = 0; i < planner->member_count; i++) {
        const struct event *member = planner_event(planner, i);
        const struct perf_event_attr *other = &member->parts[member->part_count - 1].attr;

        if (attr->config == other->config || attr->exclude_user != other->exclude_user ||
            attr->exclude_kernel != other->exclude_kernel ||
            attr->exclude_guest != other->exclude_guest ||
            attr->exclude_host != other->exclude_host)
            return false;
    }
    return true;
}

/*
 * Finds the events that are opened with the one at `first`: its group; or, as there is only one
 * counter for them, the topdown events and slots that are in no group.
 */
static void planner_choose_members(struct group_planner *planner, const bool *planned, size_t first,
                                   int32_t split_group) {
    const struct event_list *list = planner->request->events;
    const struct event *leader = &list->events.items[first];
    bool alone = is_alone(leader, split_group);
    bool topdown = event_needs_slots(leader) || is_slots(leader->parts);

    planner->members[0] = first;
    planner->member_count = 1;
    for (size_t i = first + 1; (!alone || topdown) && i < list->events.count; i++) {
        const struct event *event = &list->events.items[i];
        bool joins = event->group == leader->group && is_alone(event, split_group) == alone;

        if (alone)
            joins = joins && (event_needs_slots(event) || is_slots(event->parts)) &&
                    planner_may_join(planner, event);
        if (joins && !planned[i] && planner->member_count < PERF_GROUP_MAX)
            planner->members[planner->member_count++] = i;
    }
}

static int planner_run(struct group_planner *planner) {
    int r = planner_check_events(planner, planner->error);

    planner->group->software = planner->member_count == 1 && !planner->needs_time_base &&
                               (event_traits(planner_event(planner, 0))->software ||
                                planner_event(planner, 0)->class == EVENT_TOOL);
    if (r < 0)
        return r;
    return planner->by_cpu ? planner_add_cpus(planner) : planner_add_cpu(planner, -1, NO_SPEC);
}

/* A plan takes memory, so a larger one is made only as far as its fds would fit the quota. */
#define PLAN_FREE_SPECS 16384

int event_groups_plan(struct event_groups *groups, const struct count_request *request,
                      struct error *error) {
    const struct event *events = request->events->events.items;
    CLEANUP(freep) bool *planned = calloc(request->events->events.count + 1, sizeof(*planned));
    int32_t split_group = -1;

    if (!planned)
        return -ENOMEM;
    for (size_t first = 0; first < request->events->events.count; first++) {
        if (planned[first])
            continue;

        struct event_group *added = array_add(&groups->list, (struct event_group){0});
        struct group_planner planner = {.request = request, .group = added, .error = error};
        CLEANUP(charge_deinit) struct charge trial = {.quota = request->quotas->fds};

        planner_choose_members(&planner, planned, first, split_group);

        int r = added ? planner_run(&planner) : -ENOMEM;

        if (r == 0 && events[first].weak && !is_alone(&events[first], split_group) &&
            !event_group_fits(added, request)) {
            split_group = events[first].group;
            added->list.count = 0;
            planner_choose_members(&planner, planned, first, split_group);
            r = planner_run(&planner);
        }
        if (r < 0)
            return r;
        for (size_t i = 0; i < planner.member_count; i++)
            planned[planner.members[i]] = true;
        groups->spec_count += added->list.count;
        r = groups->spec_count > PLAN_FREE_SPECS ? charge_set(&trial, groups->spec_count, error)
                                                 : 0;
        if (r < 0)
            return r;
    }
    return 0;
}

void event_groups_deinit(struct event_groups *groups) {
    ARRAY_FOREACH (group, &groups->list)
        array_deinit(&group->list);
    array_deinit(&groups->list);
}

int event_map_add(struct event_map *map, const struct count_request *request,
                  const struct planned_event *planned, size_t spec, size_t time_base) {
    const struct event *event = &request->events->events.items[planned->event];
    /* A software event in a group runs only when the whole group does. */
    bool multiplexable =
        event_traits(event)->multiplexed || time_base != NO_SPEC ||
        (planned->group_hash && (planned->spec.cpu < 0 || request->target->kind != TARGET_TASKS));

    if (planned->leads_only)
        return 0;
    return array_push(&map->entries,
                      (struct event_map_entry){planned->event, planned->spec.cpu, event->snapshot,
                                               spec, time_base, multiplexable});
}

static int open_plan_add(struct open_plan *plan, const struct count_request *request,
                         const struct table *time_bases, struct planned_event planned) {
    size_t time_base = planned.time_base == NO_SPEC
                           ? NO_SPEC
                           : table_get(time_bases, (uint64_t)planned.spec.cpu) - 1;

    if (event_map_add(&plan->map, request, &planned, plan->list.count, time_base) < 0)
        return -ENOMEM;
    return array_push(&plan->list, planned);
}

static int compare_by_cpu(const void *a, const void *b) {
    const struct planned_event *left = a;
    const struct planned_event *right = b;

    return left->spec.cpu != right->spec.cpu ? left->spec.cpu - right->spec.cpu
                                             : (int)left->event - (int)right->event;
}

int open_plan_init(struct open_plan *plan, const struct count_request *request,
                   const struct event_groups *groups) {
    CLEANUP(table_deinit) struct table time_bases = {0};
    CLEANUP(array_cleanup) ARRAY(struct planned_event) software = {0};

    ARRAY_FOREACH (group, &groups->list)
        ARRAY_FOREACH (planned, &group->list) {
            if (planned->event != NO_SPEC || table_get(&time_bases, (uint64_t)planned->spec.cpu))
                continue;
            if (array_push(&plan->list, *planned) < 0 ||
                table_put(&time_bases, (uint64_t)planned->spec.cpu, plan->list.count) < 0)
                return -ENOMEM;
        }
    ARRAY_FOREACH (group, &groups->list)
        ARRAY_FOREACH (planned, &group->list) {
            if (planned->event == NO_SPEC)
                continue;

            int r = group->software && !request->per_thread
                        ? array_push(&software, *planned)
                        : open_plan_add(plan, request, &time_bases, *planned);

            if (r < 0)
                return r;
        }
    array_sort(&software, compare_by_cpu);
    ARRAY_FOREACH (planned, &software) {
        if (planned > software.items && planned[-1].spec.cpu == planned->spec.cpu)
            planned->spec.leader = (planned[-1].spec.leader + 1) % PERF_GROUP_MAX;
        if (open_plan_add(plan, request, &time_bases, *planned) < 0)
            return -ENOMEM;
    }
    return 0;
}

void open_plan_deinit(struct open_plan *plan) {
    array_deinit(&plan->list);
    event_map_deinit(&plan->map);
}
