/*
 * Counts by thread, with rows for the threads that are forked later.
 *
 * The kernel adds a child's counts to the event that it inherited, and tells them apart only in a
 * PERF_RECORD_READ as the child exits. So beside the inherited events, which give the total, each
 * thread has events of its own: from the attach for those that exist then, and from when we see its
 * PERF_RECORD_FORK for the rest. What a child counted before that is added to its row exactly when
 * it exits. Until then it goes to the one row that all such children share, or else to a row of its
 * own with pid 0.
 */
#include "lib/stat/backend.h"
#include "lib/stat/fork_tracker.h"
#include "lib/target/attach.h"

struct per_thread_counter {
    struct counter base;
    struct per_thread_counts set;
    struct fork_tracker tracker;
    struct counter_value *totals; /* by attach point and spec, from the inherited events */
};

static struct per_thread_counter *downcast(struct counter *counter) {
    return (struct per_thread_counter *)counter;
}

static struct per_thread_counts *init_set(struct counter *counter) {
    downcast(counter)->set = (struct per_thread_counts){
        .request = &counter->request,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .fd_charge.quota = counter->request.quotas->fds,
        .memory_charge.quota = counter->request.quotas->stored_bytes,
    };
    return &downcast(counter)->set;
}

static int attach(struct per_thread_counts *set, const struct open_plan *plan,
                  const struct ring_set *sideband, struct error *error) {
    const struct count_request *request = set->request;
    size_t count = 2 * set->spec_count + sideband->rings.count;
    CLEANUP(freep) struct event_spec *specs = calloc(count, sizeof(*specs));

    if (!specs)
        return -ENOMEM;
    for (size_t i = 0; i < 2 * set->spec_count; i++) {
        struct event_spec *spec = &specs[i];

        *spec = plan->list.items[i < set->spec_count ? i : i - set->spec_count].spec;
        spec->attr.disabled = !spec->leader && request->target->awaits_exec;
        spec->attr.enable_on_exec = spec->attr.disabled;
        spec->own_thread_only = i >= set->spec_count;
        spec->attr.inherit_stat = !spec->own_thread_only;
    }
    for (size_t i = 0; i < sideband->rings.count; i++) {
        struct event_spec *spec = &specs[2 * set->spec_count + i];

        *spec = (struct event_spec){.attr = dummy_attr(), .cpu = sideband->rings.items[i].cpu};
        spec->attr.task = 1;
        spec->attr.comm = 1;
        spec->attr.sample_id_all = 1;
        spec->attr.sample_type = PERF_SAMPLE_TIME;
    }
    return evlist_attach(&set->evlist, request->target, specs, count, request->quotas,
                         request->warnings, error);
}

static int per_thread_open(struct counter *counter, struct event_groups *groups,
                           struct error *error) {
    struct per_thread_counter *self = downcast(counter);
    struct per_thread_counts *set = init_set(counter);
    CLEANUP(open_plan_deinit) struct open_plan plan = {0};
    int r = open_plan_init(&plan, set->request, groups);

    if (r < 0)
        return r;
    set->spec_count = plan.list.count;
    SWAP(set->map, plan.map);
    r = fork_tracker_init(&self->tracker, set, error);
    if (r < 0)
        return r;
    r = attach(set, &plan, &self->tracker.sideband, error);
    if (r < 0)
        return r;
    set->point_count = set->evlist.points.count;
    set->attach_incomplete = !set->evlist.attach_complete;
    set->running = set->request->target->awaits_exec;
    self->totals = calloc(set->point_count, counts_bytes(set));
    if (!self->totals || event_map_find_leaders(&set->map, &set->evlist) < 0)
        return -ENOMEM;
    r = charge_set(&set->memory_charge, set->point_count * thread_counts_bytes(set), error);
    if (r < 0)
        return r;
    for (size_t i = 0; i < set->point_count; i++) {
        const struct attach_point *point = &set->evlist.points.items[i];
        struct thread_counts *thread = thread_counts_add(set, point->pid, point->tid);

        if (!thread)
            return -ENOMEM;
        thread->point = (int32_t)i;
        memcpy(thread->comm, point->comm, sizeof(thread->comm));
    }
    return fork_tracker_start(&self->tracker);
}

static void close_fds(struct per_thread_counter *self) {
    fork_tracker_deinit(&self->tracker);
    ARRAY_FOREACH (thread, &self->set.threads)
        thread_counts_close(&self->set, *thread);
    evlist_deinit(&self->set.evlist);
}

static void per_thread_finish(struct counter *counter) {
    struct per_thread_counter *self = downcast(counter);

    pthread_mutex_lock(&self->set.lock);
    fork_tracker_drain(&self->tracker);
    pthread_mutex_unlock(&self->set.lock);
    close_fds(self);
}

