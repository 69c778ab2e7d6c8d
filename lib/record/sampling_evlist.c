#include "lib/record/sampling_evlist.h"

#include "lib/base/compat.h"
#include "lib/base/thread.h"
#include "lib/target/attach.h"
#include "lib/target/open_need.h"
#include "lib/target/task_exit_event.h"
#include "lib/target/thread_map.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#define WAKEUP_BYTES_MAX MIB /* so that samples are read while they are still in a cache */

#define SPEC_FOREACH(spec, sampling) ARRAY_FOREACH (spec, &(sampling)->evlist.specs)

static size_t spec_index(const struct sampling_evlist *sampling, const struct event_spec *spec) {
    return (size_t)(spec - sampling->evlist.specs.items);
}

static int32_t spec_role(const struct sampling_evlist *sampling, const struct event_spec *spec) {
    return sampling->roles.items[spec_index(sampling, spec)];
}

static void attr_set_wakeup(struct perf_event_attr *attr, const struct ring_sizes *sizes,
                            bool sideband) {
    attr->watermark = 1;
    attr->wakeup_watermark = sideband ? 1 : (uint32_t)MIN(sizes->samples / 4, WAKEUP_BYTES_MAX);
}

/*
 * An AUX area can only belong to an event of the PMU that writes to it. Such a PMU is exclusive: it
 * takes no second event on a CPU or in a task, so one of the session's own has to own the ring.
 */
static int find_aux_owner(const struct sampling_evlist *sampling, int cpu) {
    SPEC_FOREACH (spec, sampling)
        ARRAY_FOREACH (point, &sampling->evlist.points)
            if (spec_role(sampling, spec) >= 0 && spec->cpu == cpu &&
                point->fds[spec_index(sampling, spec)] >= 0)
                return point->fds[spec_index(sampling, spec)];
    return -1;
}

static int open_ring_owner(const struct ring_sizes *sizes, int cpu, bool sideband) {
    struct perf_event_attr attr = dummy_attr();

    attr.disabled = 1;
    attr.use_clockid = 1;
    attr.clockid = CLOCK_MONOTONIC;
    attr_set_wakeup(&attr, sizes, sideband);
    return event_open(&attr, 0, cpu);
}

static int add_ring(struct sampling_evlist *sampling, struct ring_set *set, int cpu, uint64_t size,
                    const struct quotas *quotas, struct error *error) {
    bool sideband = set == &sampling->sideband;
    int aux_owner = sampling->sizes.aux && !sideband ? find_aux_owner(sampling, cpu) : -1;
    int fd = aux_owner < 0 ? open_ring_owner(&sampling->sizes, cpu, sideband)
                           : fcntl(aux_owner, F_DUPFD_CLOEXEC, 0);

    if (fd < 0)
        return aux_owner < 0 ? open_errno_explain(fd, "dummy", error) : negative_errno();

    int r = ring_set_add(set, fd, cpu, size, quotas, error);

    if (r < 0 || aux_owner < 0)
        return r;
    return ring_add_aux(&set->rings.items[set->rings.count - 1].ring, fd, sampling->sizes.aux,
                        error);
}

static int add_rings(struct sampling_evlist *sampling, const struct quotas *quotas,
                     struct error *error) {
    struct cpus all = {0};
    struct cpus sampled = {0};

    SPEC_FOREACH (spec, sampling)
        cpus_add(spec_role(sampling, spec) == ROLE_SIDEBAND ? &all : &sampled, spec->cpu);
    CPUS_FOREACH (cpu, &all) {
        uint64_t size = cpus_has(&sampled, cpu) ? sampling->sizes.samples : ring_size_for(1);
        int r = add_ring(sampling, &sampling->samples, cpu, size, quotas, error);

        if (r < 0)
            return r;
    }
    CPUS_FOREACH (cpu, &all) {
        int r =
            add_ring(sampling, &sampling->sideband, cpu, sampling->sizes.sideband, quotas, error);

        if (r < 0)
            return r;
    }
    sampling->lost = calloc(cpus_count(&all), sizeof(*sampling->lost));
    return sampling->lost ? 0 : -ENOMEM;
}

