/* stat -r: several runs, each with a session of its own, reported as their mean. */
#include "client/kperfctl/cli/signals.h"
#include "client/kperfctl/output/text.h"
#include "client/kperfctl/verbs/verbs.h"

#include <stdio.h>

/* One row, over the runs in which it had a value. */
struct repeated_count {
    struct run_values values;
    __uint128_t value, raw, enabled_ns, running_ns; /* sums */
    bool scaled, partial;
};

struct repeats {
    const struct kperf_counts *first; /* gives the rows */
    ARRAY(struct repeated_count) rows;
    struct run_values elapsed;
    size_t failures;
    int status; /* of the latest run that failed */
};

static void repeats_deinit(struct repeats *repeats) {
    ARRAY_FOREACH (row, &repeats->rows)
        array_deinit(&row->values);
    array_deinit(&repeats->rows);
    array_deinit(&repeats->elapsed);
    kperf_result_free(repeats->first);
}

static bool same_rows(const struct kperf_counts *a, const struct kperf_counts *b) {
    for (size_t i = 0; a->count == b->count && i < a->count; i++)
        if (strcmp(a->counts[i]->event, b->counts[i]->event) != 0 ||
            !rows_share_key(a->counts[i], b->counts[i]))
            return false;
    return a->count == b->count;
}

static int repeats_add(struct repeats *repeats, struct run *run) {
    CLEANUP(resultp) const struct kperf_counts *owned = NULL;
    int r = run_check(run, kperf_session_counts(run->session, run->options.per, &owned));

    if (r < 0)
        return r;

    const struct kperf_counts *counts = owned;

    if (!repeats->first)
        repeats->first = TAKE_PTR(owned);
    if (!same_rows(repeats->first, counts))
        return error_set(&run->error, ERROR_FAILED, "Repeat on a target that stays the same.",
                         "Run %zu has other events, CPUs or cgroups than the first.",
                         repeats->elapsed.count + 1);
    if (array_reach(&repeats->rows, counts->count) < 0 ||
        array_push(&repeats->elapsed, counts->elapsed_ns) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < counts->warning_count; i++)
        warnings_add(&run->report.own_warnings, counts->warnings[i]->code, "%s",
                     counts->warnings[i]->message);
    for (size_t i = 0; i < counts->count; i++) {
        const struct kperf_count *count = counts->counts[i];
        struct repeated_count *row = &repeats->rows.items[i];

        if (count->status != KPERF_STATUS_EXACT && count->status != KPERF_STATUS_SCALED)
            continue;
        if (array_push(&row->values, count->value) < 0)
            return -ENOMEM;
        row->value += count->value;
        row->raw += count->raw;
        row->enabled_ns += count->enabled_ns;
        row->running_ns += count->running_ns;
        row->scaled |= count->status == KPERF_STATUS_SCALED;
        row->partial |= count->partial;
    }
    return 0;
}

static uint64_t rounded_mean(__uint128_t sum, size_t count) {
    return (uint64_t)((sum + count / 2) / count);
}

static int repeats_report(const struct repeats *repeats, struct run *run) {
    CLEANUP(interval_counts_deinit) struct interval_counts means = {0};
    struct kperf_counts counts = *repeats->first;
    size_t runs = repeats->elapsed.count;

    counts.elapsed_ns = (uint64_t)run_values_spread(&repeats->elapsed).mean;
    if (interval_counts_build(&means, &counts, NULL) < 0)
        return -ENOMEM;
    means.elapsed_runs = &repeats->elapsed;
    for (size_t i = 0; i < means.rows.count; i++) {
        const struct repeated_count *row = &repeats->rows.items[i];
        struct interval_count *mean = &means.rows.items[i];
        size_t count = row->values.count;

        mean->runs = &row->values;
        if (!count)
            continue;
        mean->status = row->scaled || count < runs ? KPERF_STATUS_SCALED : KPERF_STATUS_EXACT;
        mean->partial = row->partial;
        mean->value = rounded_mean(row->value, count);
        mean->raw = rounded_mean(row->raw, count);
        mean->enabled_ns = rounded_mean(row->enabled_ns, count);
        mean->running_ns = rounded_mean(row->running_ns, runs);
    }
    if (repeats->failures)
        warnings_add(&run->report.own_warnings, "runsFailed",
                     "The command failed in %zu of %zu run%s, the last time with the status %d.",
                     repeats->failures, runs, plural(runs), repeats->status);
    if (runs < run->options.repeats)
        warnings_add(&run->report.own_warnings, "interrupted",
                     "Only %zu of %zu runs had ended. The one that was cut short is left out.",
                     runs, run->options.repeats);
    return report_interval_counts(&run->report, &means);
}

static int check_repeats(struct run *run) {
    const struct options *options = &run->options;

    if (options->interval_ns)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Leave out one of them.",
                         "-I shows the parts of one run, and -r the mean of several.");
    if (options->per == KPERF_PER_THREAD || options->per == KPERF_PER_PROCESS)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT, "Leave out -r, or the split.",
                         "Threads and processes differ from run to run, so they have no mean.");
    if (!options->argument_count && !options->duration_ns)
        return error_set(&run->error, ERROR_INVALID_ARGUMENT,
                         "Give a command after --, or --duration.", "-r needs a run that ends.");
    return 0;
}

int stat_repeat(struct run *run) {
    CLEANUP(repeats_deinit) struct repeats repeats = {0};
    struct options *options = &run->options;
    int r = check_repeats(run), status = 0;

    options->repeats = options->repeats ?: 1;
    for (size_t i = 0; r >= 0 && i < options->warmups + options->repeats; i++) {
        bool warmup = i < options->warmups;
        char progress[64];

        snprintf(progress, sizeof(progress), "%s %zu of %zu", warmup ? "warm-up" : "run",
                 warmup ? i + 1 : i + 1 - options->warmups,
                 warmup ? options->warmups : options->repeats);
        if ((r = i ? run_relaunch(run) : run_launch(run, KPERF_KIND_COUNTING)) < 0 ||
            (r = run_wait(run, progress)) < 0 || (r = run_stop(run)) < 0)
            return r;

        bool interrupted = signals_stop_request();

        if (!warmup && !interrupted && (r = repeats_add(&repeats, run)) < 0)
            return r;
        status = child_reap(&run->child);
        if (interrupted)
            break;
        if (status && !warmup) {
            repeats.failures++;
            repeats.status = status;
        }
    }
    if (r < 0)
        return r;
    if (!repeats.first)
        return error_set(&run->error, ERROR_FAILED, "Let one end, or leave out -r and --warmup.",
                         "No run had ended, so there is nothing to report.");
    if ((r = repeats_report(&repeats, run)) < 0 || (r = run_finish(run)) < 0)
        return r;
    return status ?: repeats.status;
}
