#include "lib/stat/counter.h"

#include "lib/stat/family.h"
#include "lib/stat/stake.h"

struct counter {
    struct count_request request;
    ARRAY(struct stake) stakes;
    struct family *family; /* instead of stakes, when threads are kept apart */
    bool *supported;       /* by event */
    bool running;
    bool unsure;        /* the attach may have missed threads */
    struct cpus missed; /* CPUs that came back while running, and were not counted at once */
    struct charge fd_charge;
    struct charge memory_charge;
};

DEFINE_CLEANUP(struct counter, counter_free)

struct bundles {
    struct bundle *items;
    size_t count;
    size_t capacity;
};

static void bundles_deinit(struct bundles *bundles) {
    ARRAY_FOREACH (bundle, bundles)
        bundle_deinit(bundle);
    array_deinit(bundles);
}

static struct stake *counter_add_stake(struct counter *counter) {
    if (array_push(&counter->stakes, (struct stake){0}) < 0)
        return NULL;
    return &counter->stakes.items[counter->stakes.count - 1];
}

static struct stake *counter_stake_in(struct counter *counter, struct bank *bank) {
    ARRAY_FOREACH (stake, &counter->stakes)
        if (stake->bank == bank)
            return stake;

    struct stake *stake = counter_add_stake(counter);

    if (stake)
        stake_init(stake, bank);
    counter->unsure |= !bank_evlist(bank)->attach_complete;
    return stake;
}

static bool bank_has_bundle(const struct bank *bank, const struct bundle *bundle) {
    ARRAY_FOREACH (planned, &bundle->list)
        if (bank_find(bank, planned) == NO_SPEC)
            return false;
    return bundle->list.count > 0;
}

/* Draws a bundle from a bank that has it, and then empties it. */
static int counter_share(struct counter *counter, struct bank *bank, struct bundle *bundle) {
    struct stake *stake = counter_stake_in(counter, bank);

    if (!stake)
        return -ENOMEM;
    ARRAY_FOREACH (planned, &bundle->list) {
        size_t reference = planned->reference == NO_SPEC
                               ? NO_SPEC
                               : bank_find(bank, &bundle->list.items[planned->reference]);

        if (planned->event != NO_SPEC &&
            array_push(&stake->tap.feeds, feed_for(&counter->request, planned,
                                                   bank_find(bank, planned), reference)) < 0)
            return -ENOMEM;
    }
    bundle->list.count = 0;
    return 0;
}

static int counter_open_rest(struct counter *counter, const struct bundles *bundles,
                             struct error *error) {
    CLEANUP(layout_deinit) struct layout layout = {0};
    struct bank *bank = NULL;
    int r = layout_init(&layout, &counter->request, bundles->items, bundles->count);

    if (r < 0 || !layout.list.count)
        return r;
    if (counter->request.per_thread)
        return family_new(&counter->request, &layout, &counter->family, error);
    r = bank_new(&counter->request, layout.list.items, layout.list.count, &bank, error);
    if (r < 0)
        return r;

    struct stake *stake = counter_stake_in(counter, bank);

    bank_unref(bank);
    if (!stake)
        return -ENOMEM;
    stake->tap = layout.tap;
    layout.tap = (struct tap){0};
    return 0;
}

static int counter_attach(struct counter *counter, struct bundles *bundles, struct error *error) {
    CLEANUP(claim_deinit) struct claim claim;

    claim_init(&claim, counter->request.target);

    CLEANUP(bank_list_deinit) struct bank_list offered = {0};
    int r = counter->request.per_thread ? 0 : banks_offered(&counter->request, &offered);

    ARRAY_FOREACH (bundle, bundles)
        ARRAY_FOREACH (bank, &offered)
            if (r == 0 && bank_has_bundle(*bank, bundle))
                r = counter_share(counter, *bank, bundle);
    return r ?: counter_open_rest(counter, bundles, error);
}

/* Each session pays for all of a bank that it keeps open, whoever opened it. */
static uint64_t counter_fds(const struct counter *counter) {
    uint64_t fds = 0;

    ARRAY_FOREACH (stake, &counter->stakes)
        fds += stake->bank ? stake_cells(stake) : 0;
    return fds;
}

static uint64_t counter_bytes(const struct counter *counter) {
    uint64_t bytes = 0;

    ARRAY_FOREACH (stake, &counter->stakes)
        bytes += 2 * stake_cells(stake) * sizeof(struct reading);
    return bytes;
}

static struct counter *counter_alloc(const struct count_request *request) {
    CLEANUP(counter_freep) struct counter *counter = calloc(1, sizeof(*counter));

    if (!counter)
        return NULL;
    counter->request = *request;
    counter->fd_charge.quota = request->quotas->fds;
    counter->memory_charge.quota = request->quotas->stored_bytes;
    counter->supported = calloc(request->events->events.count + 1, sizeof(*counter->supported));
    return counter->supported ? TAKE_PTR(counter) : NULL;
}

