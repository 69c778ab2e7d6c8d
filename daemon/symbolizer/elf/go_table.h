/*
 * The table in which Go 1.18 and later describe their functions, known as .gopclntab. The runtime
 * needs it, so stripping keeps it. Nothing in it is trusted. All zeros is empty.
 */
#pragma once

#include "daemon/symbolizer/elf/lines.h"

struct go_table {
    struct buffer bytes;        /* the table, and then a NUL */
    struct buffer inline_trees; /* what moduledata's gofunc points at; may be empty */
    uint64_t text;              /* the address that functions' offsets count from */
    uint64_t count;             /* of functions */
    uint64_t names, units, files, values, functions; /* where its parts begin */
    uint8_t quantum;                                 /* of instruction sizes */
    bool from_1_20;
};

struct go_function {
    const char *name; /* lasts as long as the table */
    uint64_t start, size;
    bool is_outermost, writes_sp;
    uint64_t record; /* where it is in the table */
};

void go_table_deinit(struct go_table *table);
/* Reads the header in `bytes`, which the caller has filled, as it has `text`. -EBADMSG. */
MUST_CHECK int go_table_parse(struct go_table *table);
/* The offset at which the last function ends. */
uint64_t go_table_text_size(const struct go_table *table);
/* The highest offset of a tree of inlined calls; false if no function has one. */
bool go_table_last_tree(const struct go_table *table, uint64_t *offset);
/* Whether `inline_trees` is what the functions expect, judged by some of them. */
bool go_table_trees_fit(const struct go_table *table);

/* `index` is below `count`. */
bool go_table_function(const struct go_table *table, uint64_t index, struct go_function *function);
bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *function);
/* How far the stack pointer is below its value at the function's start; negative if unknown. */
int32_t go_table_frame_size(const struct go_table *table, const struct go_function *function,
                            uint64_t address);
/* As lines_find. */
size_t go_table_lines(const struct go_table *table, const struct go_function *function,
                      uint64_t address, struct source_frame frames[static INLINE_DEPTH_MAX]);