/* 1 + the index of a spec's evsel in a cgroup, which is added if need be; 0 if out of memory. */
static uint64_t spec_evsel(struct sampling_evlist *sampling, const struct event_spec *spec,
                           int32_t cgroup) {
    struct id_map *id_map = &sampling->id_map;
    struct evsel evsel = {
        .layout = record_layout_of(&spec->attr),
        .event = (uint32_t)spec_role(sampling, spec),
        .cgroup = cgroup,
        .period = spec->attr.sample_period,
    };

    for (size_t i = id_map->list.count; i-- > 0;)
        if (id_map->list.items[i].event == evsel.event && id_map->list.items[i].cgroup == cgroup)
            return i + 1;
    return array_push(&id_map->list, evsel) < 0 ? 0 : id_map->list.count;
}

static int redirect_fd(struct sampling_evlist *sampling, const struct event_spec *spec,
                       const struct attach_point *point) {
    int fd = point->fds[spec_index(sampling, spec)];
    uint64_t id;

    if (spec_role(sampling, spec) == ROLE_SIDEBAND)
        return fd < 0 ? 0 : ring_set_redirect(&sampling->sideband, fd, spec->cpu);

    uint64_t evsel = spec_evsel(sampling, spec, point->cgroup);

    if (!evsel)
        return -ENOMEM;
    if (fd < 0)
        return 0;

    int r = ring_set_redirect(&sampling->samples, fd, spec->cpu);

    /* The owner cannot be redirected to itself. */
    if (r == -EINVAL && sampling->sizes.aux && fd == find_aux_owner(sampling, spec->cpu))
        r = 0;
    if (r < 0 || !(spec->attr.sample_type & PERF_SAMPLE_IDENTIFIER))
        return r;
    if (ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0)
        return negative_errno();
    return table_put(&sampling->id_map.ids, id, evsel);
}

/*
 * Redirects the events on `cpu`, or on every CPU for -1, to their rings. The dummies come last: the
 * first evsel serves for the records of all, so it has to be a sampled event's.
 */
static int redirect_events(struct sampling_evlist *sampling, int cpu) {
    for (int dummies = 0; dummies <= 1; dummies++)
        SPEC_FOREACH (spec, sampling) {
            if ((spec_role(sampling, spec) < 0) != dummies || (cpu >= 0 && spec->cpu != cpu))
                continue;
            ARRAY_FOREACH (point, &sampling->evlist.points) {
                int r = redirect_fd(sampling, spec, point);

                if (r < 0)
                    return r;
            }
        }
    return 0;
}

/*
 * Some kernels fill in a software event's sample once for all events that get it, so that it can
 * have the id of another session's event. That is harmless if only one of ours could be meant.
 */
static size_t find_fallback_evsel(struct sampling_evlist *sampling) {
    int32_t cgroup = sampling->evlist.points.items[0].cgroup;
    size_t found = 0;

    if (cgroup >= 0 && sampling->evlist.points.count > 1)
        return 0;
    SPEC_FOREACH (spec, sampling) {
        if (spec_role(sampling, spec) < 0 || spec->attr.type != PERF_TYPE_SOFTWARE ||
            spec->attr.config <= PERF_COUNT_SW_TASK_CLOCK)
            continue;

        size_t evsel = spec_evsel(sampling, spec, cgroup);

        if (found && found != evsel)
            return 0;
        found = evsel;
    }
    return found;
}

static int connect_rings(struct sampling_evlist *sampling, const struct quotas *quotas,
                         struct error *error) {
    if (!sampling->evlist.points.count)
        return error_set(error, ERROR_NO_SUCH_PROCESS, "Name a process that is running.",
                         "The target has exited.");

    int r = add_rings(sampling, quotas, error);

    if (r < 0)
        return r;
    r = redirect_events(sampling, -1);
    if (r < 0)
        return error_from_errno(error, r, "connect the events to their rings");
    sampling->id_map.fallback = find_fallback_evsel(sampling);
    SPEC_FOREACH (spec, sampling)
        sampling->has_format_lost |= !!(spec->attr.read_format & PERF_FORMAT_LOST);
    return 0;
}

