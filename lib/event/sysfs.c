/* PMU/TERMS/, and the names in any PMU's events/ on their own. */
#include "lib/base/parse.h"
#include "lib/base/suggestions.h"
#include "lib/event/catalog.h"
#include "lib/event/parser.h"
#include "lib/proc/topology.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>

#define UNCORE_PREFIX "uncore_"

struct pmu_matches {
    ARRAY(const struct pmu *) pmus;
};

/* An event on one PMU, while its terms are applied. */
struct pmu_event {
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
    CLEANUP(dir_names_deinit) struct dir_names names = {0};
    int r = pmu_list(pmu, folder, &names);
    const char *found = r < 0 || !is_alias(name) ? NULL : dir_names_find(&names, name);

    if (!found)
        return r;
    snprintf(out, NAME_MAX + 1, "%s", found);
    return 1;
}

static int refuse_term(struct event_parser *parser, const struct parsed_event *parsed,
                       const struct pmu *pmu, const char *name) {
    CLEANUP(dir_names_deinit) struct dir_names names = {0};
    struct suggestions suggestions = suggestions_for(name);

    if (pmu_list(pmu, "events", &names) >= 0 && pmu_list(pmu, "format", &names) >= 0)
        ARRAY_FOREACH (candidate, &names.list)
            if (is_alias(*candidate))
                suggestions_offer(&suggestions, *candidate, *candidate);

    int r = event_refuse(parsed, parser->error, LIST_REMEDY,
                         "names '%s', which is no event or term of the PMU %s.", name, pmu->name);

    suggestions_to_remedy(&suggestions, parser->error);
    return r;
}

/* 0 if the PMU's format has no such term. */
static int apply_format_term(struct event_parser *parser, const struct parsed_event *parsed,
                             struct pmu_event *on_pmu, const struct event_term *term) {
    char name[NAME_MAX + 1];
    struct pmu_term place;
    uint64_t value = 1;

    snprintf(name, sizeof(name), "%s", term->name);
    if (pmu_find_term(on_pmu->pmu, name, &place) == -ENOENT)
        for (char *at = name; *at; at++)
            *at = (char)tolower((unsigned char)*at);

    int r = pmu_find_term(on_pmu->pmu, name, &place);

    if (r == -EOPNOTSUPP)
        return event_refuse(parsed, parser->error, "Leave it out.",
                            "has the term '%s', which lies outside config to config3.", name);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    if (term->value && parse_u64(term->value, &value) < 0)
        return event_refuse(parsed, parser->error, "Use decimal, or hexadecimal after 0x.",
                            "needs a number for '%s', not '%s'.", name, term->value);
    r = pmu_set_term(on_pmu->pmu, name, value, &on_pmu->attr);
    if (r == -ERANGE)
        return event_refuse(parsed, parser->error, "Give a smaller value.",
                            "has a value too large for the %d bits of '%s'.",
                            __builtin_popcountll(place.mask), name);
    return r < 0 ? r : 1;
}

static bool has_term(const struct parsed_event *parsed, const char *name) {
    for (size_t i = 0; i < parsed->term_count; i++)
        if (strcasecmp(parsed->terms[i].name, name) == 0)
            return true;
    return false;
}

static int apply_alias(struct event_parser *parser, const struct parsed_event *parsed,
                       struct pmu_event *on_pmu) {
    struct event_term terms[TERMS_MAX];
    char text[PMU_TEXT_MAX];
    int r = pmu_read(on_pmu->pmu, "events", on_pmu->alias, text);
    int count = r < 0 ? r : terms_split(text, terms);

    for (int i = 0; i < count; i++) {
        /* What the caller wrote wins, in whichever order. */
        if (has_term(parsed, terms[i].name) || strcmp(terms[i].name, "period") == 0)
            continue;
        if (terms[i].value && strcmp(terms[i].value, "?") == 0)
            return event_refuse(parsed, parser->error, "Add it among the terms, with its value.",
                                "needs the term '%s'.", terms[i].name);
        r = apply_format_term(parser, parsed, on_pmu, &terms[i]);
        if (r <= 0)
            return r < 0 ? r : refuse_term(parser, parsed, on_pmu->pmu, terms[i].name);
    }
    return count < 0 ? count : 1;
}

