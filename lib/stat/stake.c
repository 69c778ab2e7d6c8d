#include "lib/stat/stake.h"

static size_t stake_bytes(const struct stake *stake) {
    return stake_cells(stake) * sizeof(struct reading);
}

static int stake_alloc_sheets(struct stake *stake) {
    stake->sums = calloc(1, stake_bytes(stake) + 1);
    stake->draft = calloc(1, stake_bytes(stake) + 1);
    return stake->sums && stake->draft ? 0 : -ENOMEM;
}

void stake_init(struct stake *stake, struct bank *bank) {
    *stake = (struct stake){
        .bank = bank_ref(bank),
        .point_count = bank_evlist(bank)->points.count,
        .spec_count = bank_evlist(bank)->specs.count,
    };
}

int stake_prepare(struct stake *stake) {
    return tap_find_leaders(&stake->tap, bank_evlist(stake->bank)) ?: stake_alloc_sheets(stake);
}

void stake_deinit(struct stake *stake) {
    bank_unref(stake->bank);
    tap_deinit(&stake->tap);
    free(stake->sums);
    free(stake->draft);
}

int stake_demand(struct stake *stake, bool needed) {
    if (!stake->bank)
        return 0;
    return bank_demand(stake->bank, stake->tap.leaders.items, stake->tap.leaders.count, needed);
}

void stake_draft(struct stake *stake, bool from_zero) {
    if (from_zero)
        memset(stake->draft, 0, stake_bytes(stake));
    else
        memcpy(stake->draft, stake->sums, stake_bytes(stake));
}

int stake_draft_edge(struct stake *stake, enum edge edge) {
    int r = bank_apply(stake->bank, stake->draft, stake->tap.leaders.items,
                       stake->tap.leaders.count, edge);

    ARRAY_FOREACH (feed, &stake->tap.feeds)
        for (size_t i = 0; feed->level && edge == EDGE_BEGIN && i < stake->point_count; i++)
            stake->draft[i * stake->spec_count + feed->source.spec].value = 0;
    return r;
}

void stake_commit(struct stake *stake) {
    memcpy(stake->sums, stake->draft, stake_bytes(stake));
}

static int stake_report_feed(const struct stake *stake, const struct count_request *request,
                             const struct feed *feed, bool partial, struct count_table *rows) {
    bool offline = feed->cpu >= 0 && !cpus_has(&request->topology->online, feed->cpu);
    bool cgroups = request->target->kind == TARGET_CGROUPS;
    struct scaled_count *tallies = NULL;

    for (size_t point = 0; point < stake->point_count; point++) {
        struct scaled_count tally =
            sheet_tally(stake->draft + point * stake->spec_count, &feed->source);
        struct aggr_id origin = {feed->cpu, -1, -1, NULL, cgroups ? (int32_t)point : -1};

        if (offline && !tally.enabled_ns)
            continue;

        int r = tallies && !cgroups ? 0 : count_table_find(rows, &origin, &tallies);

        if (r < 0)
            return r;
        tally.partial |= partial;
        scaled_count_add(&tallies[feed->event], &tally);
    }
    return 0;
}

int stake_report(struct stake *stake, const struct count_request *request,
                 const struct cpus *missed, bool unsure, struct count_table *rows) {
    int r = sheets_settle(stake->draft, stake->point_count, stake->spec_count, &stake->tap);

    ARRAY_FOREACH (feed, &stake->tap.feeds)
        if (r == 0)
            r = stake_report_feed(stake, request, feed, unsure || cpus_has(missed, feed->cpu),
                                  rows);
    return r;
}

void stake_save(struct stake *stake, struct snapshot *out) {
    buffer_varint(&out->bytes, stake->point_count);
    buffer_varint(&out->bytes, stake->spec_count);
    buffer_append(&out->bytes, stake->sums, stake_bytes(stake));
    tap_save(&stake->tap, &out->bytes);
    buffer_varint(&out->bytes, stake->bank != NULL);
    if (stake->bank)
        bank_save(stake->bank, out);
}

int stake_restore(struct stake *stake, const struct count_request *request,
                  struct snapshot_reader *in) {
    stake->point_count = (uint32_t)cursor_varint(&in->bytes);
    stake->spec_count = (uint32_t)cursor_varint(&in->bytes);

    int r = stake_cells(stake) > in->bytes.left ? -EBADMSG : stake_alloc_sheets(stake);

    if (r < 0)
        return r;
    cursor_copy(&in->bytes, stake->sums, stake_bytes(stake));
    r = tap_restore(&stake->tap, &in->bytes, request->events->events.count, stake->spec_count);
    if (r < 0 || !cursor_varint(&in->bytes))
        return r;
    r = bank_restore(in, request->target, &stake->bank);
    return r ?: tap_find_leaders(&stake->tap, bank_evlist(stake->bank));
}
