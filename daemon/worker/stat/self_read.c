/*
 * The session_ops of OpenSelf: one group on one thread of the caller, who gets copies of the fds.
 *
 * The group is never shared, since the caller can disable or reset it. Nor is it ever disabled
 * here: the caller reads on after a stop, a revocation or a restart, and would take a count that
 * had stood still for an exact one.
 */
#include "daemon/worker/stat/self_read.h"

#include "lib/base/compat.h"
#include "lib/privileged.h"
#include "lib/stat/counts.h"

#include <fcntl.h>

_Static_assert(PERF_GROUP_MAX <= PROTO_FDS_MAX, "a group's fds must fit one reply");

struct self_group {
    struct session_ctx *ctx;
    struct evlist evlist;
    bool running;
    /* While running, the total less the start value: add a new read. */
    struct counter_value totals[PERF_GROUP_MAX];
};

static void self_close(void *priv) {
    struct self_group *group = priv;

    evlist_deinit(&group->evlist);
    free(group);
}

DEFINE_CLEANUP(struct self_group, self_close)

int self_read_check_request(struct access *access, const struct open_request *request,
                            struct error *error) {
    int r = access_require(access, RIGHT_SELF_READ, "Reading counters in process", error);

    if (r < 0)
        return r;
    if (request->tids.count != 1 || !request->events.count)
        return error_set(error, ERROR_INVALID_ARGUMENT, "Give one tid, and at least one event.",
                         "Reading in process takes events, and the thread that is to be counted.");
    return access_require(access, RIGHT_OWN, "Observing your own thread", error);
}

/* Whoever holds a tracepoint's fd can filter on any field, and so find kernel addresses. */
static int check_event(const struct event *event, struct error *error) {
    bool of_thread = event->class == EVENT_SOFTWARE || event->class == EVENT_HARDWARE ||
                     event->class == EVENT_BREAKPOINT || event->class == EVENT_OTHER_PMU;

    if (!of_thread || event->whole_core)
        return error_set(error, ERROR_INVALID_EVENT, "Count it in an ordinary session.",
                         "'%s' cannot be read in process, which is for the hardware and software "
                         "events and the breakpoints of one thread.",
                         event->name);
    if (event->part_count > 1)
        return error_set(
            error, ERROR_UNSUPPORTED,
            "Name one kind of core, as in cpu_core/cycles/, and keep the thread there.",
            "'%s' is on several PMUs, and one group cannot span them.", event->name);
    return 0;
}

static int add_event(struct self_group *group, const struct event *event, struct error *error) {
    struct event_spec spec = {
        .attr = event->parts[0].attr,
        .cpu = -1,
        .leader = (int32_t)group->evlist.specs.count,
        .own_thread_only = true,
        .name = event->name,
    };
    int r = check_event(event, error);

    if (r < 0)
        return r;
    spec.attr.sample_period = 0;
    spec.attr.freq = 0;
    spec.attr.disabled = 0;
    spec.attr.read_format =
        PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    if (event_traits(event)->core_pmu)
        spec.attr.config1 |= CONFIG1_USER_ACCESS;
    return evlist_add_spec(&group->evlist, spec);
}

static int self_open(struct session_ctx *ctx, const struct open_request *request, void **priv,
                     struct error *error) {
    const struct target_task *task = ctx->target.tasks.items;

    if (task->pid != request->self_pid)
        return error_set(error, ERROR_PERMISSION_DENIED,
                         "Connect from the process itself; after a fork, connect again.",
                         "Thread %d is not of the process that made this connection, and the right "
                         "'self-read' covers no other.",
                         request->tids.items[0]);
    if (ctx->events.events.count > PERF_GROUP_MAX)
        return error_set(error, ERROR_INVALID_EVENT, "Ask for fewer.",
                         "At most %d events can be read together.", PERF_GROUP_MAX);

    CLEANUP(self_closep) struct self_group *group = calloc(1, sizeof(*group));
    struct attach_point point = {.pid = task->pid, .tid = task->tid, .cgroup = -1};

    if (!group)
        return -ENOMEM;
    group->ctx = ctx;
    group->evlist.fd_charge.quota = ctx->quotas->fds;
    ARRAY_FOREACH (event, &ctx->events.events) {
        int r = add_event(group, event, error);

        if (r < 0)
            return r;
        event->group = 0;
    }

    int r = evlist_add_point(&group->evlist, &ctx->target, point, error);

    if (r == -ESRCH)
        return open_errno_explain(r, "", error);
    if (r == -EOPNOTSUPP)
        error_remedy(error, "Leave it out: the events are one group, which must fit the PMU at "
                            "once. 'kperfctl events' lists what works here.");
    if (r < 0)
        return r;
    *priv = TAKE_PTR(group);
    return 0;
}

