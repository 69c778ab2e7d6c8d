#include "lib/stat/count_table.h"

#include <string.h>

#define KEY_PARTS 7

struct count_row_search {
    const struct count_table *table;
    const int32_t *key;
};

static void row_key(const struct count_row *row, int32_t key[KEY_PARTS]) {
    const int32_t parts[KEY_PARTS] = {row->cgroup, row->socket, row->numa, row->core,
                                      row->cpu,    row->pid,    row->tid};

    memcpy(key, parts, sizeof(parts));
}

static bool search_matches(uint64_t number, const void *context) {
    const struct count_row_search *search = context;
    int32_t key[KEY_PARTS];

    row_key(&search->table->rows.items[number - 1], key);
    return memcmp(key, search->key, sizeof(key)) == 0;
}

static struct count_row row_for(const struct count_table *table, const struct aggr_id *id) {
    struct count_row row = {-1, -1, -1, -1, -1, -1, -1, NULL, NULL};

    switch (table->mode) {
    case AGGR_GLOBAL:
        break;
    case AGGR_CPU:
        row.cpu = id->cpu;
        break;
    case AGGR_CORE:
        row.core = topology_place(table->topology, id->cpu).core;
        row.socket = topology_place(table->topology, id->cpu).socket;
        break;
    case AGGR_NODE:
        row.numa = topology_place(table->topology, id->cpu).numa;
        break;
    case AGGR_SOCKET:
        row.socket = topology_place(table->topology, id->cpu).socket;
        break;
    case AGGR_THREAD:
        row.tid = MAX(id->tid, 0);
        row.pid = MAX(id->pid, 0);
        break;
    case AGGR_PROCESS:
        row.pid = MAX(id->pid, 0);
        break;
    case AGGR_CGROUP:
        row.cgroup = id->cgroup;
        break;
    }
    return row;
}

void count_table_deinit(struct count_table *table) {
    array_deinit(&table->rows);
    table_deinit(&table->index);
    arena_deinit(&table->arena);
}

/* A thread goes by its latest name, and a process by that of its main thread. */
static int row_name(struct count_table *table, struct count_row *row, const struct aggr_id *id) {
    bool names_row = table->mode == AGGR_THREAD || id->tid == id->pid;

    if (row->pid < 0 || !id->comm ||
        (row->comm && (!names_row || strcmp(row->comm, id->comm) == 0)))
        return 0;
    row->comm = arena_strdup(&table->arena, id->comm);
    return row->comm ? 0 : -ENOMEM;
}

int count_table_find(struct count_table *table, const struct aggr_id *id,
                     struct scaled_count **counts) {
    struct count_row row = row_for(table, id);
    int32_t key[KEY_PARTS];

    row_key(&row, key);

    uint64_t hash = hash_bytes(0, key, sizeof(key));
    uint64_t number = table->mode == AGGR_GLOBAL
                          ? table->rows.count
                          : table_find(&table->index, hash, search_matches,
                                       &(struct count_row_search){table, key});

    if (!number) {
        if ((table->rows.count + 1) * table->event_count > COUNT_TABLE_MAX)
            return -E2BIG;
        row.counts = arena_alloc(&table->arena, table->event_count, sizeof(*row.counts));
        if (!row.counts || array_push(&table->rows, row) < 0)
            return -ENOMEM;
        number = table->rows.count;
        if (table->mode != AGGR_GLOBAL && table_add(&table->index, hash, number) < 0)
            return -ENOMEM;
    }
    *counts = table->rows.items[number - 1].counts;
    return row_name(table, &table->rows.items[number - 1], id);
}

static int compare_rows(const void *a, const void *b) {
    int32_t left[KEY_PARTS];
    int32_t right[KEY_PARTS];

    row_key(a, left);
    row_key(b, right);
    for (size_t i = 0; i < KEY_PARTS; i++)
        if (left[i] != right[i])
            return left[i] < right[i] ? -1 : 1;
    return 0;
}

void count_table_sort(struct count_table *table) {
    array_sort(&table->rows, compare_rows);
}
