#include "lib/stat/shared_counters.h"

#include "lib/base/thread.h"
#include "lib/target/attach.h"
#include "lib/target/process_tree_hash.h"

/* Sessions may share counters only if their keys are equal. */
struct share_key {
    bool any_process;
    gid_t gid;
    uint64_t capabilities;
};

struct shared_counters {
    uint64_t id;
    unsigned references; /* under the registry's lock */
    bool shareable;
    struct share_key key;
    struct target target; /* only what target_same compares */
    uint64_t tree_hash;
    uint64_t *group_hashes;    /* by spec */
    struct table by_attr_hash; /* to a spec's index, plus 1 */

    pthread_mutex_t enable_lock;
    unsigned *enable_counts; /* by spec */
    bool stays_enabled;      /* another process may be reading the same events */

    pthread_rwlock_t fd_lock; /* written only to reopen a CPU */
    struct evlist evlist;
    struct quota fd_quota; /* the use that the opening session's counts in, as that may go first */
    /* By attach point and spec: what events closed for CPU hotplug had counted. NULL for tasks. */
    struct counter_value *closed_counts;
    struct table hotplug_seqs; /* by CPU */
    uint64_t reopen_count;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t open_lock_released;
    struct shared_counters_list list;
    struct open_lock *open_locks;
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER, .open_lock_released = PTHREAD_COND_INITIALIZER};

DEFINE_CLEANUP(struct shared_counters, shared_counters_unref)

static struct share_key share_key_of(const struct target *target) {
    const struct client_creds *creds = target->creds;

    if (target->kind != TARGET_TASKS || (target->any_process && !creds->confined))
        return (struct share_key){.any_process = true};
    return (struct share_key){target->any_process, creds->gid, creds->capabilities};
}

static bool share_key_equal(struct share_key a, struct share_key b) {
    return a.any_process == b.any_process && a.gid == b.gid && a.capabilities == b.capabilities;
}

static bool is_locked(const struct target *target) {
    for (const struct open_lock *lock = registry.open_locks; lock; lock = lock->next)
        if (target_same(lock->target, target) &&
            share_key_equal(share_key_of(lock->target), share_key_of(target)))
            return true;
    return false;
}

void open_lock_init(struct open_lock *lock, const struct target *target) {
    LOCK_SCOPE(&registry.lock);

    while (is_locked(target))
        pthread_cond_wait(&registry.open_lock_released, &registry.lock);
    *lock = (struct open_lock){target, registry.open_locks};
    registry.open_locks = lock;
}

void open_lock_deinit(struct open_lock *lock) {
    LOCK_SCOPE(&registry.lock);
    struct open_lock **link = &registry.open_locks;

    while (*link != lock)
        link = &(*link)->next;
    *link = lock->next;
    pthread_cond_broadcast(&registry.open_lock_released);
}

static int list_matching(const struct target *target, struct shared_counters_list *list) {
    LOCK_SCOPE(&registry.lock);
    struct share_key key = share_key_of(target);

    ARRAY_FOREACH (shared, &registry.list) {
        if (!(*shared)->shareable || !target_same(&(*shared)->target, target) ||
            !share_key_equal((*shared)->key, key))
            continue;
        if (array_push(list, *shared) < 0)
            return -ENOMEM;
        (*shared)->references++;
    }
    return 0;
}

int shared_counters_list_usable(const struct count_request *request,
                                struct shared_counters_list *list) {
    const struct target *target = request->target;
    uint64_t tree_hash = 0;
    int r = target->awaits_exec ? 0 : list_matching(target, list);

    if (r < 0)
        return r;

    bool known =
        !list->count || target->kind != TARGET_TASKS || process_tree_hash(&tree_hash, target);

    for (size_t i = list->count; i-- > 0;) {
        struct shared_counters *shared = list->items[i];

        if (!known || shared->tree_hash != tree_hash) {
            array_swap_remove(list, i);
            shared_counters_unref(shared);
            continue;
        }
        CPUS_FOREACH (cpu, &request->topology->online) {
            r = shared_counters_reopen_cpu(shared, request, cpu);
            if (r < 0)
                return r;
        }
    }
    return 0;
}

void shared_counters_list_deinit(struct shared_counters_list *list) {
    ARRAY_FOREACH (shared, list)
        shared_counters_unref(*shared);
    array_deinit(list);
}

static struct shared_counters *shared_counters_alloc(const struct target *target) {
    CLEANUP(shared_counters_unrefp) struct shared_counters *shared = malloc(sizeof(*shared));

