#include "lib/stat/count_table.h"

#include <string.h>

#define KEY_PARTS 7

struct search {
    const struct count_table *rows;
    const int32_t *key;
};

static void row_key(const struct count_row *row, int32_t key[KEY_PARTS]) {
    const int32_t parts[KEY_PARTS] = {row->cgroup, row->socket, row->numa, row->core,
                                      row->cpu,    row->pid,    row->tid};

    memcpy(key, parts, sizeof(parts));
}

static bool search_matches(uint64_t number, const void *context) {
    const struct search *search = context;
    int32_t key[KEY_PARTS];

    row_key(&search->rows->list.items[number - 1], key);
    return memcmp(key, search->key, sizeof(key)) == 0;
}

static struct count_row row_for(const struct count_table *rows, const struct aggr_id *origin) {
    struct count_row row = {-1, -1, -1, -1, -1, -1, -1, NULL, NULL};

    switch (rows->split) {
    case AGGR_GLOBAL:
        break;
    case AGGR_CPU:
        row.cpu = origin->cpu;
        break;
    case AGGR_CORE:
        row.core = topology_place(rows->topology, origin->cpu).core;
        row.socket = topology_place(rows->topology, origin->cpu).socket;
        break;
    case AGGR_NODE:
        row.numa = topology_place(rows->topology, origin->cpu).numa;
        break;
    case AGGR_SOCKET:
        row.socket = topology_place(rows->topology, origin->cpu).socket;
        break;
    case AGGR_THREAD:
        row.tid = MAX(origin->tid, 0);
        row.pid = MAX(origin->pid, 0);
        break;
    case AGGR_PROCESS:
        row.pid = MAX(origin->pid, 0);
        break;
    case AGGR_CGROUP:
        row.cgroup = origin->cgroup;
        break;
    }
    return row;
}

void count_table_deinit(struct count_table *rows) {
    array_deinit(&rows->list);
    table_deinit(&rows->index);
    arena_deinit(&rows->arena);
}

/* A thread goes by its latest name, and a process by that of its main thread. */
static int row_name(struct count_table *rows, struct count_row *row, const struct aggr_id *origin) {
    bool speaks_for_row = rows->split == AGGR_THREAD || origin->tid == origin->pid;

    if (row->pid < 0 || !origin->comm ||
        (row->comm && (!speaks_for_row || strcmp(row->comm, origin->comm) == 0)))
        return 0;
    row->comm = arena_strdup(&rows->arena, origin->comm);
    return row->comm ? 0 : -ENOMEM;
}

int count_table_find(struct count_table *rows, const struct aggr_id *origin,
                     struct scaled_count **tallies) {
    struct count_row row = row_for(rows, origin);
    int32_t key[KEY_PARTS];

    row_key(&row, key);

    uint64_t hash = hash_bytes(0, key, sizeof(key));
    uint64_t number = rows->split == AGGR_GLOBAL ? rows->list.count
                                                 : table_find(&rows->index, hash, search_matches,
                                                              &(struct search){rows, key});

    if (!number) {
        if ((rows->list.count + 1) * rows->event_count > COUNT_TABLE_MAX)
            return -E2BIG;
        row.tallies = arena_alloc(&rows->arena, rows->event_count, sizeof(*row.tallies));
        if (!row.tallies || array_push(&rows->list, row) < 0)
            return -ENOMEM;
        number = rows->list.count;
        if (rows->split != AGGR_GLOBAL && table_add(&rows->index, hash, number) < 0)
            return -ENOMEM;
    }
    *tallies = rows->list.items[number - 1].tallies;
    return row_name(rows, &rows->list.items[number - 1], origin);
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

void count_table_sort(struct count_table *rows) {
    array_sort(&rows->list, compare_rows);
}