static int counter_plan(struct counter *counter, struct bundles *bundles, struct error *error) {
    uint64_t specs = 0;

    for (size_t first = 0; first < counter->request.events->events.count;) {
        if (array_push(bundles, (struct bundle){0}) < 0)
            return -ENOMEM;

        struct bundle *bundle = &bundles->items[bundles->count - 1];
        CLEANUP(charge_deinit) struct charge trial = {.quota = counter->fd_charge.quota};
        int r = bundle_init(bundle, &counter->request, first, error);

        /* A plan can be large, so one that cannot be paid for is given up early. */
        specs += bundle->list.count;
        if (r == 0)
            r = charge_set(&trial, specs, error);
        if (r < 0)
            return r;
        ARRAY_FOREACH (planned, &bundle->list)
            if (planned->event != NO_SPEC)
                counter->supported[planned->event] = true;
        first += bundle->event_count;
    }
    return 0;
}

int counter_new(const struct count_request *request, struct counter **counter,
                struct error *error) {
    CLEANUP(counter_freep) struct counter *made = counter_alloc(request);
    CLEANUP(bundles_deinit) struct bundles bundles = {0};

    if (!made)
        return -ENOMEM;

    int r = counter_plan(made, &bundles, error) ?: counter_attach(made, &bundles, error);

    r = r ?: charge_set(&made->fd_charge, counter_fds(made), error);
    r = r ?: charge_set(&made->memory_charge, counter_bytes(made), error);
    ARRAY_FOREACH (stake, &made->stakes)
        r = r ?: stake_prepare(stake);
    if (r < 0)
        return r;
    made->request.filter = NULL;
    made->running = request->target->awaits_exec;
    *counter = TAKE_PTR(made);
    return 0;
}

static int counter_demand(struct counter *counter, bool needed) {
    int failure = 0;

    ARRAY_FOREACH (stake, &counter->stakes) {
        int r = stake_demand(stake, needed);

        failure = failure ?: r;
    }
    return failure;
}

void counter_abandon(struct counter *counter) {
    counter->running = false;
    counter_free(counter);
}

void counter_free(struct counter *counter) {
    if (!counter)
        return;
    if (counter->running)
        counter_demand(counter, false);
    ARRAY_FOREACH (stake, &counter->stakes)
        stake_deinit(stake);
    array_deinit(&counter->stakes);
    family_free(counter->family);
    charge_deinit(&counter->fd_charge);
    charge_deinit(&counter->memory_charge);
    free(counter->supported);
    free(counter);
}

bool counter_supports(const struct counter *counter, size_t event) {
    return counter->supported[event];
}

