#include "client/kperfctl/metrics/machine.h"

#include "lib/base/file.h"
#include "lib/base/parse.h"
#include "lib/base/table.h"

#include <fcntl.h>
#include <glob.h>
#include <math.h>
#include <regex.h>
#include <stdio.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#define CPU_FOLDERS "/sys/devices/system/cpu/cpu[0-9]*"
#define PMU_FOLDERS "/sys/bus/event_source/devices/"
#define MIDR_REVISION 0x00f0000fU /* the variant and the revision */

/* The number in the first file that matches. */
static bool read_first_number(const char *pattern, uint64_t *number) {
    CLEANUP(globfree) glob_t files = {0};
    char text[32];

    return glob(pattern, 0, NULL, &files) == 0 &&
           file_read_line(AT_FDCWD, files.gl_pathv[0], text, sizeof(text)) > 0 &&
           parse_u64(text, number) == 0;
}

/* What follows "key : " in /proc/cpuinfo, or "". */
static const char *cpuinfo_value(const char *text, const char *key) {
    for (const char *at = text; (at = strstr(at, key)); at++) {
        const char *colon = at + strlen(key) + strspn(at + strlen(key), " \t");

        if ((at == text || at[-1] == '\n') && *colon == ':')
            return colon + 1 + strspn(colon + 1, " ");
    }
    return "";
}

static double tsc_frequency(const char *model_name) {
    const char *at = memchr(model_name, '@', strcspn(model_name, "\n"));

#ifdef __x86_64__
    unsigned denominator, numerator, crystal_hz, unused;

    if (__get_cpuid(0x15, &denominator, &numerator, &crystal_hz, &unused) && denominator &&
        numerator && crystal_hz)
        return (double)crystal_hz * numerator / denominator;
#endif
    return at && strtod(at + 1, NULL) > 0 ? strtod(at + 1, NULL) * 1e9 : NAN;
}

static void read_cpuid(struct machine *machine) {
    CLEANUP(closep) int fd = open("/proc/cpuinfo", O_RDONLY | O_CLOEXEC);
    char text[1024] = "";
    uint64_t midr;

    if (read_first_number(CPU_FOLDERS "/regs/identification/midr_el1", &midr)) {
        snprintf(machine->cpuid, sizeof(machine->cpuid), "0x%08x", (uint32_t)midr);
        return;
    }
    if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
        return;

    const char *vendor = cpuinfo_value(text, "vendor_id");

    if (*vendor)
        snprintf(machine->cpuid, sizeof(machine->cpuid), "%.*s-%lu-%lX-%lX",
                 (int)MIN(strcspn(vendor, "\n"), 16), vendor,
                 strtoul(cpuinfo_value(text, "cpu family"), NULL, 10),
                 strtoul(cpuinfo_value(text, "model"), NULL, 10),
                 strtoul(cpuinfo_value(text, "stepping"), NULL, 10));
    machine->literals[LITERAL_SYSTEM_TSC_FREQ] = tsc_frequency(cpuinfo_value(text, "model name"));
}

/* How many different texts a file of topology/ has. CPUs that are offline lack the folder. */
static double count_distinct(const char *pattern, double *file_count) {
    CLEANUP(table_deinit) struct table seen = {0};
    CLEANUP(globfree) glob_t files = {0};
    char text[4096];

    if (glob(pattern, GLOB_NOSORT, NULL, &files) != 0)
        return NAN;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        int length = file_read_line(AT_FDCWD, files.gl_pathv[i], text, sizeof(text));

        if (length < 0 || table_put(&seen, hash_bytes(0, text, (size_t)length), 1) < 0)
            return NAN;
    }
    if (file_count)
        *file_count = (double)files.gl_pathc;
    return (double)seen.count;
}

static void read_topology(double literals[LITERAL_COUNT]) {
    CLEANUP(globfree) glob_t cpus = {0};
    double *online = &literals[LITERAL_NUM_CPUS_ONLINE];
    double cores = count_distinct(CPU_FOLDERS "/topology/thread_siblings_list", online);
    double packages = count_distinct(CPU_FOLDERS "/topology/physical_package_id", NULL);

    if (glob(CPU_FOLDERS, GLOB_NOSORT, NULL, &cpus) == 0)
        literals[LITERAL_NUM_CPUS] = (double)cpus.gl_pathc;
    literals[LITERAL_NUM_CORES] = cores;
    literals[LITERAL_NUM_PACKAGES] = packages;
    if (!isnan(cores))
        literals[LITERAL_SMT_ON] = cores < *online;
#ifdef __x86_64__
    literals[LITERAL_NUM_DIES] = count_distinct(CPU_FOLDERS "/topology/die_cpus_list", NULL);
#endif
    if (isnan(literals[LITERAL_NUM_DIES]))
        literals[LITERAL_NUM_DIES] = packages;
}

void machine_init(struct machine *machine) {
    uint64_t slots;

    *machine = (struct machine){.hybrid = access(PMU_FOLDERS "cpu_core", F_OK) == 0};
    for (size_t i = 0; i < LITERAL_COUNT; i++)
        machine->literals[i] = NAN;
    read_cpuid(machine);
    read_topology(machine->literals);
    machine->literals[LITERAL_HAS_PMEM] = access("/sys/firmware/acpi/tables/NFIT", F_OK) == 0;
    if (read_first_number(PMU_FOLDERS "armv*/caps/slots", &slots) && slots)
        machine->literals[LITERAL_SLOTS] = (double)slots;
}

bool machine_is(const struct machine *machine, const char *pattern) {
    CLEANUP(freep) char *whole = NULL;
    uint64_t own, wanted;
    regex_t regex;

    if (parse_u64(machine->cpuid, &own) == 0)
        return parse_u64(pattern, &wanted) == 0 &&
               ((own ^ wanted) & ~(uint64_t)MIDR_REVISION) == 0 &&
               (own & MIDR_REVISION) >= (wanted & MIDR_REVISION);
    if (asprintf(&whole, "^(%s)(-[0-9A-F]+)?$", pattern) < 0) {
        whole = NULL;
        return false;
    }
    if (regcomp(&regex, whole, REG_EXTENDED | REG_NOSUB) != 0)
        return false;

    bool matches = regexec(&regex, machine->cpuid, 0, NULL, 0) == 0;

    regfree(&regex);
    return matches;
}

bool is_hybrid_pmu(const char *name) {
    return name && strncmp(name, "cpu_", 4) == 0;
}
