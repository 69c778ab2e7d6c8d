/* What a dynamic PMU is, by sysfs. */
#include "daemon/opener/opener.h"
#include "lib/base/file.h"
#include "lib/base/thread.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#define DEVICES "/sys/bus/event_source/devices"
#define NAME_SIZE 64
#define TEXT_SIZE 64

static int read_attribute(const char *pmu, const char *file, char text[static TEXT_SIZE]) {
    char path[sizeof(DEVICES) + 2 * (size_t)NAME_SIZE];

    snprintf(path, sizeof(path), DEVICES "/%.63s/%s", pmu, file);
    return file_read_line(AT_FDCWD, path, text, TEXT_SIZE);
}

/* 1, 0 or a negative errno. A PMU must not go unnoticed for want of an fd. */
static int has_type(const char *pmu, uint32_t type) {
    char text[TEXT_SIZE];
    int r = read_attribute(pmu, "type", text);

    return r == -ENOENT ? 0 : r < 0 ? r : strtoul(text, NULL, 10) == type;
}

/* A remembered name is checked again, since an unloaded PMU's type goes to the next. */
static int find_name(uint32_t type, char name[static NAME_SIZE]) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static char remembered[256][NAME_SIZE];
    char *slot = remembered[type % COUNT_OF(remembered)];

    LOCK_SCOPE(&lock);

    int r = has_type(slot, type);

    if (r == 0) {
        DIR *devices = opendir(DEVICES);
        const struct dirent *entry;

        if (!devices)
            return negative_errno();
        while ((entry = readdir(devices)) && (r = has_type(entry->d_name, type)) == 0)
            continue;
        snprintf(slot, NAME_SIZE, "%.63s", entry ? entry->d_name : "");
        closedir(devices);
    }
    memcpy(name, slot, NAME_SIZE);
    return r == 0 ? -ENOENT : MIN(r, 0);
}

/* Whether a one-bit term is set. What cannot be understood counts as set. */
static bool has_term(const char *pmu, const char *file, uint64_t config) {
    char text[TEXT_SIZE];
    char *end;
    int r = read_attribute(pmu, file, text);

    if (r < 0 || strncmp(text, "config:", strlen("config:")) != 0)
        return r != -ENOENT;

    unsigned long bit = strtoul(text + strlen("config:"), &end, 10);

    return *end || bit >= 64 || config >> bit & 1;
}

int pmu_classify(uint32_t type, uint64_t config, struct pmu_use *use) {
    static const char *const refused[] = {"[ku]probe", "intel_pt",  "intel_bts",
                                          "cs_etm",    "hisi_ptt*", "vpa_dtl"};
    char name[NAME_SIZE];
    char text[TEXT_SIZE];
    int r = find_name(type, name);

    *use = (struct pmu_use){.class = PMU_CLASS_CORE, .has_rdpmc = r < 0};
    /* Arm's core PMUs take raw events, though none has that type. */
    if (r < 0)
        return r == -ENOENT && type == PERF_TYPE_RAW ? 0 : r;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (fnmatch(refused[i], name, 0) == 0)
            return -EPERM;
    if (fnmatch("arm_spe*", name, 0) == 0) {
        use->class = PMU_CLASS_SPE;
        use->physical = has_term(name, "format/pa_enable", config) ||
                        has_term(name, "format/pct_enable", config);
    } else if (strcmp(name, "cpu") != 0 && read_attribute(name, "cpumask", text) != -ENOENT) {
        use->class = PMU_CLASS_UNCORE;
    } else if (strcmp(name, "cpu") != 0 && read_attribute(name, "cpus", text) == -ENOENT) {
        use->class = PMU_CLASS_OTHER;
    } else {
        use->whole_core = has_term(name, "format/any", config);
        use->has_rdpmc = read_attribute(name, "format/rdpmc", text) != -ENOENT;
    }
    return 0;
}
