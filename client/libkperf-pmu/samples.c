/* Samples as rows. Everything is copied, since PmuData may outlive its task. */
#include "client/libkperf-pmu/internal.h"
#include "client/libkperf-pmu/process.h"
#include "lib/profile/model.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

/* What has been copied of the current generation. */
struct sample_copies {
    uint32_t generation;
    struct table symbols; /* by frame id */
    struct table stacks;  /* by stack id */
    struct table formats; /* for fields_copy */
    struct table roots;   /* by pid */
    char *root;           /* of the sample's process */
};

static void copies_deinit(struct sample_copies *copies) {
    table_deinit(&copies->symbols);
    table_deinit(&copies->stacks);
    table_deinit(&copies->formats);
    table_deinit(&copies->roots);
}

static char *find_root(struct row_builder *builder, struct sample_copies *copies, int32_t pid) {
    char *root = table_pointer(table_get(&copies->roots, (uint32_t)pid));

    if (!root) {
        root = arena_strdup(&builder->storage.arena, process_root(pid).path);
        row_builder_cache(builder, &copies->roots, (uint32_t)pid, root);
    }
    return root;
}

/* libkperf has one entry a frame: the function that the symbol table knows, and the line in it. */
static struct Symbol *copy_symbol(struct row_builder *builder, struct sample_copies *copies,
                                  const struct kperf_frame *frame) {
    struct Symbol *symbol = table_pointer(table_get(&copies->symbols, frame->id));
    const struct kperf_frame *function = frame;

    if (symbol || !(symbol = row_builder_alloc(builder, 1, sizeof(*symbol))))
        return symbol;
    while (function->inlined_in)
        function = function->inlined_in;
    *symbol = (struct Symbol){
        .addr = frame->address,
        .module = row_builder_text(builder, frame->module),
        .symbolName = row_builder_text(builder, function->name),
        .mangleName =
            row_builder_text(builder, function->symbol ? function->symbol : function->name),
        .fileName = row_builder_text(builder, frame->file ? frame->file : "UNKNOWN"),
        .lineNum = frame->line,
        .offset = function->named ? frame->file_address - function->symbol_start : 0,
        .codeMapEndAddr = function->symbol_start + function->symbol_size,
        .codeMapAddr = frame->file_address,
        .firstLine = function->first_line,
        .mntPoint = frame->kind == KPERF_FRAME_USER ? copies->root : row_builder_text(builder, ""),
    };
    row_builder_cache(builder, &copies->symbols, frame->id, symbol);
    return symbol;
}

static struct Stack *copy_stack(struct row_builder *builder, struct sample_copies *copies,
                                const struct kperf_stack *stack) {
    struct Stack *entries = table_pointer(table_get(&copies->stacks, stack->id));

    if (entries || !(entries = row_builder_alloc(builder, stack->depth, sizeof(*entries))))
        return entries;
    row_builder_cache(builder, &copies->stacks, stack->id, entries);
    for (struct Stack *entry = entries; stack; stack = stack->caller, entry++)
        *entry = (struct Stack){
            .symbol = copy_symbol(builder, copies, stack->frame),
            .next = stack->caller ? entry + 1 : NULL,
            .prev = entry > entries ? entry - 1 : NULL,
        };
    return entries;
}

static unsigned spe_op_bits(const struct kperf_spe *spe) {
    /* In the Operation Type packet, an extended load or store has three flags from bit 2. */
    uint32_t flags = (spe->subclass & 0xe2) == 0x02 ? spe->subclass >> 2 & 7 : 0;

    if (spe->operation != KPERF_SPE_LOAD && spe->operation != KPERF_SPE_STORE)
        return 1;
    return 1U << 1 | (spe->operation == KPERF_SPE_LOAD ? SPE_OP_LD : SPE_OP_ST) |
           flags * SPE_OP_ATOMIC;
}

