/* PMU/TERMS/, and the names in any PMU's events/ on their own. */
#include "lib/base/parse.h"
#include "lib/event/catalog.h"
#include "lib/event/nearest.h"
#include "lib/event/parser.h"
#include "lib/proc/topology.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>

#define UNCORE_PREFIX "uncore_"

struct choice {
    ARRAY(const struct pmu *) pmus;
};

/* An event on one PMU, while its terms are applied. */
struct draft {
    const struct pmu *pmu;
    struct perf_event_attr attr;
    char alias[NAME_MAX + 1]; /* as sysfs spells it; or empty */
};

/* Files such as "energy-pkg.scale" describe an alias, and are none themselves. */
static bool is_alias(const char *name) {
    return !strchr(name, '.');
}

/* 1 with the name as sysfs spells it, or 0. */
static int find_file(const struct pmu *pmu, const char *folder, const char *name,
                     char out[NAME_MAX + 1]) {
    CLEANUP(names_deinit) struct names names = {0};
    int r = pmu_list(pmu, folder, &names);
    const char *found = r < 0 || !is_alias(name) ? NULL : names_find(&names, name);

    if (!found)
        return r;
    snprintf(out, NAME_MAX + 1, "%s", found);
    return 1;
}

static int refuse_term(struct parser *parser, const struct spec *spec, const struct pmu *pmu,
                       const char *name) {
    CLEANUP(names_deinit) struct names names = {0};
    struct nearest nearest = {.wanted = name};

    if (pmu_list(pmu, "events", &names) >= 0 && pmu_list(pmu, "format", &names) >= 0)
        ARRAY_FOREACH (candidate, &names.list)
            if (is_alias(*candidate))
                nearest_offer(&nearest, *candidate, *candidate);

    int r = spec_refuse(spec, parser->error, LIST_REMEDY,
                        "names '%s', which is no event or term of the PMU %s.", name, pmu->name);

    nearest_suggest(&nearest, parser->error);
    return r;
}

/* 0 if the PMU's format has no such term. */
static int apply_format_term(struct parser *parser, const struct spec *spec, struct draft *draft,
                             const struct term *term) {
    char name[NAME_MAX + 1];
    struct pmu_term place;
    uint64_t value = 1;

    snprintf(name, sizeof(name), "%s", term->name);
    if (pmu_find_term(draft->pmu, name, &place) == -ENOENT)
        for (char *at = name; *at; at++)
            *at = (char)tolower((unsigned char)*at);

    int r = pmu_find_term(draft->pmu, name, &place);

    if (r == -EOPNOTSUPP)
        return spec_refuse(spec, parser->error, "Leave it out.",
                           "has the term '%s', which lies outside config, config1 and config2.",
                           name);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    if (term->value && parse_u64(term->value, &value) < 0)
        return spec_refuse(spec, parser->error, "Use decimal, or hexadecimal after 0x.",
                           "needs a number for '%s', not '%s'.", name, term->value);
    r = pmu_set_term(draft->pmu, name, value, &draft->attr);
    if (r == -ERANGE)
        return spec_refuse(spec, parser->error, "Give a smaller value.",
                           "has a value too large for the %d bits of '%s'.",
                           __builtin_popcountll(place.mask), name);
    return r < 0 ? r : 1;
}

static bool spec_has_term(const struct spec *spec, const char *name) {
    for (size_t i = 0; i < spec->term_count; i++)
        if (strcasecmp(spec->terms[i].name, name) == 0)
            return true;
    return false;
}

