#include "daemon/worker/rpc/methods.h"

#include "daemon/worker/rpc/list_sessions.h"
#include "daemon/worker/rpc/relay.h"
#include "daemon/worker/rpc/streams.h"
#include "daemon/worker/stat/self_read.h"
#include "lib/target/event_spec.h"

static int reply_with(struct call *call, const void *reply) {
    varlink_encode_reply(&call->reply, call->message.method, reply, false);
    return STEP_REPLY;
}

static int get_info(struct call *call) {
    static const char *const interfaces[] = {"io.kperf", "org.varlink.service"};

    return reply_with(call, &(struct info_reply){"kperfd",
                                                 "kperfd",
                                                 KPERF_VERSION,
                                                 "man:kperfd(8)",
                                                 {interfaces, COUNT_OF(interfaces)}});
}

static int get_description(struct call *call) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    const char *interface = call->message.request.description.interface;
    int r = varlink_describe(&text, interface);

    if (r == -ENOENT) {
        varlink_encode_fault(&call->reply, FAULT_INTERFACE_NOT_FOUND, interface);
        return STEP_REPLY;
    }
    if (r < 0 || !buffer_cstring(&text))
        return r ?: -ENOMEM;
    return reply_with(call, &(struct description_reply){buffer_cstring(&text)});
}

static int describe(struct call *call) {
    struct kperf_session_info info;

    int r = session_describe(call->session, &info, &call->arena);

    if (r < 0)
        return r;
    return reply_with(call, &(struct session_reply){&info});
}

static void audit_open(struct call *call, const struct session *opened) {
    const struct open_request *request = &call->message.request.open;
    const struct error *error = &call->error;
    CLEANUP(buffer_deinit) struct buffer target = {0};
    CLEANUP(buffer_deinit) struct buffer events = {0};

    if (!opened && error->kind != ERROR_PERMISSION_DENIED && error->kind != ERROR_QUOTA_EXCEEDED)
        return;
    request_describe_target(request, &target);
    for (size_t i = 0; i < (opened ? opened->ctx.events.events.count : request->events.count); i++)
        buffer_printf(&events, "%s%s", i ? "," : "",
                      opened ? opened->ctx.events.events.items[i].name : request->events.items[i]);
    log_audit(&(struct audit){opened ? AUDIT_OPEN : AUDIT_REFUSE, call->peer->notice.pid,
                              opened ? opened->id_text : NULL, buffer_cstring(&target),
                              events.size ? buffer_cstring(&events) : NULL, opened ? NULL : error});
}

static int open_begin(struct call *call) {
    int r = registry_reserve(&call->service->registry, call->peer, &call->message.request.open,
                             &call->session, &call->error);

    if (r < 0)
        audit_open(call, NULL);
    return r ?: STEP_RUN;
}

static int open_self_begin(struct call *call) {
    call->message.request.open.self_pid = call->peer->notice.pid ?: -1;
    call->message.request.open.start = true;
    return open_begin(call);
}

/*
 * The first per-task event on an idle system takes milliseconds to open, while the kernel patches
 * its scheduler. So a worker that has needed one keeps one.
 */
static void hold_task_event(struct service *service) {
    struct perf_event_attr attr = dummy_attr();

    attr.disabled = 1;

    CLEANUP(closep) int fd = service->task_event_fd < 0 ? event_open(&attr, 0, -1) : -1;

    if (fd >= 0 && atomic_compare_exchange_strong(&service->task_event_fd, &(int){-1}, fd))
        fd = -1;
}

static int open_and_describe(struct call *call) {
    int r =
        session_open(call->session, &call->message.request.open, call->caller.access, &call->error);

    if (r < 0)
        return r;
    if (call->session->ctx.target.kind == TARGET_TASKS)
        hold_task_event(call->service);
    if (call->message.method == METHOD_OPEN_SELF &&
        (r = self_read_copy_fds(call->session->priv, &call->reply_fds)) < 0)
        return r;
    r = describe(call);
    return r < 0 ? r : buffer_status(&call->reply);
}

static int open_run(struct call *call) {
    int r = open_and_describe(call);

    /* By the time that the client hears of a failure, what it had taken is free again. */
    if (r < 0)
        session_release(call->session, false);
    return r;
}

static void open_end(struct call *call) {
    if (call->result >= 0)
        call->result = maintenance_admit(&call->service->maintenance, call->session);
    if (call->result < 0)
        maintenance_close(&call->service->maintenance, call->session, NULL);
    audit_open(call, call->result >= 0 ? call->session : NULL);
}

static int start_run(struct call *call) {
    return session_start(call->session, &call->error) ?: describe(call);
}

static int stop_run(struct call *call) {
    return session_stop(call->session, &call->error) ?: describe(call);
}

static int reset_run(struct call *call) {
    return session_reset(call->session, &call->error) ?: describe(call);
}

static int close_begin(struct call *call) {
    reply_with(call, NULL);
    maintenance_close(&call->service->maintenance, call->session, &call->close_waiter);
    maintenance_schedule(&call->service->maintenance, call->session);
    return STEP_PENDING;
}

static int counts_run(struct call *call) {
    int r = session_read_counts(call->session, call->message.request.counts.per, false,
                                &call->pages, &call->error);

    if (r < 0)
        return r;
    return counts_pages_reply(&call->pages, 0, call->message.request.counts.packed, &call->reply,
                              &call->error);
}

