/* A table of text, aligned and fitted to the terminal. All zeros is an empty one. */
#pragma once

#include "client/kperfctl/output/output.h"
#include "lib/base/array.h"

#define GRID_COLUMNS_MAX 20

enum grid_flags {
    GRID_RIGHT = 1,   /* aligned to the right */
    GRID_SHRINKS = 2, /* cut, when the terminal is too narrow */
};

struct grid_cell {
    size_t start; /* in `texts` */
    const char *style;
};

struct grid {
    struct {
        unsigned flags;
        size_t width;
        bool used; /* a column with only a title is left out */
    } columns[GRID_COLUMNS_MAX];
    size_t column_count;
    bool untitled;                 /* the titles only set the least widths */
    ARRAY(struct grid_cell) cells; /* row by row, the titles first */
    struct buffer texts;
};

void grid_deinit(struct grid *grid);
/* Add every column before any cell. */
void grid_column(struct grid *grid, const char *title, unsigned flags);
/* Adds the next cell, making its text safe. NULL is an empty cell. */
void grid_text(struct grid *grid, const char *text);
void grid_printf(struct grid *grid, const char *format, ...) PRINTF_LIKE(2, 3);
/* Styles the latest cell. */
void grid_style(struct grid *grid, const char *style);
/* A failure to allocate, now or earlier, becomes the output's. */
void grid_print(struct grid *grid, struct output *out);
