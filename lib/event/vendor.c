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
struct encode_argument {
    struct perf_event_attr *attr;
    char **full_name;
    size_t size;
    int index;
    int cpu;
    int flags;
    int padding;
};

_Static_assert(sizeof(struct encode_argument) == 40, "PFM_PERF_ENCODE_ABI0");

/* What libpfm4 made of a name. */
struct encoding {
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
static int encode(const char *name, struct encoding *out) {
    struct encode_argument argument = {.attr = &out->attr, .size = sizeof(argument), .cpu = -1};
    pfm_event_info_t event;

    LOCK_SCOPE(&library_lock);
    *out = (struct encoding){.attr.size = sizeof(out->attr)};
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

/* libpfm4 gets the modifiers too, as it knows which of them a model has. */
static void name_for_library(const struct spec *spec, char *out, size_t size) {
    const struct modifiers *modifiers = &spec->modifiers;
    char precise[32] = "";

    if (modifiers->precise)
        snprintf(precise, sizeof(precise), ":precise=%u", modifiers->precise);
    snprintf(out, size, "%s%s%s%s%s", spec->head, modifiers->user ? ":u" : "",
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

/* Takes from the library's attr what a name may decide. It sets more of its own accord. */
static int adopt_settings(struct spec *spec, const struct perf_event_attr *attr,
                          struct error *error) {
    struct modifiers *modifiers = &spec->modifiers;
    const char *name = spec->head;

    if (has_attribute(name, "u") || has_attribute(name, "k") || has_attribute(name, "h")) {
        modifiers->user = !attr->exclude_user;
        modifiers->kernel = !attr->exclude_kernel;
        modifiers->hypervisor |= has_attribute(name, "h") && !attr->exclude_hv;
        if (!modifiers->user && !modifiers->kernel && !modifiers->hypervisor)
            return spec_refuse(spec, error, MODIFIERS_REMEDY, "excludes every mode.");
    }
    if (has_attribute(name, "mg") || has_attribute(name, "mh")) {
        modifiers->guest = !attr->exclude_guest;
        modifiers->host = !attr->exclude_host;
    }
    modifiers->precise = attr->precise_ip;
    if (!spec->period && !spec->frequency)
        *(attr->freq ? &spec->frequency : &spec->period) = attr->sample_period;
    return 0;
}

static int add_encoding(struct parser *parser, const struct spec *spec,
                        const struct encoding *encoding) {
    struct perf_event_attr attr = {
        .type = encoding->attr.type,
        .config = encoding->attr.config,
        .config1 = encoding->attr.config1,
        .config2 = encoding->attr.config2,
    };
    bool uncore = encoding->model.type == PFM_PMU_TYPE_UNCORE;
    const struct pmu *home = NULL;
    enum event_class class = uncore ? EVENT_UNCORE : EVENT_HARDWARE;
    struct event *event;
    int r = parser_need_pmus(parser);

    if (r < 0)
        return r;
    if (encoding->model.is_present) {
        ARRAY_FOREACH (pmu, &parser->pmus.list)
            if (pmu->type == attr.type && (!uncore || pmu->kind == PMU_UNCORE))
                home = pmu;
        if (!home && (uncore || attr.type != PERF_TYPE_RAW))
            return error_set(parser->error, ERROR_UNSUPPORTED, LIST_REMEDY,
                             "The kernel has no PMU for the event '%s'.", spec->text);
        if (!home)
            return parser_add_core(parser, spec, attr);
        r = parser_classify(parser, spec, home, &class);
    }
    if (r >= 0)
        r = parser_add_event(parser, spec, class, 1, &event);
    return r < 0 ? r : parser_add_part(parser, spec, event, home, attr);
}

static int refuse(struct parser *parser, const struct spec *spec, int code) {
    CLEANUP(catalog_deinit) struct catalog catalog = {0};
    const char *remedy = "See 'kperfctl events' with the event's name for its unit masks.";

    switch (code) {
    case PFM_ERR_NOMEM:
        return -ENOMEM;
    case PFM_ERR_NOTSUPP:
        return error_set(parser->error, ERROR_UNSUPPORTED, LIST_REMEDY,
                         "The kernel has no PMU for the event '%s'.", spec->text);
    case PFM_ERR_UMASK:
        return spec_refuse(spec, parser->error, remedy, "needs a unit mask, as in EVENT:UMASK.");
    case PFM_ERR_ATTR:
        code = spec_refuse(spec, parser->error, remedy,
                           "has a unit mask or a modifier that its PMU lacks.");
        if (!*spec->tail && !strchr(spec->head, '=') &&
            catalog_add_vendor(&catalog, spec->head) >= 0)
            catalog_suggest(&catalog, spec->head, parser->error);
        return code;
    default:
        return spec_refuse(spec, parser->error, remedy, "is refused by libpfm4: %s.",
                           pfm_strerror(code));
    }
}

int resolve_vendor(struct parser *parser, const struct spec *spec) {
    char name[EVENT_NAME_MAX + 64];
    struct encoding encoding;

    name_for_library(spec, name, sizeof(name));

    int code = *spec->head ? encode(name, &encoding) : PFM_ERR_NOTFOUND;

    if (code != PFM_SUCCESS)
        return code == PFM_ERR_NOTFOUND ? 0 : refuse(parser, spec, code);
    if (!encoding.model.is_present && !(parser->flags & EVENT_PARSE_FOREIGN))
        return error_set(parser->error, ERROR_UNSUPPORTED, LIST_REMEDY,
                         "The event '%s' belongs to another CPU than this one: %s.", spec->text,
                         encoding.model.desc);
    if (encoding.attr.pinned || encoding.attr.exclusive || encoding.cpu >= 0)
        return spec_refuse(spec, parser->error, "Leave that out; give the session a list of CPUs.",
                           "sets pinned, excl or cpu, which are the daemon's to decide.");

    struct spec settled = *spec;
    int r = adopt_settings(&settled, &encoding.attr, parser->error);

    return r < 0 ? r : add_encoding(parser, &settled, &encoding);
}

/* An event that has unit masks is listed once for each. */
static int list_event(struct catalog *catalog, const char *model, const pfm_event_info_t *event) {
    struct arena *arena = &catalog->arena;
    size_t before = catalog->entries.count;
    int r = 0;

    for (int i = 0; r >= 0 && i < event->nattrs; i++) {
        pfm_event_attr_info_t mask = {.size = sizeof(mask)};

        if (pfm_get_event_attr_info(event->idx, i, PFM_OS_NONE, &mask) == PFM_SUCCESS &&
            mask.type == PFM_ATTR_UMASK)
            r = catalog_add(catalog, CATALOG_VENDOR,
                            arena_printf(arena, "%s::%s:%s", model, event->name, mask.name),
                            mask.desc ? mask.desc : "");
    }
    if (r < 0 || catalog->entries.count > before)
        return r;
    return catalog_add(catalog, CATALOG_VENDOR, arena_printf(arena, "%s::%s", model, event->name),
                       event->desc ? event->desc : "");
}

int catalog_add_vendor(struct catalog *catalog, const char *hint) {
    const char *end = hint ? strstr(hint, "::") : NULL;
    size_t length = end ? (size_t)(end - hint) : 0;
    pfm_event_info_t event;
    pfm_pmu_info_t model;
    int r = 0;

    LOCK_SCOPE(&library_lock);
    for (pfm_pmu_t number = PFM_PMU_NONE; library_is_ready() && number < PFM_PMU_MAX; number++) {
        if (!read_model(number, &model))
            continue;
        if (length ? strncasecmp(model.name, hint, length) != 0 || model.name[length]
                   : !model.is_present)
            continue;
        for (int i = model.first_event; r >= 0 && i != -1; i = pfm_get_event_next(i))
            if (read_event(i, &event))
                r = list_event(catalog, model.name, &event);
    }
    return r;
}
