/* Whatever a worker asks, the opener asks of the kernel only what the grant allows. */
#include "daemon/opener/opener.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>

#define OWN_PID 1
#define GONE_PID 2
#define OWN_WORKER_PID 1000
#define FILES_MAX 4

static _Thread_local bool serving; /* libFuzzer makes the same calls, for itself */
static unsigned rights;

/* Every file that the opener finds is this one, but for directories. */
static int fake_open(const char *path) {
    return openat(AT_FDCWD,
                  strcmp(path, "/") == 0 || strstr(path, "/root") ? "/" : "/proc/self/exe",
                  O_RDONLY | O_CLOEXEC);
}

static void check_event(const struct perf_event_attr *attr, int pid, unsigned long flags) {
    bool on_cpu = pid == -1 || flags & PERF_FLAG_PID_CGROUP;
    bool samples = attr->sample_period || attr->mmap;

    REQUIRE(!attr->ksymbol && !attr->aux_output && !attr->namespaces && !attr->__reserved_1);
    REQUIRE(!(attr->sample_type & (PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_REGS_INTR)));
    REQUIRE(attr->type != PERF_TYPE_TRACEPOINT || rights & RIGHT_TRACEPOINTS);
    if (attr->sample_type & PERF_SAMPLE_CALLCHAIN && !attr->exclude_callchain_kernel)
        REQUIRE(rights & RIGHT_KERNEL);
    if (attr->sample_type & PERF_SAMPLE_IP && !attr->exclude_kernel)
        REQUIRE(rights & (RIGHT_KERNEL | RIGHT_TRACEPOINTS));
    /* Sentinels and trials, which the worker never gets. */
    if (attr->disabled)
        return;
    REQUIRE(!on_cpu || !worker_creds.confined);
    if (samples && (on_cpu || pid != OWN_PID))
        REQUIRE(rights & RIGHT_SYSTEM_SAMPLE);
}

static void check_reply(const struct opener_call *call) {
    const struct opener_request *request = &call->request;
    bool is_perf = request->operation == OPENER_PERF;
    int32_t pid = is_perf ? request->events[0].pid : request->pid;

    if (call->reply.error || !call->reply_fd_count)
        return;
    /* Translating pids needs no right, and reaches only the tasks in the client's namespaces. */
    if (request->operation == OPENER_PROC && worker_creds.confined &&
        (request->number == PROC_PID_NAMESPACE || request->number == PROC_USER_NAMESPACE))
        return;
    REQUIRE(rights && request->operation != OPENER_TRY_PERF);
    REQUIRE(request->operation != OPENER_KALLSYMS || rights & RIGHT_KERNEL);
    if (is_perf && pid != 0 && pid != OWN_PID)
        REQUIRE(rights & (RIGHT_SYSTEM_COUNT | RIGHT_SYSTEM_SAMPLE));
    if (request->operation == OPENER_FIND_MAPPED && pid != OWN_PID)
        REQUIRE(rights & RIGHT_SYSTEM_SAMPLE);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
long __real_syscall(long number, ...);
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f);
int __real_open(const char *path, int flags, ...);
int __wrap_open(const char *path, int flags, mode_t mode);
int __wrap_open64(const char *path, int flags, mode_t mode);
int __wrap_may_access_task(const struct client_creds *creds, int32_t tid, bool any_process,
                           struct error *error);

long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (!serving)
        return __real_syscall(number, a, b, c, d, e, f);
    if (number == SYS_perf_event_open)
        check_event((const void *)a, (int)b,
                    (unsigned long)e); /* NOLINT(performance-no-int-to-ptr) */
    return fake_open(number == SYS_perf_event_open ? "" : "/");
}

int __wrap_open(const char *path, int flags, mode_t mode) {
    return serving ? fake_open(path) : __real_open(path, flags, mode);
}

int __wrap_open64(const char *path, int flags, mode_t mode) {
    return __wrap_open(path, flags, mode);
}

int __wrap_may_access_task(const struct client_creds *creds, int32_t tid, bool any_process,
                           struct error *error) {
    return tid == GONE_PID ? -ESRCH : tid == OWN_PID || any_process ? 0 : -EACCES;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void grant(unsigned granted) {
    _Alignas(struct grant_info) char bytes[sizeof(struct grant_info) + sizeof(gid_t)] = {0};
    struct grant_info info = {
        .id = 1, .rights = granted, .limits[QUOTA_FDS] = FILES_MAX, .group_count = 1};

    memcpy(bytes, &info, sizeof(info));
    REQUIRE(grants_update(bytes, sizeof(bytes)) == 0);
    rights = granted;
}

/*
 * The first byte has the rights, whether the client is confined and whether an fd comes along. Then
 * come pairs of an offset and a byte, which change the request; an offset of 255 sends it, and one
 * of 254 makes the next bytes its path.
 */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct opener_request request = {.operation = OPENER_PERF, .count = 1};
    uint64_t handles[FILES_MAX];
    size_t handle_count = 0;

    if (!size)
        return 0;
    worker_creds = (struct client_creds){.uid = 54001, .confined = data[0] & 0x40};
    ring_owner_pid = OWN_WORKER_PID;
    grant(data[0] & RIGHTS_ALL);
    for (size_t at = 1; at + 1 < size; at += 2) {
        if (data[at] < 254) {
            ((uint8_t *)&request)[data[at]] = data[at + 1];
            continue;
        }
        if (data[at] == 254) {
            size_t length = MIN(data[at + 1], size - at - 2);

            memcpy(request.path, data + at + 2, length);
            at += length;
            continue;
        }

        struct opener_call call = {request, .fd = data[0] & 0x80 ? fake_open("") : -1};

        if (data[at + 1] < handle_count)
            call.request.handle = handles[data[at + 1]];
        serving = true;
        call_serve(&call);
        serving = false;
        check_reply(&call);
        if (call.reply.handle) {
            REQUIRE(handle_count < FILES_MAX);
            handles[handle_count++] = call.reply.handle;
        }
        closep(&call.fd);
        while (call.reply_fd_count)
            REQUIRE(close(call.reply_fds[--call.reply_fd_count]) == 0);
    }
    while (handle_count)
        handle_release(handles[--handle_count]);
    return 0;
}
