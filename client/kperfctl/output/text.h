/* Text for people. Names are other people's text, and must never act on a terminal. */
#pragma once

#include "client/kperfctl/output/output.h"
#include "lib/base/utf8.h"

/* text_safe for a quoted string: `escape` goes before each quote and each `escape`. */
void text_escaped(struct buffer *out, const char *text, char escape);
/* The columns that safe text takes. */
size_t text_width(const char *text);
/* Appends safe text, cut to `width` columns with an ellipsis. Returns the columns used. */
size_t text_fit(struct buffer *out, const char *text, size_t width);
void text_pad(struct buffer *out, size_t columns);
/* Appends a line, folded at spaces to the output's width. `indent` columns are already in use. */
void text_wrap(struct output *out, size_t indent, const char *text);
/* Appends "label: text" in the same way, with the label in a style. */
void text_notice(struct output *out, const char *style, const char *label, const char *text);
/* Prints a warning on standard error, if that can be done. */
void text_warn(const char *format, ...) PRINTF_LIKE(1, 2);
/* Whether the user's locale can show more than ASCII. */
bool text_unicode(void);

static inline const char *text_plus_minus(void) {
    return text_unicode() ? "±" : "+-";
}

/* A short text that is returned by value: use `.text` within the same expression. */
struct figure {
    char text[40];
};

struct figure figure_count(uint64_t value);                  /* 1,234,567 */
struct figure figure_decimal(double value);                  /* 1,234.57 */
struct figure figure_duration(uint64_t ns);                  /* 1.25 s */
struct figure figure_size(uint64_t bytes);                   /* 1.5 MiB */
struct figure figure_percent(uint64_t part, uint64_t whole); /* 12.5%; 100% only if it is */

static inline double percent_of(uint64_t part, uint64_t whole) {
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

static inline const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

/* The last part of a path, for display; the last two of a Python package's __init__.py. */
const char *path_leaf(const char *path);
