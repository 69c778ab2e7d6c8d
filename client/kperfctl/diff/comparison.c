#include "client/kperfctl/diff/comparison.h"

#include <math.h>
#include <stdio.h>

void comparison_deinit(struct comparison *comparison) {
    array_deinit(&comparison->rows);
    warnings_deinit(&comparison->warnings);
    arena_deinit(&comparison->arena);
}

/* With these warnings a side holds only a part of its run, which would look like a gain. */
static const char *why_incomplete(const char *code) {
    static const struct {
        const char *code, *why;
    } rows[] = {
        {"fileCutShort", "a profile is cut short. Copy it again, or record again"},
        {"cutShort", "a profile is cut short. Record again"},
        {"runsFailed", "the command failed in some runs. Mend it, and count again"},
        {"revoked", "collection ended early. Measure again"},
        {"cgroupRemoved", "a cgroup was removed during a run. Measure again"},
        {"overwritten", "samples have aged out. Record without --keep"},
    };

    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (strcmp(code, rows[i].code) == 0)
            return rows[i].why;
    return NULL;
}

/* What both sides say in the same words is said once. */
void comparison_warn(struct comparison *comparison, enum side side, const char *code,
                     const char *message) {
    char own_code[WARNING_CODE_MAX];

    comparison->unfit = why_incomplete(code) ?: comparison->unfit;
    snprintf(own_code, sizeof(own_code), "%.25sBefore", code);
    ARRAY_FOREACH (warning, &comparison->warnings.list) {
        if (side == AFTER && strcmp(warning->code, own_code) == 0 &&
            strcmp(warning->message + strlen("Before: "), message) == 0) {
            warnings_remove(&comparison->warnings, own_code);
            warnings_add(&comparison->warnings, code, "%s", message);
            return;
        }
    }
    if (side == AFTER)
        snprintf(own_code, sizeof(own_code), "%.25sAfter", code);
    warnings_add(&comparison->warnings, own_code, "%s: %s", side == AFTER ? "After" : "Before",
                 message);
}

static double change_size(const struct change *change) {
    return fabs(change->values[AFTER] - change->values[BEFORE]);
}

double change_percent(const struct change *change) {
    double before = change->values[BEFORE], after = change->values[AFTER];

    return after == before ? 0 : before > 0 ? 100 * (after - before) / before : (double)INFINITY;
}

bool change_is_significant(const struct change *change) {
    return change_size(change) > change->noise;
}

static int compare_changes(const void *left, const void *right) {
    const struct change *a = left, *b = right;

    return descending(change_is_significant(a), change_is_significant(b))
               ?: (change_size(a) < change_size(b)) - (change_size(a) > change_size(b))
                      ?: strcmp(a->name, b->name);
}

void comparison_sort(struct comparison *comparison, size_t first) {
    if (first < comparison->rows.count)
        qsort(comparison->rows.items + first, comparison->rows.count - first, sizeof(struct change),
              compare_changes);
}

bool change_fails(const struct comparison *comparison, const struct change *change) {
    return comparison->has_gate && change->gates && change_is_significant(change) &&
           change_percent(change) > comparison->fail_above;
}

bool comparison_fails(const struct comparison *comparison) {
    ARRAY_FOREACH (change, &comparison->rows)
        if (change_fails(comparison, change))
            return true;
    return false;
}
