/* libkperf's one resolver: the processes that have been recorded, and the names given out for them.
 */
#include "client/libkperf-pmu/internal.h"
#include "client/libkperf-pmu/module.h"
#include "client/libkperf-pmu/process.h"
#include "client/libkperf-pmu/symbol_list.h"

#include <stdio.h>

#define UNKNOWN_MODULE "UNKNOWN"

struct recorded_mapping {
    uint64_t start, end;
    uint64_t linked_at; /* what `start` is as linked; without a module, as an offset */
    const char *path;
    struct elf_module *module; /* or NULL */
    bool lines;
};

struct recorded_process {
    bool is_recorded; /* else only kernel addresses have been named for it */
    struct process_root root;
    ARRAY(struct recorded_mapping) mappings; /* a later one replaces an earlier */
    struct symbol_list perf_map;
    struct table symbols; /* by address */
    struct table stacks;  /* by a hash of the addresses */
    struct arena arena;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table processes; /* by pid */
static struct symbol_list kernel;

static void before_fork(void) {
    pthread_mutex_lock(&lock);
}

static void after_fork(void) {
    pthread_mutex_unlock(&lock);
}

static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork, after_fork);
}

static pthread_mutex_t *resolver_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    return &lock;
}

static void process_free(struct recorded_process *process) {
    if (!process)
        return;
    ARRAY_FOREACH (mapping, &process->mappings)
        module_freep(&mapping->module);
    array_deinit(&process->mappings);
    symbol_list_deinit(&process->perf_map);
    table_deinit(&process->symbols);
    table_deinit(&process->stacks);
    arena_deinit(&process->arena);
    free(process);
}

static struct recorded_process *process_get(int pid) {
    struct recorded_process *process = table_pointer(table_get(&processes, (uint32_t)pid));

    status_clear();
    if (pid < 0) {
        fail(LIBSYM_ERR_PARAM_PID_INVALID, "%d is no pid.", pid);
        return NULL;
    }
    if (!process && (!(process = calloc(1, sizeof(*process))) ||
                     table_add(&processes, (uint32_t)pid, (uintptr_t)process) < 0)) {
        free(TAKE_PTR(process));
        fail_memory();
    }
    return process;
}

/* Results that were given out stay valid, but are not given again. */
static void process_forget_results(struct recorded_process *process) {
    table_clear(&process->symbols);
    table_clear(&process->stacks);
}

static void process_changed(struct recorded_process *process, int pid) {
    if (!process->is_recorded)
        process->root = process_root(pid);
    process->is_recorded = true;
    process_forget_results(process);
}

static const struct recorded_mapping *find_mapping(const struct recorded_process *process,
                                                   uint64_t address) {
    for (size_t i = process->mappings.count; i-- > 0;)
        if (address >= process->mappings.items[i].start && address < process->mappings.items[i].end)
            return &process->mappings.items[i];
    return NULL;
}

/* Takes over the module. */
static int add_mapping(struct recorded_process *process, struct recorded_mapping mapping) {
    mapping.path = arena_strdup(&process->arena, mapping.path);
    if (mapping.path && array_push(&process->mappings, mapping) == 0)
        return 0;
    module_freep(&mapping.module);
    return fail_memory();
}

/* A file that cannot be read still has its place, and its addresses get raw names. */
static int add_mapped(struct recorded_process *process, const struct process_mapping *found,
                      bool lines) {
    const struct recorded_mapping *known = find_mapping(process, found->start);
    struct recorded_mapping mapping = {found->start, found->end, found->offset, found->path,
                                       .lines = lines};

    if (known && known->start == found->start && known->end == found->end &&
        known->lines >= lines && strcmp(known->path, found->path) == 0)
        return 0;
    if (*found->path == '/' && strcmp(found->path, "//anon") != 0)
        mapping.module = module_open(process->root.path, found->path, LIBSYM_ERR_FILE_NOT_RGE);
    status_clear();
    if (mapping.module && !module_mapped_at(mapping.module, found->offset, &mapping.linked_at))
        module_free(TAKE_PTR(mapping.module));
    return add_mapping(process, mapping);
}

