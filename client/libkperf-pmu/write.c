/* Rows as a perf.data with real addresses and no call chains, as branch-profile tools want it. */
#include "client/libkperf-pmu/internal.h"
#include "client/libkperf-pmu/process.h"
#include "lib/base/file.h"
#include "lib/profile/perf_file.h"

#include <fcntl.h>
#include <stdio.h>

#define SAMPLE_TYPE                                                                              \
    (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_PERIOD | \
     PERF_SAMPLE_BRANCH_STACK)

struct written_process {
    struct process_maps maps;
    unsigned read_in; /* the call in which they were last read */
};

struct data_file {
    int fd, failure;
    const char *path;
    struct perf_file container;
    struct buffer out;
    uint64_t position; /* of `out` */
    unsigned calls;
    struct arena arena;
    struct table processes; /* by pid */
    struct table known;     /* hashes of the names, mappings and build ids that have been written */
};

static struct table files; /* the set of open ones, under the registry's lock */

DEFINE_CLEANUP(struct kperf, kperf_free)

static void file_free(struct data_file *file) {
    TABLE_FOREACH (slot, &file->processes)
        process_maps_deinit(&((struct written_process *)table_pointer(slot->value))->maps);
    table_deinit(&file->processes);
    table_deinit(&file->known);
    perf_file_deinit(&file->container);
    buffer_deinit(&file->out);
    arena_deinit(&file->arena);
    closep(&file->fd);
    free(file);
}

DEFINE_CLEANUP(struct data_file, file_free)

static int file_flush(struct data_file *file) {
    struct buffer *out = &file->out;

    file->failure = file->failure ?: buffer_status(out) ?: file_write_all(file->fd, out->data, out->size);
    file->position += out->size;
    buffer_clear(out);
    if (file->failure)
        return fail(COMMON_ERR_WRITE, "Cannot write to '%s': %s.", file->path,
                    strerror(-file->failure));
    return 0;
}

static bool is_new(struct data_file *file, uint64_t seed, const char *text) {
    uint64_t key = hash_bytes(seed, text, strlen(text));

    if (table_get(&file->known, key))
        return false;
    file->out.failed |= table_add(&file->known, key, 1) < 0;
    return true;
}

static void end_sideband(struct data_file *file, size_t record, int pid, int tid) {
    if (file->container.sample_id_all) {
        perf_u32(&file->out, (uint32_t)pid);
        perf_u32(&file->out, (uint32_t)tid);
        perf_u64(&file->out, 0);
        perf_u64(&file->out, 1);
    }
    perf_record_end(&file->out, record, NULL);
}

static void put_comm(struct data_file *file, int pid, int tid, const char *comm) {
    if (comm && is_new(file, (uint32_t)tid, comm))
        end_sideband(file, perf_comm_begin(&file->out, pid, tid, comm), pid, tid);
}

static void put_mapping(struct data_file *file, int pid, const struct process_mapping *mapping) {
    struct perf_mapping record = {mapping->start, mapping->end - mapping->start, mapping->offset,
                                  mapping->path, NULL};
    CLEANUP(freep) char *build_id = NULL;
    char path[PATH_MAX + sizeof(struct process_root)];

    if (!is_new(file, hash_bytes((uint32_t)pid, mapping, offsetof(struct process_mapping, path)),
                mapping->path))
        return;
    end_sideband(file, perf_mmap_begin(&file->out, pid, &record), pid, pid);
    if (is_new(file, UINT64_MAX, mapping->path)) {
        snprintf(path, sizeof(path), "%s%s", process_root(pid).path, mapping->path);
        if (SymGetBuildId(path, &build_id) == 0)
            perf_file_add_build_id(&file->container, build_id, mapping->path);
    }
    status_clear();
}

