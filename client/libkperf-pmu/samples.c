/* Samples as rows. Everything is copied, since PmuData may outlive its task. */
#include "client/libkperf-pmu/internal.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

/* What has been copied of the current generation. */
struct sample_copies {
    uint32_t generation;
    struct table symbols; /* by frame id */
    struct table stacks;  /* by stack id */
    struct table infos;   /* by the original's address */
};

static void copies_deinit(struct sample_copies *copies) {
    table_deinit(&copies->symbols);
    table_deinit(&copies->stacks);
    table_deinit(&copies->infos);
}

/* libkperf has one entry a frame: the function that the symbol table knows, and the line in it. */
static struct Symbol *copy_symbol(struct reading *reading, struct sample_copies *copies,
                                  const struct kperf_frame *frame) {
    struct Symbol *symbol = table_pointer(table_get(&copies->symbols, frame->id));
    const struct kperf_frame *function = frame;

    if (symbol || !(symbol = reading_alloc(reading, 1, sizeof(*symbol))))
        return symbol;
    while (function->inlined_in)
        function = function->inlined_in;
    *symbol = (struct Symbol){
        .addr = frame->address,
        .module = reading_text(reading, frame->module),
        .symbolName = reading_text(reading, function->name),
        .mangleName = reading_text(reading, function->symbol ? function->symbol : function->name),
        .fileName = reading_text(reading, frame->file ? frame->file : "UNKNOWN"),
        .lineNum = frame->line,
        .offset = function->named ? frame->file_address - function->symbol_start : 0,
        .codeMapEndAddr = function->symbol_start + function->symbol_size,
        .codeMapAddr = frame->file_address,
    };
    reading_remember(reading, &copies->symbols, frame->id, symbol);
    return symbol;
}

static struct Stack *copy_stack(struct reading *reading, struct sample_copies *copies,
                                const struct kperf_stack *stack) {
    struct Stack *entries = table_pointer(table_get(&copies->stacks, stack->id));

    if (entries || !(entries = reading_alloc(reading, stack->depth, sizeof(*entries))))
        return entries;
    reading_remember(reading, &copies->stacks, stack->id, entries);
    for (struct Stack *entry = entries; stack; stack = stack->caller, entry++)
        *entry = (struct Stack){
            .symbol = copy_symbol(reading, copies, stack->frame),
            .next = stack->caller ? entry + 1 : NULL,
            .prev = entry > entries ? entry - 1 : NULL,
        };
    return entries;
}

static const void *copy_bytes(struct reading *reading, const void *bytes, size_t size) {
    void *copy = bytes ? reading_alloc(reading, 1, size) : NULL;

    return copy ? memcpy(copy, bytes, size) : NULL;
}

static const struct kperf_field_info *copy_info(struct reading *reading,
                                                struct sample_copies *copies,
                                                const struct kperf_field_info *info) {
    struct kperf_field_info *copy = table_pointer(table_get(&copies->infos, (uintptr_t)info));

    if (copy || !(copy = reading_alloc(reading, 1, sizeof(*copy))))
        return copy;
    *copy = (struct kperf_field_info){reading_text(reading, info->name), info->type, info->size};
    reading_remember(reading, &copies->infos, (uintptr_t)info, copy);
    return copy;
}

static struct SampleRawData *copy_fields(struct reading *reading, struct sample_copies *copies,
                                         const struct kperf_sample *sample) {
    struct SampleRawData *raw = reading_alloc(reading, 1, sizeof(*raw));
    struct kperf_field *fields = reading_alloc(reading, sample->field_count, sizeof(*fields));

    if (!raw || !fields || array_push(&reading->backing.raws, raw) < 0) {
        reading->failed = true;
        return NULL;
    }
    for (size_t i = 0; i < sample->field_count; i++) {
        const struct kperf_field *field = sample->fields[i];

        fields[i] = (struct kperf_field){
            .info = copy_info(reading, copies, field->info),
            .hidden = field->hidden,
            .number = field->number,
            .string = copy_bytes(reading, field->string, field->length + 1),
            .elements = copy_bytes(reading, field->elements, field->length * sizeof(uint64_t)),
            .length = field->length,
        };
    }
    *raw = (struct SampleRawData){fields, sample->field_count};
    return raw;
}

