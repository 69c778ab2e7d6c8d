#include "client/kperfctl/metrics/events.h"

#include "client/kperfctl/metrics/file_events.h"
#include "client/kperfctl/metrics/machine.h"

#include <inttypes.h>
#include <linux/perf_event.h>
#include <strings.h>

#define GROUP_EVENTS_MAX 64
#define INTEL_SLOTS 0x400
#define INTEL_TOPDOWN 0x8000 /* and the seven unit masks that follow */
#define INTEL_TOPDOWN_MASK 0xf8ff

DEFINE_CLEANUP(struct kperf_config, kperf_config_free)
DEFINE_CLEANUP(struct kperf_session, kperf_session_close)

static void encodings_freep(const struct kperf_encodings **encodings) {
    kperf_result_free(*encodings);
}

void metric_events_deinit(struct metric_events *events) {
    array_deinit(&events->list);
    arena_deinit(&events->arena);
}

/* The modifiers H and h, and P and p, differ. */
static bool is_same_event(const char *a, const char *b) {
    const char *modifiers = strrchr(a, '/') ?: strrchr(a, ':');

    return strcasecmp(a, b) == 0 && (!modifiers || strcmp(modifiers, b + (modifiers - a)) == 0);
}

int metric_events_intern(struct metric_events *events, const char *name) {
    ARRAY_FOREACH (event, &events->list)
        if (is_same_event(event->name, name))
            return (int)(event - events->list.items);

    struct metric_event event = {
        .name = arena_strdup(&events->arena, name),
        .is_time = strcasecmp(name, "user_time") == 0 || strcasecmp(name, "system_time") == 0,
    };

    return !event.name || array_push(&events->list, event) < 0 ? -ENOMEM
                                                               : (int)events->list.count - 1;
}

/*
 * perf knows a vendor's names within a PMU's slashes, as cpu/UOPS_ISSUED.ANY,cmask=1/, and libpfm4
 * only alone. `terms` begins with its comma.
 */
static const char *spell_by_config(struct arena *arena, const char *pmu, int pmu_length,
                                   const struct kperf_encoding *encoding, const char *terms,
                                   int terms_length, const char *modifiers, const char *name) {
    char *label = arena_printf(arena, "%s%.*s", name, terms_length, terms);

    for (char *comma = label; comma && (comma = strchr(comma, ','));)
        *comma = ':';
    return label
               ? arena_printf(arena, "%.*s/config=%#" PRIx64 ",config1=%#" PRIx64 "%.*s,name=%s/%s",
                              pmu_length, pmu, encoding->config, encoding->config1, terms_length,
                              terms, label, modifiers)
               : NULL;
}

/* A code means something only on the kind of PMU that it is from. Another CPU model's has none. */
static bool is_from_pmu(const struct kperf_encoding *encoding, const char *name, size_t length) {
    const char *pmu = encoding->pmu ?: "";

    if (strncmp(pmu, "uncore_", 7) == 0 && strncmp(name, "uncore_", 7) != 0)
        pmu += 7;
    return encoding->type != PERF_TYPE_HARDWARE && encoding->type != PERF_TYPE_HW_CACHE &&
           strncasecmp(pmu, name, length) == 0 &&
           (!pmu[length] ||
            (pmu[length] == '_' && !pmu[length + 1 + strspn(pmu + length + 1, "0123456789")]));
}

/* For PMU/VENDOR_NAME[,TERMS]/; NULL for any other. */
static const char *respell_vendor_term(struct metric_events *events, const char *name) {
    CLEANUP(encodings_freep) const struct kperf_encodings *found = NULL;
    const char *first = strchr(name, '/'), *last = strrchr(name, '/');

    if (first == last)
        return NULL;

    const char *terms = first + 1 + strcspn(first + 1, ",/");
    const char *vendor_name = arena_copy(&events->arena, first + 1, (size_t)(terms - first - 1));

    if (!vendor_name || kperf_encode_event(events->client, vendor_name, &found) < 0)
        return NULL;
    for (size_t i = 0; i < found->count; i++)
        if (is_from_pmu(found->encodings[i], name, (size_t)(first - name)))
            return spell_by_config(&events->arena, name, (int)(first - name), found->encodings[i],
                                   terms, (int)(last - terms), last + 1, vendor_name);
    return NULL;
}

