/* [MODEL::]EVENT[:UMASK...][:ATTRIBUTE=VALUE...], as libpfm4 knows them. */
#include "lib/base/thread.h"
#include "lib/event/catalog.h"
#include "lib/event/parser.h"

#include <perfmon/pfmlib.h>
#include <stdio.h>

/*
 * From <perfmon/pfmlib_perf_event.h>, which cannot be included: it brings its own, older copy of
 * <linux/perf_event.h>.
 */
struct libpfm_encode_arg {
    struct perf_event_attr *attr;
    char **full_name;
    size_t size;
    int index;
    int cpu;
    int flags;
    int padding;
};

_Static_assert(sizeof(struct libpfm_encode_arg) == 40, "PFM_PERF_ENCODE_ABI0");

/* What libpfm4 made of a name. */
struct libpfm_encoding {
    struct perf_event_attr attr;
    pfm_pmu_info_t model;
    int cpu;
};

static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;

/* libpfm4 takes options only from the environment, which is safe to change only before main. */
__attribute__((constructor)) static void configure_library(void) {
    setenv("LIBPFM_ENCODE_INACTIVE", "1", 1);
    /* Its own generic events and tracepoints: we have ours, and check rights on them. */
    setenv("LIBPFM_DISABLED_PMUS", "perf", 1);
}

/* Call with the lock held. */
static bool library_is_ready(void) {
    static bool ready;

    ready = ready || pfm_initialize() == PFM_SUCCESS;
    return ready;
}

static bool read_model(pfm_pmu_t number, pfm_pmu_info_t *model) {
    *model = (pfm_pmu_info_t){.size = sizeof(*model)};
    return pfm_get_pmu_info(number, model) == PFM_SUCCESS && model->type != PFM_PMU_TYPE_OS_GENERIC;
}

static bool read_event(int index, pfm_event_info_t *event) {
    *event = (pfm_event_info_t){.size = sizeof(*event)};
    return pfm_get_event_info(index, PFM_OS_NONE, event) == PFM_SUCCESS;
}

/* Returns a PFM_ code. */
static int encode(const char *name, struct libpfm_encoding *out) {
    struct libpfm_encode_arg argument = {.attr = &out->attr, .size = sizeof(argument), .cpu = -1};
    pfm_event_info_t event;

    LOCK_SCOPE(&library_lock);
    *out = (struct libpfm_encoding){.attr.size = sizeof(out->attr)};
    if (!library_is_ready())
        return PFM_ERR_NOTFOUND;

    int code =
        pfm_get_os_event_encoding(name, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT_EXT, &argument);

    if (code == PFM_SUCCESS &&
        !(read_event(argument.index, &event) && read_model(event.pmu, &out->model)))
        return PFM_ERR_NOTFOUND;
    out->cpu = argument.cpu;
    return code;
}

bool vendor_knows(const char *name) {
    struct libpfm_encoding encoding;
    int code = encode(name, &encoding);

    return code == PFM_SUCCESS || code == PFM_ERR_NOTSUPP;
}

/* libpfm4 gets the modifiers too, as it knows which of them a model has. */
static void name_for_library(const struct parsed_event *parsed, char *out, size_t size) {
    const struct event_modifiers *modifiers = &parsed->modifiers;
    char precise[32] = "";

    if (modifiers->precise)
        snprintf(precise, sizeof(precise), ":precise=%u", modifiers->precise);
    snprintf(out, size, "%s%s%s%s%s", parsed->head, modifiers->user ? ":u" : "",
             modifiers->kernel ? ":k" : "", modifiers->hypervisor ? ":h" : "", precise);
}

/* Whether libpfm4's own spelling of a modifier, as ":u=1" or ".u", is inside the name. */
static bool has_attribute(const char *name, const char *attribute) {
    size_t length = strlen(attribute);

    for (const char *at = name; (at = strpbrk(at, ":.")); at++)
        if (strncasecmp(at + 1, attribute, length) == 0 && strchr(":.=", at[1 + length]))
            return true;
    return false;
}

/* Takes from libpfm4's attr only what the name asked for: libpfm4 also sets defaults. */
static int adopt_settings(struct parsed_event *parsed, const struct perf_event_attr *attr,
                          struct error *error) {
    struct event_modifiers *modifiers = &parsed->modifiers;
    const char *name = parsed->head;

    if (has_attribute(name, "u") || has_attribute(name, "k") || has_attribute(name, "h")) {
        modifiers->user = !attr->exclude_user;
        modifiers->kernel = !attr->exclude_kernel;
        modifiers->hypervisor |= has_attribute(name, "h") && !attr->exclude_hv;
        if (!modifiers->user && !modifiers->kernel && !modifiers->hypervisor)
            return event_refuse(parsed, error, MODIFIERS_REMEDY, "excludes every mode.");
    }
    if (has_attribute(name, "mg") || has_attribute(name, "mh")) {
        modifiers->guest = !attr->exclude_guest;
        modifiers->host = !attr->exclude_host;
    }
    modifiers->precise = attr->precise_ip;
    if (!parsed->period && !parsed->frequency)
        *(attr->freq ? &parsed->frequency : &parsed->period) = attr->sample_period;
    return 0;
}

