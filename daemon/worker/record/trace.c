/*
 * A trace is a sampling session whose samples are calls. Its events, as clients see them, are the
 * names of those calls. What the kernel is asked for is in a second list, the sources.
 */
#include "daemon/worker/probe/probes.h"
#include "daemon/worker/record/sampling.h"
#include "lib/record/call_tracer.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/syscall.h>

#define FIRST_COMMON_SYSCALL 424 /* from here, every architecture has the same numbers */
#define SYSCALLS_REMEDY "Name system calls as syscalls(2) does, as in read,fdatasync, or by a glob."

bool request_is_trace(const struct open_request *request) {
    return request->syscalls.count || request->functions.count || request->usdt.count;
}

static int trace_check_conflicts(const struct open_request *request, struct error *error) {
    const struct {
        bool found;
        const char *what;
    } conflicts[] = {
        {request->kind == KPERF_KIND_SPE, "SPE"},
        {request->events.count, "events"},
        {request->filter, "a filter"},
        {request->frequency || request->period, "a rate"},
        {request->off_cpu, "off-CPU time"},
        {request->switch_events, "switch records"},
        {request->branch_filter, "branch stacks"},
        {request->aggregate, "aggregating"},
        {request->cpus, "a list of CPUs, since a call can end on another"},
    };

    for (size_t i = 0; i < COUNT_OF(conflicts); i++)
        if (conflicts[i].found)
            return error_set(error, ERROR_INVALID_ARGUMENT, "Ask for one or the other.",
                             "A trace cannot be combined with %s.", conflicts[i].what);
    return 0;
}

/* "" for a number that this architecture does not use. */
static void syscall_name(int number, char name[static 64]) {
    CLEANUP(freep) char *known = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);

    if (known || number < FIRST_COMMON_SYSCALL)
        snprintf(name, 64, "%s", known ?: "");
    else
        snprintf(name, 64, "syscall_%d", number);
}

static bool is_everything(const struct string_list *patterns) {
    for (size_t i = 0; i < patterns->count; i++)
        if (strcmp(patterns->items[i], "*") == 0)
            return true;
    return false;
}

/* Adds the calls, and leaves in `filter` what keeps the others out of the rings. */
static int trace_add_syscalls(struct event_list *calls, const struct string_list *patterns,
                              struct buffer *filter, struct error *error) {
    CLEANUP(freep) bool *used = calloc(patterns->count, sizeof(*used));
    bool wants_sigreturn = false;
    char name[64];

    /* On riscv64 it returns with any number, and only its entry shows that this is no other call.
     */
    buffer_printf(filter, "id==%d", SYS_rt_sigreturn);
    for (int number = 0; used && number < TRACED_SYSCALLS_MAX; number++) {
        bool wanted = false;

        syscall_name(number, name);
        for (size_t i = 0; *name && i < patterns->count; i++)
            if (fnmatch(patterns->items[i], name, 0) == 0)
                used[i] = wanted = true;

        int r =
            wanted ? event_list_add_traced(calls, name, EVENT_SYSCALL, (uint64_t)number, error) : 0;

        if (r < 0)
            return r;
        if (wanted)
            buffer_printf(filter, "||id==%d", number);
        wants_sigreturn |= wanted && number == SYS_rt_sigreturn;
    }
    if (!used)
        return -ENOMEM;
    for (size_t i = 0; i < patterns->count; i++)
        if (!used[i])
            return error_set(error, ERROR_INVALID_EVENT, SYSCALLS_REMEDY,
                             "This machine has no system call '%.200s'.", patterns->items[i]);
    /* The kernel takes a filter of less than a page, and the tracer drops the others anyway. */
    if (filter->size > 2 * KIB || wants_sigreturn)
        buffer_clear(filter);
    if (!is_everything(patterns))
        return buffer_status(filter);
    return event_list_add_traced(calls, "[other]", EVENT_SYSCALL, OTHER_SYSCALL, error);
}

static int trace_add_syscall_sources(struct sampling *sampling, const struct open_request *request,
                                     struct buffer *filter, struct error *error) {
    struct session_ctx *ctx = sampling->ctx;
    int r = access_require(&ctx->access, RIGHT_TRACEPOINTS, "Tracing system calls", error);

    if (r < 0)
        return r;
    r = trace_add_syscalls(&ctx->events, &request->syscalls, filter, error);
    if (r < 0)
        return r;
    r = access_parse_events(&ctx->access, &sampling->ctx->sources,
                            "raw_syscalls:sys_enter/period=1/,raw_syscalls:sys_exit/period=1/", 0,
                            error);
    return r < 0 ? r
                 : access_check_events(&ctx->access, &sampling->ctx->sources, true, NULL,
                                       &ctx->warnings, error);
}

int trace_setup(struct sampling *sampling, const struct open_request *request,
                struct buffer *filter, struct error *error) {
    struct sampling_options *options = &sampling->options;
    int r = trace_check_conflicts(request, error);

    options->trace = true;
    options->slower_than_ns = request->slower_than_ns;
    /* At a function's entry and return, frame pointers skip its caller. */
    if (options->call_graph == KPERF_CALL_GRAPH_AUTO && unwind_register_mask()) {
        options->call_graph = KPERF_CALL_GRAPH_DWARF;
        options->stack_bytes = options->stack_bytes ?: 16 * KIB;
    }
    if (r == 0 && request->syscalls.count)
        r = trace_add_syscall_sources(sampling, request, filter, error);
    if (r == 0 && (request->functions.count || request->usdt.count))
        r = probe_calls_define(sampling->ctx, request, error);
    return r;
}

int trace_load_format(const struct event *call, struct trace_format *format) {
    if (call->class != EVENT_SYSCALL && call->class != EVENT_FUNCTION)
        return 0;
    format->fields = arena_alloc(&format->arena, 1, sizeof(*format->fields));
    if (!format->fields)
        return -ENOMEM;
    format->field_count = 1;
    format->fields[0] = (struct trace_field){
        .name = call->class == EVENT_SYSCALL ? "errno" : "goroutine",
        .type = call->class == EVENT_SYSCALL ? KPERF_FIELD_UNSIGNED : KPERF_FIELD_POINTER,
        .offset = offsetof(struct call_fields, value),
        .size = sizeof(uint64_t),
        .element_size = sizeof(uint64_t),
    };
    return 0;
}
