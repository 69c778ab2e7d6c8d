#include "client/kperfctl/metrics/file_events.h"

#include "client/kperfctl/metrics/machine.h"
#include "lib/base/parse.h"

#include <json.h>
#include <stdio.h>
#include <strings.h>

#define UMASK UINT64_C(0xff00)
#define INTEL_INSTRUCTIONS 0xc0
#define INTEL_CYCLES 0x3c

static const char *text_of(struct json_object *entry, const char *key) {
    return json_object_get_string(json_object_object_get(entry, key));
}

/* 0 if it is absent. Of alternatives, as "0xB7, 0xBB", the first: the kernel tries the other. */
static bool read_number(struct json_object *entry, const char *key, uint64_t max, uint64_t *out) {
    const char *text = text_of(entry, key) ?: "0";
    char first[32];
    int length = snprintf(first, sizeof(first), "%.*s", (int)strcspn(text, ","), text);

    return length < (int)sizeof(first) && parse_u64(first, out) == 0 && *out <= max;
}

/*
 * Intel's fixed counters have no code, and their number for a unit mask. The kernel takes that as
 * it is, but for the first two, which it knows by the events that they count.
 */
static bool encode_fixed(struct file_event *event) {
    uint64_t counter = (event->qualifiers & UMASK) >> 8;

    if (counter == 1 || counter == 2) {
        event->code = counter == 1 ? INTEL_INSTRUCTIONS : INTEL_CYCLES;
        event->qualifiers &= ~UMASK;
    }
    return counter != 0;
}

static bool encode(struct json_object *entry, struct file_event *event) {
    /* Those with a `max` of 0 have no place here, and the event would be another without them. */
    static const struct {
        const char *key;
        uint64_t max;
        unsigned shift;
    } qualifiers[] = {
        {"UMask", 0xff, 8}, {"EdgeDetect", 1, 18},     {"AnyThread", 1, 21},
        {"Invert", 1, 23},  {"CounterMask", 0xff, 24}, {"UMaskExt", 0, 0},
        {"Equal", 0, 0},    {"ExtSel", 0, 0},          {"Filter", 0, 0},
    };
    uint64_t value;

    for (size_t i = 0; i < COUNT_OF(qualifiers); i++) {
        if (!read_number(entry, qualifiers[i].key, qualifiers[i].max, &value))
            return false;
        event->qualifiers |= value << qualifiers[i].shift;
    }
    return read_number(entry, "EventCode", UINT16_MAX, &event->code) &&
           (event->code || encode_fixed(event)) &&
           read_number(entry, "MSRValue", UINT64_MAX, &event->config1);
}

int file_events_add(struct file_events *events, struct json_object *entry, struct arena *arena) {
    const char *name = text_of(entry, "EventName"), *unit = text_of(entry, "Unit") ?: "cpu";
    struct file_event event = {0};

    if (!name || (strcmp(unit, "cpu") != 0 && !is_hybrid_pmu(unit)) || !encode(entry, &event))
        return 0;
    if (events->list.count == FILE_EVENTS_MAX)
        return -E2BIG;
    if (!(event.name = arena_strdup(arena, name)) ||
        (is_hybrid_pmu(unit) && !(event.pmu = arena_strdup(arena, unit))))
        return -ENOMEM;
    return array_push(&events->list, event);
}

static bool is_on_pmu(const struct file_event *event, const char *pmu) {
    return strcmp(event->pmu ?: "cpu", pmu) == 0 || (!event->pmu && strncmp(pmu, "armv", 4) == 0);
}

const struct file_event *file_events_find(const struct file_events *events, const char *name,
                                          const char *pmu) {
    for (size_t i = events->list.count; i-- > 0;) {
        const struct file_event *event = &events->list.items[i];

        if (strcasecmp(event->name, name) == 0 && (!pmu || is_on_pmu(event, pmu)))
            return event;
    }
    return NULL;
}

uint64_t file_event_config(const struct file_event *event, bool arm) {
    return arm ? event->code : (event->code & 0xff) | event->qualifiers | event->code >> 8 << 32;
}
