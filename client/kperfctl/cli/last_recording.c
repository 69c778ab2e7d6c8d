#include "client/kperfctl/cli/last_recording.h"

#include "client/kperfctl/output/state_folder.h"
#include "client/kperfctl/output/text.h"

static void last_recording_close(struct last_recording *last) {
    if (!last->open)
        return;
    report_deinit(&last->report);
    output_deinit(&last->out);
    last->open = false;
}

void last_recording_deinit(struct last_recording *last) {
    last_recording_close(last);
    arena_deinit(&last->arena);
}

/* Gives up at a failure. The recording before must then go, or it would pass for this one. */
static void last_recording_check(struct last_recording *last, int r) {
    if (r >= 0)
        return;
    error_from_errno(&last->error, r, "keep the last recording");
    last_recording_close(last);
    unlink(last->path);
}

void last_recording_begin(struct last_recording *last, const struct report *like,
                          const struct kperf_session_info *info) {
    last->path = state_last_recording(&last->arena);

    int r = last->path ? state_make_folders(last->path) : -EPERM;

    /* A user with no home of their own, as a service often is, expects none. */
    if (r < 0 && !(last->path && getenv("XDG_STATE_HOME")))
        return;
    last->open = true;
    last->out = OUTPUT_IN_MEMORY;
    last->report = REPORT_INIT;
    report_inherit(&last->report, like);
    report_set_format(&last->report, &format_kperf, &last->out, &last->error);
    last->report.info = info;
    last->report.warned_elsewhere = true;
    if (r < 0) {
        error_set(&last->error, ERROR_FAILED, "", "Could not make the folder of %.300s: %s.",
                  last->path, r == -EPERM ? "it is another user's" : strerror(-r));
        last_recording_close(last);
        return;
    }
    last_recording_check(last, output_open(&last->out, last->path, OUTPUT_PRIVATE, &last->error)
                                   ?: report_begin(&last->report));
}

void last_recording_add(struct last_recording *last, const struct kperf_session_info *info,
                        const struct kperf_sample *sample) {
    if (!last->open)
        return;
    last->report.info = info;
    last_recording_check(last, last->out.written < LAST_RECORDING_BYTES_MAX
                                   ? report_sample(&last->report, sample)
                                   : error_set(&last->error, ERROR_FAILED, "",
                                               "It would take more than %s.",
                                               figure_size(LAST_RECORDING_BYTES_MAX).text));
}

void last_recording_end(struct last_recording *last, const struct report *like,
                        const struct kperf_session_info *info) {
    if (last->open) {
        report_inherit(&last->report, like);
        last->report.info = info;
        last->report.error = &last->error;
        last_recording_check(last,
                             report_end(&last->report) ?: report_commit(&last->report, false));
    }
    if (last->error.kind != ERROR_NONE)
        text_warn("This run is not kept as the last recording. %s Use -o FILE.kperf, or set "
                  "$XDG_STATE_HOME to a folder of your own with room.",
                  last->error.cause);
    last_recording_close(last);
}