static void find_need(const struct sampling_plan *plan, const struct sampler_config *config,
                      struct open_need *need) {
    uint64_t cpus = cpus_count(&config->topology->present);
    uint64_t page = ring_size_for(1);
    /* Under a quota that has room for the samples, the sideband ring is shrunk less. */
    uint64_t sideband = MAX(plan->sizes.sideband,
                            MIN(MAX(plan->sizes.samples, plan->sizes.aux) / 8, RING_FOR_SIDEBAND));

    need->known = true;
    need->fds_per_point = plan->specs.count;
    need->fds = 2 * cpus + 1; /* the rings and the store */
    need->ring_bytes =
        cpus * (MAX((plan->sizes.aux ? sideband : plan->sizes.samples) + page, RING_CHARGE_MIN) +
                plan->sizes.aux + MAX(sideband + page, RING_CHARGE_MIN));
}

int sampling_evlist_init(struct sampling_evlist *sampling, const struct sampler_config *config,
                         const char *filter, bool on_exec, struct error *error) {
    CLEANUP(sampling_plan_deinit) struct sampling_plan plan = {0};
    int r = sampling_plan_init(&plan, config, filter, on_exec, error);

    *sampling = (struct sampling_evlist){
        .sizes = plan.sizes, .lock = PTHREAD_MUTEX_INITIALIZER, .enabled = on_exec};
    if (r < 0)
        return r;
    ARRAY_FOREACH (role, &plan.roles)
        if (array_push(&sampling->roles, *role) < 0)
            return -ENOMEM;
    for (size_t i = 0; plan.sizes.aux && i < plan.specs.count; i++)
        if (plan.roles.items[i] >= 0) {
            attr_set_wakeup(&plan.specs.items[i].attr, &plan.sizes, false);
            plan.specs.items[i].attr.aux_watermark = (uint32_t)(plan.sizes.aux / 4);
        }

    struct open_need *need = config->target->need;

    if (need)
        find_need(&plan, config, need);
    if (need && need->refused)
        return -EDQUOT;
    r = evlist_attach(&sampling->evlist, config->target, plan.specs.items, plan.specs.count,
                      config->quotas, config->warnings, error);
    return r < 0 ? r : connect_rings(sampling, config->quotas, error);
}

void sampling_evlist_deinit(struct sampling_evlist *sampling) {
    ring_set_deinit(&sampling->samples);
    ring_set_deinit(&sampling->sideband);
    evlist_deinit(&sampling->evlist);
    array_deinit(&sampling->roles);
    id_map_deinit(&sampling->id_map);
    free(TAKE_PTR(sampling->lost));
}

void sampling_evlist_save(const struct sampling_evlist *sampling, struct snapshot *out) {
    evlist_save(&sampling->evlist, out);
    ARRAY_FOREACH (role, &sampling->roles)
        buffer_varint(&out->bytes, zigzag(*role));
    buffer_varint(&out->bytes, sampling->sizes.samples);
    buffer_varint(&out->bytes, sampling->sizes.sideband);
    buffer_varint(&out->bytes, sampling->sizes.aux);
    buffer_varint(&out->bytes, sampling->sizes.largest_record);
}

/* Every plan has both: rings are made for the sideband's CPUs, and read by a sampled evsel. */
static bool has_samples_and_sideband(const struct sampling_evlist *sampling) {
    bool samples = false, sideband = false;

    ARRAY_FOREACH (role, &sampling->roles) {
        samples |= *role >= 0;
        sideband |= *role == ROLE_SIDEBAND;
    }
    return samples && sideband;
}

