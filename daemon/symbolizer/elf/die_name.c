#include "daemon/symbolizer/elf/die_name.h"

#include "lib/base/buffer.h"
#include "lib/profile/demangle.h"

#include <dwarf.h>

#define SCOPES_MAX 64
#define REFERENCES_MAX 8

void die_names_deinit(struct die_names *names) {
    table_deinit(&names->by_die);
    intern_deinit(&names->texts);
}

/* The entry that `die` is an instance or a definition of. False if there is none. */
static bool step_to_origin(Dwarf_Die *die) {
    Dwarf_Attribute room;
    Dwarf_Attribute *link = dwarf_attr(die, DW_AT_abstract_origin, &room)
                                ?: dwarf_attr(die, DW_AT_specification, &room);
    Dwarf_Die origin;

    /* libdw 0.188 looks for DWARF 5's references to a shared file in the wrong file. */
    if (link && link->form == DW_FORM_ref_sup4)
        link->form = DW_FORM_GNU_ref_alt;
    if (!dwarf_formref_die(link, &origin))
        return false;
    *die = origin;
    return true;
}

/* As dwarf_attr_integrate. */
static Dwarf_Attribute *find_attribute(Dwarf_Die die, unsigned attribute, Dwarf_Attribute *room) {
    for (size_t i = 0; !dwarf_attr(&die, attribute, room); i++)
        if (i == REFERENCES_MAX || !step_to_origin(&die))
            return NULL;
    return room;
}

uint32_t die_first_line(Dwarf_Die *die) {
    Dwarf_Attribute room;
    Dwarf_Word line;

    return dwarf_formudata(find_attribute(*die, DW_AT_decl_line, &room), &line) == 0
               ? (uint32_t)line
               : 0;
}

const char *die_string(Dwarf_Die *die, unsigned attribute) {
    Dwarf_Attribute room;

    return dwarf_formstring(find_attribute(*die, attribute, &room));
}

static const char *linkage_name(Dwarf_Die *die) {
    return die_string(die, DW_AT_linkage_name) ?: die_string(die, DW_AT_MIPS_linkage_name);
}

static Dwarf_Die declaration_of(Dwarf_Die die) {
    for (size_t i = 0; i < REFERENCES_MAX && step_to_origin(&die);)
        i++;
    return die;
}

/* The entries around `die`, outermost first. Entries lie in the order of a walk of their tree. */
static size_t find_scopes(Dwarf_Die *die, Dwarf_Die scopes[static SCOPES_MAX]) {
    Dwarf_Die scope, next;
    size_t count = 0;

    if (!dwarf_diecu(die, &scope, NULL, NULL))
        return 0;
    while (count < SCOPES_MAX && dwarf_child(&scope, &scope) == 0) {
        while (dwarf_siblingof(&scope, &next) == 0 && (uintptr_t)next.addr <= (uintptr_t)die->addr)
            scope = next;
        if (scope.addr == die->addr)
            return count;
        scopes[count++] = scope;
    }
    return 0;
}

/* The number that a symbol gives a lambda is not recorded, so its line tells it from the others. */
static void put_unnamed_type(struct buffer *text, Dwarf_Die *type, const char *member) {
    int line;

    buffer_text(text, strncmp(member, "operator()", strlen("operator()")) == 0 ? "{lambda"
                                                                               : "{unnamed type");
    if (dwarf_decl_line(type, &line) == 0)
        buffer_printf(text, " at line %d}", line);
    else
        buffer_printf(text, " at 0x%llx}", (unsigned long long)dwarf_cuoffset(type));
}

/* NOLINTNEXTLINE(misc-no-recursion): for the function that it is local to, to a fixed depth */
static void put_function(struct buffer *text, Dwarf_Die *function, size_t depth) {
    Dwarf_Die declaration = declaration_of(*function);
    const char *symbol = linkage_name(function);
    const char *name = die_string(function, DW_AT_name) ?: "";
    Dwarf_Die scopes[SCOPES_MAX];
    size_t count = symbol || depth == REFERENCES_MAX ? 0 : find_scopes(&declaration, scopes);
    size_t first = count;
    char demangled[DEMANGLED_MAX];

    while (first && dwarf_tag(&scopes[first - 1]) != DW_TAG_subprogram)
        first--;
    if (first) {
        put_function(text, &scopes[first - 1], depth + 1);
        buffer_text(text, "::");
    }
    for (Dwarf_Die *scope = scopes + first; scope < scopes + count; scope++) {
        int tag = dwarf_tag(scope);
        const char *own = dwarf_diename(scope);

        if (tag != DW_TAG_namespace && tag != DW_TAG_class_type && tag != DW_TAG_structure_type &&
            tag != DW_TAG_union_type)
            continue;
        if (own || tag == DW_TAG_namespace)
            buffer_printf(text, "%.*s", DEMANGLED_MAX, own ?: "(anonymous namespace)");
        else
            put_unnamed_type(text, scope, name);
        buffer_text(text, "::");
    }
    buffer_printf(text, "%.*s", DEMANGLED_MAX, symbol ? demangle(symbol, demangled) : name);
}

const char *die_name(struct die_names *names, Dwarf_Die *function, bool qualify) {
    const char *symbol = linkage_name(function);
    const char *name = symbol ?: die_string(function, DW_AT_name);

    if (symbol || !name || !qualify)
        return name;

    CLEANUP(buffer_deinit) struct buffer text = {0};
    uint64_t key = (uintptr_t)declaration_of(*function).addr;
    uint32_t id = (uint32_t)table_get(&names->by_die, key);

    if (!id) {
        put_function(&text, function, 0);
        id = text.failed || !text.size ? 0 : intern_add(&names->texts, text.data, text.size);
        if (!id || table_add(&names->by_die, key, id) < 0)
            return name;
    }
    return intern_get(&names->texts, id)->bytes;
}
