#include "client/kperfctl/cli/dispatch.h"

#include "client/kperfctl/cli/perf_equivalents.h"
#include "client/kperfctl/cli/progress.h"
#include "client/kperfctl/cli/signals.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/base/suggestions.h"

#include <fcntl.h>
#include <locale.h>
#include <sys/resource.h>

#define HELP_WIDTH 100
#define ANY_NUMBER SIZE_MAX
#define ANY_FILES (SIZE_MAX - 1) /* flags may follow these, as they may not a COMMAND */
#define GROUPS_WHAT (GROUP_EVENTS | GROUP_SAMPLING | GROUP_STORE)
#define GROUPS_METRICS (GROUP_METRICS | GROUP_METRIC_FILE)
#define GROUPS_RUN (GROUP_TARGET | GROUP_PER | GROUP_DURATION | GROUP_OUTPUT)

static const struct verb {
    const char *name;
    int (*run)(struct run *run); /* NULL for serve */
    unsigned groups;
    size_t least, most; /* arguments; ANY_NUMBER is a COMMAND */
    const char *usage;
    const char *summary;
    const char *examples;
} verbs[] = {
    {"stat", verb_stat, GROUP_EVENTS | GROUPS_METRICS | GROUPS_RUN | GROUP_INTERVAL | GROUP_STAT, 0,
     ANY_NUMBER, "[FLAGS] (TARGET | -- COMMAND)",
     "Count events while a command runs, or for a time",
     "  kperfctl stat -- gzip -9 -k big.txt\n"
     "  kperfctl stat --topdown -M ipc -- ./solver\n"
     "  kperfctl stat -e task-clock,page-faults -p 1234 --per thread --duration 5s\n"
     "  kperfctl stat -e cycles,instructions -a --per socket -I 1000\n"
     "  kperfctl stat -r 10 --warmup 1 -o before.json -- ./bench\n"},
    {"record", verb_record, GROUPS_WHAT | GROUPS_RUN | GROUP_RANKING | GROUP_FILTER | GROUP_ROTATE,
     0, ANY_NUMBER, "[FLAGS] (TARGET | -- COMMAND)", "Profile while a command runs, or for a time",
     "  kperfctl record -g -- gzip -9 -k big.txt\n"
     "  kperfctl record -g -o profile.html -p 1234 --duration 10s\n"
     "  kperfctl record -g -o run.kperf -o run.html -- make\n"
     "  kperfctl record -g -F 99 -a --rotate 10min --retain 7d -o profiles\n"
     "  kperfctl record -g --off-cpu -- ./server\n"
     "  kperfctl record -e syscalls:sys_enter_write --filter 'fd == 2' -o writes.jsonl -- make\n"},
    {"trace", verb_trace,
     GROUP_TRACE | GROUP_CALLS | GROUP_TARGET | GROUP_DURATION | GROUP_OUTPUT | GROUP_FILTER |
         GROUP_ROTATE,
     0, ANY_NUMBER, "CALLS [FLAGS] (TARGET | -- COMMAND)",
     "Time each system call, or each call of a function",
     "  kperfctl trace --syscalls -- git status\n"
     "  kperfctl trace --syscalls=fdatasync --slower-than 5ms -g -p 1234 --duration 1min\n"
     "  kperfctl trace --function 'Parser::*' --function libc:malloc -- ./compiler big.c\n"
     "  kperfctl trace --usdt 'python:gc__*' -o gc.kperf -- python3 app.py\n"},
    {"report", verb_report, GROUP_OUTPUT | GROUP_RANKING | GROUP_CALLS | GROUP_FILTER, 0, ANY_FILES,
     "[FILE|DIR ...] [FLAGS]", "Report saved profiles, or else the last recording",
     "  kperfctl report --sort line\n"
     "  kperfctl report run.kperf --focus parse --hide libc -o parse.html\n"
     "  kperfctl report profiles --since 03:00 --until 03:05\n"},
    {"script", verb_script, GROUP_OUTPUT | GROUP_FILTER, 0, ANY_FILES, "[FILE|DIR ...] [FLAGS]",
     "Print every saved sample, as perf script does",
     "  kperfctl script run.kperf --since +2s --until +3s\n"},
    {"annotate", verb_annotate, GROUP_OUTPUT | GROUP_FILTER | GROUP_ANNOTATE, 0, 2,
     "[FILE|DIR] [FUNCTION] [FLAGS]",
     "Show a function's source lines and instructions with their shares; by default the hottest's",
     "  kperfctl annotate parse_row\n"
     "  kperfctl annotate run.kperf parse_row --binary ./server-1.2 --source-dir ~/src/server\n"},
    {"diff", verb_diff, GROUP_OUTPUT | GROUP_FILTER | GROUP_DIFF, 0, 2, "BEFORE AFTER [FLAGS]",
     "Compare two profiles, or two JSON reports of counts",
     "  kperfctl diff before.json after.json --fail-above 5\n"
     "  kperfctl diff before.kperf after.kperf -o - -o change.html\n"},
    {"top", verb_top, GROUP_EVENTS | GROUP_SAMPLING | GROUP_TARGET, 0, 0, "[FLAGS] [TARGET]",
     "Show the hottest functions live; of the whole system if you may, or else of your processes",
     "  kperfctl top -p 1234\n"
     "  kperfctl top --unit postgresql.service --off-cpu\n"},
    {"start", verb_start, GROUPS_WHAT | GROUP_TRACE | GROUP_TARGET | GROUP_NAME | GROUP_PER, 0,
     ANY_NUMBER, "[FLAGS] (TARGET | -- COMMAND)",
     "Start a session that outlives this command, and print its id",
     "  id=$(kperfctl start -e task-clock,page-faults -p 1234)\n"
     "  kperfctl start -g --keep last:5min --name recorder --unit nginx.service\n"
     "  kperfctl start -g --name server -- ./server --port 8080\n"},
    {"stop", verb_stop, 0, 1, 1, "SESSION", "Pause a session; its data stays",
     "  kperfctl stop \"$id\"\n"},
    {"resume", verb_resume, 0, 1, 1, "SESSION", "Go on with a session that was stopped",
     "  kperfctl resume \"$id\"\n"},
    {"reset", verb_reset, 0, 1, 1, "SESSION",
     "Set a session's counts to zero and discard its samples", "  kperfctl reset \"$id\"\n"},
    {"read", verb_read,
     GROUP_CALLS | GROUP_PER | GROUP_OUTPUT | GROUP_RANKING | GROUP_READ | GROUP_FILTER, 1, 1,
     "SESSION [FLAGS]", "Report a session's counts or samples so far",
     "  kperfctl read \"$id\" --format json\n"
     "  kperfctl read recorder -o incident.html\n"
     "  kperfctl read recorder --sort thread,function\n"
     "  kperfctl read \"$id\" --follow --consume --format jsonl\n"},
    {"close", verb_close, 0, 1, 1, "SESSION", "End a session and discard its data",
     "  kperfctl close \"$id\"\n"},
    {"sessions", verb_sessions, GROUP_OUTPUT, 0, 0, "[FLAGS]", "List your sessions",
     "  kperfctl sessions\n  kperfctl sessions --format json\n"},
    {"events", verb_events, GROUP_OUTPUT | GROUP_ENCODE, 0, 1, "[PATTERN] | --encode EVENT",
     "List and search the events, and whether you can use each; also 'list'",
     "  kperfctl events cache\n"
     "  kperfctl events 'sched:*'\n"
     "  kperfctl events --encode skx::MEM_LOAD_RETIRED:L3_MISS\n"},
    {"metrics", verb_metrics, GROUP_OUTPUT | GROUP_METRIC_FILE, 0, 1, "[PATTERN] [FLAGS]",
     "List and search the metrics that -M takes",
     "  kperfctl metrics cache\n"
     "  kperfctl metrics --metric-file pipeline.json\n"},
    {"doctor", verb_doctor, GROUP_OUTPUT, 0, 0, "[FLAGS]",
     "Say what you can do on this host, and how to get the rest", "  kperfctl doctor\n"},
    {"serve", NULL,
     GROUP_EVENTS | GROUPS_METRICS | GROUP_SAMPLING | GROUP_TARGET | GROUP_PER | GROUP_SERVE, 0, 0,
     "[FLAGS] [TARGET]", "Serve counts to Prometheus, and profiles if asked to",
     "  kperfctl serve -a -e cycles,instructions --per socket\n"
     "  kperfctl serve -G 'system.slice/*' --per cgroup --listen 0.0.0.0:9464\n"
     "  kperfctl serve -p 1234 --profiles -F 49\n"},
};

