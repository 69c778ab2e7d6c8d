/* The table of flags, and what each does with its value. */
#include "client/kperfctl/cli/options.h"
#include "client/kperfctl/cli/probe_files.h"
#include "lib/base/clock.h"
#include "lib/base/file.h"
#include "lib/base/parse.h"
#include "proto/enum_names.h"

#include <fcntl.h>
#include <pwd.h>
#include <strings.h>

#define FIELD(name) offsetof(struct options, name)
#define DURATION_MAX (3650 * 86400 * NS_PER_S)
#define CLOCK_RATE_MAX 100000 /* the kernel's, for cpu-clock and task-clock */
#define RUNS_MAX 100000
#define RETAIN_BYTES_MIN (64 * KIB)

static struct kperf_config *config_for(const struct options *options, const struct flag *flag) {
    return options->profile && flag->group & GROUP_SAMPLING ? options->profile : options->config;
}

static int set_number(struct options *options, const struct flag *flag, size_t option,
                      int64_t value) {
    int r = kperf_config_number(config_for(options, flag), (enum kperf_option)option, value);

    if (r < 0 || flag->group != GROUP_TARGET || !options->profile)
        return r;
    return kperf_config_number(options->profile, (enum kperf_option)option, value);
}

static int set_parsed(struct options *options, const struct flag *flag, size_t option,
                      const char *text, int64_t min, int64_t max) {
    int64_t value;
    int r = parse_int(text, min, max, &value);

    return r < 0 ? r : set_number(options, flag, option, value);
}

static int apply_switch(struct options *options, const struct flag *flag, const char *value) {
    options->keeps |= flag->where == KPERF_OPT_AGGREGATE;
    return set_number(options, flag, flag->where, 1);
}

static int apply_string(struct options *options, const struct flag *flag, const char *value) {
    int r = *value ? kperf_config_string(options->config, (enum kperf_option)flag->where, value)
                   : -EINVAL;

    if (r < 0 || flag->group != GROUP_TARGET || !options->profile)
        return r;
    return kperf_config_string(options->profile, (enum kperf_option)flag->where, value);
}

static int for_each_item(struct options *options, const struct flag *flag, const char *list,
                         const char *separators,
                         int (*apply)(struct options *, const struct flag *, const char *)) {
    CLEANUP(freep) char *copy = strdup(list);

    if (!copy)
        return -ENOMEM;
    for (char *rest = copy, *item; (item = strsep(&rest, separators));) {
        int r = apply(options, flag, item);

        if (r < 0)
            return r;
    }
    return 0;
}

static int apply_cgroups(struct options *options, const struct flag *flag, const char *value) {
    options->has_cgroups = true;
    return for_each_item(options, flag, value, ",", apply_string);
}

static int apply_id(struct options *options, const struct flag *flag, const char *value) {
    return set_parsed(options, flag, flag->where, value, 1, INT32_MAX);
}

/* Spaces and newlines separate too, for -p "$(pidof nginx)". */
static int apply_ids(struct options *options, const struct flag *flag, const char *value) {
    return for_each_item(options, flag, value, ", \n", apply_id);
}

static int apply_rate(struct options *options, const struct flag *flag, const char *value) {
    options->has_rate = true;
    return set_parsed(options, flag, flag->where, value, 1, INT64_MAX);
}

static int apply_frequency(struct options *options, const struct flag *flag, const char *value) {
    int64_t most = CLOCK_RATE_MAX;

    options->max_rate = 0;
    if (strcmp(value, "max") != 0)
        return apply_rate(options, flag, value);
    (void)!file_read_int(AT_FDCWD, "/proc/sys/kernel/perf_event_max_sample_rate", &most);
    options->has_rate = true;
    options->max_rate = MIN(most, CLOCK_RATE_MAX);
    return set_number(options, flag, flag->where, options->max_rate);
}

