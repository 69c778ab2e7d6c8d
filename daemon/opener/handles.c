/* The files and directories that the opener has found, by the numbers that the worker knows. */
#include "daemon/opener/opener.h"
#include "lib/base/table.h"
#include "lib/base/thread.h"

#include <fcntl.h>

#define HANDLES_MAX 65536

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table handles;

int handle_new(const struct handle_entry *entry, uint64_t most, uint64_t *handle) {
    CLEANUP(closep) int fd = or_errno(fcntl(entry->fd, F_DUPFD_CLOEXEC, 0));
    CLEANUP(freep) struct handle_entry *copy = malloc(sizeof(*copy));
    /* Random, so that an earlier opener's handles mean nothing to this one. */
    uint64_t number = random_u64() | 1;

    if (fd < 0 || !copy)
        return fd < 0 ? fd : -ENOMEM;

    LOCK_SCOPE(&lock);
    if (handles.count >= MIN(most, HANDLES_MAX))
        return -EMFILE;
    if (table_add(&handles, number, (uintptr_t)copy) < 0)
        return -ENOMEM;
    *copy = *entry;
    TAKE_PTR(copy)->fd = TAKE_FD(fd);
    *handle = number;
    return 0;
}

int handle_get(uint64_t handle, enum handle_kind kind, struct handle_entry *entry) {
    LOCK_SCOPE(&lock);
    const struct handle_entry *found = table_pointer(table_get(&handles, handle));

    if (!found || found->kind != kind)
        return -EBADF;
    *entry = *found;
    entry->fd = or_errno(fcntl(found->fd, F_DUPFD_CLOEXEC, 0));
    return MIN(entry->fd, 0);
}

void handle_release(uint64_t handle) {
    pthread_mutex_lock(&lock);
    CLEANUP(freep) struct handle_entry *entry = table_pointer(table_remove(&handles, handle, 0));
    pthread_mutex_unlock(&lock);

    if (entry)
        handle_entry_deinit(entry);
}
