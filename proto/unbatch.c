#include "proto/unbatch.h"

#include "lib/base/array.h"
#include "lib/base/utf8.h"
#include "proto/bounds.h"
#include "proto/columns.h"

#define SAMPLE_BRANCHES_MAX 4096 /* more than a kernel record can hold */
#define KIND_UNKNOWN (KPERF_SAMPLE_SWITCH_OUT_PREEMPTED + 1)

struct task {
    int32_t pid, tid;
    const char *comm, *cgroup;
};

struct table_reader {
    uint64_t first;
    uint64_t rows; /* not yet read */
    struct column_reader columns[COLUMNS_MAX];
};

struct unbatch {
    const struct kperf_event_info *const *events;
    size_t event_count;
    bool malformed;
    struct table_reader tables[TABLE_COUNT];
    uint64_t steady_run, steady_left; /* see read_steady_columns */

    struct arena arena; /* this generation's definitions */
    ARRAY(const void *) defined[TABLE_SAMPLES];

    struct kperf_sample sample;
    struct kperf_spe spe;
    struct arena scratch; /* the sample's branches, texts and arrays */
    struct kperf_field *fields;
    const struct kperf_field **field_pointers;
};

static void forget_definitions(struct unbatch *unbatch) {
    arena_deinit(&unbatch->arena);
    for (size_t i = 0; i < COUNT_OF(unbatch->defined); i++)
        array_deinit(&unbatch->defined[i]);
}

void unbatch_free(struct unbatch *unbatch) {
    if (!unbatch)
        return;
    forget_definitions(unbatch);
    arena_deinit(&unbatch->scratch);
    free(unbatch->fields);
    free(unbatch->field_pointers);
    free(unbatch);
}

DEFINE_CLEANUP(struct unbatch, unbatch_free)

int unbatch_new(const struct kperf_event_info *const *events, size_t event_count,
                struct unbatch **out) {
    CLEANUP(unbatch_freep) struct unbatch *unbatch = calloc(1, sizeof(*unbatch));
    size_t most = 1;

    if (!unbatch)
        return -ENOMEM;
    for (size_t i = 0; i < event_count; i++)
        most = MAX(most, events[i]->field_count);
    unbatch->events = events;
    unbatch->event_count = event_count;
    unbatch->fields = calloc(most, sizeof(struct kperf_field));
    unbatch->field_pointers = calloc(most, sizeof(struct kperf_field *));
    if (!unbatch->fields || !unbatch->field_pointers)
        return -ENOMEM;
    for (size_t i = 0; i < most; i++)
        unbatch->field_pointers[i] = &unbatch->fields[i];
    *out = TAKE_PTR(unbatch);
    return 0;
}

/* NULL for id 0; also for an id that is not defined, which marks the batch as malformed. */
static inline const void *lookup(struct unbatch *unbatch, enum batch_table which, uint64_t id) {
    if (id - 1 < unbatch->defined[which].count)
        return unbatch->defined[which].items[id - 1];
    if (id)
        unbatch->malformed = true;
    return NULL;
}

static void read_row(struct unbatch *unbatch, enum batch_table which, void *row) {
    const struct schema *schema = &table_schemas[which];
    struct table_reader *table = &unbatch->tables[which];

    for (size_t i = 0; i < schema->count; i++) {
        const struct field *field = &schema->fields[i];

        if (!field_store(field, (char *)row + field->offset, column_next(&table->columns[i])))
            unbatch->malformed = true;
    }
}

static const void *keep(struct unbatch *unbatch, const void *object, size_t size) {
    void *copy = arena_alloc(&unbatch->arena, 1, size);

    return copy ? memcpy(copy, object, size) : NULL;
}

static const void *define_string(struct unbatch *unbatch) {
    struct cursor text = cursor_section(&unbatch->tables[TABLE_STRINGS].columns[0].bytes);

    return utf8_copy(&unbatch->arena, text.at, text.left);
}

