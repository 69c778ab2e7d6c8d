/* Counts with shared_counters: other sessions' where they fit, and new ones for the rest. */
#include "lib/stat/backend.h"
#include "lib/stat/shared_counters.h"

/* One session's reference to one shared_counters, and what it has counted there. */
struct counter_ref {
    struct shared_counters *shared; /* NULL once the session has finished */
    struct event_map map;
    size_t point_count, spec_count;
    /* By attach point and spec. While running, the total less the start value: add a new read. */
    struct counter_value *totals;
    /* The same size. A start or stop is worked out here, so that it is all or nothing. */
    struct counter_value *scratch;
};

struct sharing_counter {
    struct counter base;
    ARRAY(struct counter_ref) refs;
    struct charge memory_charge;
};

static struct sharing_counter *downcast(struct counter *counter) {
    return (struct sharing_counter *)counter;
}

static size_t ref_bytes(const struct counter_ref *ref) {
    return ref->point_count * ref->spec_count * sizeof(struct counter_value);
}

static struct counter_ref *add_ref(struct sharing_counter *self, size_t point_count,
                                   size_t spec_count) {
    struct counter_ref *ref = array_add(
        &self->refs, (struct counter_ref){.point_count = point_count, .spec_count = spec_count});

    if (!ref)
        return NULL;
    ref->totals = calloc(1, ref_bytes(ref) + 1);
    ref->scratch = calloc(1, ref_bytes(ref) + 1);
    return ref->totals && ref->scratch ? ref : NULL;
}

static struct counter_ref *find_or_add_ref(struct sharing_counter *self,
                                           struct shared_counters *shared) {
    ARRAY_FOREACH (ref, &self->refs)
        if (ref->shared == shared)
            return ref;

    const struct evlist *evlist = shared_counters_evlist(shared);
    struct counter_ref *ref = add_ref(self, evlist->points.count, evlist->specs.count);

    if (ref)
        ref->shared = shared_counters_ref(shared);
    self->base.attach_incomplete |= !evlist->attach_complete;
    return ref;
}

/* If `shared` has all of the group, takes it from there and empties it. */
static int share_group(struct sharing_counter *self, struct shared_counters *shared,
                       struct event_group *group) {
    if (!group->list.count)
        return 0;
    ARRAY_FOREACH (planned, &group->list)
        if (shared_counters_find(shared, planned) == NO_SPEC)
            return 0;

    struct counter_ref *ref = find_or_add_ref(self, shared);

    if (!ref)
        return -ENOMEM;
    ARRAY_FOREACH (planned, &group->list) {
        size_t time_base =
            planned->time_base == NO_SPEC
                ? NO_SPEC
                : shared_counters_find(shared, &group->list.items[planned->time_base]);

        if (planned->event != NO_SPEC &&
            event_map_add(&ref->map, &self->base.request, planned,
                          shared_counters_find(shared, planned), time_base) < 0)
            return -ENOMEM;
    }
    group->list.count = 0;
    return 0;
}

static int share_or_open(struct sharing_counter *self, struct event_groups *groups,
                         struct error *error) {
    const struct count_request *request = &self->base.request;
    CLEANUP(open_lock_deinit) struct open_lock lock;

    open_lock_init(&lock, request->target);

    CLEANUP(shared_counters_list_deinit) struct shared_counters_list usable = {0};
    CLEANUP(open_plan_deinit) struct open_plan plan = {0};
    struct shared_counters *opened = NULL;
    int r = shared_counters_list_usable(request, &usable);

    if (r < 0)
        return r;
    ARRAY_FOREACH (group, &groups->list)
        ARRAY_FOREACH (shared, &usable)
            if (share_group(self, *shared, group) < 0)
                return -ENOMEM;
    r = open_plan_init(&plan, request, groups);
    if (r < 0 || !plan.list.count)
        return r;
    r = shared_counters_new(request, &plan, &opened, error);
    if (r < 0)
        return r;

    struct counter_ref *ref = find_or_add_ref(self, opened);

    shared_counters_unref(opened);
    if (!ref)
        return -ENOMEM;
    SWAP(ref->map, plan.map);
    return 0;
}

static size_t value_count(const struct sharing_counter *self) {
    size_t count = 0;

    ARRAY_FOREACH (ref, &self->refs)
        count += ref->point_count * ref->spec_count;
    return count;
}

