/* start, stop, resume, reset and close. */
#include "client/kperfctl/verbs/verbs.h"

#include <signal.h>

int verb_start(struct run *run) {
    enum kperf_kind kind = run->options.sampling ? run_sampling_kind(run) : KPERF_KIND_COUNTING;
    int r = run_need_target(run);

    if (r < 0)
        return r;
    r = output_open(&run->out, NULL, 0, &run->error);
    if (r < 0)
        return r;
    run->options.detached = true;
    r = run_open_session(run, kind);
    if (r < 0)
        return r;
    signal(SIGPIPE, SIG_IGN);
    run_print_warnings(run);
    buffer_printf(&run->out.buffer, "%s\n", kperf_session_info(run->session)->id);
    r = output_flush(&run->out, &run->error);
    /* Nobody has learnt the id, so nobody would close the session. */
    if (r < 0)
        kperf_session_close(TAKE_PTR(run->session));
    return r;
}

static int change_session(struct run *run, int (*change)(struct kperf_session *session)) {
    int r = run_find_session(run);

    return r < 0 ? r : run_check(run, change(run->session));
}

int verb_stop(struct run *run) {
    return change_session(run, kperf_session_stop);
}

int verb_resume(struct run *run) {
    return change_session(run, kperf_session_start);
}

int verb_reset(struct run *run) {
    return change_session(run, kperf_session_reset);
}

int verb_close(struct run *run) {
    int r = run_find_session(run);

    return r < 0 ? r : run_check(run, kperf_session_close(TAKE_PTR(run->session)));
}
