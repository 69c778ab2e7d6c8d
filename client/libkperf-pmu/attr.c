/* From a PmuAttr to a config. */
#include "client/libkperf-pmu/internal.h"
#include "lib/base/buffer.h"

#define DEFAULT_RATE 4000

struct spe_flag_name {
    uint64_t bit;
    const char *name;
};

static const struct spe_flag_name spe_data_names[] = {
    {TS_ENABLE, "timestamps"},
    {PA_ENABLE, "physical-addresses"},
    {PCT_ENABLE, "physical-timestamps"},
    {JITTER, "jitter"},
    {BRANCH_FILTER, "branches"},
    {LOAD_FILTER, "loads"},
    {STORE_FILTER, "stores"},
    {0},
};

static const struct spe_flag_name spe_event_names[] = {
    {SPE_EVENT_RETIRED, "retired"},
    {SPE_EVENT_L1DMISS, "l1d-refill"},
    {SPE_EVENT_TLB_WALK, "tlb-walk"},
    {SPE_EVENT_MISPREDICTED, "mispredict"},
    {0},
};

/* perf's -j names, by bit. */
static const char *const branch_names[] = {
    "u",        "k",         "hv",        "any",      "any_call", "any_ret", "ind_call",
    "abort_tx", "in_tx",     "no_tx",     "cond",     "stack",    "ind_jmp", "call",
    "no_flags", "no_cycles", "save_type", "hw_index", "priv",
};

/* A config whose setters need one check at the end. With checked values only memory can fail. */
struct config_builder {
    struct kperf_config *config;
    struct buffer text;
    bool failed;
};

static void builder_deinit(struct config_builder *builder) {
    buffer_deinit(&builder->text);
}

static void set_number(struct config_builder *builder, enum kperf_option option, int64_t value) {
    builder->failed |= kperf_config_number(builder->config, option, value) < 0;
}

static void set_string(struct config_builder *builder, enum kperf_option option,
                       const char *value) {
    builder->failed |= !value || kperf_config_string(builder->config, option, value) < 0;
}

static void set_text(struct config_builder *builder, enum kperf_option option) {
    set_string(builder, option, buffer_cstring(&builder->text));
    buffer_clear(&builder->text);
}

static int check_numbers(const int *list, unsigned count, int code, const char *name) {
    if (count && !list)
        return fail(code, "%s is NULL, but its length is %u.", name, count);
    for (unsigned i = 0; i < count; i++)
        if (list[i] < 0)
            return fail(code, "%s[%u] is %d, which is negative.", name, i, list[i]);
    return 0;
}

static int check_names(char *const *list, unsigned count, int code, const char *name) {
    if (count && !list)
        return fail(code, "%s is NULL, but its length is %u.", name, count);
    for (unsigned i = 0; i < count; i++)
        if (!list[i] || !*list[i])
            return fail(code, "%s[%u] is empty.", name, i);
    return 0;
}

/* The length of cpuList; 0 if it allows any CPU. */
static unsigned count_cpus(const struct PmuAttr *attr) {
    for (unsigned i = 0; attr->cpuList && i < attr->numCpu; i++)
        if (attr->cpuList[i] == -1)
            return 0;
    return attr->numCpu;
}

static int add_targets(struct config_builder *builder, const struct PmuAttr *attr, bool counting) {
    unsigned cpus = count_cpus(attr);

    if (check_numbers(attr->cpuList, cpus, LIBPERF_ERR_INVALID_CPULIST, "cpuList") < 0 ||
        check_numbers(attr->pidList, attr->numPid, LIBPERF_ERR_INVALID_PIDLIST, "pidList") < 0 ||
        check_names(attr->cgroupNameList, attr->numCgroup, LIBPERF_ERR_DEVICE_INVAL,
                    "cgroupNameList") < 0)
        return -1;

    for (unsigned i = 0; i < attr->numPid; i++)
        set_number(builder, KPERF_OPT_PID, attr->pidList[i] ? attr->pidList[i] : getpid());
    for (unsigned i = 0; i < attr->numCgroup; i++)
        set_string(builder, KPERF_OPT_CGROUP, attr->cgroupNameList[i]);
    for (unsigned i = 0; i < cpus; i++)
        buffer_printf(&builder->text, "%s%d", i ? "," : "", attr->cpuList[i]);
    if (cpus)
        set_text(builder, KPERF_OPT_CPUS);
    set_number(builder, KPERF_OPT_ALL_CPUS, !attr->numPid && !attr->numCgroup && !cpus);
    set_number(builder, KPERF_OPT_ON_EXEC, attr->enableOnExec);
    if (counting)
        set_number(builder, KPERF_OPT_PER,
                   attr->numPid      ? KPERF_PER_THREAD
                   : attr->numCgroup ? KPERF_PER_CGROUP
                                     : KPERF_PER_CPU);
    return 0;
}

