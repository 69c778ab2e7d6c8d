/*
 * The values of duration_time, user_time and system_time.
 *
 * Each is planned as a software event, which gives it its rows, and whose counts are then replaced.
 * The kernel tells user from system time only by where its ticks fall, so those two are estimates.
 */
#pragma once

#include "lib/proc/cpu_times.h"
#include "lib/stat/open_plan.h"

/* The CPU time of one CPU, of one cgroup, or of all the target's processes. */
struct cpu_account {
    struct cpu_times total; /* while the session ran */
    struct cpu_times last;  /* the kernel's figures when they were last read */
    uint64_t members;       /* the named processes that those cover; else 1, or 0 if unreadable */
};

/* All zeros is a session with no such event. */
struct tool_counts {
    bool wanted;
    uint64_t duration_ns, updated_at;
    ARRAY(struct cpu_account) accounts; /* by CPU or cgroup; empty if they cannot be had */
};

MUST_CHECK int tool_counts_init(struct tool_counts *tools, const struct count_request *request);
void tool_counts_deinit(struct tool_counts *tools);
/* Moves to the present, and adds the time since the last update if the session `ran`. Blocks. */
void tool_counts_update(struct tool_counts *tools, const struct target *target, bool ran);
void tool_counts_reset(struct tool_counts *tools, const struct target *target);
/* Replaces the stand-ins' counts. */
MUST_CHECK int tool_counts_fill(const struct tool_counts *tools,
                                const struct count_request *request, struct count_table *table);

/* Nothing is written, or read, for a session with no such event. */
void tool_counts_save(const struct tool_counts *tools, struct buffer *out);
MUST_CHECK int tool_counts_restore(struct tool_counts *tools, const struct count_request *request,
                                   struct cursor *in);
