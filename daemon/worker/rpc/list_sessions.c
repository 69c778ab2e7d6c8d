#include "daemon/worker/rpc/list_sessions.h"

#include "daemon/worker/rpc/forward.h"
#include "lib/base/clock.h"

#include <poll.h>

/* A description is at most a quarter of a reply, so a page that stops here always fits. */
#define PAGE_BYTES (PROTO_REPLY_MAX / 2)
#define DESCRIPTION_BYTES_MAX (PROTO_REPLY_MAX / 4)
/* How long one page waits for each other worker in all. After four times that it asks no new one.
 */
#define WORKER_BUDGET_NS (2 * NS_PER_S)
#define WORKERS_PER_PAGE 64

struct listed_session {
    uint64_t serial;
    const struct kperf_session_info *info;
    size_t size;
    struct listed_session *next;
};

struct other_worker {
    uint64_t number;
    struct forward forward;
    uint64_t waited_ns;
};

struct foreign_page {
    struct call *call;
    struct decoder *decoder;
    struct other_worker workers[WORKERS_PER_PAGE];
    size_t worker_count;
    uint64_t waited_ns;
};

static void foreign_page_deinit(struct foreign_page *page) {
    while (page->worker_count)
        forward_deinit(&page->workers[--page->worker_count].forward);
    decoder_free(page->decoder);
}

static size_t encoded_size(const struct kperf_session_info *info) {
    CLEANUP(buffer_deinit) struct buffer scratch = {0};

    varlink_encode_reply(&scratch, METHOD_DESCRIBE, &(struct session_reply){info}, false);
    return scratch.failed ? DESCRIPTION_BYTES_MAX : scratch.size;
}

/* The broker knows that it exists and whose it is, and so it is never silently left out. */
static const struct kperf_session_info *describe_unavailable(const struct control_reply *found,
                                                             struct arena *arena) {
    static const struct kperf_warning silent = {
        "unavailable", "The worker that has this session did not describe it, so only its id and "
                       "its owner are known. Try again."};
    static const struct kperf_warning unrestored = {
        "unavailable", "This session could not be restored, so only its id and its owner are "
                       "known. Close it, or leave it for the next start of the daemon."};
    static const struct kperf_warning *const warnings[] = {&silent, &unrestored};
    struct kperf_session_info *info = arena_alloc(arena, 1, sizeof(*info));

    if (!info)
        return NULL;
    *info = (struct kperf_session_info){
        .id = arena_printf(arena, "%08x", found->id),
        .uid = found->uid,
        .target = "(unavailable)",
        .per = KPERF_PER_SYSTEM,
        .warnings = &warnings[!found->amount],
        .warning_count = 1,
    };
    return info->id ? info : NULL;
}

static int ask_worker(struct foreign_page *page, struct other_worker *worker, uint32_t id,
                      struct forward_reply *reply) {
    struct forward *forward = &worker->forward;
    struct error error = {0};
    int r = forward->fd < 0 ? forward_connect(forward, page->call->peer, id) : 0;

    if (r < 0)
        return r;
    forward_set_id(forward, id);
    r = forward->busy ? -ETIME
                      : forward_send(forward, METHOD_DESCRIBE,
                                     &(struct session_request){forward->id_text}, false);
    while (r == 0 && worker->waited_ns < WORKER_BUDGET_NS) {
        uint64_t began = clock_now_ns();

        poll(&(struct pollfd){forward->fd, POLLIN, 0}, 1,
             (int)((WORKER_BUDGET_NS - worker->waited_ns) / NS_PER_MS) + 1);
        r = forward_receive(forward, page->decoder, &page->call->arena, reply, NULL, &error);
        worker->waited_ns += clock_now_ns() - began;
        page->waited_ns += clock_now_ns() - began;
    }
    return error.kind == ERROR_NO_SUCH_SESSION ? -ENOENT : r ?: -ETIME;
}

/* NULL if the page has asked as many workers as it may. */
static struct other_worker *find_worker(struct foreign_page *page, uint64_t number) {
    for (size_t i = 0; i < page->worker_count; i++)
        if (page->workers[i].number == number)
            return &page->workers[i];
    if (page->worker_count == WORKERS_PER_PAGE || page->waited_ns > 4 * WORKER_BUDGET_NS)
        return NULL;
    page->workers[page->worker_count] = (struct other_worker){number, .forward = FORWARD_NONE};
    return &page->workers[page->worker_count++];
}

