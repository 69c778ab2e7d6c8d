#include "daemon/symbolizer/elf/kallsyms.h"

/* kallsyms gives no sizes. A module's last function ends with its page. */
#define LAST_FUNCTION_ALIGNMENT 4096

struct kallsyms_line {
    uint64_t address;
    const char *name;
    const char *module; /* "" for the kernel itself */
    char type;
};

void kallsyms_deinit(struct kallsyms *kallsyms) {
    symtab_deinit(&kallsyms->functions);
    symtab_deinit(&kallsyms->modules);
    *kallsyms = (struct kallsyms){0};
}

/* "ADDRESS TYPE NAME", and perhaps "\t[MODULE]". */
static bool line_parse(char *text, struct kallsyms_line *line) {
    char *rest;

    line->address = strtoull(text, &rest, 16);
    if (!line->address || rest[0] != ' ' || !rest[1] || rest[2] != ' ')
        return false;
    line->type = rest[1];
    rest += 3;
    line->name = strsep(&rest, "\t");
    line->module = rest ? rest : "";
    /* Arm and RISC-V modules mark code and data with "$x" and ".L" symbols. */
    return line->name[0] != '$' && strncmp(line->name, ".L", 2) != 0;
}

static int line_compare(const void *left, const void *right) {
    const struct kallsyms_line *a = left;
    const struct kallsyms_line *b = right;

    return (a->address > b->address) - (a->address < b->address);
}

static bool line_is_function(const struct kallsyms_line *line) {
    static const char *const markers[] = {"_text", "_stext", "_etext", "_sinittext", "_einittext"};

    for (size_t i = 0; line->name[0] == '_' && i < COUNT_OF(markers); i++)
        if (strcmp(line->name, markers[i]) == 0)
            return false;
    return strchr("tTwW", line->type);
}

/* `next` is the first line with a higher address, or NULL. */
static uint64_t line_size(const struct kallsyms_line *line, const struct kallsyms_line *next) {
    uint64_t to_page_end = LAST_FUNCTION_ALIGNMENT - line->address % LAST_FUNCTION_ALIGNMENT;

    if (!next)
        return to_page_end;

    uint64_t gap = next->address - line->address;
    bool adjoins =
        strcmp(line->module, next->module) == 0 && gap < MIB && strcmp(line->module, "[bpf]") != 0;

    return adjoins ? gap : MIN(gap, to_page_end);
}

static int add_line(struct kallsyms *kallsyms, const struct kallsyms_line *line,
                    const struct kallsyms_line *next) {
    if (strcmp(line->name, "_stext") == 0)
        kallsyms->text_start = line->address;
    if (strcmp(line->name, "_etext") == 0)
        kallsyms->text_end = line->address;
    if (!line_is_function(line))
        return 0;

    struct symbol symbol = {line->name, line->address, line_size(line, next)};
    enum symbol_binding binding = line->type == 'T'   ? SYMBOL_GLOBAL
                                  : line->type == 't' ? SYMBOL_LOCAL
                                                      : SYMBOL_WEAK;
    int r = symtab_add(&kallsyms->functions, symbol, binding, false);

    symbol.name = line->module;
    return r < 0 ? r : symtab_add(&kallsyms->modules, symbol, binding, false);
}

static int add_lines(struct kallsyms *kallsyms, char *text) {
    CLEANUP(array_cleanup) ARRAY(struct kallsyms_line) lines = {0};
    struct kallsyms_line line;
    size_t next = 0;

    while (text)
        if (line_parse(strsep(&text, "\n"), &line) && array_push(&lines, line) < 0)
            return -ENOMEM;
    if (!lines.count)
        return -EPERM;
    array_sort(&lines, line_compare);
    ARRAY_FOREACH (each, &lines) {
        while (next < lines.count && lines.items[next].address <= each->address)
            next++;

        int r = add_line(kallsyms, each, next < lines.count ? &lines.items[next] : NULL);

        if (r < 0)
            return r;
    }
    symtab_finish(&kallsyms->functions);
    symtab_finish(&kallsyms->modules);
    return 0;
}

int kallsyms_parse(struct kallsyms *kallsyms, char *text) {
    int r = add_lines(kallsyms, text);

    if (r < 0)
        kallsyms_deinit(kallsyms);
    return r;
}

bool kallsyms_find(const struct kallsyms *kallsyms, uint64_t address, struct symbol *found,
                   const char **module) {
    struct symbol owner;

    *module = symtab_find(&kallsyms->modules, address, &owner) ? owner.name : NULL;
    return symtab_find(&kallsyms->functions, address, found);
}
