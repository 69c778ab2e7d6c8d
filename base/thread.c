#include "base/thread.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define GUARD_BYTES (64 * KIB)
/* Sanitizers keep their own state on a thread's stack. */
#define MAPPED_BYTES (GUARD_BYTES + THREAD_STACK_BYTES + (SANITIZED ? 4 * MIB : 0))

/* Handed to the new thread in the bytes just above its stack. */
struct launch {
    const char *name;
    void *(*run)(void *);
    void *context;
};

static void *thread_main(void *argument) {
    struct launch launch = *(struct launch *)argument;

    prctl(PR_SET_NAME, launch.name);
    return launch.run(launch.context);
}

static int thread_create(struct thread *thread, uint8_t *stack, struct launch launch) {
    struct launch *handed = (struct launch *)(stack + MAPPED_BYTES) - 1;
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t before;

    if (mprotect(stack, GUARD_BYTES, PROT_NONE) < 0)
        return negative_errno();
    *handed = launch;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    int r =
        pthread_attr_setstack(&attributes, stack + GUARD_BYTES, MAPPED_BYTES - GUARD_BYTES - 64);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (r == 0)
        r = pthread_create(&thread->id, &attributes, thread_main, handed);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return -r;
}

int thread_start(struct thread *thread, const char *name, void *(*run)(void *), void *context) {
    void *stack = mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

    if (stack == MAP_FAILED)
        return negative_errno();

    int r = thread_create(thread, stack, (struct launch){name, run, context});

    if (r < 0) {
        munmap(stack, MAPPED_BYTES);
        return r;
    }
    thread->stack = stack;
    thread->started = true;
    return 0;
}

void thread_join(struct thread *thread) {
    if (!thread->started)
        return;
    pthread_join(thread->id, NULL);
    munmap(thread->stack, MAPPED_BYTES);
    *thread = (struct thread){0};
}
