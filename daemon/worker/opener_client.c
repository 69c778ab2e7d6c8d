/* The worker's end of the opener's sockets. There is one opener, so its state is this file's. */
#include "daemon/worker/opener_client.h"

#include "daemon/ipc/fdpass.h"
#include "daemon/ipc/opener_protocol.h"
#include "lib/base/array.h"
#include "lib/base/clock.h"
#include "lib/base/thread.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define HEADER_SIZE offsetof(struct opener_request, path)
/* Longer than the broker takes to replace an opener that does not answer. */
#define CALL_TIMEOUT_MS 12000
#define RETRY_NS (10 * NS_PER_MS)
#define REFUSALS_MAX 10

struct channel {
    int fd;
    unsigned generation;
};

/* Nothing blocks under the lock. */
static struct {
    pthread_mutex_t lock;
    int control;
    unsigned generation; /* rises with each new opener */
    bool given_up;       /* this one has gone, and a call has waited in vain for the next */
    int idle;            /* one channel is kept between calls; or -1 */
    ARRAY(int) stuck;
    ARRAY(uint64_t) unreleased;
} opener = {.lock = PTHREAD_MUTEX_INITIALIZER, .control = -1, .idle = -1};

struct opener_exchange {
    struct opener_request request;
    size_t size;    /* of what follows the header */
    const int *fd;  /* to send, or NULL */
    int timeout_ms; /* for a call that a file system can hang; else 0 */
    struct opener_reply reply;
    int fds[PERF_GROUP_MAX];
    size_t fd_count;
};

static void channel_deinit(struct channel *channel) {
    closep(&channel->fd);
}

static bool is_readable(int fd, int timeout_ms) {
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms)) >
           0;
}

/* Under the lock. What the socket has no room for waits for the next call. */
static void releases_flush(void) {
    while (opener.unreleased.count) {
        size_t count = MIN(opener.unreleased.count, OPENER_RELEASE_MAX);
        size_t kept = opener.unreleased.count - count;
        struct opener_request request = {.operation = OPENER_RELEASE, .count = (uint32_t)count};

        memcpy(request.handles, opener.unreleased.items + kept, count * sizeof(uint64_t));
        if (fdpass_send(opener.control, &request, HEADER_SIZE + count * sizeof(uint64_t), NULL, 0,
                        MSG_DONTWAIT) < 0)
            return;
        opener.unreleased.count = kept;
    }
}

void opener_release(uint64_t handle) {
    LOCK_SCOPE(&opener.lock);
    if (handle && array_push(&opener.unreleased, handle) == 0)
        releases_flush();
}

static int channel_borrow(struct channel *channel) {
    static const uint32_t operation = OPENER_NEW_CHANNEL;
    int pair[2];

    LOCK_SCOPE(&opener.lock);
    releases_flush();
    channel->generation = opener.generation;
    if (opener.control < 0)
        return -EPIPE;
    if (opener.idle >= 0) {
        channel->fd = TAKE_FD(opener.idle);
        return 0;
    }
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return negative_errno();
    channel->fd = pair[0];

    CLEANUP(closep) int theirs = pair[1];

    return fdpass_send(opener.control, &operation, sizeof(operation), &theirs, 1, MSG_DONTWAIT);
}

static void channel_return(struct channel *channel) {
    LOCK_SCOPE(&opener.lock);
    if (channel->generation == opener.generation && opener.idle < 0)
        opener.idle = TAKE_FD(channel->fd);
}

static void channel_abandon(struct channel *channel) {
    LOCK_SCOPE(&opener.lock);
    if (channel->generation == opener.generation && array_push(&opener.stuck, channel->fd) == 0)
        channel->fd = -1;
}

/* Closes the channels whose calls have at last returned, and counts the rest. */
static size_t count_stuck(void) {
    LOCK_SCOPE(&opener.lock);
    for (size_t i = opener.stuck.count; i-- > 0;) {
        struct opener_reply late = {0};

        if (recv(opener.stuck.items[i], &late, sizeof(late), MSG_DONTWAIT) < 0 && errno == EAGAIN)
            continue;
        if (late.handle && array_push(&opener.unreleased, late.handle) == 0)
            releases_flush();
        closep(&opener.stuck.items[i]);
        array_swap_remove(&opener.stuck, i);
    }
    return opener.stuck.count;
}

bool opener_is_stuck(void) {
    return count_stuck() > 0;
}

static int exchange_send(const struct opener_exchange *exchange, struct channel *channel) {
    int r = channel_borrow(channel);

    if (r < 0)
        return r;
    return fdpass_send(channel->fd, &exchange->request, HEADER_SIZE + exchange->size, exchange->fd,
                       exchange->fd != NULL, MSG_DONTWAIT);
}

/* How long the opener takes to answer what no user can hang, or to be replaced; or -ETIME. */
static int opener_delay_ms(void) {
    CLEANUP(channel_deinit) struct channel channel = {.fd = -1};
    struct opener_exchange exchange = {.request.operation = OPENER_TRY_TRACEFS};
    uint64_t began = clock_now_ns();

    if (exchange_send(&exchange, &channel) == 0 && !is_readable(channel.fd, CALL_TIMEOUT_MS))
        return -ETIME;
    return (int)((clock_now_ns() - began) / NS_PER_MS);
}

