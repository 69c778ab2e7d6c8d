#include "daemon/broker/store.h"

#include "daemon/broker/store_v1.h"
#include "daemon/broker/stray_fds.h"
#include "daemon/ipc/fdpass.h"
#include "lib/base/buffer.h"
#include "lib/base/file.h"
#include "lib/base/parse.h"
#include "lib/base/table.h"
#include "lib/base/thread.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

/* The message is this as a uint32_t, and then varints. */
#define ENTRY_VERSION 2
#define ENTRY_BYTES_MAX ((GRANT_GROUPS_MAX + 16) * VARINT_MAX)
#define NAME_PREFIX "session-"
#define NAME_FORMAT NAME_PREFIX "%" PRIu32 "-%" PRIu64
#define DISCARDS_MAX 64

struct discard {
    struct store_entry entry;
    int snapshot_fd;
    uid_t uid;
};

static pthread_mutex_t discards_lock = PTHREAD_MUTEX_INITIALIZER;
static struct table discards; /* by uid: how many threads are at work */

void store_owner_deinit(struct store_owner *owner) {
    peer_identity_deinit(&owner->peer);
    stray_fds_close(&owner->snapshot_fd);
}

static void owner_encode(const struct store_owner *owner, struct buffer *out) {
    const struct client_creds *creds = &owner->peer.creds;
    const struct grant_info *grant = owner->peer.grant;
    const uint64_t numbers[] = {
        owner->serial,
        owner->shares_counters,
        creds->uid,
        creds->confined,
        creds->pid_level,
        creds->pid_namespace.device,
        creds->pid_namespace.inode,
        creds->user_namespace.device,
        creds->user_namespace.inode,
        grant->capabilities,
        grant->rights,
        grant->group_count,
    };

    buffer_append(out, &(uint32_t){ENTRY_VERSION}, sizeof(uint32_t));
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        buffer_varint(out, numbers[i]);
    for (uint32_t i = 0; i < grant->group_count; i++)
        buffer_varint(out, grant->groups[i]);
}

static int owner_decode(struct store_owner *owner, struct cursor in) {
    struct client_creds *creds = &owner->peer.creds;

    owner->serial = cursor_varint(&in);
    owner->shares_counters = cursor_varint(&in);
    creds->uid = (uid_t)cursor_varint(&in);
    store_read_namespaces(&in, creds);

    uint64_t capabilities = cursor_varint(&in);
    uint32_t rights = (uint32_t)cursor_varint(&in);
    int r = store_read_groups(&in, &owner->peer.grant);

    if (r < 0)
        return r;
    owner->peer.grant->capabilities = capabilities;
    owner->peer.grant->rights = rights;
    return 0;
}

