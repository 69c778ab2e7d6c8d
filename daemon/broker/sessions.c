#include "daemon/broker/sessions.h"

#include "daemon/broker/quotas.h"

#include <string.h>

struct broker_session *session_find(const struct broker *broker, uint32_t id) {
    return table_pointer(table_get(&broker->sessions_by_id, id));
}

size_t session_lower_bound(const struct broker *broker, uint64_t serial) {
    size_t low = 0;

    for (size_t high = broker->sessions.count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (broker->sessions.items[middle]->serial < serial)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct broker_session *session_add(struct worker *worker, struct broker_grant *grant, uint32_t id,
                                   uint64_t serial) {
    struct broker *broker = worker->broker;
    CLEANUP(freep) struct broker_session *session = malloc(sizeof(*session));

    while (!id || session_find(broker, id))
        id = (uint32_t)random_u64();
    if (!session || array_reserve(&broker->sessions, 1) < 0 ||
        table_put(&broker->sessions_by_id, id, (uintptr_t)session) < 0)
        return NULL;
    *session = (struct broker_session){
        .id = id,
        .serial = serial ?: broker->last_serial + 1,
        .worker = worker,
        .grant = grant,
        .entry = STORE_ENTRY_NONE,
        .previous = STORE_ENTRY_NONE,
        .next = STORE_ENTRY_NONE,
    };
    broker->last_serial = MAX(broker->last_serial, session->serial);
    grant->sessions++;
    quota_set_used(worker, QUOTA_SESSIONS, worker->used[QUOTA_SESSIONS] + 1);

    size_t index = session_lower_bound(broker, session->serial);
    struct broker_session **at = broker->sessions.items + index;

    memmove(at + 1, at, (broker->sessions.count++ - index) * sizeof(*at));
    return *at = TAKE_PTR(session);
}

void session_remove(struct broker_session *session, bool keep_stored) {
    struct worker *worker = session->worker;
    struct broker *broker = worker->broker;
    size_t index = session_lower_bound(broker, session->serial);

    while (broker->sessions.items[index] != session)
        index++;

    struct broker_session **at = broker->sessions.items + index;

    memmove(at, at + 1, (--broker->sessions.count - index) * sizeof(*at));
    table_remove(&broker->sessions_by_id, session->id, 0);
    if (!keep_stored)
        store_entry_discard(&session->entry, worker->user->uid);
    closep(&session->entry.fd);
    store_entry_discard(&session->previous, worker->user->uid);
    store_entry_discard(&session->next, worker->user->uid);
    session->grant->sessions--;
    quota_set_used(worker, QUOTA_SESSIONS, worker->used[QUOTA_SESSIONS] - 1);
    free(session);
}

bool sessions_are_restoring(const struct broker *broker) {
    ARRAY_FOREACH (session, &broker->sessions)
        if ((*session)->stage == SESSION_STORED || (*session)->worker->restoring)
            return true;
    return false;
}

bool session_is_visible(const struct broker_session *session, const struct worker *viewer) {
    uid_t uid = viewer->creds.uid;

    return session->worker == viewer ||
           (!viewer->creds.confined && (uid == 0 || uid == session->worker->creds.uid));
}

int session_store_begin(struct broker_session *session, int snapshot_fd) {
    const struct store_owner owner = {
        .peer = {.creds = session->worker->creds, .grant = session->grant->info},
        .serial = session->serial,
        .shares_counters = session->shares_counters,
        .snapshot_fd = snapshot_fd,
    };

    store_entry_discard(&session->next, owner.peer.creds.uid);
    /* Never a discarded one's name, which a thread may have yet to remove from the store. */
    session->next = (struct store_entry){-1, session->id,
                                         MAX(session->entry.revision, session->next.revision) + 1};
    return store_entry_init(&session->next, &owner);
}

int session_store_commit(struct broker_session *session) {
    int r = session->next.fd < 0 ? -EBADFD : store_entry_publish(&session->next);

    if (r < 0)
        return r;
    store_entry_discard(&session->previous, session->worker->creds.uid);
    session->previous = session->entry;
    session->entry = session->next;
    session->next = STORE_ENTRY_NONE;
    return 0;
}