static int apply_user(struct options *options, const struct flag *flag, const char *value) {
    const struct passwd *account = getpwnam(value);
    int64_t uid = account ? account->pw_uid : 0;

    if (!account && parse_int(value, 0, UINT32_MAX - 1, &uid) < 0)
        return -EINVAL;
    options->user = value;
    options->uid = (uid_t)uid;
    return 0;
}

static int apply_call_graph(struct options *options, const struct flag *flag, const char *value) {
    static const char sized[] = "dwarf,";
    uint64_t bytes;

    options->has_call_graph = true;
    if (!value || strcmp(value, "fp") == 0)
        return set_number(options, flag, flag->where,
                          value ? KPERF_CALL_GRAPH_FP : KPERF_CALL_GRAPH_AUTO);
    if (strcmp(value, "dwarf") == 0)
        return set_number(options, flag, flag->where, KPERF_CALL_GRAPH_DWARF);
    if (strncmp(value, sized, strlen(sized)) != 0 ||
        parse_size(value + strlen(sized), &bytes) < 0 || !bytes || bytes > INT32_MAX)
        return -EINVAL;

    int r = set_number(options, flag, flag->where, KPERF_CALL_GRAPH_DWARF);

    return r < 0 ? r : set_number(options, flag, KPERF_OPT_STACK_BYTES, (int64_t)bytes);
}

static int apply_any_branch(struct options *options, const struct flag *flag, const char *value) {
    return apply_string(options, flag, "any");
}

static int apply_ring_size(struct options *options, const struct flag *flag, const char *value) {
    uint64_t bytes;
    int64_t pages;

    if (parse_int(value, 1, INT32_MAX, &pages) == 0)
        return set_number(options, flag, flag->where, pages * sysconf(_SC_PAGESIZE));
    if (parse_size(value, &bytes) < 0 || !bytes || bytes > INT64_MAX)
        return -EINVAL;
    return set_number(options, flag, flag->where, (int64_t)bytes);
}

static int apply_spe_option(struct options *options, const struct flag *flag, const char *value) {
    static const char latency[] = "min-latency=";

    if (strncmp(value, latency, strlen(latency)) != 0)
        return apply_string(options, flag, value);
    return set_parsed(options, flag, KPERF_OPT_SPE_MIN_LATENCY, value + strlen(latency), 0,
                      INT32_MAX);
}

static int apply_spe(struct options *options, const struct flag *flag, const char *value) {
    options->spe = true;
    return value ? for_each_item(options, flag, value, ",", apply_spe_option) : 0;
}

/* "5m" is minutes and "5M" is mebibytes. A bare number could be either, and is refused. */
static int parse_time_or_size(const char *value, uint64_t *amount, bool *is_time) {
    const char *unit = value + strspn(value, "0123456789. ");

    *is_time = strcmp(unit, "M") != 0 && parse_duration(value, amount) == 0;
    if (!*unit || (!*is_time && parse_size(value, amount) < 0) || !*amount || *amount > INT64_MAX)
        return -EINVAL;
    return 0;
}

static int apply_keep(struct options *options, const struct flag *flag, const char *value) {
    static const char prefix[] = "last:";
    uint64_t amount;
    bool is_time;

    if (strncmp(value, prefix, strlen(prefix)) != 0 ||
        parse_time_or_size(value + strlen(prefix), &amount, &is_time) < 0)
        return -EINVAL;
    options->keeps = true;
    return set_number(options, flag, is_time ? KPERF_OPT_KEEP_NS : KPERF_OPT_KEEP_BYTES,
                      (int64_t)amount);
}

static int apply_retain(struct options *options, const struct flag *flag, const char *value) {
    uint64_t amount;
    bool is_time;

    if (parse_time_or_size(value, &amount, &is_time) < 0 || (!is_time && amount < RETAIN_BYTES_MIN))
        return -EINVAL;
    options->rotation.retain_ns = is_time ? amount : 0;
    options->rotation.retain_bytes = is_time ? 0 : amount;
    return 0;
}

