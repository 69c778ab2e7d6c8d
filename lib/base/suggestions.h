/* Finds the names that a misspelt one most likely meant. */
#pragma once

#include "lib/base/error.h"

#define SUGGESTIONS_MAX 3

/* Every string is borrowed. */
struct suggestions {
    const char *wanted;
    const char *names[SUGGESTIONS_MAX]; /* best first */
    size_t distances[SUGGESTIONS_MAX];
    size_t count;
};

static inline struct suggestions suggestions_for(const char *wanted) {
    return (struct suggestions){.wanted = wanted};
}

/* Considers suggesting `name`, by how near `spelling` (itself, or a part or alias of it) is. */
void suggestions_offer(struct suggestions *suggestions, const char *name, const char *spelling);
/* Makes the remedy "Did you mean ...?", if anything was near. */
void suggestions_to_remedy(const struct suggestions *suggestions, struct error *error);
