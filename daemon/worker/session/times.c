#include "daemon/worker/session/times.h"

#include "lib/profile/wall_clock.h"

bool session_times_note_clock(struct session_times *times) {
    struct kperf_clock now = wall_clock_read();

    if (times->clock_count && !wall_clock_stepped(&now, &times->clocks[times->clock_count - 1]))
        return false;
    if (times->clock_count == SESSION_CLOCKS_MAX) {
        memmove(times->clocks, times->clocks + 1, --times->clock_count * sizeof(now));
        times->clocks_lost = true;
    }
    times->clocks[times->clock_count++] = now;
    return true;
}

void session_times_start(struct session_times *times, uint64_t now) {
    if (!times->started_at)
        session_times_reset(times, true, now);
    session_times_note_clock(times);
}

void session_times_reset(struct session_times *times, bool running, uint64_t now) {
    *times = (struct session_times){.started_at = running ? now : 0, .stopped_at = now};
    session_times_note_clock(times);
}

int session_times_describe(const struct session_times *times, bool running, uint64_t now,
                           struct kperf_session_info *info, struct arena *arena) {
    size_t count = times->clock_count;
    const struct kperf_clock *clocks =
        (const void *)arena_copy(arena, times->clocks, count * sizeof(*clocks));
    const struct kperf_clock **list = arena_alloc(arena, count, sizeof(const struct kperf_clock *));

    if (!clocks || !list)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        list[i] = &clocks[i];
    info->clocks = list;
    info->clock_count = count;
    info->start_time = times->started_at ?: times->stopped_at;
    info->end_time = MAX(running ? now : times->stopped_at, info->start_time);
    return 0;
}

void session_times_save(const struct session_times *times, struct buffer *out) {
    buffer_varint(out, times->started_at);
    buffer_varint(out, times->stopped_at);
    buffer_varint(out, times->clocks_lost);
    buffer_varint(out, times->clock_count);
    for (size_t i = 0; i < times->clock_count; i++) {
        buffer_varint(out, times->clocks[i].time);
        buffer_varint(out, times->clocks[i].wall_time);
    }
}

void session_times_restore(struct session_times *times, struct cursor *in) {
    times->started_at = cursor_varint(in);
    times->stopped_at = cursor_varint(in);
    times->clocks_lost = cursor_varint(in);

    uint64_t count = cursor_varint(in);

    in->failed |= count > SESSION_CLOCKS_MAX;
    for (times->clock_count = 0; times->clock_count < count && !in->failed; times->clock_count++) {
        times->clocks[times->clock_count].time = cursor_varint(in);
        times->clocks[times->clock_count].wall_time = cursor_varint(in);
    }
}
