#include "lib/base/suggestions.h"

#include "lib/base/buffer.h"

#include <ctype.h>

#define LENGTH_MAX 96

static bool same(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b) ||
           ((a == '-' || a == '_') && (b == '-' || b == '_'));
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
    size_t rows[3][LENGTH_MAX + 1];

    for (size_t i = 0; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *previous = rows[(i + 2) % 3];
        const size_t *before = rows[(i + 1) % 3];

        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            row[j] = MIN(previous[j], row[j - 1]) + 1;
            row[j] = MIN(row[j], previous[j - 1] + !same(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                row[j] = MIN(row[j], before[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

/* SIZE_MAX if the two have too little in common. */
static size_t distance_of(const char *wanted, const char *spelling) {
    size_t wanted_length = strlen(wanted);
    size_t length = strlen(spelling);
    size_t limit = MIN(1 + wanted_length / 4, 4);

    if (MAX(length, wanted_length) <= LENGTH_MAX && length <= wanted_length + limit &&
        wanted_length <= length + limit) {
        size_t distance = edit_distance(wanted, wanted_length, spelling, length);

        if (distance <= limit)
            return distance;
    }
    /* A fragment, as "instr": after every misspelling, and the shortest name first. */
    return wanted_length >= 4 && strcasestr(spelling, wanted) ? limit + length : SIZE_MAX;
}

void suggestions_offer(struct suggestions *suggestions, const char *name, const char *spelling) {
    size_t distance = distance_of(suggestions->wanted, spelling);
    size_t place = suggestions->count;

    for (size_t i = 0; i < suggestions->count; i++)
        if (strcmp(suggestions->names[i], name) == 0)
            return;
    while (place > 0 && suggestions->distances[place - 1] > distance)
        place--;
    if (distance == SIZE_MAX || place == SUGGESTIONS_MAX)
        return;
    suggestions->count = MIN(suggestions->count + 1, SUGGESTIONS_MAX);
    for (size_t i = suggestions->count - 1; i > place; i--) {
        suggestions->names[i] = suggestions->names[i - 1];
        suggestions->distances[i] = suggestions->distances[i - 1];
    }
    suggestions->names[place] = name;
    suggestions->distances[place] = distance;
}

void suggestions_to_remedy(const struct suggestions *suggestions, struct error *error) {
    CLEANUP(buffer_deinit) struct buffer list = {0};

    for (size_t i = 0; i < suggestions->count; i++)
        buffer_printf(&list, "%s'%s'",
                      i == 0                       ? ""
                      : i + 1 < suggestions->count ? ", "
                                                   : " or ",
                      suggestions->names[i]);
    if (suggestions->count && buffer_cstring(&list))
        error_remedy(error, "Did you mean %s?", (const char *)list.data);
}
