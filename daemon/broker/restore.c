#include "daemon/broker/restore.h"

#include "daemon/broker/grants.h"
#include "daemon/broker/sessions.h"
#include "daemon/broker/workers.h"

#include <string.h>
#include <systemd/sd-daemon.h>

/* A worker can write to a snapshot that it is given, so the owner must be recorded outside it. */
static int wrap_snapshot(struct broker_session *session, int snapshot_fd) {
    int r = session_store_begin(session, snapshot_fd);

    if (r == 0)
        r = session_store_commit(session);
    if (r < 0) {
        closep(&session->next.fd);
        return r;
    }
    store_entry_remove(&session->previous);
    return 0;
}

/* Takes over the entry, unless it fails. */
static int restore_entry(struct broker *broker, struct store_entry *entry) {
    CLEANUP(store_owner_deinit) struct store_owner owner;
    int is_bare = store_entry_read(entry, &owner);

    if (is_bare < 0)
        return is_bare;

    struct client_creds *creds = &owner.peer.creds;
    struct worker *worker = worker_find(broker, creds) ?: worker_new(broker, creds);
    struct broker_grant *grant =
        worker ? grant_get(worker, owner.peer.grant, owner.peer.grant->rights) : NULL;
    struct broker_session *session =
        grant ? session_add(worker, grant, entry->id, owner.serial) : NULL;

    if (!session)
        return -ENOMEM;
    session->stage = SESSION_STORED;
    session->shares_counters = owner.shares_counters;
    session->entry = *entry;
    entry->fd = -1;

    int r = is_bare ? wrap_snapshot(session, owner.snapshot_fd) : 0;

    if (r < 0)
        session_remove(session, true);
    return r;
}

static int compare_newest_first(const void *a, const void *b) {
    uint64_t left = ((const struct store_entry *)a)->revision;
    uint64_t right = ((const struct store_entry *)b)->revision;

    return (left < right) - (left > right);
}

void broker_restore(struct broker *broker, char *const *fd_names, int fd_count) {
    CLEANUP(array_cleanup) ARRAY(struct store_entry) entries = {0};
    CLEANUP(table_deinit) struct table seen = {0};
    struct store_entry found;

    for (int i = 0; i < fd_count; i++)
        if (store_entry_adopt(&found, SD_LISTEN_FDS_START + i, fd_names[i]) &&
            array_push(&entries, found) < 0)
            closep(&found.fd);
    array_sort(&entries, compare_newest_first);
    ARRAY_FOREACH (entry, &entries) {
        int r = table_get(&seen, entry->id) ? -ENODATA : table_put(&seen, entry->id, 1);

        if (r == 0)
            r = restore_entry(broker, entry);
        if (r == -ENODATA)
            store_entry_remove(entry);
        else if (r < 0)
            log_message(LOG_ERR, "Could not restore session %08x, which stays in the store: %s.",
                        entry->id, strerror(-r));
        closep(&entry->fd);
    }
    for (size_t i = broker->workers.count; i-- > 0;) {
        /* If it fails, the next ping tries again. */
        (void)!worker_start(broker->workers.items[i]);
        worker_update(broker->workers.items[i]);
    }
}
