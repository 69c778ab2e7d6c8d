#include "lib/record/mapping_event.h"

#include "lib/perf/record.h"

#include <string.h>

bool mapping_event_classify(struct mapping_event *event) {
    /* Shared and huge anonymous memory has an inode, and a name that looks like a path. */
    static const char *const anonymous[] = {"//", "/anon_hugepage", "/dev/zero", "/SYSV"};

    if (event->start >= event->end || address_is_kernel(event->end))
        return false;
    event->kind = event->path[0] == '/' && event->inode ? DSO_FILE : DSO_JIT;
    for (size_t i = 0; i < COUNT_OF(anonymous); i++)
        if (strncmp(event->path, anonymous[i], strlen(anonymous[i])) == 0)
            event->kind = DSO_JIT;
    if (strcmp(event->path, "[vdso]") == 0)
        event->kind = DSO_VDSO;
    return true;
}

/* Reads a number and steps over the character that ends it. */
static uint64_t take_number(char **at, int base) {
    uint64_t value = strtoull(*at, at, base);

    *at += **at != '\0';
    return value;
}

bool mapping_event_parse(char **text, struct mapping_event *event, uint64_t *offset) {
    for (char *at; (at = strsep(text, "\n"));) {
        event->start = take_number(&at, 16);
        event->end = take_number(&at, 16);
        if (strnlen(at, 5) < 5 || at[2] != 'x')
            continue;
        at += 5;
        *offset = take_number(&at, 16);
        event->major = (uint32_t)take_number(&at, 16);
        event->minor = (uint32_t)take_number(&at, 16);
        event->inode = take_number(&at, 10);
        event->path = at + strspn(at, " ");
        return true;
    }
    return false;
}
