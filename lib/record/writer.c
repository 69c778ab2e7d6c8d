#include "lib/record/writer.h"

#define PAGE_WEIGHT_MAX (32 * KIB)
#define CHARGE_STEP (2 * KIB)
#define BRANCH_BYTES_MAX 36
#define SPE_BYTES_MAX 128
/* A dictionary whose rows are being discarded is begun again at this weight. */
#define GENERATION_WEIGHT (2 * MIB)

void page_free(struct page *page) {
    if (!page)
        return;
    ARRAY_FOREACH (place, &page->places)
        if (place->dso)
            dso_unref(place->dso);
    array_deinit(&page->places);
    array_deinit(&page->nodes);
    array_deinit(&page->tasks);
    buffer_deinit(&page->rows);
    array_deinit(&page->place_slots);
    array_deinit(&page->stacks);
    charge_deinit(&page->charge);
    free(page);
}

void writer_init(struct writer *writer, struct store *store, const struct dictionary *dictionary,
                 struct retention retention, struct quota *quota) {
    uint64_t room = retention.bytes ? retention.bytes : UINT64_MAX;

    if (quota)
        room = MIN(room, atomic_load(&quota->limit));
    *writer = (struct writer){
        .store = store,
        .retention = retention,
        .dictionary = *dictionary,
        .dictionary_charge.quota = quota,
        .generation = store_status(store).generation + 1,
        .weight_limit = MAX(MIN(PAGE_WEIGHT_MAX, room / 16), KIB),
    };
}

void writer_deinit(struct writer *writer) {
    page_free(TAKE_PTR(writer->page));
    dictionary_clear(&writer->dictionary);
    charge_deinit(&writer->dictionary_charge);
    buffer_deinit(&writer->detail);
}

static bool writer_can_afford(const struct writer *writer, uint64_t bytes) {
    const struct quota *quota = writer->dictionary_charge.quota;

    return quota_room(quota) >= bytes + store_headroom(quota);
}

/* Makes sure of a page that is charged for a row of this size, and has the memory for it. */
static int writer_reserve(struct writer *writer, size_t bytes) {
    struct page *page = writer->page;

    if (UNLIKELY(!page || page->charge.amount < writer->weight + bytes)) {
        if (!writer_can_afford(writer, bytes + CHARGE_STEP))
            return -EDQUOT;
        if (!page) {
            page = writer->page = calloc(1, sizeof(*page));
            if (!page)
                return -ENOMEM;
            page->generation = writer->generation;
            page->charge.quota = writer->dictionary_charge.quota;
        }
        if (charge_set(&page->charge, writer->weight + bytes + CHARGE_STEP, NULL) < 0)
            return -EDQUOT;
    }
    if (!buffer_reserve(&page->rows, bytes)) {
        page->rows.failed = false;
        return -ENOMEM;
    }
    return array_reserve(&page->stacks, 1);
}

static int writer_add_branches(struct writer *writer, const struct raw_sample *raw) {
    struct page *page = writer->page;
    int r = array_reserve(&page->place_slots, raw->sample.branch_count);

    for (size_t i = 0; r >= 0 && i < raw->sample.branch_count; i++) {
        const struct perf_branch_entry *entry = &raw->sample.branches[i];
        struct branch branch = {
            .from = entry->from,
            .to = entry->to,
            .cycles = entry->cycles,
            .mispredicted = entry->mispred,
            .predicted = entry->predicted,
        };

        if (branch.from)
            r = dictionary_add_place(&writer->dictionary, page, raw->maps, branch.from, false,
                                     &branch.from_frame);
        if (r >= 0 && branch.to)
            r = dictionary_add_place(&writer->dictionary, page, raw->maps, branch.to, false,
                                     &branch.to_frame);
        page->place_slots.items[page->place_slots.count + i] =
            (uint32_t)detail_write_branch(&writer->detail, &branch);
    }
    return r;
}