static int apply_traced(struct options *options, const struct flag *flag, const char *value) {
    options->traces = options->sampling = true;
    return apply_string(options, flag, value);
}

static int apply_syscalls(struct options *options, const struct flag *flag, const char *value) {
    return for_each_item(options, flag, value ?: "*", ",", apply_traced);
}

static int apply_probe(struct options *options, const struct flag *flag, const char *value) {
    CLEANUP(buffer_deinit) struct buffer text = {0};

    options->has_probes = true;
    probe_put_absolute(&text, value, strlen(value));
    return buffer_cstring(&text) ? apply_traced(options, flag, buffer_cstring(&text)) : -ENOMEM;
}

static int apply_events(struct options *options, const struct flag *flag, const char *value) {
    CLEANUP(buffer_deinit) struct buffer text = {0};

    options->has_events = true;
    options->has_event_glob |= strpbrk(value, "*?[") != NULL;
    options->has_probes |= probe_events_put_absolute(&text, value);
    return buffer_cstring(&text) ? apply_string(options, flag, buffer_cstring(&text)) : -ENOMEM;
}

/* A bare number would be seconds, which nobody means here, unless it is 0. */
static int apply_slower_than(struct options *options, const struct flag *flag, const char *value) {
    bool bare = !value[strspn(value, "0123456789. ")];
    uint64_t ns;

    if (parse_duration(value, &ns) < 0 || (bare && ns) || ns > DURATION_MAX)
        return -EINVAL;
    options->slower_than_ns = MAX(ns, 1);
    return set_number(options, flag, flag->where, (int64_t)options->slower_than_ns);
}

static int apply_per(struct options *options, const struct flag *flag, const char *value) {
    for (enum kperf_per per = KPERF_PER_SYSTEM; per <= KPERF_PER_CGROUP; per++) {
        if (strcasecmp(value, enum_name(&per_names, per)) == 0) {
            options->per = per;
            return set_number(options, flag, flag->where, per);
        }
    }
    return -EINVAL;
}

static int apply_per_key(struct options *options, const struct flag *flag, const char *value) {
    options->per = (enum kperf_per)flag->where;
    return set_number(options, flag, KPERF_OPT_PER, options->per);
}

static int apply_separator(struct options *options, const struct flag *flag, const char *value) {
    options->format = "stat-csv";
    options->separator = strcmp(value, "\\t") == 0 ? "\t" : value;
    return *value ? 0 : -EINVAL;
}

static int store_runs(struct options *options, const struct flag *flag, const char *value) {
    int64_t runs;

    if (parse_int(value, flag->where == FIELD(repeats), RUNS_MAX, &runs) < 0)
        return -EINVAL;
    memcpy((char *)options + flag->where, &(size_t){(size_t)runs}, sizeof(size_t));
    return 0;
}

static int apply_time_key(struct sort_order *sort, const char *length) {
    sort->keys |= KEY_TIME;
    if (parse_duration(length, &sort->split.slice_ns) < 0)
        return -EINVAL;
    return sort->split.slice_ns < NS_PER_MS || sort->split.slice_ns > DURATION_MAX ? -ERANGE : 0;
}

static int apply_field_key(struct sort_order *sort, const char *name) {
    size_t length = strlen(name);

    if (!length || length >= SPLIT_NAME_BYTES || sort->split.field_count == SPLIT_FIELDS_MAX)
        return -EINVAL;
    sort->keys |= KEY_FIELD;
    memcpy(sort->split.fields[sort->split.field_count++], name, length + 1);
    return 0;
}

