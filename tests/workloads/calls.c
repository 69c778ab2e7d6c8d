/*
 * calls [--wait] [STEP N]...
 *
 * Calls whose number and length are known. Each step is a row of `steps` below. With --wait it
 * prints "ready" and waits for a line before the steps, then prints "done" and waits for another.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#if defined(__clang__)
#define OWN_CODE __attribute__((noinline, used))
#else
#define OWN_CODE __attribute__((noipa))
#endif

/* A USDT site in the provider "calls", as <sys/sdt.h> lays out its note. */
#define USDT(name, semaphore)                                                               \
    __asm__ volatile("990: nop\n"                                                           \
                     ".pushsection .note.stapsdt, \"\", \"note\"\n"                         \
                     ".balign 4\n.4byte 8, 992f - 991f, 3\n.asciz \"stapsdt\"\n"            \
                     "991: .8byte 990b, 0, " semaphore "\n"                                 \
                     ".asciz \"calls\"\n.asciz \"" name "\"\n.asciz \"\"\n992: .balign 4\n" \
                     ".popsection")

__attribute__((section(".probes"), used)) volatile unsigned short guarded_semaphore;
static volatile long sink;
static jmp_buf landing;

OWN_CODE static void nap(long ms) {
    struct timespec time = {ms / 1000, ms % 1000 * 1000000};

    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &time, NULL);
    sink++;
}

OWN_CODE static void tick(void) {
    sink++;
}

/* One millisecond at each depth. */
OWN_CODE static void recurse(long depth) { /* NOLINT(misc-no-recursion) */
    nap(1);
    if (depth > 1)
        recurse(depth - 1);
    sink++;
}

OWN_CODE static void maybe_jump(bool jump) {
    if (jump)
        longjmp(landing, 1);
    sink++;
}

/* These two end with a jump: to a function of this file, and to one of the C library. */
OWN_CODE static void tail_to_nap(long ms) {
    sink++;
    nap(ms);
}

OWN_CODE static int tail_to_library(long ms) {
    return usleep((useconds_t)ms * 1000);
}

/* Its loop begins at its first instruction. */
OWN_CODE static void count_down(volatile long *left) {
    while (--*left > 0)
        continue;
}

OWN_CODE static void step_naps(long n) {
    for (long i = 1; i <= n; i++)
        nap(20 * i);
    sink++;
}

static void step_ticks(long n) {
    while (n--)
        tick();
}

static void step_loops(long n) {
    while (n--)
        count_down(&(long){5});
}

static void step_tails(long ms) {
    tail_to_nap(ms);
    tail_to_library(ms);
    nap(0);
}

/* Each abandoned call is followed, 30 ms later, by a whole one at the same depth. */
static void step_jumps(long n) {
    for (volatile long i = 0; i < n; i++) {
        if (!setjmp(landing))
            maybe_jump(true);
        nap(30);
        maybe_jump(false);
    }
}

static void step_failures(long n) {
    while (n--)
        syscall(SYS_fchdir, -1);
}

static void on_signal(int number) {
    sink += number;
}

static void step_signals(long n) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    while (n--)
        kill(getpid(), SIGUSR1);
}

static void *thread_ticks(void *unused) {
    step_ticks(10);
    return unused;
}

static void step_threads(long n) {
    for (pthread_t thread; n--; pthread_join(thread, NULL))
        if (pthread_create(&thread, NULL, thread_ticks, NULL))
            errx(1, "pthread_create");
}

static void step_children(long n) {
    for (int status; n--;) {
        pid_t child = fork();

        if (child == 0) {
            step_ticks(10);
            _exit(0);
        }
        if (child < 0 || waitpid(child, &status, 0) < 0 || status)
            errx(1, "a child failed");
    }
}

static void *thread_yields(void *unused) {
    for (int i = 0; i < 10; i++) {
        tick();
        sched_yield();
    }
    return unused;
}

/*
 * On one CPU, threads take turns with the main one and exit: 30 ticks for each. At such a switch
 * the kernel may exchange the two tasks' inherited events.
 */
static void step_turns(long n) {
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    sched_setaffinity(0, sizeof(one), &one);
    for (pthread_t thread; n--; step_ticks(10)) {
        pthread_create(&thread, NULL, thread_yields, NULL);
        thread_yields(NULL);
        pthread_join(thread, NULL);
    }
}

/* The rest of the steps run in a child. */
static void step_fork(long unused) {
    int status = 1;

    if (fork())
        exit(wait(&status) < 0 || status || unused);
}

static void *thread_exec(void *unused) {
    execl("/proc/self/exe", "calls", "ticks", "7", NULL);
    return unused;
}

static void step_exec(long unused) {
    pthread_t thread;

    pthread_create(&thread, NULL, thread_exec, NULL);
    pthread_join(thread, NULL);
    errx(1, "exec failed: %ld", unused);
}

/* From here on, any system call but exit_group kills the process. */
static void step_seccomp(long ticks) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}) < 0)
        err(1, "seccomp");
    step_ticks(ticks);
    _exit(0);
}

OWN_CODE static void step_nested(long depth) { /* NOLINT(misc-no-recursion) */
    USDT("level__entry", "0");
    nap(1);
    if (depth > 1)
        step_nested(depth - 1);
    USDT("level__return", "0");
    nap(0);
    sink++;
}

static void step_sites(long n) {
    while (n--) {
        USDT("work__start", "0");
        nap(5);
        USDT("work__done", "0");
        if (guarded_semaphore)
            USDT("guarded", "guarded_semaphore");
    }
}

/*
 * Fills the first CPU's ring, so that it ends on an entry, and 500 ms later makes a call that moves
 * the thread to the second. That call's entry is lost, and its return is not.
 */
static void step_migrate(long calls) {
    cpu_set_t allowed, one[2];
    int found = 0;

    sched_getaffinity(0, sizeof(allowed), &allowed);
    for (size_t cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        CPU_ZERO(&one[found]);
        CPU_SET(cpu, &one[found++]);
    }
    if (found < 2)
        errx(1, "needs two CPUs");
    while (calls--)
        sched_setaffinity(0, sizeof(one[0]), &one[0]);
    nap(500);
    sched_setaffinity(0, sizeof(one[1]), &one[1]);
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

static const struct {
    const char *name;
    void (*run)(long n);
} steps[] = {
    {"naps", step_naps},         {"ticks", step_ticks},     {"recurse", recurse},
    {"loops", step_loops},       {"tails", step_tails},     {"jumps", step_jumps},
    {"failures", step_failures}, {"signals", step_signals}, {"threads", step_threads},
    {"children", step_children}, {"exec", step_exec},       {"seccomp", step_seccomp},
    {"sites", step_sites},       {"migrate", step_migrate}, {"turns", step_turns},
    {"fork", step_fork},         {"nested", step_nested},
};

static void wait_for_line(const char *word) {
    puts(word);
    fflush(stdout);
    for (char byte = 0; byte != '\n' && read(STDIN_FILENO, &byte, 1) == 1;)
        continue;
}

int main(int argc, char **argv) {
    bool waits = argc > 1 && strcmp(argv[1], "--wait") == 0;

    if (waits)
        wait_for_line("ready");
    for (int at = 1 + waits; at + 1 < argc; at += 2) {
        size_t i = 0;

        while (strcmp(steps[i].name, argv[at]) != 0)
            if (++i == sizeof(steps) / sizeof(*steps))
                errx(2, "there is no step '%s'", argv[at]);
        steps[i].run(strtol(argv[at + 1], NULL, 10));
    }
    if (waits)
        wait_for_line("done");
    return 0;
}
