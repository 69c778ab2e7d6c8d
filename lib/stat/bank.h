/*
 * A bank is a set of kernel counters on one target, which any number of sessions may draw on.
 * Twelve sessions that count the same event then need one of the PMU's counters, not twelve.
 *
 * A session only ever reads differences, so it learns nothing of the time before its start, and is
 * offered a bank only if its own counters would have covered the same tasks. Banks are counted, and
 * safe from any thread.
 */
#pragma once

#include "lib/stat/plan.h"

struct bank;

struct bank_list {
    struct bank **items; /* as ARRAY(struct bank *) */
    size_t count;
    size_t capacity;
};

/* Held while choosing and opening banks, so that sessions which open at once still share. */
struct claim {
    const struct target *target;
    struct claim *next;
};

void claim_init(struct claim *claim, const struct target *target);
void claim_deinit(struct claim *claim);

/* References to the banks that this request may use. */
MUST_CHECK int banks_offered(const struct count_request *request, struct bank_list *banks);
void bank_list_deinit(struct bank_list *banks);

/* Attaches `list`. The bank's fds are charged to nobody: each user of it charges itself. */
MUST_CHECK int bank_new(const struct count_request *request, const struct planned *list,
                        size_t count, struct bank **bank, struct error *error);
struct bank *bank_ref(struct bank *bank);
/* The last one closes the counters, which can be slow. Takes NULL. */
void bank_unref(struct bank *bank);

/* Its probes and the number of its sites never change. */
const struct evlist *bank_evlist(const struct bank *bank);
/* The index of a probe that counts the same as `wanted`, or NO_PROBE. */
size_t bank_find(const struct bank *bank, const struct planned *wanted);
/* Says that one more session, or one fewer, needs these groups to count. */
MUST_CHECK int bank_demand(struct bank *bank, const size_t *leaders, size_t count, bool needed);
/* sheet_apply for every site; `sheets` holds a sheet for each. */
MUST_CHECK int bank_apply(struct bank *bank, struct reading *sheets, const size_t *leaders,
                          size_t count, enum edge edge);
/* Reopens the counters of a CPU, if they date from before its latest return. */
MUST_CHECK int bank_revive_cpu(struct bank *bank, const struct target *target, int cpu,
                               uint64_t hotplug_seq);

void bank_save(struct bank *bank, struct snapshot *out);
/* Sessions that shared a bank share it again. */
MUST_CHECK int bank_restore(struct snapshot_reader *in, const struct target *target,
                            struct bank **bank);