static struct EvtAttr event_attr(const struct PmuAttr *attr, unsigned index) {
    struct EvtAttr own = {.groupId = -1};

    if (attr->evtAttr && index < attr->numEvtAttr)
        own = attr->evtAttr[index];
    own.excludeUser |= attr->excludeUser;
    own.excludeKernel |= attr->excludeKernel;
    return own;
}

unsigned attr_rate(const struct PmuAttr *attr, unsigned index) {
    return attr->period ?: event_attr(attr, index).period;
}

static bool is_clock(const char *name) {
    return strncmp(name, "cpu-clock", strlen("cpu-clock")) == 0 ||
           strncmp(name, "task-clock", strlen("task-clock")) == 0;
}

/* Where the ":pp" or "u" that ends a name begins; else its end. */
static const char *find_modifiers(const char *name) {
    const char *end = name + strlen(name);
    const char *at = end;

    while (at > name && strchr("ukhGHp", at[-1]))
        at--;
    return at > name && at[-1] == '/' ? at : at > name && at[-1] == ':' ? at - 1 : end;
}

/* "cycles/period=9/u", or "pmu/event=1,period=9/u". */
static int write_event(struct config_builder *builder, const struct PmuAttr *attr, unsigned index,
                       struct pmu_task *task) {
    struct buffer *text = &builder->text;
    struct EvtAttr own = event_attr(attr, index);
    const char *name = attr->evtList[index];
    const char *modifiers = find_modifiers(name);
    const char *mode = own.excludeUser ? "k" : own.excludeKernel ? "u" : "";
    bool has_terms = modifiers > name && modifiers[-1] == '/';
    const char *machine = attr->excludeGuest ? "H" : attr->excludeHost ? "G" : "";
    /* The task's rate is in the config. */
    unsigned rate = task->is_0_1 ? own.period : attr->period ? 0 : own.period ?: DEFAULT_RATE;
    /* The kernel's timer has no period as short as the default. */
    bool is_frequency = attr->useFreq || (!own.period && is_clock(name));

    if (own.excludeUser && own.excludeKernel)
        return fail(LIBPERF_ERR_INVALID_EVTLIST,
                    "With both user and kernel mode excluded, '%s' would see nothing.", name);
    buffer_append(text, name, (size_t)(modifiers - name));
    if (rate && task->type == SAMPLING && !text->failed) {
        text->size -= has_terms;
        buffer_printf(text, "%c%s=%u/", has_terms ? ',' : '/', is_frequency ? "freq" : "period",
                      rate);
        has_terms = true;
    }
    modifiers += *modifiers == ':';
    if (*modifiers || *mode || *machine)
        buffer_printf(text, "%s%s%s%s", has_terms ? "" : ":", modifiers, mode, machine);

    struct pmu_task_event event = {.name = arena_strdup(&task->arena, name),
                                   .group = MAX(own.groupId, -1)};
    return event.name && array_push(&task->events, event) == 0 ? 0 : fail_memory();
}

/* Writes the group that this event is the first of; nothing for its later members. */
static int write_group(struct config_builder *builder, const struct PmuAttr *attr, unsigned first,
                       struct pmu_task *task) {
    int group = event_attr(attr, first).groupId;

    for (unsigned i = 0; i < attr->numEvt; i++) {
        if (event_attr(attr, i).groupId != group)
            continue;
        if (i < first)
            return 0;
        buffer_byte(&builder->text, i == first ? '{' : ',');
        if (write_event(builder, attr, i, task) < 0)
            return -1;
    }
    buffer_byte(&builder->text, '}');
    return 0;
}

