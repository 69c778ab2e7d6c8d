#include "daemon/worker/host/checks.h"
#include "proto/varlink.h"

#include <sys/utsname.h>

static int describe_rights(unsigned held, struct arena *arena, struct kperf_host *host) {
    const char **rights = arena_alloc(arena, RIGHT_COUNT, sizeof(*rights));

    if (!rights)
        return -ENOMEM;
    for (unsigned right = 1; right < RIGHTS_ALL; right <<= 1)
        if (held & right)
            rights[host->right_count++] = right_name((enum right)right);
    host->rights = rights;
    return 0;
}

static int describe_quotas(const struct grant *grant, const uint64_t *used, struct arena *arena,
                           struct kperf_host *host) {
    const struct kperf_quota **list = arena_alloc(arena, QUOTA_COUNT, sizeof(void *));
    struct kperf_quota *quotas = arena_alloc(arena, QUOTA_COUNT, sizeof(*quotas));

    if (!list || !quotas)
        return -ENOMEM;
    for (enum quota_kind i = 0; i < QUOTA_COUNT; i++) {
        quotas[i] = (struct kperf_quota){quota_name(i), used[i], grant->quotas[i].quota.limit};
        list[i] = &quotas[i];
    }
    host->quotas = list;
    host->quota_count = QUOTA_COUNT;
    return 0;
}

static int describe_cpus(const struct topology *topology, struct arena *arena,
                         struct kperf_host *host) {
    size_t count = cpus_count(&topology->present);
    const struct kperf_cpu **list = arena_alloc(arena, count, sizeof(void *));
    struct kperf_cpu *next = arena_alloc(arena, count, sizeof(*next));

    if (!list || !next)
        return -ENOMEM;
    CPUS_FOREACH (cpu, &topology->present) {
        struct cpu_place place = topology_place(topology, cpu);

        *next = (struct kperf_cpu){cpu, cpus_has(&topology->online, cpu), place.core, place.numa,
                                   place.socket};
        list[host->cpu_count++] = next++;
    }
    host->cpus = list;
    return 0;
}

int host_describe(const struct caller *caller, const union request *request, struct buffer *out,
                  struct error *error) {
    CLEANUP(topology_deinit) struct topology topology = {0};
    CLEANUP(arena_deinit) struct arena arena = {0};
    struct utsname system;
    uint64_t used[QUOTA_COUNT];
    struct kperf_host host = {.version = KPERF_VERSION, .architecture = system.machine};
    int r = uname(&system) < 0 ? negative_errno() : topology_init(&topology, SYSFS_ROOT);

    if (r < 0)
        return error_from_errno(error, r, "describe the host");
    r = reservations_user_totals(used);
    if (r < 0)
        return broker_explain(error, r, "describe the host");
    if (describe_rights(caller->access.held, &arena, &host) < 0 ||
        describe_quotas(caller->grant, used, &arena, &host) < 0 ||
        describe_cpus(&topology, &arena, &host) < 0)
        return error_from_errno(error, -ENOMEM, "describe the host");
    r = request->host.diagnose ? host_run_checks(caller, &topology, &arena, &host) : 0;
    if (r < 0)
        return error_from_errno(error, r, "describe the host");
    varlink_encode_reply(out, METHOD_DESCRIBE_HOST, &host, false);
    return 0;
}
