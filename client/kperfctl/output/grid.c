#include "client/kperfctl/output/grid.h"

#include "client/kperfctl/output/text.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#define GAP 2
#define SHRUNK_MIN 8
/* With no terminal nothing is cut, but one long name does not push every row apart. */
#define PADDED_MAX 60

void grid_deinit(struct grid *grid) {
    array_deinit(&grid->cells);
    buffer_deinit(&grid->texts);
}

void grid_column(struct grid *grid, const char *title, unsigned flags) {
    assert(grid->column_count < GRID_COLUMNS_MAX);
    grid->columns[grid->column_count++].flags = flags;
    grid_text(grid, title);
    grid_style(grid, STYLE_BOLD);
}

void grid_text(struct grid *grid, const char *text) {
    if (array_push(&grid->cells, (struct grid_cell){.start = grid->texts.size}) < 0)
        grid->texts.failed = true;
    text_safe(&grid->texts, text ?: "");
    buffer_byte(&grid->texts, 0);
}

void grid_printf(struct grid *grid, const char *format, ...) {
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        grid->texts.failed = true;
        return;
    }
    grid_text(grid, text);
    free(text);
}

void grid_style(struct grid *grid, const char *style) {
    if (grid->cells.count)
        grid->cells.items[grid->cells.count - 1].style = style;
}

static const char *grid_cell_text(const struct grid *grid, size_t index) {
    return (const char *)grid->texts.data + grid->cells.items[index].start;
}

/* Returns the width of the whole. */
static size_t grid_measure(struct grid *grid) {
    size_t total = 0;

    for (size_t i = 0; i < grid->cells.count; i++) {
        size_t width = text_width(grid_cell_text(grid, i)), column = i % grid->column_count;

        grid->columns[column].width = MAX(grid->columns[column].width, width);
        grid->columns[column].used |= width && i >= grid->column_count;
    }
    for (size_t i = 0; i < grid->column_count; i++)
        if (grid->columns[i].used)
            total += grid->columns[i].width + (total ? GAP : 0);
    return total;
}

/* Takes a column from the widest that may shrink, if there is one. */
static bool grid_shrink(struct grid *grid) {
    size_t *widest = NULL;

    for (size_t i = 0; i < grid->column_count; i++)
        if (grid->columns[i].used && (grid->columns[i].flags & GRID_SHRINKS) &&
            grid->columns[i].width > (widest ? *widest : SHRUNK_MIN))
            widest = &grid->columns[i].width;
    if (widest)
        --*widest;
    return widest;
}

static void grid_print_row(const struct grid *grid, size_t first, struct output *out) {
    size_t pending = 0; /* spaces, written only if something follows them */

    for (size_t i = 0; i < grid->column_count; i++) {
        const char *text = grid_cell_text(grid, first + i);
        const char *style = grid->cells.items[first + i].style;
        size_t room = out->width ? grid->columns[i].width : MIN(grid->columns[i].width, PADDED_MAX);
        size_t width = out->width ? MIN(text_width(text), room) : text_width(text);
        size_t slack = room - MIN(room, width);
        bool right = grid->columns[i].flags & GRID_RIGHT;

        if (!grid->columns[i].used)
            continue;
        pending += right ? slack : 0;
        if (*text) {
            text_pad(&out->buffer, pending);
            if (style)
                output_style(out, style);
            pending = width - text_fit(&out->buffer, text, width);
            if (style)
                output_style(out, STYLE_PLAIN);
        }
        pending += (right ? 0 : slack) + GAP;
    }
    buffer_byte(&out->buffer, '\n');
}

void grid_print(struct grid *grid, struct output *out) {
    if (grid->texts.failed) {
        out->buffer.failed = true;
        return;
    }
    if (grid->cells.count == grid->column_count)
        return;

    size_t width = grid_measure(grid);

    while (out->width && width > out->width && grid_shrink(grid))
        width--;
    for (size_t i = grid->untitled ? grid->column_count : 0;
         i + grid->column_count <= grid->cells.count; i += grid->column_count) {
        grid_print_row(grid, i, out);
        output_spill(out);
    }
}
