#include "daemon/broker/requests.h"

#include "daemon/broker/grants.h"
#include "daemon/broker/quotas.h"
#include "daemon/broker/sessions.h"
#include "daemon/broker/stray_fds.h"
#include "daemon/broker/workers.h"
#include "daemon/ipc/fdpass.h"
#include "lib/base/buffer.h"

#include <stdio.h>
#include <sys/socket.h>

#define FORWARDS_QUEUED_MAX 256
/* Beyond one for each open connection: forwarded calls, and pings. */
#define NOTICES_QUEUED_MAX (FORWARDS_QUEUED_MAX + 256)

struct request_ctx {
    struct worker *worker;
    const struct control_request *request;
    struct cursor text;
    struct broker_grant *grant;     /* with NEEDS_GRANT */
    struct broker_session *session; /* with NEEDS_SESSION */

    struct control_reply reply;
    const struct grant_info *reply_grant;
    int fds[CONTROL_FDS_MAX];
};

/* The next text of the request; NULL if it is empty or missing. */
static const char *take_text(struct request_ctx *ctx) {
    size_t length = strnlen((const char *)ctx->text.at, ctx->text.left);
    const char *text = (const char *)cursor_take(&ctx->text, length + 1);

    return text && length ? text : NULL;
}

static int on_pong(struct request_ctx *ctx) {
    struct worker *worker = ctx->worker;

    /* One that keeps to an old policy is replaced, like one that does not answer. */
    if (worker->stopping || ctx->request->amount != worker->broker->policy_seq)
        return 0;
    worker->policy_seq = ctx->request->amount;
    worker->process.missed_pings = 0;
    return 0;
}

static int on_log(struct request_ctx *ctx) {
    struct broker_user *user = ctx->worker->user;
    uint32_t priority = MIN(MAX(ctx->request->kind, LOG_ERR), LOG_DEBUG);

    log_user_message(&user->log_limit, user->uid, (int)priority, take_text(ctx) ?: "");
    return 0;
}

static int on_audit(struct request_ctx *ctx) {
    const struct control_request *request = ctx->request;
    struct broker_user *user = ctx->worker->user;
    struct audit audit = {.action = (enum audit_action)request->kind, .pid = (pid_t)request->id};
    struct error refusal = {.kind = (enum error_kind)request->amount};

    if (request->kind >= AUDIT_ACTION_COUNT || request->amount >= ERROR_KIND_COUNT)
        return -EPROTO;
    audit.session = take_text(ctx);
    audit.target = take_text(ctx);
    audit.events = take_text(ctx);
    audit.refusal = refusal.kind ? &refusal : NULL;
    snprintf(refusal.cause, sizeof(refusal.cause), "%s", take_text(ctx) ?: "");
    log_user_audit(&user->log_limit, user->uid, &audit);
    return 0;
}

static int on_connection_closed(struct request_ctx *ctx) {
    if (!ctx->grant->connections)
        return -EPROTO;
    ctx->grant->connections--;
    quota_set_used(ctx->worker, QUOTA_CONNECTIONS, ctx->worker->used[QUOTA_CONNECTIONS] - 1);
    return 0;
}

static int on_get_grant(struct request_ctx *ctx) {
    ctx->reply_grant = ctx->grant->info;
    return 0;
}

static int on_reserve(struct request_ctx *ctx) {
    enum quota_kind kind = (enum quota_kind)ctx->request->kind;

    if (!quota_is_reserved_by_workers(kind))
        return -EPROTO;
    if (!ctx->grant) {
        quota_set_used(ctx->worker, kind, ctx->request->amount);
        return 0;
    }

    int r = quota_reserve(ctx->worker, ctx->grant->info, kind, ctx->request->amount);

    ctx->reply.amount = ctx->worker->used[kind];
    return r;
}

static void reply_with_session(struct request_ctx *ctx, const struct broker_session *session) {
    ctx->reply.id = session->id;
    ctx->reply.serial = session->serial;
    ctx->reply.uid = session->worker->creds.uid;
}

