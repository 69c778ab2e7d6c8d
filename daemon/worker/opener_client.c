/* The server's end of the opener's sockets. There is one opener, so its state is this file's. */
#include "daemon/worker/opener_client.h"

#include "daemon/ipc/fdpass.h"
#include "daemon/ipc/opener_protocol.h"
#include "lib/base/array.h"
#include "lib/base/thread.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define IDLE_CHANNELS 2
#define HEADER_SIZE offsetof(struct opener_request, path)
#define NO_TIMEOUT ((struct opener_timeout){.timeout_ms = -1})

struct stuck_channel {
    uid_t uid;
    int fd;
};

static struct {
    int control;
    pthread_mutex_t control_lock;
    pthread_mutex_t lock; /* for the rest */
    int idle[IDLE_CHANNELS];
    size_t idle_count;
    ARRAY(struct stuck_channel) stuck;
} opener = {
    .control = -1, .control_lock = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};

struct opener_message {
    struct opener_request request;
    size_t size; /* of what follows the header */
    int fds[OPENER_FDS_MAX];
    size_t fd_count;
};

/* Leaves each result as an fd of ours, or a negative errno. */
static int receive_results(int socket, int32_t *results, size_t count) {
    int fds[PERF_GROUP_MAX];
    size_t fd_count = count;
    ssize_t size = fdpass_receive(socket, results, count * sizeof(*results), fds, &fd_count, 0);

    if (size <= 0)
        return size < 0 ? (int)size : -EPIPE;
    if ((size_t)size < count * sizeof(*results))
        return results[0] < 0 ? results[0] : -EPROTO;
    for (size_t i = 0, taken = 0; i < count; i++)
        if (results[i] >= 0)
            results[i] = taken < fd_count ? fds[taken++] : -EPROTO;
    return 0;
}

static int message_send(const struct opener_message *message, int socket) {
    return fdpass_send(socket, &message->request, HEADER_SIZE + message->size, message->fds,
                       message->fd_count, 0);
}

static int done_as_zero(int result) {
    return result == OPENER_DONE ? 0 : result;
}

static int ask_control(enum opener_operation operation, int fd, uint64_t number) {
    LOCK_SCOPE(&opener.control_lock);
    struct opener_message message = {
        {.operation = operation, .start = number}, .fds = {fd}, .fd_count = fd >= 0};
    int32_t result = 0;
    char stale;

    /* An answer that could not be received must not pass for the next one. */
    while (recv(opener.control, &stale, 1, MSG_DONTWAIT) > 0)
        continue;
    int r = message_send(&message, opener.control);

    r = r ?: receive_results(opener.control, &result, 1);
    if (r < 0)
        return r;
    return done_as_zero(result);
}

static int channel_new(void) {
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return negative_errno();

    int r = ask_control(OPENER_NEW_CHANNEL, pair[1], 0);

    closep(&pair[1]);
    if (r < 0)
        closep(&pair[0]);
    return r < 0 ? r : pair[0];
}

static int channel_borrow(void) {
    pthread_mutex_lock(&opener.lock);
    int channel = opener.idle_count ? opener.idle[--opener.idle_count] : -1;
    pthread_mutex_unlock(&opener.lock);

    return channel >= 0 ? channel : channel_new();
}

static void channel_return(int *channel) {
    LOCK_SCOPE(&opener.lock);

    if (opener.idle_count < IDLE_CHANNELS)
        opener.idle[opener.idle_count++] = TAKE_FD(*channel);
}

static bool channel_answered(int channel, int timeout_ms) {
    return TEMP_FAILURE_RETRY(
               poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, timeout_ms)) > 0;
}

/* Closes the channels whose calls have at last returned, and counts the rest that are `uid`'s. */
static size_t count_stuck(uid_t uid) {
    LOCK_SCOPE(&opener.lock);
    size_t count = 0;

    for (size_t i = opener.stuck.count; i-- > 0;) {
        if (channel_answered(opener.stuck.items[i].fd, 0)) {
            closep(&opener.stuck.items[i].fd);
            array_swap_remove(&opener.stuck, i);
        } else {
            count += opener.stuck.items[i].uid == uid;
        }
    }
    return count;
}

bool opener_is_stuck(uid_t uid) {
    return count_stuck(uid) > 0;
}

static void channel_abandon(int *channel, uid_t uid) {
    LOCK_SCOPE(&opener.lock);

    if (array_push(&opener.stuck, (struct stuck_channel){uid, *channel}) == 0)
        *channel = -1;
}