/* Reads the process's mappings, at most once in each call, and writes those that are new. */
static const struct process_maps *update_maps(struct data_file *file, int pid) {
    static const struct process_maps none;
    struct written_process *process = table_pointer(table_get(&file->processes, (uint32_t)pid));

    if (!process && (!(process = arena_alloc(&file->arena, 1, sizeof(*process))) ||
                     table_add(&file->processes, (uint32_t)pid, (uintptr_t)process) < 0)) {
        file->out.failed = true;
        return &none;
    }
    if (process->read_in != file->calls && process_maps_read(&process->maps, pid) == 0)
        ARRAY_FOREACH (mapping, &process->maps.mappings)
            put_mapping(file, pid, mapping);
    process->read_in = file->calls;
    return &process->maps;
}

/* Rows share a Symbol, so its `addr` may be that of the same place in another process. */
static uint64_t find_address(const struct process_maps *maps, const struct Symbol *symbol) {
    const struct process_mapping *found = process_maps_find(maps, symbol->addr);

    if (!symbol->module || (found && strcmp(found->path, symbol->module) == 0))
        return symbol->addr;
    ARRAY_FOREACH (mapping, &maps->mappings)
        if (strcmp(mapping->path, symbol->module) == 0)
            return mapping->file_start + symbol->codeMapAddr;
    return symbol->addr;
}

/* Whether perf will be able to tell where it was. */
static bool put_sample(struct data_file *file, const struct PmuData *row, uint64_t id) {
    const struct process_maps *maps = update_maps(file, row->pid);
    uint64_t address =
        row->stack && row->stack->symbol ? find_address(maps, row->stack->symbol) : 0;
    /* So that the record fits in its 16-bit size. */
    size_t branches = row->ext ? MIN(row->ext->nr, 1024) : 0;
    struct buffer *out = &file->out;

    put_comm(file, row->pid, row->tid, row->comm);

    size_t record = perf_record_begin(out, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER);

    perf_u64(out, address);
    perf_u32(out, (uint32_t)row->pid);
    perf_u32(out, (uint32_t)row->tid);
    perf_u64(out, (uint64_t)row->ts);
    perf_u64(out, id);
    perf_u64(out, row->period);
    perf_u64(out, branches);
    for (size_t i = 0; i < branches; i++) {
        const struct BranchSampleRecord *branch = &row->ext->branchRecords[i];

        perf_u64(out, branch->fromAddr);
        perf_u64(out, branch->toAddr);
        perf_u64(out, perf_branch_flags(branch->misPred, branch->predicted, branch->cycles));
    }
    perf_record_end(out, record, NULL);
    file->container.has_branches |= branches > 0;
    return process_maps_find(maps, address);
}

static int describe_events(struct data_file *file, const struct PmuAttr *attr) {
    const struct kperf_event_info **list = arena_alloc(&file->arena, attr->numEvt, sizeof(void *));
    struct kperf_event_info *events = arena_alloc(&file->arena, attr->numEvt, sizeof(*events));
    CLEANUP(kperf_freep) struct kperf *client = NULL;

    if (!list || !events)
        return fail_memory();
    if (connect_client(&client) < 0)
        return -1;
    for (unsigned i = 0; i < attr->numEvt; i++) {
        const struct kperf_encodings *found;
        int r = kperf_encode_event(client, attr->evtList[i], &found);

        if (r < 0)
            return fail_client(client, r, LIBPERF_ERR_INVALID_EVENT);
        if (found->count)
            events[i] = (struct kperf_event_info){.type = found->encodings[0]->type,
                                                  .config = found->encodings[0]->config};
        kperf_result_free(found);
        *(attr->useFreq ? &events[i].frequency : &events[i].period) = attr_rate(attr, i);
        events[i].name = arena_strdup(&file->arena, attr->evtList[i]);
        if (!events[i].name)
            return fail_memory();
        list[i] = &events[i];
    }
    file->container.events = list;
    file->container.event_count = attr->numEvt;
    return 0;
}

static int check_attr(const char *path, const struct PmuAttr *attr) {
    if (!path || !attr)
        return fail(LIBPERF_ERR_NULL_POINTER, "PmuBeginWrite needs a path and a PmuAttr.");
    if (!attr->numEvt || !attr->evtList)
        return fail(LIBPERF_ERR_NOT_SUPPORT_PMU_FILE,
                    "Only a SAMPLING task's rows can be written, and evtList names no event.");
    for (unsigned i = 0; i < attr->numEvt; i++)
        if (!attr->evtList[i] || !attr_rate(attr, i))
            return fail(LIBPERF_ERR_NOT_SUPPORT_PMU_FILE,
                        "evtList[%u] needs a name, and a period or frequency.", i);
    return 0;
}