static int counts_begin(struct call *call) {
    const struct counts_request *request = &call->message.request.counts;

    if (!request->page) {
        counts_pages_deinit(&call->pages);
        call->pages.charge.quota = peer_queue_quota(call->peer);

        /* A thread would cost more than the whole of a small read. */
        int r = call->session->queue.jobs ? -EWOULDBLOCK
                                          : session_read_counts(call->session, request->per, true,
                                                                &call->pages, &call->error);

        if (r < 0)
            return r == -EWOULDBLOCK ? STEP_RUN : r;
    }
    return counts_pages_reply(&call->pages, request->page, request->packed, &call->reply,
                              &call->error);
}

static int release_run(struct call *call) {
    struct session *session = call->session;
    int r =
        session->ops->release(session->priv, call->message.request.release.cursor, &call->error);

    return r < 0 ? r : reply_with(call, NULL);
}

static int release_begin(struct call *call) {
    int r = session_check_has_samples(call->session, &call->error);

    if (r < 0)
        return r;
    return session_holds_few_samples(call->session) ? release_run(call) : STEP_RUN;
}

static int host_run(struct call *call) {
    static int (*const answers[METHOD_COUNT])(const struct caller *, const union request *,
                                              struct buffer *, struct error *) = {
        [METHOD_LIST_EVENTS] = host_list_events,
        [METHOD_ENCODE_EVENT] = host_encode_event,
        [METHOD_DESCRIBE_HOST] = host_describe,
    };
    return answers[call->message.method](&call->caller, &call->message.request, &call->reply,
                                         &call->error);
}

static const struct method_handler method_handlers[METHOD_COUNT] = {
    [METHOD_GET_INFO] = {.anonymous = true, .begin = get_info},
    [METHOD_GET_INTERFACE_DESCRIPTION] = {.anonymous = true, .begin = get_description},
    [METHOD_OPEN] = {.begin = open_begin, .run = open_run, .end = open_end},
    [METHOD_START] = {.on_session = true, .uses_data = true, .run = start_run},
    [METHOD_STOP] = {.on_session = true, .run = stop_run},
    [METHOD_RESET] = {.on_session = true, .uses_data = true, .run = reset_run},
    [METHOD_DESCRIBE] = {.on_session = true, .begin = describe},
    [METHOD_CLOSE] = {.on_session = true, .begin = close_begin},
    [METHOD_READ_COUNTS] = {.on_session = true,
                            .uses_data = true,
                            .begin = counts_begin,
                            .run = counts_run},
    [METHOD_READ_SAMPLES] = {.on_session = true,
                             .uses_data = true,
                             .begin = read_samples_begin,
                             .run = read_samples_run,
                             .next = read_samples_next},
    [METHOD_RELEASE] = {.on_session = true,
                        .uses_data = true,
                        .begin = release_begin,
                        .run = release_run},
    [METHOD_WATCH] = {.begin = watch_begin, .next = watch_next},
    [METHOD_LIST_SESSIONS] = {.run = list_sessions_run, .end = list_sessions_end},
    [METHOD_LIST_EVENTS] = {.run = host_run},
    [METHOD_ENCODE_EVENT] = {.run = host_run},
    [METHOD_DESCRIBE_HOST] = {.run = host_run},
    [METHOD_OPEN_SELF] = {.begin = open_self_begin, .run = open_run, .end = open_end},
};

const struct method_handler *method_handler(const struct call *call) {
    return &method_handlers[call->message.method];
}

/* Rights are taken afresh for each reply, so that a reload reaches into streams too. */
static void call_take_rights(struct call *call) {
    const struct peer *peer = call->peer;

    call->caller = peer->grant ? (struct caller){peer->grant, grant_access(peer->grant)}
                               : (struct caller){.access.held = peer_rights(peer)};
}

static int check_identified(const struct peer *peer, struct error *error) {
    int r = peer->notice.error;

    if (r == 0)
        return 0;
    if (r == -ENOMEM || r == -EMFILE || r == -ENFILE)
        return error_set(error, ERROR_OUT_OF_RESOURCES, "Connect again in a moment.",
                         "The daemon lacked the memory or the fds to identify you.");
    return error_set(error, ERROR_PERMISSION_DENIED,
                     "Connect from a process that stays alive, within the daemon's pid namespace. "
                     "A daemon without privileges serves only its own user.",
                     "The daemon cannot tell which process made this connection (%s).",
                     strerror(-r));
}

int method_begin(struct call *call) {
    if (call->message.fault != FAULT_NONE) {
        varlink_encode_fault(&call->reply, call->message.fault, call->message.bad_field);
        return STEP_REPLY;
    }

    const struct method_handler *handler = method_handler(call);
    const char *name = handler->on_session ? call->message.request.session.session : NULL;

    relays_release(call, name);
    if (handler->anonymous)
        return handler->begin(call);

    int r = check_identified(call->peer, &call->error);

    if (r < 0)
        return r;
    /* Another worker forwards only calls on sessions. */
    if (!call->peer->grant && !name && call->message.method != METHOD_WATCH)
        return -EACCES;
    call_take_rights(call);
    call->session = name ? registry_find(&call->service->registry, name) : NULL;
    if (name && !call->session)
        return relay_begin(call);
    r = handler->uses_data ? session_check_reader(call->session, call->peer, &call->error) : 0;
    if (r < 0)
        return r;
    return handler->begin ? handler->begin(call) : STEP_RUN;
}

int method_continue(struct call *call) {
    call_take_rights(call);
    return call->relays.count && method_handler(call)->on_session
               ? relay_next(call)
               : method_handler(call)->next(call);
}
