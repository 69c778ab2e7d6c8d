#include "proto/columns.h"

#include "lib/base/json.h"

#define COLUMN(wire, member, kind, ...) MEMBER(wire, member, kind, .flags = FIELD_LIST, __VA_ARGS__)
#define BY_HAND(wire, kind, ...) \
    { .name = (wire), .type = FIELD_##kind, .flags = FIELD_LIST, __VA_ARGS__ }
#define COLUMNS(table) .fields = (table), .count = COUNT_OF(table)

static const struct field string_columns[] = {BY_HAND("text", STRING)};

#define SUBJECT struct batch_frame
static const struct field frame_columns[] = {
    COLUMN("kind", kind, ENUM, .names = &frame_kind_names),
    COLUMN("named", named, BOOL, .doc = "The name is a function's."),
    COLUMN("name", name, UINT32, .doc = "This and the next four are string ids; 0 is none."),
    COLUMN("symbol", symbol, UINT32),
    COLUMN("module", module, UINT32),
    COLUMN("buildId", build_id, UINT32),
    COLUMN("file", file, UINT32),
    COLUMN("line", line, UINT32),
    COLUMN("offset", offset, HEX, .doc = "In the file."),
    COLUMN("address", address, HEX, .doc = "At run time."),
    COLUMN("fileAddress", file_address, HEX, .doc = "As linked."),
    COLUMN("symbolStart", symbol_start, HEX),
    COLUMN("symbolSize", symbol_size, UINT64),
    COLUMN("inlinedIn", inlined_in, UINT32, .doc = "A frame id, or 0."),
};
#undef SUBJECT
_Static_assert(COUNT_OF(frame_columns) == COLUMNS_MAX, "frames have the most columns");

#define SUBJECT struct batch_stack
static const struct field stack_columns[] = {
    COLUMN("frame", frame, UINT32, .doc = "The leaf."),
    COLUMN("caller", caller, UINT32, .doc = "A stack id, or 0."),
};
#undef SUBJECT

#define SUBJECT struct batch_task
static const struct field task_columns[] = {
    COLUMN("pid", pid, INT32),
    COLUMN("tid", tid, INT32),
    COLUMN("comm", comm, UINT32, .doc = "This and cgroup are string ids."),
    COLUMN("cgroup", cgroup, UINT32),
};
#undef SUBJECT

static const struct field sample_columns[] = {
    [SAMPLE_KIND] = BY_HAND("kind", ENUM, .names = &sample_kind_names),
    [SAMPLE_CUT] = BY_HAND("cut", BOOL, .doc = "The stack does not reach the outermost frame."),
    [SAMPLE_TIME] = BY_HAND("time", UINT64),
    [SAMPLE_TASK] = BY_HAND("task", UINT32),
    [SAMPLE_CPU] = BY_HAND("cpu", INT32),
    [SAMPLE_EVENT] = BY_HAND("event", UINT32, .doc = "An index into the session's events."),
    [SAMPLE_STACK] = BY_HAND("stack", UINT32),
    [SAMPLE_COUNT] = BY_HAND("count", UINT64, .doc = "1 unless aggregating."),
    [SAMPLE_PERIOD] = BY_HAND("period", UINT64),
    [SAMPLE_BRANCH_COUNT] = BY_HAND("branchCount", UINT32, .doc = "Takes rows of branches."),
    [SAMPLE_HAS_SPE] = BY_HAND("hasSpe", BOOL, .doc = "Takes the next row of spe."),
    [SAMPLE_FIELD_COUNT] = BY_HAND("fieldCount", UINT32),
    [SAMPLE_FIELDS] = BY_HAND("fields", OBJECT, .doc = "A tracepoint's, by name; null if hidden."),
};

#define SUBJECT struct batch_branch
static const struct field branch_columns[] = {
    COLUMN("from", from, UINT32, .doc = "This and to are frame ids."),
    COLUMN("to", to, UINT32),
    COLUMN("fromAddress", from_address, HEX),
    COLUMN("toAddress", to_address, HEX),
    COLUMN("cycles", cycles, UINT32),
    COLUMN("mispredicted", mispredicted, BOOL),
    COLUMN("predicted", predicted, BOOL),
};
#undef SUBJECT

#define SUBJECT struct kperf_spe
static const struct field spe_columns[] = {
    COLUMN("operation", operation, ENUM, .names = &operation_names),
    COLUMN("subclass", subclass, UINT32),
    COLUMN("events", events, HEX, .doc = "The architecture's bits."),
    COLUMN("virtualAddress", virtual_address, HEX),
    COLUMN("physicalAddress", physical_address, HEX),
    COLUMN("targetAddress", target_address, HEX),
    COLUMN("totalLatency", total_latency, UINT32, .doc = "Cycles."),
    COLUMN("issueLatency", issue_latency, UINT32),
    COLUMN("translationLatency", translation_latency, UINT32),
    COLUMN("source", source, INT64, .doc = "-1 if absent."),
};
#undef SUBJECT

const struct schema table_schemas[TABLE_COUNT] = {
    [TABLE_STRINGS] = {"Strings", "Definitions of strings.", COLUMNS(string_columns),
                       .numbered = true},
    [TABLE_FRAMES] = {"Frames", "Definitions of places in code.", COLUMNS(frame_columns),
                      .numbered = true},
    [TABLE_STACKS] = {"Stacks", "Definitions of call stacks.", COLUMNS(stack_columns),
                      .numbered = true},
    [TABLE_TASKS] = {"Tasks", "Definitions of threads.", COLUMNS(task_columns), .numbered = true},
    [TABLE_SAMPLES] = {"Samples", "Samples, by column.", COLUMNS(sample_columns)},
    [TABLE_BRANCHES] = {"Branches", "Each sample's, newest first.", COLUMNS(branch_columns)},
    [TABLE_SPE] = {"SpeRecords", "What Arm SPE tells of a sample.", COLUMNS(spe_columns)},
};

static struct column_reader read_back(const struct table_writer *table, size_t column) {
    const struct buffer *bytes = &table->columns[column].bytes;

    return (struct column_reader){.bytes = cursor_over(bytes->data, bytes->size)};
}

static void write_text(struct buffer *out, struct cursor *in) {
    struct cursor text = cursor_section(in);

    json_bytes(out, NULL, text.at, text.left);
}

static void write_number(struct buffer *out, struct cursor *in, enum kperf_field_type type) {
    uint64_t value = (uint64_t)unzigzag(cursor_varint(in));

    if (type == KPERF_FIELD_POINTER)
        json_hex(out, NULL, value);
    else
        json_integer(out, NULL, value,
                     type == KPERF_FIELD_SIGNED || type == KPERF_FIELD_SIGNED_ARRAY);
}

static void write_value(struct buffer *out, struct cursor *in, enum kperf_field_type type) {
    switch (cursor_varint(in)) {
    case VALUE_NUMBER:
        write_number(out, in, type);
        break;
    case VALUE_TEXT:
        write_text(out, in);
        break;
    case VALUE_ARRAY:
        buffer_byte(out, '[');
        for (uint64_t left = cursor_varint(in); left; left--) {
            write_number(out, in, type);
        }
        buffer_byte(out, ']');
        break;
    default:
        buffer_text(out, "null");
    }
}

static void write_fields(struct buffer *out, const struct table_writer *table,
                         const struct kperf_event_info *const *events) {
    struct column_reader indexes = read_back(table, SAMPLE_EVENT);
    struct column_reader counts = read_back(table, SAMPLE_FIELD_COUNT);
    struct cursor values = read_back(table, SAMPLE_FIELDS).bytes;

    for (size_t row = 0; row < table->rows; row++) {
        uint64_t event = column_next(&indexes);
        uint64_t count = column_next(&counts);

        json_begin(out, NULL, '{');
        for (size_t i = 0; i < count; i++) {
            json_text(out, NULL, events[event]->fields[i]->name);
            buffer_byte(out, ':');
            write_value(out, &values, events[event]->fields[i]->type);
        }
        buffer_byte(out, '}');
    }
}

static void write_column(struct buffer *out, const struct field *field, struct column_reader column,
                         size_t rows) {
    for (size_t row = 0; row < rows; row++) {
        if (field->type == FIELD_STRING)
            write_text(out, &column.bytes);
        else
            field_encode_number(out, field, column_next(&column));
    }
}

void table_write_plain(struct buffer *out, enum batch_table which, const struct table_writer *table,
                       const struct kperf_event_info *const *events) {
    static const char *const keys[TABLE_COUNT] = {"strings", "frames",   "stacks", "tasks",
                                                  "samples", "branches", "spe"};
    const struct schema *schema = &table_schemas[which];

    json_begin(out, keys[which], '{');
    if (schema->numbered) {
        json_integer(out, "first", table->first, false);
    }
    for (size_t i = 0; i < schema->count; i++) {
        json_begin(out, schema->fields[i].name, '[');
        if (schema->fields[i].type == FIELD_OBJECT)
            write_fields(out, table, events);
        else
            write_column(out, &schema->fields[i], read_back(table, i), table->rows);
        buffer_byte(out, ']');
    }
    buffer_byte(out, '}');
}