static int file_begin(struct data_file *file, const char *path, const struct PmuAttr *attr) {
    if (check_attr(path, attr) < 0 || describe_events(file, attr) < 0)
        return -1;
    if (!(file->path = arena_strdup(&file->arena, path)))
        return fail_memory();
    file->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (file->fd < 0)
        return fail(LIBPERF_ERR_PATH_INACCESSIBLE, "Cannot create '%s': %m.", path);
    perf_file_begin(&file->container, &file->out);
    /* perf takes a file with no record for one that was never finished. */
    put_comm(file, 0, 0, "swapper");
    for (unsigned i = 0; attr->pidList && i < attr->numPid; i++)
        update_maps(file, attr->pidList[i] ?: getpid());
    if (file_flush(file) < 0)
        return -1;

    LOCK_SCOPE(registry_lock());
    return table_add(&files, (uintptr_t)file, 1) < 0 ? fail_memory() : 0;
}

PmuFile PmuBeginWrite(const char *path, const struct PmuAttr *pattr, const int addIdHdr) {
    CLEANUP(file_freep) struct data_file *file = malloc(sizeof(*file));

    status_clear();
    if (!file) {
        fail_memory();
        return NULL;
    }
    *file = (struct data_file){
        .fd = -1, .calls = 1, .container = {.sample_type = SAMPLE_TYPE, .sample_id_all = addIdHdr}};
    return file_begin(file, path, pattr) < 0 ? NULL : TAKE_PTR(file);
}

static struct data_file *find_file(PmuFile file, bool remove) {
    LOCK_SCOPE(registry_lock());

    status_clear();
    if (remove ? table_remove(&files, (uintptr_t)file, 0) : table_get(&files, (uintptr_t)file))
        return file;
    fail(LIBPERF_ERR_INVALID_PMU_FILE,
         "This PmuFile is not from PmuBeginWrite, or has been ended.");
    return NULL;
}

/* 0 for an event that the file lacks. */
static uint64_t event_id(const struct data_file *file, const char *name) {
    for (size_t i = 0; name && i < file->container.event_count; i++)
        if (strcmp(file->container.events[i]->name, name) == 0)
            return i + 1;
    return 0;
}

int PmuWriteData(PmuFile handle, struct PmuData *data, int len) {
    struct data_file *file = find_file(handle, false);
    int left_out = 0, unmapped = 0;

    warning_clear();
    if (file && !data && len > 0) {
        fail(LIBPERF_ERR_NULL_POINTER, "PmuWriteData was given no rows.");
        return Perrorno();
    }
    if (!file || Perrorno())
        return Perrorno();
    file->calls++;
    for (int i = 0; i < len && !file->failure; i++) {
        uint64_t id = event_id(file, data[i].evt);

        left_out += !id;
        unmapped += id && !put_sample(file, &data[i], id);
        if (file->out.size >= 64 * KIB)
            file_flush(file);
    }
    if (left_out)
        add_warning(KPERF_WARN_LOST,
                    "%d rows are left out, as their events are not in the file's evtList.",
                    left_out);
    if (unmapped)
        add_warning(KPERF_WARN_OTHER,
                    "%d samples are in no known mapping. They are the kernel's, or have no "
                    "symbolMode, or their process is gone.",
                    unmapped);
    file_flush(file);
    return Perrorno();
}

void PmuEndWrite(PmuFile handle) {
    CLEANUP(file_freep) struct data_file *file = find_file(handle, true);

    if (!file)
        return;

    struct perf_file_header header = perf_file_end(&file->container, &file->out, file->position);

    if (file_flush(file) < 0)
        return;
    file->failure = file_pwrite_all(file->fd, &header, sizeof(header), 0);
    file_flush(file);
}
