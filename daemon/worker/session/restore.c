#include "daemon/worker/session/restore.h"

#include <string.h>
#include <systemd/sd-daemon.h>

static int session_reopen(struct maintenance *maintenance, struct users *users,
                          const struct fdstore_entry *stored) {
    struct registry *registry = maintenance->registry;
    CLEANUP(fdstore_content_deinit) struct fdstore_content content = {0};
    int r = fdstore_read(stored, &content);

    if (r < 0)
        return r;

    struct user *user = user_get(users, saved_session_uid(content.reader));
    struct session *session = user ? session_new(&registry->notifier, user) : NULL;

    user_unref(user);
    if (!session)
        return -ENOMEM;
    r = session_restore(session, &content.reader) ?: registry_insert(registry, session, stored->id);
    if (r < 0) {
        session_release(session, false);
        session_free(session);
        return r;
    }
    session->stored = *stored;
    session->work_pending = WORK_CHECK_EXIT | WORK_CHECK_HOTPLUG | WORK_CHECK_ACCESS;
    registry->last_serial = MAX(registry->last_serial, session->serial);
    if (maintenance_admit(maintenance, session) < 0)
        maintenance_close(maintenance, session, NULL);
    return 0;
}

static int compare_newest_first(const void *a, const void *b) {
    uint64_t left = ((const struct fdstore_entry *)a)->serial;
    uint64_t right = ((const struct fdstore_entry *)b)->serial;

    return (left < right) - (left > right);
}

static int compare_serials(const void *a, const void *b) {
    uint64_t left = (*(struct session *const *)a)->serial;
    uint64_t right = (*(struct session *const *)b)->serial;

    return (left > right) - (left < right);
}

void sessions_restore(struct maintenance *maintenance, struct users *users, char *const *fd_names,
                      int fd_count) {
    struct registry *registry = maintenance->registry;
    CLEANUP(array_cleanup) ARRAY(struct fdstore_entry) entries = {0};
    CLEANUP(table_deinit) struct table seen = {0};
    struct fdstore_entry found;

    for (int i = 0; i < fd_count; i++)
        if (fdstore_adopt(&found, SD_LISTEN_FDS_START + i, fd_names[i]) &&
            array_push(&entries, found) < 0)
            fdstore_deinit(&found);
    array_sort(&entries, compare_newest_first);
    ARRAY_FOREACH (stored, &entries) {
        int r = table_get(&seen, stored->id) ? -ENODATA : table_put(&seen, stored->id, 1);

        if (r == 0)
            r = session_reopen(maintenance, users, stored);
        if (r < 0 && r != -ENODATA)
            log_message(LOG_ERR, "Could not restore session %08x, which stays in the store: %s.",
                        stored->id, strerror(-r));
        if (r == -ENODATA)
            fdstore_discard(stored);
        else if (r < 0)
            fdstore_deinit(stored);
    }
    array_sort(&registry->sessions, compare_serials);
    ARRAY_FOREACH (session, &registry->sessions)
        maintenance_schedule(maintenance, *session);
    if (registry->sessions.count)
        log_message(LOG_INFO, "Restored %zu session%s.", registry->sessions.count,
                    registry->sessions.count == 1 ? "" : "s");
}