static int apply_alias(struct parser *parser, const struct spec *spec, struct draft *draft) {
    struct term terms[TERMS_MAX];
    char text[PMU_TEXT_MAX];
    int r = pmu_read(draft->pmu, "events", draft->alias, text);
    int count = r < 0 ? r : terms_split(text, terms);

    for (int i = 0; i < count; i++) {
        /* What the caller wrote wins, in whichever order. */
        if (spec_has_term(spec, terms[i].name) || strcmp(terms[i].name, "period") == 0)
            continue;
        if (terms[i].value && strcmp(terms[i].value, "?") == 0)
            return spec_refuse(spec, parser->error, "Add it among the terms, with its value.",
                               "needs the term '%s'.", terms[i].name);
        r = apply_format_term(parser, spec, draft, &terms[i]);
        if (r <= 0)
            return r < 0 ? r : refuse_term(parser, spec, draft->pmu, terms[i].name);
    }
    return count < 0 ? count : 1;
}

/* A word that says which event: an alias, a raw config or a generic name. 0 if it is none. */
static int apply_event(struct parser *parser, const struct spec *spec, struct draft *draft,
                       const char *name) {
    uint64_t config;

    if (*draft->alias)
        return spec_refuse(spec, parser->error, "Give each its own pair of slashes.",
                           "names '%s' after the event '%s'.", name, draft->alias);

    int r = find_file(draft->pmu, "events", name, draft->alias);

    if (r != 0)
        return r < 0 ? r : apply_alias(parser, spec, draft);
    if (raw_find(name, &config)) {
        draft->attr.config |= config;
        return 1;
    }

    /* Never beside other terms: a generic config's upper half would choose the PMU. */
    struct perf_event_attr attr = {0};

    if (draft->pmu->kind != PMU_CORE || spec->term_count != 1 || !generic_find(name, &attr) ||
        attr.type == PERF_TYPE_SOFTWARE)
        return 0;
    if (parser->pmus.core_count > 1)
        generic_aim(&attr, draft->pmu);
    draft->attr = attr;
    return 1;
}

static int apply_terms(struct parser *parser, const struct spec *spec, struct draft *draft) {
    for (const struct term *term = spec->terms; term < spec->terms + spec->term_count; term++) {
        int r = apply_format_term(parser, spec, draft, term);

        if (r == 0 && !term->value)
            r = apply_event(parser, spec, draft, term->name);
        if (r <= 0)
            return r < 0 ? r : refuse_term(parser, spec, draft->pmu, term->name);
    }
    return 0;
}

/* The text of ALIAS.SUFFIX; empty if there is no such file. */
static int read_property(const struct draft *draft, const char *suffix, char out[PMU_TEXT_MAX]) {
    char name[2 * NAME_MAX];

    snprintf(name, sizeof(name), "%s.%s", draft->alias, suffix);

    int r = pmu_read(draft->pmu, "events", name, out);

    if (r < 0)
        *out = 0;
    return r == -ENOENT ? 0 : r;
}

static int read_properties(struct parser *parser, const struct spec *spec,
                           const struct draft *draft, struct event *event) {
    enum {
        SCALE,
        UNIT,
        PER_PACKAGE,
        SNAPSHOT
    };
    static const char *const suffixes[] = {"scale", "unit", "per-pkg", "snapshot"};
    char texts[COUNT_OF(suffixes)][PMU_TEXT_MAX];

    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        int r = read_property(draft, suffixes[i], texts[i]);

        if (r < 0)
            return r;
    }

    double scale = *texts[SCALE] ? strtod(texts[SCALE], NULL) : 1;

    if (!isfinite(scale) || scale <= 0)
        return spec_refuse(spec, parser->error, "Name it by its terms, for the unscaled count.",
                           "has the scale '%.40s' in sysfs.", texts[SCALE]);
    if (event->part_count &&
        (scale != event->scale || strcmp(texts[UNIT], event->unit ? event->unit : "") != 0))
        return spec_refuse(spec, parser->error, "Name each PMU in an event of its own.",
                           "has another scale or unit on %s than on %s, so they cannot be summed.",
                           draft->pmu->name, event->parts[0].pmu);
    event->scale = scale;
    event->per_package = *texts[PER_PACKAGE] == '1';
    event->snapshot = *texts[SNAPSHOT] == '1';
    if (!*texts[UNIT] || event->unit)
        return 0;
    event->unit = arena_strdup(&parser->list->arena, texts[UNIT]);
    return event->unit ? 0 : -ENOMEM;
}