static int on_open_session(struct request_ctx *ctx) {
    struct worker *worker = ctx->worker;

    /* Only a client that is connected opens sessions. */
    if (!ctx->grant->connections || worker->stopping)
        return -ESHUTDOWN;

    int r = quota_check(worker->broker, worker->user, ctx->grant->info, QUOTA_SESSIONS, 1, NULL);

    if (r < 0)
        return r;

    const struct broker_session *session = session_add(worker, ctx->grant, 0, 0);

    if (!session)
        return -ENOMEM;
    reply_with_session(ctx, session);
    return 0;
}

static int on_close_session(struct request_ctx *ctx) {
    struct broker_session *session = session_find(ctx->worker->broker, ctx->request->id);

    if (!session || !session_is_visible(session, ctx->worker) ||
        (session->worker != ctx->worker && session->stage != SESSION_UNRESTORED))
        return -ENOENT;

    struct worker *owner = session->worker;

    session_remove(session, false);
    if (owner != ctx->worker)
        worker_update(owner);
    return 0;
}

static int on_store_begin(struct request_ctx *ctx) {
    if (store_is_backed_up(ctx->worker->creds.uid))
        return -EBUSY;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ctx->fds) < 0)
        return negative_errno();
    /* Only the snapshot's end is emptied before it is closed, so nothing may reach the other. */
    if (shutdown(ctx->fds[1], SHUT_RD) < 0)
        return negative_errno();
    return session_store_begin(ctx->session, ctx->fds[0]);
}

static int on_store_commit(struct request_ctx *ctx) {
    int r = session_store_commit(ctx->session);

    if (r == 0)
        ctx->fds[0] = store_barrier();
    return r;
}

static int on_store_drop(struct request_ctx *ctx) {
    uid_t uid = ctx->worker->creds.uid;

    store_entry_discard(&ctx->session->previous, uid);
    store_entry_discard(&ctx->session->next, uid);
    if (ctx->request->kind)
        store_entry_discard(&ctx->session->entry, uid);
    return 0;
}

static void settle_restore(struct worker *worker, uint32_t error) {
    struct broker_session *session = session_find(worker->broker, worker->restoring);

    worker->restoring = 0;
    if (!session || session->worker != worker)
        return;
    session->crashes = 0;
    if (error == ENODATA)
        session_remove(session, false);
    else if (error)
        session->stage = SESSION_UNRESTORED;
}

static int on_next_stored(struct request_ctx *ctx) {
    struct worker *worker = ctx->worker;

    settle_restore(worker, ctx->request->kind);
    ARRAY_FOREACH (each, &worker->broker->sessions) {
        struct broker_session *session = *each;

        if (session->worker != worker || session->stage != SESSION_STORED)
            continue;

        CLEANUP(store_owner_deinit) struct store_owner owner;

        session->stage =
            store_entry_read(&session->entry, &owner) == 0 ? SESSION_LIVE : SESSION_UNRESTORED;
        if (session->stage != SESSION_LIVE)
            continue;
        /* Its event loop cannot answer pings until all are restored. */
        worker->process.missed_pings = 0;
        worker->restoring = session->id;
        reply_with_session(ctx, session);
        ctx->reply.grant = session->grant->info->id;
        ctx->reply.shares_counters = session->shares_counters;
        ctx->fds[0] = TAKE_FD(owner.snapshot_fd);
        return 0;
    }
    return -ENOENT;
}

static int on_next_foreign(struct request_ctx *ctx) {
    const struct broker *broker = ctx->worker->broker;

    for (size_t i = session_lower_bound(broker, ctx->request->amount); i < broker->sessions.count;
         i++) {
        const struct broker_session *session = broker->sessions.items[i];
        bool restored = session->stage != SESSION_UNRESTORED;

        if (!session_is_visible(session, ctx->worker) ||
            (session->worker == ctx->worker && restored))
            continue;
        reply_with_session(ctx, session);
        ctx->reply.amount = restored ? session->worker->number : 0;
        return 0;
    }
    return -ENOENT;
}

