#include "lib/record/late_names.h"

#include "lib/base/clock.h"

#define RENEW_NS NS_PER_S

void late_names_init(struct late_names *late, const struct sampler_config *config) {
    *late = (struct late_names){.config = config,
                                .awaits_map_until = clock_now_ns() + LATE_MAP_WAIT_NS};
}

/* Any name at all, from a map or from a runtime's memory, shows that no late map is needed. */
static bool block_awaits_names(struct late_names *late, const struct sample_block *block) {
    CLEANUP(arena_deinit) struct arena arena = {0};
    bool awaits_map = clock_now_ns() < late->awaits_map_until, lacks_map = false;
    struct frame_query *queries = NULL;
    size_t count = 0;

    ARRAY_FOREACH (location, &block->locations) {
        if (!location->dso)
            continue;
        if (location->dso->kind == DSO_RUNTIME)
            late->awaits_map_until = 0;
        if (location->dso->kind != DSO_JIT || !(awaits_map || location->dso->has_dump))
            continue;
        if (!queries && !(queries = arena_alloc(&arena, block->locations.count, sizeof(*queries))))
            return false;
        queries[count++] = (struct frame_query){location->dso, location->offset,
                                                location->is_return, .time = location->time};
    }
    if (count)
        resolver_name(late->config->resolver, queries, count, false, &arena);
    for (size_t i = 0; i < count; i++) {
        if (queries[i].function_count)
            late->awaits_map_until = 0;
        else if (queries[i].dso->has_dump)
            return true;
        else
            lacks_map = true;
    }
    return lacks_map && late->awaits_map_until;
}

bool late_names_hold(struct late_names *late, struct sample_block *block) {
    if (!late->config || (!late->blocks.count && !block_awaits_names(late, block)))
        return false;
    late->first_waits |= !late->blocks.count;
    if (array_push(&late->blocks, block) < 0)
        return false;
    late->bytes += block->charge.amount;
    return true;
}

static bool has_room(const struct late_names *late) {
    const struct quota *quota = late->config->quotas->stored_bytes;

    return late->bytes < LATE_NAMES_BYTES_MAX &&
           quota_room(quota) > 2 * late->bytes + 2 * store_headroom(quota);
}

struct sample_block *late_names_take(struct late_names *late, bool all) {
    if (!late->blocks.count)
        return NULL;

    struct sample_block *block = late->blocks.items[late->taken];

    if (!all && has_room(late) && (late->first_waits || block_awaits_names(late, block))) {
        late->first_waits = true;
        return NULL;
    }
    late->first_waits = false;
    late->bytes -= block->charge.amount;
    if (++late->taken < late->blocks.count && late->taken * 2 < late->blocks.count)
        return block;
    late->blocks.count -= late->taken;
    memmove(late->blocks.items, late->blocks.items + late->taken,
            late->blocks.count * sizeof(struct sample_block *));
    late->taken = 0;
    if (!late->blocks.count)
        array_deinit(&late->blocks);
    return block;
}

/*
 * An address may hold other code by now, though the dump does not say so yet. A new epoch gives it
 * a new location, which will be named as of its own time.
 */
void late_names_poll(struct late_names *late) {
    uint64_t now = clock_now_ns();

    late->first_waits = false;
    if (!late->blocks.count || now - late->renewed_at < RENEW_NS)
        return;
    late->renewed_at = now;
    ARRAY_FOREACH (location, &late->blocks.items[late->taken]->locations)
        if (location->dso && location->dso->has_dump)
            location->dso->epoch++;
}
