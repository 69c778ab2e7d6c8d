#include "lib/stat/bank.h"

#include "lib/base/thread.h"
#include "lib/target/attach_point.h"
#include "lib/target/process_tree_hash.h"

/* Who may see what a bank counts. */
struct audience {
    bool everyone; /* who may ask for the target at all */
    bool any_process;
    uint64_t identity[7];
};

struct bank {
    uint64_t id;
    unsigned references; /* under the registry's lock */
    bool shareable;
    struct audience audience;
    struct target target; /* only what target_same compares */
    uint64_t pedigree;
    uint64_t *kinships;       /* by probe */
    struct table by_likeness; /* to a probe's index, plus 1 */

    pthread_mutex_t demand_lock;
    unsigned *demands; /* by probe */

    pthread_rwlock_t fd_lock; /* written only to reopen a CPU */
    struct evlist evlist;
    struct reading *carried;   /* by site and probe: what closed counters had reached; or NULL */
    struct table incarnations; /* by CPU */
    uint64_t revivals;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t claim_ended;
    struct bank_list banks;
    struct claim *claims;
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER, .claim_ended = PTHREAD_COND_INITIALIZER};

DEFINE_CLEANUP(struct bank, bank_unref)

static struct audience audience_of(const struct target *target) {
    const struct client_creds *who = target->creds;

    if (target->kind != TARGET_TASKS || (target->any_process && !who->confined))
        return (struct audience){.everyone = true};
    return (struct audience){
        .any_process = target->any_process,
        .identity = {who->uid, who->gid, who->capabilities, who->pid_namespace.device,
                     who->pid_namespace.inode, who->user_namespace.device,
                     who->user_namespace.inode},
    };
}

static bool audience_equal(struct audience a, struct audience b) {
    return a.everyone == b.everyone && a.any_process == b.any_process &&
           memcmp(a.identity, b.identity, sizeof(a.identity)) == 0;
}

static bool is_claimed(const struct target *target) {
    for (const struct claim *claim = registry.claims; claim; claim = claim->next)
        if (target_same(claim->target, target) &&
            audience_equal(audience_of(claim->target), audience_of(target)))
            return true;
    return false;
}

void claim_init(struct claim *claim, const struct target *target) {
    LOCK_SCOPE(&registry.lock);

    while (is_claimed(target))
        pthread_cond_wait(&registry.claim_ended, &registry.lock);
    *claim = (struct claim){target, registry.claims};
    registry.claims = claim;
}

void claim_deinit(struct claim *claim) {
    LOCK_SCOPE(&registry.lock);
    struct claim **link = &registry.claims;

    while (*link != claim)
        link = &(*link)->next;
    *link = claim->next;
    pthread_cond_broadcast(&registry.claim_ended);
}

static int banks_matching(const struct target *target, struct bank_list *banks) {
    LOCK_SCOPE(&registry.lock);
    struct audience audience = audience_of(target);

    ARRAY_FOREACH (bank, &registry.banks) {
        if (!(*bank)->shareable || !target_same(&(*bank)->target, target) ||
            !audience_equal((*bank)->audience, audience))
            continue;
        if (array_push(banks, *bank) < 0)
            return -ENOMEM;
        (*bank)->references++;
    }
    return 0;
}

int banks_offered(const struct count_request *request, struct bank_list *banks) {
    const struct target *target = request->target;
    uint64_t pedigree = 0;
    int r = target->awaits_exec ? 0 : banks_matching(target, banks);
    bool known =
        !banks->count || target->kind != TARGET_TASKS || process_tree_hash(&pedigree, target);

    for (size_t i = banks->count; r == 0 && i-- > 0;) {
        struct bank *bank = banks->items[i];

        if (!known || bank->pedigree != pedigree) {
            array_swap_remove(banks, i);
            bank_unref(bank);
            continue;
        }
        CPUS_FOREACH (cpu, &request->topology->online)
            if (r == 0)
                r = bank_revive_cpu(bank, target, cpu,
                                    topology_place(request->topology, cpu).hotplug_seq);
    }
    return r;
}