static int on_forward(struct request_ctx *ctx) {
    static const struct error refusal = {ERROR_PERMISSION_DENIED,
                                         .cause = "The session is another's."};
    struct worker *worker = ctx->worker;
    const struct broker_session *session = session_find(worker->broker, ctx->request->id);
    struct notice notice = {
        NOTICE_CONNECTION,
        .connection = {.rights = ctx->grant->info->rights,
                       .uid = worker->creds.uid,
                       .pid = (int32_t)ctx->request->amount},
    };
    char id[9];

    if (session && !session_is_visible(session, worker)) {
        snprintf(id, sizeof(id), "%08x", session->id);
        log_user_audit(
            &worker->user->log_limit, worker->creds.uid,
            &(struct audit){AUDIT_REFUSE, notice.connection.pid, id, .refusal = &refusal});
        return -ENOENT;
    }
    if (session && session->stage == SESSION_UNRESTORED)
        return -ENODATA;
    if (!session || session->worker == worker)
        return -ENOENT;
    if (session->worker->process.link.queue.count >= FORWARDS_QUEUED_MAX)
        return -EBUSY;

    int r = worker_start(session->worker);

    if (r < 0)
        return r;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ctx->fds) < 0)
        return negative_errno();

    CLEANUP(stray_fds_close) int theirs = TAKE_FD(ctx->fds[1]);

    stray_fds_forbid(ctx->fds[0]);
    stray_fds_forbid(theirs);
    reply_with_session(ctx, session);
    return link_send(&session->worker->process.link, &notice, NULL, theirs);
}

static int on_spawn_symbolizer(struct request_ctx *ctx) {
    return worker_spawn_symbolizer(ctx->worker, ctx->request->amount, ctx->fds);
}

static int on_kill_symbolizer(struct request_ctx *ctx) {
    worker_kill_symbolizer(ctx->worker);
    return 0;
}

enum {
    REPLIES = 1 << 0,
    WITH_QUOTAS = 1 << 1,
    NEEDS_GRANT = 1 << 2,   /* one of this worker's */
    NEEDS_SESSION = 1 << 3, /* likewise, and live */
    UPDATES = 1 << 4,       /* the number of the worker's connections or sessions */
};

static const struct {
    int (*serve)(struct request_ctx *ctx); /* or NULL */
    unsigned flags;
} handlers[REQUEST_TYPE_COUNT] = {
    [REQUEST_PONG] = {on_pong, REPLIES | WITH_QUOTAS},
    [REQUEST_LOG] = {on_log, 0},
    [REQUEST_AUDIT] = {on_audit, 0},
    [REQUEST_CONNECTION_CLOSED] = {on_connection_closed, NEEDS_GRANT | UPDATES},
    [REQUEST_GET_GRANT] = {on_get_grant, REPLIES | WITH_QUOTAS | NEEDS_GRANT},
    [REQUEST_GET_QUOTAS] = {NULL, REPLIES | WITH_QUOTAS},
    [REQUEST_RESERVE] = {on_reserve, REPLIES | WITH_QUOTAS | NEEDS_GRANT},
    [REQUEST_SET_RESERVED] = {on_reserve, 0},
    [REQUEST_OPEN_SESSION] = {on_open_session, REPLIES | WITH_QUOTAS | NEEDS_GRANT | UPDATES},
    [REQUEST_CLOSE_SESSION] = {on_close_session, REPLIES | UPDATES},
    [REQUEST_STORE_BEGIN] = {on_store_begin, REPLIES | NEEDS_SESSION},
    [REQUEST_STORE_COMMIT] = {on_store_commit, REPLIES | NEEDS_SESSION},
    [REQUEST_STORE_DROP] = {on_store_drop, NEEDS_SESSION},
    [REQUEST_NEXT_STORED] = {on_next_stored, REPLIES | UPDATES},
    [REQUEST_NEXT_FOREIGN] = {on_next_foreign, REPLIES},
    [REQUEST_FORWARD] = {on_forward, REPLIES | NEEDS_GRANT},
    [REQUEST_SPAWN_SYMBOLIZER] = {on_spawn_symbolizer, REPLIES},
    [REQUEST_KILL_SYMBOLIZER] = {on_kill_symbolizer, 0},
};