static int add_events(struct config_builder *builder, const struct PmuAttr *attr,
                      struct pmu_task *task) {
    if (attr->numEvt == 0 && !(task->type == SAMPLING && attr->blockedSample))
        return fail(LIBPERF_ERR_INVALID_EVTLIST, "evtList names no event.");
    if (attr->numEvtAttr > attr->numEvt || (attr->numEvtAttr && !attr->evtAttr))
        return fail(LIBPERF_ERR_INVALID_EVTLIST, "numEvtAttr does not fit evtAttr and evtList.");
    if (check_names(attr->evtList, attr->numEvt, LIBPERF_ERR_INVALID_EVTLIST, "evtList") < 0)
        return -1;
    for (unsigned i = 0; i < attr->numEvt; i++) {
        if ((event_attr(attr, i).groupId < 0 ? write_event : write_group)(builder, attr, i, task))
            return -1;
        if (builder->text.size || builder->text.failed)
            set_text(builder, KPERF_OPT_EVENT);
    }
    return 0;
}

static int add_spe_flags(struct config_builder *builder, uint64_t bits,
                         const struct spe_flag_name *names) {
    for (; names->name; names++) {
        if (bits & names->bit)
            set_string(builder, KPERF_OPT_SPE_FLAG, names->name);
        bits &= ~names->bit;
    }
    return bits ? fail(LIBPERF_ERR_DEVICE_INVAL, "The SPE filter bits %#llx are unknown.",
                       (unsigned long long)bits)
                : 0;
}

static bool has_right(const struct kperf_host *host, const char *right) {
    for (size_t i = 0; i < host->right_count; i++)
        if (strcmp(host->rights[i], right) == 0)
            return true;
    return false;
}

static int add_spe(struct config_builder *builder, const struct PmuAttr *attr,
                   const struct pmu_task *task) {
    uint64_t data = attr->dataFilter;

    /* Most programs say SPE_DATA_ALL, which leaves open what "all" is. */
    if (data == SPE_DATA_ALL && !has_right(task->host, "addresses")) {
        data &= ~(uint64_t)(PA_ENABLE | PCT_ENABLE);
        add_warning(KPERF_WARN_NARROWED, "Physical addresses are left out: they need the right "
                                         "'addresses'.");
    }
    if (attr->excludeUser && attr->excludeKernel)
        return fail(LIBPERF_ERR_DEVICE_INVAL, "Both user and kernel mode are excluded.");
    if (attr->excludeHost)
        return fail(LIBPERF_ERR_DEVICE_INVAL, "SPE sees no guests, so excludeHost leaves nothing.");
    if (attr->excludeUser || attr->excludeKernel)
        set_string(builder, KPERF_OPT_SPE_FLAG, attr->excludeUser ? "k" : "u");
    set_number(builder, KPERF_OPT_SPE_MIN_LATENCY, (int64_t)MIN(attr->minLatency, INT64_MAX));
    if (add_spe_flags(builder, data, spe_data_names) < 0)
        return -1;
    return add_spe_flags(builder, attr->evFilter, spe_event_names);
}

static int add_sampling(struct config_builder *builder, const struct PmuAttr *attr,
                        struct pmu_task *task) {
    if ((unsigned)attr->symbolMode > RESOLVE_DELAY_DWARF)
        return fail(LIBPERF_ERR_DEVICE_INVAL, "%d is no SymbolMode.", (int)attr->symbolMode);
    task->stacks = attr->symbolMode != NO_SYMBOL_RESOLVE;
    set_number(builder, attr->useFreq ? KPERF_OPT_FREQUENCY : KPERF_OPT_PERIOD,
               attr->period
                   ?: task->type == SPE_SAMPLING && !task->is_0_1 ? DEFAULT_RATE
                                                                  : 0);
    set_number(builder, KPERF_OPT_LINES,
               attr->symbolMode == RESOLVE_ELF_DWARF || attr->symbolMode == RESOLVE_DELAY_DWARF);
    if (task->type == SPE_SAMPLING)
        return add_spe(builder, attr, task);

    if (attr->callStack && task->stacks)
        set_number(builder, KPERF_OPT_CALL_GRAPH, KPERF_CALL_GRAPH_AUTO);
    set_number(builder, KPERF_OPT_OFF_CPU, attr->blockedSample);
    if (attr->branchSampleFilter >> COUNT_OF(branch_names))
        return fail(LIBPERF_ERR_DEVICE_INVAL, "branchSampleFilter has unknown bits.");
    for (size_t bit = 0; bit < COUNT_OF(branch_names); bit++)
        if (attr->branchSampleFilter >> bit & 1)
            buffer_printf(&builder->text, "%s%s", builder->text.size ? "," : "", branch_names[bit]);
    if (attr->branchSampleFilter)
        set_text(builder, KPERF_OPT_BRANCH_FILTER);
    return 0;
}

