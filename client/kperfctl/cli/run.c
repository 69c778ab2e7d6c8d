#include "client/kperfctl/cli/run.h"

#include "client/kperfctl/cli/outputs.h"
#include "client/kperfctl/cli/probe_files.h"
#include "client/kperfctl/cli/progress.h"
#include "client/kperfctl/cli/signals.h"
#include "client/kperfctl/cli/user_processes.h"
#include "client/kperfctl/output/text.h"
#include "lib/base/clock.h"

#include <signal.h>

#define COMMAND_COLUMNS_MAX 120
#define COMMAND_BYTES_MAX (16 * KIB)
#define SHELL_PLAIN "%+,-./0123456789:=@ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz"
#define OPEN_ATTEMPTS_MAX 64

void run_init(struct run *run) {
    *run = (struct run){.out = OUTPUT_IN_MEMORY,
                        .report = REPORT_INIT,
                        .rotation = ROTATION_NONE,
                        .deadline_ns = NO_DEADLINE};
    gethostname(run->host, sizeof(run->host) - 1);
    run->report.host = run->host;
}

void run_deinit(struct run *run) {
    outputs_deinit(&run->report, &run->out);
    last_recording_deinit(&run->last);
    rotation_deinit(&run->rotation);
    filter_free(run->filter);
    buffer_deinit(&run->command_line);
    kperf_result_free(run->counts);
    metric_plan_free(run->plan);
    kperf_reader_free(run->reader);
    kperf_watch_free(run->watch);
    kperf_session_free(run->session);
    kperf_free(run->client);
    options_deinit(&run->options);
    buffer_deinit(&run->command);
}

void run_keep_error(struct run *run) {
    const struct kperf_error *failure = kperf_last_error(run->client);

    if (run->error.kind == ERROR_NONE && failure->cause && *failure->cause)
        error_set(&run->error, ERROR_FAILED, failure->remedy ?: "", "%s", failure->cause);
}

int run_connect(struct run *run) {
    int r = run->client ? 0 : kperf_new(&run->client);

    if (r < 0)
        return error_from_errno(&run->error, r, "connect to kperfd");
    return run_check(run, kperf_connect(run->client, run->options.socket));
}

int run_find_session(struct run *run) {
    int r = run_connect(run);

    if (r < 0)
        return r;
    return run_check(run,
                     kperf_session_find(run->client, run->options.arguments[0], &run->session));
}

enum kperf_kind run_sampling_kind(const struct run *run) {
    return run->options.spe ? KPERF_KIND_SPE : KPERF_KIND_SAMPLING;
}

int run_need_target(struct run *run) {
    if (run->options.has_target)
        return 0;
    return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                     "Give -p PID, -t TID, -a, -C CPUS, -G CGROUP, -u USER or --unit UNIT, or a "
                     "command after --.",
                     "%s needs something to observe.", run->verb);
}

static int run_complete_config(struct run *run, enum kperf_kind kind) {
    struct kperf_config *config = run->options.config;
    bool on_exec = run->child.pid && !run->options.has_target;
    bool lines = run->options.sort.keys & (KEY_FILE | KEY_LINE);

    /* With these values only memory can fail. */
    if (kperf_config_number(config, KPERF_OPT_KIND, kind) < 0 ||
        kperf_config_number(config, on_exec ? KPERF_OPT_ON_EXEC : KPERF_OPT_START, 1) < 0 ||
        (on_exec && kperf_config_number(config, KPERF_OPT_PID, run->child.pid) < 0) ||
        (run->options.auto_call_graph &&
         kperf_config_number(config, KPERF_OPT_CALL_GRAPH, KPERF_CALL_GRAPH_AUTO) < 0) ||
        (run->options.all_cpus && kperf_config_number(config, KPERF_OPT_ALL_CPUS, 1) < 0) ||
        (run->options.detached && kperf_config_number(config, KPERF_OPT_DETACHED, 1) < 0) ||
        (run->buffered && kperf_config_number(config, KPERF_OPT_BUFFERED, 1) < 0) ||
        (lines && kperf_config_number(config, KPERF_OPT_LINES, 1) < 0))
        return -ENOMEM;
    return on_exec && run->options.has_probes ? probe_files_add(config, run->child.program) : 0;
}

