/*
 * Encodes raw samples as blocks of rows. Here a sample is charged to the quota or dropped, so the
 * store always has room for a block. For one thread at a time.
 */
#pragma once

#include "lib/record/sampler_config.h"
#include "lib/record/stack_table.h"

struct sample_encoder {
    struct store *store;
    struct retention retention;
    struct stack_table stack_table;
    struct charge stack_table_charge;
    uint32_t generation;
    bool over_quota;       /* the quota has refused a table entry */
    bool tables_too_large; /* they take quota that the store is about to need */

    struct sample_block *block; /* or NULL */
    struct sample previous;
    size_t weight, weight_limit; /* of the block, as a reader will have to unpack it */
    struct buffer detail;
};

/* Begins a new generation of the store. `kernel` and `chain_limit` are as in struct stack_table. */
void sample_encoder_init(struct sample_encoder *encoder, const struct sampler_config *config,
                         struct dso *kernel, size_t chain_limit);
/* Takes all zeros. */
void sample_encoder_deinit(struct sample_encoder *encoder);
/* False if it had to be dropped. */
bool sample_encoder_add(struct sample_encoder *encoder, const struct raw_sample *raw,
                        const struct unwind_query *unwound);
/* The block so far, or NULL. Every block must be committed, in order. */
struct sample_block *sample_encoder_take(struct sample_encoder *encoder);
/* Whether the next sample_encoder_take begins a new generation. */
bool sample_encoder_ends_generation(const struct sample_encoder *encoder);

/* Whether it is time for sample_encoder_take. */
static inline bool sample_encoder_is_full(const struct sample_encoder *encoder) {
    return encoder->weight >= encoder->weight_limit ||
           (UNLIKELY(encoder->over_quota || encoder->tables_too_large) &&
            sample_encoder_ends_generation(encoder));
}
