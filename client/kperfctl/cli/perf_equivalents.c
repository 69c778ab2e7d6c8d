#include "client/kperfctl/cli/perf_equivalents.h"

#include "lib/base/macro.h"

#include <string.h>

#define THROUGH_PERF "'kperfctl record -o perf.data' writes a file that perf reads."

/* Names are separated by spaces. */
static const struct perf_verb {
    const char *names, *remedy;
} perf_verbs[] = {
    {"archive buildid-cache buildid-list",
     "A .kperf file holds its own names, so copy it as it is."},
    {"c2c mem", "On Arm, 'kperfctl record --spe=loads,stores' ranks loads and cache lines."},
    {"config", "Flags are all there is; the administrator's policy is kperfd.conf(5)."},
    {"daemon", "'kperfctl start' leaves a session running, and 'kperfctl sessions' lists them."},
    {"data inject", "'kperfctl report FILE -o OTHER' converts a profile to any format."},
    {"evlist", "'kperfctl report FILE --format json' has the file's events."},
    {"ftrace probe", "Use 'kperfctl trace --function GLOB', or 'kperfctl record -e TRACEPOINT'."},
    {"iostat", "Use 'kperfctl stat -a -e EVENT', with one from 'kperfctl events uncore'."},
    {"kallsyms", "Profiles name the kernel's functions if you have the right 'kernel'."},
    {"kmem", "Use \"kperfctl record -g -e 'kmem:*'\"."},
    {"kvm", "Use \"kperfctl stat -e 'kvm:*' -p PID\", with the hypervisor's pid."},
    {"kwork", "Use \"kperfctl record -a -e 'workqueue:*,irq:*'\"."},
    {"lock sched", "'kperfctl record -g --off-cpu' shows where threads wait, and for how long."},
    {"test", "'kperfctl doctor' tries what this host can do."},
    {"timechart", "'kperfctl record --off-cpu -o run.html' has a timeline by thread."},
    {"bench", "kperfctl has no workloads of its own; 'kperfctl stat -r 5' times yours."},
};

#define READERS "report script annotate diff"

