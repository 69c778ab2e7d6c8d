#include "daemon/symbolizer/elf/symtab.h"

#define NAMES_BYTES_MAX GIB
#define NESTING_MAX 8
#define RANK_LABEL 0x80

void symtab_deinit(struct symtab *table) {
    array_deinit(&table->entries);
    buffer_deinit(&table->names);
}

/* Lower is better. People know `read`, which is a weak alias of `__read`. */
static uint8_t rank_of(const char *name, enum symbol_binding binding, bool label) {
    /* The vDSO's aliases would pass for the C library's functions that call them. */
    size_t underscores = strncmp(name, "__vdso_", 7) == 0 ? 0 : MIN(strspn(name, "_"), 15);

    return (uint8_t)((label ? RANK_LABEL : 0) | underscores << 2 | binding);
}

static size_t unversioned_length(const char *name) {
    size_t length = strnlen(name, SYMBOL_NAME_MAX);
    const char *at = memchr(name, '@', length);

    return at && strncmp(at, "@plt", sizeof("@plt")) != 0 ? (size_t)(at - name) : length;
}

int symtab_add(struct symtab *table, struct symbol symbol, enum symbol_binding binding,
               bool label) {
    size_t length = unversioned_length(symbol.name);

    if (!length || !symbol.size)
        return 0;
    if (table->names.size > NAMES_BYTES_MAX)
        return -EFBIG;

    struct symtab_entry entry = {
        .start = symbol.start,
        .size = (uint32_t)MIN(symbol.size, UINT32_MAX),
        .name = (uint32_t)table->names.size + 1,
    };

    buffer_byte(&table->names, rank_of(symbol.name, binding, label));
    buffer_append(&table->names, symbol.name, length);
    buffer_byte(&table->names, 0);
    return table->names.failed ? -ENOMEM : array_push(&table->entries, entry);
}

static const char *entry_name(const struct symtab *table, const struct symtab_entry *entry) {
    return (const char *)table->names.data + entry->name;
}

static uint8_t entry_rank(const struct symtab *table, const struct symtab_entry *entry) {
    return table->names.data[entry->name - 1];
}

static int entry_compare(const void *left, const void *right, void *table) {
    const struct symtab_entry *a = left;
    const struct symtab_entry *b = right;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (entry_rank(table, a) != entry_rank(table, b))
        return entry_rank(table, a) - entry_rank(table, b);

    size_t a_length = strlen(entry_name(table, a));
    size_t b_length = strlen(entry_name(table, b));

    if (a_length != b_length)
        return a_length < b_length ? -1 : 1;
    return strcmp(entry_name(table, a), entry_name(table, b));
}

void symtab_finish(struct symtab *table) {
    struct symtab_entry *entries = table->entries.items;
    uint64_t function_end = 0;
    size_t kept = 0;

    if (!table->entries.count)
        return;
    qsort_r(entries, table->entries.count, sizeof(*entries), entry_compare, table);
    for (size_t i = 0; i < table->entries.count; i++) {
        struct symtab_entry entry = entries[i];
        struct symtab_entry *last = kept ? &entries[kept - 1] : NULL;
        bool label = entry_rank(table, &entry) & RANK_LABEL;

        if ((last && last->start == entry.start) || (label && entry.start < function_end))
            continue;
        if (last && entry_rank(table, last) & RANK_LABEL)
            last->size = (uint32_t)MIN(last->size, entry.start - last->start);
        if (!label)
            function_end = MAX(function_end, entry.start + entry.size);
        entries[kept++] = entry;
    }
    table->entries.count = kept;
}

bool symtab_find(const struct symtab *table, uint64_t address, struct symbol *found) {
    size_t low = address_upper_bound(table->entries.items, table->entries.count,
                                     sizeof(*table->entries.items), address);

    for (size_t back = 1; back <= MIN(low, NESTING_MAX); back++) {
        const struct symtab_entry *entry = &table->entries.items[low - back];

        if (address - entry->start < entry->size) {
            *found = (struct symbol){entry_name(table, entry), entry->start, entry->size};
            return true;
        }
    }
    return false;
}