static int run_add_user(struct run *run) {
    size_t withheld;
    int r = user_processes_add(run->options.config, run->options.uid, &withheld);

    if (r == 0)
        return error_set(&run->error, ERROR_NO_SUCH_PROCESS, "Start one, or choose another target.",
                         "The user %s has no process that you can see.", run->options.user);
    if (r > 0 && withheld)
        warnings_add(&run->report.own_warnings, "processesLeftOut",
                     "%zu of your processes %s left out, for having privileges or not being "
                     "dumpable.",
                     withheld, withheld == 1 ? "is" : "are");
    return MIN(r, 0);
}

static int run_add_metrics(struct run *run) {
    struct options *options = &run->options;
    bool all_cpus = !options->part_of_cores && (options->has_target || !run->child.pid);
    struct metric_scope scope = {options->has_events, all_cpus && options->per != KPERF_PER_CPU};

    if (metric_request_is_empty(&options->metrics) || options->has_metric_events)
        return 0;

    int r = run->plan
                ? 0
                : metric_plan_new(&options->metrics, scope, run->client, &run->plan, &run->error);

    if (r < 0)
        return r;
    run->report.plan = run->plan;
    options->has_metric_events = true;
    return metric_plan_configure(run->plan, options->config);
}

/* `r` is how the open went. */
static int run_check_metrics(struct run *run, int r) {
    if (!run->plan)
        return r;
    if (r < 0) {
        metric_plan_explain(run->plan, &run->error);
        return r;
    }
    r = metric_plan_check(run->plan, kperf_session_info(run->session), &run->error);
    if (r < 0)
        kperf_session_close(TAKE_PTR(run->session));
    return r;
}

/* What is left of the quota sample-rate, or 0. */
static int64_t run_sample_rate_left(struct run *run) {
    CLEANUP(resultp) const struct kperf_host *host = NULL;

    if (kperf_describe_host(run->client, false, &host) < 0)
        return 0;
    for (size_t i = 0; i < host->quota_count; i++) {
        const struct kperf_quota *quota = host->quotas[i];

        if (strcmp(quota->name, "sample-rate") == 0 && quota->used < quota->limit)
            return (int64_t)MIN(quota->limit - quota->used, INT64_MAX);
    }
    return 0;
}

/*
 * Three things are known only by trying: that no process of -u has exited since it was listed, how
 * many events must share the quota under -F max, and that the daemon is new enough to buffer.
 */
int run_open_session(struct run *run, enum kperf_kind kind) {
    struct options *options = &run->options;
    int64_t rate = options->max_rate, rate_left = 0, shares = 0;
    int r = run->client ? 0 : run_connect(run);

    if (r == 0 && rate)
        rate_left = run_sample_rate_left(run);
    for (size_t attempt = 1; r == 0; attempt++) {
        if ((r = run_complete_config(run, kind)) < 0 || (r = run_add_metrics(run)) < 0 ||
            (options->user && (r = run_add_user(run)) < 0) ||
            (rate && (r = kperf_config_number(options->config, KPERF_OPT_FREQUENCY, rate)) < 0))
            return r;
        r = kperf_session_open(run->client, options->config, &run->session);

        bool over_rate = r == -EDQUOT && rate_left > shares &&
                         strstr(kperf_last_error(run->client)->cause, "sample-rate");
        bool cannot_buffer = r == -EINVAL && run->buffered &&
                             strstr(kperf_last_error(run->client)->cause, "'buffered'");

        if (attempt == OPEN_ATTEMPTS_MAX ||
            !(over_rate || cannot_buffer || (r == -ESRCH && options->user)))
            break;
        run->buffered &= !cannot_buffer;
        while (over_rate && rate > 1 && rate_left / ++shares >= rate) {
        }
        rate = over_rate ? MAX(rate_left / MAX(shares, 1), 1) : rate;
        r = options_renew_config(options);
    }
    if (r == 0 && rate < options->max_rate)
        warnings_add(&run->report.own_warnings, "rateLimited",
                     "-F max is %s Hz, as the quota sample-rate allows no more.",
                     figure_count((uint64_t)rate).text);
    return run_check_metrics(run, run_check(run, r));
}

