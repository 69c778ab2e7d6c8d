#include "tests/unit/wire_examples.h"

#include "tests/unit/suite.h"

#include <stdio.h>

#define FIELD(name, type, size) \
    (&(const struct kperf_field_info){name, KPERF_FIELD_##type, size, NULL})

static const struct kperf_field_info *const fields[] = {
    FIELD("fd", SIGNED, 4),   FIELD("count", UNSIGNED, 8),      FIELD("buf", POINTER, 8),
    FIELD("path", STRING, 1), FIELD("deltas", SIGNED_ARRAY, 8), FIELD("bytes", UNSIGNED_ARRAY, 1),
};

const struct kperf_event_info *const example_events[EXAMPLE_EVENTS] = {
    &(const struct kperf_event_info){.name = "cycles"},
    &(const struct kperf_event_info){
        .name = "a:b", .fields = fields, .field_count = COUNT_OF(fields)},
};

/* Of any magnitude, and often one of the edges. */
static uint64_t any_number(uint64_t *seed) {
    static const uint64_t edges[] = {0,         1,          INT32_MAX, UINT32_MAX,
                                     INT64_MAX, 1ULL << 63, UINT64_MAX};
    uint64_t choice = test_random(seed);

    return choice & 1 ? edges[(choice >> 1) % COUNT_OF(edges)]
                      : test_random(seed) >> (choice >> 1) % 64;
}

static void fill_value(const struct schema_field *field, void *at, bool request,
                       struct arena *arena, uint64_t *seed) {
    static const char *const texts[] = {"", "a", "\"\\\n\x01\x7f", "naïve 性能 🔥", "{[':\\u0000"};
    uint64_t number = any_number(seed);

    if (field->type == FIELD_STRING && number % 7 == 0)
        *(const char **)at = arena_printf(arena, "%0200d", 1);
    else if (field->type == FIELD_STRING)
        *(const char **)at = texts[number % COUNT_OF(texts)];
    else if (field->type == FIELD_OBJECT)
        *(void **)at = example_struct(field->schema, request, arena, seed);
    else if (field->type == FIELD_DOUBLE)
        *(double *)at = (double)number / 3e9;
    else if (field->names)
        field_store(field, at, number % field->names->count);
    else
        field_store(field, at, request && field->type == FIELD_UINT64 ? number >> 1 : number);
}

void *example_struct(const struct schema *schema, bool request, struct arena *arena,
                     uint64_t *seed) {
    char *object = arena_alloc(arena, 1, schema->size);

    schema_set_defaults(schema, object);
    for (const struct schema_field *field = schema->fields; field < schema->fields + schema->count;
         field++) {
        if (field->flags & FIELD_FOREIGN || (field->is_null && field->is_null(object)) ||
            (field->flags & FIELD_OPTIONAL && test_random(seed) % 3 == 0))
            continue;
        if (!(field->flags & FIELD_LIST))
            fill_value(field, object + field->offset, request, arena, seed);
        else
            for (uint64_t left = test_random(seed) % 8 ? test_random(seed) % 3 : 10; left; left--)
                fill_value(field, field_append(field, object, arena), request, arena, seed);
    }
    return object;
}

void example_define(struct batch_encoder *batch) {
    for (uint32_t id = 1; id <= EXAMPLE_DEFINITIONS; id++) {
        char name[32];

        batch_add_string(batch, id, name, (size_t)snprintf(name, sizeof(name), "name-%u", id));
        batch_add_frame(batch, id,
                        &(struct frame){
                            .kind = id % 4,
                            .named = true,
                            .name = id,
                            .module = 1,
                            .line = id,
                            .address = -(uint64_t)id,
                            .inlined_in = id % 5 ? 0 : id - 1,
                        });
        batch_add_stack(batch, id, &(struct stack_node){id, id / 2});
        batch_add_task(batch, id, &(struct sample_task){.pid = 7, .tid = (int32_t)id, .comm = id});
    }
}

static uint32_t any_id(uint64_t *seed) {
    return (uint32_t)(test_random(seed) % EXAMPLE_DEFINITIONS) + 1;
}

struct example_sample example_sample(uint64_t *seed) {
    struct example_sample example = {0};
    struct sample *sample = &example.sample;

    sample->kind = test_random(seed) % 2 ? KPERF_SAMPLE_EVENT : test_random(seed) % 6;
    sample->truncated = test_random(seed) % 8 == 0;
    sample->time = any_number(seed);
    sample->task = any_id(seed);
    sample->cpu = (int32_t)(test_random(seed) % 3) - 1;
    sample->event = sample->kind == KPERF_SAMPLE_EVENT && test_random(seed) % 2;
    sample->stack = any_id(seed) - 1;
    sample->count = 1;
    sample->period = any_number(seed);
    for (size_t i = 0; i < COUNT_OF(example.numbers); i++)
        example.numbers[i] = any_number(seed);
    example.hidden = test_random(seed) % 2;
    example.branch_count = test_random(seed) % 4 ? 0 : test_random(seed) % 4;
    for (size_t i = 0; i < example.branch_count; i++)
        example.branches[i] = (struct branch){
            .from = any_id(seed), .to_address = example.numbers[i], .mispredicted = i & 1};
    example.has_spe = test_random(seed) % 4 == 0;
    example.spe = (struct kperf_spe){
        .operation = KPERF_SPE_LOAD, .virtual_address = example.numbers[0], .source = -1};
    return example;
}

void example_add(struct batch_encoder *batch, const struct example_sample *example) {
    batch_add_sample(batch, &example->sample);
    if (example->sample.event == 1) {
        batch_add_number(batch, example->numbers[0]);
        batch_add_number(batch, example->numbers[1]);
        if (example->hidden)
            batch_add_hidden(batch);
        else
            batch_add_number(batch, example->numbers[2]);
        batch_add_text(batch, "a\xff\"", 3);
        batch_add_array(batch, example->numbers, COUNT_OF(example->numbers));
        batch_add_array(batch, NULL, 0);
    }
    for (size_t i = 0; i < example->branch_count; i++)
        batch_add_branch(batch, &example->branches[i]);
    if (example->has_spe)
        batch_add_spe(batch, &example->spe);
}
