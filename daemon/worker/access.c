#include "daemon/worker/access.h"

#include "lib/base/compat.h"
#include "lib/event/trace_format.h"
#include "lib/proc/topology.h"

#include <fnmatch.h>
#include <stdio.h>

#define ALLOW_REMEDY "Ask the administrator to add 'allow = %s' for you to the policy file."

struct access_check {
    struct access *access;
    struct event_list *events;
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
        error_remedy(error, ALLOW_REMEDY, right_name(right));
    return r;
}

bool access_try(struct access *access, enum right right) {
    access->used |= access->held & right;
    return access->held & right;
}

static int require_right(const struct access_check *check, enum right right,
                         const struct event *event) {
    char what[EVENT_NAME_MAX + 32];

    snprintf(what, sizeof(what), "%s '%s'", check->sampling ? "Sampling" : "Counting", event->name);
    return access_require(check->access, right, what, check->error);
}

/* For an event whose mere counts tell where things are in the kernel. */
static int require_addresses(const struct access_check *check, const struct event *event) {
    int r = require_right(check, RIGHT_KERNEL, event);

    return r < 0 ? r : require_right(check, RIGHT_ADDRESSES, event);
}

/* For an event that tells of tasks other than its target. */
static int require_system(const struct access_check *check, struct event *event) {
    if (check->access->confined)
        return error_set(check->error, ERROR_PERMISSION_DENIED,
                         "Ask from outside the container or sandbox.",
                         "'%s' would tell of processes outside your namespaces.", event->name);
    return require_right(check, check->sampling ? RIGHT_SYSTEM_SAMPLE : RIGHT_SYSTEM_COUNT, event);
}

static int check_filter(const struct access_check *check, const struct event *event) {
    CLEANUP(trace_format_deinit) struct trace_format format = {0};
    int r = trace_format_load(&format, event->tracepoint, check->error);

    if (r < 0 || !trace_filter_reveals_addresses(&format, check->filter))
        return r;
    return access_require(check->access, RIGHT_ADDRESSES,
                          "A filter on a field that can hold a kernel or physical address",
                          check->error);
}

static bool tracepoint_is(const struct event *event, const char *pattern) {
    return fnmatch(pattern, event->tracepoint, 0) == 0;
}

static int check_tracepoint(const struct access_check *check, struct event *event) {
    /* These count on the task that is woken, but sample the registers and stack of the waker. */
    bool of_waker =
        tracepoint_is(event, "sched/sched_wak*") || tracepoint_is(event, "sched/sched_stat_*");
    bool of_own_calls = tracepoint_is(event, "*syscalls/*");
    bool of_others = (check->sampling && of_waker) || (check->access->confined && !of_own_calls);
    int r = require_right(check, RIGHT_TRACEPOINTS, event);

    if (r < 0)
        return r;
    r = of_others ? require_system(check, event) : 0;
    if (r < 0)
        return r;
    /* This one traces every kernel function, and its filter lists their names. */
    r = tracepoint_is(event, "ftrace/*") ? require_addresses(check, event) : 0;
    if (r < 0)
        return r;
    return check->filter ? check_filter(check, event) : 0;
}

static bool is_user_only(const struct event *event) {
    const struct perf_event_attr *attr = &event->parts[0].attr;

    return attr->exclude_kernel && (attr->exclude_hv || !event->modes_given);
}

static int check_modes(const struct access_check *check, struct event *event) {
    if (is_user_only(event))
        return 0;
    if (event->modes_given)
        return require_right(check, RIGHT_KERNEL, event);
    return access_try(check->access, RIGHT_KERNEL) ? 0 : event_narrow(check->events, event);
}

/* /proc shows whole software counts to anyone, though not the kernel's share of them. */
static int check_software(const struct access_check *check, struct event *event) {
    if (!check->sampling && !event->parts[0].attr.exclude_user && !check->access->user_only)
        return 0;
    return check_modes(check, event);
}

