#include "daemon/worker/host/checks.h"

#include "daemon/worker/host/trial.h"
#include "daemon/worker/opener_client.h"
#include "lib/base/file.h"
#include "lib/event/pmu.h"
#include "lib/event/tracefs.h"
#include "lib/target/target.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#define DEFAULT_RATE_HZ 999
#define THREADS_TO_ALLOW_FOR 1000

struct check_ctx {
    const struct topology *topology;
    struct pmus pmus;
};

/* With a remedy, the check has failed. */
struct check_result {
    char detail[512];
    const char *remedy;
};

static const struct perf_event_attr user_cycles = {
    .type = PERF_TYPE_HARDWARE,
    .config = PERF_COUNT_HW_CPU_CYCLES,
    .exclude_kernel = 1,
    .exclude_hv = 1,
    .exclude_guest = 1,
};
static const struct perf_event_attr cpu_clock = {
    .type = PERF_TYPE_SOFTWARE,
    .config = PERF_COUNT_SW_CPU_CLOCK,
};

PRINTF_LIKE(2, 3)
static struct check_result check_result(const char *remedy, const char *detail, ...) {
    struct check_result result = {.remedy = remedy};
    va_list arguments;

    va_start(arguments, detail);
    vsnprintf(result.detail, sizeof(result.detail), detail, arguments);
    va_end(arguments);
    return result;
}

static const struct pmu *first_of_kind(const struct pmus *pmus, enum pmu_kind kind) {
    ARRAY_FOREACH (pmu, &pmus->list)
        if (pmu->kind == kind)
            return pmu;
    return NULL;
}

static struct check_result check_paranoid(const struct check_ctx *ctx) {
    struct perf_event_attr user_clock = cpu_clock;
    int64_t level;