static struct PmuDataExt *copy_extras(struct reading *reading, const struct kperf_sample *sample) {
    struct PmuDataExt *ext = reading_alloc(reading, 1, sizeof(*ext));
    struct BranchSampleRecord *records =
        reading_alloc(reading, sample->branch_count, sizeof(*records));
    const struct kperf_spe *spe = sample->spe;

    if (!ext || !records)
        return NULL;
    if (spe)
        *ext = (struct PmuDataExt){
            .pa = spe->physical_address,
            .va = spe->virtual_address,
            .event = spe->events,
            .lat = (unsigned short)MIN(spe->total_latency, USHRT_MAX),
            .source = (unsigned short)spe->source,
            .op = spe->operation,
        };
    for (size_t i = 0; i < sample->branch_count; i++) {
        const struct kperf_branch *branch = sample->branches[i];

        records[i] =
            (struct BranchSampleRecord){branch->from_address, branch->to_address, branch->cycles,
                                        branch->mispredicted, branch->predicted};
    }
    ext->nr = sample->branch_count;
    ext->branchRecords = ext->nr ? records : NULL;
    return ext;
}

static void add_sample(struct reading *reading, struct sample_copies *copies,
                       const struct kperf_sample *sample) {
    if (sample->generation != copies->generation) {
        copies->generation = sample->generation;
        table_clear(&copies->symbols);
        table_clear(&copies->stacks);
        table_clear(&reading->texts);
    }

    struct PmuData *row = reading_add(reading, sample->event_index, sample->cpu);
    if (!row)
        return;
    if (sample->kind != KPERF_SAMPLE_EVENT)
        row->evt = "context-switches";
    row->ts = (int64_t)sample->time;
    row->pid = sample->pid;
    row->tid = sample->tid;
    row->comm = reading_text(reading, sample->comm);
    row->cgroupName = reading_text(reading, sample->cgroup);
    row->period = sample->period;
    if (sample->stack && reading->task->stacks)
        row->stack = copy_stack(reading, copies, sample->stack);
    if (sample->field_count)
        row->rawData = copy_fields(reading, copies, sample);
    if (sample->spe || sample->branch_count)
        row->ext = copy_extras(reading, sample);
}

static void warn_of_losses(struct task *task, const struct kperf_summary *summary) {
    uint64_t missed = summary->lost + summary->dropped;

    if (missed > task->missed)
        add_warning(KPERF_WARN_LOST,
                    "%" PRIu64
                    " samples were lost or dropped. Read more often, or sample less often.",
                    missed - task->missed);
    if (summary->throttled > task->throttled)
        add_warning(KPERF_WARN_THROTTLED,
                    "The kernel paused sampling %" PRIu64 " times. Lower the rate.",
                    summary->throttled - task->throttled);
    task->missed = missed;
    task->throttled = summary->throttled;
}

int samples_read(struct task *task, struct reading *reading) {
    CLEANUP(copies_deinit) struct sample_copies copies = {0};
    const struct kperf_sample *sample;
    int r = task->reader ? 0 : kperf_reader_new(task->session, KPERF_READ_CONSUME, &task->reader);

    while (r >= 0 && !reading->failed && reading->rows.count < INT_MAX &&
           (r = kperf_reader_next(task->reader, 0, &sample)) > 0)
        if (sample->event)
            add_sample(reading, &copies, sample);
    if (r >= 0)
        r = kperf_session_refresh(task->session);
    if (r < 0)
        return fail_client(task->client, r, UNKNOWN_ERROR);

    const struct kperf_session_info *info = kperf_session_info(task->session);
    if (info->summary)
        warn_of_losses(task, info->summary);
    add_warnings(info->warnings, info->warning_count);
    return 0;
}
