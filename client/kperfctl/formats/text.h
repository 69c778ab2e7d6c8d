/* The parts of the report for people, which `top` shows too. */
#pragma once

#include "client/kperfctl/formats/report.h"

int text_counts(struct report *report, const struct interval_counts *interval);
void text_metrics(struct report *report);
/* A line of titles, and a line for each of the first `limit` rows. */
void text_ranking(struct output *out, const struct profile *profile, uint32_t series,
                  const rank_list *ranking, unsigned keys, size_t limit);
/*
 * The ways to a function that have at least `least_percent` of the series, `depth` callers up.
 * Kernel frames do not count towards that, so the tree reaches the program's own code.
 */
MUST_CHECK int text_callers(struct output *out, const struct profile *profile, uint32_t series,
                            uint32_t function, double least_percent, size_t depth);
/* Branches and SPE records, if there are any. */
void text_hardware(struct report *report);
/* The waits of an off-CPU profile, if there are any. */
void text_waits(struct report *report);
void text_heading(struct output *out, const char *heading);
