#include "daemon/worker/session/fdstore.h"

#include "daemon/ipc/fdpass.h"
#include "daemon/worker/broker_client.h"
#include "lib/base/file.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* As many messages as surely fit in a socket's default buffer. */
#define QUEUE_FDS_MAX ((size_t)64 * FDPASS_MAX)
#define BARRIER_MS 5000

/* The memfd, and then the sockets that hold the perf fds. */
struct fd_batch {
    int fds[FDPASS_MAX];
    size_t count;
};

static void fd_batch_close(struct fd_batch *batch) {
    while (batch->count)
        closep(&batch->fds[--batch->count]);
}

/* Queues fds in messages that each hold the format's version. */
static int queue_fill(int socket, const int *fds, size_t count) {
    uint32_t version = SNAPSHOT_VERSION;
    int r = 0;

    for (size_t done = 0; done < count && r == 0; done += FDPASS_MAX)
        r = fdpass_send(socket, &version, sizeof(version), fds + done,
                        MIN(count - done, FDPASS_MAX), 0);
    return r;
}

static int queue_new(const int *fds, size_t count) {
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return negative_errno();

    int r = queue_fill(pair[1], fds, count);

    closep(&pair[1]);
    if (r < 0)
        closep(&pair[0]);
    return r < 0 ? r : pair[0];
}

static int queue_snapshot(int socket, const struct snapshot *snapshot) {
    CLEANUP(fd_batch_close)
    struct fd_batch batch = {{memfd_create("kperfd-session", MFD_CLOEXEC)}, 1};

    if (batch.fds[0] < 0)
        return negative_errno();

    int r = file_write_all(batch.fds[0], snapshot->bytes.data, snapshot->bytes.size);

    for (size_t done = 0; done < snapshot->fds.count && r >= 0; done += QUEUE_FDS_MAX) {
        r = batch.count == FDPASS_MAX ? -E2BIG
                                      : queue_new(snapshot->fds.items + done,
                                                  MIN(snapshot->fds.count - done, QUEUE_FDS_MAX));
        if (r >= 0)
            batch.fds[batch.count++] = r;
    }
    return r < 0 ? r : queue_fill(socket, batch.fds, batch.count);
}

/* Receiving with no room for fds closes them, in this thread. */
static void queue_close(int *socket) {
    uint32_t version;

    if (*socket >= 0)
        (void)recv(*socket, &version, sizeof(version), MSG_DONTWAIT);
    closep(socket);
}

static void fdstore_drop(struct fdstore_entry *stored, bool latest_too) {
    queue_close(&stored->fd);
    broker_tell((struct control_request){REQUEST_STORE_DROP, .id = stored->id, .kind = latest_too});
}

void fdstore_discard(struct fdstore_entry *stored) {
    if (stored->fd >= 0)
        fdstore_drop(stored, true);
}

void fdstore_deinit(struct fdstore_entry *stored) {
    closep(&stored->fd);
}

static int fdstore_try(struct fdstore_entry *stored, const struct snapshot *snapshot) {
    CLEANUP(broker_answer_deinit) struct broker_answer begun = BROKER_ANSWER_NONE;
    CLEANUP(broker_answer_deinit) struct broker_answer barrier = BROKER_ANSWER_NONE;
    CLEANUP(broker_answer_deinit) struct broker_answer alive = BROKER_ANSWER_NONE;
    int r = broker_call((struct control_request){REQUEST_STORE_BEGIN, .id = stored->id},
                        BROKER_TIMEOUT_MS, &begun);

    if (r < 0)
        return r;

    r = queue_snapshot(begun.fds[1], snapshot);
    if (r < 0)
        return r;
    r = broker_call((struct control_request){REQUEST_STORE_COMMIT, .id = stored->id},
                    BROKER_TIMEOUT_MS, &barrier);
    if (r < 0)
        return r;
    if (barrier.fds[0] >= 0)
        poll(&(struct pollfd){.fd = barrier.fds[0]}, 1, BARRIER_MS);
    /* The service manager has taken the new entry only if the broker was still alive then. */
    r = broker_call((struct control_request){.type = REQUEST_GET_QUOTAS}, BROKER_TIMEOUT_MS,
                    &alive);
    if (r < 0)
        return r;
    fdstore_drop(stored, false);
    stored->fd = TAKE_FD(begun.fds[0]);
    return 0;
}

int fdstore_store(struct fdstore_entry *stored, const struct snapshot *snapshot, bool keep_old) {
    int r = fdstore_try(stored, snapshot);

    if (r == 0 || keep_old)
        return r;
    /* To come back in an earlier state would give wrong counts; better not to come back. */
    fdstore_drop(stored, true);
    /* RLIMIT_NOFILE bounds the fds in flight, and may have had no room for them twice. */
    return r == -ETOOMANYREFS ? fdstore_try(stored, snapshot) : r;
}

static int queue_read(int queue, struct fdstore_content *content) {
    int offset = 0;

    if (setsockopt(queue, SOL_SOCKET, SO_PEEK_OFF, &offset, sizeof(offset)) < 0)
        return negative_errno();
    for (;;) {
        size_t count = FDPASS_MAX;
        uint32_t version;

        if (array_reserve(&content->fds, count) < 0)
            return -ENOMEM;

        ssize_t size = fdpass_receive(queue, &version, sizeof(version),
                                      content->fds.items + content->fds.count, &count,
                                      MSG_PEEK | MSG_DONTWAIT);

        if (size <= 0)
            return size == -EAGAIN ? 0 : (int)size;
        content->fds.count += count;
    }
}

int fdstore_read(const struct fdstore_entry *stored, struct fdstore_content *content) {
    CLEANUP(fd_batch_close) struct fd_batch batch = {.count = FDPASS_MAX};
    uint32_t version = 0;
    ssize_t size = fdpass_receive(stored->fd, &version, sizeof(version), batch.fds, &batch.count,
                                  MSG_PEEK | MSG_DONTWAIT);
    struct stat info;

    if (size < 0 && size != -EAGAIN)
        return (int)size;
    if (version > SNAPSHOT_VERSION)
        return -EPROTONOSUPPORT;
    if (!batch.count || fstat(batch.fds[0], &info) < 0)
        return -ENODATA;
    if (!buffer_reserve(&content->bytes, (size_t)info.st_size))
        return -ENOMEM;

    int r = file_pread_all(batch.fds[0], content->bytes.data, (size_t)info.st_size, 0);

    for (size_t i = 1; i < batch.count && r == 0; i++)
        r = queue_read(batch.fds[i], content);
    content->reader =
        (struct snapshot_reader){cursor_over(content->bytes.data, (size_t)info.st_size),
                                 content->fds.items, content->fds.count, .version = version};
    return r;
}

void fdstore_content_deinit(struct fdstore_content *content) {
    ARRAY_FOREACH (fd, &content->fds)
        closep(fd);
    array_deinit(&content->fds);
    buffer_deinit(&content->bytes);
}
