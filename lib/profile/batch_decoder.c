#include "lib/profile/batch_decoder.h"

#include "lib/base/array.h"
#include "lib/base/utf8.h"
#include "lib/profile/batch.h"

#define SAMPLE_BRANCHES_MAX 4096  /* more than a kernel record can hold */
#define FRAME_COLUMNS_RELEASED 14 /* the first release sends no first line */
#define KIND_UNKNOWN (KPERF_SAMPLE_FAILED_CALL + 1)

/* A struct sample_task with its strings looked up. */
struct decoded_task {
    int32_t pid, tid;
    const char *comm, *cgroup;
};

struct table_reader {
    uint64_t first;
    uint64_t rows; /* not yet read */
    struct column_reader columns[COLUMNS_MAX];
};

struct batch_decoder {
    const struct kperf_event_info *const *events;
    size_t event_count;
    bool malformed;
    struct table_reader tables[TABLE_COUNT];
    uint64_t steady_run, steady_left; /* see read_steady_columns */
    bool has_details;                 /* those samples have fields, branches or an SPE record */

    struct arena arena; /* this generation's table entries */
    ARRAY(const void *) entries[TABLE_SAMPLES];

    struct kperf_sample sample;
    struct kperf_spe spe;
    struct arena scratch; /* the sample's branches, texts and arrays */
    struct kperf_field *fields;
    const struct kperf_field **field_pointers;
};

static void clear_tables(struct batch_decoder *decoder) {
    arena_deinit(&decoder->arena);
    for (size_t i = 0; i < COUNT_OF(decoder->entries); i++)
        array_deinit(&decoder->entries[i]);
}

void batch_decoder_free(struct batch_decoder *decoder) {
    if (!decoder)
        return;
    clear_tables(decoder);
    arena_deinit(&decoder->scratch);
    free(decoder->fields);
    free(decoder->field_pointers);
    free(decoder);
}

DEFINE_CLEANUP(struct batch_decoder, batch_decoder_free)

int batch_decoder_new(const struct kperf_event_info *const *events, size_t event_count,
                      struct batch_decoder **out) {
    CLEANUP(batch_decoder_freep) struct batch_decoder *decoder = calloc(1, sizeof(*decoder));
    size_t fields_max = 1;

    if (!decoder)
        return -ENOMEM;
    for (size_t i = 0; i < event_count; i++)
        fields_max = MAX(fields_max, events[i]->field_count);
    decoder->events = events;
    decoder->event_count = event_count;
    decoder->fields = calloc(fields_max, sizeof(struct kperf_field));
    decoder->field_pointers = calloc(fields_max, sizeof(struct kperf_field *));
    if (!decoder->fields || !decoder->field_pointers)
        return -ENOMEM;
    for (size_t i = 0; i < fields_max; i++)
        decoder->field_pointers[i] = &decoder->fields[i];
    *out = TAKE_PTR(decoder);
    return 0;
}

/* NULL for id 0; also for an id that is not defined, which marks the batch as malformed. */
static inline const void *lookup(struct batch_decoder *decoder, enum batch_table which,
                                 uint64_t id) {
    if (id - 1 < decoder->entries[which].count)
        return decoder->entries[which].items[id - 1];
    if (id)
        decoder->malformed = true;
    return NULL;
}

static void read_row(struct batch_decoder *decoder, enum batch_table which, void *row) {
    const struct batch_layout *layout = &batch_layouts[which];
    struct column_reader *columns = decoder->tables[which].columns;

    for (size_t i = 0; i < layout->columns; i++)
        decoder->malformed |= !model_store(row, layout->members[i], column_next(&columns[i]));
}

static const void *decode_string(struct batch_decoder *decoder) {
    struct cursor text = cursor_section(&decoder->tables[TABLE_STRINGS].columns[0].bytes);

    return utf8_copy(&decoder->arena, text.at, text.left);
}

static const void *decode_frame(struct batch_decoder *decoder) {
    struct frame row = {0};

    read_row(decoder, TABLE_FRAMES, &row);

    struct kperf_frame frame = {
        .id = (uint32_t)decoder->entries[TABLE_FRAMES].count + 1,
        /* A later release may add kinds. */
        .kind = row.kind <= KPERF_FRAME_RUNTIME ? row.kind : KPERF_FRAME_UNKNOWN,
        .name = lookup(decoder, TABLE_STRINGS, row.name) ?: "[unknown]",
        .named = row.named,
        .symbol = lookup(decoder, TABLE_STRINGS, row.symbol),
        .module = lookup(decoder, TABLE_STRINGS, row.module) ?: "[unknown]",
        .build_id = lookup(decoder, TABLE_STRINGS, row.build_id),
        .file = lookup(decoder, TABLE_STRINGS, row.file),
        .line = row.line,
        .first_line = row.first_line,
        .offset = row.offset,
        .address = row.address,
        .file_address = row.file_address,
        .symbol_start = row.symbol_start,
        .symbol_size = row.symbol_size,
        .inlined_in = lookup(decoder, TABLE_FRAMES, row.inlined_in),
    };
    return arena_copy(&decoder->arena, &frame, sizeof(frame));
}

