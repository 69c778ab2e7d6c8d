/*
 * A session as a snapshot. Its layout, with those of the parts, is version SNAPSHOT_VERSION; a
 * change to any of them needs a new version, and the old one must still be read.
 */
#include "daemon/worker/session/session.h"

static void snapshot_deinit(struct snapshot *snapshot) {
    buffer_deinit(&snapshot->bytes);
    array_deinit(&snapshot->fds);
}

static void session_snapshot(struct session *session, struct snapshot *out) {
    struct scope *scope = &session->scope;
    struct buffer *bytes = &out->bytes;

    buffer_varint(bytes, session->credentials.uid);
    buffer_varint(bytes, session->credentials.group_count);
    for (size_t i = 0; i < session->credentials.group_count; i++)
        buffer_varint(bytes, session->credentials.groups[i]);
    buffer_string(bytes, session->name);
    buffer_string(bytes, session->target_text);

    const uint64_t numbers[] = {
        session->serial,         session->kind,
        session->state,          session->elapsed_ns,
        session->resumed_at,     session->touched_at,
        session->withheld,       scope->per,
        scope->access.held,      scope->access.used,
        scope->access.user_only, scope->topology.places.count,
    };

    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        buffer_varint(bytes, numbers[i]);
    ARRAY_FOREACH (place, &scope->topology.places)
        buffer_varint(bytes, place->incarnation);
    notes_save(&scope->notes, bytes);
    observer_save(session->observer, out);
    target_save(&scope->target, out);
    event_list_save(&scope->events, out);
    liveness_save(&session->liveness, out);
    session->operations->save(session->collector, out);
}

void session_save(struct session *session) {
    CLEANUP(snapshot_deinit) struct snapshot snapshot = {0};

    if (!session->detached || !session->collector || !vault_available())
        return;
    notes_remove(&session->scope.notes, "notSaved");
    session_snapshot(session, &snapshot);

    int r = buffer_status(&snapshot.bytes) ?: vault_store(&session->vault, session->id, &snapshot);

    if (r == 0)
        return;
    /* To come back in an earlier state would give wrong counts; better not to come back. */
    vault_discard(&session->vault);
    notes_add(&session->scope.notes, "notSaved",
              "This session will not survive a restart of the daemon: %s.", strerrordesc_np(-r));
    log_message(LOG_WARNING, "Could not save session %s: %s.", session->id_text,
                strerrordesc_np(-r));
}

uid_t saved_session_uid(struct snapshot_reader in) {
    return (uid_t)cursor_varint(&in.bytes);
}

static int restore_owner(struct session *session, struct cursor *bytes) {
    struct credentials *credentials = &session->credentials;

    credentials->uid = (uid_t)cursor_varint(bytes);
    credentials->group_count = cursor_varint(bytes);
    if (credentials->group_count > bytes->left)
        return -EBADMSG;
    credentials->groups = calloc(credentials->group_count + 1, sizeof(*credentials->groups));
    if (!credentials->groups)
        return -ENOMEM;
    for (size_t i = 0; i < credentials->group_count; i++)
        credentials->groups[i] = (gid_t)cursor_varint(bytes);

    const char *name = cursor_string(bytes);

    session->name = name ? strdup(name) : NULL;
    session->target_text = strdup(cursor_string(bytes) ?: "");
    return session->target_text && (session->name || !name) ? 0 : -ENOMEM;
}

static int restore_state(struct session *session, struct cursor *bytes) {
    struct scope *scope = &session->scope;

    session->serial = cursor_varint(bytes);
    session->kind = (enum kperf_kind)cursor_varint(bytes);
    session->state = (enum kperf_state)cursor_varint(bytes);
    session->elapsed_ns = cursor_varint(bytes);
    session->resumed_at = cursor_varint(bytes);
    session->touched_at = cursor_varint(bytes);
    session->withheld = cursor_varint(bytes);
    scope->per = (enum kperf_per)cursor_varint(bytes);
    scope->access.held = (unsigned)cursor_varint(bytes);
    scope->access.used = (unsigned)cursor_varint(bytes);
    scope->access.user_only = cursor_varint(bytes);

    /* With the old incarnations, the next look at the CPUs finds those that came back meanwhile. */
    int r = topology_init(&scope->topology, SYSFS_ROOT);

    for (size_t cpu = 0, count = cursor_varint(bytes); cpu < count && !bytes->failed; cpu++) {
        uint64_t incarnation = cursor_varint(bytes);

        if (cpu < scope->topology.places.count)
            scope->topology.places.items[cpu].incarnation = incarnation;
    }
    notes_restore(&scope->notes, bytes);
    return bytes->failed ? -EBADMSG : r;
}

int session_restore(struct session *session, struct snapshot_reader *in) {
    struct scope *scope = &session->scope;
    int r = restore_owner(session, &in->bytes);

    /* What a session already holds is its to keep, even if the quotas have since been lowered. */
    user_lift_quotas(scope->user);
    r = r ?: restore_state(session, &in->bytes);
    r = r ?: observer_restore(in, scope->user->engine.fds, &session->observer);
    if (r < 0)
        return r;
    session->detached = true;
    session->operations = session->kind == KPERF_KIND_COUNTING ? &counting_kind : &sampling_kind;
    scope->access.confined = session->observer->confined;
    scope->target.observer = session->observer;
    r = target_restore(&scope->target, in);
    r = r ?: event_list_restore(&scope->events, in);
    r = r ?: liveness_restore(&session->liveness, in, &scope->user->engine);
    charge_force(&session->slot_charge, 1);
    charge_force(&session->fd_charge, 1 + scope->target.cgroups.count);
    if (r < 0)
        return r;
    return session->operations->restore(scope, in, session->state == KPERF_STATE_RUNNING,
                                        &session->collector);
}