static const struct verb *verb_named(const char *name) {
    name = strcmp(name, "list") == 0 ? "events" : name;
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (strcmp(verbs[i].name, name) == 0)
            return &verbs[i];
    return NULL;
}

static int refuse_verb(const char *name, struct error *error) {
    struct suggestions suggestions = suggestions_for(name);
    const char *equivalent = perf_verb_equivalent(name);

    if (equivalent)
        return error_set(error, ERROR_INVALID_ARGUMENT, equivalent,
                         "kperfctl does not have perf's verb '%s'.", name);
    error_set(error, ERROR_INVALID_ARGUMENT,
              "'kperfctl --help' lists the verbs; flags go after the verb.",
              "There is no verb '%s'.", name);
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        suggestions_offer(&suggestions, verbs[i].name, verbs[i].name);
    suggestions_offer(&suggestions, "list", "list");
    suggestions_to_remedy(&suggestions, error);
    return -EINVAL;
}

static void be_quiet(struct run *run, const struct verb *verb) {
    run->report.quiet = true;
    progress_disable();
    if ((verb->groups & GROUP_DURATION) && !run->options.output_count && !run->options.format)
        run->options.outputs[0] = "/dev/null";
}

static void print_overview(struct buffer *out) {
    buffer_text(out, "Usage: kperfctl [--socket PATH] VERB ...\n\n"
                     "Count and profile through kperfd, with no privileges.\n\n");
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        buffer_printf(out, "  %-10s%s\n", verbs[i].name, verbs[i].summary);
    buffer_text(out, "\nExamples:\n"
                     "  kperfctl stat -- gzip -9 -k big.txt\n"
                     "  kperfctl record -g -o profile.html -- gzip -9 -k big.txt\n\n"
                     "'kperfctl VERB --help' has each verb's flags and examples.\n");
}

