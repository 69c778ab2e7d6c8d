/* The names that mean the same on every machine: software, hardware, cache and raw. */
#include "lib/base/compat.h"
#include "lib/base/parse.h"
#include "lib/event/catalog.h"
#include "lib/event/parser.h"

#include <stdio.h>

#define HARDWARE(id) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##id
#define SOFTWARE(id) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##id

static const struct generic_event {
    uint32_t type;
    uint64_t config;
    const char *name;
    const char *alias;
    const char *arm_name; /* the same event in an Arm PMU's events/ */
    const char *description;
} generics[] = {
    {HARDWARE(CPU_CYCLES), "cycles", "cpu-cycles", "cpu_cycles", "CPU cycles, at the actual clock"},
    {HARDWARE(INSTRUCTIONS), "instructions", NULL, "inst_retired", "Instructions retired"},
    {HARDWARE(CACHE_REFERENCES), "cache-references", NULL, "l1d_cache",
     "Cache accesses: the last level on x86, the first on Arm"},
    {HARDWARE(CACHE_MISSES), "cache-misses", NULL, "l1d_cache_refill",
     "Those of cache-references that missed"},
    {HARDWARE(BRANCH_INSTRUCTIONS), "branches", "branch-instructions", "br_retired",
     "Branches retired"},
    {HARDWARE(BRANCH_MISSES), "branch-misses", NULL, "br_mis_pred", "Mispredicted branches"},
    {HARDWARE(BUS_CYCLES), "bus-cycles", NULL, "bus_cycles", "Cycles of the bus clock"},
    {HARDWARE(STALLED_CYCLES_FRONTEND), "stalled-cycles-frontend", "idle-cycles-frontend",
     "stall_frontend", "Cycles with no instruction to issue"},
    {HARDWARE(STALLED_CYCLES_BACKEND), "stalled-cycles-backend", "idle-cycles-backend",
     "stall_backend", "Cycles in which instructions waited for data or an execution unit"},
    {HARDWARE(REF_CPU_CYCLES), "ref-cycles", NULL, NULL, "CPU cycles, at a constant clock"},
    {SOFTWARE(CPU_CLOCK), "cpu-clock", NULL, NULL, "Time, by each CPU's high-resolution timer"},
    {SOFTWARE(TASK_CLOCK), "task-clock", NULL, NULL, "Time that the target spent on a CPU"},
    {SOFTWARE(PAGE_FAULTS), "page-faults", "faults", NULL, "Page faults"},
    {SOFTWARE(PAGE_FAULTS_MIN), "minor-faults", NULL, NULL, "Page faults that needed no I/O"},
    {SOFTWARE(PAGE_FAULTS_MAJ), "major-faults", NULL, NULL, "Page faults that waited for I/O"},
    {SOFTWARE(CONTEXT_SWITCHES), "context-switches", "cs", NULL, "Times that a thread left a CPU"},
    {SOFTWARE(CPU_MIGRATIONS), "cpu-migrations", "migrations", NULL,
     "Times that a thread moved to another CPU"},
    {SOFTWARE(CGROUP_SWITCHES), "cgroup-switches", NULL, NULL,
     "Context switches to a thread of another cgroup"},
    {SOFTWARE(ALIGNMENT_FAULTS), "alignment-faults", NULL, NULL,
     "Unaligned accesses that the kernel fixed up"},
    {SOFTWARE(EMULATION_FAULTS), "emulation-faults", NULL, NULL,
     "Instructions that the kernel emulated"},
    {SOFTWARE(DUMMY), "dummy", NULL, NULL, "Counts nothing"},
};

enum {
    LOADS = 1,
    STORES = 2,
    PREFETCHES = 4
};

/* These three tables are in the order of the kernel's enums. The first spelling is the usual. */
static const struct {
    const char *spellings[5];
    unsigned operations;
    const char *description;
} caches[] = {
    {{"L1-dcache", "l1-d", "l1d", "L1-data"}, LOADS | STORES | PREFETCHES, "level 1 data cache"},
    {{"L1-icache", "l1-i", "l1i", "L1-instruction"}, LOADS | PREFETCHES, "instruction cache"},
    {{"LLC", "L2"}, LOADS | STORES | PREFETCHES, "last-level cache"},
    {{"dTLB", "d-tlb", "Data-TLB"}, LOADS | STORES | PREFETCHES, "data TLB"},
    {{"iTLB", "i-tlb", "Instruction-TLB"}, LOADS, "instruction TLB"},
    {{"branch", "bpu", "btb", "bpc"}, LOADS, "branch predictor"},
    {{"node"}, LOADS | STORES | PREFETCHES, "local NUMA node's memory"},
};
static const char *const operations[][5] = {
    {"load", "loads", "read"},
    {"store", "stores", "write"},
    {"prefetch", "prefetches", "speculative-read", "speculative-load"},
};
static const char *const results[][5] = {{"refs", "Reference", "ops", "access"},
                                         {"misses", "miss"}};

/* Moves past one of the spellings, and the dash after it. */
static bool take_word(const char **at, const char *const *spellings) {
    for (; *spellings; spellings++) {
        size_t length = strlen(*spellings);

        if (strncasecmp(*at, *spellings, length) != 0)
            continue;
        if (!(*at)[length] || ((*at)[length] == '-' && (*at)[length + 1])) {
            *at += length + ((*at)[length] == '-');
            return true;
        }
    }
    return false;
}

/* The index of the row whose word comes next; 0, the default, if none does. */
static uint64_t take_choice(const char **at, const char *const (*rows)[5], size_t count) {
    for (size_t i = 0; i < count; i++)
        if (take_word(at, rows[i]))
            return i;
    return 0;
}