static const void *define_frame(struct unbatch *unbatch) {
    struct batch_frame row = {0};

    read_row(unbatch, TABLE_FRAMES, &row);

    struct kperf_frame frame = {
        .id = (uint32_t)unbatch->defined[TABLE_FRAMES].count + 1,
        .kind = row.kind,
        .name = lookup(unbatch, TABLE_STRINGS, row.name) ?: "[unknown]",
        .named = row.named,
        .symbol = lookup(unbatch, TABLE_STRINGS, row.symbol),
        .module = lookup(unbatch, TABLE_STRINGS, row.module) ?: "[unknown]",
        .build_id = lookup(unbatch, TABLE_STRINGS, row.build_id),
        .file = lookup(unbatch, TABLE_STRINGS, row.file),
        .line = row.line,
        .offset = row.offset,
        .address = row.address,
        .file_address = row.file_address,
        .symbol_start = row.symbol_start,
        .symbol_size = row.symbol_size,
        .inlined_in = lookup(unbatch, TABLE_FRAMES, row.inlined_in),
    };
    return keep(unbatch, &frame, sizeof(frame));
}

static const void *define_stack(struct unbatch *unbatch) {
    struct batch_stack row = {0};

    read_row(unbatch, TABLE_STACKS, &row);

    struct kperf_stack stack = {
        .id = (uint32_t)unbatch->defined[TABLE_STACKS].count + 1,
        .frame = lookup(unbatch, TABLE_FRAMES, row.frame),
        .caller = lookup(unbatch, TABLE_STACKS, row.caller),
    };
    stack.depth = stack.caller ? stack.caller->depth + 1 : 1;
    unbatch->malformed |= !stack.frame;
    return keep(unbatch, &stack, sizeof(stack));
}

static const void *define_task(struct unbatch *unbatch) {
    struct batch_task row = {0};

    read_row(unbatch, TABLE_TASKS, &row);

    struct task task = {row.pid, row.tid, lookup(unbatch, TABLE_STRINGS, row.comm) ?: "",
                        lookup(unbatch, TABLE_STRINGS, row.cgroup)};
    return keep(unbatch, &task, sizeof(task));
}

static int check_columns(struct unbatch *unbatch, enum batch_table which) {
    for (size_t i = 0; i < table_schemas[which].count; i++)
        unbatch->malformed |= unbatch->tables[which].columns[i].bytes.failed;
    return unbatch->malformed ? -EBADMSG : 0;
}

static int read_definitions(struct unbatch *unbatch, enum batch_table which) {
    static const void *(*const define[])(struct unbatch *) = {
        [TABLE_STRINGS] = define_string,
        [TABLE_FRAMES] = define_frame,
        [TABLE_STACKS] = define_stack,
        [TABLE_TASKS] = define_task,
    };
    const struct table_reader *table = &unbatch->tables[which];

    if (table->rows && (table->first == 0 || table->first > unbatch->defined[which].count + 1))
        return -EBADMSG;
    for (uint64_t id = table->first; id < table->first + table->rows; id++) {
        const void *definition = define[which](unbatch);

        if (!definition)
            return -ENOMEM;
        if (check_columns(unbatch, which) < 0)
            return -EBADMSG;
        /* An id keeps its meaning for a generation, so one that comes again is already right. */
        if (id > unbatch->defined[which].count &&
            array_push(&unbatch->defined[which], definition) < 0)
            return -ENOMEM;
    }
    return 0;
}

/* Tables and columns that a later release has added are skipped. */
static int find_tables(struct unbatch *unbatch, struct cursor in) {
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
        if (in.failed || table.rows > PROTO_BATCH_ROWS)
            return -EBADMSG;
        if (which < TABLE_COUNT)
            unbatch->tables[which] = table;
    }
    return 0;
}

int unbatch_load(struct unbatch *unbatch, uint32_t generation, struct cursor payload) {
    if (generation != unbatch->sample.generation)
        forget_definitions(unbatch);
    unbatch->sample.generation = generation;
    unbatch->malformed = false;
    unbatch->steady_run = unbatch->steady_left = 0;
    memset(unbatch->tables, 0, sizeof(unbatch->tables));

    int r = find_tables(unbatch, payload);
    for (enum batch_table which = 0; r == 0 && which < TABLE_SAMPLES; which++)
        r = read_definitions(unbatch, which);
    if (r < 0)
        unbatch->tables[TABLE_SAMPLES].rows = 0;
    return r;
}

