#include "lib/stat/counts.h"

#include "lib/base/clock.h"
#include "lib/privileged.h"

#define SKEW_MAX_NS (100 * NS_PER_US) /* far less than one rotation of a multiplexed PMU */
#define READ_TRIES 2000
#define READ_PAUSE_NS (50 * NS_PER_US)

struct group_read_format {
    uint64_t count;
    uint64_t enabled_ns;
    uint64_t running_ns;
    uint64_t values[PERF_GROUP_MAX];
};

static int read_event(int fd, void *out, size_t size, bool may_sleep) {
    /* A group can't be read in the instant in which an exiting child's copy is taken apart. */
    for (unsigned tries = 1;; tries++) {
        ssize_t got = read(fd, out, size);

        if (got >= (ssize_t)sizeof(struct counter_value))
            return 0;
        if (got == 0)
            return -ENODATA;
        if (got > 0 || errno != ECHILD || tries == READ_TRIES)
            return got > 0 ? -EIO : negative_errno();
        if (!may_sleep)
            return -EWOULDBLOCK;
        clock_sleep_ns(READ_PAUSE_NS);
    }
}

static int apply_group(struct counter_value *counts, const struct event_spec *specs, const int *fds,
                       size_t size, enum count_sign sign) {
    /* When a CPU goes offline the kernel splits its groups, and each member is read alone. */
    for (size_t i = 0; i < size && fds[i] >= 0;) {
        struct group_read_format group;
        int r = read_event(fds[i], &group, sizeof(group), sign != COUNT_ADD_AT_ONCE);

        /* A pinned group that found no counter cannot be read, so all that it counted is lost. */
        if (r == -ENODATA) {
            for (; sign != COUNT_SUBTRACT && i < size; i++)
                counts[i] = (struct counter_value){0};
            return 0;
        }
        if (r < 0)
            return r;
        if (!(specs[i].attr.read_format & PERF_FORMAT_GROUP)) {
            group.values[0] = group.count;
            group.count = 1;
        }
        for (size_t member = 0; member < group.count && i < size; member++, i++)
            counter_value_apply(
                &counts[i],
                &(struct counter_value){group.values[member], group.enabled_ns, group.running_ns},
                sign);
    }
    return 0;
}

int counts_apply(struct counter_value *counts, const struct evlist *evlist, const int *fds,
                 const struct leader_list *leaders, enum count_sign sign) {
    const struct event_spec *specs = evlist->specs.items;

    for (size_t i = 0; i < leaders->count; i++) {
        size_t leader = leaders->items[sign == COUNT_SUBTRACT ? leaders->count - 1 - i : i];
        int r = apply_group(counts + leader, specs + leader, fds + leader,
                            event_specs_group_size(specs, evlist->specs.count, leader), sign);

        if (r < 0)
            return r;
    }
    return 0;
}

/* One event's times in one counts array, over all CPUs. */
struct event_times {
    uint64_t running_ns;
    uint64_t time_base_ns;
    uint64_t least_enabled_ns; /* the CPUs' counters are neither read nor ended at one instant */
};

/*
 * The time bases can run ahead by a little at each context switch. The event's own time_enabled can
 * confirm that this is all, but is no proof alone: a kernel can leave an exited child's time out of
 * it. And it says nothing of an event on only some of the task's CPUs.
 */
static bool was_never_multiplexed(const struct event_times *times) {
    uint64_t missing = times->time_base_ns - MIN(times->running_ns, times->time_base_ns);

    if (missing <= MIN(times->time_base_ns / 10000, SKEW_MAX_NS))
        return true;
    return times->running_ns >= times->least_enabled_ns && missing <= times->time_base_ns / 1000;
}

static void fix_time_enabled(struct counter_value *counts, const struct event_map *map,
                             struct event_times *times_by_event) {
    ARRAY_FOREACH (entry, &map->entries) {
        const struct counter_value *value = &counts[entry->spec];

        if (entry->time_base == NO_SPEC)
            continue;

        struct event_times *times = &times_by_event[entry->event];

        times->running_ns += value->running_ns;
        times->time_base_ns += counts[entry->time_base].running_ns;
        if (value->running_ns)
            times->least_enabled_ns = MIN(times->least_enabled_ns ?: UINT64_MAX, value->enabled_ns);
    }
    ARRAY_FOREACH (entry, &map->entries) {
        if (entry->time_base != NO_SPEC)
            counts[entry->spec].enabled_ns =
                counts[was_never_multiplexed(&times_by_event[entry->event]) ? entry->spec
                                                                            : entry->time_base]
                    .running_ns;
    }
}

int counts_fix_time_enabled(struct counter_value *counts, size_t count, size_t spec_count,
                            const struct event_map *map) {
    size_t events = 0;

    ARRAY_FOREACH (entry, &map->entries)
        if (entry->time_base != NO_SPEC)
            events = MAX(events, entry->event + 1);
    if (!events)
        return 0;

    CLEANUP(freep) struct event_times *times_by_event = malloc(events * sizeof(*times_by_event));

    if (!times_by_event)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        fix_time_enabled(counts + i * spec_count, map,
                         memset(times_by_event, 0, events * sizeof(*times_by_event)));
    return 0;
}

void event_map_deinit(struct event_map *map) {
    array_deinit(&map->entries);
    array_deinit(&map->leaders);
}

int event_map_find_leaders(struct event_map *map, const struct evlist *evlist) {
    const struct event_spec *specs = evlist->specs.items;
    CLEANUP(freep) bool *needed = calloc(evlist->specs.count + 1, sizeof(*needed));

    if (!needed)
        return -ENOMEM;
    ARRAY_FOREACH (entry, &map->entries) {
        needed[entry->spec - (size_t)specs[entry->spec].leader] = true;
        if (entry->time_base != NO_SPEC)
            needed[entry->time_base] = true;
    }
    for (size_t i = 0; i < evlist->specs.count; i++)
        if (needed[i] && array_push(&map->leaders, i) < 0)
            return -ENOMEM;
    return 0;
}

void event_map_save(const struct event_map *map, struct buffer *out) {
    buffer_varint(out, map->entries.count);
    ARRAY_FOREACH (entry, &map->entries) {
        buffer_varint(out, entry->event);
        buffer_varint(out, zigzag(entry->cpu));
        buffer_varint(out, entry->is_snapshot);
        buffer_varint(out, entry->spec);
        buffer_varint(out, entry->time_base + 1);
        buffer_varint(out, entry->multiplexable);
    }
}

int event_map_restore(struct event_map *map, struct cursor *in, size_t event_count,
                      size_t spec_count) {
    for (uint64_t left = cursor_varint(in); left; left--) {
        struct event_map_entry entry;

        entry.event = cursor_varint(in);
        entry.cpu = (int32_t)unzigzag(cursor_varint(in));
        entry.is_snapshot = cursor_varint(in);
        entry.spec = cursor_varint(in);
        entry.time_base = cursor_varint(in) - 1;
        entry.multiplexable = cursor_varint(in);
        if (in->failed || entry.event >= event_count || entry.spec >= spec_count ||
            entry.time_base + 1 > spec_count)
            return -EBADMSG;
        if (array_push(&map->entries, entry) < 0)
            return -ENOMEM;
    }
    return 0;
}
