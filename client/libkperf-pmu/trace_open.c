/* Opening traces of system calls and of functions. Both are tasks, as PmuOpen's are. */
#include "client/libkperf-pmu/internal.h"

#include <fnmatch.h>

DEFINE_CLEANUP(struct kperf_config, kperf_config_free)

/* libkperf knows system calls by their tracepoints, of which these few have other names. */
static const char *syscall_of_tracepoint(const char *name) {
    static const char *const names[][2] = {
        {"newfstat", "fstat"}, {"newlstat", "lstat"},      {"newstat", "stat"},
        {"newuname", "uname"}, {"sendfile64", "sendfile"}, {"umount", "umount2"},
    };

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i][0]) == 0)
            return names[i][1];
    return name;
}

/* `unknown` is the code for a name that the daemon does not find. */
static int trace_open(struct pmu_task *task, const struct PmuAttr *attr,
                      struct kperf_config *config, int unknown, int otherwise) {
    if (attr_translate_traced(attr, task, config) < 0 || connect_client(&task->client) < 0)
        return -1;

    int r = kperf_session_open(task->client, config, &task->session);

    if (r < 0) {
        fail_client(task->client, r, otherwise);
        if (Perrorno() == LIBPERF_ERR_INVALID_EVENT)
            status_set_code(unknown);
        return -1;
    }

    const struct kperf_session_info *info = kperf_session_info(task->session);

    add_warnings(info->warnings, info->warning_count);
    for (size_t i = 0; i < info->event_count; i++) {
        struct pmu_task_event event = {arena_strdup(&task->arena, info->events[i]->name), -1, ""};

        if (!event.name || array_push(&task->events, event) < 0)
            return fail_memory();
    }
    return 0;
}

/* A call can end on another CPU, so all are traced, and calls are kept by where they began. */
static int choose_cpus(struct pmu_task *task, const struct PmuTraceAttr *attr) {
    if (attr->numCpu && !attr->cpuList)
        return fail(LIBPERF_ERR_INVALID_CPULIST, "cpuList is NULL, but its length is %u.",
                    attr->numCpu);
    for (unsigned i = 0; i < attr->numCpu; i++) {
        if (attr->cpuList[i] == -1) {
            table_clear(&task->trace_cpus);
            break;
        }
        if (attr->cpuList[i] < 0 || attr->cpuList[i] >= sysconf(_SC_NPROCESSORS_CONF))
            return fail(LIBPERF_ERR_INVALID_CPULIST, "This machine has no CPU %d.",
                        attr->cpuList[i]);
        if (table_put(&task->trace_cpus, (uint64_t)attr->cpuList[i], 1) < 0)
            return fail_memory();
    }
    return 0;
}

static int open_syscalls(struct pmu_task *task, const struct PmuTraceAttr *attr) {
    CLEANUP(kperf_config_freep) struct kperf_config *config = NULL;
    struct PmuAttr targets = {.pidList = attr->pidList,
                              .numPid = attr->numPid,
                              .callStack = attr->callStack,
                              .symbolMode = attr->symbolMode};
    unsigned count = attr->funcs ? attr->numFuncs : 0;

    task->traced = TRACED_SYSCALLS;
    if (kperf_config_new(&config) < 0 ||
        (!count && kperf_config_string(config, KPERF_OPT_SYSCALL, "*") < 0))
        return fail_memory();
    for (unsigned i = 0; i < count; i++) {
        if (!attr->funcs[i])
            return fail(LIBPERF_ERR_INVALID_SYSCALL_FUN, "funcs[%u] is NULL.", i);
        if (kperf_config_string(config, KPERF_OPT_SYSCALL, syscall_of_tracepoint(attr->funcs[i])) <
            0)
            return fail_memory();
    }
    if (choose_cpus(task, attr) < 0 ||
        trace_open(task, &targets, config, LIBPERF_ERR_INVALID_SYSCALL_FUN, UNKNOWN_ERROR) < 0)
        return -1;
    ARRAY_FOREACH (event, &task->events)
        for (unsigned i = 0; i < count; i++)
            if (strcmp(event->name, syscall_of_tracepoint(attr->funcs[i])) == 0 &&
                !(event->name = arena_strdup(&task->arena, attr->funcs[i])))
                return fail_memory();
    return 0;
}

int PmuTraceOpen(enum PmuTraceType traceType, struct PmuTraceAttr *traceAttr) {
    status_clear();
    warning_clear();
    if (traceType != TRACE_SYS_CALL)
        return fail(LIBPERF_ERR_INVALID_TRACE_TYPE, "%d is no PmuTraceType.", (int)traceType);
    if (!traceAttr)
        return fail(LIBPERF_ERR_NULL_POINTER, "The PmuTraceAttr is NULL.");

    struct pmu_task *task = task_new(SAMPLING);

    return task ? task_register(task, open_syscalls(task, traceAttr)) : -1;
}

struct syscall_names {
    ARRAY(const char *) items; /* and then NULL */
    struct arena arena;
};

static void syscall_names_deinit(struct syscall_names *names) {
    array_deinit(&names->items);
    arena_deinit(&names->arena);
}

/* The daemon names them to a trace of them all, which never runs. */
static int fetch_syscall_names(struct syscall_names *names) {
    CLEANUP(task_unrefp) struct pmu_task *task = task_new(SAMPLING);

    if (!task || open_syscalls(task, &(struct PmuTraceAttr){.pidList = &(int){0}, .numPid = 1}) < 0)
        return -1;
    ARRAY_FOREACH (event, &task->events)
        if (*event->name != '[' && fnmatch("syscall_[0-9]*", event->name, 0) != 0 &&
            array_push(&names->items, event->name) < 0)
            return fail_memory();
    SWAP(names->arena, task->arena);
    return array_push(&names->items, NULL) < 0 ? fail_memory() : 0;
}

