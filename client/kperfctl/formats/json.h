/* The pieces of JSON that several formats and verbs share. */
#pragma once

#include "client/kperfctl/formats/report.h"
#include "lib/base/json.h"

/* The members that make up a row's key. */
void json_row_keys(struct buffer *out, enum kperf_per per, const struct kperf_count *row);
/* The member "metrics", if any were asked for; or a line for each. */
void json_metrics(struct report *report);
void jsonl_metrics(struct report *report);
/* The members of one count, within an open object. */
void json_count_row(struct buffer *out, const struct report *report,
                    const struct interval_counts *interval, const struct interval_count *counted);
/* The members "events", "summary" and "warnings". */
void json_event_names(struct buffer *out, const struct kperf_session_info *info);
void json_summary(struct buffer *out, const struct kperf_summary *summary);
void json_warnings(struct buffer *out, const struct warnings *warnings);
/* The members "startedAt", "host" and "command". */
void json_origin(struct buffer *out, const struct report *report);
/* The member "fields", if the sample has any. */
void json_fields(struct buffer *out, const struct kperf_sample *sample);
