#include "lib/record/sampling_evlist.h"

#include "lib/base/thread.h"
#include "lib/target/attach_point.h"

#include <sys/ioctl.h>

#define WAKEUP_BYTES_MAX MIB          /* so that samples are read while they are still in a cache */
#define SIDEBAND_RECORD_MAX (5 * KIB) /* an MMAP2 with the longest path */

#define SPEC_FOREACH(index, source) \
    for (size_t index = 0; (index) < (source)->roles.count; (index)++)

static const struct event_spec *source_spec(const struct source *source, size_t index) {
    return &source->evlist.specs.items[index];
}

/* An AUX area can only belong to an event of the PMU that writes to it. */
static struct perf_event_attr source_owner_attr(const struct source *source, int cpu,
                                                bool sideband) {
    struct perf_event_attr attr = dummy_attr();

    SPEC_FOREACH(i, source)
    if (source->sizes.aux && !sideband && source->roles.items[i] >= 0 &&
        source_spec(source, i)->cpu == cpu) {
        attr = source_spec(source, i)->attr;
        attr.size = sizeof(attr);
        attr.inherit = attr.enable_on_exec = 0;
        attr.aux_watermark = (uint32_t)(source->sizes.aux / 4);
    }
    attr.disabled = 1;
    attr.use_clockid = 1;
    attr.clockid = CLOCK_MONOTONIC;
    attr.watermark = 1;
    attr.wakeup_watermark =
        sideband ? 1 : (uint32_t)MIN(source->sizes.samples / 4, WAKEUP_BYTES_MAX);
    return attr;
}

static int source_add_reader(struct source *source, int cpu, bool sideband, uint64_t size,
                             const struct quotas *quotas, struct error *error) {
    struct perf_event_attr attr = source_owner_attr(source, cpu, sideband);

    if (array_reserve(&source->readers, 1) < 0 || array_reserve(&source->outlets, 1) < 0)
        return -ENOMEM;

    int r = charge_add(&source->fd_charge, 1, error);
    int fd = r < 0 ? r : event_open(&attr, 0, cpu);

    if (fd < 0)
        return r < 0 ? r : open_errno_explain(fd, "dummy", error);

    struct ring_reader *reader = &source->readers.items[source->readers.count++];

    source->outlets.items[source->outlets.count++] = (struct outlet){.fd = fd};
    *reader = (struct ring_reader){
        .cpu = cpu,
        .largest_record = sideband ? SIDEBAND_RECORD_MAX : (uint32_t)source->sizes.largest_record,
    };
    r = ring_init(&reader->ring, fd, size, quotas->ring_bytes, error);
    if (r >= 0 && attr.aux_watermark)
        r = ring_add_aux(&reader->ring, fd, source->sizes.aux, error);
    return r;
}

static int source_add_lanes(struct source *source, const struct quotas *quotas,
                            struct error *error) {
    struct cpus all = {0};
    struct cpus written = {0};
    int r = 0;

    SPEC_FOREACH(i, source)
    cpus_add(source->roles.items[i] == ROLE_SIDEBAND ? &all : &written,
             source_spec(source, i)->cpu);
    source->cpu_count = cpus_count(&all);
    CPUS_FOREACH (cpu, &all)
        if (r >= 0)
            r = source_add_reader(
                source, cpu, false,
                cpus_has(&written, cpu) ? source->sizes.samples : ring_size_for(1), quotas, error);
    CPUS_FOREACH (cpu, &all)
        if (r >= 0)
            r = source_add_reader(source, cpu, true, source->sizes.sideband, quotas, error);
    return r;
}

/* The number of the stream that a probe writes at a site, which is added if need be; or 0. */
static uint64_t sampling_evlist_evsel(struct source *source, size_t index, int32_t cgroup) {
    const struct perf_event_attr *attr = &source_spec(source, index)->attr;
    struct id_map *id_map = &source->id_map;
    struct evsel evsel = {
        .layout = record_layout_of(attr),
        .event = (uint32_t)source->roles.items[index],
        .cgroup = cgroup,
        .period = attr->sample_period,
    };

    for (size_t i = id_map->list.count; i-- > 0;)
        if (id_map->list.items[i].event == evsel.event && id_map->list.items[i].cgroup == cgroup)
            return i + 1;
    return array_push(&id_map->list, evsel) < 0 ? 0 : id_map->list.count;
}

