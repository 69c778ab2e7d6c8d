#include "lib/stat/sheet.h"

#include "lib/base/clock.h"
#include "lib/privileged.h"
#include "lib/target/attach_point.h"

#define SKEW_MAX_NS (100 * NS_PER_US) /* far less than one turn on a multiplexed PMU */
#define READ_TRIES 2000
#define READ_PAUSE_NS (50 * NS_PER_US)

struct group_values {
    uint64_t count;
    uint64_t enabled_ns;
    uint64_t running_ns;
    uint64_t values[PERF_GROUP_MAX];
};

static int read_event(int fd, void *out, size_t size) {
    /* A group can't be read in the instant in which an exiting heir takes its copy apart. */
    for (unsigned tries = 1;; tries++) {
        ssize_t got = read(fd, out, size);

        if (got >= (ssize_t)sizeof(struct reading))
            return 0;
        if (got >= 0 || errno != ECHILD || tries == READ_TRIES)
            return got >= 0 ? -EIO : negative_errno();
        clock_sleep_ns(READ_PAUSE_NS);
    }
}

static int apply_group(struct reading *sheet, const struct event_spec *specs, const int *fds,
                       size_t size, enum edge edge) {
    /* When a CPU goes offline the kernel disbands its groups, and each member answers alone. */
    for (size_t i = 0; i < size && fds[i] >= 0;) {
        struct group_values group;
        int r = read_event(fds[i], &group, sizeof(group));

        if (r < 0)
            return r;
        if (!(specs[i].attr.read_format & PERF_FORMAT_GROUP)) {
            group.values[0] = group.count;
            group.count = 1;
        }
        for (size_t member = 0; member < group.count && i < size; member++, i++)
            reading_apply(
                &sheet[i],
                &(struct reading){group.values[member], group.enabled_ns, group.running_ns}, edge);
    }
    return 0;
}

int sheet_apply(struct reading *sheet, const struct evlist *evlist, const int *fds,
                const size_t *leaders, size_t leader_count, enum edge edge) {
    const struct event_spec *specs = evlist->specs.items;

    for (size_t i = 0; i < leader_count; i++) {
        size_t leader = leaders[edge == EDGE_END ? i : leader_count - 1 - i];
        int r = apply_group(sheet + leader, specs + leader, fds + leader,
                            event_specs_group_size(specs, evlist->specs.count, leader), edge);

        if (r < 0)
            return r;
    }
    return 0;
}

/* One event's times on one sheet, over all CPUs. */
struct span {
    uint64_t running_ns;
    uint64_t reference_ns;
    uint64_t least_enabled_ns; /* the CPUs' counters are neither read nor ended at one instant */
};

/*
 * The references can run ahead by a little at each context switch. The event's own enabled time can
 * bear out that this is all, but is no proof alone: a kernel can leave an exited heir's time out of
 * it. And it says nothing of an event on only some of the task's CPUs.
 */
static bool span_is_unbroken(const struct span *span) {
    uint64_t missing = span->reference_ns - MIN(span->running_ns, span->reference_ns);

    if (missing <= MIN(span->reference_ns / 10000, SKEW_MAX_NS))
        return true;
    return span->running_ns >= span->least_enabled_ns && missing <= span->reference_ns / 1000;
}

static void sheet_settle(struct reading *sheet, const struct tap *tap, struct span *spans) {
    ARRAY_FOREACH (feed, &tap->feeds) {
        const struct reading *reading = &sheet[feed->source.spec];

        if (feed->source.reference == NO_SPEC)
            continue;

        struct span *span = &spans[feed->event];

        span->running_ns += reading->running_ns;
        span->reference_ns += sheet[feed->source.reference].running_ns;
        if (reading->running_ns)
            span->least_enabled_ns = MIN(span->least_enabled_ns ?: UINT64_MAX, reading->enabled_ns);
    }
    ARRAY_FOREACH (feed, &tap->feeds) {
        const struct source *source = &feed->source;

        if (source->reference != NO_SPEC)
            sheet[source->spec].enabled_ns =
                sheet[span_is_unbroken(&spans[feed->event]) ? source->spec : source->reference]
                    .running_ns;
    }
}

int sheets_settle(struct reading *sheets, size_t count, size_t width, const struct tap *tap) {
    size_t events = 0;

    ARRAY_FOREACH (feed, &tap->feeds)
        if (feed->source.reference != NO_SPEC)
            events = MAX(events, feed->event + 1);
    if (!events)
        return 0;

    CLEANUP(freep) struct span *spans = malloc(events * sizeof(*spans));

    if (!spans)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        sheet_settle(sheets + i * width, tap, memset(spans, 0, events * sizeof(*spans)));
    return 0;
}

void tap_deinit(struct tap *tap) {
    array_deinit(&tap->feeds);
    array_deinit(&tap->leaders);
}

int tap_find_leaders(struct tap *tap, const struct evlist *evlist) {
    const struct event_spec *specs = evlist->specs.items;
    CLEANUP(freep) bool *needed = calloc(evlist->specs.count + 1, sizeof(*needed));

    if (!needed)
        return -ENOMEM;
    ARRAY_FOREACH (feed, &tap->feeds) {
        needed[feed->source.spec - (size_t)specs[feed->source.spec].leader] = true;
        if (feed->source.reference != NO_SPEC)
            needed[feed->source.reference] = true;
    }
    for (size_t i = 0; i < evlist->specs.count; i++)
        if (needed[i] && array_push(&tap->leaders, i) < 0)
            return -ENOMEM;
    return 0;
}

void tap_save(const struct tap *tap, struct buffer *out) {
    buffer_varint(out, tap->feeds.count);
    ARRAY_FOREACH (feed, &tap->feeds) {
        buffer_varint(out, feed->event);
        buffer_varint(out, zigzag(feed->cpu));
        buffer_varint(out, feed->level);
        buffer_varint(out, feed->source.spec);
        buffer_varint(out, feed->source.reference + 1);
        buffer_varint(out, feed->source.multiplexable);
    }
}

int tap_restore(struct tap *tap, struct cursor *in, size_t event_count, size_t spec_count) {
    for (uint64_t left = cursor_varint(in); left; left--) {
        struct feed feed;

        feed.event = cursor_varint(in);
        feed.cpu = (int32_t)unzigzag(cursor_varint(in));
        feed.level = cursor_varint(in);
        feed.source.spec = cursor_varint(in);
        feed.source.reference = cursor_varint(in) - 1;
        feed.source.multiplexable = cursor_varint(in);
        if (in->failed || feed.event >= event_count || feed.source.spec >= spec_count ||
            feed.source.reference + 1 > spec_count)
            return -EBADMSG;
        if (array_push(&tap->feeds, feed) < 0)
            return -ENOMEM;
    }
    return 0;
}
