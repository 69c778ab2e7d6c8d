/*
 * kperfd-opener, which the broker execs for one worker. Each of the worker's channels has a thread,
 * so that a request that hangs holds up no other, nor the answers to the broker's pings.
 */
#include "daemon/ipc/fdpass.h"
#include "daemon/ipc/privileges.h"
#include "daemon/opener/opener.h"
#include "lib/base/thread.h"

#include <poll.h>
#include <sys/socket.h>

#define CHANNEL_STACK_BYTES (SANITIZED ? 2 * MIB : 256 * KIB)

static _Atomic unsigned channel_count;

/* An opener that has missed a grant could allow too much, so it exits and is replaced. */
static void notices_drain(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct {
        struct notice notice;
        char grant[GRANT_BYTES_MAX];
    } packet;
    ssize_t size;

    LOCK_SCOPE(&lock);
    while ((size = fdpass_receive(CONTROL_FD_NOTICES, &packet, sizeof(packet), NULL, &(size_t){0},
                                  MSG_DONTWAIT)) > 0) {
        if (packet.notice.type == NOTICE_PING)
            send(CONTROL_FD_NOTICES, &packet, sizeof(packet.notice), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (packet.notice.type == NOTICE_SYMBOLIZER)
            symbolizer_cookie = packet.notice.symbolizer.cookie;
        if (packet.notice.type == NOTICE_GRANT &&
            grants_update(packet.grant, (size_t)size - sizeof(packet.notice)) < 0)
            _exit(EXIT_FAILURE);
    }
    if (size != -EAGAIN)
        _exit(size == 0 || size == -ECONNRESET ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* False when the worker has gone. What a request lacks of its full size is zeros. */
static bool call_receive(struct opener_call *call, int socket) {
    *call = (struct opener_call){.fd = -1};

    ssize_t size =
        fdpass_receive(socket, &call->request, sizeof(call->request), &call->fd, &(size_t){1}, 0);

    call->reply.error = size == -EMFILE ? -EMFILE : 0;
    return size > 0 || size == -EMFILE;
}

static bool call_reply(struct opener_call *call, int socket) {
    struct opener_reply *reply = &call->reply;
    int r = fdpass_send(socket, reply, sizeof(*reply), call->reply_fds,
                        reply->error ? 0 : call->reply_fd_count, 0);

    while (call->reply_fd_count)
        close(call->reply_fds[--call->reply_fd_count]);
    if (r == 0)
        return true;
    /* The worker is waiting, so it must at least hear why there is nothing. */
    handle_release(reply->handle);
    *reply = (struct opener_reply){.error = r};
    return fdpass_send(socket, reply, sizeof(*reply), NULL, 0, 0) == 0;
}

static void *channel_main(void *argument) {
    CLEANUP(closep) int channel = (int)(intptr_t)argument;
    struct opener_call call;

    for (bool open = true; open;) {
        open = call_receive(&call, channel);
        /* The broker announces a grant before the worker can use it, but to the main thread. */
        notices_drain();
        if (open && !call.reply.error)
            call_serve(&call);
        closep(&call.fd);
        open = open && call_reply(&call, channel);
    }
    channel_count--;
    return NULL;
}

static void channel_start(int *channel) {
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, CHANNEL_STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (++channel_count <= OPENER_CHANNELS_MAX &&
        pthread_create(&thread, &attributes, channel_main, (void *)(intptr_t)*channel) == 0)
        *channel = -1;
    else
        channel_count--;
    pthread_attr_destroy(&attributes);
}

static bool control_serve(void) {
    struct opener_call call;
    const struct opener_request *request = &call.request;
    bool open = call_receive(&call, OPENER_FD_WORKER);

    if (request->operation == OPENER_NEW_CHANNEL && call.fd >= 0)
        channel_start(&call.fd);
    if (request->operation == OPENER_RELEASE)
        for (size_t i = 0; i < MIN(request->count, OPENER_RELEASE_MAX); i++)
            handle_release(request->handles[i]);
    closep(&call.fd);
    return open;
}

int main(void) {
    struct pollfd watched[] = {{CONTROL_FD_NOTICES, POLLIN, 0}, {OPENER_FD_WORKER, POLLIN, 0}};
    bool privileged = capabilities_permitted() & (CAP_BIT(CAP_PERFMON) | CAP_BIT(CAP_SYS_PTRACE));
    struct notice notice;

    process_confine("kperfd-opener", OPENER_CAPABILITIES, SANDBOX_OPENER);
    if (control_receive_setup(&notice) < 0)
        return EXIT_FAILURE;
    worker_creds = notice.setup.creds;
    /* The worker outlives its openers, but is not dumpable. */
    ring_owner_pid = privileged ? notice.setup.worker_pid : getpid();
    for (;;) {
        if (poll(watched, COUNT_OF(watched), -1) <= 0)
            continue;
        if (watched[0].revents)
            notices_drain();
        if (watched[1].revents && !control_serve())
            watched[1].fd = -1;
    }
}
