#include "daemon/worker/session/fdstore.h"

#include "daemon/ipc/fdpass.h"
#include "lib/base/file.h"
#include "lib/base/parse.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#define NAME_PREFIX "session-"
#define NAME_FORMAT NAME_PREFIX "%" PRIu32 "-%" PRIu64
/* As many messages as surely fit in a socket's default buffer. */
#define QUEUE_FDS_MAX ((size_t)64 * FDPASS_MAX)
#define BARRIER_US (UINT64_C(5) * 1000 * 1000)

/* The memfd, and then the sockets that hold the perf fds. */
struct fd_batch {
    int fds[FDPASS_MAX];
    size_t count;
};

static void fd_batch_close(struct fd_batch *batch) {
    while (batch->count)
        closep(&batch->fds[--batch->count]);
}

bool fdstore_available(void) {
    return getenv("NOTIFY_SOCKET") != NULL;
}

/* A socket with these fds queued on it, in messages that each hold the format's version. */
static int queue_new(const int *fds, size_t count) {
    uint32_t version = SNAPSHOT_VERSION;
    int pair[2];
    int r = 0;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return negative_errno();
    for (size_t done = 0; done < count && r == 0; done += FDPASS_MAX)
        r = fdpass_send(pair[1], &version, sizeof(version), fds + done,
                        MIN(count - done, FDPASS_MAX), 0);
    closep(&pair[1]);
    if (r < 0)
        closep(&pair[0]);
    return r ?: pair[0];
}

static int entry_new(const struct snapshot *snapshot) {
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
    return r < 0 ? r : queue_new(batch.fds, batch.count);
}

void fdstore_discard(struct fdstore_entry *stored) {
    uint32_t version;

    if (stored->fd < 0)
        return;
    /* Receiving with no room for fds closes them, in this thread. */
    (void)recv(stored->fd, &version, sizeof(version), MSG_DONTWAIT);
    sd_notifyf(0, "FDSTOREREMOVE=1\nFDNAME=" NAME_FORMAT, stored->id, stored->serial);
    fdstore_deinit(stored);
}

void fdstore_deinit(struct fdstore_entry *stored) {
    closep(&stored->fd);
}

int fdstore_store(struct fdstore_entry *stored, uint32_t id, const struct snapshot *snapshot) {
    struct fdstore_entry next = {entry_new(snapshot), id, stored->serial + 1};
    char message[96];

    if (next.fd < 0)
        return next.fd;
    /* The other end is closed, so the entry polls POLLHUP, for which the manager would drop it. */
    snprintf(message, sizeof(message), "FDSTORE=1\nFDPOLL=0\nFDNAME=" NAME_FORMAT, id, next.serial);

    int r = sd_pid_notify_with_fds(0, 0, message, &next.fd, 1);

    if (r < 0) {
        fdstore_deinit(&next);
        return r;
    }
    /* A message from a process that has since died is ignored, so see this one taken. */
    (void)sd_notify_barrier(0, BARRIER_US);
    fdstore_discard(stored);
    *stored = next;
    return 0;
}

bool fdstore_adopt(struct fdstore_entry *stored, int fd, const char *name) {
    char numbers[48];
    int64_t id;
    uint64_t serial;

    if (strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0)
        return false;
    snprintf(numbers, sizeof(numbers), "%s", name + strlen(NAME_PREFIX));

    char *rest = numbers;

    if (parse_int(strsep(&rest, "-"), 0, UINT32_MAX, &id) < 0 || !rest ||
        parse_u64(rest, &serial) < 0)
        return false;
    *stored = (struct fdstore_entry){fd, (uint32_t)id, serial};
    return true;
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
                                 content->fds.items, content->fds.count, version};
    return r;
}

void fdstore_content_deinit(struct fdstore_content *content) {
    ARRAY_FOREACH (fd, &content->fds)
        closep(fd);
    array_deinit(&content->fds);
    buffer_deinit(&content->bytes);
}
