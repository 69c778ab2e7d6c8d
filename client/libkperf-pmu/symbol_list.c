#include "client/libkperf-pmu/symbol_list.h"

#include "lib/base/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#define FILE_MAX (256 * MIB)

void symbol_list_deinit(struct symbol_list *list) {
    array_deinit(&list->symbols);
    arena_deinit(&list->arena);
}

static bool parse_kallsyms(char *line, struct listed_symbol *symbol) {
    char type;
    int name = 0;

    sscanf(line, "%" SCNx64 " %c %n", &symbol->start, &type, &name);
    line[strcspn(line, "\t")] = 0;
    symbol->name = line + name;
    return name && symbol->start && strchr("tTwW", type);
}

static bool parse_perf_map(char *line, struct listed_symbol *symbol) {
    int name = 0;

    sscanf(line, "%" SCNx64 " %" SCNx64 " %n", &symbol->start, &symbol->end, &name);
    symbol->end += symbol->start;
    symbol->name = line + name;
    return name;
}

static int read_lines(struct symbol_list *list, int fd,
                      bool (*parse)(char *, struct listed_symbol *)) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    int r = file_read_all(fd, FILE_MAX, &text);

    if (r < 0)
        return r;
    symbol_list_deinit(list);
    for (char *rest = (char *)text.data, *line; (line = strsep(&rest, "\r\n"));) {
        struct listed_symbol symbol = {0};

        if (parse(line, &symbol) && (!(symbol.name = arena_strdup(&list->arena, symbol.name)) ||
                                     array_push(&list->symbols, symbol) < 0))
            return -ENOMEM;
    }
    return 0;
}

static int compare_starts(const void *a, const void *b) {
    uint64_t x = ((const struct listed_symbol *)a)->start,
             y = ((const struct listed_symbol *)b)->start;

    return (x > y) - (x < y);
}

int symbol_list_read_kallsyms(struct symbol_list *list) {
    CLEANUP(closep) int fd = open("/proc/kallsyms", O_RDONLY | O_CLOEXEC);
    int r = fd < 0 ? negative_errno() : read_lines(list, fd, parse_kallsyms);

    array_sort(&list->symbols, compare_starts);
    for (size_t i = 1; i < list->symbols.count; i++)
        list->symbols.items[i - 1].end = list->symbols.items[i].start;
    return r;
}

int symbol_list_read_perf_map(struct symbol_list *list, const char *path, uid_t owner) {
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return negative_errno();
    if (status.st_uid != owner && status.st_uid != geteuid() && status.st_uid != 0)
        return -EPERM;
    return read_lines(list, fd, parse_perf_map);
}

const struct listed_symbol *symbol_list_search(const struct symbol_list *list, uint64_t address) {
    const struct listed_symbol *items = list->symbols.items;
    size_t below = address_upper_bound(items, list->symbols.count, sizeof(*items), address);

    return below && address < items[below - 1].end ? &items[below - 1] : NULL;
}

const struct listed_symbol *symbol_list_find_last(const struct symbol_list *list,
                                                  uint64_t address) {
    for (size_t i = list->symbols.count; i-- > 0;)
        if (address >= list->symbols.items[i].start && address < list->symbols.items[i].end)
            return &list->symbols.items[i];
    return NULL;
}
