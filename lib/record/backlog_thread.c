#include "lib/record/backlog_thread.h"

#include "lib/base/clock.h"

#include <sys/timerfd.h>

#define TICK_NS (4 * NS_PER_MS)

static void backlog_set_ticking(struct backlog_thread *backlog, bool ticking) {
    if (backlog->ticking == ticking)
        return;

    struct timespec tick = clock_timespec(ticking ? TICK_NS : 0);

    timerfd_settime(backlog->timer, 0, &(struct itimerspec){tick, tick}, NULL);
    backlog->ticking = ticking;
}

static void *backlog_main(void *argument) {
    struct backlog_thread *backlog = argument;

    for (uint64_t ticks; !backlog->stopping;) {
        if (read(backlog->timer, &ticks, sizeof(ticks)) < 0 ||
            pthread_mutex_trylock(&backlog->lock))
            continue;
        if (!backlog->stopping)
            ordered_events_make_room(backlog->ordered);
        pthread_mutex_unlock(&backlog->lock);
    }
    return NULL;
}

int backlog_thread_start(struct backlog_thread *backlog, struct ordered_events *ordered) {
    CLEANUP(closep) int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);

    if (timer < 0)
        return negative_errno();

    CLEANUP(freep) void *record = malloc(RING_RECORD_MAX);

    *backlog = (struct backlog_thread){
        .ordered = ordered, .lock = PTHREAD_MUTEX_INITIALIZER, .timer = timer};

    int r =
        record ? thread_start(&backlog->thread, "kperfd-backlog", backlog_main, backlog) : -ENOMEM;

    if (r < 0)
        return r;
    backlog->record = TAKE_PTR(record);
    timer = -1;
    return 0;
}

void backlog_thread_stop(struct backlog_thread *backlog) {
    if (!backlog->thread.started)
        return;
    backlog->stopping = true;
    timerfd_settime(backlog->timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
    thread_join(&backlog->thread);
    closep(&backlog->timer);
    free(TAKE_PTR(backlog->record));
}

void backlog_thread_lock(struct backlog_thread *backlog) {
    if (backlog->thread.started)
        pthread_mutex_lock(&backlog->lock);
}

void backlog_thread_unlock(struct backlog_thread *backlog) {
    if (!backlog->thread.started)
        return;
    backlog_set_ticking(backlog, true);
    pthread_mutex_unlock(&backlog->lock);
}

void backlog_thread_idle(struct backlog_thread *backlog) {
    backlog_set_ticking(backlog, false);
}
