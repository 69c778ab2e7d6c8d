#include "daemon/worker/symclient/process.h"

#include "daemon/worker/broker_client.h"
#include "lib/base/clock.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

/* How long one step may take. The DWARF of a large program takes seconds to unpack. */
#define STEP_TIMEOUT_NS (5 * NS_PER_S)
#define DWARF_STEP_TIMEOUT_NS (20 * NS_PER_S)
#define PROGRESS_POLL_MS 250
#define MEMORY_MIN (16 * MIB)

static int process_wait(struct symbolizer_channel *channel, short events) {
    struct symbolizer_process *process = (struct symbolizer_process *)channel;
    uint32_t progress = process->shm->progress;

    for (uint64_t since = clock_now_ns();;) {
        struct pollfd pollfd = {.fd = channel->socket, .events = events};
        int ready = poll(&pollfd, 1, PROGRESS_POLL_MS);
        uint64_t now = clock_now_ns();

        if (now > process->deadline)
            return -ETIMEDOUT;
        if (ready > 0)
            return 0;
        if (progress != process->shm->progress) {
            progress = process->shm->progress;
            since = now;
        }
        if (now - since >
            (process->shm->phase == PHASE_LINES ? DWARF_STEP_TIMEOUT_NS : STEP_TIMEOUT_NS))
            return -ETIMEDOUT;
    }
}

void symbolizer_process_init(struct symbolizer_process *process, struct quota *memory) {
    *process = (struct symbolizer_process){
        .channel = {-1, process_wait}, .pidfd = -1, .memory.quota = memory};
    for (size_t i = 0; i < UNREAPED_MAX; i++)
        process->unreaped[i] = -1;
}

static bool is_readable(int fd) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0;
}

/* Closes the pidfds of killed processes that have exited. Returns a free slot, or NULL. */
static int *reap(struct symbolizer_process *process) {
    int *slot = NULL;

    for (size_t i = 0; i < UNREAPED_MAX; i++) {
        if (process->unreaped[i] >= 0 && is_readable(process->unreaped[i]))
            closep(&process->unreaped[i]);
        if (process->unreaped[i] < 0)
            slot = &process->unreaped[i];
    }
    return slot;
}

bool symbolizer_process_has_unreaped(struct symbolizer_process *process) {
    reap(process);
    for (size_t i = 0; i < UNREAPED_MAX; i++)
        if (process->unreaped[i] >= 0)
            return true;
    return false;
}

void symbolizer_process_stop(struct symbolizer_process *process) {
    int *slot = reap(process);

    if (process->pidfd >= 0)
        broker_tell((struct control_request){.type = REQUEST_KILL_SYMBOLIZER});
    if (slot)
        *slot = TAKE_FD(process->pidfd);
    closep(&process->pidfd);
    closep(&process->channel.socket);
    charge_deinit(&process->memory);
    if (process->shm)
        munmap(TAKE_PTR(process->shm), sizeof(struct symbolizer_shm));
}

void symbolizer_process_deinit(struct symbolizer_process *process) {
    symbolizer_process_stop(process);
    for (size_t i = 0; i < UNREAPED_MAX; i++)
        closep(&process->unreaped[i]);
}

static int create_shm(struct symbolizer_process *process) {
    CLEANUP(closep) int fd = memfd_create("kperfd-stacks", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    /* If the symbolizer could shrink it, the worker would get a SIGBUS. */
    if (fd < 0 || ftruncate(fd, sizeof(struct symbolizer_shm)) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return negative_errno();

    void *memory =
        mmap(NULL, sizeof(struct symbolizer_shm), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (memory == MAP_FAILED)
        return negative_errno();
    process->shm = memory;
    symbolizer_process_begin(process, clock_now_ns() + STEP_TIMEOUT_NS);
    return channel_send(&process->channel, MESSAGE_HELLO, &(struct buffer){0}, fd);
}

static int spawn(struct symbolizer_process *process) {
    const struct quota *memory = process->memory.quota;
    uint64_t memory_limit = quota_room(memory);
    CLEANUP(broker_answer_deinit) struct broker_answer answer = BROKER_ANSWER_NONE;

    /* Its RLIMIT_AS can't be lowered later, so all of it is charged now. */
    if (memory_limit < UINT64_MAX &&
        charge_set(&process->memory, MAX(memory_limit, MIN(memory->limit, MEMORY_MIN)), NULL) < 0)
        return -EDQUOT;

    int r = broker_call((struct control_request){REQUEST_SPAWN_SYMBOLIZER, .amount = memory_limit},
                        BROKER_TIMEOUT_MS, &answer);

    if (r < 0)
        return r;
    process->channel.socket = TAKE_FD(answer.fds[0]);
    process->pidfd = TAKE_FD(answer.fds[1]);
    return create_shm(process);
}

int symbolizer_process_start(struct symbolizer_process *process) {
    bool was_running = process->channel.socket >= 0;

    /* Between requests, POLLIN can only mean EOF. */
    if (was_running && !is_readable(process->channel.socket))
        return 0;
    symbolizer_process_stop(process);

    int r = reap(process) ? spawn(process) : -EBUSY;

    if (r < 0)
        symbolizer_process_stop(process);
    return r < 0 ? r : was_running;
}

void symbolizer_process_begin(struct symbolizer_process *process, uint64_t deadline) {
    process->deadline = deadline;
    process->shm->dso = 0;
    process->shm->phase = 0;
}
