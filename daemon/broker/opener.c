/*
 * The opener: the one process that holds capabilities. It opens what it is told to and hands the
 * fds back. It reads no file, and decides nothing about rights.
 *
 * Each channel has a thread with an fd table of its own, so that a file which hangs when closed is
 * never copied into a new symbolizer.
 */
#include "daemon/broker/opener.h"

#include "daemon/broker/program.h"
#include "daemon/ipc/fdpass.h"
#include "daemon/ipc/opener_protocol.h"
#include "daemon/ipc/privileges.h"
#include "daemon/ipc/sandbox.h"
#include "lib/proc/proc_path.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#define CHANNEL_STACK_BYTES (SANITIZED ? 2 * MIB : 256 * KIB)

/* ThreadSanitizer supposes that threads share their fds, and crashes if they do not. */
#ifdef __SANITIZE_THREAD__
#define PRIVATE_FD_TABLES 0
#else
#define PRIVATE_FD_TABLES 1
#endif

/* The main thread's fds. */
#define CONTROL_FD 3
#define SYMBOLIZER_PROGRAM_FD 4

struct opener_call {
    struct opener_request request;
    int fds[OPENER_FDS_MAX];
    int32_t results[PERF_GROUP_MAX];
    size_t result_count;
};

struct channel_start {
    int channel;
    sem_t has_own_fds;
};

static int result_of(long fd) {
    return fd < 0 ? negative_errno() : (int)fd;
}

static bool keep_only(int fd) {
    return (fd <= STDERR_FILENO + 1 ||
            syscall(__NR_close_range, STDERR_FILENO + 1, (unsigned)fd - 1, 0) == 0) &&
           syscall(__NR_close_range, (unsigned)fd + 1, UINT_MAX, 0) == 0;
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
        pid_t task = event->pid ?: getpid();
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

/* Returns the thread's own fd for the channel, which the main thread is about to close. */
static int channel_adopt(int channel) {
    if (!PRIVATE_FD_TABLES)
        return fcntl(channel, F_DUPFD_CLOEXEC, 0);
    if (unshare(CLONE_FILES) < 0 || !keep_only(channel))
        return -1;
    return channel;
}

static void *channel_main(void *argument) {
    struct channel_start *start = argument;
    CLEANUP(closep) int channel = channel_adopt(start->channel);
    bool ready = channel >= 0 && capabilities_limit(OPENER_CAPABILITIES) == 0;
    struct opener_call call;

    sem_post(&start->has_own_fds);
    for (int r; ready && (r = call_receive(&call, channel)) != 0;) {
        if (r > 0 && call.request.operation == OPENER_PERF)
            open_events(&call);
        else
            call.results[0] = r < 0 ? r : serve_channel(&call);
        call_reply(&call, channel);
    }
    return NULL;
}

static int channel_start(int channel) {
    struct channel_start start = {.channel = channel};
    pthread_attr_t attributes;
    pthread_t thread;

    sem_init(&start.has_own_fds, 0, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, CHANNEL_STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);

    int r = -pthread_create(&thread, &attributes, channel_main, &start);

    pthread_attr_destroy(&attributes);
    if (r == 0)
        (void)TEMP_FAILURE_RETRY(sem_wait(&start.has_own_fds));
    return r ?: OPENER_DONE;
}

static int symbolizer_start(int socket, uint64_t memory_limit) {
    pid_t pid = fork();

    if (pid != 0)
        return pid < 0 ? negative_errno() : result_of(syscall(SYS_pidfd_open, pid, 0));

    char limit[24];

    snprintf(limit, sizeof(limit), "%" PRIu64, memory_limit);
    /* Every other fd is closed by the exec. */
    if (dup3(socket, CONTROL_FD, 0) >= 0 && capabilities_limit(0) == 0 &&
        prctl(PR_SET_PDEATHSIG, SIGKILL) == 0)
        program_exec(SYMBOLIZER_PROGRAM_FD, (const char *[]){"kperfd-symbolizer", limit, NULL});
    _exit(EXIT_FAILURE);
}

static int serve_control(const struct opener_call *call, const char *socket_path) {
    switch (call->request.operation) {
    case OPENER_NEW_CHANNEL:
        return channel_start(call->fds[0]);
    case OPENER_SPAWN:
        return symbolizer_start(call->fds[0], call->request.start);
    case OPENER_REMOVE_SOCKET:
        return socket_path && unlink(socket_path) < 0 ? negative_errno() : OPENER_DONE;
    default:
        return -EINVAL;
    }
}

__attribute__((noreturn)) static void opener_main(int control, const char *socket_path) {
    struct opener_call call = {.fds = {-1, -1}, .result_count = 1};

    prctl(PR_SET_NAME, "kperfd-opener");
    (void)signal(SIGCHLD, SIG_IGN);
    call.results[0] = sandbox_enter(SANDBOX_OPENER) ?: OPENER_DONE;
    call_reply(&call, control);
    if (call.results[0] != OPENER_DONE)
        _exit(EXIT_FAILURE);
    for (int r; (r = call_receive(&call, control)) != 0;) {
        call.results[0] = r < 0 ? r : serve_control(&call, socket_path);
        call_reply(&call, control);
    }
    _exit(EXIT_SUCCESS);
}

int opener_start(const char *socket_path, int symbolizer) {
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return negative_errno();

    pid_t pid = fork();

    if (pid == 0) {
        int control = fcntl(pair[1], F_DUPFD_CLOEXEC, SYMBOLIZER_PROGRAM_FD + 1);
        int program = fcntl(symbolizer, F_DUPFD_CLOEXEC, SYMBOLIZER_PROGRAM_FD + 1);

        if (dup3(control, CONTROL_FD, O_CLOEXEC) < 0 ||
            dup3(program, SYMBOLIZER_PROGRAM_FD, O_CLOEXEC) < 0 ||
            syscall(__NR_close_range, SYMBOLIZER_PROGRAM_FD + 1, UINT_MAX, 0) < 0)
            _exit(EXIT_FAILURE);
        opener_main(CONTROL_FD, socket_path);
    }

    int r = pid < 0 ? negative_errno() : TAKE_FD(pair[0]);

    closep(&pair[0]);
    closep(&pair[1]);
    return r;
}
