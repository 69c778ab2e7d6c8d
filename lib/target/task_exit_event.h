/*
 * A dummy event that polls POLLHUP when its thread exits, or execs a privileged program, which
 * detaches every event. It needs a mapping, since an event without one always polls POLLHUP.
 */
#pragma once

#include "lib/perf/ring.h"

struct task_exit_event {
    int fd;
    struct ring ring;
};

#define TASK_EXIT_EVENT_NONE ((struct task_exit_event){.fd = -1})

/* Watches thread `tid`, which needs no access check: this event reveals nothing. */
MUST_CHECK int task_exit_event_init(struct task_exit_event *exit_event, int32_t tid,
                                    const struct quotas *quotas, struct error *error);
void task_exit_event_deinit(struct task_exit_event *exit_event);
bool event_has_pollhup(int fd);