    if (!shared)
        return NULL;
    *shared = (struct shared_counters){
        .references = 1,
        .key = share_key_of(target),
        .target.kind = target->kind,
        .enable_lock = PTHREAD_MUTEX_INITIALIZER,
        .fd_lock = PTHREAD_RWLOCK_INITIALIZER,
    };
    ARRAY_FOREACH (task, &target->tasks)
        if (array_push(&shared->target.tasks, *task) < 0)
            return NULL;
    ARRAY_FOREACH (cgroup, &target->cgroups)
        if (array_push(&shared->target.cgroups,
                       (struct target_cgroup){.fd = -1, .inode = cgroup->inode}) < 0)
            return NULL;
    return TAKE_PTR(shared);
}

/* Makes the arrays that go with the evlist, and takes over the charge for its fds. */
static int adopt_evlist(struct shared_counters *shared) {
    const struct quota *quota = shared->evlist.fd_charge.quota;

    if (quota && quota->shared) {
        shared->fd_quota.shared = quota->shared;
        shared->evlist.fd_charge.quota = &shared->fd_quota;
    }
    shared->group_hashes = calloc(shared->evlist.specs.count + 1, sizeof(*shared->group_hashes));
    shared->enable_counts = calloc(shared->evlist.specs.count + 1, sizeof(*shared->enable_counts));
    if (shared->target.kind != TARGET_TASKS &&
        !(shared->closed_counts =
              calloc(evlist_fd_count(&shared->evlist) + 1, sizeof(*shared->closed_counts))))
        return -ENOMEM;
    return shared->group_hashes && shared->enable_counts ? 0 : -ENOMEM;
}

/* Whether an event takes one of a PMU's counters, and so is enabled only while it is needed. */
static bool spec_is_hardware(const struct event_spec *spec) {
    uint32_t type = spec->attr.type;

    return type != PERF_TYPE_SOFTWARE && type != PERF_TYPE_TRACEPOINT &&
           type != PERF_TYPE_BREAKPOINT;
}

static struct perf_event_attr comparable_attr(const struct event_spec *spec) {
    struct perf_event_attr attr = spec->attr;

    attr.size = 0;
    attr.disabled = 0;
    return attr;
}

static uint64_t attr_hash(const struct event_spec *spec, uint64_t group_hash) {
    struct perf_event_attr attr = comparable_attr(spec);

    return hash_bytes(group_hash + ((uint64_t)spec->cpu << 32), &attr, sizeof(attr));
}

static int shared_counters_register(struct shared_counters *shared) {
    for (size_t i = 0; i < shared->evlist.specs.count; i++)
        if (table_add(&shared->by_attr_hash,
                      attr_hash(&shared->evlist.specs.items[i], shared->group_hashes[i]),
                      i + 1) < 0)
            return -ENOMEM;

    LOCK_SCOPE(&registry.lock);

    return array_push(&registry.list, shared);
}

int shared_counters_new(const struct count_request *request, const struct open_plan *plan,
                        struct shared_counters **shared, struct error *error) {
    const struct target *target = request->target;
    const struct planned_event *list = plan->list.items;
    size_t count = plan->list.count;
    CLEANUP(shared_counters_unrefp) struct shared_counters *made = shared_counters_alloc(target);
    CLEANUP(freep) struct event_spec *specs = calloc(count, sizeof(*specs));

    if (!made || !specs)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        specs[i] = list[i].spec;
        specs[i].attr.disabled =
            !specs[i].leader && (target->awaits_exec || spec_is_hardware(&specs[i]));
        specs[i].attr.enable_on_exec = !specs[i].leader && target->awaits_exec;
    }
    made->id = random_u64();
    made->shareable = target->kind != TARGET_TASKS ||
                      (!target->awaits_exec && process_tree_hash(&made->tree_hash, target));

    int r = evlist_attach(&made->evlist, target, specs, count, request->quotas, request->warnings,
                          error);

    if (r < 0)
        return r;
    if (adopt_evlist(made) < 0)
        return -ENOMEM;
    made->shareable &= made->evlist.attach_complete && !made->evlist.has_left_out;
    for (size_t i = 0; i < count; i++) {
        made->group_hashes[i] = list[i].group_hash;
        made->enable_counts[i] = target->awaits_exec;
    }
    CPUS_FOREACH (cpu, &request->topology->online)
        if (made->closed_counts &&
            table_put(&made->hotplug_seqs, (uint64_t)cpu,
                      topology_place(request->topology, cpu).hotplug_seq ?: 1) < 0)
            return -ENOMEM;
    if (shared_counters_register(made) < 0)
        return -ENOMEM;
    *shared = TAKE_PTR(made);
    return 0;
}