static void print_formats(struct buffer *out, const char *subject, enum kperf_kind kind) {
    buffer_printf(out, "Formats for %s: ", subject);
    format_list(out, kind);
    buffer_byte(out, '\n');
}

static void print_help(struct output *out, const struct verb *verb) {
    out->width = MIN(out->width ?: HELP_WIDTH, HELP_WIDTH);
    buffer_printf(&out->buffer, "Usage: kperfctl %s %s\n\n%s.\n\n", verb->name, verb->usage,
                  verb->summary);
    options_print_help(out, verb->groups);
    if (verb->groups & GROUP_OUTPUT)
        buffer_byte(&out->buffer, '\n');
    if (verb->groups & (GROUP_INTERVAL | GROUP_READ))
        print_formats(&out->buffer, "counts", KPERF_KIND_COUNTING);
    if (verb->groups & GROUP_RANKING)
        print_formats(&out->buffer, "samples", KPERF_KIND_SAMPLING);
    if (verb->groups & GROUP_CALLS)
        buffer_text(&out->buffer, "Formats for traces: " TRACE_FORMATS "\n");
    else if (verb->groups & GROUP_DIFF)
        buffer_text(&out->buffer, "Formats: text, json, flamegraph\n");
    else if (verb->run == verb_script)
        buffer_text(&out->buffer, "Formats: script, jsonl\n");
    else if ((verb->groups & GROUP_OUTPUT) && !(verb->groups & (GROUP_PER | GROUP_RANKING)))
        buffer_text(&out->buffer, "Formats: text, json\n");
    buffer_printf(&out->buffer, "\nExamples:\n%s", verb->examples);
}

/* Prints a verb's help, the overview or the version. */
static int print_usage(struct run *run, const struct verb *verb, bool version) {
    int r = output_open(&run->out, NULL, 0, &run->error);

    if (version)
        buffer_text(&run->out.buffer, "kperfctl " KPERF_VERSION "\n");
    else if (verb)
        print_help(&run->out, verb);
    else
        print_overview(&run->out.buffer);
    return r < 0 ? r : output_flush(&run->out, &run->error);
}

static int check_arguments(struct run *run, const struct verb *verb) {
    const struct options *options = &run->options;

    if (options->user && (verb->groups & GROUP_SERVE))
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Use --unit user-UID.slice, which covers later processes too.",
                         "serve does not take -u.");
    if (options->argument_count < verb->least)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "'kperfctl sessions' lists their ids and names.", "%s needs a session.",
                         verb->name);
    if (options->argument_count <= verb->most)
        return 0;
    error_set(&run->error, ERROR_INVALID_ARGUMENT, "", "%s does not expect '%s'.", verb->name,
              options->arguments[verb->most]);
    error_remedy(&run->error, "Usage: kperfctl %s %s.%s", verb->name, verb->usage,
                 verb->groups & GROUP_TARGET ? " Only stat, record, trace and start run a command."
                                             : "");
    return -EINVAL;
}