static int run_open_rotation(struct run *run) {
    const struct options *options = &run->options;
    const char *problem = NULL;

    if (!options->rotation.every_ns)
        problem = "--retain needs --rotate.";
    else if (options->output_count != 1 || strcmp(options->outputs[0], "-") == 0)
        problem = "--rotate needs one -o, which names a folder.";
    else if (options->format && format_named(options->format) != &format_kperf)
        problem =
            "--rotate writes only the format kperf, from which 'kperfctl report' makes others.";
    else if (options->keeps || options->per || filter_needs_end(run->filter))
        problem = "--rotate cannot go with --keep, --aggregate, --per or a time before the end.";
    if (problem)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Write it as: kperfctl record TARGET --rotate 10min --retain 7d -o DIR",
                         "%s", problem);
    report_set_format(&run->report, &format_kperf, &run->out, &run->error);
    run->report.baseline = &run->baseline;
    return rotation_init(&run->rotation, options->outputs[0], options->rotation, &run->error)
               ?: rotation_open(&run->rotation, &run->out, &run->error);
}

int run_open_report(struct run *run, enum kperf_kind kind) {
    const struct options *options = &run->options;
    struct report *report = &run->report;
    int r = run->filter ? 0 : filter_new(&options->filter, &run->filter, &run->error);

    if (r < 0)
        return r;
    if (run->filter && kind == KPERF_KIND_COUNTING)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Use --per to split its counts.",
                         "Filters are for samples, and this session counts.");
    if (filter_narrows(run->filter) && options->per > KPERF_PER_SYSTEM)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Use --sort in place of --per.",
                         "The rows of --per count every sample, so they cannot be filtered.");
    report->sort = options->sort;
    report->limit = options->limit;
    report->all_frames = options->all_frames;
    report->slower_than_ns = options->slower_than_ns;
    report->event_glob = options->has_event_glob;
    report->separator = options->separator;
    report->intervals = options->interval_ns > 0;
    /* A limit on file size is then an error, like a full disk. */
    run->ignores_sigxfsz |= signal(SIGXFSZ, SIG_IGN) != SIG_IGN;
    if (options->rotation.every_ns || options->rotation.retain_ns || options->rotation.retain_bytes)
        return run_open_rotation(run);

    struct output_request request = {options, kind, run->launching, run->child.pid != 0,
                                     &run->error};

    return outputs_open(&request, report, &run->out);
}

int run_renew_info(struct run *run) {
    run->report.info = filter_describe(run->filter, kperf_session_info(run->session));
    return run->report.info ? 0 : -ENOMEM;
}

int run_fit_filter(struct run *run) {
    int r =
        filter_start(run->filter, kperf_session_info(run->session), run->launching, &run->error);

    return r < 0 ? r : run_renew_info(run);
}

int run_begin_samples(struct run *run) {
    int r = run_fit_filter(run);

    return r < 0 ? r : report_begin(&run->report);
}

int run_open_output(struct run *run) {
    if (run->options.output_count > 1)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Run it once for each.",
                         "%s writes one output, and -o was given %zu times.", run->verb,
                         run->options.output_count);
    return output_open(&run->out, run->options.outputs[0], 0, &run->error);
}