/* A file system is blamed only for time in which the opener was running. */
static int exchange_wait(const struct opener_exchange *exchange, struct channel *channel,
                         int timeout_ms) {
    if (is_readable(channel->fd, timeout_ms))
        return 0;

    int delay_ms = exchange->timeout_ms ? opener_delay_ms() : -ETIME;

    if (delay_ms < 0)
        return delay_ms;
    if (is_readable(channel->fd, MIN(delay_ms, timeout_ms)))
        return 0;
    channel_abandon(channel);
    return -ETIMEDOUT;
}

/* -EPIPE if the opener has gone or has closed the channel; -EAGAIN if it is not reading. */
static int exchange_once(struct opener_exchange *exchange, int timeout_ms) {
    CLEANUP(channel_deinit) struct channel channel = {.fd = -1};
    int r = exchange_send(exchange, &channel);

    if (r < 0)
        return r == -ECONNRESET ? -EPIPE : r;
    r = exchange_wait(exchange, &channel, timeout_ms);
    if (r < 0)
        return r;
    exchange->fd_count = PERF_GROUP_MAX;

    ssize_t size = fdpass_receive(channel.fd, &exchange->reply, sizeof(exchange->reply),
                                  exchange->fds, &exchange->fd_count, 0);

    if (size == -EMFILE)
        opener_release(exchange->reply.handle);
    if (size <= 0)
        return size == 0 || size == -ECONNRESET ? -EPIPE : (int)size;
    channel_return(&channel);
    return 0;
}

/* 1 if the opener has gone and another may come; 0 if it is there. */
static int opener_is_awaited(bool too_late) {
    LOCK_SCOPE(&opener.lock);
    bool gone = opener.control < 0 || is_readable(opener.control, 0);

    opener.given_up |= gone && too_late;
    return too_late || opener.given_up ? -ETIME : gone;
}

static int ask(struct opener_exchange *exchange) {
    uint64_t deadline = clock_now_ns() + CALL_TIMEOUT_MS * NS_PER_MS;
    int left_ms = CALL_TIMEOUT_MS;

    if (exchange->timeout_ms && count_stuck() >= OPENER_STUCK_MAX)
        return -EBUSY;
    for (unsigned refusals = 0; refusals < REFUSALS_MAX; clock_sleep_ns(RETRY_NS)) {
        int r = exchange_once(exchange, exchange->timeout_ms ?: left_ms);

        if (r != -EPIPE && r != -EAGAIN)
            return r ?: exchange->reply.error;
        left_ms = (int)((int64_t)(deadline - clock_now_ns()) / (int64_t)NS_PER_MS);

        int awaited = opener_is_awaited(left_ms <= 0);

        if (awaited < 0)
            return awaited;
        /* One that lives and closes channels has no thread or fd to spare. */
        refusals += r == -EPIPE && !awaited;
    }
    return -EAGAIN;
}

static int ask_for_fd(struct opener_exchange *exchange) {
    return ask(exchange) ?: exchange->fd_count ? exchange->fds[0] : -EPROTO;
}

static struct opener_file ask_for_file(struct opener_exchange *exchange) {
    int fd = ask_for_fd(exchange);

    return (struct opener_file){fd, fd < 0 ? 0 : exchange->reply.handle};
}

static int set_path(struct opener_exchange *exchange, const char *path) {
    exchange->size = strlen(path) + 1;
    if (exchange->size > PATH_MAX)
        return -ENAMETOOLONG;
    memcpy(exchange->request.path, path, exchange->size);
    return 0;
}

static int ask_about_events(struct opener_exchange *exchange, const struct perf_request *requests,
                            size_t count, int cgroup_fd) {
    exchange->request.count = (uint32_t)count;
    exchange->size = count * sizeof(*requests);
    exchange->fd = cgroup_fd >= 0 ? &cgroup_fd : NULL;
    memcpy(exchange->request.events, requests, exchange->size);

    int r = ask(exchange);

    exchange->fd = NULL;
    return r;
}

/* As many whole groups on one task as fit in one request. */
static size_t batch_length(const struct perf_request *requests, size_t count) {
    size_t length = 1;

    while (length < MIN(count, PERF_GROUP_MAX) && requests[length].pid == requests->pid)
        length++;
    while (length && length < count && requests[length].leader)
        length--;
    return length;
}

int privileged_perf_open(struct perf_request *requests, size_t count, int cgroup_fd) {
    struct opener_exchange exchange = {.request.operation = OPENER_PERF};

    for (size_t done = 0; done < count;) {
        size_t length = batch_length(requests + done, count - done);
        int r = length ? ask_about_events(&exchange, requests + done, length, cgroup_fd) : -E2BIG;

        if (r < 0) {
            while (done)
                closep(&requests[--done].result);
            return r;
        }
        for (size_t i = 0, taken = 0; i < length; i++)
            requests[done++].result = exchange.reply.results[i]
                                          ?: taken < exchange.fd_count ? exchange.fds[taken++]
                                                                       : -EPROTO;
    }
    return 0;
}

