/*
 * The records of a perf.data. perf names frames itself, so each sample is preceded by whatever perf
 * does not know yet: the thread's name, and mappings in the made-up space of address_layout.h.
 * Kernel functions get a PERF_RECORD_KSYMBOL at a made-up address, as BPF programs do. That needs
 * no real kernel address, and no kallsyms where the file is read.
 */
#include "client/kperfctl/formats/report.h"
#include "client/kperfctl/profile/address_layout.h"
#include "lib/base/compat.h"
#include "lib/base/file.h"
#include "lib/profile/perf_file.h"

#include <fcntl.h>

/* The fields of every sample, in this order; PERF_SAMPLE_CALLCHAIN is added with a call graph. */
#define SAMPLE_TYPE                                                                 \
    (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
     PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD | PERF_SAMPLE_BRANCH_STACK)
#define KERNEL_BASE (UINT64_C(1) << 63)
#define KERNEL_FUNCTION_SPAN 16
#define JIT_SPAN (UINT64_C(1) << 30)
/* Both of these fit in a record's 16-bit size. */
#define CALLCHAIN_MAX 4096
#define BRANCHES_MAX 1024

struct perf_address {
    uint64_t address;
    uint32_t module; /* 0 for a frame that is in no file */
    bool known;
};

struct perf_writer {
    struct perf_file file;
    struct intern layout;
    ARRAY(struct perf_address) addresses; /* by frame id */
    ARRAY(bool) has_ksymbol;              /* by kernel function */
    struct table mapped;                  /* pid and module */
    struct table jit_mapped;              /* pid and span */
    struct table comm_of_thread;          /* a hash of it */
    ARRAY(uint64_t) chain, branches;
};

static void writer_deinit(void *state) {
    struct perf_writer *writer = state;

    perf_file_deinit(&writer->file);
    intern_deinit(&writer->layout);
    array_deinit(&writer->addresses);
    array_deinit(&writer->has_ksymbol);
    table_deinit(&writer->mapped);
    table_deinit(&writer->jit_mapped);
    table_deinit(&writer->comm_of_thread);
    array_deinit(&writer->chain);
    array_deinit(&writer->branches);
}

static void put_mapping(struct buffer *out, int32_t pid, uint64_t start, uint64_t length,
                        const char *path, const char *build_id) {
    struct perf_mapping mapping = {start, length, 0, path, build_id};

    perf_record_end(out, perf_mmap_begin(out, pid, &mapping), NULL);
}

static int synthesize_thread(struct report *report, const struct kperf_sample *sample) {
    struct perf_writer *writer = report->state;
    struct buffer *out = &report->out->buffer;
    const char *comm = sample->comm ?: "";
    uint64_t thread = id_pair((uint32_t)sample->pid, (uint32_t)sample->tid);
    uint64_t hash = hash_bytes(0, comm, strlen(comm)) | 1;

    if (table_get(&writer->comm_of_thread, thread) == hash)
        return 0;
    perf_record_end(out, perf_comm_begin(out, sample->pid, sample->tid, comm), NULL);
    return table_put(&writer->comm_of_thread, thread, hash);
}

static int synthesize_kernel_function(struct report *report, uint32_t function, uint64_t *address) {
    struct perf_writer *writer = report->state;
    struct buffer *out = &report->out->buffer;
    uint16_t type_and_flags[] = {PERF_RECORD_KSYMBOL_TYPE_UNKNOWN, 0};

    *address = KERNEL_BASE + (uint64_t)function * KERNEL_FUNCTION_SPAN;
    if (array_reach(&writer->has_ksymbol, function) < 0)
        return -ENOMEM;
    if (writer->has_ksymbol.items[function])
        return 0;
    writer->has_ksymbol.items[function] = true;

    size_t record = perf_record_begin(out, PERF_RECORD_KSYMBOL, 0);

    perf_u64(out, *address);
    perf_u32(out, KERNEL_FUNCTION_SPAN);
    buffer_append(out, type_and_flags, sizeof(type_and_flags));
    perf_record_end(out, record, profile_function_name(&report->profile, function));
    return 0;
}