void bank_list_deinit(struct bank_list *banks) {
    ARRAY_FOREACH (bank, banks)
        bank_unref(*bank);
    array_deinit(banks);
}

static struct bank *bank_alloc(const struct target *target) {
    CLEANUP(bank_unrefp) struct bank *bank = malloc(sizeof(*bank));

    if (!bank)
        return NULL;
    *bank = (struct bank){
        .references = 1,
        .audience = audience_of(target),
        .target.kind = target->kind,
        .demand_lock = PTHREAD_MUTEX_INITIALIZER,
        .fd_lock = PTHREAD_RWLOCK_INITIALIZER,
    };
    ARRAY_FOREACH (task, &target->tasks)
        if (array_push(&bank->target.tasks, *task) < 0)
            return NULL;
    ARRAY_FOREACH (cgroup, &target->cgroups)
        if (array_push(&bank->target.cgroups,
                       (struct target_cgroup){.fd = -1, .inode = cgroup->inode}) < 0)
            return NULL;
    return TAKE_PTR(bank);
}

static size_t bank_cells(const struct bank *bank) {
    return bank->evlist.points.count * bank->evlist.specs.count;
}

/* Makes the arrays that go with the attachment. */
static int bank_furnish(struct bank *bank) {
    charge_deinit(&bank->evlist.fd_charge);
    bank->evlist.fd_charge.quota = NULL;
    bank->kinships = calloc(bank->evlist.specs.count + 1, sizeof(*bank->kinships));
    bank->demands = calloc(bank->evlist.specs.count + 1, sizeof(*bank->demands));
    if (bank->target.kind != TARGET_TASKS &&
        !(bank->carried = calloc(bank_cells(bank) + 1, sizeof(*bank->carried))))
        return -ENOMEM;
    return bank->kinships && bank->demands ? 0 : -ENOMEM;
}

static struct perf_event_attr attr_essence(const struct event_spec *spec) {
    struct perf_event_attr attr = spec->attr;

    attr.size = 0;
    attr.disabled = 0;
    return attr;
}

static uint64_t likeness(const struct event_spec *spec, uint64_t kinship) {
    struct perf_event_attr attr = attr_essence(spec);

    return hash_bytes(kinship + ((uint64_t)spec->cpu << 32), &attr, sizeof(attr));
}

static int bank_register(struct bank *bank) {
    for (size_t i = 0; i < bank->evlist.specs.count; i++)
        if (table_add(&bank->by_likeness, likeness(&bank->evlist.specs.items[i], bank->kinships[i]),
                      i + 1) < 0)
            return -ENOMEM;

    LOCK_SCOPE(&registry.lock);

    return array_push(&registry.banks, bank);
}

int bank_new(const struct count_request *request, const struct planned *list, size_t count,
             struct bank **bank, struct error *error) {
    const struct target *target = request->target;
    CLEANUP(bank_unrefp) struct bank *made = bank_alloc(target);
    CLEANUP(freep) struct event_spec *specs = calloc(count, sizeof(*specs));

    if (!made || !specs)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        specs[i] = list[i].spec;
        specs[i].attr.disabled =
            !specs[i].leader && (target->awaits_exec || spec_is_scarce(&specs[i]));
        specs[i].attr.enable_on_exec = !specs[i].leader && target->awaits_exec;
    }
    made->id = random_u64();
    made->shareable = target->kind != TARGET_TASKS ||
                      (!target->awaits_exec && process_tree_hash(&made->pedigree, target));

    int r =
        evlist_init(&made->evlist, target, specs, count, request->quotas, request->warnings, error);

    r = r ?: bank_furnish(made);

    if (r < 0)
        return r;
    made->shareable &= made->evlist.attach_complete && !made->evlist.has_left_out;
    for (size_t i = 0; i < count; i++) {
        made->kinships[i] = list[i].kinship;
        made->demands[i] = target->awaits_exec;
    }
    CPUS_FOREACH (cpu, &request->topology->online)
        if (made->carried && table_put(&made->incarnations, (uint64_t)cpu,
                                       topology_place(request->topology, cpu).hotplug_seq ?: 1) < 0)
            return -ENOMEM;
    r = bank_register(made);
    if (r == 0)
        *bank = TAKE_PTR(made);
    return r;
}