static const void *decode_stack(struct batch_decoder *decoder) {
    struct stack_node row = {0};

    read_row(decoder, TABLE_STACKS, &row);

    /* There can be millions, so not by arena_copy, which adds a word to each. */
    struct kperf_stack *stack = arena_alloc(&decoder->arena, 1, sizeof(*stack));

    if (!stack)
        return NULL;
    *stack = (struct kperf_stack){
        .id = (uint32_t)decoder->entries[TABLE_STACKS].count + 1,
        .frame = lookup(decoder, TABLE_FRAMES, row.frame),
        .caller = lookup(decoder, TABLE_STACKS, row.caller),
    };
    stack->depth = stack->caller ? stack->caller->depth + 1 : 1;
    decoder->malformed |= !stack->frame;
    return stack;
}

static const void *decode_task(struct batch_decoder *decoder) {
    struct sample_task row = {0};

    read_row(decoder, TABLE_TASKS, &row);

    struct decoded_task task = {row.pid, row.tid, lookup(decoder, TABLE_STRINGS, row.comm) ?: "",
                                lookup(decoder, TABLE_STRINGS, row.cgroup)};
    return arena_copy(&decoder->arena, &task, sizeof(task));
}

static int check_columns(struct batch_decoder *decoder, enum batch_table which) {
    for (size_t i = 0; i < batch_layouts[which].columns; i++)
        decoder->malformed |= decoder->tables[which].columns[i].bytes.failed;
    return decoder->malformed ? -EBADMSG : 0;
}