static int apply_sort_key(struct options *options, const struct flag *flag, const char *value) {
    static const struct {
        const char *name, *in_perf;
        enum sort_key key;
    } keys[] = {
        {"function", "symbol", KEY_FUNCTION},
        {"function", "sym", KEY_FUNCTION},
        {"module", "dso", KEY_MODULE},
        {"file", "srcfile", KEY_FILE},
        {"line", "srcline", KEY_LINE},
        {"command", "comm", KEY_COMM},
        {"process", "pid", KEY_PROCESS},
        {"thread", "tid", KEY_THREAD},
        {"cpu", "cpu", KEY_CPU},
        {"cgroup", "cgroup", KEY_CGROUP},
        {"address", "addr", KEY_ADDRESS},
    };

    if (strcasecmp(value, "time") == 0)
        return apply_time_key(&options->sort, "1s");
    if (strncasecmp(value, "time=", strlen("time=")) == 0)
        return apply_time_key(&options->sort, value + strlen("time="));
    if (strncasecmp(value, "field=", strlen("field=")) == 0)
        return apply_field_key(&options->sort, value + strlen("field="));
    if (strcasecmp(value, "total") == 0) {
        options->sort.by_total = true;
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (strcasecmp(value, keys[i].name) == 0 || strcasecmp(value, keys[i].in_perf) == 0) {
            options->sort.keys |= keys[i].key;
            return 0;
        }
    }
    return -EINVAL;
}

static int apply_sort(struct options *options, const struct flag *flag, const char *value) {
    return for_each_item(options, flag, value, ",", apply_sort_key);
}

static int apply_limit(struct options *options, const struct flag *flag, const char *value) {
    int64_t rows;

    if (parse_int(value, 0, INT32_MAX, &rows) < 0)
        return -EINVAL;
    options->limit = rows ? (size_t)rows : SIZE_MAX;
    return 0;
}

static int apply_fail_above(struct options *options, const struct flag *flag, const char *value) {
    const char *after = value + strspn(value, "0123456789.");
    char *end;

    options->has_gate = true;
    options->fail_above = strtod(value, &end);
    return end > value && end == after && (!*end || strcmp(end, "%") == 0) ? 0 : -EINVAL;
}

static int store_time(struct options *options, const struct flag *flag, const char *value) {
    uint64_t ns;
    int64_t ms;

    if (strcmp(flag->value, "MS") == 0 &&
        parse_int(value, flag->where != FIELD(delay_ns), INT32_MAX, &ms) == 0)
        ns = (uint64_t)ms * NS_PER_MS;
    else if (parse_duration(value, &ns) < 0 || ns < NS_PER_MS || ns > DURATION_MAX)
        return -EINVAL;
    memcpy((char *)options + flag->where, &ns, sizeof(ns));
    return 0;
}

static int store_text(struct options *options, const struct flag *flag, const char *value) {
    memcpy((char *)options + flag->where, &value, sizeof(value));
    return *value ? 0 : -EINVAL;
}

/* A second one would silently replace the first. */
static int store_text_once(struct options *options, const struct flag *flag, const char *value) {
    const char *earlier;

    memcpy(&earlier, (char *)options + flag->where, sizeof(earlier));
    return earlier ? -EINVAL : store_text(options, flag, value);
}

static int store_bound(struct options *options, const struct flag *flag, const char *value) {
    struct time_bound bound;

    return time_bound_parse(value, &bound) ?: store_text(options, flag, value);
}

static int store_id(struct options *options, const struct flag *flag, const char *value) {
    id_list *list = (void *)((char *)options + flag->where);
    int64_t id;

    return parse_int(value, 0, INT32_MAX, &id) ?: array_push(list, (int32_t)id);
}

static int store_ids(struct options *options, const struct flag *flag, const char *value) {
    return for_each_item(options, flag, value, ", \n", store_id);
}

static int apply_output(struct options *options, const struct flag *flag, const char *value) {
    if (!*value || options->output_count == OUTPUTS_MAX)
        return -EINVAL;
    options->outputs[options->output_count++] = value;
    return 0;
}

