#include "lib/stat/count_table.h"

static struct count_row row_for(const struct count_table *table, const struct aggr_id *id) {
    struct count_row row = {.key = {-1, -1, -1, -1, -1, -1, -1}};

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
        row.reuse = id->tid_reuse;
        row.pid = MAX(id->pid, 0);
        break;
    case AGGR_PROCESS:
        row.pid = MAX(id->pid, 0);
        row.reuse = id->pid_reuse;
        break;
    case AGGR_CGROUP:
        row.cgroup = id->cgroup;
        break;
    }
    return row;
}

void count_table_deinit(struct count_table *table) {
    array_deinit(&table->rows);
    intern_deinit(&table->keys);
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
    uint32_t number =
        table->mode == AGGR_GLOBAL ? 1 : intern_add(&table->keys, row.key, sizeof(row.key));

    if (!number)
        return -ENOMEM;
    if (number > table->rows.count) {
        if ((table->rows.count + 1) * table->event_count > COUNT_TABLE_MAX)
            return -E2BIG;
        row.counts = arena_alloc(&table->arena, table->event_count, sizeof(*row.counts));
        /* A key that got no row leaves the later ones out of step. */
        if (number > table->rows.count + 1 || !row.counts || array_push(&table->rows, row) < 0)
            return -ENOMEM;
    }
    *counts = table->rows.items[number - 1].counts;
    return row_name(table, &table->rows.items[number - 1], id);
}

static int compare_rows(const void *a, const void *b) {
    const int32_t *left = ((const struct count_row *)a)->key;
    const int32_t *right = ((const struct count_row *)b)->key;

    for (size_t i = 0; i < COUNT_OF((struct count_row){0}.key); i++)
        if (left[i] != right[i])
            return left[i] < right[i] ? -1 : 1;
    return 0;
}

void count_table_sort(struct count_table *table) {
    array_sort(&table->rows, compare_rows);
}
