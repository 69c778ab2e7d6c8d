#include "lib/record/maps.h"

#include "lib/perf/record.h"

DEFINE_CLEANUP(struct maps, maps_unref)

static _Atomic uint64_t latest_version;

struct maps *maps_ref(struct maps *maps) {
    if (maps)
        atomic_fetch_add_explicit(&maps->references, 1, memory_order_relaxed);
    return maps;
}

void maps_unref(struct maps *maps) {
    if (!maps || atomic_fetch_sub(&maps->references, 1) > 1)
        return;
    ARRAY_FOREACH (mapping, &maps->mappings)
        dso_unref(mapping->dso);
    if (maps->jit)
        dso_unref(maps->jit);
    array_deinit(&maps->mappings);
    charge_deinit(&maps->charge);
    free(maps);
}

/* The index of the first mapping that ends after `address`. */
static size_t maps_search(const struct maps *maps, uint64_t address) {
    const struct mapping *items = maps->mappings.items;
    size_t i = address_upper_bound(items, maps->mappings.count, sizeof(*items), address);

    return i && items[i - 1].end > address ? i - 1 : i;
}

const struct mapping *maps_find(const struct maps *maps, uint64_t address) {
    size_t i = maps ? maps_search(maps, address) : 0;

    if (!maps || i == maps->mappings.count || maps->mappings.items[i].start > address)
        return NULL;
    return &maps->mappings.items[i];
}

static int maps_reserve(struct maps *maps, size_t count) {
    int r = charge_set(&maps->charge, sizeof(*maps) + count * sizeof(struct mapping), NULL);

    return r < 0 ? r : array_reserve(&maps->mappings, count - maps->mappings.count);
}

/* Unshares *maps, with room for a mapping that splits another. */
static int maps_prepare(struct maps **maps, struct quota *quota) {
    struct maps *old = *maps;

    if (old && old->references == 1)
        return maps_reserve(old, old->mappings.count + 2);

    CLEANUP(maps_unrefp) struct maps *copy = malloc(sizeof(*copy));

    if (!copy)
        return -ENOMEM;
    *copy = (struct maps){.references = 1, .charge.quota = quota};

    int r = maps_reserve(copy, (old ? old->mappings.count : 0) + 2);

    if (r < 0)
        return r;
    if (old) {
        ARRAY_FOREACH (mapping, &old->mappings) {
            dso_ref(mapping->dso);
            copy->mappings.items[copy->mappings.count++] = *mapping;
        }
        copy->jit = old->jit ? dso_ref(old->jit) : NULL;
    }
    maps_unref(old);
    *maps = TAKE_PTR(copy);
    return 0;
}

static void maps_splice(struct maps *maps, const struct mapping *mapping) {
    struct mapping *items = maps->mappings.items;
    size_t first = maps_search(maps, mapping->start);
    size_t end = first;
    struct mapping pieces[3];
    size_t count = 0;

    while (end < maps->mappings.count && items[end].start < mapping->end)
        end++;
    if (first < end && items[first].start < mapping->start) {
        pieces[count] = items[first];
        pieces[count++].end = mapping->start;
    }
    pieces[count++] = *mapping;
    if (first < end && items[end - 1].end > mapping->end) {
        pieces[count] = items[end - 1];
        pieces[count].offset += mapping->end - pieces[count].start;
        pieces[count++].start = mapping->end;
    }
    for (size_t i = 0; i < count; i++)
        dso_ref(pieces[i].dso);
    for (size_t i = first; i < end; i++)
        dso_unref(items[i].dso);
    memmove(items + first + count, items + end, (maps->mappings.count - end) * sizeof(*items));
    memcpy(items + first, pieces, count * sizeof(*items));
    maps->mappings.count += count - (end - first);
}

int maps_insert(struct maps **maps, const struct mapping *mapping, struct quota *quota) {
    const struct mapping *known = maps_find(*maps, mapping->start);

    /* A JIT compiler reports the same code again each time that it changes its protection. */
    if (known && known->dso == mapping->dso && known->end >= mapping->end &&
        known->start - known->offset == mapping->start - mapping->offset)
        return 0;

    int r = maps_prepare(maps, quota);

    if (r < 0)
        return r;
    maps_splice(*maps, mapping);
    (*maps)->version = ++latest_version;
    if (mapping->dso->kind == DSO_JIT && (*maps)->jit != mapping->dso) {
        if ((*maps)->jit)
            dso_unref((*maps)->jit);
        (*maps)->jit = dso_ref(mapping->dso);
    }
    return 0;
}

