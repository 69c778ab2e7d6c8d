/* Reads in process, through both libraries. tests/e2e/test_self_read.py runs the scenarios. */
#include "tests/clients/scenario.h"

#include <dirent.h>
#include <errno.h>
#include <kperf/client.h>
#include <kperf/pmu.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static struct kperf *client;

const char *latest_error(void) {
    return Perrorno() ? Perror() : kperf_last_error(client)->cause;
}

static void connect_client(void) {
    EXPECT_EQ(kperf_new(&client), 0);
    EXPECT_EQ(kperf_connect(client, NULL), 0);
}

/* The breakpoint is the second event, so that it is a member and not the leader. */
static struct kperf_self *open_self(void) {
    struct kperf_self *self = NULL;
    char events[100];

    snprintf(events, sizeof(events), "task-clock,%s", watched_event());
    EXPECT_EQ(kperf_self_open(client, events, &self), 0);
    return self;
}

static uint64_t writes_in(const struct kperf_counts *counts) {
    EXPECT_EQ(counts->count, 2);
    EXPECT_EQ(counts->counts[1]->status, KPERF_STATUS_EXACT);
    EXPECT(counts->counts[0]->value > 0 && counts->elapsed_ns > 0);
    return counts->counts[1]->value;
}

static uint64_t region(struct kperf_self *self, int writes) {
    const struct kperf_counts *counts;

    EXPECT_EQ(kperf_self_begin(self), 0);
    write_watched(writes);
    EXPECT_EQ(kperf_self_end(self, &counts), 0);
    return writes_in(counts);
}

static uint64_t total(struct kperf_self *self) {
    const struct kperf_counts *counts;

    EXPECT_EQ(kperf_self_read(self, &counts), 0);
    return writes_in(counts);
}

static int count_fds(void) {
    DIR *fds = opendir("/proc/self/fd");
    int count = 0;

    EXPECT(fds);
    while (readdir(fds))
        count++;
    closedir(fds);
    return count;
}

static size_t count_sessions(void) {
    const struct kperf_session_list *list;

    EXPECT_EQ(kperf_list_sessions(client, &list), 0);

    size_t count = list->count;

    kperf_result_free(list);
    return count;
}

static void regions_and_totals_are_exact_and_closing_leaves_nothing(void) {
    connect_client();

    int fds = count_fds();
    struct kperf_self *self = open_self();

    write_watched(3);
    EXPECT_EQ(region(self, 40), 40);
    EXPECT_EQ(region(self, 0), 0);
    EXPECT_EQ(total(self), 43);
    EXPECT_EQ(kperf_self_used_registers(self), 0);
    EXPECT_TEXT(kperf_self_info(self)->events[0]->unit, "ns");
    EXPECT_EQ(count_sessions(), 1);
    kperf_self_close(self);
    EXPECT_EQ(count_sessions(), 0);
    EXPECT_EQ(count_fds(), fds);
    kperf_free(client);
}

static void *count_on_another_thread(void *first) {
    struct kperf_self *self = open_self();

    EXPECT_EQ(region(self, 500), 500);
    EXPECT_EQ(total(first), 7);
    kperf_self_close(self);
    return NULL;
}

static void each_thread_counts_itself_alone(void) {
    connect_client();

    struct kperf_self *self = open_self();
    struct child child = child_start(100);
    pthread_t thread;

    write_watched(7);
    child_release(child);
    child_wait(child);
    EXPECT_EQ(pthread_create(&thread, NULL, count_on_another_thread, self), 0);
    EXPECT_EQ(pthread_join(thread, NULL), 0);
    EXPECT_EQ(total(self), 7);
    kperf_self_close(self);
    kperf_free(client);
}

