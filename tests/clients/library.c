/* Scenarios for libkperf-client. */
#include "tests/clients/scenario.h"

#include <errno.h>
#include <kperf/client.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

static struct kperf *client;

/* The static library has a symbol of this name too, which must not clash. */
int arena_alloc;

const char *latest_error(void) {
    return kperf_last_error(client)->cause;
}

static void disconnect(void) {
    kperf_free(client);
}

static int connect_client(void) {
    EXPECT_EQ(kperf_new(&client), 0);
    EXPECT_EQ(atexit(disconnect), 0);
    return kperf_connect(client, NULL);
}

static struct kperf_session *open_session(enum kperf_kind kind, pid_t pid, const char *events) {
    struct kperf_config *config;
    struct kperf_session *session;

    if (!client)
        EXPECT_EQ(connect_client(), 0);
    EXPECT_EQ(kperf_config_new(&config), 0);
    EXPECT_EQ(kperf_config_number(config, KPERF_OPT_KIND, kind), 0);
    EXPECT_EQ(kperf_config_number(config, KPERF_OPT_PID, pid), 0);
    EXPECT_EQ(kperf_config_number(config, KPERF_OPT_PERIOD, kind == KPERF_KIND_SAMPLING), 0);
    EXPECT_EQ(kperf_config_string(config, KPERF_OPT_EVENT, events), 0);
    EXPECT_EQ(kperf_session_open(client, config, &session), 0);
    kperf_config_free(config);
    return session;
}

static uint64_t total(struct kperf_session *session) {
    const struct kperf_counts *counts;

    EXPECT_EQ(kperf_session_counts(session, KPERF_PER_SYSTEM, &counts), 0);
    EXPECT_EQ(counts->count, 1);

    uint64_t value = counts->counts[0]->value;
    kperf_result_free(counts);
    return value;
}

static void ignore(int number) {
}

/* Without SA_RESTART, so that every blocking call meets EINTR. */
static void start_signal_storm(void) {
    struct itimerval often = {{0, 500}, {0, 500}};

    EXPECT_EQ(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL), 0);
    EXPECT_EQ(setitimer(ITIMER_REAL, &often, NULL), 0);
}

static void counts_exactly_in_a_storm_of_signals(void) {
    start_signal_storm();

    struct kperf_session *session = open_session(KPERF_KIND_COUNTING, getpid(), watched_event());
    write_watched(5);
    EXPECT_EQ(kperf_session_start(session), 0);
    for (int i = 1; i <= 300; i++) {
        write_watched(1);
        EXPECT_EQ(total(session), i);
    }
    EXPECT_EQ(kperf_session_stop(session), 0);
    write_watched(5);
    EXPECT_EQ(kperf_collect(&session, 1, 50), 0);
    EXPECT_EQ(total(session), 300);
    EXPECT(kperf_session_info(session)->elapsed_ns >= 50000000);
    EXPECT_EQ(kperf_session_reset(session), 0);
    EXPECT_EQ(total(session), 0);
    EXPECT_EQ(kperf_session_close(session), 0);
}

static void collect_ends_when_every_target_has_exited(void) {
    struct child children[] = {child_start(100), child_start(2000)};
    struct kperf_session *sessions[2];

    for (int i = 0; i < 2; i++) {
        sessions[i] = open_session(KPERF_KIND_COUNTING, children[i].pid, watched_event());
        EXPECT_EQ(kperf_session_start(sessions[i]), 0);
    }
    child_release(children[0]);
    child_wait(children[0]);
    EXPECT_EQ(kperf_collect(sessions, 2, 20), 0);
    EXPECT_EQ(kperf_session_start(sessions[1]), 0);
    child_release(children[1]);
    EXPECT_EQ(kperf_collect(sessions, 2, -1), 1);
    child_wait(children[1]);
    for (int i = 0; i < 2; i++) {
        EXPECT_EQ(kperf_session_info(sessions[i])->state, KPERF_STATE_FINISHED);
        EXPECT_EQ(total(sessions[i]), i ? 2000 : 100);
        EXPECT_EQ(kperf_session_close(sessions[i]), 0);
    }
}

static void *interrupt_soon(void *nothing) {
    usleep(20000);
    kperf_interrupt(client);
    return nothing;
}