bool counter_can_split(const struct counter *counter, enum aggr_mode split) {
    const struct target *target = counter->request.target;

    switch (split) {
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

static int counter_draft(struct counter *counter, bool from_zero, bool with_edge, enum edge edge) {
    int r = 0;

    ARRAY_FOREACH (stake, &counter->stakes) {
        stake_draft(stake, from_zero);
        if (r == 0 && with_edge)
            r = stake_draft_edge(stake, edge);
    }
    return r;
}

/* Keeps the drafts if making them succeeded. */
static int counter_commit(struct counter *counter, int drafted) {
    ARRAY_FOREACH (stake, &counter->stakes)
        if (drafted == 0)
            stake_commit(stake);
    return drafted;
}

int counter_start(struct counter *counter) {
    int r = counter->family ? family_start(counter->family) : counter_demand(counter, true);

    r = r ?: counter_commit(counter, counter_draft(counter, false, true, EDGE_BEGIN));
    if (r < 0)
        counter_demand(counter, false);
    counter->running = r == 0;
    return r;
}

int counter_stop(struct counter *counter) {
    int r = counter->family
                ? family_stop(counter->family)
                : counter_commit(counter, counter_draft(counter, false, true, EDGE_END));

    if (r < 0)
        return r;
    counter->running = false;
    /* The totals are in hand; a counter that stays on only costs a little. */
    counter_demand(counter, false);
    return 0;
}

int counter_reset(struct counter *counter) {
    counter->missed = (struct cpus){0};
    warnings_remove(counter->request.warnings, "cpuReturned");
    if (counter->family)
        return family_reset(counter->family);
    return counter_commit(counter, counter_draft(counter, true, counter->running, EDGE_BEGIN));
}

void counter_finish(struct counter *counter) {
    if (counter->family)
        family_finish(counter->family);
    ARRAY_FOREACH (stake, &counter->stakes)
        bank_unref(TAKE_PTR(stake->bank));
    charge_deinit(&counter->fd_charge);
}

int counter_cpu_returned(struct counter *counter, int cpu) {
    const struct count_request *request = &counter->request;
    uint64_t hotplug_seq = topology_place(request->topology, cpu).hotplug_seq;
    int r = 0;

    if (counter->family)
        family_doubt(counter->family);
    if (request->target->kind == TARGET_TASKS || !cpus_has(&request->target->cpus, cpu))
        return 0;
    ARRAY_FOREACH (stake, &counter->stakes)
        if (r == 0 && stake->bank)
            r = bank_revive_cpu(stake->bank, request->target, cpu, hotplug_seq);
    if (counter->running) {
        cpus_add(&counter->missed, cpu);
        warnings_add(
            request->warnings, "cpuReturned",
            "CPU %d came online during the session. It is counted again, but the moment before "
            "the daemon noticed is missing, so its counts are lower bounds.",
            cpu);
    }
    return r;
}

static void counter_explain_idle_groups(const struct counter *counter,
                                        const struct count_table *rows) {
    warnings_remove(counter->request.warnings, "groupNotScheduled");
    for (size_t i = 0; i < rows->event_count; i++) {
        const struct event *event = &counter->request.events->events.items[i];
        struct scaled_count total = {0};

        if (event->group < 0)
            continue;
        ARRAY_FOREACH (row, &rows->list)
            scaled_count_add(&total, &row->tallies[i]);
        if (total.enabled_ns && !total.running_ns)
            warnings_add(counter->request.warnings, "groupNotScheduled",
                         "The group with '%s' was never scheduled: it needs more counters at once "
                         "than were free (the NMI watchdog takes one). Split the group.",
                         event->name);
    }
}

int counter_read(struct counter *counter, struct count_table *rows) {
    int r = counter->family ? family_read(counter->family, rows)
                            : counter_draft(counter, false, counter->running, EDGE_END);

    ARRAY_FOREACH (stake, &counter->stakes)
        r = r ?: stake_report(stake, &counter->request, &counter->missed, counter->unsure, rows);
    if (r < 0)
        return r;
    ARRAY_FOREACH (row, &rows->list)
        for (size_t i = 0; i < rows->event_count; i++)
            if (!counter->supported[i])
                scaled_count_add(&row->tallies[i], &(struct scaled_count){.unsupported = true});
    counter_explain_idle_groups(counter, rows);
    return 0;
}

size_t counter_read_cost(const struct counter *counter) {
    size_t counters = 0;

    ARRAY_FOREACH (stake, &counter->stakes)
        counters += stake_cells(stake);
    /* The counters of CPUs are locked while one of them is reopened. */
    return counter->family || counter->request.target->kind != TARGET_TASKS ? SIZE_MAX : counters;
}

void counter_save(struct counter *counter, struct snapshot *out) {
    struct buffer *bytes = &out->bytes;

    buffer_varint(bytes, counter->running);
    buffer_varint(bytes, counter->unsure);
    CPUS_FOREACH (cpu, &counter->missed)
        buffer_varint(bytes, (uint64_t)cpu + 1);
    buffer_varint(bytes, 0);
    for (size_t i = 0; i < counter->request.events->events.count; i++)
        buffer_varint(bytes, counter->supported[i]);
    buffer_varint(bytes, counter->stakes.count);
    ARRAY_FOREACH (stake, &counter->stakes)
        stake_save(stake, out);
    buffer_varint(bytes, counter->family != NULL);
    if (counter->family)
        family_save(counter->family, out);
}

int counter_restore(const struct count_request *request, struct snapshot_reader *in,
                    struct counter **counter) {
    CLEANUP(counter_freep) struct counter *made = counter_alloc(request);
    struct cursor *bytes = &in->bytes;
    int r = 0;

    if (!made)
        return -ENOMEM;

    bool running = cursor_varint(bytes);

    made->unsure = cursor_varint(bytes);
    for (uint64_t number; (number = cursor_varint(bytes)) && number <= CPUS_MAX;)
        cpus_add(&made->missed, (int)number - 1);
    for (size_t i = 0; i < request->events->events.count; i++)
        made->supported[i] = cursor_varint(bytes);
    for (uint64_t left = cursor_varint(bytes); left && r == 0; left--) {
        struct stake *stake = counter_add_stake(made);

        r = stake ? stake_restore(stake, request, in) : -ENOMEM;
    }
    if (r == 0 && cursor_varint(bytes))
        r = family_restore(&made->request, in, &made->family);
    if (r < 0 || bytes->failed)
        return r ?: -EBADMSG;
    charge_force(&made->fd_charge, counter_fds(made));
    charge_force(&made->memory_charge, counter_bytes(made));
    made->running = running;
    r = running ? counter_demand(made, true) : 0;
    if (r == 0)
        *counter = TAKE_PTR(made);
    return r;
}
