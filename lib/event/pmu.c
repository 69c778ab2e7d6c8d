#include "lib/event/pmu.h"

#include "lib/base/compat.h"
#include "lib/base/file.h"
#include "lib/base/parse.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>

static int path_of(const struct pmu *pmu, const char *folder, const char *name,
                   char path[PATH_MAX]) {
    int length = snprintf(path, PATH_MAX, "%s/%s%s%s", pmu->path, folder, *name ? "/" : "", name);

    return length < PATH_MAX ? 0 : -ENAMETOOLONG;
}

static enum pmu_kind kind_of(const struct pmu *pmu, bool has_cpumask) {
    static const struct {
        const char *pattern;
        enum pmu_kind kind;
    } known[] = {
        {"kprobe", PMU_PROBE},    {"uprobe", PMU_PROBE},    {"arm_spe*", PMU_SPE},
        {"intel_pt", PMU_TRACE},  {"intel_bts", PMU_TRACE}, {"cs_etm", PMU_TRACE},
        {"hisi_ptt*", PMU_TRACE}, {"cpu", PMU_CORE},
    };

    if (pmu->type == PERF_TYPE_SOFTWARE)
        return PMU_SOFTWARE;
    if (pmu->type == PERF_TYPE_TRACEPOINT)
        return PMU_TRACEPOINT;
    if (pmu->type == PERF_TYPE_BREAKPOINT)
        return PMU_BREAKPOINT;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (fnmatch(known[i].pattern, pmu->name, 0) == 0)
            return known[i].kind;
    return has_cpumask ? PMU_UNCORE : pmu->cpus ? PMU_CORE : PMU_OTHER;
}

/* 1 if the PMU has this list, 0 if not. */
static int read_cpus(struct pmu *pmu, const char *file, struct arena *arena) {
    char path[PATH_MAX];
    struct cpus cpus;
    int r = path_of(pmu, file, "", path);

    if (r < 0)
        return r;
    r = cpus_read(AT_FDCWD, path, &cpus);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    pmu->cpus = (const void *)arena_copy(arena, &cpus, sizeof(cpus));
    return pmu->cpus ? 1 : -ENOMEM;
}

static int add_pmu(struct pmus *pmus, const char *devices, const char *name) {
    struct pmu pmu = {.path = arena_printf(&pmus->arena, "%s/%s", devices, name)};
    char path[PATH_MAX];
    int64_t type;

    if (!pmu.path)
        return -ENOMEM;
    pmu.name = pmu.path + strlen(devices) + 1;

    int r = path_of(&pmu, "type", "", path);

    if (r < 0)
        return r;
    r = file_read_int(AT_FDCWD, path, &type);
    if (r < 0)
        return r;
    pmu.type = (uint32_t)type;

    int has_cpumask = read_cpus(&pmu, "cpumask", &pmus->arena);

    r = has_cpumask == 0 ? read_cpus(&pmu, "cpus", &pmus->arena) : has_cpumask;
    if (r < 0)
        return r;
    pmu.kind = kind_of(&pmu, has_cpumask);
    pmus->core_count += pmu.kind == PMU_CORE;
    return array_push(&pmus->list, pmu);
}

static int list_directory(const char *path, struct dir_names *out) {
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        return errno == ENOENT ? 0 : negative_errno();
    return dir_names_read(out, fd, false);
}

int pmus_init(struct pmus *pmus, const char *sysfs) {
    CLEANUP(dir_names_deinit) struct dir_names names = {0};
    char devices[PATH_MAX];

    *pmus = (struct pmus){0};
    snprintf(devices, sizeof(devices), "%s/bus/event_source/devices", sysfs);

    int r = list_directory(devices, &names);

    if (names.list.count > PMUS_MAX)
        r = -E2BIG;
    for (size_t i = 0; r >= 0 && i < names.list.count; i++) {
        r = add_pmu(pmus, devices, names.list.items[i]);
        /* One that is being unloaded, or describes itself badly, must not hide the others. */
        if (r == -ENOENT || r == -ENODEV || r == -EINVAL)
            r = 0;
    }
    if (r < 0)
        pmus_deinit(pmus);
    return r;
}

