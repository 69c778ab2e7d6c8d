/*
 * puppet
 *
 * Prints "ready ADDRESS", then obeys lines of input and answers each with a line:
 *
 *   write N       writes N times to the address
 *   thread N      starts a thread that writes N times and exits; answers with its id
 *   stay N        the same, but the thread stays, and writes again at each "all"
 *   child N       the same with a child process
 *   orphan N      the same with a grandchild, whose parent then exits
 *   all 0         has each that stays write its N times
 *   undumpable 0
 *   behead 0      ends the main thread, and goes on obeying in another
 *   exec PATH     becomes another puppet
 *   leave 0       exits, leaving a child that goes on obeying
 */
#include <err.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define HELPERS_MAX 4096

struct helper {
    sem_t go, done;
    long writes;
    bool stays;
    pid_t id;
};

static volatile uint64_t watched;
static struct helper *helpers;
static size_t helper_count;

static void write_watched(long count) {
    for (long i = 0; i < count; i++)
        watched = (uint64_t)i;
}

static void *help(void *argument) {
    struct helper *helper = argument;

    helper->id = gettid();
    do {
        write_watched(helper->writes);
        sem_post(&helper->done);
    } while (helper->stays && sem_wait(&helper->go) == 0);
    return NULL;
}

static pid_t start_helper(const char *kind, long writes) {
    struct helper *helper = &helpers[helper_count++];
    bool orphan = strcmp(kind, "orphan") == 0;
    pthread_t thread = 0;
    pid_t child = 0;

    *helper = (struct helper){.writes = writes, .stays = strcmp(kind, "thread") != 0};
    sem_init(&helper->go, 1, 0);
    sem_init(&helper->done, 1, 0);
    if (orphan || strcmp(kind, "child") == 0) {
        child = fork();
        if (child == 0)
            _exit((!orphan || fork() == 0) && syscall(__NR_close_range, 0, 2, 0) == 0 &&
                  help(helper));
    } else if (pthread_create(&thread, NULL, help, helper)) {
        errx(EXIT_FAILURE, "could not start a thread");
    }
    sem_wait(&helper->done);
    if (orphan)
        waitpid(child, NULL, 0);
    if (!helper->stays)
        pthread_join(thread, NULL);
    return helper->id;
}

static void *serve(void *unused);

static void *serve_headless(void *main_thread) {
    pthread_join(*(pthread_t *)main_thread, NULL);
    dprintf(STDOUT_FILENO, "%d\n", gettid());
    return serve(NULL);
}

static void behead(void) {
    static pthread_t main_thread;
    pthread_t successor;

    main_thread = pthread_self();
    if (pthread_create(&successor, NULL, serve_headless, &main_thread) == 0)
        pthread_exit(NULL);
}

static pid_t obey(const char *verb, const char *argument) {
    if (strcmp(verb, "write") == 0) {
        write_watched(strtol(argument, NULL, 10));
    } else if (strcmp(verb, "all") == 0) {
        for (size_t i = 0; i < helper_count; i++)
            if (helpers[i].stays && sem_post(&helpers[i].go) == 0)
                sem_wait(&helpers[i].done);
    } else if (strcmp(verb, "undumpable") == 0) {
        prctl(PR_SET_DUMPABLE, 0);
    } else if (strcmp(verb, "behead") == 0) {
        behead();
    } else if (strcmp(verb, "exec") == 0) {
        execl(argument, argument, NULL);
        err(EXIT_FAILURE, "%s", argument);
    } else if (strcmp(verb, "leave") == 0) {
        if (fork() != 0)
            _exit(EXIT_SUCCESS);
    } else {
        return start_helper(verb, strtol(argument, NULL, 10));
    }
    return getpid();
}

static void *serve(void *unused) {
    char verb[16];
    char argument[256];

    while (helper_count < HELPERS_MAX && scanf("%15s %255s", verb, argument) == 2)
        dprintf(STDOUT_FILENO, "%d\n", obey(verb, argument));
    exit(EXIT_SUCCESS);
}

int main(void) {
    helpers = mmap(NULL, HELPERS_MAX * sizeof(*helpers), PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (helpers == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    dprintf(STDOUT_FILENO, "ready %p\n", (void *)&watched);
    serve(NULL);
}