/* The kept list; if there is none, `fresh` becomes it. */
static struct syscall_names keep_names(struct syscall_names *fresh) {
    static struct syscall_names kept;

    LOCK_SCOPE(registry_lock());
    if (!kept.items.count)
        SWAP(kept, *fresh);
    return kept;
}

const char **PmuSysCallFuncList(unsigned *numFunc) {
    CLEANUP(syscall_names_deinit) struct syscall_names fresh = {0};

    status_clear();
    if (!numFunc) {
        fail(LIBPERF_ERR_NULL_POINTER, "PmuSysCallFuncList was given nowhere to put the length.");
        return NULL;
    }
    *numFunc = 0;
    if (!keep_names(&fresh).items.count && fetch_syscall_names(&fresh) < 0) {
        status_set_code(LIBPERF_ERR_QUERY_SYSCALL_LIST_FAILED);
        return NULL;
    }

    struct syscall_names kept = keep_names(&fresh);

    *numFunc = (unsigned)kept.items.count - 1;
    return kept.items.items;
}

static int check_source(const struct SymbolSource *source, unsigned index) {
    const char *module = source->moduleName, *symbol = source->symbolName;

    if (!module || !symbol)
        return fail(LIBPERF_ERR_NULL_POINTER, "symSrc[%u] lacks its module or its symbol.", index);
    if (strcmp(module, "[kernel]") == 0 || strcmp(module, "kernel") == 0 ||
        strcmp(module, "vmlinux") == 0)
        return fail(LIBPERF_ERR_KERNEL_TRACE_FAILED,
                    "'%s' is in the kernel, whose function tracer cannot be lent to one user.",
                    symbol);
    if (*symbol == 'L' && strstr(symbol, ";::"))
        return fail(LIBPERF_ERR_UTRACE_JAVA_PROCESS_FAILED,
                    "'%s' is a Java method, which only an agent inside the JVM could trace.",
                    symbol);
    return 0;
}

/* The daemon puts a file's name before a function that is in several. */
static bool event_is_of_source(const char *name, const char *path, const char *symbol) {
    const char *base = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    size_t length = strlen(base);

    if (strncmp(name, base, length) == 0 && name[length] == ':' &&
        strcmp(name + length + 1, symbol) == 0)
        return true;
    return strcmp(name, symbol) == 0;
}

/* Gives each event the module and the symbol as the caller wrote them. */
static int name_functions(struct pmu_task *task, const struct SymbolSource *source) {
    CLEANUP(freep) char *path = realpath(source->moduleName, NULL);

    ARRAY_FOREACH (event, &task->events) {
        bool exact =
            event_is_of_source(event->name, path ?: source->moduleName, source->symbolName);

        if (*event->module || (!exact && fnmatch(source->symbolName, event->name, 0) != 0))
            continue;
        event->module = arena_strdup(&task->arena, source->moduleName);
        event->name = exact ? arena_strdup(&task->arena, source->symbolName) : event->name;
        if (!event->module || !event->name)
            return fail_memory();
    }
    return 0;
}

static int add_source(struct kperf_config *config, const struct SymbolSource *source) {
    CLEANUP(buffer_deinit) struct buffer text = {0};
    CLEANUP(freep) char *path = realpath(source->moduleName, NULL);

    buffer_printf(&text, "%s:%s", path ?: source->moduleName, source->symbolName);
    return kperf_config_string(config, KPERF_OPT_FUNCTION, buffer_cstring(&text)) < 0
               ? fail_memory()
               : 0;
}

static int open_functions(struct pmu_task *task, const struct UTraceAttr *attr) {
    CLEANUP(kperf_config_freep) struct kperf_config *config = NULL;
    struct PmuAttr targets = {.pidList = attr->pidList, .numPid = attr->numPid};

    task->traced = TRACED_FUNCTIONS;
    task->goroutines = attr->fetchG;
    if (kperf_config_new(&config) < 0)
        return fail_memory();
    for (unsigned i = 0; i < attr->numSym; i++)
        if (check_source(&attr->symSrc[i], i) < 0 || add_source(config, &attr->symSrc[i]) < 0)
            return -1;
    if (trace_open(task, &targets, config, LIBPERF_ERR_UTRACE_ELF_SCAN_FAILED,
                   LIBPERF_ERR_UTRACE_PROBE_REGISTER_FAILED) < 0)
        return -1;
    for (unsigned i = 0; i < attr->numSym; i++)
        if (name_functions(task, &attr->symSrc[i]) < 0)
            return -1;
    return 0;
}

int UTraceOpen(struct UTraceAttr *attr) {
    status_clear();
    warning_clear();
    if (!attr || !attr->symSrc || !attr->numSym || !attr->pidList || !attr->numPid)
        return fail(LIBPERF_ERR_NULL_POINTER,
                    "UTraceOpen needs a UTraceAttr with symbols and pids.");

    struct pmu_task *task = task_new(SAMPLING);

    return task ? task_register(task, open_functions(task, attr)) : -1;
}

int PmuTraceEnable(int pd) {
    return PmuEnable(pd);
}

int PmuTraceDisable(int pd) {
    return PmuDisable(pd);
}

int UTraceEnable(int pd) {
    return PmuEnable(pd);
}

int UTraceDisable(int pd) {
    return PmuDisable(pd);
}

void UTraceClose(int pd) {
    PmuClose(pd);
}
