#include "daemon/broker/store_v1.h"

#include "daemon/ipc/fdpass.h"
#include "lib/base/file.h"

#include <sys/socket.h>
#include <sys/stat.h>

/* The owner comes before anything that grows with the session. */
#define HEAD_BYTES_MAX MIB

int store_read_groups(struct cursor *in, struct grant_info **grant) {
    uint64_t count = cursor_varint(in);

    if (!count || count > in->left)
        return -EBADMSG;
    *grant = calloc(1, sizeof(**grant) + count * sizeof(gid_t));
    if (!*grant)
        return -ENOMEM;
    for (uint64_t i = 0; i < count; i++)
        (*grant)->groups[i] = (gid_t)cursor_varint(in);
    (*grant)->group_count = (uint32_t)MIN(count, GRANT_GROUPS_MAX);
    return in->failed ? -EBADMSG : 0;
}

void store_read_namespaces(struct cursor *in, struct client_creds *creds) {
    creds->confined = cursor_varint(in);
    creds->pid_level = (unsigned)cursor_varint(in);
    creds->pid_namespace.device = cursor_varint(in);
    creds->pid_namespace.inode = cursor_varint(in);
    creds->user_namespace.device = cursor_varint(in);
    creds->user_namespace.inode = cursor_varint(in);
}

static void skip_numbers(struct cursor *in, uint64_t count) {
    while (count-- && !in->failed)
        cursor_varint(in);
}

static void skip_strings(struct cursor *in, uint64_t count) {
    while (count-- && !in->failed)
        cursor_string(in);
}

/* The layout is that of session_snapshot in the worker. */
static int read_owner(struct cursor in, struct peer_identity *owner, uint64_t *serial) {
    owner->creds.uid = (uid_t)cursor_varint(&in);

    int r = store_read_groups(&in, &owner->grant);

    if (r < 0)
        return r;
    skip_strings(&in, 2); /* the name and the target */
    *serial = cursor_varint(&in);
    skip_numbers(&in, 7); /* from the kind to `per` */
    owner->grant->rights = (uint32_t)cursor_varint(&in);
    skip_numbers(&in, 2);                      /* the rights used, and user_only */
    skip_numbers(&in, cursor_varint(&in));     /* the CPUs */
    skip_strings(&in, 2 * cursor_varint(&in)); /* the warnings */
    skip_numbers(&in, 2);                      /* the uid and gid again */
    owner->grant->capabilities = cursor_varint(&in);
    store_read_namespaces(&in, &owner->creds);
    return in.failed ? -EBADMSG : 0;
}

/* The first two fds of the first message. */
static int peek_two(int socket, int *first, int *second) {
    int fds[FDPASS_MAX];
    size_t count = FDPASS_MAX;
    uint32_t version;

    if (setsockopt(socket, SOL_SOCKET, SO_PEEK_OFF, &(int){-1}, sizeof(int)) < 0)
        return negative_errno();

    ssize_t size =
        fdpass_receive(socket, &version, sizeof(version), fds, &count, MSG_PEEK | MSG_DONTWAIT);

    *first = count > 0 ? fds[0] : -1;
    *second = count > 1 ? fds[1] : -1;
    while (count > 2)
        closep(&fds[--count]);
    return size < 0 ? (int)size : count ? 0 : -ENODATA;
}

int store_v1_read(int entry, struct peer_identity *owner, uint64_t *serial) {
    CLEANUP(buffer_deinit) struct buffer head = {0};
    CLEANUP(closep) int memfd = -1;
    CLEANUP(closep) int queue = -1;
    struct stat info;
    int r = peek_two(entry, &memfd, &queue);

    if (r < 0)
        return r;
    if (fstat(memfd, &info) < 0)
        return negative_errno();

    size_t size = MIN((size_t)info.st_size, HEAD_BYTES_MAX);

    r = buffer_reserve(&head, size) ? file_pread_all(memfd, head.data, size, 0) : -ENOMEM;
    if (r < 0)
        return r;
    r = read_owner(cursor_over(head.data, size), owner, serial);
    if (r < 0 || !owner->creds.confined)
        return r;
    /* A confined owner's namespaces are the snapshot's first two fds. */
    r = peek_two(queue, &owner->creds.pid_namespace_fd, &owner->creds.user_namespace_fd);
    return r == 0 && owner->creds.user_namespace_fd < 0 ? -EBADMSG : r;
}
