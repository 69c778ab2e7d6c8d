/* Which perf_event_attrs exist as far as a worker is concerned, and the rights that each needs. */
#include "daemon/opener/opener.h"
#include "lib/base/compat.h"

#include <string.h>
#include <time.h>

#define SAMPLE_IDS (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_IDENTIFIER)
#define SAMPLE_TYPES                                                                               \
    (SAMPLE_IDS | PERF_SAMPLE_READ | PERF_SAMPLE_IP | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | \
     PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER | PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK)
#define READ_FORMATS                                                                    \
    (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING | PERF_FORMAT_ID | \
     PERF_FORMAT_GROUP | PERF_FORMAT_LOST)
#define BRANCH_TYPES (2 * (uint64_t)PERF_SAMPLE_BRANCH_PRIV_SAVE - 1)

static void copy_allowed(const struct perf_event_attr *asked, struct perf_event_attr *attr) {
    memset(attr, 0, sizeof(*attr));
#define COPY(field) attr->field = asked->field
    COPY(type), COPY(size), COPY(config), COPY(config1), COPY(config2), COPY(attr_config3);
    COPY(bp_type), COPY(pinned), COPY(exclusive), COPY(exclude_idle);
    COPY(disabled), COPY(inherit), COPY(inherit_stat), COPY(enable_on_exec);
    COPY(exclude_user), COPY(exclude_kernel), COPY(exclude_hv);
    COPY(exclude_host), COPY(exclude_guest);
    COPY(exclude_callchain_kernel), COPY(exclude_callchain_user);
    COPY(sample_period), COPY(freq), COPY(precise_ip), COPY(sample_id_all), COPY(use_clockid);
    COPY(sample_regs_user), COPY(sample_stack_user);
    COPY(mmap), COPY(mmap2), COPY(comm), COPY(comm_exec), COPY(task), COPY(context_switch);
    COPY(watermark), COPY(wakeup_watermark), COPY(aux_watermark);
#undef COPY
    attr->sample_type = asked->sample_type & SAMPLE_TYPES;
    attr->read_format = asked->read_format & READ_FORMATS;
    attr->branch_sample_type = asked->branch_sample_type & BRANCH_TYPES;
    attr->clockid = asked->use_clockid ? CLOCK_MONOTONIC : 0;
    /* The raw data of other PMUs, such as AMD's IBS, has physical addresses. */
    if (attr->type != PERF_TYPE_TRACEPOINT)
        attr->sample_type &= ~(uint64_t)PERF_SAMPLE_RAW;
}

static bool is_dummy(const struct perf_event_attr *attr) {
    return attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY;
}

/* Counting follows a task's threads by their forks, names and untimed switches. */
static bool is_sampling(const struct perf_event_attr *attr, int32_t pid) {
    if (attr->sample_period || attr->mmap || attr->mmap2 ||
        attr->sample_type & ~(uint64_t)SAMPLE_IDS)
        return true;
    if (pid <= 0 || !is_dummy(attr))
        return attr->task || attr->comm || attr->context_switch;
    return attr->context_switch && attr->sample_type & PERF_SAMPLE_TIME;
}

static void need_system(struct needs *needs, bool sampling) {
    needs->rights |= sampling ? RIGHT_SYSTEM_SAMPLE : RIGHT_SYSTEM_COUNT;
    needs->unconfined = true;
}

static void need_modes(struct needs *needs, const struct perf_event_attr *attr) {
    if (!attr->exclude_kernel || !attr->exclude_hv)
        needs->rights |= RIGHT_KERNEL;
}

/* /proc shows whole software counts to anyone; and off-CPU time takes switches with no address. */
static int check_software(const struct perf_event_attr *attr, bool sampling, struct needs *needs) {
    bool off_cpu =
        attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES && !(attr->sample_type & PERF_SAMPLE_IP);

    if (!attr->exclude_kernel && (attr->exclude_user || (sampling && !off_cpu)))
        needs->rights |= RIGHT_KERNEL;
    return attr->config > PERF_COUNT_SW_CGROUP_SWITCHES ? -ENOENT : 0;
}