/* For NAME[:MODIFIERS] or PMU/NAME[,TERMS]/[MODIFIERS], if a file defines NAME; else NULL. */
static const char *respell_from_files(struct metric_events *events, const char *name) {
    const char *first = strchr(name, '/'), *last = strrchr(name, '/');
    const char *start = first ? first + 1 : name, *end = start + strcspn(start, first ? ",/" : ":");
    const char *pmu = first ? arena_copy(&events->arena, name, (size_t)(first - name)) : NULL;
    const char *own_name = arena_copy(&events->arena, start, (size_t)(end - start));
    const struct file_event *event = own_name && (!first || (pmu && first != last))
                                         ? file_events_find(events->from_files, own_name, pmu)
                                         : NULL;

    if (!event)
        return NULL;

    struct kperf_encoding encoding = {.config = file_event_config(event, events->arm),
                                      .config1 = event->config1};
    const char *modifiers = first ? last + 1 : end + (*end == ':');

    if (events->arm && !pmu)
        return arena_printf(&events->arena, "r%" PRIx64 "/name=%s/%s", encoding.config, own_name,
                            modifiers);
    pmu = pmu ?: event->pmu ?: "cpu";
    return spell_by_config(&events->arena, pmu, (int)strlen(pmu), &encoding, end,
                           first ? (int)(last - end) : 0, modifiers, own_name);
}

static int event_adopt(struct metric_event *event, const char *spec,
                       const struct kperf_encodings *found, struct arena *arena) {
    const struct kperf_encoding *first = found->encodings[0];
    bool raw = first->type == PERF_TYPE_RAW;

    event->label = arena_strdup(arena, first->event);
    event->instances = found->count;
    event->on_cpus = first->cpus != NULL;
    event->on_hybrid_core = is_hybrid_pmu(first->pmu);
    event->is_slots = raw && first->config == INTEL_SLOTS;
    if (raw && (first->config & INTEL_TOPDOWN_MASK) == INTEL_TOPDOWN &&
        strcasestr(event->name, "topdown") &&
        !(event->slots = arena_printf(arena, "%s/slots/", first->pmu ?: "cpu")))
        return -ENOMEM;
    event->spec = event->label ? spec : NULL;
    return event->label ? 0 : -ENOMEM;
}

static int encode(struct metric_events *events, const char *spec,
                  const struct kperf_encodings **found, struct error *error) {
    kperf_result_free(TAKE_PTR(*found));

    int r = kperf_encode_event(events->client, spec, found);
    const struct kperf_error *failure = kperf_last_error(events->client);

    if (r < 0)
        error_set(error, ERROR_FAILED, failure->remedy, "%s", failure->cause);
    return r;
}

static bool is_one_event(const struct kperf_encodings *found) {
    for (size_t i = 1; i < found->count; i++)
        if (strcmp(found->encodings[i]->event, found->encodings[0]->event) != 0)
            return false;
    return found->count > 0;
}

