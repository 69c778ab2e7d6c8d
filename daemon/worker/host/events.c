/* ListEvents. The catalogue is rebuilt for each page, so that an idle daemon holds none of it. */
#include "daemon/worker/host/host.h"
#include "daemon/worker/host/trial.h"
#include "lib/event/catalog.h"
#include "lib/proc/topology.h"
#include "proto/varlink.h"

#include <fnmatch.h>

static const struct {
    const char *name;
    const char *short_name; /* as 'perf list' takes it; or NULL */
    bool needs_core_pmu;
} kinds[] = {
    [CATALOG_SOFTWARE] = {"software", "sw", false},
    [CATALOG_HARDWARE] = {"hardware", "hw", true},
    [CATALOG_CACHE] = {"cache", NULL, true},
    [CATALOG_PMU] = {"pmu", NULL, false},
    [CATALOG_UNCORE] = {"uncore", NULL, false},
    [CATALOG_VENDOR] = {"vendor", NULL, true},
    [CATALOG_TRACEPOINT] = {"tracepoint", "tracepoints", false},
    [CATALOG_TOOL] = {"tool", NULL, false},
};

struct event_listing {
    const struct caller *caller;
    const char *pattern; /* or NULL */
    int kind;            /* that the pattern names; or -1 */
    struct pmus pmus;
    struct catalog catalog;
    /* Tracepoints, and one vendor model's events, are too many to try: one stands for all. */
    const struct catalog_entry *last_tried;
    const char *last_reason;
    ARRAY(const struct kperf_catalog_event *) page;
};

static void listing_deinit(struct event_listing *listing) {
    pmus_deinit(&listing->pmus);
    catalog_deinit(&listing->catalog);
    array_deinit(&listing->page);
}

static int kind_named(const char *pattern) {
    for (size_t i = 0; pattern && i < COUNT_OF(kinds); i++)
        if (strcasecmp(pattern, kinds[i].name) == 0 ||
            (kinds[i].short_name && strcasecmp(pattern, kinds[i].short_name) == 0))
            return (int)i;
    return -1;
}

static bool listing_matches(const struct event_listing *listing,
                            const struct catalog_entry *entry) {
    const char *pattern = listing->pattern;
    const char *model_end = strstr(entry->name, "::");

    if (!pattern || listing->kind >= 0)
        return !pattern || (int)entry->kind == listing->kind;
    if (entry->alias && fnmatch(pattern, entry->alias, FNM_CASEFOLD) == 0)
        return true;
    if (strpbrk(pattern, "*?["))
        return fnmatch(pattern, entry->name, FNM_CASEFOLD) == 0 ||
               (model_end && fnmatch(pattern, model_end + 2, FNM_CASEFOLD) == 0);
    return strcasestr(entry->name, pattern) ||
           (entry->kind != CATALOG_TRACEPOINT && strcasestr(entry->description, pattern));
}

static int listing_gather(struct event_listing *listing) {
    bool any = listing->kind < 0;
    int r = pmus_init(&listing->pmus, SYSFS_ROOT);

    if (r < 0)
        return r;
    r = catalog_add_generic(&listing->catalog);
    if (r < 0)
        return r;
    r = catalog_add_tools(&listing->catalog);
    if (r < 0)
        return r;
    r = catalog_add_sysfs(&listing->catalog, &listing->pmus);
    if (r < 0)
        return r;
    if ((any || listing->kind == CATALOG_VENDOR) &&
        catalog_add_vendor(&listing->catalog, listing->pattern) < 0)
        return -ENOMEM;
    if ((any || listing->kind == CATALOG_TRACEPOINT) &&
        (listing->caller->access.held & RIGHT_TRACEPOINTS))
        return catalog_add_tracepoints(&listing->catalog);
    return 0;
}