static const struct perf_address *find_address(struct report *report,
                                               const struct kperf_frame *frame) {
    struct perf_writer *writer = report->state;
    uint32_t id = profile_add_frame(&report->profile, frame);

    if (!id || array_reach(&writer->addresses, id) < 0)
        return NULL;

    struct perf_address *mapped_at = &writer->addresses.items[id];

    if (mapped_at->known)
        return mapped_at;
    mapped_at->known = true;
    if (frame->kind == KPERF_FRAME_KERNEL)
        return synthesize_kernel_function(report, report->profile.function_of_frame.items[id],
                                          &mapped_at->address) < 0
                   ? NULL
                   : mapped_at;
    mapped_at->module = layout_add(&writer->layout, profile_frame(&report->profile, id));
    mapped_at->address = module_address(mapped_at->module, frame->offset);
    return mapped_at->module ? mapped_at : NULL;
}

/* JIT code keeps its real address, which perf looks up in /tmp/perf-PID.map. */
static int synthesize_jit(struct report *report, int32_t pid, uint64_t address) {
    struct perf_writer *writer = report->state;
    uint64_t key = id_pair((uint32_t)pid, (uint32_t)(address / JIT_SPAN));

    if (table_get(&writer->jit_mapped, key))
        return 0;
    put_mapping(&report->out->buffer, pid, address / JIT_SPAN * JIT_SPAN, JIT_SPAN, "//anon", NULL);
    return table_add(&writer->jit_mapped, key, 1);
}

/* Gives the address by which perf will know a frame of this process. */
static int synthesize_frame(struct report *report, int32_t pid, const struct kperf_frame *frame,
                            uint64_t *address) {
    struct perf_writer *writer = report->state;

    *address = frame ? frame->address : 0;
    if (!frame || frame->kind == KPERF_FRAME_UNKNOWN || frame->kind == KPERF_FRAME_RUNTIME)
        return 0;
    if (frame->kind == KPERF_FRAME_JIT)
        return synthesize_jit(report, pid, *address);

    const struct perf_address *mapped_at = find_address(report, frame);

    if (!mapped_at)
        return -ENOMEM;
    *address = mapped_at->address;
    if (!mapped_at->module || table_get(&writer->mapped, id_pair((uint32_t)pid, mapped_at->module)))
        return 0;
    put_mapping(&report->out->buffer, pid, module_address(mapped_at->module, 0), MODULE_SPAN,
                frame->module ?: "", frame->build_id);
    return table_add(&writer->mapped, id_pair((uint32_t)pid, mapped_at->module), 1);
}

