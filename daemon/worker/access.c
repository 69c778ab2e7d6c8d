#include "daemon/worker/access.h"

#include "lib/event/trace_format.h"

#include <fnmatch.h>
#include <stdio.h>

struct review {
    struct access *access;
    bool sampling;
    const char *filter;
    struct error *error;
};

int access_require(struct access *access, enum right right, const char *what, struct error *error) {
    if (access_try(access, right))
        return 0;
    if (right == RIGHT_KERNEL && access->user_only)
        return error_set(
            error, ERROR_PERMISSION_DENIED,
            "Use the system service, or keep to user mode with ':u'.",
            "%s needs the right 'kernel', which a daemon without privileges cannot give.", what);

    int r = error_set(error, ERROR_PERMISSION_DENIED, "",
                      "%s needs the right '%s', which you do not have.", what, right_name(right));

    if (right == RIGHT_ADDRESSES && access->confined)
        error_remedy(error, "Ask from outside the container or sandbox.");
    else
        error_remedy(error, "Ask the administrator to add 'allow = %s' for you to the policy file.",
                     right_name(right));
    return r;
}

bool access_try(struct access *access, enum right right) {
    access->used |= access->held & right;
    return access->held & right;
}

static int review_require(const struct review *review, enum right right,
                          const struct event *event) {
    char what[EVENT_NAME_MAX + 32];

    snprintf(what, sizeof(what), "%s '%s'", review->sampling ? "Sampling" : "Counting",
             event->name);
    return access_require(review->access, right, what, review->error);
}

/* For an event whose mere counts tell where things are in the kernel. */
static int review_require_addresses(const struct review *review, const struct event *event) {
    int r = review_require(review, RIGHT_KERNEL, event);

    return r ?: review_require(review, RIGHT_ADDRESSES, event);
}

/* For an event that tells of tasks other than its target. */
static int review_require_system(const struct review *review, const struct event *event) {
    if (review->access->confined)
        return error_set(review->error, ERROR_PERMISSION_DENIED,
                         "Ask from outside the container or sandbox.",
                         "'%s' would tell of processes outside your namespaces.", event->name);
    return review_require(review, review->sampling ? RIGHT_SYSTEM_SAMPLE : RIGHT_SYSTEM_COUNT,
                          event);
}

static int review_filter(const struct review *review, const struct event *event) {
    CLEANUP(trace_format_deinit) struct trace_format format = {0};
    int r = trace_format_load(&format, event->tracepoint, review->error);

    if (r < 0 || !trace_filter_reveals_addresses(&format, review->filter))
        return r;
    return access_require(review->access, RIGHT_ADDRESSES,
                          "A filter on a field that can hold a kernel or physical address",
                          review->error);
}

static bool tracepoint_is(const struct event *event, const char *pattern) {
    return fnmatch(pattern, event->tracepoint, 0) == 0;
}

static int review_tracepoint(const struct review *review, const struct event *event) {
    /* These are charged to the task that is woken, but sample the registers and stack of the waker.
     */
    bool of_waker =
        tracepoint_is(event, "sched/sched_wak*") || tracepoint_is(event, "sched/sched_stat_*");
    bool of_own_calls = tracepoint_is(event, "*syscalls/*");
    int r = review_require(review, RIGHT_TRACEPOINTS, event);

    if (r == 0 && ((review->sampling && of_waker) || (review->access->confined && !of_own_calls)))
        r = review_require_system(review, event);
    /* This one traces every kernel function, and its filter lists their names. */
    if (r == 0 && tracepoint_is(event, "ftrace/*"))
        r = review_require_addresses(review, event);
    return r == 0 && review->filter ? review_filter(review, event) : r;
}

static int review_modes(const struct review *review, struct event_list *events,
                        struct event *event) {
    const struct perf_event_attr *attr = &event->parts[0].attr;

    if (attr->exclude_kernel && (attr->exclude_hv || !event->modes_given))
        return 0;
    /* /proc shows whole software counts to anyone, though not the kernel's share of them. */
    if (event->class == EVENT_SOFTWARE && !review->sampling && !attr->exclude_user &&
        !review->access->user_only)
        return 0;
    /* PMUs such as msr cannot leave the kernel out. */
    if (event->modes_given || event->class == EVENT_OTHER_PMU)
        return review_require(review, RIGHT_KERNEL, event);
    return access_try(review->access, RIGHT_KERNEL) ? 0 : event_narrow(events, event);
}

static int review_event(const struct review *review, struct event_list *events,
                        struct event *event) {
    if (event->class == EVENT_TRACEPOINT)
        return review_tracepoint(review, event);
    if (event->class == EVENT_UNCORE)
        return review_require_system(review, event);

    int r = event->whole_core ? review_require_system(review, event) : 0;

    if (r == 0 && event_watches_kernel(event))
        r = review_require_addresses(review, event);
    return r ?: review_modes(review, events, event);
}

int access_check_events(struct access *access, struct event_list *events, bool sampling,
                        const char *filter, struct warnings *warnings, struct error *error) {
    struct review review = {access, sampling, filter, error};
    bool narrowed = false;
    bool has_tracepoint = false;

    ARRAY_FOREACH (event, &events->events) {
        int r = review_event(&review, events, event);

        if (r < 0)
            return r;
        narrowed |= event->narrowed;
        has_tracepoint |= event->class == EVENT_TRACEPOINT;
    }
    if (filter && !has_tracepoint)
        return error_set(error, ERROR_INVALID_ARGUMENT,
                         "Name a tracepoint, or leave out the filter.",
                         "A filter applies only to tracepoints.");
    if (narrowed)
        warnings_add(
            warnings, "narrowed",
            "Events marked ':u' leave out what happened in the kernel, which needs the right "
            "'kernel'.");
    return 0;
}