static struct PmuDataExt *copy_extras(struct row_builder *builder,
                                      const struct kperf_sample *sample) {
    struct PmuDataExt *ext = row_builder_alloc(builder, 1, sizeof(*ext));
    struct BranchSampleRecord *records =
        row_builder_alloc(builder, sample->branch_count, sizeof(*records));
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
            .op = builder->task->is_0_1 ? spe->operation : spe_op_bits(spe),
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

static void add_call(struct row_builder *builder, struct sample_copies *copies,
                     const struct kperf_sample *sample) {
    const struct pmu_task *task = builder->task;

    if (task->trace_cpus.count && !table_get(&task->trace_cpus, (uint32_t)sample->cpu))
        return;
    if (!sample_kind_is_call(sample->kind) || sample->event_index >= task->events.count) {
        builder->unpaired++;
        return;
    }

    struct traced_call call = {
        .data = {.funcs = row_builder_text(builder, task->events.items[sample->event_index].name),
                 .startTs = (int64_t)sample->time,
                 .elapsedTime = (double)sample->period / 1e6,
                 .pid = sample->pid,
                 .tid = sample->tid,
                 .cpu = sample->cpu,
                 .comm = row_builder_text(builder, sample->comm)},
        .event = sample->event_index,
        .duration_ns = sample->period,
        .goroutine = task->goroutines && sample->field_count ? sample->fields[0]->number : 0,
    };

    if (sample->stack && task->stacks) {
        copies->root = find_root(builder, copies, sample->pid);
        call.data.stack = copy_stack(builder, copies, sample->stack);
    }
    builder->failed |= array_push(&builder->calls, call) < 0;
}

static void add_sample(struct row_builder *builder, struct sample_copies *copies,
                       const struct kperf_sample *sample) {
    if (sample->generation != copies->generation) {
        copies->generation = sample->generation;
        table_clear(&copies->symbols);
        table_clear(&copies->stacks);
        table_clear(&builder->texts);
    }
    if (builder->task->traced) {
        add_call(builder, copies, sample);
        return;
    }

    struct PmuData *row = row_builder_add(builder, sample->event_index, sample->cpu);
    if (!row)
        return;
    if (sample->kind != KPERF_SAMPLE_EVENT)
        row->evt = "context-switches";
    row->ts = (int64_t)sample->time;
    row->pid = sample->pid;
    row->tid = sample->tid;
    row->comm = row_builder_text(builder, sample->comm);
    row->cgroupName = row_builder_text(builder, sample->cgroup);
    row->period = sample->period;
    if (sample->stack && builder->task->stacks) {
        copies->root = find_root(builder, copies, sample->pid);
        row->stack = copy_stack(builder, copies, sample->stack);
    }
    if (sample->field_count)
        row->rawData = fields_copy(builder, &copies->formats, sample);
    if (sample->spe || sample->branch_count)
        row->ext = copy_extras(builder, sample);
}

static void warn_of_losses(struct pmu_task *task, const struct kperf_summary *summary) {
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

static int add_samples(struct pmu_task *task, struct row_builder *builder) {
    CLEANUP(copies_deinit) struct sample_copies copies = {0};
    const struct kperf_sample *sample;
    int r = task->reader ? 0 : kperf_reader_new(task->session, KPERF_READ_CONSUME, &task->reader);

    if (r < 0)
        return r;
    while (!builder->failed && builder->rows.count + 2 * builder->calls.count < INT_MAX - 1 &&
           (r = kperf_reader_next(task->reader, 0, &sample)) > 0)
        if (sample->event)
            add_sample(builder, &copies, sample);
    return r < 0 ? r : kperf_session_refresh(task->session);
}

int samples_read(struct pmu_task *task, struct row_builder *builder) {
    int r = add_samples(task, builder);

    if (r < 0)
        return fail_client(task->client, r, UNKNOWN_ERROR);

    const struct kperf_session_info *info = kperf_session_info(task->session);
    if (info->summary)
        warn_of_losses(task, info->summary);
    add_warnings(info->warnings, info->warning_count);
    return 0;
}
