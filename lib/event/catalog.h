/* The events that can be named on this machine. Blocks; safe from any thread. */
#pragma once

#include "lib/base/error.h"
#include "lib/event/pmu.h"

enum catalog_kind {
    CATALOG_SOFTWARE,
    CATALOG_HARDWARE,
    CATALOG_CACHE,
    CATALOG_PMU,
    CATALOG_UNCORE,
    CATALOG_VENDOR,
    CATALOG_TRACEPOINT,
    CATALOG_TOOL,
};

struct catalog_entry {
    enum catalog_kind kind;
    const char *name;
    const char *alias; /* or NULL */
    const char *description;
};

/* All zeros is an empty one. */
struct catalog {
    ARRAY(struct catalog_entry) entries;
    struct arena arena;
};

void catalog_deinit(struct catalog *catalog);
/* The strings must live as long as the catalogue; NULL is taken for a failed allocation. */
MUST_CHECK int catalog_add(struct catalog *catalog, enum catalog_kind kind, const char *name,
                           const char *description);

/* Each adds the events of one source, always in the same order. */
MUST_CHECK int catalog_add_generic(struct catalog *catalog);
MUST_CHECK int catalog_add_tools(struct catalog *catalog);
/* The instances of an uncore PMU are listed once, under their common name. */
MUST_CHECK int catalog_add_sysfs(struct catalog *catalog, const struct pmus *pmus);
/* This machine's; or if `hint` begins with a model, as in "skx::", that one's. It may be NULL. */
MUST_CHECK int catalog_add_vendor(struct catalog *catalog, const char *hint);
/* Adds none where tracefs is missing or unreadable. */
MUST_CHECK int catalog_add_tracepoints(struct catalog *catalog);

/* Makes the error's remedy name the entries nearest to `name`, if any is near. */
void catalog_suggest(const struct catalog *catalog, const char *name, struct error *error);
