/* Counts for people, with the figures that perf stat derives from them. */
#include "client/kperfctl/formats/text.h"
#include "client/kperfctl/output/grid.h"
#include "client/kperfctl/output/text.h"
#include "lib/base/clock.h"
#include "lib/base/compat.h"

#include <linux/perf_event.h>

#define TYPED_TRACEPOINTS_MAX 32

#define CACHE_READS(cache, result)                                    \
    (PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_READ << 8 | \
     PERF_COUNT_HW_CACHE_RESULT_##result << 16)
#define CACHE_RATIO(cache, suffix)                                                     \
    {                                                                                  \
        PERF_TYPE_HW_CACHE, CACHE_READS(cache, MISS), CACHE_READS(cache, ACCESS), 100, \
            "% of " suffix                                                             \
    }
#define HARDWARE_RATIO(event, base, factor, suffix) \
    { PERF_TYPE_HARDWARE, PERF_COUNT_HW_##event, PERF_COUNT_HW_##base, factor, suffix }

static const struct derived_metric {
    uint32_t type;
    uint32_t config;
    uint32_t base;
    uint32_t factor;
    const char *suffix;
} ratios[] = {
    HARDWARE_RATIO(INSTRUCTIONS, CPU_CYCLES, 1, " instructions per cycle (IPC)"),
    HARDWARE_RATIO(BRANCH_MISSES, BRANCH_INSTRUCTIONS, 100, "% of branches"),
    HARDWARE_RATIO(CACHE_MISSES, CACHE_REFERENCES, 100, "% of cache references"),
    HARDWARE_RATIO(STALLED_CYCLES_FRONTEND, CPU_CYCLES, 100, "% of cycles"),
    HARDWARE_RATIO(STALLED_CYCLES_BACKEND, CPU_CYCLES, 100, "% of cycles"),
    CACHE_RATIO(L1D, "L1D loads"),
    CACHE_RATIO(L1I, "L1I loads"),
    CACHE_RATIO(LL, "LLC loads"),
    CACHE_RATIO(DTLB, "dTLB loads"),
    CACHE_RATIO(ITLB, "iTLB loads"),
};

/* The counts that share a key. */
struct count_group {
    const struct report *report;
    const struct interval_count *first, *end;
    uint64_t span_ns;
};

static const struct kperf_event_info *group_event(const struct count_group *group,
                                                  const struct interval_count *counted) {
    return report_event(group->report, counted->row->event_index);
}

/* "u" of "cycles:u" or of "cpu/cycles/u". */
static const char *modifiers(const char *name) {
    const char *last = strrchr(name, '/') ?: strrchr(name, ':');

    return last ? last + 1 : "";
}

/* The upper half of a generic config names a hybrid CPU's PMU, which must be the same too. */
static const struct interval_count *find_base(const struct count_group *group,
                                              const struct kperf_event_info *of, uint32_t config) {
    for (const struct interval_count *counted = group->first; counted < group->end; counted++) {
        const struct kperf_event_info *event = group_event(group, counted);

        if (event && interval_count_has_value(counted) && counted->value &&
            event->type == of->type &&
            event->config == id_pair((uint32_t)(of->config >> 32), config) &&
            strcmp(modifiers(event->name), modifiers(of->name)) == 0)
            return counted;
    }
    return NULL;
}

static const struct interval_count *find_clock(const struct count_group *group) {
    for (const struct interval_count *counted = group->first; counted < group->end; counted++)
        if (group_event(group, counted) && event_is_clock(group_event(group, counted)) &&
            group_event(group, counted)->type != PERF_PMU_TYPE_TOOL &&
            interval_count_has_value(counted) && counted->value)
            return counted;
    return NULL;
}

static const char *estimate_mark(const struct interval_count *a, const struct interval_count *b) {
    return a->status == KPERF_STATUS_SCALED || b->status == KPERF_STATUS_SCALED ? "~" : "";
}

static bool add_ratio(struct grid *grid, const struct count_group *group,
                      const struct interval_count *counted) {
    const struct kperf_event_info *event = group_event(group, counted);

    for (const struct derived_metric *ratio = ratios; ratio < ratios + COUNT_OF(ratios); ratio++) {
        if (event->type != ratio->type || (uint32_t)event->config != ratio->config)
            continue;

        const struct interval_count *base = find_base(group, event, ratio->base);

        if (base)
            grid_printf(grid, "%s%.2f%s", estimate_mark(counted, base),
                        ratio->factor * (double)counted->value / (double)base->value,
                        ratio->suffix);
        return base;
    }
    return false;
}

static void add_rate(struct grid *grid, const struct count_group *group,
                     const struct interval_count *counted) {
    const struct kperf_event_info *event = group_event(group, counted);
    const struct interval_count *clock = find_clock(group);
    const char *prefix = " KMG";

    if (!clock || event->unit) {
        grid_text(grid, NULL);
        return;
    }

    double rate = (double)counted->value / (double)clock->value;

    if (event->type == PERF_TYPE_HARDWARE && (uint32_t)event->config == PERF_COUNT_HW_CPU_CYCLES) {
        grid_printf(grid, "%s%.2f GHz", estimate_mark(counted, clock), rate);
        return;
    }
    for (rate *= 1e9; rate >= 1000 && prefix[1]; prefix++)
        rate /= 1000;
    grid_printf(grid, "%s%.1f%.*s per CPU second", estimate_mark(counted, clock), rate,
                *prefix != ' ', prefix);
}

static void add_derived(struct grid *grid, const struct count_group *group,
                        const struct interval_count *counted) {
    const struct kperf_event_info *event = group_event(group, counted);

    if (!event || event->type == PERF_PMU_TYPE_TOOL || !interval_count_has_value(counted) ||
        !group->span_ns)
        grid_text(grid, NULL);
    else if (event_is_clock(event))
        grid_printf(grid, "%s%.3f CPUs used", estimate_mark(counted, counted),
                    (double)counted->value / (double)group->span_ns);
    else if (!add_ratio(grid, group, counted))
        add_rate(grid, group, counted);
    grid_style(grid, STYLE_DIM);
}

/* The value and its unit. */
static void add_value(struct grid *grid, const struct kperf_event_info *event,
                      const struct interval_count *counted) {
    const char *mark = counted->partial ? ">=" : estimate_mark(counted, counted);
    double value = (double)counted->value;

    if (!interval_count_has_value(counted)) {
        grid_text(grid,
                  counted->status == KPERF_STATUS_UNSUPPORTED ? "unsupported" : "not counted");
        grid_style(grid, STYLE_DIM);
        grid_text(grid, NULL);
    } else if (event && event_is_clock(event)) {
        grid_printf(grid, "%s%s", mark, figure_decimal(value / NS_PER_MS).text);
        grid_text(grid, "ms");
    } else {
        bool scales = event && event->scale > 0 && event->scale != 1;

        grid_printf(
            grid, "%s%s", mark,
            (scales ? figure_decimal(value * event->scale) : figure_count(counted->value)).text);
        grid_text(grid, event ? event->unit : NULL);
    }
}

static void add_status(struct grid *grid, const struct kperf_event_info *event,
                       const struct interval_count *counted) {
    if (counted->partial)
        grid_text(grid, "partial");
    else if (counted->status == KPERF_STATUS_SCALED && event && event->type == PERF_PMU_TYPE_TOOL)
        grid_text(grid, "estimated from ticks");
    else if (counted->status == KPERF_STATUS_SCALED)
        grid_printf(grid, "scaled, ran %s",
                    figure_percent(counted->running_ns, counted->enabled_ns).text);
    else
        grid_text(grid, NULL);
    grid_style(grid, STYLE_YELLOW);
}

static double stddev_percent(const struct run_values *runs) {
    struct spread spread = run_values_spread(runs);

    return spread.mean > 0 ? 100 * spread.stddev / spread.mean : 0;
}

static void add_spread(struct grid *grid, const struct run_values *runs) {
    if (runs->count > 1)
        grid_printf(grid, "%s%.1f%%", text_plus_minus(), stddev_percent(runs));
    else
        grid_text(grid, NULL);
}

static void add_row(struct grid *grid, const struct interval_counts *interval,
                    const struct count_group *group, const struct interval_count *counted) {
    bool counting = group->report->info->kind == KPERF_KIND_COUNTING;
    struct row_key keys[ROW_KEYS_MAX];
    size_t key_count = row_keys(interval->counts->per, counted->row, keys);

    if (group->report->intervals)
        grid_printf(grid, "%9.3f", (double)interval->counts->elapsed_ns / NS_PER_S);
    for (size_t i = 0; i < key_count; i++) {
        if (keys[i].text)
            grid_text(grid, keys[i].text);
        else
            grid_printf(grid, "%d", keys[i].number);
    }
    add_value(grid, counting ? group_event(group, counted) : NULL, counted);
    if (counted->runs)
        add_spread(grid, counted->runs);
    grid_text(grid, counted->row->event);
    add_status(grid, group_event(group, counted), counted);
    if (counting)
        add_derived(grid, group, counted);
}

/* A detached session does not say how its events were named, but nobody types this many. */
static bool report_has_event_glob(const struct report *report) {
    size_t tracepoints = 0;

    for (size_t i = 0; i < report->info->event_count; i++)
        tracepoints += report->info->events[i]->type == PERF_TYPE_TRACEPOINT;
    return report->event_glob || tracepoints > TYPED_TRACEPOINTS_MAX;
}

static int compare_by_value(const void *left, const void *right) {
    const struct interval_count *a = *(const struct interval_count *const *)left;
    const struct interval_count *b = *(const struct interval_count *const *)right;

    return descending(a->value, b->value) ?: descending(b->row->event_index, a->row->event_index);
}

/* With `by_count`, tracepoints come last, by their counts. Returns how many were left out as 0. */
static size_t add_rows(struct grid *grid, const struct interval_counts *interval,
                       const struct count_group *group, bool by_count) {
    CLEANUP(array_cleanup) ARRAY(const struct interval_count *) sorted = {0};
    size_t zeros = 0;

    for (const struct interval_count *counted = group->first; counted < group->end; counted++) {
        const struct kperf_event_info *event = group_event(group, counted);
        bool sorts = by_count && event && event->type == PERF_TYPE_TRACEPOINT;

        if (sorts && interval_count_has_value(counted) && counted->status != KPERF_STATUS_SCALED &&
            !counted->partial && !counted->value &&
            (!counted->runs || run_values_spread(counted->runs).mean <= 0))
            zeros++;
        else if (!sorts || array_push(&sorted, counted) < 0)
            add_row(grid, interval, group, counted);
    }
    array_sort(&sorted, compare_by_value);
    ARRAY_FOREACH (counted, &sorted)
        add_row(grid, interval, group, *counted);
    return zeros;
}

static void print_table(struct report *report, const struct interval_counts *interval) {
    CLEANUP(grid_deinit) struct grid grid = {0};
    struct count_group group = {.report = report, .span_ns = interval->span_ns};
    bool counting = report->info->kind == KPERF_KIND_COUNTING;
    struct row_key keys[ROW_KEYS_MAX];
    size_t key_count = row_keys(interval->counts->per, NULL, keys), zeros = 0;
    bool by_count = report_has_event_glob(report);

    if (report->intervals)
        grid_column(&grid, "Seconds", GRID_RIGHT);
    for (size_t i = 0; i < key_count; i++)
        grid_column(&grid, keys[i].title, keys[i].text ? GRID_SHRINKS : GRID_RIGHT);
    /* The padding keeps the columns of one interval under those of the last. */
    grid_column(&grid,
                !counting           ? "Samples"
                : report->intervals ? "            Count"
                                    : "Count",
                GRID_RIGHT);
    grid_column(&grid, "", 0);
    if (interval->elapsed_runs)
        grid_column(&grid, "Stddev", GRID_RIGHT);
    grid_column(&grid, "Event", 0);
    grid_column(&grid, "", 0);
    if (counting)
        grid_column(&grid, "", GRID_SHRINKS);
    grid.untitled = report->readings > 0;
    for (size_t at = 0; at < interval->rows.count;) {
        group.first = group.end = &interval->rows.items[at];
        for (; at < interval->rows.count && rows_share_key(group.end->row, group.first->row); at++)
            group.end++;
        zeros += add_rows(&grid, interval, &group, by_count);
    }
    grid_print(&grid, report->out);
    if (zeros && !report->intervals)
        buffer_printf(&report->out->buffer, "\n%s more count%s 0.\n", figure_count(zeros).text,
                      zeros == 1 ? " is" : "s are");
}

int text_counts(struct report *report, const struct interval_counts *interval) {
    CLEANUP(buffer_deinit) struct buffer heading = {0};

    if (report->info->kind == KPERF_KIND_COUNTING && report_print_warnings(report, report->out))
        buffer_byte(&report->out->buffer, '\n');
    if (report->info->kind == KPERF_KIND_COUNTING && !report->intervals) {
        buffer_printf(&heading, "Counts for %s over %s%s", report_subject(report),
                      figure_duration(interval->span_ns).text,
                      interval->counts->state == KPERF_STATE_RUNNING ? ", still running" : "");
        if (interval->elapsed_runs && interval->elapsed_runs->count > 1)
            buffer_printf(&heading, " %s%.1f%%, the mean of %zu runs", text_plus_minus(),
                          stddev_percent(interval->elapsed_runs), interval->elapsed_runs->count);
        text_heading(report->out, buffer_cstring(&heading) ?: "");
        buffer_byte(&report->out->buffer, '\n');
    }
    if (!report->intervals || !report->plan || !report->plan->only_for_metrics)
        print_table(report, interval);
    text_metrics(report);
    return 0;
}