/* A word that says which event: an alias, a raw config or a generic name. 0 if it is none. */
static int apply_event(struct event_parser *parser, const struct parsed_event *parsed,
                       struct pmu_event *on_pmu, const char *name) {
    uint64_t config;

    if (*on_pmu->alias)
        return event_refuse(parsed, parser->error, "Give each its own pair of slashes.",
                            "names '%s' after the event '%s'.", name, on_pmu->alias);

    int r = find_file(on_pmu->pmu, "events", name, on_pmu->alias);

    if (r != 0)
        return r < 0 ? r : apply_alias(parser, parsed, on_pmu);
    if (raw_find(name, &config)) {
        on_pmu->attr.config |= config;
        return 1;
    }

    /* Never beside other terms: a generic config's upper half would choose the PMU. */
    struct perf_event_attr attr = {0};

    if (on_pmu->pmu->kind != PMU_CORE || parsed->term_count != 1 || !generic_find(name, &attr) ||
        attr.type == PERF_TYPE_SOFTWARE)
        return 0;
    if (parser->pmus.core_count > 1)
        generic_set_pmu(&attr, on_pmu->pmu);
    on_pmu->attr = attr;
    return 1;
}

static int apply_terms(struct event_parser *parser, const struct parsed_event *parsed,
                       struct pmu_event *on_pmu) {
    for (const struct event_term *term = parsed->terms; term < parsed->terms + parsed->term_count;
         term++) {
        int r = apply_format_term(parser, parsed, on_pmu, term);

        if (r == 0 && !term->value)
            r = apply_event(parser, parsed, on_pmu, term->name);
        if (r <= 0)
            return r < 0 ? r : refuse_term(parser, parsed, on_pmu->pmu, term->name);
    }
    return 0;
}

/* The text of ALIAS.SUFFIX; empty if there is no such file. */
static int read_property(const struct pmu_event *on_pmu, const char *suffix,
                         char out[PMU_TEXT_MAX]) {
    char name[2 * NAME_MAX];

    snprintf(name, sizeof(name), "%s.%s", on_pmu->alias, suffix);

    int r = pmu_read(on_pmu->pmu, "events", name, out);

    if (r < 0)
        *out = 0;
    return r == -ENOENT ? 0 : r;
}

static int read_properties(struct event_parser *parser, const struct parsed_event *parsed,
                           const struct pmu_event *on_pmu, struct event *event) {
    enum {
        SCALE,
        UNIT,
        PER_PACKAGE,
        SNAPSHOT
    };
    static const char *const suffixes[] = {"scale", "unit", "per-pkg", "snapshot"};
    char texts[COUNT_OF(suffixes)][PMU_TEXT_MAX];

    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        int r = read_property(on_pmu, suffixes[i], texts[i]);

        if (r < 0)
            return r;
    }

    double scale = *texts[SCALE] ? strtod(texts[SCALE], NULL) : 1;

    if (!isfinite(scale) || scale <= 0)
        return event_refuse(parsed, parser->error, "Name it by its terms, for the unscaled count.",
                            "has the scale '%.40s' in sysfs.", texts[SCALE]);
    if (event->part_count &&
        (scale != event->scale || strcmp(texts[UNIT], event->unit ? event->unit : "") != 0))
        return event_refuse(parsed, parser->error, "Name each PMU in an event of its own.",
                            "has another scale or unit on %s than on %s, so they cannot be summed.",
                            on_pmu->pmu->name, event->parts[0].pmu);
    event->scale = scale;
    event->per_package = *texts[PER_PACKAGE] == '1';
    event->snapshot = *texts[SNAPSHOT] == '1';
    if (!*texts[UNIT] || event->unit)
        return 0;
    event->unit = arena_strdup(&parser->list->arena, texts[UNIT]);
    return event->unit ? 0 : -ENOMEM;
}

