/* PmuData. Every pointer handed out is registered, so that a foreign one is never followed. */
#include "client/libkperf-pmu/internal.h"

#include <limits.h>
#include <string.h>

#define FOREIGN_DATA "This PmuData is not from PmuRead or PmuAppendData, or has been freed."

struct pmu_dataset {
    ARRAY(struct PmuData) rows;
    ARRAY(struct row_storage *) storages;
};

/* Both are under the registry's lock. */
static struct table datasets; /* by the address of the first row */
static struct table raws;     /* the set of live SampleRawData */

static void row_storage_deinit(struct row_storage *storage) {
    arena_deinit(&storage->arena);
    array_deinit(&storage->raws);
}

void row_builder_deinit(struct row_builder *builder) {
    row_storage_deinit(&builder->storage);
    array_deinit(&builder->rows);
    array_deinit(&builder->calls);
    table_deinit(&builder->topologies);
    table_deinit(&builder->texts);
}

void *row_builder_alloc(struct row_builder *builder, size_t count, size_t size) {
    void *memory = arena_alloc(&builder->storage.arena, count, size);

    builder->failed |= !memory;
    return memory;
}

void row_builder_cache(struct row_builder *builder, struct table *table, uint64_t key,
                       void *object) {
    builder->failed |= !object || table_put(table, key, (uintptr_t)object) < 0;
}

char *row_builder_text(struct row_builder *builder, const char *text) {
    char *copy = table_pointer(table_get(&builder->texts, (uintptr_t)text));

    if (text && !copy) {
        copy = arena_strdup(&builder->storage.arena, text);
        row_builder_cache(builder, &builder->texts, (uintptr_t)text, copy);
    }
    return copy;
}

static struct CpuTopology *find_topology(struct row_builder *builder, int32_t cpu) {
    struct CpuTopology *topology = table_pointer(table_get(&builder->topologies, (uint32_t)cpu));
    const struct kperf_host *host = builder->task->host;

    if (topology || !(topology = row_builder_alloc(builder, 1, sizeof(*topology))))
        return topology;
    *topology = (struct CpuTopology){cpu, -1, -1};
    for (size_t i = 0; i < host->cpu_count; i++)
        if (host->cpus[i]->cpu == cpu)
            *topology = (struct CpuTopology){cpu, host->cpus[i]->numa, host->cpus[i]->socket};
    row_builder_cache(builder, &builder->topologies, (uint32_t)cpu, topology);
    return topology;
}

struct PmuData *row_builder_add(struct row_builder *builder, uint32_t event, int32_t cpu) {
    if (event >= builder->task->events.count || array_reserve(&builder->rows, 1) < 0) {
        builder->failed = true;
        return NULL;
    }

    struct PmuData *row = &builder->rows.items[builder->rows.count++];
    *row = (struct PmuData){
        .evt = row_builder_text(builder, builder->task->events.items[event].name),
        .groupId = builder->task->events.items[event].group,
        .cpu = cpu,
        .cpuTopo = find_topology(builder, cpu),
        .countPercent = -1,
    };
    return row;
}

static void row_storage_unref(struct row_storage *storage) {
    if (--storage->references)
        return;
    ARRAY_FOREACH (raw, &storage->raws)
        table_remove(&raws, (uintptr_t)*raw, 0);
    row_storage_deinit(storage);
    free(storage);
}

static void dataset_free(struct pmu_dataset *dataset) {
    table_remove(&datasets, (uintptr_t)dataset->rows.items, 0);
    ARRAY_FOREACH (storage, &dataset->storages)
        row_storage_unref(*storage);
    array_deinit(&dataset->storages);
    array_deinit(&dataset->rows);
    free(dataset);
}

DEFINE_CLEANUP(struct pmu_dataset, dataset_free)

int row_builder_publish(struct row_builder *builder, struct PmuData **data) {
    if (builder->failed || builder->rows.count == 0)
        return builder->failed ? fail_memory() : 0;

    LOCK_SCOPE(registry_lock());
    CLEANUP(dataset_freep) struct pmu_dataset *dataset = calloc(1, sizeof(*dataset));
    struct row_storage *storage = malloc(sizeof(*storage));

    if (!dataset || !storage || array_push(&dataset->storages, storage) < 0) {
        free(storage);
        return fail_memory();
    }
    *storage = builder->storage;
    storage->references = 1;
    builder->storage = (struct row_storage){0};
    dataset->rows.count = builder->rows.count;
    dataset->rows.capacity = builder->rows.capacity;
    dataset->rows.items = TAKE_PTR(builder->rows.items);

    ARRAY_FOREACH (raw, &storage->raws)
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
        return fail(LIBPERF_ERR_INVALID_PMU_DATA, FOREIGN_DATA);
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
    size_t storages = from->storages.count;

    if (to->rows.count + rows > INT_MAX || array_reserve(&to->storages, storages) < 0 ||
        make_room(to, rows) < 0)
        return fail_memory();
    memcpy(to->rows.items + to->rows.count, from->rows.items, rows * sizeof(struct PmuData));
    to->rows.count += rows;
    for (size_t i = 0; i < storages; i++) {
        from->storages.items[i]->references++;
        to->storages.items[to->storages.count++] = from->storages.items[i];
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

int ResolvePmuDataSymbol(struct PmuData *pmuData) {
    LOCK_SCOPE(registry_lock());

    status_clear();
    if (!table_get(&datasets, (uintptr_t)pmuData))
        fail(LIBPERF_ERR_PMU_DATA_NO_FOUND, FOREIGN_DATA);
    return Perrorno();
}

bool raw_data_is_live(const struct SampleRawData *raw) {
    return table_get(&raws, (uintptr_t)raw);
}
