#include "lib/record/cpu_wide.h"

#include "lib/base/clock.h"
#include "lib/target/attach.h"

#include <sys/ioctl.h>

#define WINDOW_NS (10 * NS_PER_S)
#define EXITS_MIN 12
#define SAMPLES_PER_EXIT_MAX 25 /* an exit costs half a sample, so this is a loss of 2% */

void cpu_wide_init(struct cpu_wide *wide, const struct sampler_config *config,
                   struct sampling_evlist *sampling, struct record_processor *processor) {
    *wide = (struct cpu_wide){.config = config,
                              .sampling = sampling,
                              .processor = processor,
                              .window_began = clock_now_ns(),
                              .rate_charge.quota = config->quotas->sample_rate};
}

static void cpu_wide_forget_ids(struct cpu_wide *wide) {
    ARRAY_FOREACH (id, &wide->ids)
        table_remove(&wide->sampling->id_map.ids, *id, 0);
    array_deinit(&wide->ids);
}

/* 1 + the index of the evsel of an event's CPU-wide twin, which is added if need be; or 0. */
static uint64_t twin_evsel(struct id_map *id_map, uint32_t event) {
    for (size_t i = id_map->list.count; i-- > 0;) {
        struct evsel evsel = id_map->list.items[i];

        if (evsel.event != event)
            continue;
        if (evsel.cpu_wide)
            return i + 1;
        evsel.cpu_wide = true;
        return array_push(&id_map->list, evsel) < 0 ? 0 : id_map->list.count;
    }
    return 0;
}

static int cpu_wide_connect(struct cpu_wide *wide, size_t spec, int32_t role) {
    struct sampling_evlist *sampling = wide->sampling;
    uint64_t evsel = twin_evsel(&sampling->id_map, (uint32_t)role);
    int fd = wide->evlist.points.items[0].fds[spec];
    uint64_t id;

    if (fd < 0)
        return 0;
    if (ioctl(fd, PERF_EVENT_IOC_ID, &id) < 0)
        return negative_errno();
    if (!evsel || array_push(&wide->ids, id) < 0 || table_put(&sampling->id_map.ids, id, evsel) < 0)
        return -ENOMEM;
    return ring_set_redirect(&sampling->samples, fd, wide->evlist.specs.items[spec].cpu);
}

static int cpu_wide_open(struct cpu_wide *wide) {
    CLEANUP(sampling_plan_deinit) struct sampling_plan plan = {0};
    const struct sampling_evlist *sampling = wide->sampling;

    for (size_t i = 0; i < sampling->roles.count; i++) {
        struct event_spec spec = sampling->evlist.specs.items[i];

        spec.attr.enable_on_exec = 0;
        /* Those of a session that was saved by the first release cannot be told from twins. */
        if (!(spec.attr.sample_type & PERF_SAMPLE_IDENTIFIER))
            return -EOPNOTSUPP;
        if (sampling->roles.items[i] >= 0 &&
            sampling_plan_add(&plan, spec, sampling->roles.items[i]) < 0)
            return -ENOMEM;
    }

    int r = charge_set(&wide->rate_charge, event_list_rate(wide->config->events), NULL);

    if (r < 0)
        return r;
    r = evlist_attach(&wide->evlist, &(struct target){.kind = TARGET_SYSTEM}, plan.specs.items,
                      plan.specs.count, wide->config->quotas, NULL, NULL);
    for (size_t i = 0; r >= 0 && i < plan.specs.count; i++)
        r = cpu_wide_connect(wide, i, plan.roles.items[i]);
    for (size_t i = plan.specs.count; r >= 0 && i-- > 0;)
        r = evlist_set_enabled(&wide->evlist, i, true);
    return r;
}

uint64_t cpu_wide_take_lost(struct cpu_wide *wide) {
    uint64_t before = wide->lost, now = 0;

    for (size_t i = 0; i < wide->evlist.specs.count; i++)
        now += sampling_evlist_read(&wide->evlist, i).lost;
    wide->lost = MAX(now, before);
    return wide->lost - before;
}

void cpu_wide_close(struct cpu_wide *wide) {
    struct record_processor *processor = wide->processor;

    processor->cpu_wide_until = MIN(processor->cpu_wide_until, clock_now_ns());
    pipeline_totals(processor->pipeline)->lost += cpu_wide_take_lost(wide);
    wide->lost = 0;
    evlist_deinit(&wide->evlist);
    charge_deinit(&wide->rate_charge);
}

void cpu_wide_deinit(struct cpu_wide *wide) {
    cpu_wide_forget_ids(wide);
    wide->failed = false;
}

void cpu_wide_update(struct cpu_wide *wide, uint64_t now) {
    struct record_processor *processor = wide->processor;
    bool open = wide->evlist.points.count;
    bool window_ended = now - wide->window_began >= WINDOW_NS;
    bool wanted = processor->recent.exits >= EXITS_MIN &&
                  processor->recent.exits * SAMPLES_PER_EXIT_MAX > processor->recent.samples;

    /* A new policy can take the right away at any time. */
    if (open && (!wide->config->target->any_process || (window_ended && !wanted))) {
        cpu_wide_close(wide);
    } else if (!open && wanted && !wide->failed && sampling_may_use_cpus(wide->config)) {
        cpu_wide_forget_ids(wide);
        wide->failed = cpu_wide_open(wide) < 0;
        if (wide->failed) {
            cpu_wide_close(wide);
        } else {
            processor->cpu_wide_since = clock_now_ns();
            processor->cpu_wide_until = UINT64_MAX;
        }
    }
    if (!window_ended)
        return;
    wide->window_began = now;
    wide->failed = false;
    processor->recent = (struct recent_counts){0};
}