    if (file_read_int(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid", &level) < 0)
        return check_result("Boot a kernel that was built with CONFIG_PERF_EVENTS.",
                            "The kernel has no perf_event_paranoid setting.");
    if (trial_open(cpu_clock, cpus_next(&ctx->topology->online, 0), -1) == 0)
        return check_result(
            NULL, "perf_event_paranoid is %" PRId64 ", which does not bind the daemon.", level);
    user_clock.exclude_kernel = 1;
    return check_result(
        "Run kperfd as root or as its service; in a container, allow it CAP_SYS_ADMIN "
        "and perf_event_open.",
        "perf_event_paranoid is %" PRId64 ", and the daemon can open %s.", level,
        trial_open(user_clock, -1, -1) == 0 ? "events only on its own user's processes"
                                            : "no event");
}

static struct check_result check_pmu(const struct check_ctx *ctx) {
    const struct pmu *core = first_of_kind(&ctx->pmus, PMU_CORE);
    struct perf_event_attr sampled = user_cycles;

    if (!core)
        return check_result(
            "Use software events such as cpu-clock; in a virtual machine, have its "
            "host turn on the virtual PMU.",
            "There is no hardware PMU, so no cycles, instructions or cache events.");

    int r = trial_open(user_cycles, -1, -1);

    if (r < 0)
        return check_result("Use software events such as cpu-clock, and see the kernel's log.",
                            "The PMU %s does not count cycles: %s.", core->name, strerror(-r));
    sampled.sample_period = 1000000;
    if (trial_open(sampled, -1, -1) < 0)
        return check_result("Sample cpu-clock instead.",
                            "The PMU %s counts, but has no interrupt to sample with.", core->name);
    if (ctx->pmus.core_count > 1)
        return check_result(NULL, "The PMUs of %zu kinds of core count and sample.",
                            ctx->pmus.core_count);
    return check_result(NULL, "The PMU %s counts and samples.", core->name);
}

static struct check_result check_branch_stacks(const struct check_ctx *ctx) {
    struct perf_event_attr attr = user_cycles;

    attr.sample_period = 1000000;
    attr.sample_type = PERF_SAMPLE_BRANCH_STACK;
    attr.branch_sample_type = PERF_SAMPLE_BRANCH_ANY | PERF_SAMPLE_BRANCH_USER;
    if (ctx->pmus.core_count && trial_open(attr, -1, -1) == 0)
        return check_result(NULL, "The CPU records its last branches.");
    return check_result(
        "Use -g for call stacks; -b needs Intel LBR, AMD LbrExtV2 or Arm BRBE, which "
        "most virtual machines hide.",
        "The CPU does not record its last branches.");
}

static struct check_result check_spe(const struct check_ctx *ctx) {
    const struct pmu *spe = first_of_kind(&ctx->pmus, PMU_SPE);

    if (spe)
        return check_result(NULL, "Arm SPE is there, as %s.", spe->name);
#if defined(__aarch64__)
    return check_result(
        "If the CPU has it, load the module arm_spe_pmu and boot with kpti=off; the "
        "firmware must describe it too.",
        "The kernel has found no Arm SPE.");
#else
    return check_result("Use ordinary sampling; --spe needs an Arm server CPU.",
                        "Only arm64 CPUs have SPE.");
#endif
}

static struct check_result check_tracefs(const struct check_ctx *ctx) {
    int r = opener_try_tracefs();

    if (r == -ENODEV)
        return check_result(TRACEFS_REMEDY, "tracefs is not mounted, so there are no tracepoints.");
    if (r < 0)
        return check_result("Run kperfd as root or as its service.",
                            "The daemon cannot read tracefs: %s.", strerror(-r));
    return check_result(NULL, "tracefs is mounted, and the daemon can read it.");
}

static struct check_result check_cgroups(const struct check_ctx *ctx) {
    CLEANUP(target_deinit) struct target target = {0};

    if (target_add_cgroups(&target, "/", NULL) < 0)
        return check_result("As root, mount cgroup2, or the v1 controller perf_event.",
                            "No mounted cgroup hierarchy has the perf_event controller.");

    int cpu = cpus_next(&ctx->topology->online, 0);
    int r = trial_open(cpu_clock, cpu, target.cgroups.items[0].fd);

    if (r < 0)
        return check_result(
            "Run kperfd as root or as its service, on a kernel with CONFIG_CGROUP_PERF.",
            "The kernel does not count on cgroups: %s.", strerror(-r));
    if (cgroups_are_v1())
        return check_result(CGROUP_V1_REMEDY, "Cgroups can be targets, but systemd units cannot: "
                                              "the perf_event controller is on cgroup v1.");
    return check_result(NULL, "Cgroups and systemd units can be targets.");
}

static struct check_result check_kallsyms(const struct check_ctx *ctx) {
    int r = opener_try_kallsyms();

    if (r < 0 && r != -ENODATA)
        return check_result(
            "Boot a kernel that was built with CONFIG_KALLSYMS, and don't mask the file.",
            "/proc/kallsyms cannot be read, so kernel frames have no names.");
    if (r == 0)
        return check_result(NULL, "Kernel frames can be named.");
    return check_result(
        "Give kperfd CAP_SYSLOG, as its service does, and keep kernel.kptr_restrict "
        "below 2.",
        "/proc/kallsyms hides its addresses, so kernel frames have no names.");
}

static struct check_result check_sample_rate(const struct check_ctx *ctx) {
    int64_t rate = 0;

    if (file_read_int(AT_FDCWD, "/proc/sys/kernel/perf_event_max_sample_rate", &rate) < 0)
        return check_result("Let the daemon read /proc/sys/kernel.",
                            "The kernel's limit on the sample rate cannot be read.");
    return check_result(
        rate >= DEFAULT_RATE_HZ
            ? NULL
            : "Sample at a lower rate with -F, or as root raise "
              "kernel.perf_event_max_sample_rate, which the kernel lowers by itself.",
        "The kernel allows %" PRId64 " samples a second for each event.", rate);
}

/* Sampling takes an fd for each thread on each CPU. */
static struct check_result check_open_files(const struct check_ctx *ctx) {
    size_t cpus = MAX(cpus_count(&ctx->topology->online), 1);
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);

    uint64_t threads = limit.rlim_cur / cpus;

    return check_result(threads >= THREADS_TO_ALLOW_FOR
                            ? NULL
                            : "Raise the daemon's hard limit, with LimitNOFILE= in its unit.",
                        "The daemon may hold %" PRIu64 " files: at most %" PRIu64
                        " sampled threads on %zu CPUs.",
                        (uint64_t)limit.rlim_cur, threads, cpus);
}

static const struct {
    const char *name;
    struct check_result (*run)(const struct check_ctx *ctx);
} host_checks[] = {
    {"paranoid", check_paranoid},
    {"pmu", check_pmu},
    {"branch-stacks", check_branch_stacks},
    {"spe", check_spe},
    {"tracefs", check_tracefs},
    {"cgroups", check_cgroups},
    {"kallsyms", check_kallsyms},
    {"sample-rate", check_sample_rate},
    {"open-files", check_open_files},
};

static const struct {
    enum right right;
    const char *allows;
} right_checks[RIGHT_COUNT] = {
    {RIGHT_OWN, "measure your own processes"},
    {RIGHT_KERNEL, "measure what happens in the kernel"},
    {RIGHT_SYSTEM_COUNT, "count on others' processes, whole CPUs, cgroups or uncore units"},
    {RIGHT_SYSTEM_SAMPLE, "sample others' processes, whole CPUs or cgroups"},
    {RIGHT_TRACEPOINTS, "use tracepoints"},
    {RIGHT_ADDRESSES, "see kernel or physical addresses"},
    {RIGHT_SELF_READ, "read your own counters in process"},
    {RIGHT_PROBES, "probe functions and USDT sites in your own processes"},
};

/* A refusal says best why a right is missing, and how to get it. */
static struct kperf_check check_right(const struct caller *caller, size_t row,
                                      struct arena *arena) {
    enum right right = right_checks[row].right;
    struct access access = caller->access;
    struct error refusal = {0};
    bool held = access_require(&access, right, "That", &refusal) >= 0;

