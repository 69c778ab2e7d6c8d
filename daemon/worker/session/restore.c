#include "daemon/worker/session/restore.h"

#include <string.h>

static int session_reopen(struct maintenance *maintenance, struct grants *grants,
                          struct broker_answer *stored) {
    CLEANUP(fdstore_content_deinit) struct fdstore_content content = {0};
    struct registry *registry = maintenance->registry;
    struct grant *grant;
    int r = fdstore_read(&(struct fdstore_entry){.fd = stored->fds[0]}, &content);

    if (r < 0)
        return r;
    r = grant_get(grants, stored->reply.grant, &grant);
    if (r < 0)
        return r;

    struct session *session = session_new(&registry->notifier, registry->symclient, grant);

    grant_unref(grant);
    if (!session)
        return -ENOMEM;
    content.reader.shares_counters = stored->reply.shares_counters;
    r = session_restore(session, &content.reader);
    if (r == 0)
        r = registry_insert(registry, session, stored->reply.id, stored->reply.serial);
    if (r < 0) {
        session_release(session, false);
        session_free(session);
        return r;
    }
    session->stored.fd = TAKE_FD(stored->fds[0]);
    session->has_id = true;
    session->work_pending = WORK_CHECK_EXIT | WORK_CHECK_HOTPLUG | WORK_CHECK_ACCESS;
    if (maintenance_admit(maintenance, session) < 0)
        maintenance_close(maintenance, session, NULL);
    return 0;
}

static int restore_all(struct maintenance *maintenance, struct grants *grants) {
    for (int r = 0;;) {
        CLEANUP(broker_answer_deinit) struct broker_answer stored = BROKER_ANSWER_NONE;

        r = broker_call((struct control_request){REQUEST_NEXT_STORED, .kind = (uint32_t)-r},
                        BROKER_TIMEOUT_MS, &stored);
        if (r < 0)
            return r == -ENOENT ? 0 : r;
        r = session_reopen(maintenance, grants, &stored);
        if (r < 0 && r != -ENODATA)
            log_message(LOG_ERR, "Could not restore session %08x, which stays in the store: %s.",
                        stored.reply.id, strerror(-r));
    }
}

int sessions_restore(struct maintenance *maintenance, struct grants *grants) {
    const struct registry *registry = maintenance->registry;

    /* What a session already holds is its to keep, even if the quotas have since been lowered. */
    reservations_enforce(false);

    int r = restore_all(maintenance, grants);

    reservations_enforce(true);
    ARRAY_FOREACH (session, &registry->sessions)
        maintenance_schedule(maintenance, *session);
    if (registry->sessions.count)
        log_message(LOG_INFO, "Restored %zu session%s.", registry->sessions.count,
                    registry->sessions.count == 1 ? "" : "s");
    return r;
}