static bool find_cache(const char *name, struct perf_event_attr *attr) {
    for (size_t cache = 0; cache < COUNT_OF(caches); cache++) {
        const char *at = name;

        if (!take_word(&at, caches[cache].spellings))
            continue;

        const char *start = at;
        uint64_t result = take_choice(&at, results, COUNT_OF(results));
        bool result_first = at > start;
        uint64_t operation = take_choice(&at, operations, COUNT_OF(operations));

        if (!result_first)
            result = take_choice(&at, results, COUNT_OF(results));
        if (*at || !(caches[cache].operations >> operation & 1))
            return false;
        attr->type = PERF_TYPE_HW_CACHE;
        attr->config = cache | operation << 8 | result << 16;
        return true;
    }
    return false;
}

bool generic_find(const char *name, struct perf_event_attr *attr) {
    for (const struct generic_event *row = generics; row < generics + COUNT_OF(generics); row++) {
        if (strcasecmp(name, row->name) == 0 || (row->alias && strcasecmp(name, row->alias) == 0)) {
            attr->type = row->type;
            attr->config = row->config;
            return true;
        }
    }
    return find_cache(name, attr);
}

/*
 * Arm's driver takes a PMU's type in the config's upper half only from Linux 6.6 on, but its own
 * number for the event in every version.
 */
static bool set_pmu_by_arm_name(struct perf_event_attr *attr, const struct pmu *pmu) {
    for (const struct generic_event *row = generics; row < generics + COUNT_OF(generics); row++) {
        char text[PMU_TEXT_MAX];
        uint64_t config;

        if (row->type != attr->type || row->config != attr->config || !row->arm_name ||
            pmu_read(pmu, "events", row->arm_name, text) < 0 ||
            strncmp(text, "event=", strlen("event=")) != 0 ||
            parse_u64(text + strlen("event="), &config) < 0)
            continue;
        attr->type = pmu->type;
        attr->config = config;
        return true;
    }
    return false;
}

void generic_set_pmu(struct perf_event_attr *attr, const struct pmu *pmu) {
    if (!set_pmu_by_arm_name(attr, pmu))
        attr->config |= (uint64_t)pmu->type << PERF_PMU_TYPE_SHIFT;
}

/* "cycles:x" would otherwise be taken for a tracepoint. */
static int refuse_bad_modifier(struct event_parser *parser, const struct parsed_event *parsed) {
    struct perf_event_attr attr;
    char name[EVENT_NAME_MAX + 1];
    const char *colon = strchr(parsed->head, ':');

    if (!colon)
        return 0;
    snprintf(name, sizeof(name), "%.*s", (int)(colon - parsed->head), parsed->head);
    if (!generic_find(name, &attr))
        return 0;
    return event_refuse(parsed, parser->error, MODIFIERS_REMEDY, "has the unknown modifier '%s'.",
                        colon + 1);
}

int resolve_generic(struct event_parser *parser, const struct parsed_event *parsed) {
    struct perf_event_attr attr = {0};

    if (!generic_find(parsed->head, &attr))
        return refuse_bad_modifier(parser, parsed);
    if (attr.type != PERF_TYPE_SOFTWARE)
        return parser_add_core(parser, parsed, attr);
    return parser_add_single(parser, parsed, EVENT_SOFTWARE, NULL, attr);
}

bool raw_find(const char *name, uint64_t *config) {
    char text[EVENT_NAME_MAX + sizeof("0x")];

    if (*name != 'r' && *name != 'R')
        return false;
    snprintf(text, sizeof(text), "%s%s", strncasecmp(name + 1, "0x", 2) == 0 ? "" : "0x", name + 1);
    return parse_u64(text, config) >= 0;
}

int resolve_raw(struct event_parser *parser, const struct parsed_event *parsed) {
    uint64_t config;

    if (!raw_find(parsed->head, &config))
        return 0;
    return parser_add_core(parser, parsed,
                           (struct perf_event_attr){.type = PERF_TYPE_RAW, .config = config});
}

static int list_cache(struct catalog *catalog, size_t cache, size_t operation) {
    const char *name = caches[cache].spellings[0];
    const char *what = caches[cache].description;
    const char *const *verb = operations[operation];
    struct arena *arena = &catalog->arena;
    int r = catalog_add(catalog, CATALOG_CACHE, arena_printf(arena, "%s-%s", name, verb[1]),
                        arena_printf(arena, "Accesses to the %s by %s", what, verb[1]));

    if (r < 0)
        return r;
    return catalog_add(catalog, CATALOG_CACHE, arena_printf(arena, "%s-%s-misses", name, verb[0]),
                       arena_printf(arena, "Misses in the %s by %s", what, verb[1]));
}

int catalog_add_generic(struct catalog *catalog) {
    for (const struct generic_event *row = generics; row < generics + COUNT_OF(generics); row++) {
        if (catalog_add(catalog,
                        row->type == PERF_TYPE_SOFTWARE ? CATALOG_SOFTWARE : CATALOG_HARDWARE,
                        row->name, row->description) < 0)
            return -ENOMEM;
        catalog->entries.items[catalog->entries.count - 1].alias = row->alias;
    }
    for (size_t cache = 0; cache < COUNT_OF(caches); cache++)
        for (size_t operation = 0; operation < COUNT_OF(operations); operation++)
            if (caches[cache].operations >> operation & 1 &&
                list_cache(catalog, cache, operation) < 0)
                return -ENOMEM;
    return 0;
}
