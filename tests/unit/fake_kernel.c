#include "tests/unit/fake_kernel.h"

#include "lib/privileged.h"
#include "lib/proc/proc_path.h"
#include "tests/fuzz/fuzz.h"

#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct ring fake_kernel_ring;
struct perf_event_attr fake_kernel_attr;

typeof(poll) __real_poll, __wrap_poll;
typeof(proc_path_open) __real_proc_path_open, __wrap_proc_path_open;
typeof(read) __real_read, __wrap_read;
typeof(ring_init) __real_ring_init, __wrap_ring_init;
typeof(ring_deinit) __real_ring_deinit, __wrap_ring_deinit;
typeof(epoll_ctl) __wrap_epoll_ctl;
int __wrap_ioctl(int fd, unsigned long request, void *argument);

int fake_kernel_event(void) {
    int fd = memfd_create("event", 0);

    REQUIRE(ftruncate(fd, FAKE_EVENT_BYTES) == 0);
    return fd;
}

int __wrap_ring_init(struct ring *ring, int fd, uint64_t size, struct quota *quota,
                     struct error *error) {
    /* As the kernel checks. */
    if (size > 8 * MIB || size & (size - 1) || size % (uint64_t)getpagesize())
        return -EINVAL;

    int r = __real_ring_init(ring, fd, size, quota, error);

    if (r == 0 && size && !fake_kernel_ring.page)
        fake_kernel_ring = *ring;
    return r;
}

void __wrap_ring_deinit(struct ring *ring) {
    if (ring->page == fake_kernel_ring.page)
        fake_kernel_ring.page = NULL;
    __real_ring_deinit(ring);
}

static bool is_event(int fd) {
    struct stat status;

    return fstat(fd, &status) == 0 && !status.st_nlink && status.st_size >= (off_t)FAKE_EVENT_BYTES;
}

/* Every count and time is 1, and so is the size of every group. */
ssize_t __wrap_read(int fd, void *bytes, size_t size) {
    if (!is_event(fd))
        return __real_read(fd, bytes, size);
    for (size_t i = 0; i < size / sizeof(uint64_t); i++)
        ((uint64_t *)bytes)[i] = 1;
    return (ssize_t)size;
}

/* A file is always readable, and an event is not. */
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout) {
    struct pollfd others[256];

    REQUIRE(count <= COUNT_OF(others));
    for (nfds_t i = 0; i < count; i++) {
        others[i] = fds[i];
        if (is_event(fds[i].fd))
            others[i].fd = -1;
    }

    int r = __real_poll(others, count, timeout);

    for (nfds_t i = 0; r >= 0 && i < count; i++)
        fds[i].revents = others[i].revents;
    return r;
}

int __wrap_epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event) {
    return 0;
}

int __wrap_ioctl(int fd, unsigned long request, void *argument) {
    if (request == PERF_EVENT_IOC_ID)
        *(uint64_t *)argument = (uint64_t)fd;
    return MIN(fcntl(fd, F_GETFD), 0);
}

int privileged_perf_open(struct perf_request *requests, size_t count, int cgroup_fd) {
    for (size_t i = 0; i < count; i++) {
        requests[i].result = fake_kernel_event();
        if (requests[i].attr.sample_period && requests[i].attr.sample_type & PERF_SAMPLE_IP)
            fake_kernel_attr = requests[i].attr;
    }
    return 0;
}

int privileged_perf_try(const struct perf_event_attr *attr, bool on_task, int cpu, int cgroup_fd) {
    return 0;
}

int privileged_perf_filter(int fd, const char *filter) {
    return 0;
}

int __wrap_proc_path_open(int32_t tid, enum proc_file file) {
    if (file == PROC_ALL)
        return __real_proc_path_open(getpid(), PROC_TASKS);
    return tid == getpid() && file != PROC_MAPS ? __real_proc_path_open(tid, file) : -ESRCH;
}

int privileged_proc_open(int32_t tid, enum proc_file file) {
    return -ESRCH;
}

int privileged_tracefs_open(const char *path) {
    static const char format[] =
        "name: any\nID: 300\nformat:\n\tfield:short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"
        "\tfield:char comm[8];\toffset:8;\tsize:8;\tsigned:0;\n"
        "\tfield:void * address;\toffset:16;\tsize:8;\tsigned:0;\n"
        "\tfield:int pair[2];\toffset:24;\tsize:8;\tsigned:1;\n"
        "\tfield:__data_loc char[] name;\toffset:32;\tsize:4;\tsigned:0;\n";
    const char *text = strstr(path, "/format") ? format : "300\n";
    int fd = memfd_create("tracefs", 0);

    REQUIRE(pwrite(fd, text, strlen(text), 0) > 0);
    return fd;
}
