/* Parsed events: narrowing to user mode, saving and restoring. */
#include "lib/event/parser.h"

void event_list_deinit(struct event_list *list) {
    array_deinit(&list->events);
    array_deinit(&list->cpu_sets);
    arena_deinit(&list->arena);
}

const struct cpus *event_list_keep_cpus(struct event_list *list, const struct cpus *cpus) {
    ARRAY_FOREACH (kept, &list->cpu_sets)
        if (memcmp(*kept, cpus, sizeof(*cpus)) == 0)
            return *kept;

    const struct cpus *copy = (const void *)arena_copy(&list->arena, cpus, sizeof(*cpus));

    return copy && array_push(&list->cpu_sets, copy) >= 0 ? copy : NULL;
}

int event_narrow(struct event_list *list, struct event *event) {
    if (event->narrowed)
        return 0;

    const char *name =
        arena_printf(&list->arena, "%s%su", event->name, modifier_separator(event->name));

    if (!name)
        return -ENOMEM;
    event->name = name;
    event->narrowed = true;
    for (size_t i = 0; i < event->part_count; i++) {
        event->parts[i].attr.exclude_kernel = 1;
        event->parts[i].attr.exclude_hv = 1;
    }
    return 0;
}

int event_list_add_traced(struct event_list *list, const char *name, enum event_class class,
                          uint64_t config, struct error *error) {
    struct event event = {
        .name = arena_strdup(&list->arena, name),
        .class = class,
        .group = -1,
        .period = 1,
        .scale = 1,
        .parts = arena_alloc(&list->arena, 1, sizeof(struct event_part)),
        .part_count = 1,
    };

    if (list->events.count >= EVENTS_MAX)
        return error_set(error, ERROR_INVALID_EVENT, "Name fewer, or use a narrower pattern.",
                         "'%.200s' takes the session beyond %d events.", name, EVENTS_MAX);
    if (!event.name || !event.parts)
        return -ENOMEM;
    event.unit = class == EVENT_SYSCALL || class == EVENT_FUNCTION ? "ns" : NULL;
    event.parts->attr = (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_TRACEPOINT,
        .config = config,
        .exclude_kernel = class != EVENT_SYSCALL,
    };
    return array_push(&list->events, event);
}

/* An attr is saved with its size, as a later build's can be longer. */
static void save_part(const struct event_part *part, struct buffer *out) {
    CLEANUP(buffer_deinit) struct buffer cpus = {0};

    buffer_varint(out, sizeof(part->attr));
    buffer_append(out, &part->attr, sizeof(part->attr));
    buffer_string(out, part->pmu);
    if (part->cpus)
        cpus_format(part->cpus, &cpus);
    buffer_string(out, part->cpus ? buffer_cstring(&cpus) : NULL);
    out->failed |= cpus.failed;
}

void event_list_save(const struct event_list *list, struct snapshot *out) {
    struct buffer *bytes = &out->bytes;

    buffer_varint(bytes, list->events.count);
    ARRAY_FOREACH (event, &list->events) {
        buffer_string(bytes, event->name);
        buffer_string(bytes, event->unit);
        buffer_string(bytes, event->tracepoint);
        buffer_varint(bytes, event->class);
        buffer_varint(bytes, zigzag(event->group));
        buffer_varint(bytes, event->modes_given);
        buffer_varint(bytes, event->narrowed);
        buffer_varint(bytes, event->per_package);
        buffer_varint(bytes, event->snapshot);
        buffer_varint(bytes, event->whole_core);
        buffer_varint(bytes, event->period);
        buffer_varint(bytes, event->frequency);
        buffer_append(bytes, &event->scale, sizeof(event->scale));
        buffer_varint(bytes, event->part_count);
        for (size_t i = 0; i < event->part_count; i++)
            save_part(&event->parts[i], bytes);
    }
}

static int restore_part(struct event_list *list, struct cursor *in, struct event_part *part) {
    uint64_t size = cursor_varint(in);
    const uint8_t *attr = cursor_take(in, size);
    int r = arena_strdup_to(&list->arena, cursor_string(in), &part->pmu);
    const char *text = cursor_string(in);
    struct cpus cpus;

    if (r < 0)
        return r;
    if (in->failed || (text && cpus_parse(text, &cpus) < 0))
        return -EBADMSG;
    memcpy(&part->attr, attr, MIN(size, sizeof(part->attr)));
    part->attr.size = sizeof(part->attr);
    part->cpus = text ? event_list_keep_cpus(list, &cpus) : NULL;
    return text && !part->cpus ? -ENOMEM : 0;
}

static int restore_event(struct event_list *list, struct cursor *in) {
    struct event event = {0};

    if (arena_strdup_to(&list->arena, cursor_string(in), &event.name) < 0 ||
        arena_strdup_to(&list->arena, cursor_string(in), &event.unit) < 0 ||
        arena_strdup_to(&list->arena, cursor_string(in), &event.tracepoint) < 0)
        return -ENOMEM;
    event.class = (enum event_class)cursor_varint(in);
    event.group = (int32_t)unzigzag(cursor_varint(in));
    event.modes_given = cursor_varint(in);
    event.narrowed = cursor_varint(in);
    event.per_package = cursor_varint(in);
    event.snapshot = cursor_varint(in);
    event.whole_core = cursor_varint(in);
    event.period = cursor_varint(in);
    event.frequency = cursor_varint(in);
    cursor_copy(in, &event.scale, sizeof(event.scale));
    event.part_count = cursor_varint(in);
    if (in->failed || !event.name || event.class >= EVENT_CLASS_COUNT || event.part_count == 0 ||
        event.part_count > PMUS_MAX)
        return -EBADMSG;
    event.parts = arena_alloc(&list->arena, event.part_count, sizeof(*event.parts));
    if (!event.parts)
        return -ENOMEM;
    for (size_t i = 0; i < event.part_count; i++) {
        int r = restore_part(list, in, &event.parts[i]);

        if (r < 0)
            return r;
    }
    return array_push(&list->events, event);
}

int event_list_restore(struct event_list *list, struct snapshot_reader *in) {
    uint64_t count = cursor_varint(&in->bytes);

    /* A session can add events of its own to a full list. */
    if (in->bytes.failed || count > 2 * (uint64_t)EVENTS_MAX)
        return -EBADMSG;
    for (; count > 0; count--) {
        int r = restore_event(list, &in->bytes);

        if (r < 0)
            return r;
    }
    return 0;
}
