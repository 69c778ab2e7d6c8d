#include "client/kperfctl/profile/totals.h"

#include "proto/interface.h"

static void totals_combine(struct kperf_summary *left, const struct kperf_summary *right,
                           bool subtract) {
    for (size_t i = 0; i < summary_schema.count; i++) {
        const struct schema_field *field = &summary_schema.fields[i];
        void *at = (char *)left + field->offset;

        /* The bytes that are stored are a level, not a total. */
        if (!field_is_number(field) ||
            field->offset == offsetof(struct kperf_summary, stored_bytes))
            continue;

        uint64_t a = field_load(field, at);
        uint64_t b = field_load(field, (const char *)right + field->offset);
        bool unmeasured = (field->flags & FIELD_MINUS_ONE) && (a == UINT64_MAX || b == UINT64_MAX);

        field_store(field, at, unmeasured ? UINT64_MAX : subtract ? a - MIN(a, b) : a + b);
    }
}

void totals_add(struct kperf_summary *sum, const struct kperf_summary *more) {
    totals_combine(sum, more, false);
}

void totals_subtract(struct kperf_summary *total, const struct kperf_summary *earlier) {
    totals_combine(total, earlier, true);
}

int totals_set_warnings(struct kperf_session_info *info, const struct warnings *warnings,
                        struct arena *arena) {
    size_t count = warnings->list.count;
    struct kperf_warning *items = arena_alloc(arena, count, sizeof(*items));
    const struct kperf_warning **list =
        arena_alloc(arena, count, sizeof(const struct kperf_warning *));

    if (!items || !list)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        items[i] =
            (struct kperf_warning){warnings->list.items[i].code, warnings->list.items[i].message};
        list[i] = &items[i];
    }
    info->warnings = list;
    info->warning_count = count;
    return 0;
}