static const struct perf_flag {
    const char *verbs; /* NULL for any */
    const char *names, *remedy;
} perf_flags[] = {
    {"stat", "-j --json-output", "Use --json."},
    {"stat", "-g --group", "Group events in braces: -e '{cycles,instructions}'."},
    {"stat", "-n --null", "Use -e task-clock, which costs next to nothing."},
    {"stat", "-B --big-num --no-big-num", "Text groups digits; -x, and --format csv do not."},
    {"stat", "--for-each-cgroup", "Use -G CGROUP,... --per cgroup."},
    {"stat", "--per-die --per-cluster --per-cache --percore-show-thread",
     "--per takes cpu, core, numa or socket."},
    {"stat", "--interval-count", "Give --duration beside -I."},
    {"stat", "--interval-clear --summary --no-csv-summary",
     "-I prints each interval; 'kperfctl start' and 'kperfctl read' give running totals."},
    {"stat", "--log-fd --append", "Use -o /dev/fd/N, which appends."},
    {"stat", "--pre --post -S --sync", "Run that before kperfctl; --warmup discards early runs."},
    {"stat", "--table", "With -r, --format json has each run's value in 'runs'."},
    {"stat", "--scale --no-scale", "--format json has both 'value' and the unscaled 'raw'."},
    {"stat", "--metric-only --metric-no-group --metric-no-merge --td-level",
     "Use -M METRIC or --topdown; --format json has the metrics apart."},
    {"stat", "-T --transaction --smi-cost --iostat --cputype --hybrid-merge --no-merge",
     "Name the events with -e; 'kperfctl events' lists them."},
    {"record top", "-d --data -W --weight --phys-data --data-page-size --code-page-size",
     "Data addresses and latencies come with --spe, on Arm."},
    {"record", "-T --timestamp -P --period -R --raw-samples --sample-cpu --sample-identifier",
     "Leave it out: every sample has its time, CPU, period and fields."},
    {"record", "-k --clockid", "Leave it out: samples are on CLOCK_MONOTONIC and the wall clock."},
    {"record", "-z --compression-level", "Leave it out: a .kperf file is always compact."},
    {"record", "-B --no-buildid -N --no-buildid-cache --buildid-all --buildid-mmap --kcore",
     "Leave it out: a profile holds its own names and build ids."},
    {"record", "--overwrite -S --snapshot --tail-synthesize", "Use --keep last:SIZE or last:TIME."},
    {"record", "--switch-output --switch-max-files --timestamp-filename --max-size",
     "Use --rotate TIME --retain TIME|SIZE -o DIR."},
    {"record", "-r --realtime --aio --threads --affinity --mmap-flush --no-buffering --per-thread",
     "kperfd reads the rings; if samples are lost, enlarge them with -m."},
    {"record", "-n --no-samples", "Use 'kperfctl stat'."},
    {"record top", "--all-cgroups --namespaces", "Use -G '*', and --sort cgroup."},
    {"record top", "--user-callchains --kernel-callchains", "Use -g, and :u or :k on the event."},
    {"record top", "--strict-freq", "Leave it out: a rate that is too high is always refused."},
    {"top", "-K --hide_kernel_symbols -U --hide_user_symbols", "Use :u or :k on the event."},
    {"top", "-s --sort -z --zero -D --delay", "Press ? in top for its keys: s sorts, r resets."},
    {"annotate", "-s --symbol", "Give it as an argument: kperfctl annotate FILE FUNCTION."},
    {"diff", "-c --compute -b --baseline-only --period --formula",
     "diff compares costs, and --format json has both sides and the change."},
    {READERS, "-i --input", "Give the file as an argument: kperfctl report FILE."},
    {READERS, "-c --comms", "Use --comm REGEX."},
    {READERS, "-p --pid", "Use --only-pid PID,..."},
    {READERS, "-t --tid", "Use --only-tid TID,..."},
    {READERS, "--time", "Use --since TIME and --until TIME."},
    {READERS, "-S --symbols --symbol --symbol-filter -d --dsos --parent",
     "Use --focus REGEX or --show REGEX; --sort module ranks by file."},
    {READERS, "-U --hide-unresolved --ignore-callees", "Use --hide REGEX."},
    {READERS, "-C --cpu", "Use 'kperfctl report --sort cpu,function'."},
    {READERS, "-g --call-graph -G --inverted --hierarchy --max-stack",
     "The text report shows callers; -o FILE.html shows every stack, either way up."},
    {READERS, "-F --fields -n --show-nr-samples --show-total-period --ns -D --dump-raw-trace",
     "--format csv has every column of a ranking, and --format jsonl all of each sample."},
    {READERS, "-T --threads", "Use 'kperfctl report --sort thread'."},
    {READERS, "--header --header-only -I --show-info --stats",
     "'kperfctl report --format json' has the command, the host and the summary."},
    {READERS, "-f --force", "Leave it out: any file that you can read will do."},
    {NULL, "--children --no-children",
     "Self and Total are both shown; --sort total ranks by Total."},
    {NULL, "--percent-limit -E --entries", "Use --limit ROWS."},
    {NULL, "--stdio --stdio2 --stdio-color", "Leave it out: reports are text, and obey NO_COLOR."},
    {NULL, "--tui --gtk", "Use -o FILE.html, and open that in a browser."},
    {NULL, "--inline --source --full-source-path -l --print-line", "Record with --lines."},
    {NULL, "-k --vmlinux --kallsyms --symfs --demangle --no-demangle --debuginfod",
     "kperfd names the frames as it records; 'kperfctl doctor' says what it lacks."},
    {NULL, "--all-user --all-kernel", "Put :u or :k after each event, as cycles:u."},
    {NULL, "-i --no-inherit", "Children are always followed; split them off with --per process."},
    {NULL, "--control", "Use 'kperfctl start', and then 'kperfctl stop' and 'kperfctl resume'."},
    {NULL, "-v --verbose",
     "'kperfctl events --encode EVENT' shows the attr, and 'kperfctl doctor' the host."},
    {"record", "-I --intr-regs --user-regs", "Registers never leave kperfd; use -g for stacks."},
    {READERS, "--itrace --branch-history --mem-mode --total-cycles --samples", THROUGH_PERF},
};

static bool words_have(const char *words, const char *word, size_t length) {
    for (const char *at = words; *at; at += strspn(at, " ")) {
        size_t size = strcspn(at, " ");

        if (size == length && strncmp(at, word, length) == 0)
            return true;
        at += size;
    }
    return false;
}

const char *perf_verb_equivalent(const char *verb) {
    for (size_t i = 0; i < COUNT_OF(perf_verbs); i++)
        if (words_have(perf_verbs[i].names, verb, strlen(verb)))
            return perf_verbs[i].remedy;
    return NULL;
}

const char *perf_flag_equivalent(const char *verb, const char *flag) {
    for (const struct perf_flag *row = perf_flags; row < perf_flags + COUNT_OF(perf_flags); row++)
        if ((!row->verbs || words_have(row->verbs, verb, strlen(verb))) &&
            words_have(row->names, flag, strcspn(flag, "=")))
            return row->remedy;
    return NULL;
}
