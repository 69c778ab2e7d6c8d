#include "lib/count/counter.h"

#include "lib/count/bank.h"
#include "lib/count/family.h"

/* A session's use of one bank. */
struct stake {
    struct bank *bank; /* NULL once finished */
    struct tap tap;
    size_t site_count;
    size_t probe_count;
    struct reading
        *sums; /* a sheet per site: totals when stopped, and short of an end when running */
    struct reading
        *draft; /* the same size; an edge is worked out here, so that it is all or nothing */
};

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

static size_t stake_bytes(const struct stake *stake) {
    return stake->site_count * stake->probe_count * sizeof(struct reading);
}

static int stake_alloc_sheets(struct stake *stake) {
    stake->sums = calloc(1, stake_bytes(stake) + 1);
    stake->draft = calloc(1, stake_bytes(stake) + 1);
    return stake->sums && stake->draft ? 0 : -ENOMEM;
}

static struct stake *counter_stake_in(struct counter *counter, struct bank *bank) {
    ARRAY_FOREACH (stake, &counter->stakes)
        if (stake->bank == bank)
            return stake;

    const struct attachment *attachment = bank_attachment(bank);
    struct stake stake = {.site_count = attachment->sites.count,
                          .probe_count = attachment->probes.count};

    if (array_push(&counter->stakes, stake) < 0)
        return NULL;
    counter->stakes.items[counter->stakes.count - 1].bank = bank_ref(bank);
    counter->unsure |= !attachment->assured;
    return &counter->stakes.items[counter->stakes.count - 1];
}

static bool bank_has_bundle(const struct bank *bank, const struct bundle *bundle) {
    ARRAY_FOREACH (planned, &bundle->list)
        if (bank_find(bank, planned) == NO_PROBE)
            return false;
    return bundle->list.count > 0;
}

