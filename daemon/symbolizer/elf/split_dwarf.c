/*
 * libdw would open a .dwo file by itself, which the sandbox forbids, and reads no .dwp. So it is
 * shown one file that has the unit's own sections and the unit's part of the program's tables.
 */
#include "daemon/symbolizer/elf/split_dwarf.h"

#include <dwarf.h>
#include <limits.h>
#include <stdio.h>

/* With each one's DW_SECT_ number in the index of a package; 0 if it is shared by all units. */
static const struct {
    const char *name;
    uint32_t column;
} own_sections[] = {
    {".debug_info.dwo", 1},     {".debug_abbrev.dwo", 3}, {".debug_str_offsets.dwo", 6},
    {".debug_rnglists.dwo", 8}, {".debug_str.dwo", 0},
};

#define OWN_SECTIONS COUNT_OF(own_sections)

void split_unit_free(struct split_unit *unit) {
    if (!unit)
        return;
    dwarf_file_deinit(&unit->view);
    dwarf_file_deinit(&unit->object);
    free(unit);
}

DEFINE_CLEANUP(struct split_unit, split_unit_free)

static uint64_t unit_id(Dwarf_CU *unit, uint8_t wanted) {
    uint8_t type;
    uint64_t id;

    return dwarf_cu_info(unit, NULL, &type, NULL, NULL, &id, NULL, NULL) == 0 && type == wanted ? id
                                                                                                : 0;
}

bool split_is_skeleton(Dwarf_Die *unit) {
    return unit_id(unit->cu, DW_UT_skeleton);
}

/* DWARF 5 has a number of its own for what GNU's extension of DWARF 4 had. */
static Dwarf_Attribute *either(Dwarf_Die *die, unsigned name, unsigned gnu_name,
                               Dwarf_Attribute *room) {
    return dwarf_attr(die, name, room) ?: dwarf_attr(die, gnu_name, room);
}

static struct dwarf_section section_part(struct dwarf_section whole, uint64_t offset,
                                         uint64_t size) {
    if (offset >= whole.size)
        return (struct dwarf_section){.name = whole.name};
    return (struct dwarf_section){whole.name, whole.bytes + offset, MIN(size, whole.size - offset)};
}

static struct dwarf_section program_table(const struct dwarf_file *program, const char *name,
                                          const char *name_in_view, Dwarf_Attribute *base) {
    struct dwarf_section table = dwarf_file_section(program, name);
    Dwarf_Word offset = 0;

    if (base && dwarf_formudata(base, &offset) != 0)
        offset = UINT64_MAX;
    table.name = name_in_view;
    return section_part(table, offset, UINT64_MAX);
}

static bool unit_view(struct split_unit *unit, const struct dwarf_file *program,
                      Dwarf_Die *skeleton, struct dwarf_section sections[static OWN_SECTIONS + 2]) {
    Dwarf_Attribute room;

    sections[OWN_SECTIONS] =
        program_table(program, ".debug_addr", ".debug_addr.dwo",
                      either(skeleton, DW_AT_addr_base, DW_AT_GNU_addr_base, &room));
    sections[OWN_SECTIONS + 1] = program_table(program, ".debug_ranges", ".debug_ranges.dwo",
                                               dwarf_attr(skeleton, DW_AT_GNU_ranges_base, &room));
    if (dwarf_file_view(&unit->view, &program->file, sections, OWN_SECTIONS + 2) >= 0)
        for (Dwarf_CU *each = NULL;
             dwarf_get_units(unit->view.dwarf, each, &each, NULL, NULL, &unit->die, NULL) == 0;)
            if (unit_id(each, DW_UT_split_compile) == unit_id(skeleton->cu, DW_UT_skeleton))
                return true;
    dwarf_file_deinit(&unit->view);
    return false;
}

static uint32_t index_word(struct dwarf_section index, uint64_t number) {
    uint32_t word = 0;

    if (number < index.size / sizeof(word))
        memcpy(&word, index.bytes + number * sizeof(word), sizeof(word));
    return word;
}

