#include "client/kperfctl/profile/ranking.h"

struct ranking_builder {
    const struct profile *profile;
    rank_list *ranking;
    unsigned keys;
    struct intern codes, contexts;
    uint32_t *code_of_frame;
    struct table row_index;
};

static void builder_deinit(struct ranking_builder *builder) {
    intern_deinit(&builder->codes);
    intern_deinit(&builder->contexts);
    free(builder->code_of_frame);
    table_deinit(&builder->row_index);
}

static uint32_t builder_code(struct ranking_builder *builder, uint32_t frame_id) {
    if (builder->code_of_frame[frame_id])
        return builder->code_of_frame[frame_id];

    const struct frame *frame = profile_frame(builder->profile, frame_id);
    unsigned keys = builder->keys;
    struct rank_code code = {
        /* A line with no function beside it is hard to recognize. */
        .function = keys & (KEY_FUNCTION | KEY_LINE | KEY_ADDRESS)
                        ? builder->profile->function_of_frame.items[frame_id]
                        : 0,
        .module = keys & KEYS_OF_CODE ? frame->module : 0,
        .file = keys & (KEY_FILE | KEY_LINE) ? frame->file : 0,
        .line = keys & KEY_LINE ? frame->line : 0,
        .address = keys & KEY_ADDRESS ? frame->file_address ?: frame->offset : 0,
    };

    return builder->code_of_frame[frame_id] = intern_add(&builder->codes, &code, sizeof(code));
}

static uint32_t builder_context(struct ranking_builder *builder, struct sample_context context) {
    unsigned keys = builder->keys;

    context.activity = 0;
    context.comm = keys & (KEY_COMM | KEY_PROCESS | KEY_THREAD) ? context.comm : 0;
    context.pid = keys & (KEY_PROCESS | KEY_THREAD) ? context.pid : 0;
    context.tid = keys & KEY_THREAD ? context.tid : 0;
    context.cpu = keys & KEY_CPU ? context.cpu : 0;
    context.cgroup = keys & KEY_CGROUP ? context.cgroup : 0;
    context.slice = keys & KEY_TIME ? context.slice : 0;
    if (!(keys & KEY_FIELD))
        memset(context.fields, 0, sizeof(context.fields));
    return intern_add(&builder->contexts, &context, sizeof(context));
}

static struct rank *builder_row(struct ranking_builder *builder, uint32_t code, uint32_t context) {
    rank_list *ranking = builder->ranking;

    if (!code || !context)
        return NULL;

    uint64_t key = id_pair(code, context), row = table_get(&builder->row_index, key);

    if (!row) {
        const struct rank_code *code_key = (const void *)intern_get(&builder->codes, code)->bytes;
        const struct sample_context *context_key =
            (const void *)intern_get(&builder->contexts, context)->bytes;
        struct rank rank = {
            .code = *code_key,
            .context = *context_key,
            .order = (uint32_t)ranking->count,
            .last_entry = SIZE_MAX,
        };

        row = ranking->count + 1;
        if (array_push(ranking, rank) < 0 || table_add(&builder->row_index, key, row) < 0)
            return NULL;
    }
    return &ranking->items[row - 1];
}

static int builder_add(struct ranking_builder *builder, size_t index) {
    const struct profile *profile = builder->profile;
    const struct profile_entry *entry = &profile->entries.items[index];
    const struct sample_context *context = profile_context(profile, entry->context);
    uint32_t context_id = builder_context(builder, *context);

    for (uint32_t node = entry->node; node; node = profile_node(profile, node)->caller) {
        uint32_t code = builder_code(builder, profile_node(profile, node)->frame);
        struct rank *row = builder_row(builder, code, context_id);

        if (!row)
            return -ENOMEM;
        if (node == entry->node)
            sample_sum_add(&row->self, entry->amount);
        if (row->last_entry == index)
            continue;
        row->last_entry = index;
        sample_sum_add(&row->total, entry->amount);
        row->total_by_activity[context->activity] += entry->amount.weight;
    }
    return 0;
}

static int compare_by_self(const void *left, const void *right) {
    const struct rank *a = left, *b = right;

    return descending(a->self.weight, b->self.weight)
               ?: descending(a->total.weight, b->total.weight) ?: descending(b->order, a->order);
}

static int compare_by_total(const void *left, const void *right) {
    const struct rank *a = left, *b = right;

    return descending(a->total.weight, b->total.weight) ?: compare_by_self(a, b);
}

int ranking_build(rank_list *ranking, const struct profile *profile, uint32_t series,
                  struct sort_order sort) {
    CLEANUP(builder_deinit)
    struct ranking_builder builder = {
        .profile = profile,
        .ranking = ranking,
        .keys = series_keys(&profile->series.items[series], sort.keys),
        .code_of_frame = calloc(profile->frames.entries.count + 1, sizeof(uint32_t)),
    };

    if (!builder.code_of_frame)
        return -ENOMEM;
    for (size_t i = 0; i < profile->entries.count; i++)
        if (profile_context(profile, profile->entries.items[i].context)->series == series &&
            builder_add(&builder, i) < 0)
            return -ENOMEM;
    array_sort(ranking, sort.by_total ? compare_by_total : compare_by_self);
    return 0;
}
