/* kperfd-opener, which the broker execs for one worker. */
#include "daemon/ipc/control.h"
#include "daemon/ipc/fdpass.h"
#include "daemon/ipc/opener_protocol.h"
#include "daemon/ipc/privileges.h"
#include "daemon/ipc/sandbox.h"
#include "lib/proc/proc_path.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#define CHANNEL_STACK_BYTES (SANITIZED ? 2 * MIB : 256 * KIB)

struct opener_call {
    struct opener_request request;
    int fds[OPENER_FDS_MAX];
    int32_t results[PERF_GROUP_MAX];
    size_t result_count;
};

static pid_t worker_pid;

static int result_of(long fd) {
    return fd < 0 ? negative_errno() : (int)fd;
}

static int open_within(int directory, const char *path, uint64_t flags, uint64_t resolve) {
    struct open_how how = {.flags = flags | O_CLOEXEC, .resolve = resolve | RESOLVE_NO_MAGICLINKS};

    return result_of(syscall(__NR_openat2, directory, path, &how, sizeof(how)));
}

static void open_events(struct opener_call *call) {
    int cgroup = call->fds[0];
    unsigned long flags = PERF_FLAG_FD_CLOEXEC | (cgroup >= 0 ? PERF_FLAG_PID_CGROUP : 0);

    call->result_count = MIN(call->request.count, PERF_GROUP_MAX);
    for (int32_t i = 0; i < (int32_t)call->result_count; i++) {
        struct perf_request *event = &call->request.events[i];
        pid_t task = event->pid ?: worker_pid;
        bool led = event->leader > 0 && event->leader <= i;
        int leader = led ? call->results[i - event->leader] : -1;

        event->attr.size = sizeof(event->attr);
        if (event->leader && leader < 0)
            call->results[i] = -ECANCELED;
        else
            call->results[i] =
                result_of(syscall(SYS_perf_event_open, &event->attr, cgroup >= 0 ? cgroup : task,
                                  event->cpu, leader, flags));
    }
}

static int set_filter(int event, const char *filter) {
    return result_of(ioctl(event, PERF_EVENT_IOC_SET_FILTER, filter)) ?: OPENER_DONE;
}

static int open_tracefs(const char *path) {
    static const char *const mounts[] = {"/sys/kernel/tracing/events",
                                         "/sys/kernel/debug/tracing/events"};
    int r = -ENODEV;

    for (size_t i = 0; i < COUNT_OF(mounts); i++) {
        CLEANUP(closep) int events = open(mounts[i], O_PATH | O_DIRECTORY | O_CLOEXEC);

        if (events >= 0)
            return open_within(events, path, O_RDONLY, RESOLVE_BENEATH);
        if (errno != ENOENT && i == 0)
            r = negative_errno();
    }
    return r;
}

static int pin_mapped(const struct opener_request *request) {
    char path[96];

    snprintf(path, sizeof(path), "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, request->pid,
             request->start, request->end);
    return result_of(open(path, O_PATH | O_CLOEXEC));
}

static int pin_path(int root, const char *path, bool as_anyone) {
    int r = as_anyone ? capabilities_use(false) : 0;

    if (r == 0)
        r = open_within(root, path, O_PATH, RESOLVE_IN_ROOT);
    if (as_anyone && capabilities_use(true) < 0)
        _exit(EXIT_FAILURE);
    return r;
}

/* Files here show what their opener may see, or act when they are read. */
static bool is_kernel_interface(const struct statfs *filesystem) {
    static const uint32_t types[] = {PROC_SUPER_MAGIC,    SYSFS_MAGIC,      DEBUGFS_MAGIC,
                                     TRACEFS_MAGIC,       SECURITYFS_MAGIC, CGROUP_SUPER_MAGIC,
                                     CGROUP2_SUPER_MAGIC, BPF_FS_MAGIC,     EFIVARFS_MAGIC,
                                     PSTOREFS_MAGIC,      SELINUX_MAGIC,    NSFS_MAGIC};

    for (size_t i = 0; i < COUNT_OF(types); i++)
        if ((uint32_t)filesystem->f_type == types[i])
            return true;
    return false;
}

