#include "client/exporter/exporter.h"

#include "client/kperfctl/cli/signals.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/base/clock.h"

#define PROFILE_HZ 99
#define RENEW_NS (60 * NS_PER_S)
#define POLL_NS (100 * NS_PER_MS) /* how long a profile can hold up our exit */

static int open_counters(struct run *run) {
    int r = run_connect(run);

    if (r == 0)
        r = run_open_session(run, KPERF_KIND_COUNTING);
    if (r < 0)
        return r;
    run_print_warnings(run);
    return 0;
}

void exporter_init(struct exporter *exporter, struct run *run) {
    *exporter = (struct exporter){.lock = PTHREAD_MUTEX_INITIALIZER, .run = run};
}

int exporter_start(struct exporter *exporter) {
    struct options *options = &exporter->run->options;
    const struct {
        bool wanted;
        struct kperf_config *config;
        enum kperf_option option;
        int64_t value;
    } settings[] = {
        {!options->has_target, options->config, KPERF_OPT_ALL_CPUS, 1},
        {!options->has_target, options->profile, KPERF_OPT_ALL_CPUS, 1},
        {!options->has_rate, options->profile, KPERF_OPT_FREQUENCY, PROFILE_HZ},
        {!options->has_call_graph, options->profile, KPERF_OPT_CALL_GRAPH, KPERF_CALL_GRAPH_AUTO},
        {true, options->profile, KPERF_OPT_KIND, KPERF_KIND_SAMPLING},
        {true, options->profile, KPERF_OPT_AGGREGATE, 1},
        {true, options->profile, KPERF_OPT_START, 1},
    };

    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (settings[i].wanted &&
            kperf_config_number(settings[i].config, settings[i].option, settings[i].value) < 0)
            return -ENOMEM;
    /* Scrapers know a CPU profile by its type, which must not depend on whether there is a PMU. */
    if (kperf_config_string(options->profile, KPERF_OPT_EVENT, "cpu-clock") < 0)
        return -ENOMEM;
    return open_counters(exporter->run);
}

static void totals_deinit(struct exporter_counts *totals) {
    interval_counts_deinit(&totals->interval);
    interval_counts_deinit(&totals->window);
    kperf_result_free(TAKE_PTR(totals->counts));
}

void exporter_deinit(struct exporter *exporter) {
    totals_deinit(&exporter->totals);
}

/*
 * Adds what was counted since the last reading. A lifetime total that is scaled as a whole can fall
 * when multiplexing ends, which Prometheus would take for a reset.
 */
static int read_totals(struct exporter *exporter) {
    CLEANUP(totals_deinit) struct exporter_counts next = {0};
    struct exporter_counts *totals = &exporter->totals;
    struct run *run = exporter->run;
    int r = run_check(run, kperf_session_counts(run->session, run->options.per, &next.counts));

    if (r < 0)
        return r;

    const struct kperf_counts *earlier = exporter->renewed ? NULL : totals->counts;

    if (interval_counts_build(&next.interval, next.counts, earlier) < 0 ||
        interval_counts_build(&next.window, next.counts, earlier) < 0 ||
        interval_counts_carry(&next.interval, &totals->interval) < 0 ||
        interval_counts_carry(&next.window, &totals->window) < 0)
        return -ENOMEM;
    next.window.span_ns += totals->window.span_ns;
    SWAP(*totals, next);
    exporter->renewed = false;
    return 0;
}

/*
 * Cgroups come and go, a restarted unit gets a new one, and a session knows only those that it was
 * opened on. So a new session takes over from time to time. If it cannot, the old one goes on.
 */
static void renew_session(struct exporter *exporter) {
    struct run *run = exporter->run;
    struct kperf_session *next = NULL;

    exporter->renew_at_ns = clock_now_ns() + RENEW_NS;
    if (kperf_session_open(run->client, run->options.config, &next) < 0)
        return;
    if (read_totals(exporter) < 0 || kperf_session_reset(next) < 0) {
        kperf_session_close(next);
        return;
    }
    kperf_session_close(run->session);
    run->session = next;
    exporter->renewed = true;
}

static bool renewal_is_due(struct exporter *exporter) {
    struct kperf_session *session = exporter->run->session;

    return clock_now_ns() >= exporter->renew_at_ns ||
           (kperf_session_refresh(session) == 0 &&
            kperf_session_info(session)->state == KPERF_STATE_FINISHED);
}

static int read_counters(struct exporter *exporter) {
    struct run *run = exporter->run;

    if (run->session && run->options.has_cgroups && renewal_is_due(exporter))
        renew_session(exporter);
    /* When its cgroups are gone, the counts stand until a new session takes over. */
    if (run->session && read_totals(exporter) == 0 &&
        (exporter->totals.counts->state == KPERF_STATE_RUNNING ||
         (exporter->totals.counts->state == KPERF_STATE_FINISHED && run->options.has_cgroups)))
        return 0;
    /* The counts then start from zero, which Prometheus's rate() expects of a counter. */
    totals_deinit(&exporter->totals);
    kperf_session_close(TAKE_PTR(run->session));
    run->error = (struct error){0};

    int r = open_counters(run);

    return r < 0 ? r : read_totals(exporter);
}

int exporter_metrics(struct exporter *exporter, struct output *out, struct error *error) {
    CLEANUP(report_deinit) struct report report = REPORT_INIT;

    report_set_format(&report, &format_prometheus, out, error);
    pthread_mutex_lock(&exporter->lock);

    int r = read_counters(exporter);

    if (r < 0) {
        *error = exporter->run->error;
    } else {
        report.info = kperf_session_info(exporter->run->session);
        /* A ratio since the start would soon stop moving. */
        report.plan = exporter->run->plan;
        report.metric_window = &exporter->totals.window;
        r = report_interval_counts(&report, &exporter->totals.interval);
        exporter->totals.window.rows.count = 0;
        exporter->totals.window.span_ns = 0;
    }
    pthread_mutex_unlock(&exporter->lock);
    return r;
}

static int take_profile(struct run *run, const struct options *options, uint64_t duration_ns,
                        struct output *out) {
    run->options.socket = options->socket;

    int r = run_connect(run);

    if (r < 0)
        return r;
    r = run_check(run, kperf_session_open(run->client, options->profile, &run->session));
    if (r < 0)
        return r;
    for (uint64_t now, end = clock_now_ns() + duration_ns;
         (now = clock_now_ns()) < end && !signals_stop_request();)
        clock_sleep_ns(MIN(end - now, POLL_NS));
    r = run_stop(run);
    if (r < 0)
        return r;
    report_set_format(&run->report, &format_pprof, out, &run->error);
    r = report_begin(&run->report);
    if (r < 0)
        return r;
    r = read_to_end(run);
    return r < 0 ? r : report_end(&run->report);
}

int exporter_profile(struct exporter *exporter, uint64_t duration_ns, struct output *out,
                     struct error *error) {
    CLEANUP(run_deinit) struct run run;

    run_init(&run);

    int r = ++exporter->profiles <= PROFILES_AT_ONCE
                ? take_profile(&run, &exporter->run->options, duration_ns, out)
                : error_set(&run.error, ERROR_BUSY, "Try again when one has ended.",
                            "%d profiles are being taken already.", PROFILES_AT_ONCE);

    exporter->profiles--;
    *error = run.error;
    return r;
}