static int gather_chain(struct report *report, const struct kperf_sample *sample) {
    struct perf_writer *writer = report->state;
    uint64_t mode = 0, address;

    writer->chain.count = 0;
    for (const struct kperf_stack *at = sample->stack; at && writer->chain.count < CALLCHAIN_MAX;
         at = at->caller) {
        uint64_t wanted = (uint64_t)(at->frame->kind == KPERF_FRAME_KERNEL ? PERF_CONTEXT_KERNEL
                                                                           : PERF_CONTEXT_USER);

        if ((wanted != mode && array_push(&writer->chain, mode = wanted) < 0) ||
            synthesize_frame(report, sample->pid, at->frame, &address) < 0 ||
            array_push(&writer->chain, address) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int gather_branches(struct report *report, const struct kperf_sample *sample) {
    struct perf_writer *writer = report->state;

    writer->branches.count = 0;
    writer->file.has_branches |= sample->branch_count > 0;
    for (size_t i = 0; i < MIN(sample->branch_count, BRANCHES_MAX); i++) {
        const struct kperf_branch *branch = sample->branches[i];
        uint64_t from, to;
        uint64_t flags = perf_branch_flags(branch->mispredicted, branch->predicted, branch->cycles);

        if (synthesize_frame(report, sample->pid, branch->from, &from) < 0 ||
            synthesize_frame(report, sample->pid, branch->to, &to) < 0 ||
            array_push(&writer->branches, from) < 0 || array_push(&writer->branches, to) < 0 ||
            array_push(&writer->branches, flags) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void put_sample(struct report *report, const struct kperf_sample *sample, uint64_t period) {
    const struct perf_writer *writer = report->state;
    struct buffer *out = &report->out->buffer;
    bool in_kernel = sample->stack && sample->stack->frame->kind == KPERF_FRAME_KERNEL;
    size_t record = perf_record_begin(out, PERF_RECORD_SAMPLE,
                                      in_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER);

    perf_u64(out, sample->event_index + 1);
    perf_u64(out, writer->chain.count ? writer->chain.items[1] : 0);
    perf_u32(out, (uint32_t)sample->pid);
    perf_u32(out, (uint32_t)sample->tid);
    perf_u64(out, sample->time);
    perf_u32(out, (uint32_t)MAX(sample->cpu, 0));
    perf_u32(out, 0);
    perf_u64(out, period);
    if (report->info->call_graph) {
        perf_u64(out, writer->chain.count);
        buffer_append(out, writer->chain.items, writer->chain.count * sizeof(uint64_t));
    }
    perf_u64(out, writer->branches.count / 3);
    buffer_append(out, writer->branches.items, writer->branches.count * sizeof(uint64_t));
    perf_record_end(out, record, NULL);
}

static int perf_sample(struct report *report, const struct kperf_sample *sample) {
    if (sample_kind_is_switch(sample->kind))
        return 0;

    if (synthesize_thread(report, sample) < 0 || gather_chain(report, sample) < 0 ||
        gather_branches(report, sample) < 0)
        return -ENOMEM;

    /* perf has no count in a sample, so an aggregated one is written that many times. */
    for (uint64_t i = 0; i < sample->count && output_spill(report->out) == 0; i++)
        put_sample(report, sample,
                   sample->period / sample->count + (i < sample->period % sample->count));
    return 0;
}

static int perf_begin(struct report *report) {
    struct perf_writer *writer = report->state;
    struct buffer *out = &report->out->buffer;

    if (lseek(report->out->fd, 0, SEEK_CUR) != 0 || (fcntl(report->out->fd, F_GETFL) & O_APPEND))
        return error_set(report->error, ERROR_INVALID_ARGUMENT, "Name a file with -o.",
                         "The format perf needs a file of its own, which %s is not.",
                         report->out->name);
    writer->file =
        (struct perf_file){report->info->events, report->info->event_count,
                           SAMPLE_TYPE | (report->info->call_graph ? PERF_SAMPLE_CALLCHAIN : 0),
                           .sample_id_all = false};
    perf_file_begin(&writer->file, out);

    /* No sample falls in it, but without one perf says that kernel frames cannot be named. */
    size_t record = perf_record_begin(out, PERF_RECORD_MMAP, PERF_RECORD_MISC_KERNEL);

    perf_u32(out, UINT32_MAX);
    perf_u32(out, 0);
    perf_u64(out, KERNEL_BASE);
    perf_u64(out, KERNEL_FUNCTION_SPAN);
    perf_u64(out, 0);
    perf_record_end(out, record, "[kernel.kallsyms]_text");
    return 0;
}

static int perf_end(struct report *report) {
    const struct kperf_summary *summary = report->info->summary;
    struct perf_writer *writer = report->state;
    struct buffer *out = &report->out->buffer;
    uint64_t missing = summary->lost + summary->dropped - summary->overwritten;

    if (missing) {
        size_t record = perf_record_begin(out, PERF_RECORD_LOST_SAMPLES, 0);

        perf_u64(out, missing);
        perf_record_end(out, record, NULL);
    }
    for (uint32_t id = 1; id <= writer->layout.entries.count; id++) {
        const struct layout_module *module = layout_module(&writer->layout, id);

        perf_file_add_build_id(&writer->file, profile_string(&report->profile, module->build_id),
                               profile_string(&report->profile, module->path));
    }
    /* The session's description is replaced as it runs. */
    writer->file.events = report->info->events;

    struct perf_file_header header =
        perf_file_end(&writer->file, out, output_position(report->out));
    int r = output_flush(report->out, report->error);

    if (r < 0)
        return r;
    report->out->failure = file_pwrite_all(report->out->fd, &header, sizeof(header), 0);
    return 0;
}

const struct format format_perf = {
    .name = "perf",
    .extensions = ".data .perf ",
    .flags = FORMAT_BINARY | FORMAT_PROFILE,
    .state_size = sizeof(struct perf_writer),
    .begin = perf_begin,
    .sample = perf_sample,
    .end = perf_end,
    .deinit = writer_deinit,
};
