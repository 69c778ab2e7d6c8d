/*
 * A session as a snapshot. Its layout, with those of the parts, is version SNAPSHOT_VERSION; a
 * change to any of them needs a new version, and the old one must still be read.
 */
#include "daemon/worker/session/session.h"

#include <string.h>

#define UID_AND_GROUPS 2 /* numbers */
#define CREDS_NUMBERS 11 /* two of which refer to fds */

static void snapshot_deinit(struct snapshot *snapshot) {
    buffer_deinit(&snapshot->bytes);
    array_deinit(&snapshot->fds);
}

static void session_snapshot(struct session *session, struct snapshot *out) {
    struct session_ctx *ctx = &session->ctx;
    struct buffer *bytes = &out->bytes;

    /* The owner, here and below, is the broker's to keep. */
    buffer_append(bytes, (const uint8_t[UID_AND_GROUPS]){0}, UID_AND_GROUPS);
    buffer_string(bytes, session->name);
    buffer_string(bytes, session->target_text);

    const uint64_t numbers[] = {
        session->serial,     session->kind,       session->state,        session->elapsed_ns,
        session->resumed_at, session->touched_at, session->withheld,     ctx->per,
        ctx->access.held,    ctx->access.used,    ctx->access.user_only, ctx->topology.places.count,
    };

    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        buffer_varint(bytes, numbers[i]);
    ARRAY_FOREACH (place, &ctx->topology.places)
        buffer_varint(bytes, place->hotplug_seq);
    warnings_save(&ctx->warnings, bytes);
    pthread_mutex_lock(&session->lock);
    session_times_save(&session->times, bytes);
    pthread_mutex_unlock(&session->lock);
    buffer_append(bytes, (const uint8_t[CREDS_NUMBERS]){0}, CREDS_NUMBERS);
    target_save(&ctx->target, out);
    event_list_save(&ctx->events, out);
    target_monitor_save(&session->monitor, out);
    session->ops->save(session->priv, out);
}

/* Without a change of state, the last snapshot is as good as it would be after a crash. */
static void session_store(struct session *session, bool state_changed) {
    CLEANUP(snapshot_deinit) struct snapshot snapshot = {0};

    if (!session->detached || !session->priv)
        return;
    warnings_remove(&session->ctx.warnings, "notSaved");
    session_snapshot(session, &snapshot);

    int r = buffer_status(&snapshot.bytes)
                ?: fdstore_store(&session->stored, &snapshot, !state_changed);

    if (r == 0 || (!state_changed && session->stored.fd >= 0))
        return;
    fdstore_discard(&session->stored);
    warnings_add(&session->ctx.warnings, "notSaved",
                 "This session will not survive a restart of the daemon: %s.", strerror(-r));
    log_message(LOG_WARNING, "Could not save session %s: %s.", session->id_text, strerror(-r));
}

void session_save(struct session *session) {
    session_store(session, true);
}

void session_save_for_exit(struct session *session) {
    session_store(session, false);
}

static void skip_numbers(struct cursor *bytes, uint64_t count) {
    while (count-- && !bytes->failed)
        cursor_varint(bytes);
}

static int restore_names(struct session *session, struct cursor *bytes) {
    skip_numbers(bytes, 1);
    skip_numbers(bytes, cursor_varint(bytes));

    const char *name = cursor_string(bytes);

    session->name = name ? strdup(name) : NULL;
    session->target_text = strdup(cursor_string(bytes) ?: "");
    return session->target_text && (session->name || !name) ? 0 : -ENOMEM;
}

static int restore_state(struct session *session, struct cursor *bytes) {
    struct session_ctx *ctx = &session->ctx;

    skip_numbers(bytes, 1); /* the serial */
    session->kind = (enum kperf_kind)cursor_varint(bytes);
    session->state = (enum kperf_state)cursor_varint(bytes);
    session->elapsed_ns = cursor_varint(bytes);
    session->resumed_at = cursor_varint(bytes);
    session->touched_at = cursor_varint(bytes);
    session->withheld = cursor_varint(bytes);
    ctx->per = (enum kperf_per)cursor_varint(bytes);
    ctx->access.held = (unsigned)cursor_varint(bytes);
    ctx->access.used = (unsigned)cursor_varint(bytes);
    ctx->access.user_only = cursor_varint(bytes);

    /* With the old hotplug_seq, the next look at the CPUs finds those that came back meanwhile. */
    int r = topology_init(&ctx->topology, SYSFS_ROOT);

    for (size_t cpu = 0, count = cursor_varint(bytes); cpu < count && !bytes->failed; cpu++) {
        uint64_t hotplug_seq = cursor_varint(bytes);

        if (cpu < ctx->topology.places.count)
            ctx->topology.places.items[cpu].hotplug_seq = hotplug_seq;
    }
    warnings_restore(&ctx->warnings, bytes);
    if (session->kind > KPERF_KIND_SPE || session->state > KPERF_STATE_REVOKED ||
        ctx->per > KPERF_PER_CGROUP)
        return -EBADMSG;
    return bytes->failed ? -EBADMSG : r;
}

/* Version 1 has none. Its own figures give them, for a session that has never been paused. */
static int restore_times(struct session *session, struct snapshot_reader *in) {
    if (in->version >= 2) {
        session_times_restore(&session->times, &in->bytes);
    } else {
        session_times_reset(&session->times, false, session->resumed_at);
        session->times.started_at =
            session->resumed_at - MIN(session->elapsed_ns, session->resumed_at);
    }
    session_note_clock(session);
    return in->bytes.failed ? -EBADMSG : 0;
}

int session_restore(struct session *session, struct snapshot_reader *in) {
    struct session_ctx *ctx = &session->ctx;
    int r = restore_names(session, &in->bytes);

    if (r < 0)
        return r;
    r = restore_state(session, &in->bytes) ?: restore_times(session, in);
    if (r < 0)
        return r;
    skip_numbers(&in->bytes, CREDS_NUMBERS);
    session->detached = true;
    session->ops = session->kind == KPERF_KIND_COUNTING ? &counting_ops : &sampling_ops;
    ctx->access.confined = session->grant->creds.confined;
    r = target_restore(&ctx->target, in);
    if (r < 0)
        return r;
    r = event_list_restore(&ctx->events, in);
    if (r < 0 || !ctx->events.events.count)
        return r ?: -EBADMSG;
    r = target_monitor_restore(&session->monitor, in, ctx->quotas);
    charge_force(&session->fd_charge, 1 + ctx->target.cgroups.count);
    if (r < 0)
        return r;
    return session->ops->restore(ctx, in, session->state == KPERF_STATE_RUNNING, &session->priv);
}