int run_open_local_listing(struct run *run) {
    const struct options *options = &run->options;
    const struct format *format = outputs_format(options, 0);

    if (format != &format_text && format != &format_json)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Use --format text or --format json.",
                         "%s has no format '%s'.", run->verb,
                         format ? format->name : options->format);

    int r = run_open_output(run);

    return r < 0 ? r : format == &format_json;
}

int run_open_listing(struct run *run) {
    int json = run_open_local_listing(run);
    int r = json < 0 ? json : run_connect(run);

    return r < 0 ? r : json;
}

void run_print_warnings(struct run *run) {
    report_gather_warnings(&run->report, kperf_session_info(run->session), NULL);
    report_warn_on_stderr(&run->report);
}

static void run_describe_command(struct run *run) {
    CLEANUP(buffer_deinit) struct buffer words = {0};

    for (char **word = run->options.arguments; *word; word++) {
        buffer_text(&words, words.size ? " " : "");
        text_safe(&words, *word);
    }
    buffer_byte(&run->command, '\'');
    text_fit(&run->command, buffer_cstring(&words) ?: "", COMMAND_COLUMNS_MAX);
    buffer_byte(&run->command, '\'');
    run->report.subject = buffer_cstring(&run->command);
}

/* The session runs during -D too, so that it follows the exec and the forks, and is then reset. */
static int run_delay(struct run *run) {
    uint64_t end_ns = clock_now_ns() + run->options.delay_ns;

    while (!run_is_over(run) && clock_now_ns() < end_ns)
        signals_wait(-1, -1, end_ns);
    if (run_is_over(run))
        warnings_add(&run->report.own_warnings, "endedInDelay",
                     "The run ended within the delay of -D, so nothing was measured.");

    int r = run_check(run, kperf_session_reset(run->session));

    return r < 0 ? r : run_fit_filter(run);
}

static int run_release(struct run *run) {
    int r = run->child.pid ? child_release(&run->child, &run->error) : 0;

    run->deadline_ns = NO_DEADLINE;
    if (r == 0 && run->options.delay_ns)
        r = run_delay(run);
    if (run->options.duration_ns)
        run->deadline_ns = clock_now_ns() + run->options.duration_ns;
    return r;
}

int run_relaunch(struct run *run) {
    struct options *options = &run->options;

    run->report.info = NULL;
    kperf_watch_free(TAKE_PTR(run->watch));

    int r = run_check(run, kperf_session_close(TAKE_PTR(run->session)));

    if (r < 0 || (r = options_renew_config(options)) < 0)
        return r;
    if (options->argument_count) {
        signal(SIGXFSZ, run->ignores_sigxfsz ? SIG_DFL : SIG_IGN);
        r = child_fork(&run->child, options->arguments, &run->error);
        signal(SIGXFSZ, SIG_IGN);
    }
    if (r < 0 || (r = run_open_session(run, KPERF_KIND_COUNTING)) < 0)
        return r;
    run->report.info = kperf_session_info(run->session);
    return run_release(run);
}

/* perf's formats say how many CPUs a core, a node or a socket has. */
static int run_fetch_topology(struct run *run) {
    if (!report_any_format(&run->report, FORMAT_TOPOLOGY) || run->options.per <= KPERF_PER_CPU ||
        run->options.per > KPERF_PER_SOCKET)
        return 0;
    return run_check(run, kperf_describe_host(run->client, false, &run->report.topology));
}

