#include "lib/target/inherit_detector.h"

#include "lib/perf/record.h"
#include "lib/target/event_spec.h"

#include <sys/ioctl.h>

#define RINGS_BYTES (8 * MIB)

static const struct record_layout switch_layout = {
    .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_IDENTIFIER, .sample_id_all = true};

int inherit_detector_init(struct inherit_detector *detector, const struct quotas *quotas,
                          struct error *error) {
    detector->fd_charge.quota = quotas->fds;
    return sideband_init(&detector->sideband, RINGS_BYTES, quotas, error);
}

static void dummy_close(struct inherit_detector *detector, struct inherit_dummy *dummy) {
    if (!dummy->tid)
        return;
    event_specs_close(dummy->fds, detector->sideband.rings.count);
    charge_force(&detector->fd_charge, detector->fd_charge.amount - detector->sideband.rings.count);
    free(dummy->fds);
    *dummy = (struct inherit_dummy){0};
}

void inherit_detector_deinit(struct inherit_detector *detector) {
    ARRAY_FOREACH (dummy, &detector->dummies)
        dummy_close(detector, dummy);
    array_deinit(&detector->dummies);
    ring_set_deinit(&detector->sideband);
    table_deinit(&detector->by_id);
    table_deinit(&detector->seen[OPENED_BEFORE]);
    table_deinit(&detector->seen[OPENED_AFTER]);
    charge_deinit(&detector->fd_charge);
}

int inherit_detector_open(struct inherit_detector *detector, int32_t tid,
                          enum inherit_position position, struct error *error) {
    size_t count = detector->sideband.rings.count;
    CLEANUP(freep) struct event_spec *specs = calloc(count, sizeof(*specs));
    CLEANUP(freep) int *owned = calloc(count, sizeof(*owned));
    int *fds = owned;

    if (!specs || !fds || array_reserve(&detector->dummies, 1) < 0)
        return -ENOMEM;

    int r = charge_add(&detector->fd_charge, count, error);

    if (r < 0)
        return r;
    detector->dummies.items[detector->dummies.count++] =
        (struct inherit_dummy){tid, position, TAKE_PTR(owned)};
    for (size_t i = 0; i < count; i++) {
        specs[i] =
            (struct event_spec){.attr = dummy_attr(), .cpu = detector->sideband.rings.items[i].cpu};
        specs[i].attr.context_switch = 1;
        specs[i].attr.sample_id_all = 1;
        specs[i].attr.sample_type = switch_layout.sample_type;
    }
    r = event_specs_open(specs, count, tid, -1, fds, error);
    if (r < 0)
        return r;
    for (size_t i = 0; i < count; i++) {
        uint64_t id = 0;

        if (ioctl(fds[i], PERF_EVENT_IOC_ID, &id) < 0)
            return negative_errno();
        if (table_put(&detector->by_id, id, detector->dummies.count) < 0)
            return -ENOMEM;
        r = ring_set_redirect(&detector->sideband, fds[i], specs[i].cpu);
        if (r < 0)
            return r;
    }
    return 0;
}

void inherit_detector_close(struct inherit_detector *detector, int32_t tid) {
    ARRAY_FOREACH (dummy, &detector->dummies)
        if (dummy->tid == tid)
            dummy_close(detector, dummy);
}

static void process_switch_record(const struct perf_event_header *header, void *context) {
    struct record_sideband record;
    struct inherit_detector *detector = context;

    if (header->type != PERF_RECORD_SWITCH ||
        record_decode_sideband(&switch_layout, header, &record) < 0)
        return;

    uint64_t number = table_get(&detector->by_id, record.id);
    const struct inherit_dummy *dummy = number ? &detector->dummies.items[number - 1] : NULL;

    if (dummy && dummy->tid &&
        table_put(&detector->seen[dummy->position], (uint32_t)record.tid, number) < 0)
        detector->records_lost = true;
}

void inherit_detector_drain(struct inherit_detector *detector) {
    if (!ring_set_drain(&detector->sideband, process_switch_record, detector))
        detector->records_lost = true;
}

static int32_t find_origin(const struct inherit_detector *detector, enum inherit_position position,
                           int32_t tid) {
    uint64_t number = table_get(&detector->seen[position], (uint32_t)tid);

    return number ? detector->dummies.items[number - 1].tid : 0;
}

enum inheritance inherit_detector_query(const struct inherit_detector *detector, int32_t tid,
                                        int32_t *origin) {
    *origin = find_origin(detector, OPENED_AFTER, tid);
    if (*origin)
        return INHERITED_ALL;
    *origin = find_origin(detector, OPENED_BEFORE, tid);
    return *origin ? INHERITED_SOME : INHERITED_NOTHING;
}
