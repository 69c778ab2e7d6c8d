/* A session as clients are told of it. */
#include "daemon/worker/session/session.h"
#include "lib/base/clock.h"

#define TARGET_ITEMS_SHOWN 8

int event_describe(const struct event *event, struct kperf_event_info *info, struct arena *arena) {
    *info = (struct kperf_event_info){
        .name = arena_strdup(arena, event->name),
        .unit = event_is_clock(event) ? "ns" : event->unit,
        .scale = event->scale,
        .supported = true,
        .narrowed = event->narrowed,
        .group = event->group,
        .type = event->parts[0].attr.type,
        .config = event->parts[0].attr.config,
    };
    return info->name ? 0 : -ENOMEM;
}

struct kperf_event_info *events_describe(const struct event_list *events,
                                         struct kperf_session_info *info, struct arena *arena) {
    const struct kperf_event_info **list = arena_alloc(arena, events->events.count, sizeof(void *));
    struct kperf_event_info *infos = arena_alloc(arena, events->events.count, sizeof(*infos));

    if (!list || !infos)
        return NULL;
    for (size_t i = 0; i < events->events.count; i++) {
        if (event_describe(&events->events.items[i], &infos[i], arena) < 0)
            return NULL;
        list[i] = &infos[i];
    }
    info->events = list;
    info->event_count = events->events.count;
    return infos;
}

int session_warnings(struct session *session, const struct kperf_warning *const **out,
                     size_t *count, struct arena *arena) {
    struct warnings *warnings = &session->ctx.warnings;
    LOCK_SCOPE(&warnings->lock);
    const struct kperf_warning **list =
        arena_alloc(arena, warnings->list.count, sizeof(const struct kperf_warning *));

    for (size_t i = 0; list && i < warnings->list.count; i++) {
        struct kperf_warning *warning = arena_alloc(arena, 1, sizeof(*warning));

        if (!warning || !(warning->code = arena_strdup(arena, warnings->list.items[i].code)) ||
            !(warning->message = arena_strdup(arena, warnings->list.items[i].message)))
            return -ENOMEM;
        list[i] = warning;
    }
    *out = list;
    *count = warnings->list.count;
    return list ? 0 : -ENOMEM;
}

static int describe_times(struct session *session, struct kperf_session_info *info,
                          struct arena *arena) {
    session_note_clock(session);

    LOCK_SCOPE(&session->lock);

    return session_times_describe(&session->times, session->state == KPERF_STATE_RUNNING,
                                  clock_now_ns(), info, arena);
}

int session_describe(struct session *session, struct kperf_session_info *info,
                     struct arena *arena) {
    uint64_t expiry = session_expiry(session);
    uint64_t now = clock_now_ns();

    *info = (struct kperf_session_info){
        .id = session->id_text,
        .name = session->name,
        .uid = session->grant->creds.uid,
        .kind = session->kind,
        .state = session_state(session),
        .detached = session->detached,
        .target = session->target_text,
        .per = session->ctx.per,
        .elapsed_ns = session_elapsed_ns(session),
        .expires_in_ns = expiry == UINT64_MAX ? 0 : MAX(expiry, now + 1) - now,
    };
    int r =
        describe_times(session, info, arena) ?: session->ops->describe(session->priv, info, arena);

    if (r < 0)
        return r;
    return session_warnings(session, &info->warnings, &info->warning_count, arena);
}

static void describe_list(struct buffer *out, const char *noun, size_t count,
                          const int32_t *numbers, const char *const *names) {
    if (!count)
        return;
    buffer_printf(out, "%s%s%s ", out->size ? ", " : "", noun, count > 1 ? "s" : "");
    for (size_t i = 0; i < MIN(count, TARGET_ITEMS_SHOWN); i++) {
        if (numbers)
            buffer_printf(out, "%s%d", i ? "," : "", numbers[i]);
        else if (names)
            buffer_printf(out, "%s%.200s", i ? "," : "", names[i]);
    }
    if (count > TARGET_ITEMS_SHOWN)
        buffer_printf(out, " and %zu more", count - TARGET_ITEMS_SHOWN);
}

void request_describe_target(const struct open_request *request, struct buffer *out) {
    describe_list(out, "pid", request->pids.count, request->pids.items, NULL);
    describe_list(out, "tid", request->tids.count, request->tids.items, NULL);
    describe_list(out, "cgroup", request->cgroups.count, NULL, request->cgroups.items);
    describe_list(out, "unit", request->units.count, NULL, request->units.items);
    if (request->cpus)
        buffer_printf(out, "%sCPU%s %.200s", out->size ? " on " : "",
                      strpbrk(request->cpus, ",-") ? "s" : "", request->cpus);
    if (!out->size)
        buffer_text(out, request->all_cpus ? "all CPUs" : "nothing");
}
