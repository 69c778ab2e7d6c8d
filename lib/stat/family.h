/*
 * Counts split by thread, with rows for the threads that are born later.
 *
 * The kernel adds an heir's counts to its ancestor's counter, and tells them apart only as the heir
 * exits. So beside the inherited probes, which give the total, each thread has probes of its own:
 * from the attach for those that exist then, and from when we hear of its birth for the rest. What
 * a late thread counted before that is *owed* to it, and is paid exactly when it exits. Until then
 * it goes to the one row that all such threads share, or else to a row of its own with pid 0.
 *
 * A family has a thread that follows births and exits. The calls are for one thread at a time.
 */
#pragma once

#include "lib/stat/plan.h"

#define FAMILY_THREADS_MAX 100000

struct family;

/* Takes the layout's tap. */
MUST_CHECK int family_new(const struct count_request *request, struct layout *layout,
                          struct family **family, struct error *error);
void family_free(struct family *family);

/* As the counter_ functions of these names. */
MUST_CHECK int family_start(struct family *family);
MUST_CHECK int family_stop(struct family *family);
MUST_CHECK int family_reset(struct family *family);
void family_finish(struct family *family);
MUST_CHECK int family_read(struct family *family, struct count_table *rows);
void family_save(struct family *family, struct snapshot *out);
MUST_CHECK int family_restore(const struct count_request *request, struct snapshot_reader *in,
                              struct family **family);

/* Says that births may have gone unseen. */
void family_doubt(struct family *family);
