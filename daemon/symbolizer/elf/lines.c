/*
 * libdw's own lookups need .debug_aranges, which clang does not write, and walk a whole unit for
 * each address. Here units and functions are found through sorted ranges, and only the one
 * function is walked.
 */
#include "daemon/symbolizer/elf/lines.h"

#include "daemon/symbolizer/elf/die_name.h"
#include "daemon/symbolizer/elf/split_dwarf.h"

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

struct unit_index {
    struct die_index functions;
    struct split_unit *split; /* or NULL */
    uint64_t base;            /* for die_ranges */
    uint64_t split_tried;     /* the generation */
};

struct line_index {
    const struct dwarf_file *file;
    struct die_index units;
    struct unit_index *by_unit;
    struct split_package package;
    struct die_names names;
};

/*
 * As dwarf_ranges. The lists of a split unit count from the address of its skeleton, which libdw
 * does not see: `unit_base` is that, or else 0.
 */
static ptrdiff_t die_ranges(Dwarf_Die *die, uint64_t unit_base, ptrdiff_t at, Dwarf_Addr *base,
                            struct die_range *range) {
    at = dwarf_ranges(die, at, base, &range->start, &range->end);
    if (unit_base && !*base && dwarf_hasattr(die, DW_AT_ranges)) {
        range->start += unit_base;
        range->end += unit_base;
    }
    return at;
}

static bool die_holds(Dwarf_Die *die, uint64_t unit_base, uint64_t address) {
    struct die_range range = {0};
    Dwarf_Addr base = 0;

    for (ptrdiff_t at = 0; (at = die_ranges(die, unit_base, at, &base, &range)) > 0;)
        if (address >= range.start && address < range.end)
            return true;
    return false;
}

static void index_deinit(struct die_index *index) {
    array_deinit(&index->ranges);
    array_deinit(&index->dies);
    index->built = false;
}

static int index_add(struct die_index *index, Dwarf_Die *die, uint64_t unit_base) {
    struct die_range range = {.owner = index->dies.count};
    size_t before = index->ranges.count;
    Dwarf_Addr base = 0;

    /* Code that the linker discarded is left at address 0. */
    for (ptrdiff_t at = 0; (at = die_ranges(die, unit_base, at, &base, &range)) > 0;)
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
static int index_functions(struct die_index *index, Dwarf_Die *unit, uint64_t unit_base) {
    Dwarf_Die path[NESTING_MAX];
    size_t depth = dwarf_child(unit, &path[0]) == 0;

    while (depth) {
        Dwarf_Die *die = &path[depth - 1];
        int tag = dwarf_tag(die);

        if (tag == DW_TAG_subprogram && index_add(index, die, unit_base) < 0)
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
    for (size_t i = 0; lines->by_unit && i < lines->units.dies.count; i++) {
        index_deinit(&lines->by_unit[i].functions);
        split_unit_free(lines->by_unit[i].split);
    }
    dwarf_file_deinit(&lines->package.file);
    die_names_deinit(&lines->names);
    index_deinit(&lines->units);
    free(lines->by_unit);
    free(lines);
}

DEFINE_CLEANUP(struct line_index, lines_free)

int lines_new(const struct dwarf_file *file, struct line_index **out) {
    CLEANUP(lines_freep) struct line_index *lines = calloc(1, sizeof(*lines));
    Dwarf_Die die;

    if (!lines)
        return -ENOMEM;
    lines->file = file;
    lines->package.file = DWARF_FILE_INIT;
    for (Dwarf_CU *unit = NULL;
         dwarf_get_units(file->dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0;)
        if (die.addr && index_add(&lines->units, &die, 0) < 0)
            return -ENOMEM;
    index_finish(&lines->units);
    lines->by_unit = calloc(lines->units.dies.count + 1, sizeof(*lines->by_unit));
    if (!lines->by_unit)
        return -ENOMEM;
    *out = TAKE_PTR(lines);
    return 0;
}

/* Replaces `scope` with the block or inlined call inside it that holds `address`. */
static bool descend(Dwarf_Die *scope, uint64_t unit_base, uint64_t address) {
    Dwarf_Die child;

    for (int r = dwarf_child(scope, &child); r == 0; r = dwarf_siblingof(&child, &child)) {
        int tag = dwarf_tag(&child);

        if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block ||
             tag == DW_TAG_try_block || tag == DW_TAG_catch_block) &&
            die_holds(&child, unit_base, address)) {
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

static bool is_cplusplus(Dwarf_Die *unit) {
    int language = dwarf_srclang(unit);

    return language == DW_LANG_C_plus_plus || language == DW_LANG_C_plus_plus_03 ||
           language == DW_LANG_C_plus_plus_11 || language == DW_LANG_C_plus_plus_14;
}

static struct source_frame function_frame(struct line_index *lines, Dwarf_Die *function,
                                          bool qualify) {
    return (struct source_frame){.symbol = die_name(&lines->names, function, qualify),
                                 .first_line = die_first_line(function)};
}

/* Outermost first. The last frame's line is left to the line table. */
static size_t find_calls(struct line_index *lines, Dwarf_Die *unit, struct unit_index *index,
                         uint64_t address, struct source_frame *frames) {
    Dwarf_Die *function = index_find(&index->functions, address);

    if (!function)
        return 1;

    bool qualify = is_cplusplus(index->split ? &index->split->die : unit);
    Dwarf_Die scope = *function;
    size_t count = 1;

    frames[0] = function_frame(lines, &scope, qualify);
    for (size_t level = 0; level < NESTING_MAX && descend(&scope, index->base, address); level++) {
        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
            continue;
        /* Beyond the limit, the innermost function takes the place of those just around it. */
        if (count < INLINE_DEPTH_MAX)
            set_call_site(&frames[count++ - 1], unit, &scope);
        frames[count - 1] = function_frame(lines, &scope, qualify);
    }
    return count;
}

static int unit_index_build(struct line_index *lines, Dwarf_Die *unit, struct unit_index *index,
                            struct file_source *source) {
    Dwarf_Attribute room;

    if (!index->split && split_is_skeleton(unit) &&
        file_source_is_newer(source, &index->split_tried)) {
        index->split = split_unit_new(lines->file, unit, &lines->package, source);
        if (index->split) {
            dwarf_formaddr(dwarf_attr(unit, DW_AT_low_pc, &room), &index->base);
            index_deinit(&index->functions);
        }
    }
    if (index->functions.built)
        return 0;

    int r =
        index_functions(&index->functions, index->split ? &index->split->die : unit, index->base);

    if (r < 0)
        index_deinit(&index->functions);
    else
        index_finish(&index->functions);
    return r;
}

size_t lines_find(struct line_index *lines, struct file_source *source, uint64_t address,
                  struct source_frame frames[static INLINE_DEPTH_MAX]) {
    struct source_frame calls[INLINE_DEPTH_MAX] = {0};
    Dwarf_Die *unit = index_find(&lines->units, address);
    struct unit_index *index = unit ? &lines->by_unit[unit - lines->units.dies.items] : NULL;
    int number = 0;

    if (!unit || unit_index_build(lines, unit, index, source) < 0)
        return 0;

    size_t count = find_calls(lines, unit, index, address, calls);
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