static int deliver(int pinned, int socket) {
    struct statfs filesystem;
    struct stat info;
    char path[48];

    if (fstat(pinned, &info) < 0 || fstatfs(pinned, &filesystem) < 0)
        return negative_errno();
    if (!S_ISREG(info.st_mode) || is_kernel_interface(&filesystem))
        return -EBADFD;
    snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", pinned);

    CLEANUP(closep) int fd = result_of(open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));

    return fd < 0 ? fd : fdpass_send(socket, "", 1, &fd, 1, 0) ?: OPENER_DONE;
}

static int serve_channel(const struct opener_call *call) {
    const struct opener_request *request = &call->request;

    switch (request->operation) {
    case OPENER_FILTER:
        return set_filter(call->fds[0], request->path);
    case OPENER_PROC:
        return proc_path_open(request->pid, (enum proc_file)request->option);
    case OPENER_TRACEFS:
        return open_tracefs(request->path);
    case OPENER_KALLSYMS:
        return result_of(open("/proc/kallsyms", O_RDONLY | O_CLOEXEC));
    case OPENER_PIN_MAPPED:
        return pin_mapped(request);
    case OPENER_PIN_PATH:
        return pin_path(call->fds[0], request->path, request->option);
    case OPENER_DELIVER:
        return deliver(call->fds[0], call->fds[1]);
    default:
        return -EINVAL;
    }
}

/* 1 with a request; 0 when the server has gone; negative for a request that could not be taken. */
static int call_receive(struct opener_call *call, int socket) {
    size_t fd_count = OPENER_FDS_MAX;

    *call = (struct opener_call){.fds = {-1, -1}, .result_count = 1};

    ssize_t size =
        fdpass_receive(socket, &call->request, sizeof(call->request), call->fds, &fd_count, 0);

    if (call->request.operation != OPENER_PERF)
        call->request.path[PATH_MAX - 1] = 0;
    return size == -EMFILE ? -EMFILE : size > 0;
}

static void call_reply(struct opener_call *call, int socket) {
    int fds[PERF_GROUP_MAX];
    size_t count = 0;

    closep(&call->fds[0]);
    closep(&call->fds[1]);
    for (size_t i = 0; i < call->result_count; i++)
        if (call->results[i] >= 0)
            fds[count++] = call->results[i];

    int32_t r =
        fdpass_send(socket, call->results, call->result_count * sizeof(int32_t), fds, count, 0);

    /* The server is waiting, so it must at least hear why there is nothing. */
    if (r < 0 && fdpass_send(socket, &r, sizeof(r), NULL, 0, 0) < 0)
        shutdown(socket, SHUT_RDWR);
    while (count)
        closep(&fds[--count]);
}

static void *channel_main(void *argument) {
    CLEANUP(closep) int channel = (int)(intptr_t)argument;
    struct opener_call call;

    for (int r; (r = call_receive(&call, channel)) != 0;) {
        if (r > 0 && call.request.operation == OPENER_PERF)
            open_events(&call);
        else
            call.results[0] = r < 0 ? r : serve_channel(&call);
        call_reply(&call, channel);
    }
    return NULL;
}

static int channel_start(int *channel) {
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, CHANNEL_STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);

    int r = -pthread_create(&thread, &attributes, channel_main, (void *)(intptr_t)*channel);

    pthread_attr_destroy(&attributes);
    if (r == 0)
        *channel = -1;
    return r ?: OPENER_DONE;
}

int main(void) {
    struct pollfd watched[] = {{CONTROL_FD_NOTICES, POLLIN, 0}, {OPENER_FD_WORKER, POLLIN, 0}};
    struct opener_call call;
    struct notice notice;

    process_confine("kperfd-opener", OPENER_CAPABILITIES, SANDBOX_OPENER);
    if (control_receive_setup(&notice) < 0)
        return EXIT_FAILURE;
    worker_pid = notice.setup.worker_pid;
    for (;;) {
        if (poll(watched, COUNT_OF(watched), -1) <= 0)
            continue;
        if (watched[0].revents && read(CONTROL_FD_NOTICES, &notice, sizeof(notice)) <= 0)
            _exit(EXIT_SUCCESS);
        if (watched[0].revents && notice.type == NOTICE_PING)
            send(CONTROL_FD_NOTICES, &notice, sizeof(notice), MSG_DONTWAIT);
        if (!watched[1].revents)
            continue;

        int r = call_receive(&call, OPENER_FD_WORKER);

        if (r == 0) {
            watched[1].fd = -1;
            continue;
        }
        call.results[0] = r < 0 ? r : channel_start(&call.fds[0]);
        call_reply(&call, OPENER_FD_WORKER);
    }
}