static int keep_one_cpu_a_package(struct parser *parser, struct event *event) {
    CLEANUP(topology_deinit) struct topology topology = {0};
    int r = topology_init(&topology, parser->sysfs);

    for (size_t i = 0; r >= 0 && i < event->part_count; i++) {
        struct event_part *part = &event->parts[i];
        struct cpus kept = {0};

        CPUS_FOREACH (cpu, part->cpus ? part->cpus : &topology.online) {
            bool covered = false;

            CPUS_FOREACH (other, &kept)
                covered |= topology_place(&topology, other).socket ==
                           topology_place(&topology, cpu).socket;
            if (!covered)
                cpus_add(&kept, cpu);
        }
        part->cpus = event_list_keep_cpus(parser->list, &kept);
        r = part->cpus ? 0 : -ENOMEM;
    }
    return r;
}

static int add_on_pmu(struct parser *parser, const struct spec *spec, struct event *event,
                      const struct pmu *pmu, const char *alias) {
    struct draft draft = {.pmu = pmu, .attr.type = pmu->type};
    int r = alias ? apply_event(parser, spec, &draft, alias) : 0;

    if (r >= 0)
        r = apply_terms(parser, spec, &draft);
    if (r >= 0)
        r = read_properties(parser, spec, &draft, event);
    return r < 0 ? r : parser_add_part(parser, spec, event, pmu, draft.attr);
}

static int add_on_pmus(struct parser *parser, const struct spec *spec, const struct choice *choice,
                       const char *alias) {
    const struct pmu *first = choice->pmus.items[0];
    enum event_class class;
    struct event *event;
    int r = parser_classify(parser, spec, first, &class);

    if (r >= 0)
        r = parser_add_event(parser, spec, class, choice->pmus.count, &event);
    if (r < 0)
        return r;
    ARRAY_FOREACH (pmu, &choice->pmus) {
        if ((*pmu)->kind != first->kind)
            return spec_refuse(spec, parser->error, "Use a narrower pattern.",
                               "covers PMUs of different kinds, %s and %s.", first->name,
                               (*pmu)->name);
        r = add_on_pmu(parser, spec, event, *pmu, alias);
        if (r < 0)
            return r;
    }
    r = event->per_package ? keep_one_cpu_a_package(parser, event) : 0;
    return r < 0 ? r : 1;
}

static bool is_instance_of(const char *name, const char *family) {
    return fnmatch(family, name, FNM_CASEFOLD) == 0 ||
           (strlen(family) == pmu_family_length(name) &&
            strncasecmp(family, name, strlen(family)) == 0);
}

static bool pmu_is_covered(const struct pmu *pmu, const char *head) {
    if (strncmp(pmu->name, UNCORE_PREFIX, strlen(UNCORE_PREFIX)) == 0 &&
        is_instance_of(pmu->name + strlen(UNCORE_PREFIX), head))
        return true;
    return is_instance_of(pmu->name, head) ||
           (pmu->kind == PMU_CORE && strcasecmp(head, "cpu") == 0);
}

int resolve_pmu(struct parser *parser, const struct spec *spec) {
    CLEANUP(array_cleanup) struct choice choice = {0};
    int r = spec->has_slashes ? parser_need_pmus(parser) : 0;

    if (r < 0 || !spec->has_slashes)
        return r;
    ARRAY_FOREACH (pmu, &parser->pmus.list) {
        bool exact = strcasecmp(pmu->name, spec->head) == 0;

        if (exact)
            choice.pmus.count = 0;
        if (pmu_is_covered(pmu, spec->head) && array_push(&choice.pmus, pmu) < 0)
            return -ENOMEM;
        if (exact)
            break;
    }
    return choice.pmus.count ? add_on_pmus(parser, spec, &choice, NULL) : 0;
}

