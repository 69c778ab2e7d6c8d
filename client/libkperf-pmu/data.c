/* PmuData. Every pointer handed out is registered, so that a foreign one is never followed. */
#include "client/libkperf-pmu/internal.h"

#include <limits.h>
#include <string.h>

struct pmu_dataset {
    ARRAY(struct PmuData) rows;
    ARRAY(struct backing *) backings;
};

/* Both are under the registry's lock. */
static struct table datasets; /* by the address of the first row */
static struct table raws;     /* the set of live SampleRawData */

static void backing_deinit(struct backing *backing) {
    arena_deinit(&backing->arena);
    array_deinit(&backing->raws);
}

void reading_deinit(struct reading *reading) {
    backing_deinit(&reading->backing);
    array_deinit(&reading->rows);
    table_deinit(&reading->topologies);
    table_deinit(&reading->texts);
}

void *reading_alloc(struct reading *reading, size_t count, size_t size) {
    void *memory = arena_alloc(&reading->backing.arena, count, size);

    reading->failed |= !memory;
    return memory;
}

void reading_remember(struct reading *reading, struct table *table, uint64_t key, void *object) {
    reading->failed |= !object || table_put(table, key, (uintptr_t)object) < 0;
}

char *reading_text(struct reading *reading, const char *text) {
    char *copy = table_pointer(table_get(&reading->texts, (uintptr_t)text));

    if (text && !copy) {
        copy = arena_strdup(&reading->backing.arena, text);
        reading_remember(reading, &reading->texts, (uintptr_t)text, copy);
    }
    return copy;
}

static struct CpuTopology *find_topology(struct reading *reading, int32_t cpu) {
    struct CpuTopology *topology = table_pointer(table_get(&reading->topologies, (uint32_t)cpu));
    const struct kperf_host *host = reading->task->host;

    if (topology || !(topology = reading_alloc(reading, 1, sizeof(*topology))))
        return topology;
    *topology = (struct CpuTopology){cpu, -1, -1};
    for (size_t i = 0; i < host->cpu_count; i++)
        if (host->cpus[i]->cpu == cpu)
            *topology = (struct CpuTopology){cpu, host->cpus[i]->numa, host->cpus[i]->socket};
    reading_remember(reading, &reading->topologies, (uint32_t)cpu, topology);
    return topology;
}

struct PmuData *reading_add(struct reading *reading, uint32_t event, int32_t cpu) {
    if (event >= reading->task->events.count || array_reserve(&reading->rows, 1) < 0) {
        reading->failed = true;
        return NULL;
    }

    struct PmuData *row = &reading->rows.items[reading->rows.count++];
    *row = (struct PmuData){
        .evt = reading_text(reading, reading->task->events.items[event].name),
        .groupId = reading->task->events.items[event].group,
        .cpu = cpu,
        .cpuTopo = find_topology(reading, cpu),
        .countPercent = -1,
    };
    return row;
}

static void backing_unref(struct backing *backing) {
    if (--backing->references)
        return;
    ARRAY_FOREACH (raw, &backing->raws)
        table_remove(&raws, (uintptr_t)*raw, 0);
    backing_deinit(backing);
    free(backing);
}

static void dataset_free(struct pmu_dataset *dataset) {
    table_remove(&datasets, (uintptr_t)dataset->rows.items, 0);
    ARRAY_FOREACH (backing, &dataset->backings)
        backing_unref(*backing);
    array_deinit(&dataset->backings);
    array_deinit(&dataset->rows);
    free(dataset);
}

DEFINE_CLEANUP(struct pmu_dataset, dataset_free)

int reading_publish(struct reading *reading, struct PmuData **data) {
    if (reading->failed || reading->rows.count == 0)
        return reading->failed ? fail_memory() : 0;

    LOCK_SCOPE(registry_lock());
    CLEANUP(dataset_freep) struct pmu_dataset *dataset = calloc(1, sizeof(*dataset));
    struct backing *backing = malloc(sizeof(*backing));

    if (!dataset || !backing || array_push(&dataset->backings, backing) < 0) {
        free(backing);
        return fail_memory();
    }
    *backing = reading->backing;
    backing->references = 1;
    reading->backing = (struct backing){0};
    dataset->rows.count = reading->rows.count;
    dataset->rows.capacity = reading->rows.capacity;
    dataset->rows.items = TAKE_PTR(reading->rows.items);

    ARRAY_FOREACH (raw, &backing->raws)
        if (table_put(&raws, (uintptr_t)*raw, 1) < 0)
            return fail_memory();
    if (table_put(&datasets, (uintptr_t)dataset->rows.items, (uintptr_t)dataset) < 0)
        return fail_memory();
    *data = dataset->rows.items;
    return (int)TAKE_PTR(dataset)->rows.count;
}