static int read_entries(struct batch_decoder *decoder, enum batch_table which) {
    static const void *(*const decode[])(struct batch_decoder *) = {
        [TABLE_STRINGS] = decode_string,
        [TABLE_FRAMES] = decode_frame,
        [TABLE_STACKS] = decode_stack,
        [TABLE_TASKS] = decode_task,
    };
    const struct table_reader *table = &decoder->tables[which];

    if (table->rows && (table->first == 0 || table->first > decoder->entries[which].count + 1))
        return -EBADMSG;
    for (uint64_t id = table->first; id < table->first + table->rows; id++) {
        const void *entry = decode[which](decoder);

        if (!entry)
            return -ENOMEM;
        if (check_columns(decoder, which) < 0)
            return -EBADMSG;
        /* An id keeps its meaning for a generation, so one that comes again is already right. */
        if (id > decoder->entries[which].count && array_push(&decoder->entries[which], entry) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* Tables and columns that a later release has added are skipped. */
static int find_tables(struct batch_decoder *decoder, struct cursor in) {
    while (in.left) {
        struct table_reader table = {0};
        uint64_t which = cursor_varint(&in);

        table.first = cursor_varint(&in);
        table.rows = cursor_varint(&in);

        uint64_t columns = cursor_varint(&in);
        for (uint64_t i = 0; i < columns && !in.failed; i++) {
            struct cursor bytes = cursor_section(&in);

            if (i < COLUMNS_MAX)
                table.columns[i].bytes = bytes;
        }
        if (which == TABLE_FRAMES && columns == FRAME_COLUMNS_RELEASED)
            table.columns[FRAME_COLUMNS_RELEASED].run = UINT64_MAX; /* of zeros */
        if (in.failed || table.rows > BATCH_ROWS_MAX)
            return -EBADMSG;
        if (which < TABLE_COUNT)
            decoder->tables[which] = table;
    }
    return 0;
}

static int read_tables(struct batch_decoder *decoder, struct cursor payload) {
    if (find_tables(decoder, payload) < 0)
        return -EBADMSG;
    for (enum batch_table which = 0; which < TABLE_SAMPLES; which++) {
        int r = read_entries(decoder, which);

        if (r < 0)
            return r;
    }
    return 0;
}

int batch_decoder_load(struct batch_decoder *decoder, uint32_t generation, struct cursor payload) {
    if (generation != decoder->sample.generation)
        clear_tables(decoder);
    decoder->sample.generation = generation;
    decoder->malformed = false;
    decoder->steady_run = decoder->steady_left = 0;
    memset(decoder->tables, 0, sizeof(decoder->tables));

    int r = read_tables(decoder, payload);
    if (r < 0)
        decoder->tables[TABLE_SAMPLES].rows = 0;
    return r;
}

static int read_array(struct batch_decoder *decoder, struct cursor *in, struct kperf_field *field) {
    field->length = cursor_varint(in);
    if (field->length > in->left)
        return -EBADMSG;

    uint64_t *elements = arena_alloc(&decoder->scratch, field->length, sizeof(uint64_t));
    if (!elements)
        return -ENOMEM;
    for (size_t i = 0; i < field->length; i++)
        elements[i] = (uint64_t)unzigzag(cursor_varint(in));
    field->elements = elements;
    return 0;
}

static inline int read_value(struct batch_decoder *decoder, struct cursor *in,
                             struct kperf_field *field) {
    struct cursor text;

    switch (cursor_varint(in)) {
    case VALUE_HIDDEN:
        field->hidden = true;
        return 0;
    case VALUE_NUMBER:
        field->number = (uint64_t)unzigzag(cursor_varint(in));
        return field->info->type == KPERF_FIELD_STRING ? -EBADMSG : 0;
    case VALUE_TEXT:
        text = cursor_section(in);
        field->string = utf8_copy(&decoder->scratch, text.at, text.left);
        field->length = field->string ? strlen(field->string) : 0;
        return !field->string ? -ENOMEM : field->info->type == KPERF_FIELD_STRING ? 0 : -EBADMSG;
    case VALUE_ARRAY:
        return field->info->type == KPERF_FIELD_STRING ? -EBADMSG : read_array(decoder, in, field);
    default:
        return -EBADMSG;
    }
}

static int read_fields(struct batch_decoder *decoder, const struct kperf_sample *sample) {
    struct cursor *in = &decoder->tables[TABLE_SAMPLES].columns[SAMPLE_FIELDS].bytes;
    const struct kperf_event_info *event = decoder->events[sample->event_index];

    for (size_t i = 0; i < sample->field_count; i++) {
        decoder->fields[i] = (struct kperf_field){.info = event->fields[i]};

        int r = read_value(decoder, in, &decoder->fields[i]);
        if (r < 0)
            return r;
    }
    return in->failed ? -EBADMSG : 0;
}

static bool take_rows(struct batch_decoder *decoder, enum batch_table which, uint64_t count) {
    if (count > decoder->tables[which].rows)
        return false;
    decoder->tables[which].rows -= count;
    return true;
}

static int read_branches(struct batch_decoder *decoder, struct kperf_sample *sample) {
    size_t count = sample->branch_count;

    if (count > SAMPLE_BRANCHES_MAX || !take_rows(decoder, TABLE_BRANCHES, count))
        return -EBADMSG;

    struct kperf_branch *branches = arena_alloc(&decoder->scratch, count, sizeof(*branches));
    const struct kperf_branch **pointers = arena_alloc(&decoder->scratch, count, sizeof(void *));
    if (!branches || !pointers)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        struct branch row = {0};

        read_row(decoder, TABLE_BRANCHES, &row);
        branches[i] = (struct kperf_branch){
            .from = lookup(decoder, TABLE_FRAMES, row.from),
            .to = lookup(decoder, TABLE_FRAMES, row.to),
            .from_address = row.from_address,
            .to_address = row.to_address,
            .cycles = row.cycles,
            .mispredicted = row.mispredicted,
            .predicted = row.predicted,
        };
        pointers[i] = &branches[i];
    }
    sample->branches = pointers;
    return check_columns(decoder, TABLE_BRANCHES);
}

static int read_spe(struct batch_decoder *decoder, struct kperf_sample *sample) {
    if (!take_rows(decoder, TABLE_SPE, 1))
        return -EBADMSG;
    read_row(decoder, TABLE_SPE, &decoder->spe);
    if (decoder->spe.operation > KPERF_SPE_BRANCH)
        decoder->spe.operation = KPERF_SPE_OTHER;
    sample->spe = &decoder->spe;
    return check_columns(decoder, TABLE_SPE);
}

/*
 * Most columns keep their value from one sample to the next. This reads those, and notes for how
 * many more samples they all stay as they are.
 */
static int read_steady_columns(struct batch_decoder *decoder, struct kperf_sample *sample) {
    static const uint8_t steady[] = {
        SAMPLE_KIND,         SAMPLE_TRUNCATED, SAMPLE_EVENT,       SAMPLE_COUNT,
        SAMPLE_BRANCH_COUNT, SAMPLE_HAS_SPE,   SAMPLE_FIELD_COUNT,
    };
    struct column_reader *columns = decoder->tables[TABLE_SAMPLES].columns;
    uint64_t least = UINT64_MAX;
    bool failed = false;

    for (size_t i = 0; i < COUNT_OF(steady); i++) {
        struct column_reader *column = &columns[steady[i]];

        column->run -= decoder->steady_run;
        column_next(column);
        failed |= column->bytes.failed;
        least = MIN(least, column->run);
    }
    decoder->steady_run = decoder->steady_left = least;

    uint64_t kind = columns[SAMPLE_KIND].last;
    uint64_t event = columns[SAMPLE_EVENT].last;
    const struct kperf_event_info *info =
        event < decoder->event_count ? decoder->events[event] : NULL;
    bool has_event = kind < KIND_UNKNOWN && !sample_kind_is_switch((enum kperf_sample_kind)kind);

    *sample = (struct kperf_sample){
        .kind = (enum kperf_sample_kind)MIN(kind, KIND_UNKNOWN),
        .generation = sample->generation,
        .event_index = (uint32_t)event,
        .event = has_event ? info : NULL,
        .count = columns[SAMPLE_COUNT].last,
        .cut = columns[SAMPLE_TRUNCATED].last,
        .fields = decoder->field_pointers,
        .field_count = columns[SAMPLE_FIELD_COUNT].last,
        .branch_count = columns[SAMPLE_BRANCH_COUNT].last,
    };
    decoder->has_details =
        sample->field_count || sample->branch_count || columns[SAMPLE_HAS_SPE].last;
    failed |= has_event && !info;
    return failed || sample->field_count > (info ? info->field_count : 0) ? -EBADMSG : 0;
}

static inline bool read_changing_columns(struct batch_decoder *decoder,
                                         struct kperf_sample *sample) {
    static const struct decoded_task no_task = {.comm = ""};
    struct column_reader *columns = decoder->tables[TABLE_SAMPLES].columns;
    const struct decoded_task *task =
        lookup(decoder, TABLE_TASKS, column_next(&columns[SAMPLE_TASK])) ?: &no_task;

    sample->time = column_next(&columns[SAMPLE_TIME]);
    sample->pid = task->pid;
    sample->tid = task->tid;
    sample->cpu = (int32_t)column_next(&columns[SAMPLE_CPU]);
    sample->comm = task->comm;
    sample->cgroup = task->cgroup;
    sample->period = column_next(&columns[SAMPLE_PERIOD]);
    sample->stack = lookup(decoder, TABLE_STACKS, column_next(&columns[SAMPLE_STACK]));
    return !(decoder->malformed || columns[SAMPLE_TASK].bytes.failed ||
             columns[SAMPLE_TIME].bytes.failed || columns[SAMPLE_CPU].bytes.failed ||
             columns[SAMPLE_PERIOD].bytes.failed || columns[SAMPLE_STACK].bytes.failed);
}

static int read_details(struct batch_decoder *decoder, struct kperf_sample *sample) {
    int r = sample->field_count ? read_fields(decoder, sample) : 0;

    if (r < 0)
        return r;
    r = sample->branch_count ? read_branches(decoder, sample) : 0;
    if (r < 0)
        return r;
    return decoder->tables[TABLE_SAMPLES].columns[SAMPLE_HAS_SPE].last ? read_spe(decoder, sample)
                                                                       : 0;
}

/* 1; or 0 for a kind of sample that a later release has added. */
static inline int read_sample(struct batch_decoder *decoder, struct kperf_sample *sample) {
    if (decoder->steady_left)
        decoder->steady_left--;
    else if (read_steady_columns(decoder, sample) < 0)
        return -EBADMSG;
    if (!read_changing_columns(decoder, sample))
        return -EBADMSG;

    int r = decoder->has_details ? read_details(decoder, sample) : 0;

    return r < 0 ? r : sample->kind != KIND_UNKNOWN;
}

int batch_decoder_next(struct batch_decoder *decoder, const struct kperf_sample **sample) {
    int r = 0;

    while (r == 0 && take_rows(decoder, TABLE_SAMPLES, 1)) {
        if (decoder->scratch.newest)
            arena_deinit(&decoder->scratch);
        r = read_sample(decoder, &decoder->sample);
    }
    if (r < 0)
        decoder->tables[TABLE_SAMPLES].rows = 0;
    if (r > 0)
        *sample = &decoder->sample;
    return r;
}

size_t batch_decoder_footprint(const struct batch_decoder *decoder) {
    size_t bytes = decoder->arena.bytes;

    for (size_t i = 0; i < COUNT_OF(decoder->entries); i++)
        bytes += decoder->entries[i].capacity * sizeof(void *);
    return bytes;
}

bool batch_decoder_done(const struct batch_decoder *decoder) {
    return decoder->tables[TABLE_SAMPLES].rows == 0;
}