static int store_true(struct options *options, const struct flag *flag, const char *value) {
    *((bool *)options + flag->where) = true;
    return 0;
}

#define EXPECTS_TIME \
    "a time, as 03:00, 2026-12-26T03:00, -5min before the end or +1.5s after the start"
#define EXPECTS_REGEX "one regular expression; join several with |, as 'parse|lex'"
static int apply_metrics(struct options *options, const struct flag *flag, const char *value) {
    if (!*value)
        return -EINVAL;
    return flag->letter ? array_push(&options->metrics.names, value)
                        : array_push(&options->metrics.files, value);
}

static int apply_detail(struct options *options, const struct flag *flag, const char *value) {
    options->metrics.detail++;
    return 0;
}

const struct flag flag_table[] = {
    {"event", 'e', "EVENT,...", GROUP_EVENTS, apply_events, KPERF_OPT_EVENT,
     "Events, in perf's syntax; 'kperfctl events' lists them",
     "event names, as task-clock,page-faults"},
    {"filter", 0, "EXPRESSION", GROUP_EVENTS, apply_string, KPERF_OPT_FILTER,
     "A kernel filter for the tracepoints", "an expression, as 'fd == 1'"},
    {"metrics", 'M', "METRIC,...", GROUP_METRICS, apply_metrics, 0,
     "Metrics or their groups; 'kperfctl metrics' lists them", "metrics' names, as ipc,Cache"},
    {"metric-file", 0, "FILE", GROUP_METRIC_FILE, apply_metrics, 0,
     "More metrics, in perf's JSON format; without -M, all of them", "a file or a folder"},
    {"topdown", 0, NULL, GROUP_METRICS, store_true, FIELD(metrics.topdown),
     "Where the pipeline's slots go: frontend, speculation, backend or useful work", NULL},
    {"detailed", 'd', NULL, GROUP_METRICS, apply_detail, 0,
     "Also the data caches; twice, instruction caches and TLBs; three times, prefetches", NULL},

    {"syscalls", 0, "[=NAME,...]", GROUP_TRACE, apply_syscalls, KPERF_OPT_SYSCALL,
     "Time system calls: all, or these; globs work", "names, as --syscalls=read,fdatasync"},
    {"function", 0, "[FILE:]GLOB", GROUP_TRACE, apply_probe, KPERF_OPT_FUNCTION,
     "Time these functions, in the program or its libraries",
     "a name or a glob, as 'libc:malloc' or 'Parser::*'"},
    {"usdt", 0, "[FILE:]PROVIDER:NAME", GROUP_TRACE, apply_probe, KPERF_OPT_USDT,
     "Count these USDT sites, and time pairs such as x__start and x__done",
     "a site or a glob, as 'python:gc__*'"},
    {"slower-than", 0, "TIME", GROUP_TRACE | GROUP_CALLS, apply_slower_than,
     KPERF_OPT_SLOWER_THAN_NS, "List each call that takes this long; with -g, with its stack",
     "a time with its unit, as 5ms or 200us"},

    {"sample", 0, NULL, GROUP_SAMPLING, store_true, FIELD(sampling),
     "Sample, at the default rate of 999 Hz", NULL},
    {"freq", 'F', "HZ|max", GROUP_SAMPLING, apply_frequency, KPERF_OPT_FREQUENCY,
     "Sample this many times a second", "a whole number above 0, as 999, or max"},
    {"count", 'c', "PERIOD", GROUP_SAMPLING, apply_rate, KPERF_OPT_PERIOD,
     "Sample once in this many events", "a whole number above 0, as 100000"},
    {NULL, 'g', NULL, GROUP_SAMPLING | GROUP_TRACE, apply_call_graph, KPERF_OPT_CALL_GRAPH,
     "Call stacks, by the method that gives whole ones", NULL},
    {"call-graph", 0, "fp|dwarf[,BYTES]", GROUP_SAMPLING | GROUP_TRACE, apply_call_graph,
     KPERF_OPT_CALL_GRAPH, "Call stacks, by this method",
     "fp, dwarf, or dwarf and a size, as dwarf,16384"},
    {"lines", 0, NULL, GROUP_SAMPLING | GROUP_TRACE, apply_switch, KPERF_OPT_LINES,
     "Source lines and inlined functions", NULL},
    {"off-cpu", 0, NULL, GROUP_SAMPLING, apply_switch, KPERF_OPT_OFF_CPU,
     "Also where threads wait, and for how long", NULL},
    {"mmap-pages", 'm', "PAGES|SIZE", GROUP_SAMPLING | GROUP_TRACE, apply_ring_size,
     KPERF_OPT_RING_BYTES, "The size of each CPU's ring",
     "a number of pages or a size, as 128 or 4M"},
    {"switch-events", 0, NULL, GROUP_STORE, apply_switch, KPERF_OPT_SWITCH_EVENTS,
     "Also record context switches", NULL},
    {"branch-any", 'b', NULL, GROUP_STORE, apply_any_branch, KPERF_OPT_BRANCH_FILTER,
     "Branch stacks, of every taken branch", NULL},
    {"branch-filter", 'j', "FILTER,...", GROUP_STORE, apply_string, KPERF_OPT_BRANCH_FILTER,
     "Branch stacks, of some: any_call, any_ret, cond, u...", "perf's filter names, as any_call,u"},
    {"spe", 0, "[=OPTION,...]", GROUP_STORE, apply_spe, KPERF_OPT_SPE_FLAG,
     "Arm SPE. Options: loads, stores, branches, retired, l1d-refill, tlb-walk, mispredict, "
     "min-latency=CYCLES, jitter, timestamps, physical-addresses, physical-timestamps, u, k",
     "options, as --spe=loads,min-latency=50"},
    {"keep", 0, "last:SIZE|last:TIME", GROUP_STORE, apply_keep, 0,
     "A flight recorder: keep only the latest samples",
     "a size or a time with its unit, as last:64M or last:5min"},
    {"aggregate", 0, NULL, GROUP_STORE, apply_switch, KPERF_OPT_AGGREGATE,
     "Keep only a count per stack", NULL},

    {"pid", 'p', "PID,...", GROUP_TARGET, apply_ids, KPERF_OPT_PID,
     "Processes, with their threads and children", "process ids, as 1200,1201"},
    {"tid", 't', "TID,...", GROUP_TARGET, apply_ids, KPERF_OPT_TID, "Threads",
     "thread ids, as 1200,1201"},
    {"all-cpus", 'a', NULL, GROUP_TARGET, apply_switch, KPERF_OPT_ALL_CPUS, "The whole system",
     NULL},
    {"cpu", 'C', "CPUS", GROUP_TARGET, apply_string, KPERF_OPT_CPUS,
     "These CPUs, alone or with another target", "a list of CPUs, as 0-3,8"},
    {"cgroup", 'G', "CGROUP,...", GROUP_TARGET, apply_cgroups, KPERF_OPT_CGROUP,
     "Cgroups, from the hierarchy's root; globs work", "cgroup paths, as system.slice"},
    {"unit", 0, "UNIT,...", GROUP_TARGET, apply_cgroups, KPERF_OPT_UNIT, "systemd units",
     "unit names, as nginx.service"},
    {"uid", 'u', "USER", GROUP_TARGET, apply_user, 0,
     "The processes that a user has now, with their children", "a user's name or number"},

    {"name", 0, "NAME", GROUP_NAME, apply_string, KPERF_OPT_NAME,
     "A name to use in place of the id", "a name"},
    {"per", 0, "KEY", GROUP_PER, apply_per, KPERF_OPT_PER,
     "A row per system, cpu, core, numa, socket, thread, process or cgroup",
     "system, cpu, core, numa, socket, thread, process or cgroup"},
    {"duration", 0, "TIME", GROUP_DURATION, store_time, FIELD(duration_ns), "Stop after this long",
     "a time, as 10s, 500ms or 2min"},
    {"timeout", 0, "MS", GROUP_DURATION, store_time, FIELD(duration_ns),
     "The same, in milliseconds", "milliseconds, as 1000"},
    {"delay", 'D', "MS", GROUP_DURATION, store_time, FIELD(delay_ns),
     "Leave out the start of the run", "milliseconds, as 1000"},
    {"repeat", 'r', "RUNS", GROUP_STAT, store_runs, FIELD(repeats),
     "Run this many times, and show the mean and the spread", "a number from 1 to 100000"},
    {"warmup", 0, "RUNS", GROUP_STAT, store_runs, FIELD(warmups),
     "First run this many times without reporting them", "a number from 0 to 100000"},
    {"no-aggr", 'A', NULL, GROUP_STAT, apply_per_key, KPERF_PER_CPU, "--per cpu", NULL},
    {"per-core", 0, NULL, GROUP_STAT, apply_per_key, KPERF_PER_CORE, "--per core", NULL},
    {"per-node", 0, NULL, GROUP_STAT, apply_per_key, KPERF_PER_NUMA, "--per numa", NULL},
    {"per-socket", 0, NULL, GROUP_STAT, apply_per_key, KPERF_PER_SOCKET, "--per socket", NULL},
    {"per-thread", 0, NULL, GROUP_STAT, apply_per_key, KPERF_PER_THREAD, "--per thread", NULL},
    {"field-separator", 'x', "TEXT", GROUP_STAT, apply_separator, 0,
     "perf stat's columns, with this between them", "a separator, as -x,"},
    {"interval-print", 'I', "MS", GROUP_INTERVAL, store_time, FIELD(interval_ns),
     "Print what was counted in each interval", "milliseconds, as 1000"},
    {"output", 'o', "FILE", GROUP_OUTPUT, apply_output, 0,
     "Write here; the extension picks the format, and - is standard output",
     "a file's name, in up to 16 of these flags"},
    {"format", 0, "FORMAT", GROUP_OUTPUT, store_text, FIELD(format), "One of the formats below",
     "a format's name"},
    {"json", 0, NULL, GROUP_OUTPUT, store_true, FIELD(json),
     "--format json; in stat, perf stat's line for each count", NULL},
    {"quiet", 'q', NULL, GROUP_OUTPUT, store_true, FIELD(quiet),
     "No progress or warnings beside the output, and none of a run that has no -o or format", NULL},
    {"sort", 's', "KEY,...", GROUP_RANKING | GROUP_DIFF, apply_sort, 0,
     "Rank by function, module, file, line, address, command, process, thread, cpu, cgroup, "
     "time[=SLICE] or a tracepoint's field=NAME; add total to put callers first",
     "some of function, module, file, line, address, command, process, thread, cpu, cgroup, total, "
     "time or time=100ms, and up to three of field=NAME"},
    {"limit", 0, "ROWS", GROUP_RANKING | GROUP_CALLS | GROUP_DIFF | GROUP_ANNOTATE, apply_limit, 0,
     "Rows in a ranking; 0 for all", "a number of rows, or 0 for all"},
    {"fail-above", 0, "PERCENT", GROUP_DIFF, apply_fail_above, 0,
     "Exit with 3 if a total has grown by more than this, and by more than noise",
     "a percentage, as 5 or 2.5%"},
    {"binary", 0, "FILE", GROUP_ANNOTATE, store_text, FIELD(binary),
     "A copy of the program or library that was recorded", "a file's name"},
    {"source-dir", 0, "DIR", GROUP_ANNOTATE, store_text, FIELD(source_dir),
     "Where the sources are, if not where they were built", "a folder's name"},
    {"rotate", 0, "TIME", GROUP_ROTATE, store_time, FIELD(rotation.every_ns),
     "Begin a new file this often, in the folder that -o names", "a time, as 10min or 1h"},
    {"retain", 0, "TIME|SIZE", GROUP_ROTATE, apply_retain, 0,
     "Remove the folder's oldest files beyond this",
     "a time, or a size of 64K or more, as 7d or 2G"},
    {"since", 0, "TIME", GROUP_FILTER, store_bound, FIELD(filter.since),
     "Only samples from this time: 03:00, 2026-12-26T03:00, -5min before the end or +1.5s after "
     "the start",
     EXPECTS_TIME},
    {"until", 0, "TIME", GROUP_FILTER, store_bound, FIELD(filter.until),
     "Only samples before this time", EXPECTS_TIME},
    {"comm", 0, "REGEX", GROUP_FILTER, store_text_once, FIELD(filter.comm),
     "Only threads whose names match", EXPECTS_REGEX},
    {"only-pid", 0, "PID,...", GROUP_FILTER, store_ids, FIELD(filter.pids), "Only these processes",
     "process ids, as 1200,1201"},
    {"only-tid", 0, "TID,...", GROUP_FILTER, store_ids, FIELD(filter.tids), "Only these threads",
     "thread ids, as 1200,1201"},
    {"focus", 0, "REGEX", GROUP_FILTER, store_text_once, FIELD(filter.focus),
     "Keep the samples with a function, source file or module that matches", EXPECTS_REGEX},
    {"ignore", 0, "REGEX", GROUP_FILTER, store_text_once, FIELD(filter.ignore),
     "Drop those samples", EXPECTS_REGEX},
    {"show", 0, "REGEX", GROUP_FILTER, store_text_once, FIELD(filter.show),
     "Keep only the frames that match; Self goes to the nearest that is left", EXPECTS_REGEX},
    {"hide", 0, "REGEX", GROUP_FILTER, store_text_once, FIELD(filter.hide), "Drop those frames",
     EXPECTS_REGEX},
    {"debug-dir", 0, "DIR", GROUP_FILTER, store_text_once, FIELD(filter.debug_dir),
     "Name stripped code from the debug files in this folder", "a folder"},
    {"debuginfod", 0, NULL, GROUP_FILTER, store_true, FIELD(filter.debuginfod),
     "Name stripped code from the servers in $DEBUGINFOD_URLS", NULL},
    {"all-frames", 0, NULL, GROUP_FILTER, store_true, FIELD(all_frames),
     "In Python, Java and Go, also the frames of the runtime itself", NULL},
    {"consume", 0, NULL, GROUP_READ, store_true, FIELD(consume),
     "Discard the samples once they are safely written", NULL},
    {"follow", 0, NULL, GROUP_READ, store_true, FIELD(follow),
     "Go on reading while the session runs", NULL},
    {"encode", 0, NULL, GROUP_ENCODE, store_true, FIELD(encode),
     "Show the perf_event_attr that an event stands for", NULL},
    {"listen", 0, "[ADDRESS:]PORT", GROUP_SERVE, store_text, FIELD(listen),
     "Where to listen; 127.0.0.1:9464 by default", "an address and a port, as 127.0.0.1:9464"},
    {"profiles", 0, NULL, GROUP_SERVE, store_true, FIELD(profiles),
     "Serve /debug/pprof/profile to whoever can reach the port", NULL},

    {"socket", 0, "PATH", GROUP_COMMON, store_text, FIELD(socket),
     "The daemon's; else $KPERF_SOCKET, else /run/kperfd/kperfd.sock", "a path"},
    {"help", 'h', NULL, GROUP_COMMON, store_true, FIELD(help), "Show this help", NULL},
};

const size_t flag_count = COUNT_OF(flag_table);

_Static_assert(COUNT_OF(flag_table) <= FLAGS_MAX, "FLAGS_MAX is too small");
