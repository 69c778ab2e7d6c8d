#include "lib/stat/plan.h"

#include "lib/privileged.h"
#include "lib/target/attach_point.h"

#define READ_TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

struct planner {
    const struct count_request *request;
    struct bundle *bundle;
    size_t first;
    bool usable[PERF_GROUP_MAX]; /* by event, from `first` */
    bool by_cpu;
    bool needs_reference;
};

bool spec_is_scarce(const struct event_spec *spec) {
    uint32_t type = spec->attr.type;

    return type != PERF_TYPE_SOFTWARE && type != PERF_TYPE_TRACEPOINT &&
           type != PERF_TYPE_BREAKPOINT;
}

/* The first CPU of the target that is online and that the part covers, or -1. */
static int part_first_cpu(const struct count_request *request, const struct event_part *part) {
    CPUS_FOREACH (cpu, &request->target->cpus)
        if (cpus_has(&request->topology->online, cpu) && part_covers(part, cpu))
            return cpu;
    return -1;
}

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
                     "'%s' belongs to no process or cgroup. Count it on the whole system, with -a.",
                     event->name);
        return 0;
    }
    /* Every kernel has these, and a trial would patch its code twice, or wait out a slow close. */
    if (event_traits(event)->no_trial_open ||
        (event_traits(event)->software && event->parts[0].attr.config <= PERF_COUNT_SW_DUMMY))
        return 1;
    for (size_t i = 0; i < event->part_count; i++) {
        int cpu = part_first_cpu(request, &event->parts[i]);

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

static int planner_survey(struct planner *planner, struct error *error) {
    const struct count_request *request = planner->request;
    bool tasks = request->target->kind == TARGET_TASKS;
    bool hardware = false;

    planner->by_cpu =
        !tasks || request->per_cpu || request->per_thread || request->target->cpus_given;
    for (size_t i = 0; i < planner->bundle->event_count; i++) {
        const struct event *event = &request->events->events.items[planner->first + i];
        int usable = event_is_usable(request, event, error);

        if (usable < 0)
            return usable;
        planner->usable[i] = usable;
        hardware |= usable && event_traits(event)->core_pmu;
        for (size_t part = 0; usable && part < event->part_count; part++)
            planner->by_cpu |= !part_covers_all(request, &event->parts[part]);
    }
    planner->needs_reference = tasks && planner->by_cpu && hardware;
    return 0;
}

static struct event_spec spec_for(const struct count_request *request, struct perf_event_attr attr,
                                  int cpu) {
    struct event_spec spec = {.attr = attr, .cpu = cpu};

    spec.attr.size = sizeof(spec.attr);
    spec.attr.sample_period = 0;
    spec.attr.freq = 0;
    /* An exiting thread's counts are reported one event at a time, and only if bound to a CPU. */
    spec.attr.read_format = READ_TIMES | (request->per_thread ? 0 : PERF_FORMAT_GROUP);
    spec.attr.inherit_stat = request->per_thread;
    spec.attr.disabled = 0;
    return spec;
}

/* The event's `lane`th part among those that cover `cpu`, or NULL. */
static const struct event_part *event_lane(const struct event *event, int cpu, size_t lane) {
    for (size_t i = 0; i < event->part_count; i++)
        if (part_covers(&event->parts[i], cpu) && lane-- == 0)
            return &event->parts[i];
    return NULL;
}

/* Plans one kernel group. Returns its size. */
static int planner_add_group(struct planner *planner, int cpu, size_t lane, size_t reference) {
    const struct count_request *request = planner->request;
    struct bundle *bundle = planner->bundle;
    uint64_t family = 0;
    int size = 0;

    for (size_t i = 0; i < bundle->event_count; i++) {
        const struct event *event = &request->events->events.items[planner->first + i];
        const struct event_part *part = planner->usable[i] ? event_lane(event, cpu, lane) : NULL;

        if (!part)
            continue;

        struct planned planned = {spec_for(request, part->attr, cpu), 0, planner->first + i,
                                  reference};

        planned.spec.leader = size++;
        planned.spec.name = event->name;
        planned.spec.filter = event_traits(event)->has_fields ? request->filter : NULL;
        planned.spec.migrates = event_traits(event)->system_only;
        family = hash_bytes(family, &planned.spec.attr, sizeof(planned.spec.attr));
        if (array_push(&bundle->list, planned) < 0)
            return -ENOMEM;
    }
    for (int i = 0; size > 1 && i < size; i++)
        bundle->list.items[bundle->list.count - (size_t)(size - i)].kinship = family + (uint64_t)i;
    return size;
}

static int planner_add_cpu(struct planner *planner, int cpu, size_t reference) {
    int size = 1;

    for (size_t lane = 0; size > 0; lane++)
        size = planner_add_group(planner, cpu, lane, reference);
    return size;
}

static int planner_add_cpus(struct planner *planner) {
    const struct count_request *request = planner->request;
    size_t ordinal = 0;
    int r = 0;

    CPUS_FOREACH (cpu, &request->target->cpus)
        if (planner->needs_reference &&
            array_push(
                &planner->bundle->list,
                (struct planned){spec_for(request, dummy_attr(), cpu), 0, NO_SPEC, NO_SPEC}) < 0)
            return -ENOMEM;
    CPUS_FOREACH (cpu, &request->target->cpus)
        r = r ?: planner_add_cpu(planner, cpu, planner->needs_reference ? ordinal++ : NO_SPEC);
    return r;
}

int bundle_init(struct bundle *bundle, const struct count_request *request, size_t first,
                struct error *error) {
    const struct event *events = request->events->events.items + first;
    struct planner planner = {.request = request, .bundle = bundle, .first = first};
    size_t count = 1;

    while (events->group >= 0 && first + count < request->events->events.count &&
           events[count].group == events->group)
        count++;
    if (count > PERF_GROUP_MAX)
        return error_set(error, ERROR_INVALID_EVENT, "Split the group.",
                         "A group can have at most %d events.", PERF_GROUP_MAX);
    *bundle = (struct bundle){.event_count = count,
                              .software = count == 1 && event_traits(events)->software};

    int r = planner_survey(&planner, error);

    if (r < 0)
        return r;
    return planner.by_cpu ? planner_add_cpus(&planner) : planner_add_cpu(&planner, -1, NO_SPEC);
}

void bundle_deinit(struct bundle *bundle) {
    array_deinit(&bundle->list);
}

struct feed feed_for(const struct count_request *request, const struct planned *planned,
                     size_t spec, size_t reference) {
    const struct event *event = &request->events->events.items[planned->event];
    /* A software event in a group runs only when the whole group does. */
    bool multiplexable =
        event_traits(event)->multiplexed || reference != NO_SPEC ||
        (planned->kinship && (planned->spec.cpu < 0 || request->target->kind != TARGET_TASKS));

    return (struct feed){
        planned->event, planned->spec.cpu, event->snapshot, {spec, reference, multiplexable}};
}

static int layout_add(struct layout *layout, const struct count_request *request,
                      const struct table *references, struct planned planned) {
    size_t reference = planned.reference == NO_SPEC
                           ? NO_SPEC
                           : table_get(references, (uint64_t)planned.spec.cpu) - 1;

    int r =
        array_push(&layout->tap.feeds, feed_for(request, &planned, layout->list.count, reference));

    if (r < 0)
        return r;
    return array_push(&layout->list, planned);
}

static int compare_by_cpu(const void *a, const void *b) {
    const struct planned *left = a;
    const struct planned *right = b;

    return left->spec.cpu != right->spec.cpu ? left->spec.cpu - right->spec.cpu
                                             : (int)left->event - (int)right->event;
}

int layout_init(struct layout *layout, const struct count_request *request,
                const struct bundle *bundles, size_t count) {
    CLEANUP(table_deinit) struct table references = {0};
    CLEANUP(array_cleanup) ARRAY(struct planned) software = {0};
    int r = 0;

    for (size_t i = 0; i < count; i++)
        ARRAY_FOREACH (planned, &bundles[i].list)
            if (planned->event == NO_SPEC && !table_get(&references, (uint64_t)planned->spec.cpu)) {
                r = r ?: array_push(&layout->list, *planned);
                if (r == 0)
                    r = table_put(&references, (uint64_t)planned->spec.cpu, layout->list.count);
            }
    for (size_t i = 0; i < count; i++)
        ARRAY_FOREACH (planned, &bundles[i].list)
            if (r == 0 && planned->event != NO_SPEC)
                r = bundles[i].software && !request->per_thread
                        ? array_push(&software, *planned)
                        : layout_add(layout, request, &references, *planned);
    array_sort(&software, compare_by_cpu);
    ARRAY_FOREACH (planned, &software) {
        if (planned > software.items && planned[-1].spec.cpu == planned->spec.cpu)
            planned->spec.leader = (planned[-1].spec.leader + 1) % PERF_GROUP_MAX;
        r = r ?: layout_add(layout, request, &references, *planned);
    }
    return r;
}

void layout_deinit(struct layout *layout) {
    array_deinit(&layout->list);
    tap_deinit(&layout->tap);
}