/* Whether two names differ only in their numbers, as hisi_sccl1_l3c0 and hisi_sccl3_l3c12. */
static bool are_alike(const char *a, const char *b) {
    const char *a_end = a + pmu_family_length(a);
    const char *b_end = b + pmu_family_length(b);

    for (;; a++, b++) {
        a += strspn(a, "0123456789");
        b += strspn(b, "0123456789");
        if (a >= a_end || b >= b_end || *a != *b)
            return a >= a_end && b >= b_end;
    }
}

static int choose_by_alias(struct parser *parser, const char *alias, bool core,
                           struct choice *choice) {
    ARRAY_FOREACH (pmu, &parser->pmus.list) {
        char spelling[NAME_MAX + 1];
        int r = (pmu->kind == PMU_CORE) == core ? find_file(pmu, "events", alias, spelling) : 0;

        if (r > 0)
            r = array_push(&choice->pmus, pmu);
        if (r < 0)
            return r;
    }
    return 0;
}

int resolve_alias(struct parser *parser, const struct spec *spec) {
    CLEANUP(array_cleanup) struct choice choice = {0};

    if (strpbrk(spec->head, ":."))
        return 0;

    int r = parser_need_pmus(parser);

    if (r >= 0)
        r = choose_by_alias(parser, spec->head, true, &choice);
    if (r >= 0 && !choice.pmus.count)
        r = choose_by_alias(parser, spec->head, false, &choice);
    if (r < 0 || !choice.pmus.count)
        return r;

    const char *first = choice.pmus.items[0]->name;

    ARRAY_FOREACH (pmu, &choice.pmus)
        if ((*pmu)->kind != PMU_CORE && !are_alike(first, (*pmu)->name))
            return spec_refuse(spec, parser->error, "Say which, as in PMU/EVENT/.",
                               "exists on both %s and %s.", first, (*pmu)->name);
    return add_on_pmus(parser, spec, &choice, spec->head);
}

static int list_pmu(struct catalog *catalog, const struct pmu *pmu, size_t instances) {
    CLEANUP(names_deinit) struct names names = {0};
    int length = (int)(instances > 1 ? pmu_family_length(pmu->name) : strlen(pmu->name));
    struct draft draft = {.pmu = pmu};
    char terms[PMU_TEXT_MAX];
    char unit[PMU_TEXT_MAX];
    char over[48] = "";
    int r = pmu_list(pmu, "events", &names);

    if (instances > 1)
        snprintf(over, sizeof(over), ", summed over %zu units", instances);
    ARRAY_FOREACH (name, &names.list) {
        snprintf(draft.alias, sizeof(draft.alias), "%s", *name);
        if (r < 0 || !is_alias(*name) || pmu_read(pmu, "events", *name, terms) < 0 ||
            read_property(&draft, "unit", unit) < 0)
            continue;
        r = catalog_add(
            catalog, pmu->kind == PMU_UNCORE ? CATALOG_UNCORE : CATALOG_PMU,
            arena_printf(&catalog->arena, "%.*s/%s/", length, pmu->name, *name),
            arena_printf(&catalog->arena, "%s%s%s%s", terms, *unit ? ", in " : "", unit, over));
    }
    return r;
}

static bool are_siblings(const struct pmu *a, const struct pmu *b) {
    size_t length = pmu_family_length(a->name);

    return a->kind == PMU_UNCORE && b->kind == PMU_UNCORE && a->name[length] &&
           length == pmu_family_length(b->name) && strncmp(a->name, b->name, length) == 0 &&
           b->name[length];
}

int catalog_add_sysfs(struct catalog *catalog, const struct pmus *pmus) {
    int r = 0;

    for (size_t first = 0, end = 1; r >= 0 && first < pmus->list.count; first = end++) {
        const struct pmu *pmu = &pmus->list.items[first];

        while (end < pmus->list.count && are_siblings(pmu, &pmus->list.items[end]))
            end++;
        if (pmu->kind == PMU_CORE || pmu->kind == PMU_UNCORE || pmu->kind == PMU_OTHER)
            r = list_pmu(catalog, pmu, end - first);
    }
    return r;
}