static int shared_open(struct counter *counter, struct event_groups *groups, struct error *error) {
    struct sharing_counter *self = downcast(counter);
    int r = share_or_open(self, groups, error);

    if (r < 0)
        return r;
    ARRAY_FOREACH (ref, &self->refs)
        if (event_map_find_leaders(&ref->map, shared_counters_evlist(ref->shared)) < 0)
            return -ENOMEM;
    self->memory_charge.quota = counter->request.quotas->stored_bytes;
    return charge_set(&self->memory_charge, 2 * value_count(self) * sizeof(struct counter_value),
                      error);
}

/* Goes on after a failure, so that every enable count changes. Returns the first failure. */
static int set_enabled(struct sharing_counter *self, bool enable) {
    int failure = 0;

    ARRAY_FOREACH (ref, &self->refs) {
        int r = ref->shared ? shared_counters_enable(ref->shared, &ref->map.leaders, enable) : 0;

        failure = failure ?: r;
    }
    return failure;
}

static void shared_finish(struct counter *counter) {
    ARRAY_FOREACH (ref, &downcast(counter)->refs)
        shared_counters_unref(TAKE_PTR(ref->shared));
}

static void shared_deinit(struct counter *counter) {
    struct sharing_counter *self = downcast(counter);

    if (counter->running)
        set_enabled(self, false);
    shared_finish(counter);
    ARRAY_FOREACH (ref, &self->refs) {
        event_map_deinit(&ref->map);
        free(ref->totals);
        free(ref->scratch);
    }
    array_deinit(&self->refs);
    charge_deinit(&self->memory_charge);
}

/* Sets the scratch values to the totals or to zero; with `read`, applies a fresh read to them. */
static int fill_scratch(struct sharing_counter *self, bool from_zero, bool read,
                        enum count_sign sign) {
    ARRAY_FOREACH (ref, &self->refs) {
        if (from_zero)
            memset(ref->scratch, 0, ref_bytes(ref));
        else
            memcpy(ref->scratch, ref->totals, ref_bytes(ref));
        if (!read)
            continue;

        /* A damaged snapshot can have a session go on that has finished. */
        int r = ref->shared
                    ? shared_counters_apply(ref->shared, ref->scratch, &ref->map.leaders, sign)
                    : -EBADF;

        if (r < 0)
            return r;
        ARRAY_FOREACH (entry, &ref->map.entries)
            for (size_t i = 0; entry->is_snapshot && sign == COUNT_SUBTRACT && i < ref->point_count;
                 i++)
                ref->scratch[i * ref->spec_count + entry->spec].value = 0;
    }
    return 0;
}

static int update_totals(struct sharing_counter *self, bool from_zero, bool read,
                         enum count_sign sign) {
    int r = fill_scratch(self, from_zero, read, sign);

    if (r < 0)
        return r;
    ARRAY_FOREACH (ref, &self->refs)
        SWAP(ref->totals, ref->scratch);
    return 0;
}

static int shared_start(struct counter *counter) {
    int enabled = set_enabled(downcast(counter), true);
    int r = enabled < 0 ? enabled : update_totals(downcast(counter), false, true, COUNT_SUBTRACT);

    if (r < 0)
        set_enabled(downcast(counter), false);
    return r;
}

static int shared_stop(struct counter *counter) {
    int r = update_totals(downcast(counter), false, true, COUNT_ADD);

    if (r < 0)
        return r;
    /* The totals are in hand; a counter that stays enabled only costs a little. */
    set_enabled(downcast(counter), false);
    return 0;
}

static int shared_reset(struct counter *counter) {
    counter->missed_cpus = (struct cpus){0};
    warnings_remove(counter->request.warnings, "cpuReturned");
    return update_totals(downcast(counter), true, counter->running, COUNT_SUBTRACT);
}

static int shared_cpu_returned(struct counter *counter, int cpu) {
    const struct count_request *request = &counter->request;

    if (request->target->kind == TARGET_TASKS || !cpus_has(&request->target->cpus, cpu))
        return 0;
    if (counter->running) {
        cpus_add(&counter->missed_cpus, cpu);
        warnings_add(
            request->warnings, "cpuReturned",
            "CPU %d came online during the session. It is counted again, but the moment before "
            "the daemon noticed is missing, so its counts are lower bounds.",
            cpu);
    }
    ARRAY_FOREACH (ref, &downcast(counter)->refs) {
        int r = ref->shared ? shared_counters_reopen_cpu(ref->shared, request, cpu) : 0;

        if (r < 0)
            return r;
    }
    return 0;
}

