#include "lib/event/catalog.h"

#include "lib/base/suggestions.h"

#include <stdio.h>

void catalog_deinit(struct catalog *catalog) {
    array_deinit(&catalog->entries);
    arena_deinit(&catalog->arena);
}

int catalog_add(struct catalog *catalog, enum catalog_kind kind, const char *name,
                const char *description) {
    if (!name || !description)
        return -ENOMEM;
    return array_push(&catalog->entries, (struct catalog_entry){kind, name, NULL, description});
}

void catalog_suggest(const struct catalog *catalog, const char *name, struct error *error) {
    struct suggestions suggestions = suggestions_for(name);

    ARRAY_FOREACH (entry, &catalog->entries) {
        /* People leave out the "pmu/", "model::" or "subsystem:". */
        const char *rest = entry->name + strcspn(entry->name, "/:");
        char bare[NAME_MAX + 1];

        rest += strspn(rest, "/:");
        snprintf(bare, sizeof(bare), "%.*s", (int)strcspn(rest, "/"), rest);
        suggestions_offer(&suggestions, entry->name, entry->name);
        if (*bare)
            suggestions_offer(&suggestions, entry->name, bare);
        if (entry->alias)
            suggestions_offer(&suggestions, entry->alias, entry->alias);
    }
    suggestions_to_remedy(&suggestions, error);
}