int store_entry_init(struct store_entry *entry, const struct store_owner *owner) {
    const struct client_creds *creds = &owner->peer.creds;
    const int fds[] = {owner->snapshot_fd, creds->pid_namespace_fd, creds->user_namespace_fd};
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    int pair[2];

    owner_encode(owner, &bytes);
    if (bytes.failed || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return negative_errno();

    CLEANUP(closep) int reader = pair[0];
    CLEANUP(closep) int writer = pair[1];
    int r = fdpass_send(writer, bytes.data, bytes.size, fds, creds->confined ? 3 : 1, MSG_DONTWAIT);

    if (r == 0)
        entry->fd = TAKE_FD(reader);
    return r;
}

int store_entry_publish(const struct store_entry *entry) {
    char message[96];

    /* The other end is closed, so the entry has POLLHUP, for which the manager would drop it. */
    snprintf(message, sizeof(message), "FDSTORE=1\nFDPOLL=0\nFDNAME=" NAME_FORMAT, entry->id,
             entry->revision);
    return sd_pid_notify_with_fds(0, false, message, &entry->fd, 1);
}

int store_barrier(void) {
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return negative_errno();
    (void)sd_pid_notify_with_fds(0, false, "BARRIER=1", &ends[1], 1);
    closep(&ends[1]);
    return ends[0];
}

bool store_entry_adopt(struct store_entry *entry, int fd, const char *name) {
    char numbers[48];
    int64_t id;
    uint64_t revision;

    if (strncmp(name, NAME_PREFIX, strlen(NAME_PREFIX)) != 0)
        return false;
    snprintf(numbers, sizeof(numbers), "%s", name + strlen(NAME_PREFIX));

    char *rest = numbers;

    if (parse_int(strsep(&rest, "-"), 0, UINT32_MAX, &id) < 0 || !rest ||
        parse_u64(rest, &revision) < 0)
        return false;
    *entry = (struct store_entry){fd, (uint32_t)id, revision};
    return true;
}

int store_entry_read(const struct store_entry *entry, struct store_owner *owner) {
    struct client_creds *creds = &owner->peer.creds;
    CLEANUP(freep) uint8_t *bytes = malloc(ENTRY_BYTES_MAX);
    uint32_t version = 0;
    int fds[3] = {-1, -1, -1};

    *owner = (struct store_owner){.peer = PEER_IDENTITY_NONE, .snapshot_fd = -1};
    if (recv(entry->fd, &version, sizeof(version), MSG_PEEK | MSG_DONTWAIT) < 0 && errno != EAGAIN)
        return negative_errno();
    if (version == 1) {
        int r = store_v1_read(entry->fd, &owner->peer, &owner->serial);

        if (r < 0)
            return r;
        owner->shares_counters = true;
        owner->snapshot_fd = fcntl(entry->fd, F_DUPFD_CLOEXEC, 0);
        return owner->snapshot_fd < 0 ? negative_errno() : 1;
    }
    if (version != ENTRY_VERSION)
        return version ? -EPROTONOSUPPORT : -ENODATA;
    if (!bytes)
        return -ENOMEM;

    ssize_t size = fdpass_receive(entry->fd, bytes, ENTRY_BYTES_MAX, fds, &(size_t){COUNT_OF(fds)},
                                  MSG_PEEK | MSG_DONTWAIT);

    if (size < (ssize_t)sizeof(version))
        return size < 0 ? (int)size : -EBADMSG;
    owner->snapshot_fd = fds[0];
    creds->pid_namespace_fd = fds[1];
    creds->user_namespace_fd = fds[2];

    int r =
        owner_decode(owner, cursor_over(bytes + sizeof(version), (size_t)size - sizeof(version)));

    return r == 0 && fds[creds->confined ? 2 : 0] < 0 ? -EBADMSG : r;
}

void store_entry_remove(struct store_entry *entry) {
    if (entry->fd >= 0)
        sd_notifyf(false, "FDSTOREREMOVE=1\nFDNAME=" NAME_FORMAT, entry->id, entry->revision);
    closep(&entry->fd);
}

static uint64_t discards_add(uid_t uid, int change) {
    LOCK_SCOPE(&discards_lock);
    uint64_t count = table_get(&discards, uid) + (uint64_t)change;

    if (!count || count == UINT64_MAX || table_put(&discards, uid, count) < 0)
        table_remove(&discards, uid, 0);
    return count;
}

bool store_is_backed_up(uid_t uid) {
    return discards_add(uid, 0) >= DISCARDS_MAX;
}

/*
 * An empty message, which can still have fds, reads as EOF does. With SO_PASSCRED every message has
 * ancillary data, and so sets MSG_CTRUNC. This closes the message's fds.
 */
static bool take_message(int socket) {
    struct msghdr message = {0};

    return recvmsg(socket, &message, MSG_DONTWAIT) >= 0 && message.msg_flags & MSG_CTRUNC;
}

/*
 * Keeps anything more from being queued, and says whether any fd may be. Peeking would take a lock
 * that a worker can hold, and an offset that it can move.
 */
static bool seal_and_find_fds(int socket) {
    char path[48];
    char info[256];

    snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", socket);
    return shutdown(socket, SHUT_RD) < 0 ||
           file_read_line(AT_FDCWD, path, info, sizeof(info)) < 0 || !strstr(info, "\nscm_fds: 0");
}

static void *discard_main(void *context) {
    CLEANUP(freep) struct discard *discard = context;

    (void)setsockopt(discard->snapshot_fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int));
    while (take_message(discard->snapshot_fd))
        continue;
    store_entry_remove(&discard->entry);
    closep(&discard->snapshot_fd);
    discards_add(discard->uid, -1);
    return NULL;
}

void store_entry_discard(struct store_entry *entry, uid_t uid) {
    CLEANUP(freep) struct discard *discard = entry->fd >= 0 ? malloc(sizeof(*discard)) : NULL;
    CLEANUP(store_owner_deinit) struct store_owner owner = {PEER_IDENTITY_NONE, .snapshot_fd = -1};
    pthread_t thread;

    if (discard && store_entry_read(entry, &owner) >= 0 && seal_and_find_fds(owner.snapshot_fd)) {
        *discard = (struct discard){*entry, owner.snapshot_fd, uid};
        discards_add(uid, 1);
        if (pthread_create(&thread, NULL, discard_main, discard) == 0) {
            pthread_detach(thread);
            discard = NULL;
            entry->fd = owner.snapshot_fd = -1;
            return;
        }
        discards_add(uid, -1);
    }
    store_entry_remove(entry);
}