void pmus_deinit(struct pmus *pmus) {
    array_deinit(&pmus->list);
    arena_deinit(&pmus->arena);
    pmus->core_count = 0;
}

int pmu_read(const struct pmu *pmu, const char *folder, const char *name, char out[PMU_TEXT_MAX]) {
    char path[PATH_MAX];

    if (!name_is_plain(name) || path_of(pmu, folder, name, path) < 0)
        return -ENOENT;
    return file_read_line(AT_FDCWD, path, out, PMU_TEXT_MAX);
}

int pmu_list(const struct pmu *pmu, const char *folder, struct dir_names *out) {
    char path[PATH_MAX];
    int r = path_of(pmu, folder, "", path);

    return r < 0 ? r : list_directory(path, out);
}

uint64_t pmu_capability(const struct pmu *pmu, const char *name) {
    char text[PMU_TEXT_MAX];
    uint64_t value;

    return pmu_read(pmu, "caps", name, text) < 0 || parse_u64(text, &value) < 0 ? 0 : value;
}

static int word_named(const char *name) {
    static const char *const words[] = {"config", "config1", "config2", "config3"};

    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcmp(name, words[i]) == 0)
            return (int)i;
    return -EOPNOTSUPP;
}

int pmu_find_term(const struct pmu *pmu, const char *name, struct pmu_term *out) {
    char text[PMU_TEXT_MAX];
    struct cpus bits; /* "config:0-7,21" lists its bits as one lists CPUs */
    int word = word_named(name);

    if (word >= 0) {
        *out = (struct pmu_term){(unsigned)word, UINT64_MAX};
        return 0;
    }

    int r = pmu_read(pmu, "format", name, text);

    if (r < 0)
        return r;

    char *ranges = text;

    word = word_named(strsep(&ranges, ":"));
    if (word < 0 || !ranges || cpus_parse(ranges, &bits) < 0 || cpus_next(&bits, 64) >= 0)
        return -EOPNOTSUPP;
    *out = (struct pmu_term){(unsigned)word, bits.words[0]};
    return 0;
}

int pmu_set_term(const struct pmu *pmu, const char *name, uint64_t value,
                 struct perf_event_attr *attr) {
    __u64 *words[] = {&attr->config, &attr->config1, &attr->config2, &attr->attr_config3};
    struct pmu_term term;
    uint64_t bits = 0;
    int r = pmu_find_term(pmu, name, &term);

    if (r < 0)
        return r;
    for (uint64_t left = term.mask; left; left &= left - 1, value >>= 1)
        bits |= value & 1 ? left & -left : 0;
    if (value)
        return -ERANGE;
    *words[term.word] = (*words[term.word] & ~term.mask) | bits;
    return 0;
}

size_t pmu_prefix_length(const char *name) {
    const char *underscore = strrchr(name, '_');
    size_t length = strlen(name);

    /* Arm numbers some by their address: smmuv3_pmcg_ff88840. */
    if (underscore && strlen(underscore) > 5 &&
        !underscore[1 + strspn(underscore + 1, "0123456789abcdef")])
        return (size_t)(underscore - name);

    size_t end = length;

    while (end > 1 && isdigit((unsigned char)name[end - 1]))
        end--;
    return end < length && name[end - 1] == '_' ? end - 1 : end;
}

bool pmus_are_siblings(const struct pmu *a, const struct pmu *b) {
    size_t length = pmu_prefix_length(a->name);

    return a->kind == PMU_UNCORE && b->kind == PMU_UNCORE && a->name[length] &&
           length == pmu_prefix_length(b->name) && strncmp(a->name, b->name, length) == 0 &&
           b->name[length];
}
