/* The library's benchmarks. Those with a bare counterpart run that as root. Prints NAME VALUE. */
#include "lib/base/clock.h"
#include "lib/base/macro.h"

#include <err.h>
#include <inttypes.h>
#include <kperf/client.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#define FOUR_EVENTS "task-clock,page-faults,context-switches,cpu-migrations"
#define TRACEPOINT "syscalls:sys_enter_getppid"
#define GET_INFO "{\"method\":\"org.varlink.service.GetInfo\"}"
#define TIMINGS_MAX 1000000
#define SELF_BATCH 1000

static _Thread_local struct kperf *client;
static char **command;
static uint64_t timings[TIMINGS_MAX];
static size_t timing_count;

#define TIME(statement)                                        \
    do {                                                       \
        uint64_t start_ = clock_now_ns();                      \
        statement;                                             \
        if (timing_count < TIMINGS_MAX)                        \
            timings[timing_count++] = clock_now_ns() - start_; \
    } while (0)

static int compare_timings(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void print_percentile(const char *name, size_t percent) {
    qsort(timings, timing_count, sizeof(*timings), compare_timings);
    printf("%s %" PRIu64 "\n", name, timings[timing_count * percent / 100]);
    timing_count = 0;
}

static int must(int r) {
    if (r < 0)
        errx(1, "%s %s", kperf_last_error(client)->cause, kperf_last_error(client)->remedy);
    return r;
}

static long sure(long r) {
    if (r < 0)
        err(1, "a system call failed");
    return r;
}

static void connect_once(void) {
    if (!client && must(kperf_new(&client)) == 0)
        must(kperf_connect(client, NULL));
}

static struct kperf_session *open_session(enum kperf_kind kind, pid_t pid, const char *events) {
    struct kperf_config *config;
    struct kperf_session *session;

    connect_once();
    must(kperf_config_new(&config));
    must(kperf_config_number(config, KPERF_OPT_KIND, kind));
    must(kperf_config_number(config, KPERF_OPT_PID, pid));
    must(kperf_config_number(config, KPERF_OPT_START, 1));
    must(kperf_config_number(config, KPERF_OPT_PERIOD,
                             kind == KPERF_KIND_SAMPLING && strcmp(events, TRACEPOINT) == 0));
    must(kperf_config_string(config, KPERF_OPT_EVENT, events));
    must(kperf_session_open(client, config, &session));
    kperf_config_free(config);
    return session;
}

static void read_counts(struct kperf_session *session) {
    const struct kperf_counts *counts;

    must(kperf_session_counts(session, KPERF_PER_SYSTEM, &counts));
    if (counts->count != kperf_session_info(session)->event_count)
        errx(1, "a count is missing");
    kperf_result_free(counts);
}

static int open_directly(uint32_t type, uint64_t config, pid_t tid) {
    struct perf_event_attr attr = {.type = type, .size = sizeof(attr), .config = config};

    return (int)sure(syscall(SYS_perf_event_open, &attr, tid, -1, -1, 0));
}

static _Noreturn void *sleep_for_ever(void *fd) {
    pid_t tid = gettid();

    sure(write(*(int *)fd, &tid, sizeof(tid)));
    for (;;)
        pause();
}

struct helper {
    pid_t pid;
    int fd;
};

/* A process of sleeping threads, each of which sends its tid. Its first echoes until we exit. */
static struct helper start_helper(long threads, pid_t *tids) {
    int fds[2];
    char bytes[64];
    pthread_t thread;

    sure(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));

    pid_t pid = (pid_t)sure(fork());
    if (pid == 0) {
        close(fds[0]);
        for (long i = 1; i < threads; i++)
            if (pthread_create(&thread, NULL, sleep_for_ever, &fds[1]) != 0)
                _exit(1);
        while (read(fds[1], bytes, sizeof(bytes)) > 0)
            sure(write(fds[1], bytes, sizeof(bytes)));
        _exit(0);
    }
    close(fds[1]);
    for (long i = 1; i < threads; i++)
        if (recv(fds[0], &tids[i], sizeof(pid_t), MSG_WAITALL) != sizeof(pid_t))
            errx(1, "could not start %ld threads", threads);
    return (struct helper){pid, fds[0]};
}