static int read_array(struct unbatch *unbatch, struct cursor *in, struct kperf_field *field) {
    field->length = cursor_varint(in);
    if (field->length > in->left)
        return -EBADMSG;

    uint64_t *elements = arena_alloc(&unbatch->scratch, field->length, sizeof(uint64_t));
    if (!elements)
        return -ENOMEM;
    for (size_t i = 0; i < field->length; i++)
        elements[i] = (uint64_t)unzigzag(cursor_varint(in));
    field->elements = elements;
    return 0;
}

static inline int read_value(struct unbatch *unbatch, struct cursor *in,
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
        field->string = utf8_copy(&unbatch->scratch, text.at, text.left);
        field->length = field->string ? strlen(field->string) : 0;
        return !field->string ? -ENOMEM : field->info->type == KPERF_FIELD_STRING ? 0 : -EBADMSG;
    case VALUE_ARRAY:
        return field->info->type == KPERF_FIELD_STRING ? -EBADMSG : read_array(unbatch, in, field);
    default:
        return -EBADMSG;
    }
}

static int read_fields(struct unbatch *unbatch, const struct kperf_sample *sample) {
    struct cursor *in = &unbatch->tables[TABLE_SAMPLES].columns[SAMPLE_FIELDS].bytes;
    const struct kperf_event_info *event = unbatch->events[sample->event_index];
    int r = 0;

    for (size_t i = 0; r == 0 && i < sample->field_count; i++) {
        unbatch->fields[i] = (struct kperf_field){.info = event->fields[i]};
        r = read_value(unbatch, in, &unbatch->fields[i]);
    }
    return in->failed ? -EBADMSG : r;
}

static bool take_rows(struct unbatch *unbatch, enum batch_table which, uint64_t count) {
    if (count > unbatch->tables[which].rows)
        return false;
    unbatch->tables[which].rows -= count;
    return true;
}

static int read_branches(struct unbatch *unbatch, struct kperf_sample *sample) {
    size_t count = sample->branch_count;

    if (count > SAMPLE_BRANCHES_MAX || !take_rows(unbatch, TABLE_BRANCHES, count))
        return -EBADMSG;

    struct kperf_branch *branches = arena_alloc(&unbatch->scratch, count, sizeof(*branches));
    const struct kperf_branch **pointers = arena_alloc(&unbatch->scratch, count, sizeof(void *));
    if (!branches || !pointers)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        struct batch_branch row = {0};

        read_row(unbatch, TABLE_BRANCHES, &row);
        branches[i] = (struct kperf_branch){
            .from = lookup(unbatch, TABLE_FRAMES, row.from),
            .to = lookup(unbatch, TABLE_FRAMES, row.to),
            .from_address = row.from_address,
            .to_address = row.to_address,
            .cycles = row.cycles,
            .mispredicted = row.mispredicted,
            .predicted = row.predicted,
        };
        pointers[i] = &branches[i];
    }
    sample->branches = pointers;
    return check_columns(unbatch, TABLE_BRANCHES);
}

static int read_spe(struct unbatch *unbatch, struct kperf_sample *sample) {
    if (!take_rows(unbatch, TABLE_SPE, 1))
        return -EBADMSG;
    read_row(unbatch, TABLE_SPE, &unbatch->spe);
    sample->spe = &unbatch->spe;
    return check_columns(unbatch, TABLE_SPE);
}

/*
 * Most columns keep their value from one sample to the next. This reads those, and notes for how
 * many more samples they all stay as they are.
 */