/* libpfm4 gives the first box that has a name. perf sums them all. */
static int add_on_every_box(struct event_parser *parser, const struct parsed_event *parsed,
                            const struct pmu *first, struct perf_event_attr attr) {
    struct event *event;
    size_t boxes = 0;

    ARRAY_FOREACH (pmu, &parser->pmus.list)
        boxes += pmu == first || pmus_are_siblings(first, pmu);

    int r = parser_add_event(parser, parsed, EVENT_UNCORE, boxes, &event);

    ARRAY_FOREACH (pmu, &parser->pmus.list) {
        attr.type = pmu->type;
        if (r >= 0 && (pmu == first || pmus_are_siblings(first, pmu)))
            r = parser_add_part(parser, parsed, event, pmu, attr);
    }
    return r;
}

/* The name as the present core model that `pmu` serves has it. False if there is none. */
static bool encode_for_core(const struct parsed_event *parsed, const struct pmu *pmu,
                            struct libpfm_encoding *encoding) {
    char name[EVENT_NAME_MAX + 128];
    pfm_pmu_info_t model;

    for (pfm_pmu_t number = PFM_PMU_NONE; number < PFM_PMU_MAX; number++) {
        if (!read_model(number, &model) || !model.is_present || model.type != PFM_PMU_TYPE_CORE)
            continue;

        size_t length = (size_t)snprintf(name, 64, "%.60s::", model.name);

        name_for_library(parsed, name + length, sizeof(name) - length);
        if (encode(name, encoding) == PFM_SUCCESS && encoding->attr.type == pmu->type)
            return true;
    }
    return false;
}

static struct perf_event_attr attr_of(const struct libpfm_encoding *encoding) {
    return (struct perf_event_attr){
        .type = encoding->attr.type,
        .config = encoding->attr.config,
        .config1 = encoding->attr.config1,
        .config2 = encoding->attr.config2,
    };
}

/* On a hybrid CPU each kind of core has its own table, and a plain name stands for them all. */
static int add_on_every_core(struct event_parser *parser, const struct parsed_event *parsed,
                             const char *first_model) {
    struct libpfm_encoding encoding;
    struct event *event;
    int r = parser_add_event(parser, parsed, EVENT_HARDWARE, parser->pmus.core_count, &event);

    ARRAY_FOREACH (pmu, &parser->pmus.list) {
        if (r < 0 || pmu->kind != PMU_CORE)
            continue;
        if (encode_for_core(parsed, pmu, &encoding)) {
            r = parser_add_part(parser, parsed, event, pmu, attr_of(&encoding));
            continue;
        }
        r = error_set(parser->error, ERROR_UNSUPPORTED, "",
                      "The event '%s' has no total, as %s lacks it.", parsed->text, pmu->name);
        error_remedy(parser->error, "To count it where it exists, write %s::%s.", first_model,
                     parsed->text);
    }
    return r;
}

static int add_encoding(struct event_parser *parser, const struct parsed_event *parsed,
                        const struct libpfm_encoding *encoding) {
    struct perf_event_attr attr = attr_of(encoding);
    bool names_model = strstr(parsed->head, "::");
    bool uncore = encoding->model.type == PFM_PMU_TYPE_UNCORE;
    const struct pmu *owner = NULL;
    enum event_class class = uncore ? EVENT_UNCORE : EVENT_HARDWARE;
    int r = parser_need_pmus(parser);

    if (r < 0)
        return r;
    if (encoding->model.is_present) {
        ARRAY_FOREACH (pmu, &parser->pmus.list)
            if (pmu->type == attr.type && (!uncore || pmu->kind == PMU_UNCORE))
                owner = pmu;
        if (!owner && (uncore || attr.type != PERF_TYPE_RAW))
            return error_set(parser->error, ERROR_UNSUPPORTED, LIST_REMEDY,
                             "The kernel has no PMU for the event '%s'.", parsed->text);
        if (!owner)
            return parser_add_core(parser, parsed, attr);
        r = parser_classify(parser, parsed, owner, &class);
        if (r < 0)
            return r;
        if (!names_model && class == EVENT_UNCORE)
            return add_on_every_box(parser, parsed, owner, attr);
        if (!names_model && class == EVENT_HARDWARE && parser->pmus.core_count > 1)
            return add_on_every_core(parser, parsed, encoding->model.name);
    }
    return parser_add_single(parser, parsed, class, owner, attr);
}