struct bank *bank_ref(struct bank *bank) {
    LOCK_SCOPE(&registry.lock);

    bank->references++;
    return bank;
}

static bool bank_drop_reference(struct bank *bank) {
    LOCK_SCOPE(&registry.lock);

    if (--bank->references)
        return false;
    for (size_t i = registry.banks.count; i-- > 0;)
        if (registry.banks.items[i] == bank)
            array_swap_remove(&registry.banks, i);
    if (!registry.banks.count)
        array_deinit(&registry.banks);
    return true;
}

void bank_unref(struct bank *bank) {
    if (!bank || !bank_drop_reference(bank))
        return;
    evlist_deinit(&bank->evlist);
    target_deinit(&bank->target);
    table_deinit(&bank->by_likeness);
    table_deinit(&bank->incarnations);
    free(bank->kinships);
    free(bank->demands);
    free(bank->carried);
    free(bank);
}

const struct evlist *bank_evlist(const struct bank *bank) {
    return &bank->evlist;
}

struct search {
    const struct bank *bank;
    const struct planned *wanted;
};

static bool search_matches(uint64_t number, const void *context) {
    const struct search *search = context;
    const struct event_spec *spec = &search->bank->evlist.specs.items[number - 1];
    const struct event_spec *wanted = &search->wanted->spec;
    struct perf_event_attr a = attr_essence(spec);
    struct perf_event_attr b = attr_essence(wanted);

    return spec->cpu == wanted->cpu &&
           search->bank->kinships[number - 1] == search->wanted->kinship &&
           /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the kernel's struct has no
              padding. */
           memcmp(&a, &b, sizeof(a)) == 0 && strcmp(spec->filter ?: "", wanted->filter ?: "") == 0;
}

size_t bank_find(const struct bank *bank, const struct planned *wanted) {
    return table_find(&bank->by_likeness, likeness(&wanted->spec, wanted->kinship), search_matches,
                      &(struct search){bank, wanted}) -
           1;
}

int bank_demand(struct bank *bank, const size_t *leaders, size_t count, bool needed) {
    LOCK_SCOPE(&bank->demand_lock);
    int failure = 0;

    for (size_t i = 0; i < count; i++) {
        unsigned *demand = &bank->demands[leaders[i]];
        bool changes = needed ? (*demand)++ == 0 : --*demand == 0;

        /* The rest cost next to nothing, and are left on: switching races with forks. */
        if (changes && spec_is_scarce(&bank->evlist.specs.items[leaders[i]])) {
            int r = evlist_switch(&bank->evlist, leaders[i], needed);

            failure = failure ?: r;
        }
    }
    return failure;
}

int bank_apply(struct bank *bank, struct reading *sheets, const size_t *leaders, size_t count,
               enum edge edge) {
    const struct evlist *evlist = &bank->evlist;
    int r = 0;

    pthread_rwlock_rdlock(&bank->fd_lock);
    for (size_t i = 0; i < evlist->points.count && r == 0; i++)
        r = sheet_apply(sheets + i * evlist->specs.count, evlist, evlist->points.items[i].fds,
                        leaders, count, edge);
    for (size_t i = 0; bank->carried && i < bank_cells(bank); i++)
        reading_apply(&sheets[i], &bank->carried[i], edge);
    pthread_rwlock_unlock(&bank->fd_lock);
    return r;
}

static int bank_reopen_cpu(struct bank *bank, const struct target *target, int cpu) {
    struct evlist *evlist = &bank->evlist;
    CLEANUP(array_cleanup) ARRAY(size_t) leaders = {0};
    int r = 0;

    for (size_t i = 0; i < evlist->specs.count && r == 0; i++)
        if (evlist->specs.items[i].cpu == cpu && !evlist->specs.items[i].leader &&
            !evlist->specs.items[i].migrates)
            r = array_push(&leaders, i);
    for (size_t i = 0; i < evlist->points.count && r == 0; i++)
        r = sheet_apply(bank->carried + i * evlist->specs.count, evlist,
                        evlist->points.items[i].fds, leaders.items, leaders.count, EDGE_END);
    r = r ?: evlist_reopen_cpu(evlist, target, cpu);
    ARRAY_FOREACH (leader, &leaders)
        if (bank->demands[*leader])
            r = r ?: evlist_switch(evlist, *leader, true);
    return r;
}