int self_read_copy_fds(void *priv, struct fd_list *copies) {
    const struct evlist *evlist = &((struct self_group *)priv)->evlist;

    for (size_t i = 0; i < evlist_fd_count(evlist); i++) {
        int fd = fcntl(evlist->points.items[0].fds[i], F_DUPFD_CLOEXEC, 0);

        if (fd < 0)
            return negative_errno();
        copies->items[copies->count++] = fd;
    }
    return 0;
}

static int group_apply(struct self_group *group, struct counter_value *values, enum count_sign sign,
                       struct error *error) {
    struct leader_list leaders = {&(size_t){0}, 1, 1};
    int r = counts_apply(values, &group->evlist, group->evlist.points.items[0].fds, &leaders, sign);

    return r < 0 ? error_from_errno(error, r, "read the counters") : 0;
}

static int group_set_running(struct self_group *group, bool running, struct error *error) {
    int r = group_apply(group, group->totals, running ? COUNT_SUBTRACT : COUNT_ADD, error);

    if (r == 0)
        group->running = running;
    return r;
}

static int self_start(void *priv, struct error *error) {
    return group_set_running(priv, true, error);
}

static int self_stop(void *priv, struct error *error) {
    return group_set_running(priv, false, error);
}

static int self_reset(void *priv, struct error *error) {
    struct self_group *group = priv;
    struct counter_value totals[PERF_GROUP_MAX] = {0};
    int r = group->running ? group_apply(group, totals, COUNT_SUBTRACT, error) : 0;

    if (r == 0)
        memcpy(group->totals, totals, sizeof(totals));
    return r;
}

static void self_finish(void *priv) {
    evlist_deinit(&((struct self_group *)priv)->evlist);
}

static int self_cpu_returned(void *priv, int cpu) {
    return 0;
}

static int self_describe(void *priv, struct kperf_session_info *info, struct arena *arena) {
    return events_describe(&((struct self_group *)priv)->ctx->events, info, arena) ? 0 : -ENOMEM;
}

static int self_read_counts(void *priv, struct count_table *table, struct error *error) {
    struct self_group *group = priv;
    struct counter_value values[PERF_GROUP_MAX];
    struct scaled_count *row;

    if (table->mode != AGGR_GLOBAL)
        return error_set(error, ERROR_CANNOT_SPLIT, "Read the totals.",
                         "These are the counts of one thread, on all CPUs together.");
    memcpy(values, group->totals, sizeof(values));

    int r = group->running ? group_apply(group, values, COUNT_ADD, error) : 0;

    if (r < 0)
        return r;
    r = count_table_find(table, &(struct aggr_id){-1, -1, -1, .cgroup = -1}, &row);
    for (size_t i = 0; r >= 0 && i < table->event_count; i++) {
        struct scaled_count count =
            counts_scale(values, &(struct event_map_entry){.spec = i, .multiplexable = true});

        scaled_count_add(&row[i], &count);
    }
    return r;
}

/* It is never detached, and so never saved. */
const struct session_ops self_read_ops = {
    .open = self_open,
    .close = self_close,
    .start = self_start,
    .stop = self_stop,
    .finish = self_finish,
    .reset = self_reset,
    .cpu_returned = self_cpu_returned,
    .describe = self_describe,
    .read_counts = self_read_counts,
};