static int record(int pid, bool again, bool lines) {
    LOCK_SCOPE(resolver_lock());
    CLEANUP(process_maps_deinit) struct process_maps maps = {0};
    struct recorded_process *process = process_get(pid);
    char perf_map[64];

    if (!process || (process->is_recorded && !again))
        return Perrorno();

    int r = process_maps_read(&maps, pid);
    if (r < 0) {
        fail(LIBSYM_ERR_OPEN_FILE_FAILED, "Cannot read the mappings of process %d: %s.", pid,
             strerror(-r));
        return Perrorno();
    }
    process_changed(process, pid);
    ARRAY_FOREACH (mapping, &maps.mappings)
        if (add_mapped(process, mapping, lines) < 0)
            return Perrorno();
    snprintf(perf_map, sizeof(perf_map), "%s/tmp/perf-%d.map", process->root.path, pid);
    if (symbol_list_read_perf_map(&process->perf_map, perf_map, process_owner(pid)) == -ENOMEM)
        fail_memory();
    return Perrorno();
}

static int record_file(int pid, const char *path, uint64_t start, bool lines) {
    LOCK_SCOPE(resolver_lock());
    struct recorded_process *process = process_get(pid);
    struct recorded_mapping mapping = {.start = start, .path = path, .lines = lines};
    uint64_t end;

    if (!process ||
        !(mapping.module = module_open(process_root(pid).path, path, LIBSYM_ERR_FILE_NOT_RGE)))
        return Perrorno();
    process_changed(process, pid);
    module_span(mapping.module, &mapping.linked_at, &end);
    mapping.end = start + (end - mapping.linked_at);
    add_mapping(process, mapping);
    return Perrorno();
}

static void name_listed(struct Symbol *symbol, const struct listed_symbol *listed,
                        struct arena *arena) {
    symbol->symbolName = arena_strdup(arena, listed->name);
    symbol->offset = symbol->addr - listed->start;
    symbol->codeMapAddr = symbol->addr;
    symbol->codeMapEndAddr = listed->end;
}

/* Gives the module's name, or NULL. */
static const char *name_address(struct recorded_process *process, struct Symbol *symbol) {
    const struct recorded_mapping *mapping = find_mapping(process, symbol->addr);
    const struct listed_symbol *listed;

    if ((int64_t)symbol->addr < 0) {
        if ((listed = symbol_list_search(&kernel, symbol->addr)))
            name_listed(symbol, listed, &process->arena);
        return listed ? "[kernel]" : NULL;
    }
    if (mapping)
        symbol->codeMapAddr = mapping->linked_at + (symbol->addr - mapping->start);
    if (mapping && mapping->module)
        module_name(mapping->module, mapping->lines, &process->arena, symbol);
    else if ((listed = symbol_list_find_last(&process->perf_map, symbol->addr)))
        name_listed(symbol, listed, &process->arena);
    return mapping ? mapping->path : symbol->symbolName ? "//anon" : NULL;
}

static struct Symbol *find_symbol(struct recorded_process *process, uint64_t address) {
    struct Symbol *symbol = table_pointer(table_get(&process->symbols, address));

    if (symbol)
        return symbol;
    if ((symbol = arena_alloc(&process->arena, 1, sizeof(*symbol)))) {
        symbol->addr = symbol->codeMapAddr = address;
        if (symbol_finish(symbol, name_address(process, symbol) ?: UNKNOWN_MODULE,
                          process->root.path, &process->arena) &&
            table_add(&process->symbols, address, (uintptr_t)symbol) == 0)
            return symbol;
    }
    fail_memory();
    return NULL;
}

static int fail_unrecorded(int pid) {
    return fail(LIBSYM_ERR_NOT_FIND_PID,
                "Process %d is not recorded. Call SymResolverRecordModule.", pid);
}

