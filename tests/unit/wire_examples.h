/* Random messages and batches from a seed, for the codec's tests and the fuzzers' first inputs. */
#pragma once

#include "proto/interface.h"
#include "proto/samples_reply.h"

#define EXAMPLE_EVENTS 2
#define EXAMPLE_DEFINITIONS 20 /* of each sort */

/* A plain event, and a tracepoint with a field of each type. */
extern const struct kperf_event_info *const example_events[EXAMPLE_EVENTS];

/* A struct with a random value in each field; a request's are within the limits. */
void *example_struct(const struct schema *schema, bool request, struct arena *arena,
                     uint64_t *seed);

/* All that a sample can carry. */
struct example_sample {
    struct sample sample;
    uint64_t numbers[3];
    bool hidden;
    struct branch branches[3];
    size_t branch_count;
    struct kperf_spe spe;
    bool has_spe;
};

/* Frame i is named by string i, "name-i"; stack i is frame i under stack i/2; task i has tid i. */
void example_define(struct batch_encoder *batch);
struct example_sample example_sample(uint64_t *seed);
void example_add(struct batch_encoder *batch, const struct example_sample *example);