static int request_dispatch(struct request_ctx *ctx, unsigned flags) {
    if (flags & NEEDS_GRANT) {
        ctx->grant = grant_find(ctx->worker, ctx->request->grant);
        if (!ctx->grant)
            return -EACCES;
    }
    if (flags & NEEDS_SESSION) {
        ctx->session = session_find(ctx->worker->broker, ctx->request->id);
        if (!ctx->session || ctx->session->worker != ctx->worker ||
            ctx->session->stage != SESSION_LIVE)
            return -ENOENT;
    }
    return handlers[ctx->request->type].serve ? handlers[ctx->request->type].serve(ctx) : 0;
}

/* A worker that leaves its replies unread loses the later ones, and times out. */
static void request_reply(struct request_ctx *ctx) {
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    size_t fd_count = 0;

    while (ctx->reply.result == 0 && fd_count < CONTROL_FDS_MAX && ctx->fds[fd_count] >= 0)
        fd_count++;
    buffer_append(&bytes, &ctx->reply, sizeof(ctx->reply));
    if (ctx->reply_grant)
        buffer_append(&bytes, ctx->reply_grant, grant_info_size(ctx->reply_grant));

    int socket = ctx->worker->replies_fd;

    ctx->reply.result = bytes.failed ? -ENOMEM
                                     : fdpass_send(socket, bytes.data, bytes.size, ctx->fds,
                                                   fd_count, MSG_DONTWAIT);
    if (ctx->reply.result < 0)
        send(socket, &ctx->reply, sizeof(ctx->reply), MSG_DONTWAIT | MSG_NOSIGNAL);
}

int request_serve(struct worker *worker, const struct control_packet *packet, size_t size) {
    const struct control_request *request = &packet->request;

    if (size < sizeof(*request) || request->type >= REQUEST_TYPE_COUNT)
        return -EPROTO;
    /* It answers what it has not read, and the queue holds the broker's fds. */
    if (worker->process.link.queue.count > worker->used[QUOTA_CONNECTIONS] + NOTICES_QUEUED_MAX)
        return -EPROTO;

    unsigned flags = handlers[request->type].flags;
    struct request_ctx ctx = {
        .worker = worker,
        .request = request,
        .text = cursor_over(packet->text, size - sizeof(*request)),
        .fds = {-1, -1},
    };

    memset(&ctx.reply, 0, sizeof(ctx.reply));
    ctx.reply.type = request->type;
    ctx.reply.seq = request->seq;

    int r = ctx.reply.result = request_dispatch(&ctx, flags);

    if (flags & WITH_QUOTAS)
        quotas_describe(worker, &ctx.reply);
    if (flags & REPLIES)
        request_reply(&ctx);
    /* The worker may already have queued fds on these, and closed its own copies. */
    stray_fds_close(&ctx.fds[0]);
    stray_fds_close(&ctx.fds[1]);
    if (flags & UPDATES && worker->process.pid)
        worker_update(worker);
    return r == -EPROTO ? r : 0;
}

int requests_on_readable(sd_event_source *source, int fd, uint32_t events, void *context) {
    struct worker *worker = context;
    struct control_packet packet;
    ssize_t size = read(sd_event_source_get_io_fd(source), &packet, sizeof(packet));

    if (size == 0)
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
    if (size > 0 && request_serve(worker, &packet, (size_t)size) < 0 && worker->process.pid)
        worker_replace(worker, "sent a request that makes no sense, and was killed");
    return 0;
}