/* Draws a bundle from a bank that has it, and then empties it. */
static int counter_share(struct counter *counter, struct bank *bank, struct bundle *bundle) {
    struct stake *stake = counter_stake_in(counter, bank);

    if (!stake)
        return -ENOMEM;
    ARRAY_FOREACH (planned, &bundle->list) {
        size_t reference = planned->reference == NO_PROBE
                               ? NO_PROBE
                               : bank_find(bank, &bundle->list.items[planned->reference]);

        if (planned->event != NO_PROBE &&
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
static uint64_t counter_cells(const struct counter *counter, bool open_only) {
    uint64_t cells = 0;

    ARRAY_FOREACH (stake, &counter->stakes)
        cells += stake->bank || !open_only ? stake->site_count * stake->probe_count : 0;
    return cells;
}

static struct counter *counter_alloc(const struct count_request *request) {
    CLEANUP(counter_freep) struct counter *counter = calloc(1, sizeof(*counter));

    if (!counter)
        return NULL;
    counter->request = *request;
    counter->fd_charge.meter = request->meters->fds;
    counter->memory_charge.meter = request->meters->stored_bytes;
    counter->supported = calloc(request->events->events.count + 1, sizeof(*counter->supported));
    return counter->supported ? TAKE_PTR(counter) : NULL;
}

static int counter_plan(struct counter *counter, struct bundles *bundles, struct error *error) {
    uint64_t probes = 0;

    for (size_t first = 0; first < counter->request.events->events.count;) {
        if (array_push(bundles, (struct bundle){0}) < 0)
            return -ENOMEM;

        struct bundle *bundle = &bundles->items[bundles->count - 1];
        CLEANUP(charge_deinit) struct charge trial = {.meter = counter->fd_charge.meter};
        int r = bundle_init(bundle, &counter->request, first, error)
                    ?: charge_set(&trial, probes += bundle->list.count, error);

        if (r < 0)
            return r;
        ARRAY_FOREACH (planned, &bundle->list)
            if (planned->event != NO_PROBE)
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

    r = r ?: charge_set(&made->fd_charge, counter_cells(made, true), error);
    r = r
            ?: charge_set(&made->memory_charge,
                          2 * counter_cells(made, false) * sizeof(struct reading), error);
    ARRAY_FOREACH (stake, &made->stakes)
        r = r ?: tap_find_leaders(&stake->tap, bank_attachment(stake->bank)) ?: stake_alloc_sheets(stake);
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
        int r = stake->bank ? bank_demand(stake->bank, stake->tap.leaders.items,
                                          stake->tap.leaders.count, needed)
                            : 0;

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
    ARRAY_FOREACH (stake, &counter->stakes) {
        bank_unref(stake->bank);
        tap_deinit(&stake->tap);
        free(stake->sums);
        free(stake->draft);
    }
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

bool counter_can_split(const struct counter *counter, enum split split) {
    const struct target *target = counter->request.target;

    switch (split) {
    case SPLIT_SYSTEM:
        return true;
    case SPLIT_THREAD:
    case SPLIT_PROCESS:
        return counter->request.per_thread;
    case SPLIT_CGROUP:
        return target->kind == TARGET_CGROUPS;
    default:
        return target->kind != TARGET_TASKS || target->cpus_given || counter->request.per_cpu ||
               counter->request.per_thread;
    }
}

/* Leaves in each draft the sums, or zeros, with an edge applied. */
static int counter_draft(struct counter *counter, enum edge edge, bool from_zero) {
    ARRAY_FOREACH (stake, &counter->stakes) {
        if (from_zero)
            memset(stake->draft, 0, stake_bytes(stake));
        else
            memcpy(stake->draft, stake->sums, stake_bytes(stake));

        int r = bank_apply(stake->bank, stake->draft, stake->tap.leaders.items,
                           stake->tap.leaders.count, edge);

        if (r < 0)
            return r;
        ARRAY_FOREACH (feed, &stake->tap.feeds)
            for (size_t site = 0; feed->level && edge == EDGE_BEGIN && site < stake->site_count;
                 site++)
                stake->draft[site * stake->probe_count + feed->source.probe].value = 0;
    }
    return 0;
}

static int counter_pass_edge(struct counter *counter, enum edge edge, bool from_zero) {
    int r = counter_draft(counter, edge, from_zero);

    ARRAY_FOREACH (stake, &counter->stakes)
        if (r == 0)
            memcpy(stake->sums, stake->draft, stake_bytes(stake));
    return r;
}

int counter_start(struct counter *counter) {
    int r = counter->family ? family_start(counter->family) : counter_demand(counter, true) ?: counter_pass_edge(counter, EDGE_BEGIN, false);

    if (r < 0)
        counter_demand(counter, false);
    counter->running = r == 0;
    return r;
}

int counter_stop(struct counter *counter) {
    int r = counter->family ? family_stop(counter->family)
                            : counter_pass_edge(counter, EDGE_END, false);

    if (r < 0)
        return r;
    counter->running = false;
    /* The totals are in hand; a counter that stays on only costs a little. */
    counter_demand(counter, false);
    return 0;
}

int counter_reset(struct counter *counter) {
    counter->missed = (struct cpus){0};
    notes_remove(counter->request.notes, "cpuReturned");
    if (counter->family)
        return family_reset(counter->family);
    if (counter->running)
        return counter_pass_edge(counter, EDGE_BEGIN, true);
    ARRAY_FOREACH (stake, &counter->stakes)
        memset(stake->sums, 0, stake_bytes(stake));
    return 0;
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
    int r = 0;

    if (counter->family)
        family_doubt(counter->family);
    if (request->target->kind == TARGET_TASKS || !cpus_has(&request->target->cpus, cpu))
        return 0;
    ARRAY_FOREACH (stake, &counter->stakes)
        if (stake->bank)
            r = r
                    ?: bank_revive_cpu(stake->bank, request->target, cpu,
                                       topology_place(request->topology, cpu).incarnation);
    if (counter->running) {
        cpus_add(&counter->missed, cpu);
        notes_add(
            request->notes, "cpuReturned",
            "CPU %d came online during the session. It is counted again, but the moment before "
            "the daemon noticed is missing, so its counts are lower bounds.",
            cpu);
    }
    return r;
}

static int stake_add_feed(const struct counter *counter, const struct stake *stake,
                          const struct feed *feed, struct rows *rows) {
    bool offline = feed->cpu >= 0 && !cpus_has(&counter->request.topology->online, feed->cpu);
    bool cgroups = counter->request.target->kind == TARGET_CGROUPS;
    struct tally *tallies = NULL;

    for (size_t site = 0; site < stake->site_count; site++) {
        struct tally tally = sheet_tally(stake->draft + site * stake->probe_count, &feed->source);
        struct origin origin = {
            .cpu = feed->cpu, .pid = -1, .tid = -1, .cgroup = cgroups ? (int32_t)site : -1};

        if (offline && !tally.enabled_ns)
            continue;

        int r = tallies && !cgroups ? 0 : rows_find(rows, &origin, &tallies);

        if (r < 0)
            return r;
        tally.partial |= counter->unsure || cpus_has(&counter->missed, feed->cpu);
        tally_add(&tallies[feed->event], &tally);
    }
    return 0;
}

static void counter_explain_idle_groups(const struct counter *counter, const struct rows *rows) {
    notes_remove(counter->request.notes, "groupNotScheduled");
    for (size_t i = 0; i < rows->event_count; i++) {
        const struct event *event = &counter->request.events->events.items[i];
        struct tally total = {0};

        if (event->group < 0)
            continue;
        ARRAY_FOREACH (row, &rows->list)
            tally_add(&total, &row->tallies[i]);
        if (total.enabled_ns && !total.running_ns)
            notes_add(counter->request.notes, "groupNotScheduled",
                      "The group with '%s' was never scheduled: it needs more counters at once "
                      "than were free (the NMI watchdog takes one). Split the group.",
                      event->name);
    }
}

int counter_read(struct counter *counter, struct rows *rows) {
    int r = counter->family    ? family_read(counter->family, rows)
            : counter->running ? counter_draft(counter, EDGE_END, false)
                               : 0;

    ARRAY_FOREACH (stake, &counter->stakes) {
        if (!counter->running)
            memcpy(stake->draft, stake->sums, stake_bytes(stake));
        r = r ?: sheets_settle(stake->draft, stake->site_count, stake->probe_count, &stake->tap);
        ARRAY_FOREACH (feed, &stake->tap.feeds)
            r = r ?: stake_add_feed(counter, stake, feed, rows);
    }
    if (r < 0)
        return r;
    ARRAY_FOREACH (row, &rows->list)
        for (size_t i = 0; i < rows->event_count; i++)
            if (!counter->supported[i])
                tally_add(&row->tallies[i], &(struct tally){.unsupported = true});
    counter_explain_idle_groups(counter, rows);
    return 0;
}

size_t counter_read_cost(const struct counter *counter) {
    size_t calls = 0;

    ARRAY_FOREACH (stake, &counter->stakes)
        calls += stake->site_count * MAX(stake->tap.leaders.count, stake->tap.feeds.count / 8);
    /* The counters of CPUs are locked while one of them is reopened. */
    return counter->family || counter->request.target->kind != TARGET_TASKS ? SIZE_MAX : calls;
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
    ARRAY_FOREACH (stake, &counter->stakes) {
        buffer_varint(bytes, stake->site_count);
        buffer_varint(bytes, stake->probe_count);
        buffer_append(bytes, stake->sums, stake_bytes(stake));
        tap_save(&stake->tap, bytes);
        buffer_varint(bytes, stake->bank != NULL);
        if (stake->bank)
            bank_save(stake->bank, out);
    }
    buffer_varint(bytes, counter->family != NULL);
    if (counter->family)
        family_save(counter->family, out);
}

static int stake_restore(struct counter *counter, struct snapshot_reader *in) {
    if (array_push(&counter->stakes, (struct stake){0}) < 0)
        return -ENOMEM;

    struct stake *stake = &counter->stakes.items[counter->stakes.count - 1];

    stake->site_count = (uint32_t)cursor_varint(&in->bytes);
    stake->probe_count = (uint32_t)cursor_varint(&in->bytes);
    if (stake->site_count * stake->probe_count > in->bytes.left)
        return -EBADMSG;

    int r = stake_alloc_sheets(stake);

    if (r < 0)
        return r;
    cursor_copy(&in->bytes, stake->sums, stake_bytes(stake));
    r = tap_restore(&stake->tap, &in->bytes, counter->request.events->events.count,
                    stake->probe_count);
    if (r < 0 || !cursor_varint(&in->bytes))
        return r;
    return bank_restore(in, counter->request.target, &stake->bank)
               ?: tap_find_leaders(&stake->tap, bank_attachment(stake->bank));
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
    for (uint64_t left = cursor_varint(bytes); left && r == 0; left--)
        r = stake_restore(made, in);
    if (r == 0 && cursor_varint(bytes))
        r = family_restore(&made->request, in, &made->family);
    if (r < 0 || bytes->failed)
        return r ?: -EBADMSG;
    charge_force(&made->fd_charge, counter_cells(made, true));
    charge_force(&made->memory_charge, 2 * counter_cells(made, false) * sizeof(struct reading));
    made->running = running;
    r = running ? counter_demand(made, true) : 0;
    if (r == 0)
        *counter = TAKE_PTR(made);
    return r;
}
