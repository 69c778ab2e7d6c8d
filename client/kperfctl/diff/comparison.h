/* What changed between two profiles or two reports of counts, and whether it is more than noise. */
#pragma once

#include "client/kperfctl/formats/report.h"

enum side {
    BEFORE,
    AFTER,
    SIDES
};

struct change {
    const char *name, *event;
    const char *unit; /* NULL for a plain count */
    double values[SIDES];
    double noise;               /* how far they may differ by chance */
    double percent_of_all_runs; /* the change with the outliers, if any are left out */
    bool is_total;              /* an event's, and not a function's or a key's */
    bool gates;                 /* --fail-above looks at it */
};

/* Set `paths`, and `warnings` to WARNINGS_INIT. */
struct comparison {
    const char *paths[SIDES];
    ARRAY(struct change) rows; /* each total is followed by its parts */
    struct warnings warnings;
    const char *unfit; /* why a gate must not trust the totals, with the remedy; or NULL */
    struct arena arena;
    const struct profile *profiles; /* the two, if profiles were compared */
    bool by_total;                  /* a function's row includes its callees */
    bool of_targets;                /* a side watched a target for a time, and ran no command */
    bool filters_stacks;            /* what passes depends on the callers */
    bool has_gate;
    double fail_above; /* percent */
};

void comparison_deinit(struct comparison *comparison);
/* Passes on a warning that one side was made with, which may make the comparison `unfit`. */
void comparison_warn(struct comparison *comparison, enum side side, const char *code,
                     const char *message);
/* Puts the rows from `first` on in order: the significant first, and then by the size of change. */
void comparison_sort(struct comparison *comparison, size_t first);
/* Infinite if there was nothing before. */
double change_percent(const struct change *change);
bool change_is_significant(const struct change *change);
bool change_fails(const struct comparison *comparison, const struct change *change);
bool comparison_fails(const struct comparison *comparison);

/* Whether the file begins as JSON does. */
bool path_holds_json(const char *path);
MUST_CHECK int compare_count_reports(struct comparison *comparison, struct error *error);
/* `profiles` are split by nothing, and outlive the comparison. */
MUST_CHECK int compare_profiles(struct comparison *comparison, const struct profile profiles[SIDES],
                                struct sort_order sort, struct error *error);

/* `limit` is of each total's parts; 0 for the format's default. */
void comparison_print(const struct comparison *comparison, size_t limit, struct output *out);
void comparison_print_warnings(const struct comparison *comparison, struct output *out);
/* What the gate decided, and why; nothing if there is no gate. */
void comparison_print_verdict(const struct comparison *comparison, struct output *out);
void comparison_json(const struct comparison *comparison, size_t limit, struct output *out);
