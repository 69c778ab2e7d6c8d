/* The calls that give the caller something to free with kperf_result_free. */
#include "client/libkperf-client/internal.h"
#include "lib/base/array.h"
#include "lib/profile/wall_clock.h"
#include "proto/interface.h"

/* More than any host has: a daemon that pages on for ever must not take all memory. */
#define RESULT_BYTES_MAX (2 * GIB)

/* What the library hands out for kperf_result_free: a struct, and an arena behind it. */
struct client_result {
    struct arena arena;
    union {
        struct session_reply session;
        struct kperf_session_info info;
        struct kperf_session_list list;
        struct counts_reply counts;
        struct sessions_reply sessions;
        struct events_reply events;
        struct kperf_encodings encodings;
        struct kperf_host host;
    } as;
};

static void result_free(struct client_result *result) {
    arena_deinit(&result->arena);
    free(result);
}

DEFINE_CLEANUP(struct client_result, result_free)

void kperf_result_free(const void *result) {
    if (result)
        result_free(CONTAINER_OF(result, struct client_result, as));
}

static int fetch_into(struct kperf *client, enum method method, const void *request,
                      struct client_result *result) {
    if (!result)
        return client_fail_errno(client, -ENOMEM);
    return client_call(
        client, request,
        &(struct call_reply){.method = method, .arena = &result->arena, .result = &result->as});
}

/*
 * Fetches every page, and leaves one list of them all. The list is the reply's first field. `page`
 * is a member of `request`, and `next_offset` is where the reply has its `next`.
 */
static int fetch_pages(struct kperf *client, enum method method, const void *request,
                       uint64_t *page, size_t next_offset, struct client_result *result) {
    CLEANUP(array_cleanup) ARRAY(const void *) all = {0};
    const struct schema_field *list = &method_table[method].reply->fields[0];

    do {
        int r = fetch_into(client, method, request, result);

        if (r < 0)
            return r;

        const void *const *items = field_pointer(list, &result->as);
        uint64_t next = *(const uint64_t *)((const char *)&result->as + next_offset);

        if (result->arena.bytes > RESULT_BYTES_MAX)
            return client_fail_errno(client, -ENOMEM);
        if (next == *page)
            return next ? client_fail_errno(client, -EBADMSG) : 0;
        for (size_t i = 0; i < field_count(list, &result->as); i++)
            if (array_push(&all, items[i]) < 0)
                return client_fail_errno(client, -ENOMEM);
        *page = next;
    } while (*page);

    void *items = field_make_list(list, &result->as, all.count, &result->arena);

    if (!items)
        return client_fail_errno(client, -ENOMEM);
    if (all.count)
        memcpy(items, all.items, all.count * sizeof(void *));
    return 0;
}

/* Another user's worker may have written it, and callers rely on both. `last` may be NULL. */
static bool description_fits(const struct kperf_session_info *info,
                             const struct kperf_session_info *last) {
    if (info->kind != KPERF_KIND_COUNTING && !info->summary)
        return false;
    return !last || (info->kind == last->kind && info->event_count == last->event_count);
}

/* Release 0.1 gives no times. These are right for a session that has run without a pause. */
static int estimate_times(struct kperf_session_info *info, struct arena *arena) {
    struct kperf_clock now = wall_clock_read();
    const void *clock = arena_copy(arena, &now, sizeof(now));

    info->clocks = clock ? (const void *)arena_copy(arena, &clock, sizeof(clock)) : NULL;
    info->clock_count = 1;
    info->start_time = now.time - MIN(info->elapsed_ns, now.time);
    info->end_time = now.time;
    return info->clocks ? 0 : -ENOMEM;
}

int fetch_session(struct kperf *client, enum method method, const void *request,
                  const struct kperf_session_info **info) {
    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    int r = fetch_into(client, method, request, result);

    if (r < 0)
        return r;
    result->as.info = *result->as.session.session;
    if (!description_fits(&result->as.info, *info))
        return client_fail_errno(client, -EBADMSG);
    if (!result->as.info.clock_count && estimate_times(&result->as.info, &result->arena) < 0)
        return client_fail_errno(client, -ENOMEM);
    *info = &TAKE_PTR(result)->as.info;
    return 0;
}

int kperf_session_counts(struct kperf_session *session, enum kperf_per per,
                         const struct kperf_counts **counts) {
    struct kperf *client = session->client;
    struct counts_request request = {.session = session->info->id, .per = per, .packed = true};

    if ((unsigned)per > KPERF_PER_CGROUP)
        return client_fail(client, FAILURE_ARGUMENT, -EINVAL, "%d is no kperf_per.", (int)per);

    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    int r = fetch_pages(client, METHOD_READ_COUNTS, &request, &request.page,
                        offsetof(struct counts_reply, next), result);

    if (r < 0)
        return r;
    for (size_t i = 0; i < result->as.counts.counts.count; i++)
        if (result->as.counts.counts.counts[i]->event_index >= session->info->event_count)
            return client_fail_errno(client, -EBADMSG);
    *counts = &TAKE_PTR(result)->as.counts.counts;
    return 0;
}

int kperf_list_sessions(struct kperf *client, const struct kperf_session_list **list) {
    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    struct sessions_request request = {0};
    int r = fetch_pages(client, METHOD_LIST_SESSIONS, &request, &request.page,
                        offsetof(struct sessions_reply, next), result);

    if (r < 0)
        return r;

    struct kperf_session_list whole = {result->as.sessions.sessions, result->as.sessions.count};
    result->as.list = whole;
    *list = &TAKE_PTR(result)->as.list;
    return 0;
}

int kperf_list_events(struct kperf *client, const char *pattern,
                      const struct kperf_catalog **catalog) {
    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    struct events_request request = {.pattern = pattern};
    int r = fetch_pages(client, METHOD_LIST_EVENTS, &request, &request.page,
                        offsetof(struct events_reply, next), result);

    if (r < 0)
        return r;
    *catalog = &TAKE_PTR(result)->as.events.catalog;
    return 0;
}

int kperf_encode_event(struct kperf *client, const char *event,
                       const struct kperf_encodings **encodings) {
    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    int r = fetch_into(client, METHOD_ENCODE_EVENT, &(struct encode_request){event}, result);

    if (r < 0)
        return r;
    *encodings = &TAKE_PTR(result)->as.encodings;
    return 0;
}

int kperf_describe_host(struct kperf *client, bool diagnose, const struct kperf_host **host) {
    CLEANUP(result_freep) struct client_result *result = calloc(1, sizeof(*result));
    int r = fetch_into(client, METHOD_DESCRIBE_HOST, &(struct host_request){diagnose}, result);

    if (r < 0)
        return r;
    *host = &TAKE_PTR(result)->as.host;
    return 0;
}
