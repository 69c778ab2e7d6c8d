/*
 * libdw's own lookups need .debug_aranges, which clang does not write, and walk a whole unit for
 * each address. Here units and functions are found through sorted ranges, and only the one
 * function is walked.
 */
#include "daemon/symbolizer/elf/lines.h"

#include "daemon/symbolizer/elf/symtab.h"

#include <dwarf.h>

#define NESTING_MAX 256
#define OVERLAP_MAX 4

struct die_range {
    uint64_t start, end;
    size_t owner; /* an index into `dies` */
};

struct die_index {
    ARRAY(struct die_range) ranges;
    ARRAY(Dwarf_Die) dies;
    bool built;
};

struct line_index {
    struct die_index units;
    struct die_index *functions; /* for each unit */
};

static void index_deinit(struct die_index *index) {
    array_deinit(&index->ranges);
    array_deinit(&index->dies);
}

static int index_add(struct die_index *index, Dwarf_Die *die) {
    struct die_range range = {.owner = index->dies.count};
    size_t before = index->ranges.count;
    Dwarf_Addr base;

    /* Code that the linker discarded is left at address 0. */
    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &range.start, &range.end)) > 0;)
        if (range.start && range.start < range.end && array_push(&index->ranges, range) < 0)
            return -ENOMEM;
    if (index->ranges.count > before && array_push(&index->dies, *die) < 0) {
        index->ranges.count = before;
        return -ENOMEM;
    }
    return 0;
}

/* Of units that claim the same code, the linker kept the first one's; a search meets it first. */
static int range_compare(const void *left, const void *right) {
    const struct die_range *a = left;
    const struct die_range *b = right;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->owner < b->owner) - (a->owner > b->owner);
}

static void index_finish(struct die_index *index) {
    array_sort(&index->ranges, range_compare);
    index->built = true;
}

static Dwarf_Die *index_find(const struct die_index *index, uint64_t address) {
    size_t low = address_upper_bound(index->ranges.items, index->ranges.count,
                                     sizeof(*index->ranges.items), address);

    for (size_t back = 1; back <= MIN(low, OVERLAP_MAX); back++) {
        const struct die_range *range = &index->ranges.items[low - back];

        if (address < range->end && range->owner < index->dies.count)
            return &index->dies.items[range->owner];
    }
    return NULL;
}

/* Functions can be nested in namespaces, classes and other functions. */
static int index_functions(struct die_index *index, Dwarf_Die *unit) {
    Dwarf_Die path[NESTING_MAX];
    size_t depth = dwarf_child(unit, &path[0]) == 0;

    while (depth) {
        Dwarf_Die *die = &path[depth - 1];
        int tag = dwarf_tag(die);

        if (tag == DW_TAG_subprogram && index_add(index, die) < 0)
            return -ENOMEM;
        if (depth < NESTING_MAX && tag != DW_TAG_inlined_subroutine &&
            dwarf_child(die, &path[depth]) == 0) {
            depth++;
            continue;
        }
        while (depth && dwarf_siblingof(&path[depth - 1], &path[depth - 1]) != 0)
            depth--;
    }
    return 0;
}

void lines_free(struct line_index *lines) {
    if (!lines)
        return;
    for (size_t i = 0; lines->functions && i < lines->units.dies.count; i++)
        index_deinit(&lines->functions[i]);
    index_deinit(&lines->units);
    free(lines->functions);
    free(lines);
}

DEFINE_CLEANUP(struct line_index, lines_free)

int lines_new(Dwarf *dwarf, struct line_index **out) {
    CLEANUP(lines_freep) struct line_index *lines = calloc(1, sizeof(*lines));
    Dwarf_Die die;

    if (!lines)
        return -ENOMEM;
    for (Dwarf_CU *unit = NULL; dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0;)
        if (die.addr && index_add(&lines->units, &die) < 0)
            return -ENOMEM;
    index_finish(&lines->units);
    lines->functions = calloc(lines->units.dies.count + 1, sizeof(*lines->functions));
    if (!lines->functions)
        return -ENOMEM;
    *out = TAKE_PTR(lines);
    return 0;
}

static const char *die_string(Dwarf_Die *die, unsigned name) {
    Dwarf_Attribute attribute;

    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static const char *die_symbol(Dwarf_Die *die) {
    const char *symbol = die_string(die, DW_AT_linkage_name);

    if (!symbol)
        symbol = die_string(die, DW_AT_MIPS_linkage_name);
    return symbol ? symbol : die_string(die, DW_AT_name);
}

/* Replaces `scope` with the block or inlined call inside it that holds `address`. */
static bool descend(Dwarf_Die *scope, uint64_t address) {
    Dwarf_Die child;

    for (int r = dwarf_child(scope, &child); r == 0; r = dwarf_siblingof(&child, &child)) {
        int tag = dwarf_tag(&child);

        if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block ||
             tag == DW_TAG_try_block || tag == DW_TAG_catch_block) &&
            dwarf_haspc(&child, address) > 0) {
            *scope = child;
            return true;
        }
    }
    return false;
}

static void set_call_site(struct source_frame *caller, Dwarf_Die *unit, Dwarf_Die *call) {
    Dwarf_Attribute attribute;
    Dwarf_Files *files;
    Dwarf_Word number;

    if (dwarf_formudata(dwarf_attr(call, DW_AT_call_line, &attribute), &number) == 0)
        caller->line = (uint32_t)number;
    if (dwarf_formudata(dwarf_attr(call, DW_AT_call_file, &attribute), &number) == 0 &&
        dwarf_getsrcfiles(unit, &files, NULL) == 0)
        caller->file = dwarf_filesrc(files, number, NULL, NULL);
}

/* Outermost first. The last frame's line is left to the line table. */
static size_t find_calls(Dwarf_Die *unit, Dwarf_Die scope, uint64_t address,
                         struct source_frame *frames) {
    size_t count = 1;

    frames[0].symbol = die_symbol(&scope);
    for (size_t level = 0; level < NESTING_MAX && descend(&scope, address); level++) {
        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
            continue;
        /* Beyond the limit, the innermost function takes the place of those just around it. */
        if (count < INLINE_DEPTH_MAX)
            set_call_site(&frames[count++ - 1], unit, &scope);
        frames[count - 1] = (struct source_frame){.symbol = die_symbol(&scope)};
    }
    return count;
}

size_t lines_find(struct line_index *lines, uint64_t address,
                  struct source_frame frames[static INLINE_DEPTH_MAX]) {
    struct source_frame calls[INLINE_DEPTH_MAX] = {0};
    Dwarf_Die *unit = index_find(&lines->units, address);
    int number = 0;

    if (!unit)
        return 0;

    struct die_index *functions = &lines->functions[unit - lines->units.dies.items];

    if (!functions->built) {
        if (index_functions(functions, unit) < 0) {
            index_deinit(functions);
            return 0;
        }
        index_finish(functions);
    }

    Dwarf_Die *function = index_find(functions, address);
    size_t count = function ? find_calls(unit, *function, address, calls) : 1;
    Dwarf_Line *line = dwarf_getsrc_die(unit, address);

    if (line && dwarf_lineno(line, &number) == 0) {
        calls[count - 1].file = dwarf_linesrc(line, NULL, NULL);
        calls[count - 1].line = (uint32_t)number;
    }
    for (size_t i = 0; i < count; i++) {
        frames[i] = calls[count - 1 - i];
        if (frames[i].file && frames[i].file[0] != '/')
            frames[i].directory = die_string(unit, DW_AT_comp_dir);
    }
    return count;
}