static bool is_bare_side(void) {
    return geteuid() == 0;
}

/* read TIMES */
static void run_read(long times) {
    struct helper helper = start_helper(1, NULL);
    struct kperf_session *session =
        is_bare_side() ? NULL : open_session(KPERF_KIND_COUNTING, helper.pid, FOUR_EVENTS);
    char bytes[64] = "";

    for (long i = 0; session && i < times; i++)
        TIME(read_counts(session));
    for (long i = 0; !session && i < times; i++)
        TIME(sure(write(helper.fd, bytes, sizeof(bytes)));
             sure(read(helper.fd, bytes, sizeof(bytes))));
    print_percentile(session ? "ours_ns" : "bare_ns", 50);
}

static const uint64_t four_configs[] = {PERF_COUNT_SW_TASK_CLOCK, PERF_COUNT_SW_PAGE_FAULTS,
                                        PERF_COUNT_SW_CONTEXT_SWITCHES,
                                        PERF_COUNT_SW_CPU_MIGRATIONS};

static int open_group_directly(void) {
    int leader = -1;

    for (size_t i = 0; i < COUNT_OF(four_configs); i++) {
        struct perf_event_attr attr = {
            .type = PERF_TYPE_SOFTWARE,
            .size = sizeof(attr),
            .config = four_configs[i],
            .read_format =
                PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
            .disabled = i == 0,
        };
        int fd = (int)sure(syscall(SYS_perf_event_open, &attr, 0, -1, leader, 0));

        leader = i ? leader : fd;
    }
    sure(ioctl(leader, PERF_EVENT_IOC_ENABLE, 0));
    return leader;
}

/* self TIMES: timed in batches, as one read takes little more than reading the clock. */
static void run_self(long times) {
    const struct kperf_counts *counts = NULL;
    struct kperf_self *self = NULL;
    uint64_t values[3 + COUNT_OF(four_configs)] = {0}, fastest = UINT64_MAX;
    int leader = is_bare_side() ? open_group_directly() : -1;

    if (leader < 0) {
        connect_once();
        must(kperf_self_open(client, FOUR_EVENTS, &self));
    }
    for (long batch = 0; batch < times / SELF_BATCH; batch++) {
        uint64_t start = clock_now_ns();

        for (int i = 0; self && i < SELF_BATCH; i++)
            must(kperf_self_read(self, &counts));
        for (int i = 0; !self && i < SELF_BATCH; i++)
            sure(read(leader, values, sizeof(values)));
        fastest = MIN(fastest, clock_now_ns() - start);
        if (counts ? counts->count != 4 || !counts->counts[0]->value : values[0] != 4 || !values[3])
            errx(1, "the group did not count");
    }
    printf("%s_ns %" PRIu64 "\n", self ? "ours" : "bare", fastest / SELF_BATCH);
}

static void read_each(const int *fds, long count) {
    uint64_t value;

    for (long i = 0; i < count; i++)
        sure(read(fds[i], &value, sizeof(value)));
}

/* threads COUNT */
static void run_threads(long count) {
    CLEANUP(freep) pid_t *tids = calloc((size_t)count, sizeof(*tids));
    CLEANUP(freep) int *fds = calloc((size_t)count * 4, sizeof(*fds));

    tids[0] = start_helper(count, tids).pid;
    if (!is_bare_side()) {
        struct kperf_session *session = open_session(KPERF_KIND_COUNTING, tids[0], FOUR_EVENTS);

        for (int i = 0; i < 50; i++)
            TIME(read_counts(session));
        print_percentile("ours_ns", 50);
        return;
    }
    for (long i = 0; i < count * 4; i++)
        fds[i] = open_directly(PERF_TYPE_SOFTWARE, four_configs[i % 4], tids[i / 4]);
    for (int i = 0; i < 50; i++)
        TIME(read_each(fds, count * 4));
    print_percentile("bare_ns", 50);
}

