#include "daemon/worker/broker_client.h"

#include "daemon/ipc/fdpass.h"
#include "lib/base/array.h"
#include "lib/base/clock.h"
#include "lib/base/thread.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define TELL_TIMEOUT_MS 100
#define BACKLOG_MAX 65536

static pthread_mutex_t send_lock = PTHREAD_MUTEX_INITIALIZER;
static ARRAY(struct control_request) backlog; /* that found the pipe full, in order */
static bool stalled;                          /* the last wait for room in it was in vain */

static pthread_mutex_t call_lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t last_seq;

void broker_answer_deinit(struct broker_answer *answer) {
    closep(&answer->fds[0]);
    closep(&answer->fds[1]);
    free(TAKE_PTR(answer->grant));
}

static int wait_for(int fd, short events, uint64_t deadline) {
    for (uint64_t now; (now = clock_now_ns()) < deadline;)
        if (poll(&(struct pollfd){fd, events, 0}, 1, (int)((deadline - now) / NS_PER_MS) + 1) > 0)
            return 0;
    return -ETIME;
}

/*
 * PR_SET_PDEATHSIG is about to kill this process, but a dying broker's fds close first. Anything
 * done meanwhile, such as giving up on a save, could spoil a snapshot that the next broker needs.
 */
__attribute__((noreturn)) static void broker_has_died(void) {
    _exit(EXIT_FAILURE);
}

static int write_packet(const void *bytes, size_t size, uint64_t deadline) {
    while (write(CONTROL_FD_REQUESTS, bytes, size) < 0) {
        if (errno == EPIPE || errno == ECONNRESET)
            broker_has_died();
        stalled = wait_for(CONTROL_FD_REQUESTS, POLLOUT, deadline) < 0;
        if (stalled)
            return -ETIME;
    }
    stalled = false;
    return 0;
}

/* The caller holds send_lock. */
static int send_packet(const void *bytes, size_t size) {
    uint64_t deadline = stalled ? 0 : clock_now_ns() + TELL_TIMEOUT_MS * NS_PER_MS;
    size_t done = 0;

    while (done < backlog.count &&
           write_packet(&backlog.items[done], sizeof(*backlog.items), deadline) == 0)
        done++;
    backlog.count -= done;
    if (done)
        memmove(backlog.items, backlog.items + done, backlog.count * sizeof(*backlog.items));
    return backlog.count ? -ETIME : write_packet(bytes, size, deadline);
}

void broker_tell(struct control_request request) {
    LOCK_SCOPE(&send_lock);

    /* The broker's accounts would be wrong for good; a new worker starts them afresh. */
    if (send_packet(&request, sizeof(request)) == -ETIME &&
        (backlog.count == BACKLOG_MAX || array_push(&backlog, request) < 0))
        _exit(EXIT_FAILURE);
}

void broker_tell_text(const struct control_packet *packet, size_t text_size) {
    LOCK_SCOPE(&send_lock);

    (void)send_packet(packet, sizeof(packet->request) + text_size);
}

static int receive_answer(struct broker_answer *answer) {
    struct {
        struct control_reply reply;
        uint8_t grant[GRANT_BYTES_MAX];
    } message;
    size_t fd_count = CONTROL_FDS_MAX;

    message.reply.seq = 0;

    ssize_t size = fdpass_receive(CONTROL_FD_REPLIES, &message, sizeof(message), answer->fds,
                                  &fd_count, MSG_DONTWAIT);

    if (size != -EMFILE && size < (ssize_t)sizeof(message.reply))
        return size < 0 ? (int)size : -EPIPE;
    answer->reply = message.reply;
    if (size == -EMFILE)
        answer->reply.result = -EMFILE;
    else if (size > (ssize_t)sizeof(message.reply))
        answer->reply.result =
            grant_info_parse(message.grant, (size_t)size - sizeof(message.reply), &answer->grant);
    return 0;
}

static int call_locked(struct control_request request, uint64_t deadline,
                       struct broker_answer *answer) {
    request.seq = ++last_seq;
    broker_tell(request);
    for (;;) {
        int r = wait_for(CONTROL_FD_REPLIES, POLLIN, deadline);

        if (r < 0)
            return r;
        r = receive_answer(answer);
        if (r == -EPIPE)
            broker_has_died();

        const struct control_reply *reply = &answer->reply;
        bool awaited = r == 0 && reply->seq == request.seq;

        /* An id that comes too late, or with the error of its own sending, is nobody's. */
        if (r == 0 && reply->type == REQUEST_OPEN_SESSION && reply->id &&
            (!awaited || reply->result < 0))
            broker_tell((struct control_request){REQUEST_CLOSE_SESSION, .id = reply->id});
        if (awaited)
            return reply->result;
        broker_answer_deinit(answer);
    }
}

int broker_call(struct control_request request, int timeout_ms, struct broker_answer *answer) {
    uint64_t timeout_ns = (uint64_t)timeout_ms * NS_PER_MS;
    uint64_t deadline = clock_now_ns() + timeout_ns;
    struct timespec until;

    /* ThreadSanitizer does not know pthread_mutex_clocklock, so this waits by the wall clock. */
    clock_gettime(CLOCK_REALTIME, &until);
    until =
        clock_timespec((uint64_t)until.tv_sec * NS_PER_S + (uint64_t)until.tv_nsec + timeout_ns);
    if (pthread_mutex_timedlock(&call_lock, &until) != 0)
        return -ETIME;

    int r = call_locked(request, deadline, answer);

    pthread_mutex_unlock(&call_lock);
    return r;
}

int broker_explain(struct error *error, int r, const char *action) {
    if (r != -ETIME)
        return error_from_errno(error, r, action);
    error_set(error, ERROR_BUSY,
              "Try again. If it goes on, have the administrator restart kperfd; systemd does so "
              "within a minute.",
              "Could not %s: the daemon's broker did not answer in %d s.", action,
              BROKER_TIMEOUT_MS / 1000);
    return r;
}