static void per_thread_deinit(struct counter *counter) {
    struct per_thread_counter *self = downcast(counter);

    close_fds(self);
    ARRAY_FOREACH (thread, &self->set.threads)
        free(*thread);
    array_deinit(&self->set.threads);
    table_deinit(&self->set.by_tid);
    event_map_deinit(&self->set.map);
    charge_deinit(&self->set.memory_charge);
    free(self->totals);
}

/* A copy of the counts of the attach points and then of the threads; NULL if out of memory. */
static struct counter_value *copy_counts(const struct per_thread_counter *self) {
    const struct per_thread_counts *set = &self->set;
    struct counter_value *all = calloc(set->point_count + set->threads.count, counts_bytes(set));

    if (!all)
        return NULL;
    memcpy(all, self->totals, set->point_count * counts_bytes(set));
    for (size_t i = 0; i < set->threads.count; i++)
        memcpy(all + (set->point_count + i) * set->spec_count, set->threads.items[i]->values,
               counts_bytes(set));
    return all;
}

/* The totals' interval encloses the threads', so the totals are never the smaller. */
static int apply_all(const struct per_thread_counts *set, struct counter_value *all,
                     enum count_sign sign) {
    size_t count = set->point_count + set->threads.count;

    /* A damaged snapshot can have a session go on that has finished. */
    if (!set->evlist.points.count)
        return -EBADF;
    for (size_t step = 0; step < count; step++) {
        size_t i = sign == COUNT_SUBTRACT ? step : count - 1 - step;
        struct counter_value *counts = all + i * set->spec_count;
        int r =
            i < set->point_count
                ? counts_apply(counts, &set->evlist, set->evlist.points.items[i].fds,
                               &set->map.leaders, sign)
                : thread_counts_apply(set, set->threads.items[i - set->point_count], counts, sign);

        if (r < 0)
            return r;
    }
    return 0;
}

/* Starts or stops, all or nothing. The caller holds the lock. */
static int update_totals(struct per_thread_counter *self, enum count_sign sign) {
    struct per_thread_counts *set = &self->set;
    CLEANUP(freep) struct counter_value *all = copy_counts(self);
    int r = all ? apply_all(set, all, sign) : -ENOMEM;

    if (r < 0)
        return r;
    memcpy(self->totals, all, set->point_count * counts_bytes(set));
    for (size_t i = 0; i < set->threads.count; i++)
        memcpy(set->threads.items[i]->values, all + (set->point_count + i) * set->spec_count,
               counts_bytes(set));
    set->running = sign == COUNT_SUBTRACT;
    return 0;
}

static int per_thread_start(struct counter *counter) {
    LOCK_SCOPE(&downcast(counter)->set.lock);

    fork_tracker_drain(&downcast(counter)->tracker);
    return update_totals(downcast(counter), COUNT_SUBTRACT);
}

static int per_thread_stop(struct counter *counter) {
    LOCK_SCOPE(&downcast(counter)->set.lock);

    fork_tracker_drain(&downcast(counter)->tracker);
    return update_totals(downcast(counter), COUNT_ADD);
}

static int per_thread_reset(struct counter *counter) {
    struct per_thread_counter *self = downcast(counter);
    struct per_thread_counts *set = &self->set;
    LOCK_SCOPE(&set->lock);
    bool was_running = set->running;
    size_t kept = 0;

    fork_tracker_drain(&self->tracker);
    set->running = false;
    memset(self->totals, 0, set->point_count * counts_bytes(set));
    ARRAY_FOREACH (each, &set->threads) {
        struct thread_counts *thread = *each;

        memset(thread->values, 0, counts_bytes(set));
        thread->pending_exit_read = false;
        thread->earlier = NULL;
        if (!thread->exited) {
            set->threads.items[kept++] = thread;
            continue;
        }
        table_remove(&set->by_tid, (uint32_t)thread->tid, (uintptr_t)thread);
        thread_counts_close(set, thread);
        free(thread);
    }
    set->threads.count = kept;
    charge_force(&set->memory_charge, set->threads.count * thread_counts_bytes(set));
    return was_running ? update_totals(self, COUNT_SUBTRACT) : 0;
}

/* That CPU may have no sideband ring, so forks may go unseen. */
static int per_thread_cpu_returned(struct counter *counter, int cpu) {
    LOCK_SCOPE(&downcast(counter)->set.lock);

    downcast(counter)->set.records_lost = true;
    return 0;
}

static struct aggr_id thread_aggr_id(const struct thread_counts *thread, int32_t cpu) {
    return (struct aggr_id){
        cpu, thread->client_pid, thread->client_tid, thread->client_tid ? thread->comm : "(exited)",
        -1,  thread->pid_reuse,  thread->tid_reuse};
}