/* attach THREADS: a counting and a sampling session, from open to close. */
static void run_attach(long count) {
    CLEANUP(freep) pid_t *tids = calloc((size_t)count, sizeof(*tids));
    pid_t pid = start_helper(count, tids).pid;
    uint64_t start = clock_now_ns();

    for (enum kperf_kind kind = KPERF_KIND_COUNTING; kind <= KPERF_KIND_SAMPLING; kind++) {
        struct kperf_session *session =
            open_session(kind, pid, kind == KPERF_KIND_COUNTING ? FOUR_EVENTS : "cpu-clock");

        read_counts(session);
        must(kperf_session_close(session));
    }
    printf("ours_ns %" PRIu64 "\n", clock_now_ns() - start);
}

/* sessions COUNT: all open at once. */
static void run_sessions(long count) {
    CLEANUP(freep) struct kperf_session **sessions = calloc((size_t)count, sizeof(*sessions));
    pid_t pid = start_helper(1, NULL).pid;
    uint64_t start = clock_now_ns();

    for (long i = 0; i < count; i++)
        sessions[i] = open_session(KPERF_KIND_COUNTING, pid, FOUR_EVENTS);
    for (long i = 0; i < count; i++)
        read_counts(sessions[i]);
    for (long i = 0; i < count; i++)
        must(kperf_session_close(sessions[i]));
    printf("ours_ns %" PRIu64 "\n", clock_now_ns() - start);
}

static atomic_int closes_left = 20;

static void *open_and_close(void *pid) {
    for (; closes_left > 0; closes_left--)
        must(kperf_session_close(open_session(KPERF_KIND_COUNTING, *(pid_t *)pid, TRACEPOINT)));
    return NULL;
}

/* churn TRACEPOINT_ID. The reads are paced, so that a stall would be more than 1% of them. */
static void run_churn(long id) {
    pid_t pid = start_helper(1, NULL).pid;
    pthread_t thread;

    if (is_bare_side()) {
        for (int i = 0; i < 5; i++) {
            int fd = open_directly(PERF_TYPE_TRACEPOINT, (uint64_t)id, pid);

            TIME(close(fd));
        }
        print_percentile("bare_ns", 50);
        return;
    }

    struct kperf_session *session = open_session(KPERF_KIND_COUNTING, pid, FOUR_EVENTS);

    sure(-pthread_create(&thread, NULL, open_and_close, &pid));
    for (; closes_left > 0; clock_sleep_ns(2 * NS_PER_MS))
        TIME(read_counts(session));
    pthread_join(thread, NULL);
    print_percentile("ours_ns", 99);
}

/* stream HITS COMMAND...: takes every hit of the tracepoint as it comes. */
static void run_stream(long expected) {
    const struct kperf_sample *sample;
    struct kperf_reader *reader;
    uint64_t samples = 0;
    int gate[2];
    char byte;

    sure(pipe(gate));

    pid_t pid = (pid_t)sure(fork());
    if (pid == 0) {
        close(gate[1]);
        _exit(read(gate[0], &byte, 1) == 1 ? execv(command[0], command) : 1);
    }

    struct kperf_session *session = open_session(KPERF_KIND_SAMPLING, pid, TRACEPOINT);
    must(kperf_reader_new(session, KPERF_READ_FOLLOW | KPERF_READ_CONSUME, &reader));
    sure(write(gate[1], "", 1));
    while (must(kperf_reader_next(reader, -1, &sample)))
        samples += sample->tid == pid && sample->field_count > 0;
    kperf_reader_free(reader);
    must(kperf_session_close(session));
    sure(waitpid(pid, NULL, 0));
    if (samples != (uint64_t)expected)
        errx(1, "%" PRIu64 " of %ld hits arrived", samples, expected);
    printf("samples %" PRIu64 "\n", samples);
}

static int connect_directly(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = (int)sure(socket(AF_UNIX, SOCK_STREAM, 0));

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", getenv("KPERF_SOCKET") ?: "");
    sure(connect(fd, (struct sockaddr *)&address, sizeof(address)));
    return fd;
}

static void connect_and_call(void) {
    CLEANUP(closep) int fd = connect_directly();
    char reply[4096] = "";

    sure(write(fd, GET_INFO, sizeof(GET_INFO)));
    sure(read(fd, reply, sizeof(reply) - 1));
    if (!strstr(reply, "interfaces"))
        errx(1, "GetInfo gave '%s'", reply);
}

