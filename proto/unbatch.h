/*
 * Reads packed batches, keeping their definitions for as long as the generation lasts. The payload
 * is untrusted: whatever it holds, every pointer handed out is valid and every chain ends.
 */
#pragma once

#include "lib/base/buffer.h"

#include <kperf/types.h>

struct unbatch;

/* `events` must outlive the reader. */
MUST_CHECK int unbatch_new(const struct kperf_event_info *const *events, size_t event_count,
                           struct unbatch **unbatch);
void unbatch_free(struct unbatch *unbatch);

/* Moves on to a batch, whose payload must last until the next. -EBADMSG or -ENOMEM. */
MUST_CHECK int unbatch_load(struct unbatch *unbatch, uint32_t generation, struct cursor payload);
/* 1 with a sample that lasts until the next call; 0 at the batch's end; -EBADMSG or -ENOMEM. */
MUST_CHECK int unbatch_next(struct unbatch *unbatch, const struct kperf_sample **sample);
/* Whether the batch has no more samples. */
bool unbatch_done(const struct unbatch *unbatch);
