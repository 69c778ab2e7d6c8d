/* The names, JSON types and descriptions of a batch's columns, in the order of batch_layouts. */
#include "proto/interface.h"

#define COLUMN(wire, kind, ...) \
    { .name = (wire), .type = FIELD_##kind, .flags = FIELD_LIST, __VA_ARGS__ }
#define COLUMNS(table) .fields = (table), .count = COUNT_OF(table)

static const struct schema_field string_columns[] = {COLUMN("text", STRING)};

static const struct schema_field frame_columns[] = {
    COLUMN("kind", ENUM, .names = &frame_kind_names),
    COLUMN("named", BOOL, .doc = "The name is a function's."),
    COLUMN("name", UINT32, .doc = "This and the next four are string ids; 0 is none."),
    COLUMN("symbol", UINT32),
    COLUMN("module", UINT32),
    COLUMN("buildId", UINT32),
    COLUMN("file", UINT32),
    COLUMN("line", UINT32),
    COLUMN("offset", HEX, .doc = "In the file."),
    COLUMN("address", HEX, .doc = "At run time."),
    COLUMN("fileAddress", HEX, .doc = "As linked."),
    COLUMN("symbolStart", HEX),
    COLUMN("symbolSize", UINT64),
    COLUMN("inlinedIn", UINT32, .doc = "A frame id, or 0."),
    COLUMN("firstLine", UINT32, .doc = "Where the function is declared, or 0."),
};

static const struct schema_field stack_columns[] = {
    COLUMN("frame", UINT32, .doc = "The leaf."),
    COLUMN("caller", UINT32, .doc = "A stack id, or 0."),
};

static const struct schema_field task_columns[] = {
    COLUMN("pid", INT32),
    COLUMN("tid", INT32),
    COLUMN("comm", UINT32, .doc = "This and cgroup are string ids."),
    COLUMN("cgroup", UINT32),
};

static const struct schema_field sample_columns[] = {
    [SAMPLE_KIND] = COLUMN("kind", ENUM, .names = &sample_kind_names),
    [SAMPLE_TRUNCATED] =
        COLUMN("cut", BOOL, .doc = "The stack does not reach the outermost frame."),
    [SAMPLE_TIME] = COLUMN("time", UINT64),
    [SAMPLE_TASK] = COLUMN("task", UINT32),
    [SAMPLE_CPU] = COLUMN("cpu", INT32),
    [SAMPLE_EVENT] = COLUMN("event", UINT32, .doc = "An index into the session's events."),
    [SAMPLE_STACK] = COLUMN("stack", UINT32),
    [SAMPLE_COUNT] = COLUMN("count", UINT64, .doc = "1 unless aggregating."),
    [SAMPLE_PERIOD] = COLUMN("period", UINT64),
    [SAMPLE_BRANCH_COUNT] = COLUMN("branchCount", UINT32, .doc = "Takes rows of branches."),
    [SAMPLE_HAS_SPE] = COLUMN("hasSpe", BOOL, .doc = "Takes the next row of spe."),
    [SAMPLE_FIELD_COUNT] = COLUMN("fieldCount", UINT32),
    [SAMPLE_FIELDS] = COLUMN("fields", OBJECT, .doc = "A tracepoint's, by name; null if hidden."),
};

static const struct schema_field branch_columns[] = {
    COLUMN("from", UINT32, .doc = "This and to are frame ids."),
    COLUMN("to", UINT32),
    COLUMN("fromAddress", HEX),
    COLUMN("toAddress", HEX),
    COLUMN("cycles", UINT32),
    COLUMN("mispredicted", BOOL),
    COLUMN("predicted", BOOL),
};

static const struct schema_field spe_columns[] = {
    COLUMN("operation", ENUM, .names = &operation_names),
    COLUMN("subclass", UINT32),
    COLUMN("events", HEX, .doc = "The architecture's bits."),
    COLUMN("virtualAddress", HEX),
    COLUMN("physicalAddress", HEX),
    COLUMN("targetAddress", HEX),
    COLUMN("totalLatency", UINT32, .doc = "Cycles."),
    COLUMN("issueLatency", UINT32),
    COLUMN("translationLatency", UINT32),
    COLUMN("source", INT64, .doc = "-1 if absent."),
};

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