static bool has_group_or_repeat(const struct PmuAttr *attr) {
    for (unsigned i = 0; attr->evtList && i < attr->numEvt; i++) {
        if (event_attr(attr, i).groupId >= 0)
            return true;
        for (unsigned j = 0; j < i; j++)
            if (attr->evtList[i] && attr->evtList[j] &&
                strcmp(attr->evtList[i], attr->evtList[j]) == 0)
                return true;
    }
    return false;
}

int attr_check_modes(const struct PmuAttr *attr, enum PmuTaskType type) {
    if (attr->excludeGuest && attr->excludeHost)
        return fail(LIBPERF_ERR_DEVICE_INVAL,
                    "excludeGuest and excludeHost together leave nothing.");
    if (attr->perThread && (type != SAMPLING || !attr->numPid || attr->numCpu))
        return fail(LIBPERF_ERR_NOT_SUPPORT_PER_THREAD,
                    "perThread is for SAMPLING, with a pidList and no cpuList.");
    if (attr->enableBpf &&
        (type != COUNTING || !(attr->numPid || attr->numCgroup) || has_group_or_repeat(attr)))
        return fail(LIBPERF_ERR_INVALID_BPF_PARAM,
                    "enableBpf is for COUNTING pids or cgroups, with no group and no repeated "
                    "event. Leave it out: the rows are the same.");
    if (attr->enableHwMetric)
        return fail(LIBPERF_ERR_NOT_SUPPORT_HWMETRIC,
                    "enableHwMetric needs a driver that Linux does not have. Leave it out.");
    return 0;
}

int attr_list_events(const struct PmuAttr *attr, struct pmu_task *task, struct buffer *list) {
    CLEANUP(builder_deinit) struct config_builder builder = {0};

    if (attr->numEvt == 0)
        return fail(LIBPERF_ERR_INVALID_EVTLIST, "evtList names no event.");
    if (check_names(attr->evtList, attr->numEvt, LIBPERF_ERR_INVALID_EVTLIST, "evtList") < 0)
        return -1;
    for (unsigned i = 0; i < attr->numEvt; i++) {
        buffer_text(&builder.text, i ? "," : "");
        if (write_event(&builder, attr, i, task) < 0)
            return -1;
    }
    SWAP(*list, builder.text);
    return buffer_cstring(list) ? 0 : fail_memory();
}

int attr_translate(const struct PmuAttr *attr, struct pmu_task *task, struct kperf_config *config) {
    static const enum kperf_kind kinds[] = {
        [COUNTING] = KPERF_KIND_COUNTING,
        [SAMPLING] = KPERF_KIND_SAMPLING,
        [SPE_SAMPLING] = KPERF_KIND_SPE,
    };
    CLEANUP(builder_deinit) struct config_builder builder = {.config = config};

    task->new_threads = attr->includeNewFork;
    set_number(&builder, KPERF_OPT_KIND, kinds[task->type]);
    if (add_targets(&builder, attr, task->type == COUNTING) < 0 ||
        (task->type != SPE_SAMPLING && add_events(&builder, attr, task) < 0) ||
        (task->type != COUNTING && add_sampling(&builder, attr, task) < 0))
        return -1;
    return builder.failed ? fail_memory() : 0;
}

int attr_translate_traced(const struct PmuAttr *attr, struct pmu_task *task,
                          struct kperf_config *config) {
    CLEANUP(builder_deinit) struct config_builder builder = {.config = config};

    set_number(&builder, KPERF_OPT_KIND, KPERF_KIND_SAMPLING);
    if (add_targets(&builder, attr, false) < 0 || add_sampling(&builder, attr, task) < 0)
        return -1;
    return builder.failed ? fail_memory() : 0;
}
