/*
 * Turns hits into pages of rows. This is where a sample is admitted against the quota or dropped:
 * what is on a page has its room in the store. For one thread at a time.
 */
#pragma once

#include "lib/record/dictionary.h"
#include "lib/record/options.h"

struct writer {
    struct store *store;
    struct retention retention;
    struct dictionary dictionary;
    struct charge dictionary_charge;
    uint32_t generation;
    bool starved; /* the quota has refused a definition */

    struct page *page; /* or NULL */
    struct sample_row previous;
    size_t weight, weight_limit; /* of the page, as a reader will have to unpack it */
    struct buffer detail;
};

/* Begins a new generation of `store`. `dictionary` is empty, with its settings. */
void writer_init(struct writer *writer, struct store *store, const struct dictionary *dictionary,
                 struct retention retention, struct quota *quota);
/* Takes all zeros. */
void writer_deinit(struct writer *writer);
/* False if it had to be dropped. */
bool writer_add(struct writer *writer, const struct raw_sample *raw,
                const struct unwind_query *unwound);
/* The page so far, or NULL. Every page must be committed, in order. */
struct page *writer_take(struct writer *writer);
/* Whether the next writer_take begins a new generation. */
bool writer_should_roll(const struct writer *writer);

/* Whether it is time for writer_take. */
static inline bool writer_is_full(const struct writer *writer) {
    return writer->weight >= writer->weight_limit ||
           (UNLIKELY(writer->starved) && writer_should_roll(writer));
}
