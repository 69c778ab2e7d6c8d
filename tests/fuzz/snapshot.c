/*
 * A damaged snapshot: as the broker reads it for its owner, and as a worker restores it and then
 * serves calls on it. An input is a byte of flags, and a session as in saved_sessions.h.
 */
#include "daemon/broker/store.h"
#include "daemon/ipc/fdpass.h"
#include "lib/base/file.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/saved_sessions.h"

#include <sys/mman.h>
#include <sys/socket.h>

enum {
    INPUT_SHARES_COUNTERS = 1 << 0,
    INPUT_ENTRY_V1 = 1 << 1, /* for the broker, in place of the worker */
    INPUT_ENTRY_V2 = 1 << 2,
    INPUT_PER_SHIFT = 4,
};

void peer_identity_deinit(struct peer_identity *peer) {
    free(peer->grant);
    closep(&peer->creds.pid_namespace_fd);
    closep(&peer->creds.user_namespace_fd);
}

/* A socket with one message on it. */
static int queue(uint32_t version, struct cursor bytes, const int *fds, size_t count) {
    CLEANUP(buffer_deinit) struct buffer message = {0};
    int pair[2];

    buffer_append(&message, &version, sizeof(version));
    buffer_append(&message, bytes.at, bytes.left);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0);
    REQUIRE(fdpass_send(pair[1], message.data, message.size, fds, count, 0) == 0);
    close(pair[1]);
    return pair[0];
}

static int queue_v1(const struct snapshot_reader *reader) {
    CLEANUP(closep) int memfd = memfd_create("snapshot", 0);
    CLEANUP(closep) int fds = queue(1, (struct cursor){0}, reader->fds, reader->fd_count);

    REQUIRE(file_write_all(memfd, reader->bytes.at, reader->bytes.left) == 0);
    return queue(1, (struct cursor){0}, (int[]){memfd, fds}, reader->fd_count ? 2 : 1);
}

/* An owner that is accepted is whole, and is the same once the broker has stored it again. */
static void read_entry(int fd) {
    CLEANUP(store_owner_deinit) struct store_owner first;
    CLEANUP(closep) int entry = fd;
    struct store_entry rewritten = STORE_ENTRY_NONE;

    if (store_entry_read(&(struct store_entry){.fd = entry}, &first) < 0)
        return;

    CLEANUP(store_owner_deinit) struct store_owner again;
    const struct client_creds *a = &first.peer.creds, *b = &again.peer.creds;

    REQUIRE(first.snapshot_fd >= 0 && (!a->confined || a->user_namespace_fd >= 0));
    REQUIRE(store_entry_init(&rewritten, &first) == 0 && store_entry_read(&rewritten, &again) == 0);
    REQUIRE(a->uid == b->uid && a->confined == b->confined && first.serial == again.serial);
    REQUIRE(namespace_equal(a->pid_namespace, b->pid_namespace));
    REQUIRE(namespace_equal(a->user_namespace, b->user_namespace));
    REQUIRE(first.peer.grant->group_count == again.peer.grant->group_count);
    REQUIRE(memcmp(first.peer.grant, again.peer.grant, grant_info_size(first.peer.grant)) == 0);
    closep(&rewritten.fd);
}

static void write_seed(const struct buffer *saved) {
    static unsigned number;
    char name[32];

    snprintf(name, sizeof(name), "snapshot/session-%u", number++);

    CLEANUP(closep) int fd = creat(name, 0644);

    REQUIRE(file_write_all(fd, "", 1) == 0 && file_write_all(fd, saved->data, saved->size) == 0);
}

/* These seeds are made here, as they name this process. */
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    saved_sessions_make(write_seed);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    unsigned open_fds = count_low_fds();
    int fds[SAVED_FDS_MAX];

    if (!size)
        return 0;

    struct snapshot_reader reader = saved_session_unpack(cursor_over(data + 1, size - 1), fds);

    reader.shares_counters = data[0] & INPUT_SHARES_COUNTERS;
    if (data[0] & INPUT_ENTRY_V1)
        read_entry(queue_v1(&reader));
    else if (data[0] & INPUT_ENTRY_V2)
        read_entry(queue(2, reader.bytes, fds, reader.fd_count));
    else
        saved_session_restore(&reader, (data[0] >> INPUT_PER_SHIFT) % (KPERF_PER_CGROUP + 1));
    for (size_t i = 0; i < reader.fd_count; i++)
        closep(&fds[i]);
    REQUIRE(count_low_fds() == open_fds);
    return 0;
}
