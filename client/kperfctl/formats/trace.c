/*
 * A timeline in the Trace Event JSON that Perfetto opens. Samples of time become nested slices on
 * their thread's track: a slice lasts for as long as its function stays on the stack. Other samples
 * are instants, a traced call is a slice, and the time between two switch records is a slice on a
 * track of its own.
 */
#include "client/kperfctl/formats/json.h"
#include "lib/base/clock.h"
#include "proto/enum_names.h"

#include <inttypes.h>
#include <stdio.h>

#define LABEL_BLOCKED UINT32_MAX
#define LABEL_PREEMPTED (UINT32_MAX - 1)

typedef ARRAY(uint32_t) labels; /* functions, outermost first */

struct trace_track {
    int32_t pid, tid;
    uint64_t comm; /* a hash of it */
    labels open;
    uint64_t written_ns; /* the time of the latest slice's edge; they never go back */
    uint64_t until_ns;   /* when the open slices end, if no sample extends them */
    bool switched_out;
};

struct trace_writer {
    ARRAY(struct trace_track) tracks;
    struct table index;
    labels stack;
};

static void trace_deinit(void *state) {
    struct trace_writer *trace = state;

    ARRAY_FOREACH (track, &trace->tracks)
        array_deinit(&track->open);
    array_deinit(&trace->tracks);
    table_deinit(&trace->index);
    array_deinit(&trace->stack);
}

static void event_begin(struct buffer *out, const struct trace_track *track, const char *phase,
                        const char *name, uint64_t ns) {
    json_begin(out, NULL, '{');
    json_string(out, "ph", phase);
    json_optional(out, "name", name);
    json_signed(out, "pid", track->pid);
    json_signed(out, "tid", track->tid);
    json_printf(out, "ts", "%" PRIu64 ".%03" PRIu64, ns / NS_PER_US, ns % NS_PER_US);
}

static void put_name(struct buffer *out, const struct trace_track *track, const char *what,
                     const char *name) {
    event_begin(out, track, "M", what, 0);
    json_begin(out, "args", '{');
    json_string(out, "name", name);
    json_end(out, "}}");
}

static struct trace_track *find_track(struct trace_writer *trace, struct buffer *out,
                                      const struct kperf_sample *sample) {
    uint64_t key = id_pair((uint32_t)sample->pid, (uint32_t)sample->tid),
             id = table_get(&trace->index, key);
    const char *comm = sample->comm ?: "";
    uint64_t hash = hash_bytes(0, comm, strlen(comm)) | 1;

    if (!id && (array_push(&trace->tracks,
                           (struct trace_track){.pid = sample->pid, .tid = sample->tid}) < 0 ||
                table_add(&trace->index, key, id = trace->tracks.count) < 0))
        return NULL;

    struct trace_track *track = &trace->tracks.items[id - 1];

    if (track->comm != hash)
        put_name(out, track, "thread_name", comm);
    if (track->comm != hash && track->pid == track->tid)
        put_name(out, track, "process_name", comm);
    track->comm = hash;
    return track;
}

static void track_close(struct trace_track *track, struct buffer *out, size_t depth, uint64_t ns) {
    track->written_ns = MAX(track->written_ns, ns);
    for (; track->open.count > depth; track->open.count--) {
        event_begin(out, track, "E", NULL, track->written_ns);
        json_end(out, "}");
    }
}

static int track_open(struct trace_track *track, struct report *report, uint32_t label) {
    struct buffer *out = &report->out->buffer;
    bool waits = label >= LABEL_PREEMPTED;

    event_begin(out, track, "B",
                !waits                   ? profile_function_name(&report->profile, label)
                : label == LABEL_BLOCKED ? "[blocked]"
                                         : "[preempted]",
                track->written_ns);
    json_string(
        out, "cat",
        waits ? "offCpu"
              : enum_name(&frame_kind_names, profile_function(&report->profile, label)->kind));
    json_end(out, "}");
    return array_push(&track->open, label);
}

/* Leaves the labels in trace->stack, innermost first. */
static int gather_stack(struct trace_writer *trace, struct profile *profile,
                        const struct kperf_sample *sample) {
    uint32_t node = profile_add_stack(profile, sample->stack);

    trace->stack.count = 0;
    if (!node ||
        (sample->kind != KPERF_SAMPLE_EVENT &&
         array_push(&trace->stack,
                    sample->kind == KPERF_SAMPLE_BLOCKED ? LABEL_BLOCKED : LABEL_PREEMPTED) < 0))
        return -ENOMEM;
    for (; node; node = profile_node(profile, node)->caller)
        if (array_push(&trace->stack, profile_node_function(profile, node)) < 0)
            return -ENOMEM;
    return 0;
}

static int put_slices(struct report *report, struct trace_track *track,
                      const struct kperf_sample *sample, uint64_t length) {
    struct trace_writer *trace = report->state;
    const labels *stack = &trace->stack;
    size_t shared = 0;

    if (gather_stack(trace, &report->profile, sample) < 0)
        return -ENOMEM;
    /* Timers jitter; a longer gap is time that the thread spent off the CPU. */
    if (sample->time > track->until_ns + (sample->kind == KPERF_SAMPLE_EVENT ? length / 2 : 0))
        track_close(track, &report->out->buffer, 0, track->until_ns);
    while (shared < MIN(stack->count, track->open.count) &&
           track->open.items[shared] == stack->items[stack->count - 1 - shared])
        shared++;
    track_close(track, &report->out->buffer, shared, sample->time);
    for (size_t i = stack->count - shared; i-- > 0;)
        if (track_open(track, report, stack->items[i]) < 0)
            return -ENOMEM;
    track->until_ns = sample->time + length;
    return 0;
}