int metric_events_resolve(struct metric_events *events, uint32_t index, struct error *error) {
    CLEANUP(encodings_freep) const struct kperf_encodings *found = NULL;
    struct metric_event *event = &events->list.items[index];
    const char *name = event->name, *slash = strchr(name, '/'), *comma = strchr(name, ',');
    struct error failure = {0};

    if (event->spec)
        return 0;
    if (strchr(name, '?'))
        return error_set(error, ERROR_UNSUPPORTED, "Write the number in place of the '?'.",
                         "'%.200s' needs a number that only POWER's hypervisor gives.", name);

    int r = encode(events, name, &found, &failure);
    const char *respelt =
        r == -EINVAL ? respell_vendor_term(events, name) ?: respell_from_files(events, name) : NULL;

    if (respelt)
        r = encode(events, respelt, &found, &failure);
    if (r < 0) {
        *error = failure;
        if (r == -EINVAL && !slash && !events->from_files->list.count)
            error_remedy(error, "'kperfctl events' lists the names that this machine knows. For "
                                "perf's own, give --metric-file the CPU's whole folder.");
        return r;
    }
    if (!is_one_event(found) ||
        (comma && (!slash || comma < slash || strchr(strrchr(name, '/'), ','))))
        return error_set(error, ERROR_INVALID_EVENT, "Add them up with '+'.",
                         "'%.200s' is more than one event.", name);
    return event_adopt(event, respelt ?: name, found, &events->arena);
}

/* 1 if all of `list` was counted, on this process or on every CPU; 0 if not; or the open's error.
 */
static int try_counting(struct kperf *client, const char *list, bool on_cpus) {
    CLEANUP(kperf_config_freep) struct kperf_config *config = NULL;
    CLEANUP(kperf_session_closep) struct kperf_session *session = NULL;
    const struct kperf_counts *counts;

    if (kperf_config_new(&config) < 0 || kperf_config_string(config, KPERF_OPT_EVENT, list) < 0 ||
        kperf_config_number(config, KPERF_OPT_START, 1) < 0 ||
        (on_cpus ? kperf_config_number(config, KPERF_OPT_ALL_CPUS, 1)
                 : kperf_config_number(config, KPERF_OPT_TID, gettid())) < 0)
        return -ENOMEM;

    int r = kperf_session_open(client, config, &session);

    if (r < 0 || (r = kperf_session_counts(session, KPERF_PER_SYSTEM, &counts)) < 0)
        return r;
    r = 1;
    for (size_t i = 0; i < counts->count; i++)
        r &= counts->counts[i]->status == KPERF_STATUS_EXACT ||
             (counts->counts[i]->status == KPERF_STATUS_SCALED && counts->counts[i]->running_ns);
    kperf_result_free(counts);
    return r;
}

int metric_events_exists(struct metric_events *events, uint32_t index, struct error *error) {
    const struct metric_event *event = &events->list.items[index];
    struct error failure = {0};
    int r = metric_events_resolve(events, index, &failure);

    if (r == 0 && !event->on_cpus && !event->slots && !event->is_time)
        r = try_counting(events->client, event->spec, false);
    if (r >= 0 || r == -EACCES || r == -EINVAL || r == -EOPNOTSUPP)
        return r >= 0 || r == -EACCES;
    *error = failure;
    return r;
}

void metric_events_format(const struct metric_events *events, const struct event_set *set,
                          struct buffer *out) {
    for (size_t i = 0; i < set->count; i++)
        buffer_printf(out, "%s%s",
                      i                ? ","
                      : set->count > 1 ? "{"
                                       : "",
                      events->list.items[set->items[i]].spec);
    buffer_text(out, set->count > 1 ? "}" : "");
}

/* A group that opens may still never run, as when the NMI watchdog holds one of its counters. */
bool metric_events_fit(struct metric_events *events, const struct event_set *set) {
    CLEANUP(buffer_deinit) struct buffer group = {0};
    bool on_cpus = true;

    if (set->count < 2 || set->count > GROUP_EVENTS_MAX)
        return set->count == 1;
    ARRAY_FOREACH (index, set)
        on_cpus &= events->list.items[*index].on_cpus;
    metric_events_format(events, set, &group);
    return buffer_cstring(&group) &&
           (try_counting(events->client, buffer_cstring(&group), false) > 0 ||
            (on_cpus && try_counting(events->client, buffer_cstring(&group), true) > 0));
}

bool event_set_has(const struct event_set *set, uint32_t event) {
    ARRAY_FOREACH (index, set)
        if (*index == event)
            return true;
    return false;
}

int event_set_add(struct event_set *set, uint32_t event) {
    return event_set_has(set, event) ? 0 : array_push(set, event);
}
