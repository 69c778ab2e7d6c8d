/*
 * Turns hits into pages of rows. This is where a sample is admitted against the quota or dropped:
 * what is on a page has its room in the store. For one thread at a time.
 */
#pragma once

#include "lib/record/options.h"
#include "lib/record/stack_table.h"

struct sample_encoder {
    struct store *store;
    struct retention retention;
    struct stack_table stack_table;
    struct charge stack_table_charge;
    uint32_t generation;
    bool starved; /* the quota has refused a definition */

    struct sample_block *page; /* or NULL */
    struct sample previous;
    size_t weight, weight_limit; /* of the page, as a reader will have to unpack it */
    struct buffer detail;
};

/* Begins a new generation of `store`. `kernel` and `chain_limit` are as in struct stack_table. */
void sample_encoder_init(struct sample_encoder *encoder, struct store *store,
                         const struct sampling_options *options, struct dso *kernel,
                         size_t chain_limit, struct quota *quota);
/* Takes all zeros. */
void sample_encoder_deinit(struct sample_encoder *encoder);
/* False if it had to be dropped. */
bool sample_encoder_add(struct sample_encoder *encoder, const struct raw_sample *raw,
                        const struct unwind_query *unwound);
/* The page so far, or NULL. Every page must be committed, in order. */
struct sample_block *sample_encoder_take(struct sample_encoder *encoder);
/* Whether the next writer_take begins a new generation. */
bool sample_encoder_should_roll(const struct sample_encoder *encoder);

/* Whether it is time for writer_take. */
static inline bool sample_encoder_is_full(const struct sample_encoder *encoder) {
    return encoder->weight >= encoder->weight_limit ||
           (UNLIKELY(encoder->starved) && sample_encoder_should_roll(encoder));
}