/* Adds what the total has over the threads' own counts to its row, as far as that is known. */
static int add_remainder(const struct per_thread_counts *set, const struct event_map_entry *entry,
                         struct scaled_count remainder, struct count_table *table) {
    struct scaled_count *row = NULL;
    bool unattributed = set->records_lost;

    ARRAY_FOREACH (thread, &set->threads) {
        struct aggr_id id = thread_aggr_id(*thread, entry->cpu);
        struct scaled_count *counts = row;
        int r = (*thread)->pending_exit_read || (*thread)->no_fds
                    ? count_table_find(table, &id, &counts)
                    : 0;

        if (r < 0)
            return r;
        unattributed |= row && counts != row;
        row = counts;
    }

    int r =
        unattributed
            ? count_table_find(
                  table, &(struct aggr_id){entry->cpu, 0, 0, "(unattributed)", .cgroup = -1}, &row)
            : 0;

    if (r < 0 || !row)
        return r;
    scaled_count_add(&row[entry->event], &remainder);
    if (!unattributed || (table->mode != AGGR_THREAD && table->mode != AGGR_PROCESS))
        return 0;
    warnings_add(
        set->request->warnings, "unattributed",
        "The row with pid 0 holds what threads born during the session counted before they "
        "had counters of their own, so their rows are lower bounds. Each gets its share when it "
        "exits, if the kernel reports that.");
    ARRAY_FOREACH (thread, &set->threads) {
        struct aggr_id id = thread_aggr_id(*thread, entry->cpu);
        struct scaled_count *counts;

        if (((*thread)->pending_exit_read || (*thread)->no_fds) &&
            count_table_find(table, &id, &counts) == 0)
            counts[entry->event].partial = true;
    }
    return 0;
}

static int add_entry_to_table(const struct per_thread_counts *set,
                              const struct event_map_entry *entry, const struct counter_value *all,
                              struct count_table *table) {
    struct scaled_count total = {0};
    struct scaled_count attributed = {0};

    for (size_t i = 0; i < set->point_count + set->threads.count; i++) {
        struct scaled_count count = counts_scale(all + i * set->spec_count, entry);

        scaled_count_add(i < set->point_count ? &total : &attributed, &count);
        if (i < set->point_count)
            continue;

        struct aggr_id id = thread_aggr_id(set->threads.items[i - set->point_count], entry->cpu);
        struct scaled_count *counts;
        int r = count_table_find(table, &id, &counts);

        if (r < 0)
            return r;
        count.partial |= set->attach_incomplete;
        scaled_count_add(&counts[entry->event], &count);
    }
    if (total.value <= attributed.value)
        return 0;
    total.value -= attributed.value;
    total.raw -= MIN(attributed.raw, total.raw);
    total.enabled_ns -= MIN(attributed.enabled_ns, total.enabled_ns);
    total.running_ns = total.scaled
                           ? total.running_ns - MIN(attributed.running_ns, total.running_ns)
                           : total.enabled_ns;
    return add_remainder(set, entry, total, table);
}

static int per_thread_read(struct counter *counter, struct count_table *table) {
    struct per_thread_counts *set = &downcast(counter)->set;
    LOCK_SCOPE(&set->lock);

    fork_tracker_drain(&downcast(counter)->tracker);
    warnings_remove(set->request->warnings, "unattributed");

    CLEANUP(freep) struct counter_value *all = copy_counts(downcast(counter));

    if (!all || thread_counts_number_reuses(set) < 0)
        return -ENOMEM;

    int r = set->running ? apply_all(set, all, COUNT_ADD) : 0;

    if (r < 0)
        return r;
    if (counts_fix_time_enabled(all, set->point_count + set->threads.count, set->spec_count,
                                &set->map) < 0)
        return -ENOMEM;
    ARRAY_FOREACH (entry, &set->map.entries) {
        r = add_entry_to_table(set, entry, all, table);
        if (r < 0)
            return r;
    }
    return 0;
}

static void per_thread_save(struct counter *counter, struct snapshot *out) {
    struct per_thread_counts *set = &downcast(counter)->set;
    LOCK_SCOPE(&set->lock);
    struct buffer *bytes = &out->bytes;

    fork_tracker_drain(&downcast(counter)->tracker);
    /* Version 1 has here the number of shared counters, and a flag for threads. */
    buffer_varint(bytes, 0);
    buffer_varint(bytes, 1);
    buffer_varint(bytes, set->spec_count);
    buffer_varint(bytes, set->point_count);
    buffer_varint(bytes, set->running);
    buffer_varint(bytes, set->attach_incomplete);
    buffer_varint(bytes, set->records_lost);
    buffer_append(bytes, downcast(counter)->totals, set->point_count * counts_bytes(set));
    event_map_save(&set->map, bytes);
    evlist_save(&set->evlist, out);
    buffer_varint(bytes, set->threads.count);
    ARRAY_FOREACH (each, &set->threads) {
        const struct thread_counts *thread = *each;

        buffer_varint(bytes, (uint32_t)thread->tid);
        buffer_varint(bytes, (uint32_t)thread->client_pid);
        buffer_varint(bytes, (uint32_t)thread->client_tid);
        buffer_append(bytes, thread->comm, sizeof(thread->comm));
        buffer_varint(bytes, zigzag(thread->point));
        buffer_varint(bytes, thread->pending_exit_read);
        buffer_varint(bytes, thread->no_fds);
        buffer_varint(bytes, thread->exited);
        buffer_append(bytes, thread->values, counts_bytes(set));
        buffer_varint(bytes, thread->fds != NULL);
        for (size_t i = 0; thread->fds && i < set->spec_count; i++)
            snapshot_put_fd(out, thread->fds[i]);
    }
}