/* Steps over "--socket PATH" before the verb. */
static char **take_socket(struct options *options, char **word) {
    static const char joined[] = "--socket=";

    while (*word) {
        if (strncmp(*word, joined, strlen(joined)) == 0)
            options->socket = *word + strlen(joined);
        else if (strcmp(*word, "--socket") == 0 && word[1])
            options->socket = *++word;
        else
            break;
        word++;
    }
    return word;
}

static int run_arguments(struct run *run, char **words, char **end, int (*serve)(struct run *run)) {
    if (!*words) {
        int r = print_usage(run, NULL, false);

        return r < 0 ? r : STATUS_USAGE;
    }
    if (strcmp(*words, "--version") == 0 || strcmp(*words, "version") == 0)
        return print_usage(run, NULL, true);
    if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0 || strcmp(*words, "help") == 0)
        return print_usage(run, words[1] ? verb_named(words[1]) : NULL, false);

    const struct verb *verb = verb_named(*words);

    if (!verb)
        return refuse_verb(*words, &run->error);
    run->verb = verb->name;

    int r = options_parse(&run->options, verb->groups, verb->most == ANY_NUMBER, (int)(end - words),
                          words, &run->error);

    if (r < 0)
        return r;
    if (run->options.help)
        return print_usage(run, verb, false);
    if (run->options.quiet)
        be_quiet(run, verb);
    r = check_arguments(run, verb);
    return r < 0 ? r : (verb->run ?: serve)(run);
}

/* The daemon's failures never come with these numbers, so they are this process's own limits. */
static void advise_on_limits(struct error *error, int r) {
    struct rlimit files = {0};

    if (r == -ENFILE)
        error_remedy(error, "Close other programs, or have the sysctl fs.file-max raised.");
    if (r == -EMFILE && getrlimit(RLIMIT_NOFILE, &files) == 0)
        error_remedy(error, "Raise the limit on open files from %ju, as with 'ulimit -n %ju'.",
                     (uintmax_t)files.rlim_cur, (uintmax_t)MAX(2 * files.rlim_cur, 64));
}

/* A signal before the COMMAND's exec is no failure, whatever it made fail. 0 if there was none. */
static int status_if_interrupted(struct run *run) {
    if (!run->child.waiting)
        return 0;

    int status = child_reap(&run->child);

    if (signals_stop_request())
        return STATUS_SIGNALLED + signals_stop_request();
    return status > STATUS_SIGNALLED ? status : 0;
}

static int report_failure(struct run *run, int r) {
    CLEANUP(output_deinit) struct output out = OUTPUT_IN_MEMORY;
    bool usage = run->error.kind == ERROR_INVALID_ARGUMENT;

    error_from_errno(&run->error, r, "finish");
    advise_on_limits(&run->error, r);
    if (output_open(&out, NULL, OUTPUT_STDERR, NULL) == 0) {
        text_notice(&out, STYLE_RED, "kperfctl", run->error.cause);
        if (*run->error.remedy) {
            text_pad(&out.buffer, strlen("kperfctl: "));
            text_wrap(&out, strlen("kperfctl: "), run->error.remedy);
        }
        (void)!output_flush(&out, NULL);
    }

    /* A COMMAND is not cut short because measuring it went wrong. */
    int status = child_reap(&run->child);

    return r == -ENOEXEC && status ? status : usage ? STATUS_USAGE : EXIT_FAILURE;
}

/* Else a socket or a file would take a closed stream's number, and get what is meant for it. */
static void reserve_standard_fds(void) {
    int fd;

    while ((fd = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO) {
    }
    closep(&fd);
}

int dispatch(int argc, char **argv, int (*serve)(struct run *run)) {
    CLEANUP(run_deinit) struct run run;

    run_init(&run);
    run.argv = argv;
    reserve_standard_fds();
    setlocale(LC_CTYPE, "");

    int r = run_arguments(&run, take_socket(&run.options, argv + (argc > 0)), argv + argc, serve);

    return r < 0 ? status_if_interrupted(&run) ?: report_failure(&run, r) : r;
}
