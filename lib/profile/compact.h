/* Sums the rows of an aggregating session that differ only in count and period. */
#pragma once

#include "lib/profile/block_log.h"

/*
 * Replaces the blocks of `log` with ones that have each distinct row once in each generation.
 * On failure the log is as it was.
 */
MUST_CHECK int block_log_compact(struct block_log *log, int fd);