static int source_join(struct source *source, const struct attach_point *point, size_t index,
                       size_t reader) {
    bool sideband = source->roles.items[index] == ROLE_SIDEBAND;
    int fd = point->fds[index];
    uint64_t evsel = sideband ? 1 : sampling_evlist_evsel(source, index, point->cgroup);
    uint64_t id;

    if (!evsel)
        return -ENOMEM;
    if (fd < 0)
        return 0;
    if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT,
              source->outlets.items[sideband ? source->cpu_count + reader : reader].fd) < 0)
        return negative_errno();
    if (sideband || !(source_spec(source, index)->attr.sample_type & PERF_SAMPLE_IDENTIFIER))
        return 0;
    if (ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0)
        return negative_errno();
    return table_put(&source->id_map.ids, id, evsel);
}

/* Joins the probes on `cpu`, or on every CPU for -1: the events, or else the dummies. */
static int source_join_specs(struct source *source, int cpu, bool events) {
    size_t reader = 0;
    int r = 0;

    SPEC_FOREACH(i, source) {
        while (source->readers.items[reader].cpu != source_spec(source, i)->cpu)
            reader = (reader + 1) % source->cpu_count;
        if ((source->roles.items[i] >= 0) != events ||
            (cpu >= 0 && source_spec(source, i)->cpu != cpu))
            continue;
        ARRAY_FOREACH (point, &source->evlist.points)
            if (r >= 0)
                r = source_join(source, point, i, reader);
    }
    return r;
}

/*
 * Some kernels fill in a software event's sample once for all who listen to it, so that it can
 * bear the id of another session's event. That is harmless if only one of ours could be meant.
 */
static void sampling_evlist_set_fallback(struct source *source) {
    size_t evsel = 0;

    if (source->evlist.points.items[0].cgroup >= 0 && source->evlist.points.count > 1)
        return;
    SPEC_FOREACH(i, source) {
        const struct perf_event_attr *attr = &source_spec(source, i)->attr;

        if (source->roles.items[i] < 0 || attr->type != PERF_TYPE_SOFTWARE ||
            attr->config <= PERF_COUNT_SW_TASK_CLOCK)
            continue;

        size_t own = sampling_evlist_evsel(source, i, source->evlist.points.items[0].cgroup);

        if (evsel && evsel != own)
            return;
        evsel = own;
    }
    source->id_map.fallback = evsel;
}

static int source_connect(struct source *source, const struct quotas *quotas, struct error *error) {
    if (!source->evlist.points.count)
        return error_set(error, ERROR_NO_SUCH_PROCESS, "Name a process that is running.",
                         "The target has exited.");

    int r = source_add_lanes(source, quotas, error);

    if (r < 0)
        return r;
    /* The first stream serves for the records of all, so it has to be an event's. */
    r = source_join_specs(source, -1, true);
    if (r >= 0)
        r = source_join_specs(source, -1, false);
    if (r < 0)
        return error_from_errno(error, r, "connect the events to their rings");
    sampling_evlist_set_fallback(source);
    SPEC_FOREACH(i, source)
    source->counts_losses |= source_spec(source, i)->attr.read_format != 0;
    return 0;
}

static void source_begin(struct source *source, const struct quotas *quotas) {
    *source = (struct source){.fd_charge.quota = quotas->fds, .lock = PTHREAD_MUTEX_INITIALIZER};
}

int source_init(struct source *source, const struct plan *plan, const struct target *target,
                const struct quotas *quotas, struct warnings *warnings, struct error *error) {
    source_begin(source, quotas);
    source->sizes = plan->sizes;
    ARRAY_FOREACH (role, &plan->roles)
        if (array_push(&source->roles, *role) < 0)
            return -ENOMEM;
    source->sampling = plan->specs.items[0].attr.enable_on_exec;

    int r = evlist_init(&source->evlist, target, plan->specs.items, plan->specs.count, quotas,
                        warnings, error);

    return r < 0 ? r : source_connect(source, quotas, error);
}

void source_deinit(struct source *source) {
    ARRAY_FOREACH (reader, &source->readers)
        ring_reader_deinit(reader);
    ARRAY_FOREACH (outlet, &source->outlets)
        closep(&outlet->fd);
    evlist_deinit(&source->evlist);
    array_deinit(&source->readers);
    array_deinit(&source->outlets);
    array_deinit(&source->roles);
    id_map_deinit(&source->id_map);
    charge_deinit(&source->fd_charge);
}