static int check_hardware(const struct access_check *check, struct event *event) {
    int r = event->whole_core ? require_system(check, event) : 0;

    if (r == 0 && event->parts[0].attr.config1 & CONFIG1_USER_ACCESS)
        r = require_right(check, RIGHT_SELF_READ, event);
    return r < 0 ? r : check_modes(check, event);
}

/* One on a kernel address tells where the kernel is, and can be set in the path that handles it. */
static int check_breakpoint(const struct access_check *check, struct event *event) {
    int r = (int64_t)event->parts[0].attr.bp_addr < 0 ? require_addresses(check, event) : 0;

    return r < 0 ? r : check_modes(check, event);
}

/* PMUs such as msr refuse exclude_kernel, so their events cannot be narrowed. */
static int check_other_pmu(const struct access_check *check, struct event *event) {
    return is_user_only(event) ? 0 : require_right(check, RIGHT_KERNEL, event);
}

static int check_tool(const struct access_check *check, struct event *event) {
    return check->sampling
               ? error_set(check->error, ERROR_UNSUPPORTED,
                           "Count it instead, or sample cpu-clock.",
                           "'%s' is a total of time, so it cannot be sampled.", event->name)
               : 0;
}

/* The target is checked when the probe is defined. */
static int check_probe(const struct access_check *check, struct event *event) {
    return require_right(check, RIGHT_PROBES, event);
}

/* The target is checked with the session's: see check_pinned_target. */
static int check_pinned(const struct access_check *check, const struct event *event) {
    char what[EVENT_NAME_MAX + 64];

    snprintf(what, sizeof(what), "Keeping other users' events off the PMU for '%s', with D or e,",
             event->name);
    if (check->access->confined)
        return error_set(check->error, ERROR_PERMISSION_DENIED, "Leave out the modifier.",
                         "%s is not allowed from a container or a sandbox.", what);
    return access_require(check->access, check->sampling ? RIGHT_SYSTEM_SAMPLE : RIGHT_SYSTEM_COUNT,
                          what, check->error);
}

/* A class that has no row is denied to everyone. */
static int (*const class_checks[])(const struct access_check *check, struct event *event) = {
    [EVENT_SOFTWARE] = check_software,
    [EVENT_HARDWARE] = check_hardware,
    [EVENT_TRACEPOINT] = check_tracepoint,
    [EVENT_BREAKPOINT] = check_breakpoint,
    [EVENT_UNCORE] = require_system,
    [EVENT_OTHER_PMU] = check_other_pmu,
    [EVENT_TOOL] = check_tool,
    [EVENT_PROBE] = check_probe,
};

int access_parse_events(const struct access *access, struct event_list *events, const char *text,
                        unsigned flags, struct error *error) {
    if (!(access->held & RIGHT_TRACEPOINTS))
        flags |= EVENT_PARSE_NO_TRACEPOINTS;

    int r = event_list_parse(events, text, SYSFS_ROOT, flags, error);

    if (r < 0 && error->kind == ERROR_PERMISSION_DENIED) {
        struct error denial = *error;

        error_set(error, denial.kind, denial.remedy,
                  "%.*s, and those need the right 'tracepoints'.", (int)strlen(denial.cause) - 1,
                  denial.cause);
        if (!*denial.remedy)
            error_remedy(error, ALLOW_REMEDY, right_name(RIGHT_TRACEPOINTS));
    }
    return r;
}

int access_check_events(struct access *access, struct event_list *events, bool sampling,
                        const char *filter, struct warnings *warnings, struct error *error) {
    struct access_check check = {
        .access = access, .events = events, .sampling = sampling, .filter = filter, .error = error};
    bool narrowed = false;
    bool has_tracepoint = false;

    ARRAY_FOREACH (event, &events->events) {
        if (event->class >= COUNT_OF(class_checks) || !class_checks[event->class])
            return error_set(error, ERROR_PERMISSION_DENIED, "Choose another event.",
                             "No right allows events such as '%s'.", event->name);

        int r = class_checks[event->class](&check, event);

        if (r == 0 && event_is_pinned(event))
            r = check_pinned(&check, event);
        if (r < 0)
            return r;
        narrowed |= event->narrowed;
        has_tracepoint |= event_traits(event)->has_fields;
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