static int keep_one_cpu_a_package(struct event_parser *parser, struct event *event) {
    CLEANUP(topology_deinit) struct topology topology = {0};
    int r = topology_init(&topology, parser->sysfs);

    if (r < 0)
        return r;
    for (size_t i = 0; i < event->part_count; i++) {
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
        if (!part->cpus)
            return -ENOMEM;
    }
    return 0;
}

static int add_on_pmu(struct event_parser *parser, const struct parsed_event *parsed,
                      struct event *event, const struct pmu *pmu, const char *alias) {
    struct pmu_event on_pmu = {.pmu = pmu, .attr.type = pmu->type};
    int r = alias ? apply_event(parser, parsed, &on_pmu, alias) : 0;

    if (r < 0)
        return r;
    r = apply_terms(parser, parsed, &on_pmu);
    if (r < 0)
        return r;
    r = read_properties(parser, parsed, &on_pmu, event);
    return r < 0 ? r : parser_add_part(parser, parsed, event, pmu, on_pmu.attr);
}

static int add_on_pmus(struct event_parser *parser, const struct parsed_event *parsed,
                       const struct pmu_matches *matches, const char *alias) {
    const struct pmu *first = matches->pmus.items[0];
    enum event_class class;
    struct event *event;
    int r = parser_classify(parser, parsed, first, &class);

    if (r < 0)
        return r;
    r = parser_add_event(parser, parsed, class, matches->pmus.count, &event);
    if (r < 0)
        return r;
    ARRAY_FOREACH (pmu, &matches->pmus) {
        if ((*pmu)->kind != first->kind)
            return event_refuse(parsed, parser->error, "Use a narrower pattern.",
                                "covers PMUs of different kinds, %s and %s.", first->name,
                                (*pmu)->name);
        r = add_on_pmu(parser, parsed, event, *pmu, alias);
        if (r < 0)
            return r;
    }
    r = event->per_package ? keep_one_cpu_a_package(parser, event) : 0;
    return r < 0 ? r : 1;
}

static bool is_instance_of(const char *name, const char *prefix) {
    size_t length = strlen(prefix);

    if (fnmatch(prefix, name, FNM_CASEFOLD) == 0)
        return true;
    if (!length || strncasecmp(prefix, name, length) != 0)
        return false;
    /* HiSilicon gives some two numbers: hisi_sccl3_ddrc0_1. */
    return length == pmu_prefix_length(name) ||
           (!isdigit((unsigned char)prefix[length - 1]) && isdigit((unsigned char)name[length]) &&
            !name[length + strspn(name + length, "0123456789_")]);
}

static bool pmu_is_covered(const struct pmu *pmu, const char *head) {
    if (strncmp(pmu->name, UNCORE_PREFIX, strlen(UNCORE_PREFIX)) == 0 &&
        is_instance_of(pmu->name + strlen(UNCORE_PREFIX), head))
        return true;
    return is_instance_of(pmu->name, head) ||
           (pmu->kind == PMU_CORE && strcasecmp(head, "cpu") == 0);
}

int resolve_pmu(struct event_parser *parser, const struct parsed_event *parsed) {
    CLEANUP(array_cleanup) struct pmu_matches matches = {0};
    int r = parsed->has_slashes ? parser_need_pmus(parser) : 0;

    if (r < 0 || !parsed->has_slashes)
        return r;
    ARRAY_FOREACH (pmu, &parser->pmus.list) {
        bool exact = strcasecmp(pmu->name, parsed->head) == 0;

        if (exact)
            matches.pmus.count = 0;
        if (pmu_is_covered(pmu, parsed->head) && array_push(&matches.pmus, pmu) < 0)
            return -ENOMEM;
        if (exact)
            break;
    }
    return matches.pmus.count ? add_on_pmus(parser, parsed, &matches, NULL) : 0;
}