static int refuse(struct event_parser *parser, const struct parsed_event *parsed, int code) {
    CLEANUP(catalog_deinit) struct catalog catalog = {0};
    const char *remedy = "See 'kperfctl events' with the event's name for its unit masks.";

    switch (code) {
    case PFM_ERR_NOMEM:
        return -ENOMEM;
    case PFM_ERR_NOTSUPP:
        return error_set(parser->error, ERROR_UNSUPPORTED, LIST_REMEDY,
                         "The kernel has no PMU for the event '%s'.", parsed->text);
    case PFM_ERR_UMASK:
        return event_refuse(parsed, parser->error, remedy, "needs a unit mask, as in EVENT:UMASK.");
    case PFM_ERR_ATTR:
        code = event_refuse(parsed, parser->error, remedy,
                            "has a unit mask or a modifier that its PMU lacks.");
        if (!*parsed->tail && !strchr(parsed->head, '=') &&
            catalog_add_vendor(&catalog, parsed->head) >= 0)
            catalog_suggest(&catalog, parsed->head, parser->error);
        return code;
    default:
        return event_refuse(parsed, parser->error, remedy, "is refused by libpfm4: %s.",
                            pfm_strerror(code));
    }
}

int resolve_vendor(struct event_parser *parser, const struct parsed_event *parsed) {
    char name[EVENT_NAME_MAX + 64];
    struct libpfm_encoding encoding;

    name_for_library(parsed, name, sizeof(name));

    int code = *parsed->head ? encode(name, &encoding) : PFM_ERR_NOTFOUND;

    if (code != PFM_SUCCESS)
        return code == PFM_ERR_NOTFOUND ? 0 : refuse(parser, parsed, code);
    if (!encoding.model.is_present && !(parser->flags & EVENT_PARSE_FOREIGN))
        return error_set(parser->error, ERROR_UNSUPPORTED, LIST_REMEDY,
                         "The event '%s' belongs to another CPU than this one: %s.", parsed->text,
                         encoding.model.desc);
    if (encoding.attr.pinned || encoding.attr.exclusive || encoding.cpu >= 0)
        return event_refuse(parsed, parser->error,
                            "Use the modifiers D and e, and give the session a list of CPUs.",
                            "sets pinned, excl or cpu, which are the daemon's to decide.");

    struct parsed_event merged = *parsed;
    int r = adopt_settings(&merged, &encoding.attr, parser->error);

    return r < 0 ? r : add_encoding(parser, &merged, &encoding);
}

/* An event that has unit masks is listed once for each. */
static int list_event(struct catalog *catalog, const char *model, const pfm_event_info_t *event) {
    struct arena *arena = &catalog->arena;
    size_t before = catalog->entries.count;

    for (int i = 0; i < event->nattrs; i++) {
        pfm_event_attr_info_t mask = {.size = sizeof(mask)};

        if (pfm_get_event_attr_info(event->idx, i, PFM_OS_NONE, &mask) == PFM_SUCCESS &&
            mask.type == PFM_ATTR_UMASK &&
            catalog_add(catalog, CATALOG_VENDOR,
                        arena_printf(arena, "%s::%s:%s", model, event->name, mask.name),
                        mask.desc ? mask.desc : "") < 0)
            return -ENOMEM;
    }
    if (catalog->entries.count > before)
        return 0;
    return catalog_add(catalog, CATALOG_VENDOR, arena_printf(arena, "%s::%s", model, event->name),
                       event->desc ? event->desc : "");
}

int catalog_add_vendor(struct catalog *catalog, const char *hint) {
    const char *end = hint ? strstr(hint, "::") : NULL;
    size_t length = end ? (size_t)(end - hint) : 0;
    pfm_event_info_t event;
    pfm_pmu_info_t model;

    LOCK_SCOPE(&library_lock);
    for (pfm_pmu_t number = PFM_PMU_NONE; library_is_ready() && number < PFM_PMU_MAX; number++) {
        if (!read_model(number, &model))
            continue;
        if (length ? strncasecmp(model.name, hint, length) != 0 || model.name[length]
                   : !model.is_present)
            continue;
        for (int i = model.first_event; i != -1; i = pfm_get_event_next(i))
            if (read_event(i, &event) && list_event(catalog, model.name, &event) < 0)
                return -ENOMEM;
    }
    return 0;
}
