/*
 * The copy of every sample that `record` keeps, for a `report` that names no file. It never fails
 * the run: what goes wrong is a warning at the end. All zeros keeps nothing.
 */
#pragma once

#include "client/kperfctl/formats/report.h"

#define LAST_RECORDING_BYTES_MAX GIB

struct last_recording {
    bool open;
    struct arena arena;
    char *path;
    struct output out;
    struct report report;
    struct error error;
};

/* `like` is the run's own report, and `info` the session's, before any filter. */
void last_recording_begin(struct last_recording *last, const struct report *like,
                          const struct kperf_session_info *info);
void last_recording_add(struct last_recording *last, const struct kperf_session_info *info,
                        const struct kperf_sample *sample);
/* Replaces the one before. */
void last_recording_end(struct last_recording *last, const struct report *like,
                        const struct kperf_session_info *info);
void last_recording_deinit(struct last_recording *last);
