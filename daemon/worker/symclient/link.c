#include "daemon/worker/symclient/link.h"

#include "daemon/worker/opener_client.h"
#include "lib/base/clock.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

/* How long one step may take. The DWARF of a large program takes seconds to unpack. */
#define STEP_NS (5 * NS_PER_S)
#define DWARF_STEP_NS (20 * NS_PER_S)
#define LOOK_INTERVAL_MS 250
#define MEMORY_MIN (16 * MIB)

static int link_wait(struct channel *channel, short events) {
    struct link *link = (struct link *)channel;
    uint32_t progress = link->exchange->progress;

    for (uint64_t since = clock_now_ns();;) {
        struct pollfd watch = {.fd = channel->socket, .events = events};
        int ready = poll(&watch, 1, LOOK_INTERVAL_MS);
        uint64_t now = clock_now_ns();

        if (now > link->deadline)
            return -ETIMEDOUT;
        if (ready > 0)
            return 0;
        if (progress != link->exchange->progress) {
            progress = link->exchange->progress;
            since = now;
        }
        if (now - since > (link->exchange->task == TASK_LINES ? DWARF_STEP_NS : STEP_NS))
            return -ETIMEDOUT;
    }
}

void link_init(struct link *link) {
    *link = (struct link){.channel = {-1, link_wait}, .pidfd = -1};
    for (size_t i = 0; i < LINK_UNDEAD_MAX; i++)
        link->undead[i] = -1;
}

static bool is_readable(int fd) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0;
}

/* Forgets the killed processes that have ended. Returns a free place for one more, or NULL. */
static int *bury(struct link *link) {
    int *place = NULL;

    for (size_t i = 0; i < LINK_UNDEAD_MAX; i++) {
        if (link->undead[i] >= 0 && is_readable(link->undead[i]))
            closep(&link->undead[i]);
        if (link->undead[i] < 0)
            place = &link->undead[i];
    }
    return place;
}

void link_stop(struct link *link) {
    int *place = bury(link);

    if (link->pidfd >= 0)
        syscall(SYS_pidfd_send_signal, link->pidfd, SIGKILL, NULL, 0);
    if (place)
        *place = TAKE_FD(link->pidfd);
    closep(&link->pidfd);
    closep(&link->channel.socket);
    charge_deinit(&link->memory);
    if (link->exchange)
        munmap(TAKE_PTR(link->exchange), sizeof(struct exchange));
}

void link_deinit(struct link *link) {
    link_stop(link);
    for (size_t i = 0; i < LINK_UNDEAD_MAX; i++)
        closep(&link->undead[i]);
}

static int share_exchange(struct link *link) {
    CLEANUP(closep) int fd = memfd_create("kperfd-stacks", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    /* If the symbolizer could shrink it, the server would get a SIGBUS. */
    if (fd < 0 || ftruncate(fd, sizeof(struct exchange)) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return negative_errno();

    void *memory = mmap(NULL, sizeof(struct exchange), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED)
        return negative_errno();
    link->exchange = memory;
    link_begin(link, clock_now_ns() + STEP_NS);
    return channel_send(&link->channel, MESSAGE_HELLO, &(struct buffer){0}, fd);
}

static int spawn(struct link *link, struct quota *memory) {
    uint64_t memory_limit = quota_room(memory);
    int ends[2];

    /* A limit can't be lowered later, so all of it is set aside now. */
    link->memory.quota = memory;
    if (memory_limit < UINT64_MAX &&
        charge_set(&link->memory, MAX(memory_limit, MIN(memory->limit, MEMORY_MIN)), NULL) < 0)
        return -EDQUOT;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return negative_errno();
    link->channel.socket = ends[0];
    link->pidfd = opener_spawn_symbolizer(ends[1], memory_limit);
    close(ends[1]);
    return link->pidfd < 0 ? link->pidfd : share_exchange(link);
}

int link_start(struct link *link, struct quota *memory) {
    bool was_running = link->channel.socket >= 0;

    /* Between requests there is nothing to read but the end. */
    if (was_running && !is_readable(link->channel.socket))
        return 0;
    link_stop(link);

    int r = bury(link) ? spawn(link, memory) : -EBUSY;

    if (r < 0)
        link_stop(link);
    return r < 0 ? r : was_running;
}

void link_begin(struct link *link, uint64_t deadline) {
    link->deadline = deadline;
    link->exchange->dso = 0;
    link->exchange->task = 0;
}