static void connect_and_count(pid_t pid) {
    struct kperf_session *session = open_session(KPERF_KIND_COUNTING, pid, FOUR_EVENTS);

    read_counts(session);
    must(kperf_session_close(session));
    kperf_free(client);
    client = NULL;
}

/* first COUNTING: the first connection and 20 later ones, each with one call or a whole session. */
static void run_first(long counting) {
    pid_t pid = start_helper(1, NULL).pid;

    for (int i = 0; i <= 20; i++, clock_sleep_ns(10 * NS_PER_MS)) {
        TIME(counting ? connect_and_count(pid) : connect_and_call());
        if (i == 0)
            print_percentile("first_ns", 50);
    }
    print_percentile("later_ns", 50);
}

/* paced MILLISECONDS: reads for that long, and then whole sessions, with a pause after each. */
static void run_paced(long milliseconds) {
    pid_t pid = start_helper(1, NULL).pid;
    struct kperf_session *session = open_session(KPERF_KIND_COUNTING, pid, FOUR_EVENTS);
    uint64_t span = (uint64_t)milliseconds * NS_PER_MS;

    for (uint64_t end = clock_now_ns() + span; clock_now_ns() < end; clock_sleep_ns(NS_PER_MS))
        TIME(read_counts(session));
    print_percentile("read_ns", 50);
    must(kperf_session_close(session));
    kperf_free(client);
    client = NULL;
    for (uint64_t end = clock_now_ns() + span; clock_now_ns() < end; clock_sleep_ns(NS_PER_MS))
        TIME(connect_and_count(pid));
    print_percentile("session_ns", 50);
}

static void say_ready(void) {
    sure(write(STDOUT_FILENO, "ready\n", 6));
}

/* flood-calls BATCH: sends that many calls at once and takes their replies, until it is killed. */
static void run_flood_calls(long batch) {
    CLEANUP(freep) char *calls = malloc((size_t)batch * sizeof(GET_INFO));
    static char replies[1 << 16];
    int fd = connect_directly();

    for (long i = 0; i < batch; i++)
        memcpy(calls + (size_t)i * sizeof(GET_INFO), GET_INFO, sizeof(GET_INFO));
    say_ready();
    for (;;) {
        sure(write(fd, calls, (size_t)batch * sizeof(GET_INFO)));
        for (long due = batch; due > 0;) {
            long length = sure(read(fd, replies, sizeof(replies)));

            if (length == 0)
                errx(1, "the daemon hung up");
            while (length-- > 0)
                due -= replies[length] == 0;
        }
    }
}

/* flood-connections READY_AFTER: connects and hangs up, until it is killed. */
static void run_flood_connections(long ready_after) {
    for (long i = 0;; i++) {
        close(connect_directly());
        if (i == ready_after)
            say_ready();
    }
}

/* flood-deserted-calls READY_AFTER: the same, with a call on each connection. */
static void run_flood_deserted_calls(long ready_after) {
    for (long i = 0;; i++) {
        int fd = connect_directly();

        send(fd, GET_INFO, sizeof(GET_INFO), MSG_NOSIGNAL);
        close(fd);
        if (i == ready_after)
            say_ready();
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(long number);
    } modes[] = {
        {"read", run_read},
        {"self", run_self},
        {"threads", run_threads},
        {"attach", run_attach},
        {"sessions", run_sessions},
        {"churn", run_churn},
        {"stream", run_stream},
        {"first", run_first},
        {"paced", run_paced},
        {"flood-calls", run_flood_calls},
        {"flood-connections", run_flood_connections},
        {"flood-deserted-calls", run_flood_deserted_calls},
    };
    struct rlimit files;

    sure(getrlimit(RLIMIT_NOFILE, &files));
    sure(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}));
    for (size_t i = 0; argc > 2 && i < COUNT_OF(modes); i++)
        if (strcmp(argv[1], modes[i].name) == 0) {
            command = argv + 3;
            modes[i].run(atol(argv[2]));
            return 0;
        }
    errx(2, "usage: probe MODE NUMBER [COMMAND...]");
}