/*
 * The index has its version and the numbers of columns, rows and slots; the slots' ids; their rows,
 * from 1; a row that names the columns; the rows of offsets; and those of sizes.
 */
static bool narrow_to_unit(struct dwarf_section index, uint64_t id,
                           struct dwarf_section *sections) {
    uint64_t columns = MIN(index_word(index, 1), 16), rows = index_word(index, 2);
    uint64_t slots = MIN(index_word(index, 3), index.size / 8);
    uint64_t heading = 4 + 3 * slots;
    uint64_t row = 0;

    for (uint64_t slot = 0; slot < slots && !row; slot++)
        if (index_word(index, 4 + 2 * slot) == (uint32_t)id &&
            index_word(index, 5 + 2 * slot) == id >> 32)
            row = index_word(index, 4 + 2 * slots + slot);
    for (uint64_t column = 0; row && column < columns; column++)
        for (size_t i = 0; i < OWN_SECTIONS; i++)
            if (own_sections[i].column &&
                own_sections[i].column == index_word(index, heading + column))
                sections[i] =
                    section_part(sections[i], index_word(index, heading + row * columns + column),
                                 index_word(index, heading + (rows + row) * columns + column));
    return row;
}

static bool unit_from(struct split_unit *unit, const struct dwarf_file *from,
                      const struct dwarf_file *program, Dwarf_Die *skeleton) {
    struct dwarf_section index = dwarf_file_section(from, ".debug_cu_index");
    struct dwarf_section sections[OWN_SECTIONS + 2];

    for (size_t i = 0; i < OWN_SECTIONS; i++)
        sections[i] = dwarf_file_section(from, own_sections[i].name);
    return (!index.size ||
            narrow_to_unit(index, unit_id(skeleton->cu, DW_UT_skeleton), sections)) &&
           unit_view(unit, program, skeleton, sections);
}

/* Reads the next candidate that has DWARF. False when none is left. */
static bool read_next(struct dwarf_file *file, struct file_source *source, enum file_role role,
                      const char *name, unsigned *candidate) {
    for (;;) {
        dwarf_file_deinit(file);

        int fd = source->open(source, role, name, candidate);

        if (fd < 0)
            return false;
        if (elf_file_open(&file->file, fd) >= 0 && dwarf_file_read_sections(file) >= 0)
            return true;
    }
}

static bool unit_from_object(struct split_unit *unit, const struct dwarf_file *program,
                             Dwarf_Die *skeleton, struct file_source *source, enum file_role role,
                             const char *name) {
    for (unsigned candidate = 0; *name && read_next(&unit->object, source, role, name, &candidate);)
        if (unit_from(unit, &unit->object, program, skeleton))
            return true;
    return false;
}

struct split_unit *split_unit_new(const struct dwarf_file *program, Dwarf_Die *skeleton,
                                  struct split_package *package, struct file_source *source) {
    CLEANUP(split_unit_freep) struct split_unit *unit = malloc(sizeof(*unit));
    Dwarf_Attribute room;
    const char *name =
        dwarf_formstring(either(skeleton, DW_AT_dwo_name, DW_AT_GNU_dwo_name, &room));
    const char *folder = dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &room));
    char path[PATH_MAX];

    if (!unit)
        return NULL;
    *unit = (struct split_unit){.object = DWARF_FILE_INIT, .view = DWARF_FILE_INIT};
    if (!package->file.file.elf && file_source_is_newer(source, &package->tried))
        read_next(&package->file, source, FILE_BY_SUFFIX, ".dwp", &(unsigned){0});
    if (package->file.file.elf && unit_from(unit, &package->file, program, skeleton))
        return TAKE_PTR(unit);
    if (!name)
        return NULL;

    bool relative = folder && name[0] != '/';

    snprintf(path, sizeof(path), "%s%s%s", relative ? folder : "", relative ? "/" : "", name);
    /* Where it was built; else beside the program. */
    if (unit_from_object(unit, program, skeleton, source, FILE_BY_ALTLINK, path) ||
        unit_from_object(unit, program, skeleton, source, FILE_BY_DEBUGLINK, basename(path)))
        return TAKE_PTR(unit);
    return NULL;
}