int sampling_evlist_restore(struct sampling_evlist *sampling, struct snapshot_reader *in,
                            const struct quotas *quotas) {
    *sampling = (struct sampling_evlist){.lock = PTHREAD_MUTEX_INITIALIZER};

    int r = evlist_restore(&sampling->evlist, in, quotas);

    if (r < 0)
        return r;
    while (sampling->roles.count < sampling->evlist.specs.count)
        if (array_push(&sampling->roles, (int32_t)unzigzag(cursor_varint(&in->bytes))) < 0)
            return -ENOMEM;
    sampling->sizes.samples = cursor_varint(&in->bytes);
    sampling->sizes.sideband = cursor_varint(&in->bytes);
    sampling->sizes.aux = cursor_varint(&in->bytes);
    sampling->sizes.largest_record = cursor_varint(&in->bytes);
    SPEC_FOREACH (spec, sampling)
        in->bytes.failed |= spec->cpu < 0;
    if (in->bytes.failed || !has_samples_and_sideband(sampling))
        return -EBADMSG;
    r = connect_rings(sampling, quotas, NULL);
    if (r < 0)
        return r;
    for (size_t ring = 0; ring < sampling->samples.rings.count; ring++)
        sampling_evlist_take_lost(sampling, ring);
    return 0;
}

/* Tries them all, and returns the first failure. */
static int enable_specs(struct sampling_evlist *sampling, bool dummies, bool enable) {
    int failure = 0;

    /* Backwards, so that a group is complete when its leader starts. */
    for (size_t i = sampling->roles.count; i-- > 0;)
        if ((sampling->roles.items[i] < 0) == dummies) {
            int r = evlist_set_enabled(&sampling->evlist, i, enable);

            failure = failure < 0 ? failure : r;
        }
    return failure;
}

int sampling_evlist_enable_events(struct sampling_evlist *sampling, bool enable) {
    LOCK_SCOPE(&sampling->lock);

    sampling->enabled = enable;
    return enable_specs(sampling, false, enable);
}

int sampling_evlist_enable_dummies(struct sampling_evlist *sampling, bool enable) {
    return enable_specs(sampling, true, enable);
}

int sampling_evlist_reopen_cpu(struct sampling_evlist *sampling, const struct target *target,
                               int cpu) {
    int opened = evlist_reopen_cpu(&sampling->evlist, target, cpu);
    int redirected = redirect_events(sampling, cpu);

    for (size_t ring = 0; ring < sampling->samples.rings.count; ring++)
        if (sampling->samples.rings.items[ring].cpu == cpu)
            sampling->lost[ring] = (struct lost_counts){0};
    return opened < 0 ? opened : redirected;
}

bool sampling_evlist_has_event(const struct sampling_evlist *sampling, size_t event) {
    ARRAY_FOREACH (role, &sampling->roles)
        if (*role == (int32_t)event)
            return true;
    return false;
}

uint32_t sampling_evlist_find_timed(const struct sampling_evlist *sampling,
                                    const struct sampler_config *config) {
    for (uint32_t i = 0; !config->options->spe && i < config->events->events.count; i++)
        if (event_is_timed(&config->events->events.items[i]) &&
            sampling_evlist_has_event(sampling, i))
            return i;
    return NO_TIMED_EVENT;
}

static struct event_reading read_event(int fd, uint64_t format) {
    bool has_time = format & PERF_FORMAT_TOTAL_TIME_RUNNING, has_lost = format & PERF_FORMAT_LOST;
    size_t size = (1U + has_time + has_lost) * sizeof(uint64_t);
    uint64_t values[3];

    if (fd < 0 || read(fd, values, size) != (ssize_t)size)
        return (struct event_reading){0};
    return (struct event_reading){values[0], has_time ? values[1] : 0,
                                  has_lost ? values[1 + has_time] : 0};
}

struct event_reading sampling_evlist_read(const struct evlist *evlist, size_t spec) {
    struct event_reading sum = {0};

    ARRAY_FOREACH (point, &evlist->points) {
        struct event_reading one =
            read_event(point->fds[spec], evlist->specs.items[spec].attr.read_format);

        sum.count += one.count;
        sum.running_ns += one.running_ns;
        sum.lost += one.lost;
    }
    return sum;
}

/* Whether the thread lives, and neither it nor a child has run with its events enabled. */
static bool point_awaits_exec(const struct sampling_evlist *sampling,
                              const struct attach_point *point) {
    SPEC_FOREACH (spec, sampling) {
        int fd = point->fds[spec_index(sampling, spec)];

        if (spec_role(sampling, spec) == ROLE_SIDEBAND &&
            (!spec->attr.read_format || event_has_pollhup(fd) ||
             read_event(fd, spec->attr.read_format).running_ns))
            return false;
    }
    return true;
}

