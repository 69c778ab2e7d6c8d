#include "client/kperfctl/verbs/verbs.h"

int verb_stat(struct run *run) {
    if (run->options.repeats || run->options.warmups)
        return stat_repeat(run);

    int r = run_launch(run, KPERF_KIND_COUNTING);

    if (r < 0)
        return r;
    r = run_wait(run, "counting");
    if (r < 0)
        return r;
    r = run_stop(run);
    if (r < 0)
        return r;
    r = run_report_counts(run);
    return r < 0 ? r : run_finish(run);
}