int privileged_perf_try(const struct perf_event_attr *attr, bool on_task, int cpu, int cgroup_fd) {
    return ask_about_events(&(struct opener_exchange){.request.operation = OPENER_TRY_PERF},
                            &(struct perf_request){*attr, .pid = on_task ? 0 : -1, .cpu = cpu}, 1,
                            cgroup_fd);
}

int privileged_perf_filter(int fd, const char *filter) {
    struct opener_exchange exchange = {.request.operation = OPENER_FILTER, .fd = &fd};

    return set_path(&exchange, filter) ?: ask(&exchange);
}

int privileged_proc_open(int32_t tid, enum proc_file file) {
    return ask_for_fd(&(struct opener_exchange){
        .request = {.operation = OPENER_PROC, .pid = tid, .number = file}});
}

int privileged_tracefs_open(const char *path) {
    struct opener_exchange exchange = {.request.operation = OPENER_TRACEFS};

    return set_path(&exchange, path) ?: ask_for_fd(&exchange);
}

int opener_try_tracefs(void) {
    return ask(&(struct opener_exchange){.request.operation = OPENER_TRY_TRACEFS});
}

int opener_kallsyms(void) {
    return ask_for_fd(&(struct opener_exchange){.request.operation = OPENER_KALLSYMS});
}

int opener_try_kallsyms(void) {
    return ask(&(struct opener_exchange){.request.operation = OPENER_TRY_KALLSYMS});
}

int opener_find_root(int timeout_ms, int32_t pid, uint64_t *handle, uint64_t *identity) {
    struct opener_exchange exchange = {{.operation = OPENER_FIND_ROOT, .pid = pid},
                                       .timeout_ms = timeout_ms};
    int r = ask(&exchange);

    if (r < 0)
        return r;
    *handle = exchange.reply.handle;
    *identity = exchange.reply.identity;
    return 0;
}

int opener_find_tmp(int timeout_ms, int32_t pid, uint64_t *handle) {
    struct opener_exchange exchange = {{.operation = OPENER_FIND_TMP, .pid = pid},
                                       .timeout_ms = timeout_ms};
    int r = ask(&exchange);

    if (r == 0)
        *handle = exchange.reply.handle;
    return r;
}

struct opener_file opener_find_mapped(int timeout_ms, int32_t pid, uint64_t start, uint64_t end) {
    return ask_for_file(&(struct opener_exchange){
        {.operation = OPENER_FIND_MAPPED, .pid = pid, .start = start, .end = end},
        .timeout_ms = timeout_ms});
}

struct opener_file opener_find_path(int timeout_ms, uint64_t root, const char *path) {
    struct opener_exchange exchange = {{.operation = OPENER_FIND_PATH, .handle = root},
                                       .timeout_ms = timeout_ms};
    int r = set_path(&exchange, path);

    return r < 0 ? (struct opener_file){.fd = r} : ask_for_file(&exchange);
}

struct opener_file opener_find_jit_map(int timeout_ms, uint64_t tmp, int32_t own_pid) {
    return ask_for_file(&(struct opener_exchange){
        {.operation = OPENER_FIND_JIT_MAP, .number = (uint32_t)own_pid, .handle = tmp},
        .timeout_ms = timeout_ms});
}

int opener_send_file(int timeout_ms, uint64_t handle, int socket) {
    return ask(&(struct opener_exchange){
        {.operation = OPENER_DELIVER, .handle = handle}, .fd = &socket, .timeout_ms = timeout_ms});
}

int opener_send_memory(int timeout_ms, int32_t tid, int symbolizer) {
    return ask(&(struct opener_exchange){{.operation = OPENER_DELIVER_MEMORY, .pid = tid},
                                         .fd = &symbolizer,
                                         .timeout_ms = timeout_ms});
}

int opener_define_probe(uint64_t handle, uint64_t offset, uint64_t semaphore, struct probe_tag tag,
                        uint64_t *key) {
    struct opener_exchange exchange = {
        {.operation = OPENER_DEFINE_PROBE, .handle = handle, .start = offset, .end = semaphore},
        .size = sizeof(tag)};

    memcpy(exchange.request.handles, &tag, sizeof(tag));

    int r = ask(&exchange);

    if (r < 0)
        return r;
    *key = exchange.reply.identity;
    return exchange.reply.results[0];
}

int opener_remove_probe(uint64_t key) {
    return ask(
        &(struct opener_exchange){.request = {.operation = OPENER_REMOVE_PROBE, .start = key}});
}

void opener_connect(int control) {
    LOCK_SCOPE(&opener.lock);
    closep(&opener.control);
    opener.control = control;
    opener.generation++;
    opener.given_up = false;
    closep(&opener.idle);
    ARRAY_FOREACH (channel, &opener.stuck)
        closep(channel);
    array_deinit(&opener.stuck);
    array_deinit(&opener.unreleased);
}

void opener_disconnect(void) {
    opener_connect(-1);
}