static int find_dataset(const struct PmuData *data, struct pmu_dataset **dataset) {
    *dataset = table_pointer(table_get(&datasets, (uintptr_t)data));
    if (data && !*dataset)
        return fail(LIBPERF_ERR_INVALID_PMU_DATA,
                    "This PmuData is not from PmuRead or PmuAppendData, or has been freed.");
    return 0;
}

/* Moves the rows only once the new place is registered, so a failure changes nothing. */
static int make_room(struct pmu_dataset *dataset, size_t more) {
    size_t count = dataset->rows.count;
    size_t capacity = MAX(count + more, count * 2);

    if (count + more <= dataset->rows.capacity)
        return 0;

    CLEANUP(freep) struct PmuData *rows = reallocarray(NULL, capacity, sizeof(*rows));
    if (!rows || table_put(&datasets, (uintptr_t)rows, (uintptr_t)dataset) < 0)
        return -ENOMEM;
    if (count)
        memcpy(rows, dataset->rows.items, count * sizeof(*rows));
    table_remove(&datasets, (uintptr_t)dataset->rows.items, 0);
    free(dataset->rows.items);
    dataset->rows.items = TAKE_PTR(rows);
    dataset->rows.capacity = capacity;
    return 0;
}

/* The two may be the same. */
static int append(struct pmu_dataset *to, const struct pmu_dataset *from) {
    size_t rows = from->rows.count;
    size_t backings = from->backings.count;

    if (to->rows.count + rows > INT_MAX || array_reserve(&to->backings, backings) < 0 ||
        make_room(to, rows) < 0)
        return fail_memory();
    memcpy(to->rows.items + to->rows.count, from->rows.items, rows * sizeof(struct PmuData));
    to->rows.count += rows;
    for (size_t i = 0; i < backings; i++) {
        from->backings.items[i]->references++;
        to->backings.items[to->backings.count++] = from->backings.items[i];
    }
    return 0;
}

int PmuAppendData(struct PmuData *fromData, struct PmuData **toData) {
    LOCK_SCOPE(registry_lock());
    CLEANUP(dataset_freep) struct pmu_dataset *made = NULL;
    struct pmu_dataset *from, *to;

    status_clear();
    if (!toData)
        return fail(LIBPERF_ERR_INVALID_PMU_DATA, "PmuAppendData was given nowhere to append to.");
    if (find_dataset(fromData, &from) < 0 || find_dataset(*toData, &to) < 0)
        return -1;
    if (!from)
        return to ? (int)to->rows.count : 0;
    if (!to && !(to = made = calloc(1, sizeof(*made))))
        return fail_memory();
    if (append(to, from) < 0)
        return -1;
    made = NULL;
    *toData = to->rows.items;
    return (int)to->rows.count;
}

void PmuDataFree(struct PmuData *pmuData) {
    LOCK_SCOPE(registry_lock());
    struct pmu_dataset *dataset;

    status_clear();
    if (find_dataset(pmuData, &dataset) == 0 && dataset)
        dataset_free(dataset);
}

static void put_integer(void *out, uint64_t value, size_t size) {
    bool little = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;

    memcpy(out, (const char *)&value + (little ? 0 : sizeof(value) - size), size);
}

static int copy_field(const struct kperf_field *field, void *out, size_t room) {
    const char *name = field->info->name;
    size_t width = MIN(field->info->size, sizeof(uint64_t));
    size_t needed = field->string     ? field->length + 1
                    : field->elements ? field->length * width
                                      : width;

    if (field->hidden)
        return fail(LIBPERF_ERR_NO_PERMISSION,
                    "The field '%s' is a kernel address, which needs the right 'addresses'.", name);
    if (!out || room < needed)
        return fail(KPERF_ERR_FIELD_SIZE, "The field '%s' needs %zu bytes.", name, needed);
    if (field->string)
        memcpy(out, field->string, needed);
    else if (!field->elements)
        put_integer(out, field->number, MIN(room, sizeof(uint64_t)));
    for (size_t i = 0; field->elements && i < field->length; i++)
        put_integer((char *)out + i * width, field->elements[i], width);
    return 0;
}

int PmuGetField(struct SampleRawData *rawData, const char *fieldName, void *value, uint32_t vSize) {
    LOCK_SCOPE(registry_lock());

    status_clear();
    if (!table_get(&raws, (uintptr_t)rawData))
        return fail(LIBPERF_ERR_INVALID_PMU_DATA,
                    "This is not the rawData of a tracepoint's sample, or it has been freed.");
    for (size_t i = 0; fieldName && i < rawData->count; i++)
        if (strcmp(rawData->fields[i].info->name, fieldName) == 0)
            return copy_field(&rawData->fields[i], value, vSize);
    return fail(KPERF_ERR_NO_FIELD, "This tracepoint has no field '%s'.",
                fieldName ? fieldName : "");
}