struct Symbol *SymResolverMapAddr(int pid, unsigned long addr) {
    LOCK_SCOPE(resolver_lock());
    struct recorded_process *process = process_get(pid);
    struct Symbol *symbol = process ? find_symbol(process, addr) : NULL;

    if (!symbol || strcmp(symbol->module, UNKNOWN_MODULE) != 0)
        return symbol;
    if ((long)addr < 0)
        fail(LIBSYM_ERR_MAP_KERNAL_ADDR_FAILED,
             "%#lx is in no function that SymResolverRecordKernel has read.", addr);
    else if (!process->is_recorded)
        fail_unrecorded(pid);
    else
        fail(LIBSYM_ERR_MAP_ADDR_MODULE_FAILED,
             "%#lx is in no code that process %d had mapped when it was recorded.", addr, pid);
    return NULL;
}

static int find_stack(struct recorded_process *process, const unsigned long *addresses,
                      size_t depth, struct Stack **out) {
    uint64_t key = hash_bytes(depth, addresses, depth * sizeof(*addresses));
    struct Stack *stack = table_pointer(table_get(&process->stacks, key));

    if (!stack) {
        if (!(stack = arena_alloc(&process->arena, depth, sizeof(*stack))))
            return fail_memory();
        for (size_t i = 0; i < depth; i++) {
            stack[i] =
                (struct Stack){find_symbol(process, addresses[i]),
                               i + 1 < depth ? &stack[i + 1] : NULL, i ? &stack[i - 1] : NULL};
            if (!stack[i].symbol)
                return -1;
        }
        if (table_add(&process->stacks, key, (uintptr_t)stack) < 0)
            return fail_memory();
    }
    *out = stack;
    return 0;
}

struct Stack *StackToHash(int pid, unsigned long *stack, int nr) {
    LOCK_SCOPE(resolver_lock());
    struct recorded_process *process = process_get(pid);
    struct Stack *frames = NULL;

    if (process && (!stack || nr <= 0))
        fail(LIBPERF_ERR_NULL_POINTER, "StackToHash was given no addresses.");
    else if (process && !process->is_recorded && (long)stack[nr - 1] >= 0)
        fail_unrecorded(pid);
    else if (process)
        find_stack(process, stack, (size_t)nr, &frames);
    return frames;
}

int SymResolverRecordKernel(void) {
    LOCK_SCOPE(resolver_lock());
    int r = symbol_list_read_kallsyms(&kernel);

    status_clear();
    TABLE_FOREACH (slot, &processes)
        process_forget_results(table_pointer(slot->value));
    if (r < 0 || !kernel.symbols.count)
        fail(LIBSYM_ERR_KALLSYMS_INVALID,
             "/proc/kallsyms shows you no addresses. PmuRead's rows name the kernel's frames "
             "without it, with the right 'kernel'.");
    return Perrorno();
}

int SymResolverRecordModule(int pid) {
    return record(pid, false, true);
}

int SymResolverRecordModuleNoDwarf(int pid) {
    return record(pid, false, false);
}

int SymResolverIncrUpdateModule(int pid) {
    return record(pid, true, true);
}

int SymResolverIncrUpdateModuleNoDwarf(int pid) {
    return record(pid, true, false);
}

int SymResolverUpdateModule(int pid, const char *moduleName, unsigned long startAddr) {
    return record_file(pid, moduleName, startAddr, true);
}

int SymResolverUpdateModuleNoDwarf(int pid, const char *moduleName, unsigned long startAddr) {
    return record_file(pid, moduleName, startAddr, false);
}

/* An empty resolver needs no setting up. */
void SymResolverInit(void) {
    status_clear();
}

void FreeModuleData(int pid) {
    LOCK_SCOPE(resolver_lock());

    status_clear();
    process_free(table_pointer(table_remove(&processes, (uint32_t)pid, 0)));
}

void SymResolverDestroy(void) {
    LOCK_SCOPE(resolver_lock());

    status_clear();
    TABLE_FOREACH (slot, &processes)
        process_free(table_pointer(slot->value));
    table_deinit(&processes);
    symbol_list_deinit(&kernel);
}
