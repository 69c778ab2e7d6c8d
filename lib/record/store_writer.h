/* Symbolizes a block's new locations and commits it to the store. For one thread at a time. */
#pragma once

#include "lib/base/intern.h"
#include "lib/record/sample_block.h"
#include "lib/record/sampler_config.h"

struct location_info {
    uint32_t id, module;
    uint8_t kind; /* enum kperf_frame_kind */
    bool named, in_kernel;
};

struct stack_info {
    uint32_t outermost, unnamed; /* location ids; the latter is the innermost such, or 0 */
    uint16_t depth, named;
    bool has_user_frames;
};

struct store_writer {
    const struct sampler_config *config;
    struct charge charge;

    uint32_t generation;
    bool failed; /* an entry was not stored, so the rest of the generation cannot be */
    struct intern strings;
    ARRAY(struct location_info) locations;
    ARRAY(struct stack_info) stacks;
    uint32_t frame_count, task_count;
    struct buffer entries, text;
};

/* Borrows `config`. */
void store_writer_init(struct store_writer *writer, const struct sampler_config *config);
/* Frees its tables. It may then be used again, for a later generation. */
void store_writer_deinit(struct store_writer *writer);
/* What cannot be stored is counted as dropped. Without `symbolize` the resolver is not asked. */
void store_writer_commit(struct store_writer *writer, struct sample_block *block, bool symbolize);