static void another_thread_interrupts_a_collect_once(void) {
    struct kperf_session *session = open_session(KPERF_KIND_COUNTING, getpid(), "task-clock");
    pthread_t thread;

    EXPECT_EQ(pthread_create(&thread, NULL, interrupt_soon, NULL), 0);
    EXPECT_EQ(kperf_collect(&session, 1, -1), -EINTR);
    EXPECT_TEXT(kperf_last_error(client)->name, "io.kperf.Interrupted");
    EXPECT_EQ(kperf_session_info(session)->state, KPERF_STATE_STOPPED);
    EXPECT_EQ(pthread_join(thread, NULL), 0);
    EXPECT_EQ(kperf_collect(&session, 1, 1), 0);
    EXPECT_EQ(kperf_session_close(session), 0);
}

static void wait_readable(int fd) {
    EXPECT_EQ(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 60000), 1);
}

/* Reads to the end as an event loop would, making other calls on the client as it goes. */
static int count_samples(struct kperf_session *session, struct kperf_reader *reader) {
    const struct kperf_sample *sample;
    int count = 0;

    for (int r; (r = kperf_reader_next(reader, 0, &sample));) {
        if (r == -EAGAIN) {
            wait_readable(kperf_reader_fd(reader));
            continue;
        }
        EXPECT_EQ(r, 1);
        if (count++ % 500 == 0)
            EXPECT_EQ(kperf_session_refresh(session), 0);
        EXPECT_TEXT(sample->stack->frame->name, "write_watched");
    }
    return count;
}

static int read_afresh(struct kperf_session *session, unsigned flags) {
    struct kperf_reader *reader;

    EXPECT_EQ(kperf_reader_new(session, flags, &reader), 0);

    int count = count_samples(session, reader);
    kperf_reader_free(reader);
    return count;
}

static void samples_stay_until_they_are_consumed(void) {
    struct kperf_session *session = open_session(KPERF_KIND_SAMPLING, getpid(), watched_event());
    struct kperf_reader *reader;

    EXPECT_EQ(kperf_reader_new(session, 0, &reader), 0);
    for (int count = 1000; count <= 2000; count += 1000) {
        EXPECT_EQ(kperf_session_start(session), 0);
        write_watched(count);
        EXPECT_EQ(kperf_session_stop(session), 0);
        EXPECT_EQ(count_samples(session, reader), count);
        if (count == 1000)
            EXPECT_EQ(kperf_reader_release(reader), 0);
    }
    kperf_reader_free(reader);
    EXPECT_EQ(read_afresh(session, 0), 2000);
    EXPECT_EQ(read_afresh(session, KPERF_READ_CONSUME), 2000);
    EXPECT_EQ(read_afresh(session, 0), 0);
    EXPECT_EQ(kperf_session_close(session), 0);
}

static void an_event_loop_follows_samples_to_the_end(void) {
    struct child child = child_start(3000);
    struct kperf_session *session = open_session(KPERF_KIND_SAMPLING, child.pid, watched_event());
    const struct kperf_sample *sample;
    struct kperf_reader *reader;

    EXPECT_EQ(kperf_session_start(session), 0);
    EXPECT_EQ(kperf_reader_new(session, KPERF_READ_FOLLOW | KPERF_READ_CONSUME, &reader), 0);
    EXPECT_EQ(kperf_reader_next(reader, 10, &sample), -EAGAIN);
    kperf_interrupt(client);
    EXPECT_EQ(kperf_reader_next(reader, -1, &sample), -EINTR);
    child_release(child);
    EXPECT_EQ(count_samples(session, reader), 3000);
    child_wait(child);
    kperf_reader_free(reader);
    EXPECT_EQ(read_afresh(session, 0), 0);
    EXPECT_EQ(kperf_session_close(session), 0);
}

static void a_watch_reports_changes_through_its_fd(void) {
    struct kperf_session *session = open_session(KPERF_KIND_COUNTING, getpid(), "task-clock");
    struct kperf_watch *watch;
    enum kperf_state state;
    size_t index;

    EXPECT_EQ(kperf_watch_new(&session, 1, &watch), 0);
    EXPECT_EQ(kperf_watch_next(watch, -1, &index, &state), 0);
    EXPECT_EQ(state, KPERF_STATE_STOPPED);
    EXPECT_EQ(kperf_watch_next(watch, 0, &index, &state), -EAGAIN);
    EXPECT_EQ(kperf_session_start(session), 0);
    wait_readable(kperf_watch_fd(watch));
    EXPECT_EQ(kperf_watch_next(watch, 0, &index, &state), 0);
    EXPECT_EQ(state, KPERF_STATE_RUNNING);
    EXPECT_EQ(kperf_session_close(session), 0);
    EXPECT_EQ(kperf_watch_next(watch, -1, &index, &state), -ENOENT);
    kperf_watch_free(watch);
}