/* The slow way, for a hit that may need something that the dictionary does not have. */
static int writer_define(struct writer *writer, const struct raw_sample *raw,
                         const struct unwind_query *unwound, const struct task_identity *identity,
                         uint64_t key, struct sample_row *row) {
    struct dictionary *dictionary = &writer->dictionary;
    size_t weight = dictionary->weight;
    int r = 0;

    /* Its tables grow by doubling, and one that has doubled cannot be refused. */
    if (!writer_can_afford(writer, writer->dictionary_charge.amount / 2 + CHARGE_STEP)) {
        writer->starved = true;
        return -EDQUOT;
    }
    if (!row->task)
        r = dictionary_add_task(dictionary, writer->page, identity, &row->task);
    if (r >= 0 && raw->has_stack && !row->stack)
        r = dictionary_add_stack(dictionary, writer->page, key, raw, unwound, &row->stack);
    if (r >= 0)
        r = writer_add_branches(writer, raw);
    charge_force(&writer->dictionary_charge, dictionary_footprint(dictionary));
    charge_force(&writer->page->charge, writer->page->charge.amount + dictionary->weight - weight);
    writer->weight += dictionary->weight - weight;
    return r;
}

static void writer_append(struct writer *writer, const struct raw_sample *raw,
                          struct sample_row *row) {
    struct page *page = writer->page;
    size_t size = page->rows.size;

    if (row_kind_is_switch(row->kind))
        page->switches++;
    else
        page->stacks.items[page->stacks.count++] = row->stack;
    row->cut = row->stack & PAGE_STACK_CUT;
    row->stack &= ~PAGE_STACK_CUT;
    row->detail = writer->detail.data;
    row->detail_size = writer->detail.size;
    row_write(&page->rows, &writer->previous, row);
    for (size_t i = 0; i < raw->sample.branch_count; i++)
        page->place_slots.items[page->place_slots.count++] +=
            (uint32_t)(page->rows.size - row->detail_size);
    /* Trailing zeros are not stored, but a reader has to spell them out. */
    writer->weight += MAX(page->rows.size - size, raw->sample.raw_size / 2);
}

bool writer_add(struct writer *writer, const struct raw_sample *raw,
                const struct unwind_query *unwound) {
    const struct perf_sample *sample = &raw->sample;
    bool aggregate = writer->retention.aggregate;
    uint64_t hash =
        unwound ? dictionary_hash_unwound(&writer->dictionary, raw, unwound) : raw->chain_hash;
    uint64_t key = dictionary_key(&writer->dictionary, raw, hash, sample->ip);
    const struct task_identity *identity = &raw->identity;
    struct task_identity anyone;

    if (aggregate) {
        anyone = *identity;
        anyone.pid = anyone.tid = 0;
        identity = &anyone;
    }

    struct sample_row row = {
        .kind = raw->kind,
        .time = aggregate ? 0 : sample->time,
        .task = dictionary_find_task(&writer->dictionary, identity),
        .stack = raw->has_stack ? dictionary_find_stack(&writer->dictionary, key) : 0,
        .cpu = aggregate ? -1 : raw->cpu,
        .event = raw->event,
        .count = 1,
        .period = sample->period,
    };

    if (writer_reserve(writer, ROW_BYTES_MAX + SPE_BYTES_MAX + sample->raw_size +
                                   sample->branch_count * (size_t)BRANCH_BYTES_MAX) < 0)
        return false;
    buffer_clear(&writer->detail);
    if (sample->raw)
        detail_write_raw(&writer->detail, sample->raw, sample->raw_size);
    if (raw->spe)
        detail_write_spe(&writer->detail, raw->spe);
    if ((!row.task || (raw->has_stack && !row.stack) || sample->branch_count) &&
        writer_define(writer, raw, unwound, identity, key, &row) < 0)
        return false;
    if (writer->detail.failed)
        return false;
    writer_append(writer, raw, &row);
    return true;
}

/* A new generation lets the old definitions go, which is only of use if the old rows go too. */
bool writer_should_roll(const struct writer *writer) {
    uint64_t weight = writer->dictionary.weight;

    if (writer->retention.bytes && weight > MIN(writer->retention.bytes / 4, GENERATION_WEIGHT))
        return true;
    return (weight > GENERATION_WEIGHT || (weight && writer->starved)) &&
           (writer->retention.bytes || writer->retention.ns ||
            store_thinned_generation(writer->store) == writer->generation);
}

struct page *writer_take(struct writer *writer) {
    writer->previous = (struct sample_row){0};
    writer->weight = 0;
    if (writer_should_roll(writer)) {
        dictionary_clear(&writer->dictionary);
        charge_deinit(&writer->dictionary_charge);
        writer->generation++;
        writer->starved = false;
    }
    return TAKE_PTR(writer->page);
}