static int check_tracepoint(uint64_t id, bool sampling, struct needs *needs) {
    int probe = tracepoint_is_in(TRACEPOINTS_OF_PROBES, id);

    /* A probe changes its target's code, so only root may have one beyond own tasks. */
    if (probe) {
        needs->rights |= RIGHT_PROBES;
        needs->system |= worker_creds.uid ? NO_SYSTEM_RIGHT : 0;
        return MIN(probe, 0);
    }

    int ftrace = id > INT32_MAX ? -ENOENT : tracepoint_is_in(TRACEPOINTS_FTRACE, id);
    int of_waker = sampling ? tracepoint_is_in(TRACEPOINTS_OF_WAKER, id) : 0;
    int of_own_calls = worker_creds.confined ? tracepoint_is_in(TRACEPOINTS_OF_SYSCALLS, id) : 1;

    needs->rights |= RIGHT_TRACEPOINTS;
    if (ftrace)
        needs->rights |= RIGHT_KERNEL | RIGHT_ADDRESSES;
    if (of_waker || !of_own_calls)
        need_system(needs, sampling);
    return MIN(MIN(ftrace, of_waker), MIN(of_own_calls, 0));
}

static int check_pmu(const struct perf_event_attr *attr, bool sampling, struct needs *needs) {
    bool generic = attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
    uint32_t extended = (uint32_t)(attr->config >> PERF_PMU_TYPE_SHIFT) ?: PERF_TYPE_RAW;
    struct pmu_use use;
    int r = pmu_classify(generic ? extended : attr->type, generic ? 0 : attr->config, &use);

    if (r < 0)
        return r;
    if ((generic && use.class != PMU_CLASS_CORE) || (sampling && use.class == PMU_CLASS_UNCORE))
        return -EPERM;
    /* SPE writes to its AUX area whatever the period. */
    if (use.class == PMU_CLASS_SPE && !sampling)
        return -EPERM;
    if (use.class == PMU_CLASS_UNCORE || use.whole_core)
        need_system(needs, sampling);
    if (use.class != PMU_CLASS_UNCORE)
        need_modes(needs, attr);
    if (use.physical)
        needs->rights |= RIGHT_ADDRESSES;
    /* The task could then read the PMU's registers. */
    if (use.has_rdpmc && attr->config1 & ARM_CONFIG1_RDPMC) {
        needs->rights |= RIGHT_SELF_READ;
        needs->system |= worker_creds.uid ? NO_SYSTEM_RIGHT : 0;
    }
    return 0;
}

int attr_build(const struct perf_event_attr *asked, int32_t pid, struct perf_event_attr *attr,
               struct needs *needs) {
    copy_allowed(asked, attr);
    if (memcmp(attr, asked, sizeof(*attr)) != 0)
        return -EPERM;

    bool sampling = is_sampling(attr, pid);
    bool idle = is_dummy(attr) && !sampling;

    if (!idle)
        needs->system |= sampling ? RIGHT_SYSTEM_SAMPLE : RIGHT_SYSTEM_COUNT;
    /* These keep other users' events off the PMU, so only root may have them beyond own tasks. */
    if (attr->pinned || attr->exclusive) {
        need_system(needs, sampling);
        needs->system |= worker_creds.uid ? NO_SYSTEM_RIGHT : 0;
    }
    if ((attr->sample_type & PERF_SAMPLE_CALLCHAIN && !attr->exclude_callchain_kernel) ||
        attr->branch_sample_type & (PERF_SAMPLE_BRANCH_KERNEL | PERF_SAMPLE_BRANCH_HV))
        needs->rights |= RIGHT_KERNEL;
    switch (attr->type) {
    case PERF_TYPE_SOFTWARE:
        return idle ? ATTR_OWNS_RING : check_software(attr, sampling, needs);
    case PERF_TYPE_TRACEPOINT:
        return check_tracepoint(attr->config, sampling, needs);
    case PERF_TYPE_BREAKPOINT:
        need_modes(needs, attr);
        if ((int64_t)attr->bp_addr < 0)
            needs->rights |= RIGHT_KERNEL | RIGHT_ADDRESSES;
        return 0;
    default:
        return check_pmu(attr, sampling, needs);
    }
}
