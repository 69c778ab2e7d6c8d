/* Sums the rows of an aggregating session that differ only in count and period. */
#pragma once

#include "lib/profile/log.h"

/*
 * Replaces the blocks of `log` with ones that have each distinct row once in each generation.
 * On failure the log is as it was.
 */
MUST_CHECK int log_fold(struct log *log, int fd);
