#include "client/kperfctl/cli/progress.h"
#include "client/kperfctl/cli/signals.h"
#include "client/kperfctl/verbs/verbs.h"
#include "lib/base/clock.h"

/* Reports the counts, or with -I their growth since *previous, which it then replaces. */
static int stat_report(struct run *run, const struct kperf_counts **previous) {
    const struct kperf_counts *counts;
    int r = run_check(run, kperf_session_counts(run->session, run->options.per, &counts));

    if (r < 0)
        return r;
    r = report_counts(&run->report, counts, *previous);
    kperf_result_free(*previous);
    *previous = counts;
    return r;
}

static int stat_wait(struct run *run, struct kperf_watch *watch,
                     const struct kperf_counts **previous) {
    CLEANUP(progress_clear) struct progress progress;
    uint64_t interval = run->options.interval_ns, started = clock_now_ns();
    uint64_t tick = interval ? started + interval : NO_DEADLINE;

    progress_init(&progress, interval ? &run->out : NULL);
    while (!run_is_over(run)) {
        int r = run_has_ended(run, watch);
        uint64_t now = clock_now_ns();

        if (r != 0)
            return MIN(r, 0);
        if (interval && now >= tick) {
            r = stat_report(run, previous);
            if (r < 0)
                return r;
            /* Ticks stay on the grid that began at the start, however late this one was. */
            tick = started + ((clock_now_ns() - started) / interval + 1) * interval;
        } else if (now >= progress.next_ns) {
            progress_show(&progress, "counting");
        } else {
            signals_wait(watch ? kperf_watch_fd(watch) : -1, -1,
                         MIN(MIN(tick, progress.next_ns), run->deadline_ns));
        }
    }
    return 0;
}

int verb_stat(struct run *run) {
    CLEANUP(kperf_watch_freep) struct kperf_watch *watch = NULL;
    CLEANUP(resultp) const struct kperf_counts *previous = NULL;
    int r = run_launch(run, KPERF_KIND_COUNTING);

    if (r < 0)
        return r;
    r = run_watch(run, &watch);
    if (r < 0)
        return r;
    r = stat_wait(run, watch, &previous);
    if (r < 0)
        return r;
    r = run_stop(run);
    if (r < 0)
        return r;
    r = stat_report(run, &previous);
    return r < 0 ? r : run_finish(run);
}
