/*
 * loads [--wait] KIND N
 *
 * Work that sampling tends to miss. At the end it prints what getrusage says of itself and its
 * children: "USER_NS SYSTEM_NS".
 *
 *   steady N     N ms in housekeeping
 *   threads N    N threads of 0.7 ms in request, one after another, and N * 0.07 ms in housekeeping
 *   forks N      the same with processes
 *   jobs N       N threads of 4.5 ms, one after another
 *   kernel N     N ms, mostly in read(2) of /dev/zero
 *   pingpong N   sends a byte back and forth with a second thread, for N ms of wall time
 *
 * With --wait it first prints "ready" and waits for a line.
 */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#if defined(__clang__)
#define OWN_FRAME __attribute__((noinline))
#else
#define OWN_FRAME __attribute__((noipa))
#endif

#define NS_PER_MS INT64_C(1000000)
#define REQUEST_NS 700000

static int64_t now_ns(clockid_t clock) {
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

/* Reading this clock is a system call, so it is read seldom. */
static inline __attribute__((always_inline)) void burn(int64_t ns) {
    for (int64_t end = now_ns(CLOCK_THREAD_CPUTIME_ID) + ns; now_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int i = 0; i < (ns > 10 * NS_PER_MS ? 1000000 : 100000); i++)
            __asm__ volatile("");
}

static OWN_FRAME void housekeeping(int64_t ns) {
    burn(ns);
}

static OWN_FRAME void *request(void *unused) {
    burn(REQUEST_NS);
    return unused;
}

static void steady(long ms) {
    housekeeping(ms * NS_PER_MS);
}

static void run_threads(long count, void *(*run)(void *)) {
    for (pthread_t thread; count--;)
        if (pthread_create(&thread, NULL, run, NULL) || pthread_join(thread, NULL))
            errx(EXIT_FAILURE, "could not run a thread");
}

static void start_threads(long count) {
    housekeeping(count * REQUEST_NS / 10);
    run_threads(count, request);
}

static void *job(void *unused) {
    burn(4500000);
    return unused;
}

static void start_jobs(long count) {
    run_threads(count, job);
}

static void start_processes(long count) {
    housekeeping(count * REQUEST_NS / 10);
    while (count--) {
        pid_t pid = fork();

        if (pid == 0)
            _exit(request(NULL) != NULL);
        if (pid < 0 || waitpid(pid, NULL, 0) < 0)
            err(EXIT_FAILURE, "could not run a process");
    }
}

static void read_zeros(long ms) {
    static char zeros[1 << 20];
    int fd = open("/dev/zero", O_RDONLY);

    for (int64_t end = now_ns(CLOCK_THREAD_CPUTIME_ID) + ms * NS_PER_MS;
         now_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
        if (read(fd, zeros, sizeof(zeros)) < 0)
            err(EXIT_FAILURE, "read");
}

static int ping[2], pong[2];

static void *echo(void *unused) {
    for (char byte; read(ping[0], &byte, 1) == 1 && write(pong[1], &byte, 1) == 1;)
        continue;
    return unused;
}

static void ping_pong(long ms) {
    pthread_t thread;
    char byte = 0;

    if (pipe(ping) < 0 || pipe(pong) < 0 || pthread_create(&thread, NULL, echo, NULL))
        errx(EXIT_FAILURE, "could not start the other thread");
    for (int64_t end = now_ns(CLOCK_MONOTONIC) + ms * NS_PER_MS; now_ns(CLOCK_MONOTONIC) < end;)
        if (write(ping[1], &byte, 1) != 1 || read(pong[0], &byte, 1) != 1)
            err(EXIT_FAILURE, "pipe");
}

static long long ns_of(struct timeval time) {
    return time.tv_sec * 1000000000LL + time.tv_usec * 1000LL;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(long);
    } kinds[] = {
        {"steady", steady},     {"threads", start_threads}, {"forks", start_processes},
        {"kernel", read_zeros}, {"pingpong", ping_pong},    {"jobs", start_jobs},
    };
    struct rusage self, children;

    if (argc == 4 && strcmp(*++argv, "--wait") == 0) {
        dprintf(STDOUT_FILENO, "ready\n");
        argc -= getchar() == '\n';
    }
    for (size_t i = 0; argc == 3 && i < sizeof(kinds) / sizeof(*kinds); i++) {
        if (strcmp(kinds[i].name, argv[1]) != 0)
            continue;
        kinds[i].run(strtol(argv[2], NULL, 10));
        getrusage(RUSAGE_SELF, &self);
        getrusage(RUSAGE_CHILDREN, &children);
        dprintf(STDOUT_FILENO, "%lld %lld\n", ns_of(self.ru_utime) + ns_of(children.ru_utime),
                ns_of(self.ru_stime) + ns_of(children.ru_stime));
        return EXIT_SUCCESS;
    }
    errx(EXIT_FAILURE, "usage: loads [--wait] KIND N");
}
