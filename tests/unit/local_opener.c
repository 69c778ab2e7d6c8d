#include "tests/unit/local_opener.h"

#include "daemon/ipc/fdpass.h"
#include "daemon/symbolizer/serve.h"
#include "daemon/worker/broker_client.h"
#include "daemon/worker/opener_client.h"
#include "lib/base/clock.h"
#include "lib/privileged.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

void (*local_symbolizer)(int socket, unsigned starts);
const char *local_hung_path;
unsigned local_hangs;
int local_mapped_fd = -1;

static int or_errno(int fd) {
    return fd < 0 ? negative_errno() : fd;
}

int privileged_proc_open(int32_t tid, enum proc_file file) {
    (void)tid, (void)file;
    return -ESRCH;
}

bool opener_is_stuck(void) {
    return local_hung_path;
}

/* A file's handle is its own fd plus one. There is one root, and its /tmp needs no handle. */
static struct opener_file found(int fd) {
    return (struct opener_file){or_errno(fd), fd < 0 ? 0 : (uint64_t)fd + 1};
}

void opener_release(uint64_t handle) {
}

int opener_find_root(int timeout_ms, int32_t pid, uint64_t *handle, uint64_t *identity) {
    *handle = *identity = 0;
    return 0;
}

int opener_find_tmp(int timeout_ms, int32_t pid, uint64_t *handle) {
    *handle = 1;
    return 0;
}

struct opener_file opener_find_mapped(int timeout_ms, int32_t pid, uint64_t start, uint64_t end) {
    return local_mapped_fd < 0 ? (struct opener_file){.fd = -ENOENT} : found(dup(local_mapped_fd));
}

struct opener_file opener_find_path(int timeout_ms, uint64_t root, const char *path) {
    if (local_hung_path && strcmp(path, local_hung_path) == 0) {
        local_hangs++;
        return (struct opener_file){.fd = -ETIMEDOUT};
    }
    return found(open(path, O_PATH | O_CLOEXEC));
}

struct opener_file opener_find_jit_map(int timeout_ms, uint64_t tmp, int32_t own_pid) {
    char path[32];

    snprintf(path, sizeof(path), "/tmp/perf-%d.map", own_pid);
    return opener_find_path(timeout_ms, 0, path);
}

int opener_send_file(int timeout_ms, uint64_t handle, int socket) {
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", (int)handle - 1);

    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? negative_errno() : fdpass_send(socket, "", 1, &fd, 1, 0);
}

int opener_send_memory(int timeout_ms, int32_t tid, int symbolizer) {
    return -EPERM;
}

int opener_kallsyms(void) {
    return or_errno(open("/proc/kallsyms", O_RDONLY | O_CLOEXEC));
}

static pid_t symbolizer_pid;

void broker_answer_deinit(struct broker_answer *answer) {
    closep(&answer->fds[0]);
    closep(&answer->fds[1]);
}

/* REQUEST_KILL_SYMBOLIZER */
void broker_tell(struct control_request request) {
    kill(symbolizer_pid, SIGKILL);
}

/* REQUEST_SPAWN_SYMBOLIZER */
int broker_call(struct control_request request, int timeout_ms, struct broker_answer *answer) {
    static unsigned starts;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, answer->fds) < 0)
        return negative_errno();

    CLEANUP(closep) int socket = TAKE_FD(answer->fds[1]);
    pid_t pid = fork();

    if (pid == 0) {
        dup2(socket, 3);
        syscall(__NR_close_range, 4, ~0U, 0);
        if (local_symbolizer)
            local_symbolizer(3, starts);
        symbolizer_main(3, request.amount);
    }
    starts++;
    symbolizer_pid = pid;
    answer->fds[1] = (int)syscall(SYS_pidfd_open, pid, 0);
    return MIN(or_errno(answer->fds[1]), 0);
}

struct mapping_event local_event(const char *path) {
    struct stat status = {0};

    stat(path, &status);
    return (struct mapping_event){
        .kind = DSO_FILE,
        .pid = INT32_MAX,
        .time = clock_now_ns(),
        .major = major(status.st_dev),
        .minor = minor(status.st_dev),
        .inode = status.st_ino,
        .path = path,
    };
}

struct dso *local_map(struct resolver *resolver, const char *path) {
    struct mapping_event event = local_event(path);
    struct dso *dso;

    return resolver_map(resolver, &event, &dso) < 0 ? NULL : dso;
}
