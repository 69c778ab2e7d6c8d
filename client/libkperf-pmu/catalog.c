/* PmuEventList. Its callers never free a list, so each is fetched once and kept. */
#include "client/libkperf-pmu/internal.h"

#include <string.h>

struct event_name_list {
    const struct kperf_catalog *catalog;
    const char **items;
    unsigned count;
};

static struct event_name_list lists[ALL_EVENT + 1]; /* under the registry's lock */

DEFINE_CLEANUP(struct kperf, kperf_free)

static void names_deinit(struct event_name_list *names) {
    kperf_result_free(names->catalog);
    free(names->items);
}

static enum PmuEventType type_of(const struct kperf_catalog_event *event) {
    if (strcmp(event->kind, "tracepoint") == 0)
        return TRACE_EVENT;
    return strcmp(event->kind, "uncore") == 0 ? UNCORE_EVENT : CORE_EVENT;
}

static int fetch_names(enum PmuEventType type, struct event_name_list *names) {
    CLEANUP(kperf_freep) struct kperf *client = NULL;

    if (connect_client(&client) < 0)
        return -1;

    int r = kperf_list_events(client, NULL, &names->catalog);
    if (r < 0)
        return fail_client(client, r, UNKNOWN_ERROR);
    names->items = calloc(names->catalog->count + 1, sizeof(*names->items));
    if (!names->items)
        return fail_memory();
    for (size_t i = 0; i < names->catalog->count; i++) {
        const struct kperf_catalog_event *event = names->catalog->events[i];

        if (event->usable && (type == ALL_EVENT || type == type_of(event)))
            names->items[names->count++] = event->name;
    }
    return 0;
}

/* The kept list; if there is none, `fresh` becomes it. */
static struct event_name_list keep(enum PmuEventType type, struct event_name_list *fresh) {
    LOCK_SCOPE(registry_lock());

    if (!lists[type].items) {
        lists[type] = *fresh;
        *fresh = (struct event_name_list){0};
    }
    return lists[type];
}

const char **PmuEventList(enum PmuEventType eventType, unsigned *numEvt) {
    CLEANUP(names_deinit) struct event_name_list fresh = {0};

    status_clear();
    if (numEvt)
        *numEvt = 0;
    if (!numEvt || (unsigned)eventType > ALL_EVENT) {
        fail(LIBPERF_ERR_INVALID_EVTLIST, "PmuEventList needs a PmuEventType and somewhere to "
                                          "put the length.");
        return NULL;
    }
    if (!keep(eventType, &fresh).items && fetch_names(eventType, &fresh) < 0)
        return NULL;

    struct event_name_list kept = keep(eventType, &fresh);
    *numEvt = kept.count;
    return kept.items;
}