struct shared_counters *shared_counters_ref(struct shared_counters *shared) {
    LOCK_SCOPE(&registry.lock);

    shared->references++;
    return shared;
}

static bool drop_reference(struct shared_counters *shared) {
    LOCK_SCOPE(&registry.lock);

    if (--shared->references)
        return false;
    for (size_t i = registry.list.count; i-- > 0;)
        if (registry.list.items[i] == shared)
            array_swap_remove(&registry.list, i);
    if (!registry.list.count)
        array_deinit(&registry.list);
    return true;
}

void shared_counters_unref(struct shared_counters *shared) {
    if (!shared || !drop_reference(shared))
        return;
    evlist_deinit(&shared->evlist);
    target_deinit(&shared->target);
    table_deinit(&shared->by_attr_hash);
    table_deinit(&shared->hotplug_seqs);
    free(shared->group_hashes);
    free(shared->enable_counts);
    free(shared->closed_counts);
    free(shared);
}

const struct evlist *shared_counters_evlist(const struct shared_counters *shared) {
    return &shared->evlist;
}

struct spec_search {
    const struct shared_counters *shared;
    const struct planned_event *wanted;
};

static bool search_matches(uint64_t number, const void *context) {
    const struct spec_search *search = context;
    const struct event_spec *spec = &search->shared->evlist.specs.items[number - 1];
    const struct event_spec *wanted = &search->wanted->spec;
    struct perf_event_attr a = comparable_attr(spec);
    struct perf_event_attr b = comparable_attr(wanted);

    return spec->cpu == wanted->cpu &&
           search->shared->group_hashes[number - 1] == search->wanted->group_hash &&
           /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the kernel's struct has no
              padding. */
           memcmp(&a, &b, sizeof(a)) == 0 && strcmp(spec->filter ?: "", wanted->filter ?: "") == 0;
}

size_t shared_counters_find(const struct shared_counters *shared,
                            const struct planned_event *wanted) {
    return table_find(&shared->by_attr_hash, attr_hash(&wanted->spec, wanted->group_hash),
                      search_matches, &(struct spec_search){shared, wanted}) -
           1;
}

int shared_counters_enable(struct shared_counters *shared, const struct leader_list *leaders,
                           bool enable) {
    LOCK_SCOPE(&shared->enable_lock);
    int failure = 0;

    ARRAY_FOREACH (leader, leaders) {
        unsigned *count = &shared->enable_counts[*leader];
        bool changes = enable ? (*count)++ == 0 : --*count == 0;

        /* The rest cost next to nothing, and stay enabled: the ioctl races with forks. */
        if (changes && spec_is_hardware(&shared->evlist.specs.items[*leader]) &&
            (enable || !shared->stays_enabled)) {
            int r = evlist_set_enabled(&shared->evlist, *leader, enable);

            failure = failure ?: r;
        }
    }
    return failure;
}

static int apply_all_points(const struct evlist *evlist, struct counter_value *counts,
                            const struct leader_list *leaders, enum count_sign sign) {
    for (size_t i = 0; i < evlist->points.count; i++) {
        int r = counts_apply(counts + i * evlist->specs.count, evlist, evlist->points.items[i].fds,
                             leaders, sign);

        if (r < 0)
            return r;
    }
    return 0;
}

int shared_counters_apply(struct shared_counters *shared, struct counter_value *counts,
                          const struct leader_list *leaders, enum count_sign sign) {
    pthread_rwlock_rdlock(&shared->fd_lock);

    int r = apply_all_points(&shared->evlist, counts, leaders, sign);

    for (size_t i = 0; shared->closed_counts && i < evlist_fd_count(&shared->evlist); i++)
        counter_value_apply(&counts[i], &shared->closed_counts[i], sign);
    pthread_rwlock_unlock(&shared->fd_lock);
    return r;
}

static int reopen_cpu_locked(struct shared_counters *shared, const struct target *target, int cpu) {
    struct evlist *evlist = &shared->evlist;
    CLEANUP(array_cleanup) struct leader_list leaders = {0};

    for (size_t i = 0; i < evlist->specs.count; i++)
        if (evlist->specs.items[i].cpu == cpu && !evlist->specs.items[i].leader &&
            !evlist->specs.items[i].migrates && array_push(&leaders, i) < 0)
            return -ENOMEM;

    int r = apply_all_points(evlist, shared->closed_counts, &leaders, COUNT_ADD);

    if (r < 0)
        return r;
    r = evlist_reopen_cpu(evlist, target, cpu);
    if (r < 0)
        return r;
    ARRAY_FOREACH (leader, &leaders) {
        r = shared->enable_counts[*leader] ? evlist_set_enabled(evlist, *leader, true) : 0;
        if (r < 0)
            return r;
    }
    return 0;
}

