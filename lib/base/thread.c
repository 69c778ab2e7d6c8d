#include "lib/base/thread.h"

#include <signal.h>
#include <sys/prctl.h>

/* Sanitizers keep their own state on a thread's stack. */
#define STACK_BYTES (512 * KIB + (SANITIZED ? 4 * MIB : 0))

static void *thread_main(void *argument) {
    const struct thread *thread = argument;

    prctl(PR_SET_NAME, thread->name);
    return thread->run(thread->context);
}

int thread_start(struct thread *thread, const char *name, void *(*run)(void *), void *context) {
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t before;

    *thread = (struct thread){.name = name, .run = run, .context = context};
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int r = pthread_create(&thread->id, &attributes, thread_main, thread);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    thread->started = r == 0;
    return -r;
}

void thread_join(struct thread *thread) {
    if (thread->started)
        pthread_join(thread->id, NULL);
    thread->started = false;
}