static int read_steady_columns(struct unbatch *unbatch, struct kperf_sample *sample) {
    static const uint8_t steady[] = {
        SAMPLE_KIND,         SAMPLE_CUT,     SAMPLE_EVENT,       SAMPLE_COUNT,
        SAMPLE_BRANCH_COUNT, SAMPLE_HAS_SPE, SAMPLE_FIELD_COUNT,
    };
    struct column_reader *columns = unbatch->tables[TABLE_SAMPLES].columns;
    uint64_t least = UINT64_MAX;
    bool failed = false;

    for (size_t i = 0; i < COUNT_OF(steady); i++) {
        struct column_reader *column = &columns[steady[i]];

        column->run -= unbatch->steady_run;
        column_next(column);
        failed |= column->bytes.failed;
        least = MIN(least, column->run);
    }
    unbatch->steady_run = unbatch->steady_left = least;

    uint64_t kind = columns[SAMPLE_KIND].last;
    uint64_t event = columns[SAMPLE_EVENT].last;
    const struct kperf_event_info *info =
        event < unbatch->event_count ? unbatch->events[event] : NULL;

    *sample = (struct kperf_sample){
        .kind = (enum kperf_sample_kind)MIN(kind, KIND_UNKNOWN),
        .generation = sample->generation,
        .event_index = (uint32_t)event,
        .event = kind < KPERF_SAMPLE_SWITCH_IN ? info : NULL,
        .count = columns[SAMPLE_COUNT].last,
        .cut = columns[SAMPLE_CUT].last,
        .fields = unbatch->field_pointers,
        .field_count = columns[SAMPLE_FIELD_COUNT].last,
        .branch_count = columns[SAMPLE_BRANCH_COUNT].last,
    };
    failed |= kind < KPERF_SAMPLE_SWITCH_IN && !info;
    return failed || sample->field_count > (info ? info->field_count : 0) ? -EBADMSG : 0;
}

static inline bool read_changing_columns(struct unbatch *unbatch, struct kperf_sample *sample) {
    static const struct task nobody = {.comm = ""};
    struct column_reader *columns = unbatch->tables[TABLE_SAMPLES].columns;
    const struct task *task =
        lookup(unbatch, TABLE_TASKS, column_next(&columns[SAMPLE_TASK])) ?: &nobody;

    sample->time = column_next(&columns[SAMPLE_TIME]);
    sample->pid = task->pid;
    sample->tid = task->tid;
    sample->cpu = (int32_t)column_next(&columns[SAMPLE_CPU]);
    sample->comm = task->comm;
    sample->cgroup = task->cgroup;
    sample->period = column_next(&columns[SAMPLE_PERIOD]);
    sample->stack = lookup(unbatch, TABLE_STACKS, column_next(&columns[SAMPLE_STACK]));
    return !(unbatch->malformed || columns[SAMPLE_TASK].bytes.failed ||
             columns[SAMPLE_TIME].bytes.failed || columns[SAMPLE_CPU].bytes.failed ||
             columns[SAMPLE_PERIOD].bytes.failed || columns[SAMPLE_STACK].bytes.failed);
}

/* 1; or 0 for a kind of sample that a later release has added. */
static inline int read_sample(struct unbatch *unbatch, struct kperf_sample *sample) {
    struct column_reader *columns = unbatch->tables[TABLE_SAMPLES].columns;
    int r = 0;

    if (unbatch->steady_left)
        unbatch->steady_left--;
    else
        r = read_steady_columns(unbatch, sample);
    if (!read_changing_columns(unbatch, sample))
        return -EBADMSG;
    if (r == 0 && sample->field_count)
        r = read_fields(unbatch, sample);
    if (r == 0 && sample->branch_count)
        r = read_branches(unbatch, sample);
    if (r == 0 && columns[SAMPLE_HAS_SPE].last)
        r = read_spe(unbatch, sample);
    return r < 0 ? r : sample->kind != KIND_UNKNOWN;
}

int unbatch_next(struct unbatch *unbatch, const struct kperf_sample **sample) {
    int r = 0;

    while (r == 0 && take_rows(unbatch, TABLE_SAMPLES, 1)) {
        if (unbatch->scratch.newest)
            arena_deinit(&unbatch->scratch);
        r = read_sample(unbatch, &unbatch->sample);
    }
    if (r < 0)
        unbatch->tables[TABLE_SAMPLES].rows = 0;
    if (r > 0)
        *sample = &unbatch->sample;
    return r;
}

bool unbatch_done(const struct unbatch *unbatch) {
    return unbatch->tables[TABLE_SAMPLES].rows == 0;
}
