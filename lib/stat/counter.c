#include "lib/stat/counter.h"

#include "lib/perf/ring.h"
#include "lib/stat/backend.h"
#include "lib/target/open_need.h"

static struct counter *counter_alloc(const struct count_request *request, bool per_thread) {
    const struct counter_backend *backend = per_thread ? &per_thread_backend : &shared_backend;
    struct counter *counter =
        calloc(1, backend->size + request->events->events.count * sizeof(bool));

    if (!counter)
        return NULL;
    counter->backend = backend;
    counter->request = *request;
    counter->supported = (bool *)((char *)counter + backend->size);
    return counter;
}

/* The groups that another session's counters serve have been emptied. */
static void counter_find_need(const struct count_request *request,
                              const struct event_groups *groups, struct open_need *need) {
    CLEANUP(open_plan_deinit) struct open_plan plan = {0};
    uint64_t cpus = cpus_count(&request->topology->online);

    need->known = open_plan_init(&plan, request, groups) == 0;
    need->fds_per_point = request->per_thread ? 2 * plan.list.count + cpus : plan.list.count;
    need->fds = request->per_thread ? cpus + 1 : 0; /* the fork tracker's rings and eventfd */
    need->ring_bytes = request->per_thread ? cpus * RING_CHARGE_MIN : 0;
}

int counter_new(const struct count_request *request, struct counter **counter,
                struct error *error) {
    CLEANUP(event_groups_deinit) struct event_groups groups = {0};
    int r = event_groups_plan(&groups, request, error);

    if (r < 0)
        return r;

    CLEANUP(counter_freep)
    struct counter *made = counter_alloc(request, request->per_thread && groups.spec_count);

    if (!made)
        return -ENOMEM;
    ARRAY_FOREACH (group, &groups.list)
        ARRAY_FOREACH (planned, &group->list)
            if (planned->event != NO_SPEC)
                made->supported[planned->event] = true;

    struct open_need *need = request->target->need;

    r = need && need->refused ? -EDQUOT : made->backend->open(made, &groups, error);
    if (r == -EDQUOT && need)
        counter_find_need(request, &groups, need);
    if (r < 0)
        return r;
    r = tool_counts_init(&made->tools, request);
    if (r < 0)
        return r;
    made->request.filter = NULL;
    made->running = request->target->awaits_exec;
    *counter = TAKE_PTR(made);
    return 0;
}

void counter_abandon(struct counter *counter) {
    counter->running = false;
    counter_free(counter);
}

void counter_free(struct counter *counter) {
    if (!counter)
        return;
    counter->backend->deinit(counter);
    tool_counts_deinit(&counter->tools);
    free(counter);
}

const struct count_request *counter_request(const struct counter *counter) {
    return &counter->request;
}

bool counter_supports(const struct counter *counter, size_t event) {
    return counter->supported[event];
}

bool counter_can_aggregate(const struct counter *counter, enum aggr_mode mode) {
    const struct target *target = counter->request.target;

    switch (mode) {
    case AGGR_GLOBAL:
        return true;
    case AGGR_THREAD:
    case AGGR_PROCESS:
        return counter->request.per_thread;
    case AGGR_CGROUP:
        return target->kind == TARGET_CGROUPS;
    default:
        return target->kind != TARGET_TASKS || target->cpus_given || counter->request.per_cpu ||
               counter->request.per_thread;
    }
}

int counter_start(struct counter *counter) {
    int r = counter->backend->start(counter);

    tool_counts_update(&counter->tools, counter->request.target, false);
    counter->running = r >= 0;
    return r;
}

int counter_stop(struct counter *counter) {
    int r = counter->backend->stop(counter);

    if (r < 0)
        return r;
    tool_counts_update(&counter->tools, counter->request.target, true);
    counter->running = false;
    return 0;
}

int counter_reset(struct counter *counter) {
    int r = counter->backend->reset(counter);

    if (r < 0)
        return r;
    tool_counts_reset(&counter->tools, counter->request.target);
    return 0;
}

void counter_finish(struct counter *counter) {
    counter->backend->finish(counter);
}

int counter_cpu_returned(struct counter *counter, int cpu) {
    return counter->backend->cpu_returned(counter, cpu);
}

static void warn_of_unscheduled_groups(const struct counter *counter,
                                       const struct count_table *table) {
    warnings_remove(counter->request.warnings, "groupNotScheduled");
    for (size_t i = 0; i < table->event_count; i++) {
        const struct event *event = &counter->request.events->events.items[i];
        struct scaled_count total = {0};

        if (event->group < 0 || event->class == EVENT_TOOL)
            continue;
        ARRAY_FOREACH (row, &table->rows)
            scaled_count_add(&total, &row->counts[i]);
        if (total.enabled_ns && !total.running_ns)
            warnings_add(counter->request.warnings, "groupNotScheduled",
                         "The group with '%s' was never scheduled: it needs more counters at once "
                         "than were free (the NMI watchdog takes one). Split the group.",
                         event->name);
    }
}

int counter_read(struct counter *counter, struct count_table *table) {
    int r = counter->backend->read(counter, table);

    if (r < 0)
        return r;
    if (counter->running)
        tool_counts_update(&counter->tools, counter->request.target, true);
    r = tool_counts_fill(&counter->tools, &counter->request, table);
    if (r < 0)
        return r;
    ARRAY_FOREACH (row, &table->rows)
        for (size_t i = 0; i < table->event_count; i++)
            if (!counter->supported[i])
                scaled_count_add(&row->counts[i], &(struct scaled_count){.unsupported = true});
    warn_of_unscheduled_groups(counter, table);
    return 0;
}

size_t counter_read_cost(const struct counter *counter) {
    if (!counter->backend->read_cost || counter->tools.accounts.count)
        return SIZE_MAX;
    return counter->backend->read_cost(counter);
}

void counter_save(struct counter *counter, struct snapshot *out) {
    struct buffer *bytes = &out->bytes;

    buffer_varint(bytes, counter->running);
    buffer_varint(bytes, counter->attach_incomplete);
    CPUS_FOREACH (cpu, &counter->missed_cpus)
        buffer_varint(bytes, (uint64_t)cpu + 1);
    buffer_varint(bytes, 0);
    for (size_t i = 0; i < counter->request.events->events.count; i++)
        buffer_varint(bytes, counter->supported[i]);
    tool_counts_save(&counter->tools, bytes);
    counter->backend->save(counter, out);
}

int counter_restore(const struct count_request *request, struct snapshot_reader *in,
                    struct counter **counter) {
    CLEANUP(counter_freep) struct counter *made = counter_alloc(request, request->per_thread);
    struct cursor *bytes = &in->bytes;

    if (!made)
        return -ENOMEM;

    bool running = cursor_varint(bytes);

    made->attach_incomplete = cursor_varint(bytes);
    for (uint64_t number; (number = cursor_varint(bytes)) && number <= CPUS_MAX;)
        cpus_add(&made->missed_cpus, (int)number - 1);
    for (size_t i = 0; i < request->events->events.count; i++)
        made->supported[i] = cursor_varint(bytes);

    int r = tool_counts_restore(&made->tools, request, bytes);

    if (r < 0)
        return r;
    r = made->backend->restore(made, in, running);
    if (r < 0)
        return r;
    made->running = running;
    *counter = TAKE_PTR(made);
    return 0;
}
