/* Finds the names that a misspelt one most likely meant. */
#pragma once

#include "lib/base/error.h"

#define NEAREST_MAX 3

/* Set `wanted` and zero the rest. Every string is borrowed. */
struct nearest {
    const char *wanted;
    const char *names[NEAREST_MAX]; /* best first */
    size_t distances[NEAREST_MAX];
    size_t count;
};

/* Considers suggesting `name`, by how near `spelling` (itself, or a part or alias of it) is. */
void nearest_offer(struct nearest *nearest, const char *name, const char *spelling);
/* Makes the remedy "Did you mean ...?", if anything was near. */
void nearest_suggest(const struct nearest *nearest, struct error *error);
