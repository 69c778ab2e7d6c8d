/* The requests that open events. */
#include "daemon/ipc/probe_definition.h"
#include "daemon/opener/opener.h"
#include "lib/base/compat.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

int perf_open(struct perf_event_attr *attr, int32_t pid, int cpu, int leader, unsigned long flags) {
    union {
        struct perf_event_attr attr;
        uint64_t words[PERF_ATTR_CONFIG3_OFFSET / 8 + 1];
    } whole = {.words = {0}};

    whole.attr = *attr;
    whole.attr.size = sizeof(whole);
    whole.attr.attr_config3 = 0;
    whole.words[PERF_ATTR_CONFIG3_OFFSET / 8] = attr->attr_config3;
    return or_errno(
        syscall(SYS_perf_event_open, &whole, pid, cpu, leader, flags | PERF_FLAG_FD_CLOEXEC));
}

static int open_on_target(const struct opener_call *call, struct perf_event_attr *attr, int32_t pid,
                          int cpu, int leader) {
    return call->fd >= 0 ? perf_open(attr, call->fd, cpu, leader, PERF_FLAG_PID_CGROUP)
                         : perf_open(attr, pid, cpu, leader, 0);
}

static bool is_well_formed(const struct opener_call *call) {
    const struct opener_request *request = &call->request;
    int32_t pid = request->events[0].pid;

    if (!request->count || request->count > PERF_GROUP_MAX || pid < -1 ||
        (call->fd >= 0 && pid != -1))
        return false;
    for (int32_t i = 0; i < (int32_t)request->count; i++)
        if (request->events[i].pid != pid || request->events[i].leader < 0 ||
            request->events[i].leader > i)
            return false;
    return true;
}

static int grant_match_target(struct grant_match *match, struct needs *needs, int32_t pid) {
    if (pid > 0)
        return grant_match_task(match, needs, pid, true);
    needs->any_task = pid < 0;
    needs->unconfined |= pid < 0;
    return grant_match_next(match, needs);
}

/* Takes probes_lock if the request has a tracepoint. Without tracefs there are no probes. */
static int lock_tracepoints(const struct opener_request *request, int *lock) {
    for (size_t i = 0; i < request->count; i++) {
        if (request->events[i].attr.type != PERF_TYPE_TRACEPOINT)
            continue;
        *lock = probes_lock(LOCK_SH);
        tracepoint_set_forget(TRACEPOINTS_OF_PROBES);
        return *lock == -ENOENT ? 0 : MIN(*lock, 0);
    }
    return 0;
}

/* A refusal is each event's result, as the kernel's own would be. */
int serve_perf(struct opener_call *call) {
    const struct perf_request *events = call->request.events;
    CLEANUP(grant_match_deinit) struct grant_match match = {0};
    struct perf_event_attr attrs[PERF_GROUP_MAX];
    int fds[PERF_GROUP_MAX];
    struct needs needs = {0};
    size_t count = call->request.count;
    int32_t pid = events[0].pid;

    CLEANUP(closep) int lock = -1;
    int r = is_well_formed(call) ? lock_tracepoints(&call->request, &lock) : -EINVAL;

    if (r < 0)
        return r;
    for (size_t i = 0; i < count; i++) {
        fds[i] = attr_build(&events[i].attr, pid, &attrs[i], &needs);
        if (pid == 0 && fds[i] == 0)
            fds[i] = -EPERM;
    }
    r = grant_match_target(&match, &needs, pid);
    for (size_t i = 0; i < count; i++) {
        int leader = events[i].leader ? fds[i - (size_t)events[i].leader] : -1;

        if (events[i].leader && leader < 0)
            fds[i] = -ECANCELED;
        else if (fds[i] >= 0)
            fds[i] = r < 0 ? r
                           : open_on_target(call, &attrs[i], pid ?: ring_owner_pid, events[i].cpu,
                                            leader);
    }
    if (r == 0 && pid > 0)
        r = grant_match_confirm(&match);
    for (size_t i = 0; i < count; i++) {
        if (r < 0 && fds[i] >= 0) {
            close(fds[i]);
            fds[i] = r;
        }
        call->reply.results[i] = call_add_fd(call, fds[i]);
    }
    return 0;
}

/* What doctor tries needs no grant: software events, and user-mode ones on this thread. */
int serve_try_perf(struct opener_call *call) {
    const struct perf_request *event = call->request.events;
    CLEANUP(grant_match_deinit) struct grant_match match = {0};
    struct perf_event_attr attr;
    struct needs needs = {0};
    CLEANUP(closep) int lock = -1;
    int r =
        is_well_formed(call) && event->pid <= 0 ? lock_tracepoints(&call->request, &lock) : -EINVAL;

    if (r < 0)
        return r;
    r = attr_build(&event->attr, event->pid, &attr, &needs);
    /* The kernel sets a probe's breakpoints even while its event is disabled. */
    if (needs.rights & RIGHT_PROBES)
        return -EPERM;

    bool for_anyone = !needs.rights && (attr.type == PERF_TYPE_SOFTWARE ||
                                        (attr.type == PERF_TYPE_HARDWARE && event->pid == 0));

    /* It never runs, so either system right will do. */
    needs.system = 0;
    if (r >= 0 && !for_anyone)
        r = grant_match_target(&match, &needs, event->pid);
    if (r < 0)
        return r;
    attr.disabled = 1;

    CLEANUP(closep) int fd = open_on_target(call, &attr, event->pid, event->cpu, -1);

    return MIN(fd, 0);
}

int serve_filter(struct opener_call *call) {
    char kind[32] = "";

    /* To another file's driver, the same ioctl could mean anything. */
    if (readlink(fd_path(call->fd).text, kind, sizeof(kind) - 1) < 0 ||
        strcmp(kind, "anon_inode:[perf_event]") != 0)
        return -EPERM;
    return or_errno(ioctl(call->fd, PERF_EVENT_IOC_SET_FILTER, call->request.path));
}