static int ask(const struct opener_message *message, struct opener_timeout timeout,
               int32_t *results, size_t count) {
    bool bounded = timeout.timeout_ms >= 0;

    if (bounded && count_stuck(timeout.uid) >= OPENER_STUCK_MAX)
        return -EBUSY;

    CLEANUP(closep) int channel = channel_borrow();
    int r = channel < 0 ? channel : message_send(message, channel);

    if (r < 0)
        return r;
    if (bounded && !channel_answered(channel, timeout.timeout_ms)) {
        channel_abandon(&channel, timeout.uid);
        return -ETIMEDOUT;
    }
    r = receive_results(channel, results, count);
    if (r == 0)
        channel_return(&channel);
    return r;
}

static int ask_for_fd(const struct opener_message *message, struct opener_timeout timeout) {
    int32_t result = 0;

    return ask(message, timeout, &result, 1) ?: done_as_zero(result);
}

static int ask_for_path(struct opener_message *message, struct opener_timeout timeout,
                        const char *path) {
    message->size = strlen(path) + 1;
    if (message->size > PATH_MAX)
        return -ENAMETOOLONG;
    memcpy(message->request.path, path, message->size);
    return ask_for_fd(message, timeout);
}

/* As many whole groups as fit in one request. */
static size_t batch_length(const struct perf_request *requests, size_t count) {
    size_t length = MIN(count, PERF_GROUP_MAX);

    while (length && length < count && requests[length].leader)
        length--;
    return length;
}

int privileged_perf_open(struct perf_request *requests, size_t count, int cgroup_fd) {
    struct opener_message message = {
        {.operation = OPENER_PERF}, .fds = {cgroup_fd}, .fd_count = cgroup_fd >= 0};
    int32_t results[PERF_GROUP_MAX] = {0};

    for (size_t done = 0; done < count;) {
        size_t length = batch_length(requests + done, count - done);

        message.request.count = (uint32_t)length;
        message.size = length * sizeof(*requests);
        memcpy(message.request.events, requests + done, message.size);

        int r = length ? ask(&message, NO_TIMEOUT, results, length) : -E2BIG;

        if (r < 0) {
            while (done)
                closep(&requests[--done].result);
            return r;
        }
        for (size_t i = 0; i < length; i++)
            requests[done++].result = results[i];
    }
    return 0;
}

int privileged_perf_filter(int fd, const char *filter) {
    return ask_for_path(
        &(struct opener_message){{.operation = OPENER_FILTER}, .fds = {fd}, .fd_count = 1},
        NO_TIMEOUT, filter);
}

int privileged_proc_open(int32_t tid, enum proc_file file) {
    return ask_for_fd(
        &(struct opener_message){.request = {.operation = OPENER_PROC, .pid = tid, .option = file}},
        NO_TIMEOUT);
}

int privileged_tracefs_open(const char *path) {
    return ask_for_path(&(struct opener_message){.request.operation = OPENER_TRACEFS}, NO_TIMEOUT,
                        path);
}

int opener_kallsyms(void) {
    return ask_for_fd(&(struct opener_message){.request.operation = OPENER_KALLSYMS}, NO_TIMEOUT);
}

int opener_lookup_mapping(struct opener_timeout timeout, int32_t pid, uint64_t start,
                          uint64_t end) {
    return ask_for_fd(
        &(struct opener_message){
            .request = {.operation = OPENER_PIN_MAPPED, .pid = pid, .start = start, .end = end}},
        timeout);
}

int opener_lookup_path(struct opener_timeout timeout, int root_fd, const char *path,
                       bool as_anyone) {
    struct opener_message message = {
        {.operation = OPENER_PIN_PATH, .option = as_anyone}, .fds = {root_fd}, .fd_count = 1};

    return ask_for_path(&message, timeout, path);
}

int opener_send_file(struct opener_timeout timeout, int path_fd, int socket) {
    return ask_for_fd(&(struct opener_message){{.operation = OPENER_DELIVER},
                                               .fds = {path_fd, socket},
                                               .fd_count = 2},
                      timeout);
}

void opener_connect(int control) {
    LOCK_SCOPE(&opener.control_lock);

    closep(&opener.control);
    opener.control = control;
    pthread_mutex_lock(&opener.lock);
    while (opener.idle_count)
        closep(&opener.idle[--opener.idle_count]);
    pthread_mutex_unlock(&opener.lock);
}

void opener_disconnect(void) {
    opener_connect(-1);
    ARRAY_FOREACH (channel, &opener.stuck)
        closep(&channel->fd);
    array_deinit(&opener.stuck);
}