int bank_revive_cpu(struct bank *bank, const struct target *target, int cpu, uint64_t hotplug_seq) {
    LOCK_SCOPE(&bank->demand_lock);

    if (!bank->carried || !hotplug_seq ||
        table_get(&bank->incarnations, (uint64_t)cpu) == hotplug_seq)
        return 0;
    pthread_rwlock_wrlock(&bank->fd_lock);
    bank->revivals++;

    int r = table_put(&bank->incarnations, (uint64_t)cpu, hotplug_seq);

    r = r ?: bank_reopen_cpu(bank, target, cpu);

    pthread_rwlock_unlock(&bank->fd_lock);
    return r;
}

void bank_save(struct bank *bank, struct snapshot *out) {
    LOCK_SCOPE(&bank->demand_lock);

    buffer_varint(&out->bytes, bank->id);
    buffer_varint(&out->bytes, bank->shareable);
    buffer_varint(&out->bytes, bank->pedigree);
    buffer_varint(&out->bytes, bank->revivals);
    evlist_save(&bank->evlist, out);
    buffer_append(&out->bytes, bank->kinships, bank->evlist.specs.count * sizeof(*bank->kinships));
    if (bank->carried)
        buffer_append(&out->bytes, bank->carried, bank_cells(bank) * sizeof(*bank->carried));
    buffer_varint(&out->bytes, bank->incarnations.count);
    TABLE_FOREACH (slot, &bank->incarnations) {
        buffer_varint(&out->bytes, slot->key);
        buffer_varint(&out->bytes, slot->value);
    }
}

static struct bank *bank_lookup(uint64_t id) {
    LOCK_SCOPE(&registry.lock);

    ARRAY_FOREACH (bank, &registry.banks) {
        if ((*bank)->id == id) {
            (*bank)->references++;
            return *bank;
        }
    }
    return NULL;
}

/* A stopped session's snapshot can date from before a CPU's return, and then holds dead counters.
 */
static void bank_swap_counters(struct bank *a, struct bank *b) {
    SWAP(a->evlist, b->evlist);
    SWAP(a->carried, b->carried);
    SWAP(a->incarnations, b->incarnations);
    SWAP(a->revivals, b->revivals);
}

int bank_restore(struct snapshot_reader *in, const struct target *target, struct bank **bank) {
    CLEANUP(bank_unrefp) struct bank *made = bank_alloc(target);
    struct cursor *bytes = &in->bytes;

    if (!made)
        return -ENOMEM;
    made->id = cursor_varint(bytes);
    made->shareable = cursor_varint(bytes);
    made->pedigree = cursor_varint(bytes);
    made->revivals = cursor_varint(bytes);

    int r = evlist_restore(&made->evlist, in, &(struct quotas){0}) ?: bank_furnish(made);

    if (r < 0)
        return r;
    cursor_copy(bytes, made->kinships, made->evlist.specs.count * sizeof(*made->kinships));
    if (made->carried)
        cursor_copy(bytes, made->carried, bank_cells(made) * sizeof(*made->carried));
    for (uint64_t left = cursor_varint(bytes); left && r == 0 && !bytes->failed; left--) {
        uint64_t cpu = cursor_varint(bytes);

        r = table_put(&made->incarnations, cpu, cursor_varint(bytes) ?: 1);
    }
    if (r < 0 || bytes->failed)
        return r ?: -EBADMSG;

    struct bank *twin = bank_lookup(made->id);

    if (twin && twin->revivals < made->revivals)
        bank_swap_counters(twin, made);
    r = twin ? 0 : bank_register(made);
    if (r == 0)
        *bank = twin ?: TAKE_PTR(made);
    return r;
}