bool mapping_event_is_dump(const struct mapping_event *event) {
    const char *name = basename(event->path);
    size_t digits = strncmp(name, "jit-", 4) == 0 ? strspn(name + 4, "0123456789") : 0;

    return digits && (strcmp(name + 4 + digits, ".dump") == 0 ||
                      strcmp(name + 4 + digits, ".dump (deleted)") == 0);
}

/* .NET's precompiled code is in PE files, and is named and unwound as its generated code is. */
static bool is_dotnet_library(const char *path) {
    const char *dot = strrchr(path, '.');

    return dot && strcmp(dot, ".dll") == 0;
}

bool mapping_event_classify(struct mapping_event *event) {
    /* Shared and huge anonymous memory has an inode, and a name that looks like a path. .NET
     * maps its code from a memfd, so as never to have it writable and executable at one address. */
    static const char *const anonymous[] = {"//", "/anon_hugepage", "/dev/zero", "/SYSV",
                                            "/memfd:doublemapper"};

    if (event->start >= event->end || address_is_kernel(event->end))
        return false;
    event->kind =
        event->path[0] == '/' && event->inode && !mapping_event_is_dump(event) ? DSO_FILE : DSO_JIT;
    for (size_t i = 0; i < COUNT_OF(anonymous); i++)
        if (strncmp(event->path, anonymous[i], strlen(anonymous[i])) == 0)
            event->kind = DSO_JIT;
    if (is_dotnet_library(event->path))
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

/* Takes a line of a maps file. False at the end. */
static bool listed_mapping_parse(char **text, struct listed_mapping *out) {
    char *at = strsep(text, "\n");

    if (!at)
        return false;
    *out = (struct listed_mapping){.event.start = take_number(&at, 16)};
    out->event.end = take_number(&at, 16);
    out->executable = strnlen(at, 5) == 5 && at[2] == 'x';
    at += strnlen(at, 5);
    out->offset = take_number(&at, 16);
    out->event.major = (uint32_t)take_number(&at, 16);
    out->event.minor = (uint32_t)take_number(&at, 16);
    out->event.inode = take_number(&at, 10);
    out->event.path = at + strspn(at, " ");
    return true;
}

static bool is_file(struct mapping_event event) {
    return event.path && mapping_event_classify(&event) && event.kind == DSO_FILE;
}

/*
 * Programs copy their own code to anonymous memory at the same address, to have it on huge pages.
 * The file still describes it, and its mappings on both sides show which part it is.
 */
static void restore_moved_text(const struct listed_mapping *before, struct listed_mapping *mapping,
                               const struct listed_mapping *after) {
    uint64_t start = mapping->event.start, end = mapping->event.end;
    uint64_t from_before = before->offset + (start - before->event.start);
    uint64_t from_after = after->offset - (end - start);

    if (is_file(mapping->event) || !is_file(after->event) || after->event.start != end ||
        after->offset < end - start)
        return;

    bool enclosed = is_file(before->event) && before->event.end == start &&
                    before->event.inode == after->event.inode &&
                    strcmp(before->event.path, after->event.path) == 0;

    if (enclosed ? !before->executable && !after->executable && from_before != from_after
                 : from_after != 0)
        return;
    mapping->offset = enclosed && before->executable ? from_before : from_after;
    mapping->event = after->event;
    mapping->event.start = start;
    mapping->event.end = end;
}

bool mapping_event_parse(struct maps_parser *parser, struct mapping_event *event,
                         uint64_t *offset) {
    for (;;) {
        struct listed_mapping mapping = parser->next;
        struct listed_mapping before = parser->previous;

        parser->previous = mapping;
        if (!listed_mapping_parse(&parser->text, &parser->next))
            parser->next = (struct listed_mapping){0};
        if (mapping.executable) {
            restore_moved_text(&before, &mapping, &parser->next);
            mapping.event.time = event->time;
            *event = mapping.event;
            *offset = mapping.offset;
            return true;
        }
        if (!parser->next.event.path)
            return false;
    }
}
