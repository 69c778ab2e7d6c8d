/*
 * known [--wait] [--threads N] [STEP N]...
 *
 * Work whose right answer is known. The main thread takes the steps, or else each of N threads
 * that are started for it:
 *
 *   pages N     touches N fresh pages
 *   getppid N   makes N getppid calls
 *   clocks N    reads the monotonic clock N times, through the vDSO
 *   writes N    writes N times to one 8-byte variable
 *   spin MS     uses MS of CPU time: 75% in heavy_caller > heavy, 25% in light_caller > light
 *   sleep MS    sleeps in nap
 *   pause 0     prints "done" and waits for a line
 *
 * With --wait it prints "ready ADDRESS" (the variable's) and waits for a line before the steps,
 * then prints "done" and waits for another.
 */
#include <err.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if defined(__clang__)
#define OWN_FRAME __attribute__((noinline))
#else
#define OWN_FRAME __attribute__((noipa))
#endif

#define NS_PER_MS INT64_C(1000000)
#define SPIN_ROUND_MS 100

static volatile uint64_t watched;

static int64_t cpu_time_ns(void) {
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

/* Reading this clock is a system call, so it is read seldom. */
static inline __attribute__((always_inline)) void burn_until(int64_t end) {
    while (cpu_time_ns() < end)
        for (int i = 0; i < 300000; i++)
            __asm__ volatile("");
}

static OWN_FRAME void heavy(int64_t end) {
    burn_until(end);
}

static OWN_FRAME void light(int64_t end) {
    burn_until(end);
}

static OWN_FRAME void heavy_caller(int64_t end) {
    heavy(end);
}

static OWN_FRAME void light_caller(int64_t end) {
    light(end);
}

static OWN_FRAME void spin(long ms) {
    long rounds = ms / SPIN_ROUND_MS + 1;
    int64_t quarter = ms * NS_PER_MS / rounds / 4;
    int64_t start = cpu_time_ns();

    for (long round = 0; round < rounds; round++) {
        heavy_caller(start + (4 * round + 3) * quarter);
        light_caller(start + (4 * round + 4) * quarter);
    }
}

static OWN_FRAME void touch_pages(long count) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t size = (size_t)count * page;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    madvise(memory, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += page)
        *(volatile char *)(memory + at) = 1;
    munmap(memory, size);
}

static OWN_FRAME void call_getppid(long count) {
    for (long i = 0; i < count; i++)
        syscall(SYS_getppid);
}

static OWN_FRAME void read_clock(long count) {
    struct timespec now;

    for (long i = 0; i < count; i++)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

static OWN_FRAME void write_watched(long count) {
    for (long i = 0; i < count; i++)
        watched = (uint64_t)i;
}

static OWN_FRAME void nap(long ms) {
    struct timespec left = {ms / 1000, ms % 1000 * NS_PER_MS};

    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

static void say_and_wait(const char *line) {
    char byte;

    if (write(STDOUT_FILENO, line, strlen(line)) < 0)
        err(EXIT_FAILURE, "write");
    while (read(STDIN_FILENO, &byte, 1) == 1 && byte != '\n')
        continue;
}

static void pause_between(long unused) {
    (void)unused;
    say_and_wait("done\n");
}

static const struct step {
    const char *name;
    void (*run)(long);
} steps[] = {
    {"pages", touch_pages},   {"getppid", call_getppid},
    {"clocks", read_clock},   {"writes", write_watched},
    {"spin", spin},           {"sleep", nap},
    {"pause", pause_between}, {0},
};

static OWN_FRAME void *take_steps(void *arguments) {
    for (char **argument = arguments; *argument; argument += 2) {
        const struct step *step = steps;

        while (step->name && strcmp(step->name, argument[0]) != 0)
            step++;
        if (!step->name || !argument[1])
            errx(EXIT_FAILURE, "'%s' is not a step and a number", argument[0]);
        step->run(strtol(argument[1], NULL, 10));
    }
    return NULL;
}

static void take_steps_in_threads(char **arguments, size_t count) {
    pthread_t *threads = calloc(count, sizeof(*threads));

    for (size_t i = 0; i < count; i++)
        if (!threads || pthread_create(&threads[i], NULL, take_steps, arguments))
            errx(EXIT_FAILURE, "could not start thread %zu", i);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    free(threads);
}

int main(int argc, char **argv) {
    bool wait = false;
    size_t threads = 0;
    int at = 1;
    char ready[64];

    for (; at < argc; at++) {
        if (!strcmp(argv[at], "--wait"))
            wait = true;
        else if (!strcmp(argv[at], "--threads") && at + 1 < argc)
            threads = strtoul(argv[++at], NULL, 10);
        else
            break;
    }
    snprintf(ready, sizeof(ready), "ready %p\n", (void *)&watched);
    if (wait)
        say_and_wait(ready);
    if (threads)
        take_steps_in_threads(argv + at, threads);
    else
        take_steps(argv + at);
    if (wait)
        say_and_wait("done\n");
    return EXIT_SUCCESS;
}