void source_save(const struct source *source, struct snapshot *out) {
    evlist_save(&source->evlist, out);
    ARRAY_FOREACH (role, &source->roles)
        buffer_varint(&out->bytes, zigzag(*role));
    buffer_varint(&out->bytes, source->sizes.samples);
    buffer_varint(&out->bytes, source->sizes.sideband);
    buffer_varint(&out->bytes, source->sizes.aux);
    buffer_varint(&out->bytes, source->sizes.largest_record);
}

int source_restore(struct source *source, struct snapshot_reader *in, const struct quotas *quotas) {
    source_begin(source, quotas);

    int r = evlist_restore(&source->evlist, in, quotas);

    while (r >= 0 && source->roles.count < source->evlist.specs.count)
        r = array_push(&source->roles, (int32_t)unzigzag(cursor_varint(&in->bytes)));
    source->sizes.samples = cursor_varint(&in->bytes);
    source->sizes.sideband = cursor_varint(&in->bytes);
    source->sizes.aux = cursor_varint(&in->bytes);
    source->sizes.largest_record = cursor_varint(&in->bytes);
    if (r >= 0)
        r = in->bytes.failed ? -EBADMSG : source_connect(source, quotas, NULL);
    for (size_t reader = 0; r >= 0 && reader < source->cpu_count; reader++)
        source_take_losses(source, reader);
    return r;
}

static int source_switch(struct source *source, bool events, bool enable) {
    int failure = 0;

    /* Backwards, so that a group is complete when its leader starts. */
    for (size_t i = source->roles.count; i-- > 0;)
        if ((source->roles.items[i] >= 0) == events) {
            int r = evlist_switch(&source->evlist, i, enable);

            failure = failure ?: r;
        }
    return failure;
}

int source_switch_events(struct source *source, bool enable) {
    LOCK_SCOPE(&source->lock);

    source->sampling = enable;
    return source_switch(source, true, enable);
}

int source_switch_dummies(struct source *source, bool enable) {
    return source_switch(source, false, enable);
}

int source_reopen_cpu(struct source *source, const struct target *target, int cpu) {
    int opened = evlist_reopen_cpu(&source->evlist, target, cpu);
    int r = source_join_specs(source, cpu, true);

    if (r >= 0)
        r = source_join_specs(source, cpu, false);
    for (size_t reader = 0; reader < source->cpu_count; reader++)
        if (source->readers.items[reader].cpu == cpu)
            source->outlets.items[reader].seen = (struct losses){0};
    return opened < 0 ? opened : r;
}

bool source_has_event(const struct source *source, size_t event) {
    SPEC_FOREACH(i, source)
    if (source->roles.items[i] == (int32_t)event)
        return true;
    return false;
}

static uint64_t source_read_lost(const struct source *source, size_t index) {
    uint64_t sum = 0;

    ARRAY_FOREACH (point, &source->evlist.points) {
        struct {
            uint64_t count, lost;
        } reading;

        if (point->fds[index] >= 0 &&
            read(point->fds[index], &reading, sizeof(reading)) == sizeof(reading))
            sum += reading.lost;
    }
    return sum;
}

struct losses source_take_losses(struct source *source, size_t reader) {
    struct losses *seen = &source->outlets.items[reader].seen;
    struct losses before = *seen;
    struct losses now = {0};

    SPEC_FOREACH(i, source) {
        const struct event_spec *spec = source_spec(source, i);

        if (spec->cpu == source->readers.items[reader].cpu && spec->attr.read_format)
            *(source->roles.items[i] >= 0 ? &now.samples : &now.switches) +=
                source_read_lost(source, i);
    }
    *seen = (struct losses){MAX(now.samples, before.samples), MAX(now.switches, before.switches)};
    return (struct losses){seen->samples - before.samples, seen->switches - before.switches};
}

void source_revive(struct source *source, int cpu) {
    LOCK_SCOPE(&source->lock);

    SPEC_FOREACH(i, source)
    if (source->sampling && source->roles.items[i] >= 0 && source_spec(source, i)->cpu == cpu &&
        evlist_switch(&source->evlist, i, false) >= 0 &&
        evlist_switch(&source->evlist, i, true) < 0)
        return;
}