    return (struct kperf_check){
        .name = arena_printf(arena, "right-%s", right_name(right)),
        .ok = held,
        .detail =
            arena_printf(arena, "You may %s%s.", held ? "" : "not ", right_checks[row].allows),
        .remedy = held ? NULL : arena_strdup(arena, refusal.remedy),
    };
}

int host_run_checks(const struct caller *caller, const struct topology *topology,
                    struct arena *arena, struct kperf_host *host) {
    size_t count = COUNT_OF(host_checks) + RIGHT_COUNT;
    const struct kperf_check **checks = arena_alloc(arena, count, sizeof(void *));
    struct kperf_check *items = arena_alloc(arena, count, sizeof(*items));
    struct check_ctx ctx = {.topology = topology};

    if (!checks || !items)
        return -ENOMEM;

    int r = pmus_init(&ctx.pmus, SYSFS_ROOT);

    if (r < 0)
        return r;
    for (size_t i = 0; i < COUNT_OF(host_checks); i++) {
        struct check_result result = host_checks[i].run(&ctx);

        items[i] = (struct kperf_check){host_checks[i].name, !result.remedy,
                                        arena_strdup(arena, result.detail), result.remedy};
    }
    pmus_deinit(&ctx.pmus);
    for (size_t i = 0; i < RIGHT_COUNT; i++)
        items[COUNT_OF(host_checks) + i] = check_right(caller, i, arena);
    for (size_t i = 0; i < count; i++) {
        if (!items[i].name || !items[i].detail || (!items[i].ok && !items[i].remedy))
            return -ENOMEM;
        checks[i] = &items[i];
    }
    host->checks = checks;
    host->check_count = count;
    return 0;
}
