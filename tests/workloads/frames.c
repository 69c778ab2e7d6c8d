/*
 * frames MS SHAPE...: spends that much CPU time in each shape of stack. It is built without frame
 * pointers, so only the unwind tables lead back to main.
 */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define FRAME __attribute__((noinline, used)) static
/* Keeps a call from becoming a jump, and a variable from being optimised away. */
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

static clock_t end;

FRAME void leaf(int rounds) {
    for (int i = 0; i < rounds; i++)
        KEEP(i);
}

FRAME void recurse(int depth, int rounds) {
    char *room = alloca(16 + 16 * (size_t)(depth % 4));

    if (depth)
        recurse(depth - 1, rounds);
    else
        leaf(rounds);
    KEEP(room);
}

FRAME void calls(void) {
    for (int i = 0; i < 2000; i++)
        recurse(i % 16, 20);
    KEEP(0);
}

FRAME void deep(void) {
    recurse(100, 1000000);
    KEEP(0);
}

FRAME int compare(const void *a, const void *b) {
    return strcmp(a, b);
}

FRAME void library(void) {
    static char words[2000][4];

    for (size_t i = 0; i < 2000; i++)
        words[i][0] = (char)(i * 7919 % 127);
    qsort(words, 2000, sizeof(*words), compare);
    KEEP(0);
}

FRAME void vdso(void) {
    struct timespec now;

    for (int i = 0; i < 20000; i++)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

FRAME void handler(int number) {
    leaf(500000);
    KEEP(number);
}

FRAME void signals(void) {
    signal(SIGUSR1, handler);
    KEEP(raise(SIGUSR1));
}

FRAME void *thread_main(void *unused) {
    while (clock() < end)
        calls();
    return unused;
}

FRAME void thread(void) {
    pthread_t id;

    if (pthread_create(&id, NULL, thread_main, NULL) == 0)
        pthread_join(id, NULL);
}

static void (*chosen[16])(void);
static size_t chosen_count;
static clock_t duration;

/* Runs before main, so that a sample under main is in a shape or in clock, and nowhere else. */
__attribute__((constructor)) static void prepare(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } shapes[] = {{"calls", calls}, {"deep", deep},       {"library", library},
                  {"vdso", vdso},   {"signals", signals}, {"thread", thread}};

    if (argc < 2 || (size_t)argc - 2 > sizeof(chosen) / sizeof(*chosen))
        exit(2);
    duration = strtol(argv[1], NULL, 10) * (CLOCKS_PER_SEC / 1000);
    for (int i = 2; i < argc; i++) {
        size_t shape = 0;

        while (strcmp(shapes[shape].name, argv[i]) != 0)
            if (++shape == sizeof(shapes) / sizeof(*shapes))
                exit(2);
        chosen[chosen_count++] = shapes[shape].run;
    }
    end = clock(); /* the first call goes through the dynamic linker */
}

int main(void) {
    for (size_t i = 0; i < chosen_count; i++) {
        end = clock() + duration;
        while (clock() < end)
            chosen[i]();
    }
    return 0;
}
