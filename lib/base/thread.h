/* A thread with all signals blocked and a small stack. All zeros is a thread never started. */
#pragma once

#include "lib/base/macro.h"

#include <pthread.h>

struct thread {
    pthread_t id;
    const char *name;
    void *(*run)(void *);
    void *context;
    bool started;
};

/* `name` has at most 15 characters. `thread` must stay in place until it is joined. */
MUST_CHECK int thread_start(struct thread *thread, const char *name, void *(*run)(void *),
                            void *context);
/* Does nothing if the thread is not started. */
void thread_join(struct thread *thread);

static inline void mutex_unlockp(pthread_mutex_t **mutex) {
    pthread_mutex_unlock(*mutex);
}

/* Holds a mutex until the end of the enclosing block. */
#define LOCK_SCOPE(mutex)  \
    CLEANUP(mutex_unlockp) \
    __attribute__((unused)) pthread_mutex_t *held_ = (pthread_mutex_lock(mutex), (mutex))