int shared_counters_reopen_cpu(struct shared_counters *shared, const struct count_request *request,
                               int cpu) {
    LOCK_SCOPE(&shared->enable_lock);
    uint64_t hotplug_seq = topology_place(request->topology, cpu).hotplug_seq;

    if (!shared->closed_counts || !hotplug_seq ||
        table_get(&shared->hotplug_seqs, (uint64_t)cpu) == hotplug_seq)
        return 0;
    if (table_put(&shared->hotplug_seqs, (uint64_t)cpu, hotplug_seq) < 0)
        return -ENOMEM;
    shared->reopen_count++;
    pthread_rwlock_wrlock(&shared->fd_lock);

    int r = reopen_cpu_locked(shared, request->target, cpu);

    pthread_rwlock_unlock(&shared->fd_lock);
    return r;
}

void shared_counters_save(struct shared_counters *shared, struct snapshot *out) {
    LOCK_SCOPE(&shared->enable_lock);

    buffer_varint(&out->bytes, shared->id);
    buffer_varint(&out->bytes, shared->shareable);
    buffer_varint(&out->bytes, shared->tree_hash);
    buffer_varint(&out->bytes, shared->reopen_count);
    evlist_save(&shared->evlist, out);
    buffer_append(&out->bytes, shared->group_hashes,
                  shared->evlist.specs.count * sizeof(*shared->group_hashes));
    if (shared->closed_counts)
        buffer_append(&out->bytes, shared->closed_counts,
                      evlist_fd_count(&shared->evlist) * sizeof(*shared->closed_counts));
    buffer_varint(&out->bytes, shared->hotplug_seqs.count);
    TABLE_FOREACH (slot, &shared->hotplug_seqs) {
        buffer_varint(&out->bytes, slot->key);
        buffer_varint(&out->bytes, slot->value);
    }
}

static struct shared_counters *shared_counters_lookup(uint64_t id) {
    LOCK_SCOPE(&registry.lock);

    ARRAY_FOREACH (shared, &registry.list) {
        if ((*shared)->id == id) {
            (*shared)->references++;
            return *shared;
        }
    }
    return NULL;
}

/* A stopped session's snapshot can date from before a CPU came back, and so hold dead events. */
static void swap_fds(struct shared_counters *a, struct shared_counters *b) {
    SWAP(a->evlist, b->evlist);
    SWAP(a->evlist.fd_charge.quota, b->evlist.fd_charge.quota);
    SWAP(a->closed_counts, b->closed_counts);
    SWAP(a->hotplug_seqs, b->hotplug_seqs);
    SWAP(a->reopen_count, b->reopen_count);
}

int shared_counters_restore(struct snapshot_reader *in, const struct count_request *request,
                            struct shared_counters **shared) {
    CLEANUP(shared_counters_unrefp)
    struct shared_counters *made = shared_counters_alloc(request->target);
    struct cursor *bytes = &in->bytes;

    if (!made)
        return -ENOMEM;
    made->id = cursor_varint(bytes);
    made->shareable = cursor_varint(bytes);
    made->tree_hash = cursor_varint(bytes);
    made->reopen_count = cursor_varint(bytes);

    int r = evlist_restore(&made->evlist, in, request->quotas);

    if (r < 0)
        return r;
    if (adopt_evlist(made) < 0)
        return -ENOMEM;
    cursor_copy(bytes, made->group_hashes, made->evlist.specs.count * sizeof(*made->group_hashes));
    if (made->closed_counts)
        cursor_copy(bytes, made->closed_counts,
                    evlist_fd_count(&made->evlist) * sizeof(*made->closed_counts));
    for (uint64_t left = cursor_varint(bytes); left && !bytes->failed; left--) {
        uint64_t cpu = cursor_varint(bytes);

        if (table_put(&made->hotplug_seqs, cpu, cursor_varint(bytes) ?: 1) < 0)
            return -ENOMEM;
    }
    if (bytes->failed)
        return -EBADMSG;

    /* No new session may join these: its own snapshot would not say that they must stay enabled. */
    ARRAY_FOREACH (spec, &made->evlist.specs)
        made->stays_enabled |= in->shares_counters && spec_is_hardware(spec);
    made->shareable &= !made->stays_enabled;

    struct shared_counters *existing = shared_counters_lookup(made->id);

    if (existing && existing->reopen_count < made->reopen_count)
        swap_fds(existing, made);
    if (!existing && shared_counters_register(made) < 0)
        return -ENOMEM;
    *shared = existing ?: TAKE_PTR(made);
    return 0;
}