static int add_entry_to_table(const struct counter *counter, const struct counter_ref *ref,
                              const struct event_map_entry *entry, struct count_table *table) {
    bool offline = entry->cpu >= 0 && !cpus_has(&counter->request.topology->online, entry->cpu);
    bool partial = counter->attach_incomplete || cpus_has(&counter->missed_cpus, entry->cpu);
    bool cgroups = counter->request.target->kind == TARGET_CGROUPS;
    struct scaled_count *row = NULL;

    for (size_t point = 0; point < ref->point_count; point++) {
        struct scaled_count count = counts_scale(ref->scratch + point * ref->spec_count, entry);
        struct aggr_id id = {entry->cpu, -1, -1, .cgroup = cgroups ? (int32_t)point : -1};

        if (offline && !count.enabled_ns)
            continue;

        int r = row && !cgroups ? 0 : count_table_find(table, &id, &row);

        if (r < 0)
            return r;
        count.partial |= partial;
        scaled_count_add(&row[entry->event], &count);
    }
    return 0;
}

static int shared_read(struct counter *counter, struct count_table *table) {
    int r = fill_scratch(downcast(counter), false, counter->running,
                         table->at_once ? COUNT_ADD_AT_ONCE : COUNT_ADD);

    if (r < 0)
        return r;
    ARRAY_FOREACH (ref, &downcast(counter)->refs) {
        if (counts_fix_time_enabled(ref->scratch, ref->point_count, ref->spec_count, &ref->map) < 0)
            return -ENOMEM;
        ARRAY_FOREACH (entry, &ref->map.entries) {
            r = add_entry_to_table(counter, ref, entry, table);
            if (r < 0)
                return r;
        }
    }
    return 0;
}

static size_t shared_read_cost(const struct counter *counter) {
    /* The counters of CPUs are locked while one of them is reopened. */
    if (counter->request.target->kind != TARGET_TASKS)
        return SIZE_MAX;
    return value_count((const struct sharing_counter *)counter);
}

static void shared_save(struct counter *counter, struct snapshot *out) {
    buffer_varint(&out->bytes, downcast(counter)->refs.count);
    ARRAY_FOREACH (ref, &downcast(counter)->refs) {
        buffer_varint(&out->bytes, ref->point_count);
        buffer_varint(&out->bytes, ref->spec_count);
        buffer_append(&out->bytes, ref->totals, ref_bytes(ref));
        event_map_save(&ref->map, &out->bytes);
        buffer_varint(&out->bytes, ref->shared != NULL);
        if (ref->shared)
            shared_counters_save(ref->shared, out);
    }
    buffer_varint(&out->bytes, 0);
}

static int restore_ref(struct sharing_counter *self, struct snapshot_reader *in) {
    const struct count_request *request = &self->base.request;
    size_t point_count = (uint32_t)cursor_varint(&in->bytes);
    size_t spec_count = (uint32_t)cursor_varint(&in->bytes);

    if (in->bytes.failed || point_count * spec_count > in->bytes.left)
        return -EBADMSG;

    struct counter_ref *ref = add_ref(self, point_count, spec_count);

    if (!ref)
        return -ENOMEM;
    cursor_copy(&in->bytes, ref->totals, ref_bytes(ref));

    int r = event_map_restore(&ref->map, &in->bytes, request->events->events.count, spec_count);

    if (r < 0 || !cursor_varint(&in->bytes))
        return r;
    r = shared_counters_restore(in, request, &ref->shared);
    if (r < 0)
        return r;

    const struct evlist *evlist = shared_counters_evlist(ref->shared);

    if (evlist->points.count != point_count || evlist->specs.count != spec_count)
        return -EBADMSG;
    return event_map_find_leaders(&ref->map, evlist);
}

static int shared_restore(struct counter *counter, struct snapshot_reader *in, bool running) {
    struct sharing_counter *self = downcast(counter);

    self->memory_charge.quota = counter->request.quotas->stored_bytes;
    for (uint64_t left = cursor_varint(&in->bytes); left; left--) {
        int r = restore_ref(self, in);

        if (r < 0)
            return r;
    }
    if (cursor_varint(&in->bytes) || in->bytes.failed)
        return -EBADMSG;
    charge_force(&self->memory_charge, 2 * value_count(self) * sizeof(struct counter_value));
    counter->running = running; /* so that shared_deinit undoes a failed enable */
    return running ? set_enabled(self, true) : 0;
}

const struct counter_backend shared_backend = {
    .size = sizeof(struct sharing_counter),
    .open = shared_open,
    .restore = shared_restore,
    .deinit = shared_deinit,
    .start = shared_start,
    .stop = shared_stop,
    .reset = shared_reset,
    .finish = shared_finish,
    .cpu_returned = shared_cpu_returned,
    .read = shared_read,
    .read_cost = shared_read_cost,
    .save = shared_save,
};
