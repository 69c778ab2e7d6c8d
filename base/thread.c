#include "base/thread.h"

#include <signal.h>
#include <stdatomic.h>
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

/* Mapping a stack and faulting it in is most of what a short-lived thread costs. */
static _Atomic(void *) spare_stack;

static void *stack_take(void) {
    void *stack = atomic_exchange(&spare_stack, NULL);

    if (stack)
        return stack;
    stack = mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return NULL;
    if (mprotect(stack, GUARD_BYTES, PROT_NONE) == 0)
        return stack;
    munmap(stack, MAPPED_BYTES);
    return NULL;
}

static void stack_give_back(void *stack) {
    void *older = atomic_exchange(&spare_stack, stack);

    if (older)
        munmap(older, MAPPED_BYTES);
}

static int thread_create(struct thread *thread, uint8_t *stack, struct launch launch) {
    struct launch *handed = (struct launch *)(stack + MAPPED_BYTES) - 1;
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t before;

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
    void *stack = stack_take();

    if (!stack)
        return -ENOMEM;

    int r = thread_create(thread, stack, (struct launch){name, run, context});

    if (r < 0) {
        stack_give_back(stack);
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
    stack_give_back(thread->stack);
    *thread = (struct thread){0};
}