static void a_config_takes_only_what_fits_each_option(void) {
    struct kperf_config *config;
    struct kperf_session *session = NULL;

    EXPECT_EQ(kperf_config_new(&config), 0);
    EXPECT_EQ(kperf_config_number(config, KPERF_OPT_EVENT, 1), -EINVAL);
    EXPECT_EQ(kperf_config_string(config, KPERF_OPT_PID, "1"), -EINVAL);
    EXPECT_EQ(kperf_config_string(config, KPERF_OPT_EVENT, NULL), -EINVAL);
    EXPECT_EQ(kperf_config_number(config, KPERF_OPT_PID, INT64_C(1) << 32), -EINVAL);
    EXPECT_EQ(kperf_config_number(config, KPERF_OPT_START, 2), -EINVAL);
    EXPECT_EQ(kperf_config_number(config, KPERF_OPT_KIND, 99), -EINVAL);
    EXPECT_EQ(kperf_config_number(config, KPERF_OPT_PERIOD, -1), -EINVAL);
    EXPECT_EQ(kperf_config_number(config, 999, 1), -EINVAL);
    for (int i = 0; i < 50000; i++)
        EXPECT_EQ(kperf_config_number(config, KPERF_OPT_PID, 1000000 + i), 0);
    EXPECT_EQ(connect_client(), 0);
    EXPECT_EQ(kperf_session_open(client, config, &session), -E2BIG);
    EXPECT_EQ(kperf_session_find(client, "absent", &session), -ENOENT);
    EXPECT(!session);
    kperf_config_free(config);
}

/* The test's own server sees what this sends. Each number is its option's, where it can be. */
static void send_every_option(void) {
    struct kperf_config *config;
    struct kperf_session *session;

    EXPECT_EQ(kperf_config_new(&config), 0);
    for (enum kperf_option option = 0; option <= KPERF_OPT_BUFFERED; option++) {
        char text[16];

        snprintf(text, sizeof(text), "%u", option);
        if (kperf_config_string(config, option, text) < 0 &&
            (option == 0 || kperf_config_number(config, option, option) < 0))
            EXPECT_EQ(kperf_config_number(config, option, 1), 0);
    }
    EXPECT_EQ(connect_client(), 0);
    EXPECT_EQ(kperf_session_open(client, config, &session), -ECONNRESET);
    kperf_config_free(config);
}

static void print_outcome(int r) {
    const struct kperf_error *error = kperf_last_error(client);

    if (r < 0)
        printf("%d|%s|%s|%s\n", -r, error->name, error->cause, error->remedy);
    else
        printf("%d\n", r);
}

static int list_events(void) {
    const struct kperf_catalog *catalog = NULL;
    int r = kperf_list_events(client, "page-faults", &catalog);

    r = r < 0 ? r : (int)catalog->count;
    kperf_result_free(catalog);
    return r;
}

/* report TIMEOUT: prints how a call goes after pause_for_test, and then a new connection. */
static void report(void) {
    int r = connect_client();

    signal(SIGPIPE, SIG_DFL);
    if (r == 0) {
        pause_for_test();
        kperf_set_timeout(client, atoi(arguments[0]));
        if (arguments[1])
            start_signal_storm();
        print_outcome(list_events());
        pause_for_test();
        kperf_set_timeout(client, -1);
        r = kperf_connect(client, NULL);
    }
    print_outcome(r < 0 ? r : list_events());
}

static void report_collect(void) {
    struct kperf_session *session = open_session(KPERF_KIND_COUNTING, getpid(), "task-clock");

    print_outcome(kperf_collect(&session, 1, -1));
    kperf_session_free(session);
}

const struct scenario scenarios[] = {
    SCENARIO(counts_exactly_in_a_storm_of_signals),
    SCENARIO(collect_ends_when_every_target_has_exited),
    SCENARIO(another_thread_interrupts_a_collect_once),
    SCENARIO(samples_stay_until_they_are_consumed),
    SCENARIO(an_event_loop_follows_samples_to_the_end),
    SCENARIO(a_watch_reports_changes_through_its_fd),
    SCENARIO(a_config_takes_only_what_fits_each_option),
    SCENARIO(send_every_option),
    SCENARIO(report),
    SCENARIO(report_collect),
    {0},
};