static void a_forked_child_is_refused_and_disturbs_nothing(void) {
    connect_client();

    struct kperf_self *self = open_self();
    const struct kperf_counts *counts;

    write_watched(5);

    pid_t pid = fork();

    if (pid == 0) {
        EXPECT_EQ(kperf_self_begin(self), -ECHILD);
        EXPECT_EQ(kperf_self_read(self, &counts), -ECHILD);
        EXPECT_TEXT(kperf_last_error(client)->name, "io.kperf.Forked");
        kperf_self_close(self);
        EXPECT_EQ(kperf_self_open(client, "task-clock", &self), -EACCES);
        EXPECT_EQ(kperf_connect(client, NULL), 0);
        EXPECT_EQ(region(open_self(), 9), 9);
        _exit(0);
    }
    child_wait((struct child){.pid = pid});
    EXPECT_EQ(total(self), 5);

    struct kperf_session *session;

    EXPECT_EQ(kperf_session_find(client, kperf_self_info(self)->id, &session), 0);
    kperf_session_free(session);
    kperf_self_close(self);
    kperf_free(client);
}

static uint64_t daemons_count(struct kperf_session *session) {
    const struct kperf_counts *counts;

    EXPECT_EQ(kperf_session_counts(session, KPERF_PER_DEFAULT, &counts), 0);

    uint64_t writes = counts->counts[1]->value;

    kperf_result_free(counts);
    return writes;
}

static void stopping_or_resetting_the_session_changes_only_the_daemons_view(void) {
    connect_client();

    struct kperf_self *self = open_self();
    struct kperf_session *session;

    EXPECT_EQ(kperf_session_find(client, kperf_self_info(self)->id, &session), 0);
    write_watched(1);
    EXPECT_EQ(kperf_session_stop(session), 0);
    write_watched(20);
    EXPECT_EQ(kperf_session_start(session), 0);
    write_watched(300);
    EXPECT_EQ(daemons_count(session), 301);
    EXPECT_EQ(kperf_session_reset(session), 0);
    write_watched(4000);
    EXPECT_EQ(daemons_count(session), 4000);
    EXPECT_EQ(kperf_session_close(session), 0);
    write_watched(2);
    EXPECT_EQ(total(self), 4323);
    kperf_self_close(self);
    kperf_free(client);
}

static void running_out_of_fds_is_an_error_that_leaves_nothing(void) {
    connect_client();

    struct kperf_self *self;
    struct rlimit limit;
    int fds = count_fds(), lowest_free = dup(0);

    close(lowest_free);
    EXPECT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free + 1, limit.rlim_max}),
              0);
    EXPECT_EQ(kperf_self_open(client, "task-clock,page-faults", &self), -EMFILE);
    EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    EXPECT_EQ(count_fds(), fds);
    EXPECT_EQ(count_sessions(), 0);
    kperf_free(client);
}

/* The test does something to the daemon in the middle of a region. Prints how a new open goes. */
static void outlast(void) {
    connect_client();

    struct kperf_self *self = open_self(), *next = NULL;
    const struct kperf_counts *counts;

    EXPECT_EQ(kperf_self_begin(self), 0);
    write_watched(10);
    pause_for_test();
    write_watched(200);
    EXPECT_EQ(kperf_self_end(self, &counts), 0);
    EXPECT_EQ(writes_in(counts), 210);
    kperf_self_close(self);
    EXPECT_EQ(kperf_connect(client, NULL), 0);
    printf("%d\n", -kperf_self_open(client, "task-clock", &next));
    kperf_self_close(next);
    kperf_free(client);
}

static struct PmuAttr user_access_attr(void) {
    static char *events[2];
    static int pid = 0, cpu = -1;

    events[0] = "task-clock";
    events[1] = watched_event();
    return (struct PmuAttr){.evtList = events,
                            .numEvt = 2,
                            .pidList = &pid,
                            .numPid = 1,
                            .cpuList = &cpu,
                            .numCpu = 1,
                            .enableUserAccess = 1};
}

static uint64_t read_writes(int pd) {
    struct PmuData *rows;

    EXPECT_EQ(PmuRead(pd, &rows), 2);
    EXPECT_TEXT(rows[1].evt, watched_event());
    EXPECT_EQ(rows[1].tid, gettid());
    EXPECT(rows[1].countPercent == (rows[1].count ? 1 : -1));

    uint64_t writes = rows[1].count;

    PmuDataFree(rows);
    return writes;
}