static void quote_for_shell(struct buffer *out, const char *word) {
    if (*word && !word[strspn(word, SHELL_PLAIN)]) {
        buffer_text(out, word);
        return;
    }
    buffer_byte(out, '\'');
    for (; *word; word++)
        buffer_append(out, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    buffer_byte(out, '\'');
}

static void run_quote_command(struct run *run) {
    struct buffer *line = &run->command_line;

    buffer_clear(line);
    for (char **word = run->options.arguments; *word; word++) {
        buffer_text(line, line->size ? " " : "");
        quote_for_shell(line, *word);
    }
    if (line->size > COMMAND_BYTES_MAX) {
        line->size = COMMAND_BYTES_MAX;
        buffer_text(line, "...");
    }
    run->report.command = line->size ? buffer_cstring(line) : NULL;
}

int run_launch(struct run *run, enum kperf_kind kind) {
    struct options *options = &run->options;
    int r = options->argument_count ? child_fork(&run->child, options->arguments, &run->error)
                                    : run_need_target(run);

    if (r < 0)
        return r;
    run->launching = true;
    run_quote_command(run);
    r = run_open_report(run, kind);
    if (r < 0)
        return r;
    r = signals_catch();
    if (r < 0)
        return r;
    run->buffered = kind != KPERF_KIND_COUNTING && !report_any_format(&run->report, FORMAT_STREAMS);
    r = run_open_session(run, kind);
    if (r < 0)
        return r;
    run->report.info = kperf_session_info(run->session);
    if (!options->has_target)
        run_describe_command(run);
    if (kind != KPERF_KIND_COUNTING && (r = run_begin_samples(run)) < 0)
        return r;
    r = run_fetch_topology(run);
    /* A COMMAND that nobody wants any more is never started. */
    if (r == 0 && run->child.pid && signals_stop_request())
        return -EINTR;
    return r < 0 ? r : run_release(run);
}

bool run_is_over(struct run *run) {
    return signals_stop_request() || child_has_exited(&run->child) ||
           (run->deadline_ns != NO_DEADLINE && clock_now_ns() >= run->deadline_ns);
}

int run_report_counts(struct run *run) {
    CLEANUP(resultp) const struct kperf_counts *previous = TAKE_PTR(run->counts);
    int r = run_check(run, kperf_session_counts(run->session, run->options.per, &run->counts));

    return r < 0 ? r : report_counts(&run->report, run->counts, previous);
}

/* 1 once the watched session has ended by itself, as when its targets have exited. */
static int run_has_ended(struct run *run) {
    enum kperf_state state;
    size_t index;
    int r = -EAGAIN;

    while (run->watch && (r = kperf_watch_next(run->watch, 0, &index, &state)) >= 0)
        if (state != KPERF_STATE_RUNNING)
            return 1;
    return r == -EAGAIN ? 0 : run_check(run, r);
}

int run_wait(struct run *run, const char *progress_text) {
    /* A COMMAND's exit is the end, so its session needs no watch. */
    int r = run->child.pid ? 0 : kperf_watch_new(&run->session, 1, &run->watch);

    if (r < 0)
        return run_check(run, r);

    CLEANUP(progress_clear) struct progress progress;
    uint64_t interval = run->options.interval_ns, started = clock_now_ns();
    uint64_t tick = interval ? started + interval : NO_DEADLINE;

    progress_init(&progress, interval ? &run->out : NULL);
    while (!run_is_over(run)) {
        uint64_t now = clock_now_ns();

        r = run_has_ended(run);
        if (r != 0)
            return MIN(r, 0);
        if (interval && now >= tick) {
            r = run_report_counts(run);
            if (r < 0)
                return r;
            /* Ticks stay on the grid that began at the start, however late this one was. */
            tick = started + ((clock_now_ns() - started) / interval + 1) * interval;
        } else if (now >= progress.next_ns) {
            progress_show(&progress, progress_text);
        } else {
            signals_wait(run->watch ? kperf_watch_fd(run->watch) : -1, -1,
                         MIN(MIN(tick, progress.next_ns), run->deadline_ns));
        }
    }
    return 0;
}

int run_stop(struct run *run) {
    int r = run_check(run, kperf_session_stop(run->session));

    if (run_renew_info(run) < 0 || r < 0)
        return r < 0 ? r : -ENOMEM;
    child_terminate(&run->child);
    return 0;
}

int run_finish(struct run *run) {
    int r = run->report.out ? report_commit(&run->report, false)
                            : output_commit(&run->out, false, &run->error);

    return r < 0 ? r : child_reap(&run->child);
}