static int restore_thread(struct per_thread_counts *set, struct snapshot_reader *in) {
    struct cursor *bytes = &in->bytes;
    int32_t tid = (int32_t)cursor_varint(bytes);
    struct thread_counts *thread = thread_counts_add(set, tid, tid);

    if (!thread)
        return -ENOMEM;
    thread->client_pid = (int32_t)cursor_varint(bytes);
    thread->client_tid = (int32_t)cursor_varint(bytes);
    cursor_copy(bytes, thread->comm, sizeof(thread->comm));
    thread->comm[sizeof(thread->comm) - 1] = '\0';
    thread->point = (int32_t)unzigzag(cursor_varint(bytes));
    thread->pending_exit_read = cursor_varint(bytes);
    thread->no_fds = cursor_varint(bytes);
    thread->exited = cursor_varint(bytes);
    cursor_copy(bytes, thread->values, counts_bytes(set));
    if (cursor_varint(bytes)) {
        thread->fds = calloc(set->spec_count, sizeof(*thread->fds));
        if (!thread->fds)
            return -ENOMEM;
        charge_force(&set->fd_charge, set->fd_charge.amount + set->spec_count);
        for (size_t i = 0; i < set->spec_count; i++)
            thread->fds[i] = snapshot_take_fd(in);
    }
    return bytes->failed || thread->point >= (int64_t)set->point_count ? -EBADMSG : 0;
}

static int per_thread_restore(struct counter *counter, struct snapshot_reader *in, bool running) {
    struct per_thread_counter *self = downcast(counter);
    struct per_thread_counts *set = init_set(counter);
    struct cursor *bytes = &in->bytes;
    uint64_t shared_count = cursor_varint(bytes), has_threads = cursor_varint(bytes);

    if (shared_count != 0 || has_threads != 1)
        return -EBADMSG;
    set->spec_count = (uint32_t)cursor_varint(bytes);
    set->point_count = (uint32_t)cursor_varint(bytes);
    set->running = cursor_varint(bytes);
    set->attach_incomplete = cursor_varint(bytes);
    set->records_lost = cursor_varint(bytes);
    if (!set->spec_count || !set->point_count || set->point_count * set->spec_count > bytes->left)
        return -EBADMSG;
    self->totals = calloc(set->point_count, counts_bytes(set));
    if (!self->totals)
        return -ENOMEM;
    cursor_copy(bytes, self->totals, set->point_count * counts_bytes(set));

    int r =
        event_map_restore(&set->map, bytes, set->request->events->events.count, set->spec_count);

    if (r < 0)
        return r;
    r = evlist_restore(&set->evlist, in, set->request->quotas);
    if (r < 0)
        return r;
    for (uint64_t left = cursor_varint(bytes); left; left--) {
        r = restore_thread(set, in);
        if (r < 0)
            return r;
    }
    if (bytes->failed)
        return -EBADMSG;
    if (!set->evlist.points.count) /* it has finished */
        return 0;
    /* Each spec is there twice: inherited, and for the thread alone. */
    if (set->evlist.points.count != set->point_count ||
        set->evlist.specs.count < 2 * set->spec_count ||
        set->evlist.specs.items[set->spec_count].leader)
        return -EBADMSG;
    /* No ring took the PERF_RECORD_FORKs while the daemon was away. */
    set->records_lost = true;
    if (event_map_find_leaders(&set->map, &set->evlist) < 0)
        return -ENOMEM;
    r = fork_tracker_init(&self->tracker, set, NULL);
    return r < 0 ? r : fork_tracker_start(&self->tracker);
}

const struct counter_backend per_thread_backend = {
    .size = sizeof(struct per_thread_counter),
    .open = per_thread_open,
    .restore = per_thread_restore,
    .deinit = per_thread_deinit,
    .start = per_thread_start,
    .stop = per_thread_stop,
    .reset = per_thread_reset,
    .finish = per_thread_finish,
    .cpu_returned = per_thread_cpu_returned,
    .read = per_thread_read,
    .save = per_thread_save,
};
