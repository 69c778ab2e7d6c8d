/* Each verb gives an exit status, or a negative errno with run->error set if it has more to say. */
#pragma once

#include "client/kperfctl/cli/run.h"

int verb_start(struct run *run);
int verb_stop(struct run *run);
int verb_resume(struct run *run);
int verb_reset(struct run *run);
int verb_close(struct run *run);
int verb_read(struct run *run);
int verb_stat(struct run *run);
int verb_record(struct run *run);
int verb_report(struct run *run);
int verb_script(struct run *run);
int verb_annotate(struct run *run);
int verb_diff(struct run *run);
int verb_trace(struct run *run);
int verb_sessions(struct run *run);
int verb_events(struct run *run);
int verb_metrics(struct run *run);
int verb_doctor(struct run *run);
int verb_top(struct run *run);

/* stat, with -r or --warmup. */
int stat_repeat(struct run *run);

/* Adds the rest of the samples to the report, from a new reader if the run has none. */
MUST_CHECK int read_to_end(struct run *run);
