/*
 * churn
 *
 * Starts and ends threads and child processes without pause, from threads that are themselves
 * short-lived. Prints "ready ADDRESS". For each line of input, every task that is alive writes to
 * that address for a while, and then the number of writes is printed.
 */
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHAINS 3
#define NAP_US 2000

static struct shared {
    volatile uint64_t watched __attribute__((aligned(64)));
    _Atomic bool writing __attribute__((aligned(64)));
    _Atomic long in_flight, writes;
    _Atomic unsigned tasks_started;
} * shared;

static void write_if_asked(void) {
    shared->in_flight++;
    if (shared->writing) {
        shared->watched = 1;
        shared->writes++;
    }
    shared->in_flight--;
}

/* Most live for an instant, and some for long enough to start in an attach and write after it. */
static void *live(void *unused) {
    for (unsigned naps = shared->tasks_started++ % 16 ? 0 : 150; write_if_asked(), naps; naps--)
        usleep(NAP_US);
    return NULL;
}

static void start(void *(*run)(void *)) {
    pthread_t thread;

    if (pthread_create(&thread, NULL, run, NULL) || pthread_detach(thread))
        errx(EXIT_FAILURE, "could not start a thread");
}

static void *pass_on(void *unused) {
    usleep(NAP_US);
    start(pass_on);
    return live(NULL);
}

static void *spawn_threads(void *unused) {
    for (;; usleep(500))
        start(live);
    return NULL;
}

static void *spawn_processes(void *unused) {
    for (;; usleep(5 * NAP_US)) {
        if (fork() == 0)
            _exit(live(NULL) != NULL);
        while (waitpid(-1, NULL, WNOHANG) > 0)
            continue;
    }
    return NULL;
}

int main(void) {
    char line[16];

    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    for (int i = 0; i < CHAINS; i++)
        start(pass_on);
    start(spawn_threads);
    start(spawn_processes);
    dprintf(STDOUT_FILENO, "ready %p\n", (void *)&shared->watched);
    while (fgets(line, sizeof(line), stdin)) {
        shared->writes = 0;
        shared->writing = true;
        usleep(4 * NAP_US);
        shared->writing = false;
        while (shared->in_flight)
            usleep(100);
        dprintf(STDOUT_FILENO, "%ld\n", shared->writes);
    }
    return EXIT_SUCCESS;
}
