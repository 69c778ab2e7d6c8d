/* start, stop, resume, reset and close. */
#include "client/kperfctl/verbs/verbs.h"

#include <fcntl.h>
#include <signal.h>

/*
 * The COMMAND outlives us. It writes to our standard error, or id=$(kperfctl start -- COMMAND)
 * would wait for it; and as under nohup, it does not read the terminal.
 */
static int fork_in_background(struct run *run) {
    CLEANUP(closep) int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    CLEANUP(closep) int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

    if (output < 0 || nothing < 0 || (isatty(STDIN_FILENO) && dup2(nothing, STDIN_FILENO) < 0) ||
        dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return error_from_errno(&run->error, negative_errno(), "start the command");

    int r = child_fork(&run->child, run->options.arguments, &run->error);

    return dup2(output, STDOUT_FILENO) < 0 ? negative_errno() : r;
}

int verb_start(struct run *run) {
    enum kperf_kind kind = run->options.sampling ? run_sampling_kind(run) : KPERF_KIND_COUNTING;
    int r = run->options.argument_count ? fork_in_background(run) : run_need_target(run);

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
    r = run->child.pid ? child_release(&run->child, &run->error) : 0;
    if (r == 0) {
        run->child.pid = 0; /* it is not waited for */
        run_print_warnings(run);
        buffer_printf(&run->out.buffer, "%s\n", kperf_session_info(run->session)->id);
        r = output_flush(&run->out, &run->error);
    }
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
