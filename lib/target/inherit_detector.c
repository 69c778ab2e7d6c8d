#include "lib/target/inherit_detector.h"

#include "lib/target/attach_point.h"

#include <sys/ioctl.h>

#define RINGS_BYTES (8 * MIB)

struct switch_record {
    struct perf_event_header header;
    uint32_t pid, tid;
    uint64_t id;
};

int marks_init(struct marks *marks, const struct quotas *quotas, struct error *error) {
    marks->fd_charge.quota = quotas->fds;
    return sideband_init(&marks->sideband, RINGS_BYTES, quotas, error);
}

static void marker_close(struct marks *marks, struct marker *marker) {
    if (!marker->point)
        return;
    event_specs_close(marker->fds, marks->sideband.rings.count);
    charge_force(&marks->fd_charge, marks->fd_charge.amount - marks->sideband.rings.count);
    free(marker->fds);
    *marker = (struct marker){0};
}

void marks_deinit(struct marks *marks) {
    ARRAY_FOREACH (marker, &marks->markers)
        marker_close(marks, marker);
    array_deinit(&marks->markers);
    ring_set_deinit(&marks->sideband);
    table_deinit(&marks->by_id);
    table_deinit(&marks->shown[MARK_BEFORE]);
    table_deinit(&marks->shown[MARK_AFTER]);
    charge_deinit(&marks->fd_charge);
}

int marks_place(struct marks *marks, int32_t point, enum mark mark, struct error *error) {
    size_t count = marks->sideband.rings.count;
    CLEANUP(freep) struct event_spec *specs = calloc(count, sizeof(*specs));
    CLEANUP(freep) int *owned = calloc(count, sizeof(*owned));
    int *fds = owned;

    if (!specs || !fds || array_reserve(&marks->markers, 1) < 0)
        return -ENOMEM;

    int r = charge_add(&marks->fd_charge, count, error);

    if (r < 0)
        return r;
    marks->markers.items[marks->markers.count++] = (struct marker){point, mark, TAKE_PTR(owned)};
    for (size_t i = 0; i < count; i++) {
        specs[i] =
            (struct event_spec){.attr = dummy_attr(), .cpu = marks->sideband.rings.items[i].cpu};
        specs[i].attr.context_switch = 1;
        specs[i].attr.sample_id_all = 1;
        specs[i].attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_IDENTIFIER;
    }
    r = event_specs_open(specs, count, point, -1, fds, error);
    for (size_t i = 0; i < count && r == 0; i++) {
        uint64_t id = 0;

        r = ioctl(fds[i], PERF_EVENT_IOC_ID, &id) < 0
                ? negative_errno()
                : table_put(&marks->by_id, id, marks->markers.count);
        if (r == 0)
            r = ring_set_redirect(&marks->sideband, fds[i], specs[i].cpu);
    }
    return r;
}

void marks_withdraw(struct marks *marks, int32_t point) {
    ARRAY_FOREACH (marker, &marks->markers)
        if (marker->point == point)
            marker_close(marks, marker);
}

static void marks_take_record(const struct perf_event_header *header, void *context) {
    const struct switch_record *record = (const void *)header;
    struct marks *marks = context;

    if (header->type != PERF_RECORD_SWITCH || header->size < sizeof(*record))
        return;

    uint64_t number = table_get(&marks->by_id, record->id);
    const struct marker *marker = number ? &marks->markers.items[number - 1] : NULL;

    if (marker && marker->point && table_put(&marks->shown[marker->mark], record->tid, number) < 0)
        marks->unreliable = true;
}

void marks_collect(struct marks *marks) {
    if (!ring_set_drain(&marks->sideband, marks_take_record, marks))
        marks->unreliable = true;
}

static int32_t marks_origin(const struct marks *marks, enum mark mark, int32_t tid) {
    uint64_t number = table_get(&marks->shown[mark], (uint32_t)tid);

    return number ? marks->markers.items[number - 1].point : 0;
}

enum inheritance marks_judge(const struct marks *marks, int32_t tid, int32_t *point) {
    *point = marks_origin(marks, MARK_AFTER, tid);
    if (*point)
        return INHERITED_ALL;
    *point = marks_origin(marks, MARK_BEFORE, tid);
    return *point ? INHERITED_SOME : INHERITED_NOTHING;
}
