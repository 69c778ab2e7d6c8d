/*
 * Decodes batches into the public structs, keeping table entries for as long as their generation
 * lasts. The payload is untrusted: every pointer handed out is valid, and every chain ends.
 */
#pragma once

#include "lib/base/buffer.h"

#include <kperf/types.h>

struct batch_decoder;

/* `events` must outlive the decoder. */
MUST_CHECK int batch_decoder_new(const struct kperf_event_info *const *events, size_t event_count,
                                 struct batch_decoder **decoder);
void batch_decoder_free(struct batch_decoder *decoder);

/* Moves on to a batch, whose payload must last until the next. -EBADMSG or -ENOMEM. */
MUST_CHECK int batch_decoder_load(struct batch_decoder *decoder, uint32_t generation,
                                  struct cursor payload);
/* 1 with a sample that lasts until the next call; 0 at the batch's end; -EBADMSG or -ENOMEM. */
MUST_CHECK int batch_decoder_next(struct batch_decoder *decoder,
                                  const struct kperf_sample **sample);
/* The memory that this generation's table entries take. */
size_t batch_decoder_footprint(const struct batch_decoder *decoder);
/* Whether the batch has no more samples. */
bool batch_decoder_done(const struct batch_decoder *decoder);
