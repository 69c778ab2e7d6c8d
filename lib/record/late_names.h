/*
 * Holds a command's blocks back from the store while their generated code has no names yet. Node
 * writes most of its jitdump only as it exits, and Java can do so with its perf map, while a frame
 * is named once, when it is stored. For the store thread. All zeros holds nothing back.
 */
#pragma once

#include "lib/record/sample_block.h"
#include "lib/record/sampler_config.h"

#define LATE_NAMES_BYTES_MAX (32 * MIB)
/* Nothing shows that a perf map is still to come, so it is awaited only this long. */
#define LATE_MAP_WAIT_NS (60 * NS_PER_S)

struct late_names {
    const struct sampler_config *config;
    uint64_t awaits_map_until;
    uint64_t renewed_at;
    ARRAY(struct sample_block *) blocks;
    size_t taken; /* of those */
    uint64_t bytes;
    bool first_waits; /* and need not be asked about again until late_names_poll */
};

/* Borrows `config`. */
void late_names_init(struct late_names *late, const struct sampler_config *config);
/* Adds a block behind those that wait, and returns true; or leaves it to be stored now. */
bool late_names_hold(struct late_names *late, struct sample_block *block);
/* The oldest block, if it need wait no longer or `all` is set; else NULL. */
struct sample_block *late_names_take(struct late_names *late, bool all);
/* There may be new names. */
void late_names_poll(struct late_names *late);