static void reopen_point(struct sampling_evlist *sampling, const struct target *target,
                         size_t index) {
    struct evlist *evlist = &sampling->evlist;
    size_t last = evlist->points.count;

    if (evlist_add_point(evlist, target, evlist->points.items[index], NULL) < 0)
        return;

    /* If the old events are still there, the tid has not passed to another task. */
    bool same_task = point_awaits_exec(sampling, &evlist->points.items[index]);
    int r = 0;

    SPEC_FOREACH (spec, sampling)
        r = r < 0 ? r : redirect_fd(sampling, spec, &evlist->points.items[last]);
    evlist_drop_point(evlist, same_task && r >= 0 ? index : last);
}

/* Closing an event takes it from the tasks that have inherited it. */
static bool may_have_children(const struct sampling_evlist *sampling, const struct target *target) {
    CLEANUP(thread_map_deinit) struct thread_map thread_map = {0};
    struct target whole_tree = *target;

    whole_tree.awaits_exec = false;
    return thread_map_take(&thread_map, &whole_tree) < 0 ||
           thread_map.threads.count > sampling->evlist.points.count;
}

void sampling_evlist_cancel_on_exec(struct sampling_evlist *sampling, const struct target *target) {
    /* An exclusive PMU takes no new event beside the old, so its records are just discarded. */
    if (!sampling->evlist.specs.items[0].attr.enable_on_exec || sampling->sizes.aux)
        return;
    SPEC_FOREACH (spec, sampling)
        spec->attr.enable_on_exec = 0;

    bool checked = false;

    for (size_t i = sampling->evlist.points.count; i-- > 0;) {
        if (!point_awaits_exec(sampling, &sampling->evlist.points.items[i]))
            continue;
        if (!checked && may_have_children(sampling, target))
            return;
        checked = true;
        reopen_point(sampling, target, i);
    }
}

void sampling_evlist_discard(struct sampling_evlist *sampling) {
    ARRAY_FOREACH (ring, &sampling->sideband.rings)
        ring_release(&ring->ring, ring_head(&ring->ring));
    for (size_t i = 0; i < sampling->samples.rings.count; i++) {
        struct ring *ring = &sampling->samples.rings.items[i].ring;

        if (ring_head(ring) == ring->tail)
            continue;
        ring_release(ring, ring_head(ring));
        if (ring->aux)
            ring_aux_release(ring, __atomic_load_n(&ring->page->aux_head, __ATOMIC_ACQUIRE));
        sampling_evlist_take_lost(sampling, i);
    }
}

struct lost_counts sampling_evlist_take_lost(struct sampling_evlist *sampling, size_t ring) {
    struct lost_counts *seen = &sampling->lost[ring];
    struct lost_counts before = *seen;
    struct lost_counts now = {0};

    SPEC_FOREACH (spec, sampling)
        if (spec->cpu == sampling->samples.rings.items[ring].cpu &&
            spec->attr.read_format & PERF_FORMAT_LOST)
            *(spec_role(sampling, spec) >= 0 ? &now.samples : &now.switches) +=
                sampling_evlist_read(&sampling->evlist, spec_index(sampling, spec)).lost;
    *seen =
        (struct lost_counts){MAX(now.samples, before.samples), MAX(now.switches, before.switches)};
    return (struct lost_counts){seen->samples - before.samples, seen->switches - before.switches};
}

void sampling_evlist_restart_cpu(struct sampling_evlist *sampling, int cpu) {
    LOCK_SCOPE(&sampling->lock);

    SPEC_FOREACH (spec, sampling)
        if (sampling->enabled && spec_role(sampling, spec) >= 0 && spec->cpu == cpu &&
            evlist_set_enabled(&sampling->evlist, spec_index(sampling, spec), false) >= 0 &&
            evlist_set_enabled(&sampling->evlist, spec_index(sampling, spec), true) < 0)
            return;
}
