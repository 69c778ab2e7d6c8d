#include "lib/perf/crew.h"

#include "lib/base/thread.h"

struct crew {
    pthread_mutex_t lock;
    pthread_cond_t posted, completed;
    void (*job)(void *context, size_t index);
    void *context;
    size_t count, begun, done;
    bool disbanded;
    struct thread helpers[CREW_MAX];
};

/* Entered and left with the lock held. */
static void crew_work(struct crew *crew) {
    while (crew->begun < crew->count) {
        size_t index = crew->begun++;

        pthread_mutex_unlock(&crew->lock);
        crew->job(crew->context, index);
        pthread_mutex_lock(&crew->lock);
        if (++crew->done == crew->count)
            pthread_cond_signal(&crew->completed);
    }
}

static void *helper_main(void *argument) {
    struct crew *crew = argument;
    LOCK_SCOPE(&crew->lock);

    for (crew_work(crew); !crew->disbanded; crew_work(crew))
        pthread_cond_wait(&crew->posted, &crew->lock);
    return NULL;
}

int crew_new(size_t helpers, struct crew **crew) {
    struct crew *made = malloc(sizeof(*made));

    if (!made)
        return -ENOMEM;
    *made = (struct crew){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .posted = PTHREAD_COND_INITIALIZER,
        .completed = PTHREAD_COND_INITIALIZER,
    };
    for (size_t i = 0; i < MIN(helpers, CREW_MAX); i++) {
        int r = thread_start(&made->helpers[i], "kperfd-scan", helper_main, made);

        if (r < 0) {
            crew_free(made);
            return r;
        }
    }
    *crew = made;
    return 0;
}

void crew_free(struct crew *crew) {
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->disbanded = true;
    pthread_cond_broadcast(&crew->posted);
    pthread_mutex_unlock(&crew->lock);
    for (size_t i = 0; i < CREW_MAX; i++)
        thread_join(&crew->helpers[i]);
    free(crew);
}

void crew_run(struct crew *crew, void (*job)(void *context, size_t index), void *context,
              size_t count) {
    if (!crew) {
        for (size_t i = 0; i < count; i++)
            job(context, i);
        return;
    }

    LOCK_SCOPE(&crew->lock);

    crew->job = job;
    crew->context = context;
    crew->count = count;
    crew->begun = crew->done = 0;
    pthread_cond_broadcast(&crew->posted);
    crew_work(crew);
    while (crew->done < count)
        pthread_cond_wait(&crew->completed, &crew->lock);
}