/* Makes a counting session's checks, up to perf_event_open. */
static int try_entry(const struct event_listing *listing, const struct catalog_entry *entry,
                     struct error *error) {
    CLEANUP(event_list_deinit) struct event_list list = {0};
    struct access access = listing->caller->access;
    int r = event_list_parse(&list, entry->name, SYSFS_ROOT, 0, error);

    if (r < 0)
        return r;

    const struct event *event = &list.events.items[0];

    if (kinds[entry->kind].needs_core_pmu && !listing->pmus.core_count)
        return error_set(error, ERROR_UNSUPPORTED, "", "This machine has no hardware PMU.");
    if (event_traits(event)->system_only)
        r = access_require(&access, RIGHT_SYSTEM_COUNT, "Counting on an uncore unit", error);
    else if (!(access.held & RIGHT_SYSTEM_COUNT))
        r = access_require(&access, RIGHT_OWN, "Counting", error);
    if (r < 0)
        return r;
    r = access_check_events(&access, &list, false, NULL, NULL, error);
    if (r < 0 || event_traits(event)->no_trial_open)
        return r;
    r = trial_open_event(event);
    if (r == -EACCES || r == -EPERM)
        return error_set(error, ERROR_PERMISSION_DENIED, "",
                         "The kernel does not let the daemon open it.");
    if (r == -ENOENT || r == -EINVAL || r == -EOPNOTSUPP || r == -ENODEV)
        return error_set(error, ERROR_INVALID_EVENT, "", "This machine cannot count it.");
    return r < 0 ? error_from_errno(error, r, "open it") : 0;
}

static bool shares_result(const struct catalog_entry *a, const struct catalog_entry *b) {
    if (!a || a->kind != b->kind)
        return false;
    return a->kind == CATALOG_TRACEPOINT ||
           (a->kind == CATALOG_VENDOR && strncmp(a->name, b->name, strcspn(a->name, ":") + 1) == 0);
}

/* Leaves NULL in `reason` if the event is usable. */
static int listing_find_reason(struct event_listing *listing, const struct catalog_entry *entry,
                               const char **reason) {
    struct error error = {0};

    if (shares_result(listing->last_tried, entry)) {
        *reason = listing->last_reason;
        return 0;
    }

    int r = try_entry(listing, entry, &error);

    if (error.kind == ERROR_OUT_OF_RESOURCES)
        return r;

    /* The causes name their event, and a cached reason must suit the others too. */
    const char *cause = error.cause;

    if (entry->kind == CATALOG_VENDOR && error.kind == ERROR_UNSUPPORTED)
        cause = "This machine has no PMU for it.";
    *reason = r < 0 ? arena_strdup(&listing->catalog.arena, cause) : NULL;
    if (error.kind != ERROR_INVALID_EVENT) {
        listing->last_tried = entry;
        listing->last_reason = *reason;
    }
    return r < 0 && !*reason ? -ENOMEM : 0;
}

static int listing_add(struct event_listing *listing, const struct catalog_entry *entry) {
    struct kperf_catalog_event *event = arena_alloc(&listing->catalog.arena, 1, sizeof(*event));
    int r = event ? listing_find_reason(listing, entry, &event->reason) : -ENOMEM;

    if (r < 0)
        return r;
    event->name = entry->name;
    event->kind = kinds[entry->kind].name;
    event->description = entry->description;
    event->aliases = entry->alias;
    event->usable = !event->reason;
    return array_push(&listing->page, event);
}

/* A page's number is the index in the catalogue at which it starts. */
int host_list_events(const struct caller *caller, const union request *request, struct buffer *out,
                     struct error *error) {
    const char *pattern = request->events.pattern;
    CLEANUP(listing_deinit)
    struct event_listing listing = {
        .caller = caller,
        .pattern = pattern && *pattern ? pattern : NULL,
        .kind = kind_named(pattern),
    };
    struct events_reply reply = {0};

    if (pattern && strlen(pattern) > EVENT_NAME_MAX)
        return error_set(error, ERROR_INVALID_ARGUMENT, "Shorten it.",
                         "The pattern is longer than %d characters.", EVENT_NAME_MAX);

    int r = listing_gather(&listing);

    if (r < 0)
        return error_from_errno(error, r, "list the events");
    for (size_t i = request->events.page; i < listing.catalog.entries.count; i++) {
        const struct catalog_entry *entry = &listing.catalog.entries.items[i];

        if (!listing_matches(&listing, entry))
            continue;
        if (listing.page.count == PROTO_EVENTS_PAGE) {
            reply.next = i;
            break;
        }
        r = listing_add(&listing, entry);
        if (r < 0)
            return error_from_errno(error, r, "list the events");
    }
    reply.catalog = (struct kperf_catalog){listing.page.items, listing.page.count};
    varlink_encode_reply(out, METHOD_LIST_EVENTS, &reply, false);
    return 0;
}