/* The test stops the daemon at the first pause, and lets it go on at the second. */
static void user_access(void) {
    struct PmuAttr attr = user_access_attr();
    struct PmuData *rows;
    int pd = PmuOpen(COUNTING, &attr);

    EXPECT(pd >= 0);
    pause_for_test();
    write_watched(1);
    EXPECT_EQ(PmuRead(pd, &rows), 0);
    EXPECT_EQ(PmuEnable(pd), 0);
    write_watched(20);
    EXPECT_EQ(read_writes(pd), 20);
    write_watched(300);
    EXPECT_EQ(PmuDisable(pd), 0);
    write_watched(4000);
    EXPECT_EQ(read_writes(pd), 300);
    EXPECT_EQ(read_writes(pd), 0);
    EXPECT_EQ(PmuCollect(pd, 1), 0);
    EXPECT_EQ(read_writes(pd), 0);
    EXPECT_EQ(PmuEnable(pd), 0);

    pid_t pid = fork();

    if (pid == 0) {
        EXPECT_EQ(PmuRead(pd, &rows), -1);
        EXPECT_EQ(Perrorno(), LIBPERF_ERR_INVALID_PD);
        _exit(0);
    }
    child_wait((struct child){.pid = pid});
    write_watched(6);
    EXPECT_EQ(read_writes(pd), 6);
    pause_for_test();
    PmuClose(pd);
}

#define EXPECT_REFUSED(type, change, code)        \
    do {                                          \
        struct PmuAttr attr = user_access_attr(); \
        attr.change;                              \
        EXPECT_EQ(PmuOpen(type, &attr), -1);      \
        EXPECT_EQ(Perrorno(), code);              \
    } while (0)

static void user_access_keeps_libkperfs_rules(void) {
    EXPECT_REFUSED(SAMPLING, period = 1, LIBPERF_ERR_CHECK_USER_ACCESS);
    EXPECT_REFUSED(COUNTING, numPid = 0, LIBPERF_ERR_CHECK_USER_ACCESS);
    EXPECT_REFUSED(COUNTING, pidList = &(int){1}, LIBPERF_ERR_CHECK_USER_ACCESS);
    EXPECT_REFUSED(COUNTING, cpuList = &(int){0}, LIBPERF_ERR_CHECK_USER_ACCESS);
    EXPECT_REFUSED(COUNTING, evtAttr = (struct EvtAttr[2]){0}, LIBPERF_ERR_CHECK_USER_ACCESS);
    EXPECT_REFUSED(COUNTING, numEvt = 0, LIBPERF_ERR_INVALID_EVTLIST);
    EXPECT_REFUSED(COUNTING, evtList[0] = "nonesuch", LIBPERF_ERR_INVALID_EVENT);
    EXPECT_REFUSED(COUNTING, evtList[0] = "cs,faults", LIBPERF_ERR_INVALID_EVTLIST);
    EXPECT_REFUSED(COUNTING, excludeUser = 1, LIBPERF_ERR_NO_PERMISSION);
    EXPECT_REFUSED(COUNTING, enableHwMetric = 1, LIBPERF_ERR_NOT_SUPPORT_HWMETRIC);
}

/* As a program of the first release calls it, with rubbish in what was padding. */
int released_open(enum PmuTaskType type, struct PmuAttr *attr);
__asm__(".symver released_open, PmuOpen@KPERF_PMU_0.1");

static void the_released_open_ignores_the_new_bits(void) {
    struct PmuAttr attr = user_access_attr();

    attr.numCpu = 0;
    attr.excludeGuest = attr.excludeHost = attr.perThread = 1;
    attr.enableBpf = attr.enableHwMetric = 1;

    int pd = released_open(COUNTING, &attr);

    EXPECT_EQ(PmuEnable(pd), 0);
    write_watched(8);
    EXPECT_EQ(read_writes(pd), 8);
    PmuClose(pd);
}

const struct scenario scenarios[] = {
    SCENARIO(regions_and_totals_are_exact_and_closing_leaves_nothing),
    SCENARIO(each_thread_counts_itself_alone),
    SCENARIO(a_forked_child_is_refused_and_disturbs_nothing),
    SCENARIO(stopping_or_resetting_the_session_changes_only_the_daemons_view),
    SCENARIO(running_out_of_fds_is_an_error_that_leaves_nothing),
    SCENARIO(outlast),
    SCENARIO(user_access),
    SCENARIO(user_access_keeps_libkperfs_rules),
    SCENARIO(the_released_open_ignores_the_new_bits),
    {0},
};