/* 0 for a session that is just being opened or closed. */
static int describe_foreign(struct foreign_page *page, struct other_worker *worker,
                            const struct control_reply *found, struct listed_session *listed) {
    struct forward_reply reply;
    int r = found->amount ? ask_worker(page, worker, found->id, &reply) : -ENODATA;

    if (r == -ENOENT)
        return 0;
    listed->serial = found->serial;
    listed->info = r > 0 && encoded_size(reply.session.session) < DESCRIPTION_BYTES_MAX
                       ? reply.session.session
                       : describe_unavailable(found, &page->call->arena);
    if (!listed->info)
        return -ENOMEM;
    listed->size = encoded_size(listed->info);
    return 1;
}

/* A page is the serial number to go on from, so sessions may come and go between pages. */
int list_sessions_run(struct call *call) {
    CLEANUP(foreign_page_deinit) struct foreign_page page = {.call = call};
    struct listed_session **link = &call->listing.foreign;
    uint64_t from = call->message.request.sessions.page;
    size_t size = 0;
    int r = decoder_new(&page.decoder);

    call->listing = (struct session_listing){0};
    while (r >= 0) {
        CLEANUP(broker_answer_deinit) struct broker_answer answer = BROKER_ANSWER_NONE;

        r = broker_call((struct control_request){REQUEST_NEXT_FOREIGN, .amount = from},
                        BROKER_TIMEOUT_MS, &answer);
        if (r < 0)
            return r == -ENOENT ? 0 : broker_explain(&call->error, r, "list the sessions");

        bool has_room = size <= PAGE_BYTES && call->arena.bytes <= 16 * PAGE_BYTES;
        struct other_worker *worker = has_room ? find_worker(&page, answer.reply.amount) : NULL;
        struct listed_session *listed = arena_alloc(&call->arena, 1, sizeof(*listed));

        if (!worker) {
            call->listing.next = answer.reply.serial;
            return 0;
        }
        from = answer.reply.serial + 1;
        r = listed ? describe_foreign(&page, worker, &answer.reply, listed) : -ENOMEM;
        if (r > 0) {
            size += listed->size;
            listed->next = NULL;
            *link = listed;
            link = &listed->next;
        }
    }
    return r;
}

static int describe_own(struct call *call, struct session *session, struct listed_session *listed) {
    struct kperf_session_info *info = arena_alloc(&call->arena, 1, sizeof(*info));
    int r = info ? session_describe(session, info, &call->arena) : -ENOMEM;

    if (r == 0)
        *listed = (struct listed_session){session->serial, info, encoded_size(info), NULL};
    return r;
}

static int merge_and_reply(struct call *call) {
    const struct registry *registry = &call->service->registry;
    CLEANUP(array_cleanup) ARRAY(const struct kperf_session_info *) infos = {0};
    const struct listed_session *foreign = call->listing.foreign;
    uint64_t next = call->listing.next;
    size_t size = 0;

    for (size_t i = 0;;) {
        struct session *own = i < registry->sessions.count ? registry->sessions.items[i] : NULL;
        struct listed_session listed = {0};

        if (!own && !foreign)
            break;
        if (foreign && (!own || foreign->serial < own->serial)) {
            listed = *foreign;
            foreign = foreign->next;
        } else {
            i++;
            if (!own->listed || own->serial < call->message.request.sessions.page)
                continue;

            int r = describe_own(call, own, &listed);

            if (r < 0)
                return r;
        }
        if (next && listed.serial >= next)
            break;
        if (size > PAGE_BYTES) {
            next = listed.serial;
            break;
        }
        if (array_push(&infos, listed.info) < 0)
            return -ENOMEM;
        size += listed.size;
    }
    varlink_encode_reply(&call->reply, METHOD_LIST_SESSIONS,
                         &(struct sessions_reply){infos.items, infos.count, next}, false);
    return 0;
}

void list_sessions_end(struct call *call) {
    if (call->result >= 0)
        call->result = merge_and_reply(call);
}