/* Whether two names differ only in their numbers, as hisi_sccl1_l3c0 and hisi_sccl3_l3c12. */
static bool are_alike(const char *a, const char *b) {
    const char *a_end = a + pmu_prefix_length(a);
    const char *b_end = b + pmu_prefix_length(b);

    for (;; a++, b++) {
        a += strspn(a, "0123456789");
        b += strspn(b, "0123456789");
        if (a >= a_end || b >= b_end || *a != *b)
            return a >= a_end && b >= b_end;
    }
}

static int choose_by_alias(struct event_parser *parser, const char *alias, bool core,
                           struct pmu_matches *matches) {
    ARRAY_FOREACH (pmu, &parser->pmus.list) {
        char spelling[NAME_MAX + 1];
        int r = (pmu->kind == PMU_CORE) == core ? find_file(pmu, "events", alias, spelling) : 0;

        if (r > 0)
            r = array_push(&matches->pmus, pmu);
        if (r < 0)
            return r;
    }
    return 0;
}

int resolve_alias(struct event_parser *parser, const struct parsed_event *parsed) {
    CLEANUP(array_cleanup) struct pmu_matches matches = {0};

    if (strpbrk(parsed->head, ":."))
        return 0;

    int r = parser_need_pmus(parser);

    if (r < 0)
        return r;
    r = choose_by_alias(parser, parsed->head, true, &matches);
    if (r < 0)
        return r;
    if (!matches.pmus.count)
        r = choose_by_alias(parser, parsed->head, false, &matches);
    if (r < 0 || !matches.pmus.count)
        return r;

    const char *first = matches.pmus.items[0]->name;

    ARRAY_FOREACH (pmu, &matches.pmus)
        if ((*pmu)->kind != PMU_CORE && !are_alike(first, (*pmu)->name))
            return event_refuse(parsed, parser->error, "Say which, as in PMU/EVENT/.",
                                "exists on both %s and %s.", first, (*pmu)->name);
    return add_on_pmus(parser, parsed, &matches, parsed->head);
}

static int list_pmu(struct catalog *catalog, const struct pmu *pmu, size_t instances) {
    CLEANUP(dir_names_deinit) struct dir_names names = {0};
    int length = (int)(instances > 1 ? pmu_prefix_length(pmu->name) : strlen(pmu->name));
    struct pmu_event on_pmu = {.pmu = pmu};
    char terms[PMU_TEXT_MAX];
    char unit[PMU_TEXT_MAX];
    char over[48] = "";
    int r = pmu_list(pmu, "events", &names);

    if (r < 0)
        return r;
    if (instances > 1)
        snprintf(over, sizeof(over), ", summed over %zu units", instances);
    ARRAY_FOREACH (name, &names.list) {
        snprintf(on_pmu.alias, sizeof(on_pmu.alias), "%s", *name);
        if (!is_alias(*name) || pmu_read(pmu, "events", *name, terms) < 0 ||
            read_property(&on_pmu, "unit", unit) < 0)
            continue;
        r = catalog_add(
            catalog, pmu->kind == PMU_UNCORE ? CATALOG_UNCORE : CATALOG_PMU,
            arena_printf(&catalog->arena, "%.*s/%s/", length, pmu->name, *name),
            arena_printf(&catalog->arena, "%s%s%s%s", terms, *unit ? ", in " : "", unit, over));
        if (r < 0)
            return r;
    }
    return 0;
}

int catalog_add_sysfs(struct catalog *catalog, const struct pmus *pmus) {
    for (size_t first = 0, end = 1; first < pmus->list.count; first = end++) {
        const struct pmu *pmu = &pmus->list.items[first];

        while (end < pmus->list.count && pmus_are_siblings(pmu, &pmus->list.items[end]))
            end++;
        if (pmu->kind != PMU_CORE && pmu->kind != PMU_UNCORE && pmu->kind != PMU_OTHER)
            continue;

        int r = list_pmu(catalog, pmu, end - first);

        if (r < 0)
            return r;
    }
    return 0;
}
