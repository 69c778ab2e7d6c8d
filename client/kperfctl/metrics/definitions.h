/* The metrics that can be asked for: our own, and those of files in perf's JSON format. */
#pragma once

#include "client/kperfctl/metrics/file_events.h"
#include "client/kperfctl/metrics/machine.h"
#include "lib/base/error.h"

#define METRIC_FILE_BYTES_MAX (16 * MIB)
#define METRIC_DEFINITIONS_MAX 10000
#define METRIC_NAME_MAX 200
#define TOPDOWN_GROUP "TopdownL1"

/* As a file has it. Only the first two must be there. */
struct metric_text {
    const char *name;
    const char *formula;
    const char *scale_unit; /* a factor and a unit, as "100%" */
    const char *groups;     /* joined by ';' */
    const char *description;
    const char *threshold; /* true of a value that is worth a look */
    const char *pmu;       /* tells apart the formulas of a hybrid CPU */
    const char *verdict;   /* ours, for a top-down share: what it means if this is the largest */
};

struct metric_definition {
    struct metric_text text;
    const char *file; /* NULL for ours */
    struct expr formula, threshold;
    double scale;
    const char *unit; /* or NULL */
    bool ambiguous;   /* its file has another formula for the same name and PMU */
};

/* All zeros is empty. A definition hides earlier ones of the same name and PMU. */
struct metric_definitions {
    ARRAY(struct metric_definition) list;
    struct file_events events;
    struct arena arena;
};

void metric_definitions_deinit(struct metric_definitions *definitions);
/* The texts and `file` must last as long as `definitions`. */
MUST_CHECK int metric_definitions_add(struct metric_definitions *definitions,
                                      const struct metric_text *text, const char *file,
                                      struct error *error);
/*
 * What `name`, in any case, stands for in a formula of `user`; or NULL. Our own formulas see no
 * file.
 */
const struct metric_definition *
metric_definitions_find(const struct metric_definitions *definitions, const char *name,
                        const struct metric_definition *user);
bool metric_is_hidden(const struct metric_definitions *definitions,
                      const struct metric_definition *definition);
bool metric_is_in_group(const struct metric_definition *definition, const char *group);

/* builtin.c: the generic metrics, and top-down if the table has this CPU. */
MUST_CHECK int metric_definitions_add_builtin(struct metric_definitions *definitions,
                                              const struct machine *machine, struct error *error);

/* file.c. `path` must last as long as `definitions`. A folder stands for its JSON files. */
MUST_CHECK int metric_definitions_add_file(struct metric_definitions *definitions, const char *path,
                                           struct error *error);
/* A NUL follows the `size` bytes of `json`. */
MUST_CHECK int metric_definitions_add_json(struct metric_definitions *definitions, const char *json,
                                           size_t size, const char *path, struct error *error);