static void put_instant(struct buffer *out, const struct trace_track *track,
                        const struct kperf_sample *sample) {
    event_begin(out, track, "i", sample->event->name, sample->time);
    json_string(out, "s", "t");
    json_begin(out, "args", '{');
    json_signed(out, "cpu", sample->cpu);
    json_fields(out, sample);
    json_begin(out, "stack", '[');
    for (const struct kperf_stack *at = sample->stack; at; at = at->caller)
        json_string(out, NULL, at->frame->name);
    json_end(out, "]}}");
}

static void put_call(struct buffer *out, const struct trace_track *track,
                     const struct kperf_sample *sample) {
    bool timed = sample_kind_is_call(sample->kind);
    /* Goroutines take turns on a thread, so their calls need not nest there. */
    bool goroutine = sample->kind == KPERF_SAMPLE_CALL && sample->field_count;

    event_begin(out, track,
                !timed      ? "i"
                : goroutine ? "b"
                            : "X",
                sample->event->name, sample->time);
    json_string(out, "cat", timed ? "call" : sample_is_unpaired(sample) ? "unpaired" : "usdt");
    if (!timed)
        json_string(out, "s", "t");
    else if (goroutine)
        json_hex(out, "id", sample->fields[0]->number);
    else
        json_printf(out, "dur", "%" PRIu64 ".%03" PRIu64, sample->period / NS_PER_US,
                    sample->period % NS_PER_US);
    json_begin(out, "args", '{');
    json_fields(out, sample);
    if (sample->stack) {
        json_begin(out, "stack", '[');
        for (const struct kperf_stack *at = sample->stack; at; at = at->caller)
            json_string(out, NULL, at->frame->name);
        json_end(out, "]");
    }
    json_end(out, "}}");
    if (!goroutine)
        return;
    event_begin(out, track, "e", sample->event->name, sample->time + sample->period);
    json_string(out, "cat", "call");
    json_hex(out, "id", sample->fields[0]->number);
    json_end(out, "}");
}

static void put_switch(struct buffer *out, struct trace_track *track, enum kperf_sample_kind kind,
                       uint64_t ns) {
    bool leaves = kind != KPERF_SAMPLE_SWITCH_IN;
    char name[32];

    if (leaves == track->switched_out)
        return;
    track->switched_out = leaves;
    snprintf(name, sizeof(name), "%d off CPU", track->tid);
    event_begin(out, track, leaves ? "b" : "e", name, ns);
    json_string(out, "cat", "switch");
    json_signed(out, "id", track->tid);
    if (leaves) {
        json_begin(out, "args", '{');
        json_boolean(out, "preempted", kind == KPERF_SAMPLE_SWITCH_OUT_PREEMPTED);
        json_end(out, "}");
    }
    json_end(out, "}");
}

static int trace_sample(struct report *report, const struct kperf_sample *sample) {
    struct buffer *out = &report->out->buffer;
    struct trace_track *track = find_track(report->state, out, sample);

    if (!track)
        return -ENOMEM;
    if (sample_kind_is_switch(sample->kind)) {
        put_switch(out, track, sample->kind, sample->time);
        return 0;
    }
    if (report->info->trace) {
        put_call(out, track, sample);
        return 0;
    }
    if (sample->kind != KPERF_SAMPLE_EVENT)
        return put_slices(report, track, sample, sample->period);
    if (sample->event_index == 0 && event_measures_time(sample->event))
        return put_slices(report, track, sample, sample_cpu_ns(sample));
    put_instant(out, track, sample);
    return 0;
}

static int trace_begin(struct report *report) {
    if (report->info->aggregate)
        return error_set(report->error, ERROR_INVALID_ARGUMENT,
                         "Use another format, or leave out --aggregate.",
                         "An aggregating session keeps no times, so it has no timeline.");
    json_begin(&report->out->buffer, NULL, '{');
    json_begin(&report->out->buffer, "traceEvents", '[');
    return 0;
}

static int trace_end(struct report *report) {
    struct buffer *out = &report->out->buffer;
    struct trace_writer *trace = report->state;

    ARRAY_FOREACH (track, &trace->tracks) {
        track_close(track, out, 0, track->until_ns);
        output_spill(report->out);
    }
    json_end(out, "]");
    json_begin(out, "metadata", '{');
    json_summary(out, report->info->summary);
    json_origin(out, report);
    json_unsigned(out, "startTime", report->info->start_time);
    json_warnings(out, &report->warnings);
    json_end(out, "}}\n");
    return 0;
}

const struct format format_trace = {
    .name = "trace",
    .extensions = ".trace .trace.json ",
    .flags = FORMAT_CALLS | FORMAT_PROFILE,
    .state_size = sizeof(struct trace_writer),
    .begin = trace_begin,
    .sample = trace_sample,
    .end = trace_end,
    .deinit = trace_deinit,
};
