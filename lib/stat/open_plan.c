#include "lib/stat/open_plan.h"

#include "lib/privileged.h"

#define READ_TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

struct group_planner {
    const struct count_request *request;
    struct event_group *group;
    size_t first, event_count;
    bool usable[PERF_GROUP_MAX]; /* by event, from `first` */
    bool by_cpu;
    bool needs_time_base;
};

static bool part_covers_all(const struct count_request *request, const struct event_part *part) {
    CPUS_FOREACH (cpu, &request->topology->online)
        if (!part_covers(part, cpu))
            return false;
    return true;
}

/* 1 if the event can be counted on this target, 0 if the machine lacks it. */
static int event_is_usable(const struct count_request *request, const struct event *event,
                           struct error *error) {
    int tried = 0;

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

        int r = target_try(request->target, &event->parts[i].attr, cpu);

        if (r < 0 &&
            (!open_errno_is_unsupported(r) || (event_traits(event)->user_attr && r == -EINVAL)))
            return open_errno_explain(r, event->name, error);
        /* With one kind of core unable to count it, a total would silently miss that kind. */
        if (r < 0)
            return 0;
        tried = 1;
    }
    if (!tried && event->part_count)
        warnings_add(request->warnings, "noCpuForEvent",
                     "'%s' can't be counted on any of the CPUs that were asked for.", event->name);
    return tried;
}

static int planner_check_events(struct group_planner *planner, struct error *error) {
    const struct count_request *request = planner->request;
    bool tasks = request->target->kind == TARGET_TASKS;
    bool hardware = false;

    planner->by_cpu =
        !tasks || request->per_cpu || request->per_thread || request->target->cpus_given;
    for (size_t i = 0; i < planner->event_count; i++) {
        const struct event *event = &request->events->events.items[planner->first + i];
        int usable = event_is_usable(request, event, error);

        if (usable < 0)
            return usable;
        planner->usable[i] = usable;
        hardware |= usable && event_traits(event)->core_pmu;
        for (size_t part = 0; usable && part < event->part_count; part++)
            planner->by_cpu |= !part_covers_all(request, &event->parts[part]);
    }
    planner->needs_time_base = tasks && planner->by_cpu && hardware;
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

/* Plans one kernel group. Returns its size. */
static int planner_add_group(struct group_planner *planner, int cpu, size_t instance,
                             size_t time_base) {
    const struct count_request *request = planner->request;
    struct event_group *group = planner->group;
    uint64_t group_hash = 0;
    int size = 0;

    for (size_t i = 0; i < planner->event_count; i++) {
        const struct event *event = &request->events->events.items[planner->first + i];
        const struct event_part *part =
            planner->usable[i] ? event_nth_part(event, cpu, instance) : NULL;

        if (!part)
            continue;

        struct planned_event planned = {spec_for(request, part->attr, cpu), 0, planner->first + i,
                                        time_base};

        planned.spec.leader = size++;
        planned.spec.name = event->name;
        planned.spec.filter = event_traits(event)->has_fields ? request->filter : NULL;
        planned.spec.migrates = event_traits(event)->system_only;
        group_hash = hash_bytes(group_hash, &planned.spec.attr, sizeof(planned.spec.attr));
        if (array_push(&group->list, planned) < 0)
            return -ENOMEM;
    }
    for (int i = 0; size > 1 && i < size; i++)
        group->list.items[group->list.count - (size_t)(size - i)].group_hash =
            group_hash + (uint64_t)i;
    return size;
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

    CPUS_FOREACH (cpu, &request->target->cpus)
        if (planner->needs_time_base &&
            array_push(&planner->group->list,
                       (struct planned_event){spec_for(request, dummy_attr(), cpu), 0, NO_SPEC,
                                              NO_SPEC}) < 0)
            return -ENOMEM;
    CPUS_FOREACH (cpu, &request->target->cpus)
        if (planner_add_cpu(planner, cpu, planner->needs_time_base ? ordinal++ : NO_SPEC) < 0)
            return -ENOMEM;
    return 0;
}

/* Plans the event at `first`, with the rest of its group. Returns the number of events. */
static int event_group_plan(struct event_group *group, const struct count_request *request,
                            size_t first, struct error *error) {
    const struct event *events = request->events->events.items + first;
    struct group_planner planner = {.request = request, .group = group, .first = first};
    size_t count = 1;

    while (events->group >= 0 && first + count < request->events->events.count &&
           events[count].group == events->group)
        count++;
    if (count > PERF_GROUP_MAX)
        return error_set(error, ERROR_INVALID_EVENT, "Split the group.",
                         "A group can have at most %d events.", PERF_GROUP_MAX);
    planner.event_count = count;
    group->software = count == 1 && event_traits(events)->software;

    int r = planner_check_events(&planner, error);

    if (r < 0)
        return r;
    r = planner.by_cpu ? planner_add_cpus(&planner) : planner_add_cpu(&planner, -1, NO_SPEC);
    return r < 0 ? r : (int)count;
}

/* A plan takes memory, so a larger one is made only as far as its fds would fit the quota. */
#define PLAN_FREE_SPECS 16384

int event_groups_plan(struct event_groups *groups, const struct count_request *request,
                      struct error *error) {
    for (size_t first = 0; first < request->events->events.count;) {
        struct event_group *added = array_add(&groups->list, (struct event_group){0});
        CLEANUP(charge_deinit) struct charge trial = {.quota = request->quotas->fds};
        int r = added ? event_group_plan(added, request, first, error) : -ENOMEM;

        if (r < 0)
            return r;
        first += (size_t)r;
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
