#include "lib/stat/tool_counts.h"

#include "lib/base/clock.h"
#include "lib/target/thread_map.h"

static bool is_cpu_time(const struct event *event) {
    return event->class == EVENT_TOOL && event->parts[0].attr.config != TOOL_DURATION_TIME;
}

static size_t account_count(const struct target *target) {
    size_t count = 0;

    if (target->kind == TARGET_SYSTEM) {
        CPUS_FOREACH (cpu, &target->cpus)
            count = (size_t)cpu + 1;
        return count;
    }
    ARRAY_FOREACH (task, &target->tasks)
        if (task->tid)
            return 0;
    return target->cpus_given ? 0 : MAX(target->cgroups.count, 1);
}

static int tool_counts_allocate(struct tool_counts *tools, const struct count_request *request) {
    ARRAY_FOREACH (event, &request->events->events) {
        size_t count = is_cpu_time(event) ? account_count(request->target) : 0;

        tools->wanted |= event->class == EVENT_TOOL;
        while (tools->accounts.count < count)
            if (array_push(&tools->accounts, (struct cpu_account){0}) < 0)
                return -ENOMEM;
    }
    return 0;
}

int tool_counts_init(struct tool_counts *tools, const struct count_request *request) {
    int r = tool_counts_allocate(tools, request);

    if (r == 0 && request->target->awaits_exec)
        tool_counts_update(tools, request->target, false);
    return r;
}

void tool_counts_deinit(struct tool_counts *tools) {
    array_deinit(&tools->accounts);
}

/* A process takes its time with it when it leaves the tree, so the kernel's figures can fall. */
static void account_update(struct cpu_account *account, struct cpu_times now, uint64_t members,
                           bool ran) {
    if (ran && members == account->members) {
        if (now.user_ns < account->last.user_ns || now.system_ns < account->last.system_ns)
            return;
        account->total.user_ns += now.user_ns - account->last.user_ns;
        account->total.system_ns += now.system_ns - account->last.system_ns;
    }
    account->last = now;
    account->members = members;
}

static void update_processes(struct cpu_account *account, const struct target *target, bool ran) {
    CLEANUP(thread_map_deinit) struct thread_map tree = {0};
    struct target whole = {.kind = TARGET_TASKS, .tasks = target->tasks};
    struct cpu_times now = {0};
    uint64_t members = 0;

    if (thread_map_take(&tree, &whole) < 0)
        tree.processes.count = 0;
    /* Parents come first, so a child that is reaped meanwhile is never counted twice. */
    ARRAY_FOREACH (pid, &tree.processes) {
        CLEANUP(closep) int fd = proc_open(*pid, PROC_PROCESS_STAT);
        struct proc_stat stat;

        if (fd < 0 || proc_reread_stat(fd, &stat) < 0)
            continue;
        cpu_times_add(&now, stat.times);
        ARRAY_FOREACH (task, &target->tasks)
            members += task->pid == *pid;
    }
    account_update(account, now, members, ran);
}

static void update_cgroup(struct cpu_account *account, int directory, bool ran) {
    struct cpu_times now = {0};
    bool known = cpu_times_add_cgroup(&now, directory);

    account_update(account, now, known, ran);
}

struct cpu_update {
    struct tool_counts *tools;
    bool ran;
};

static void update_cpu(void *context, size_t cpu, struct cpu_times now) {
    const struct cpu_update *update = context;

    if (cpu < update->tools->accounts.count)
        account_update(&update->tools->accounts.items[cpu], now, 1, update->ran);
}

void tool_counts_update(struct tool_counts *tools, const struct target *target, bool ran) {
    uint64_t now = tools->wanted ? clock_now_ns() : 0;

    tools->duration_ns += ran ? now - tools->updated_at : 0;
    tools->updated_at = now;
    if (!tools->accounts.count)
        return;
    if (target->kind == TARGET_SYSTEM)
        cpu_times_for_each_cpu(update_cpu, &(struct cpu_update){tools, ran});
    if (target->kind == TARGET_TASKS)
        update_processes(tools->accounts.items, target, ran);
    for (size_t i = 0; target->kind == TARGET_CGROUPS && i < target->cgroups.count; i++)
        update_cgroup(&tools->accounts.items[i], target->cgroups.items[i].fd, ran);
}

void tool_counts_reset(struct tool_counts *tools, const struct target *target) {
    tools->duration_ns = 0;
    ARRAY_FOREACH (account, &tools->accounts)
        account->total = (struct cpu_times){0};
    tool_counts_update(tools, target, false);
}

/* The ticks that were seen give the share, and `clock_ns`, if it is more, the whole. */
static struct scaled_count account_estimate(const struct cpu_account *account,
                                            const struct event *event, uint64_t clock_ns) {
    bool user = event->parts[0].attr.config == TOOL_USER_TIME;
    uint64_t raw = user ? account->total.user_ns : account->total.system_ns;
    uint64_t seen = account->total.user_ns + account->total.system_ns;

    return (struct scaled_count){
        .value = seen ? scale_count(raw, MAX(clock_ns, seen), seen) : 0,
        .raw = raw,
        .enabled_ns = MAX(clock_ns, seen),
        .running_ns = seen,
        .present = true,
        .scaled = true,
    };
}

static bool can_fill_cpu_time(const struct tool_counts *tools, const struct target *target,
                              enum aggr_mode mode) {
    ARRAY_FOREACH (account, &tools->accounts)
        if (target->kind == TARGET_CGROUPS && !account->members && !account->total.user_ns &&
            !account->total.system_ns && tools->updated_at)
            return false;
    return tools->accounts.count &&
           (target->kind == TARGET_SYSTEM || mode == AGGR_GLOBAL || mode == AGGR_CGROUP);
}

static int fill_cpu_time(const struct tool_counts *tools, const struct count_request *request,
                         size_t index, struct count_table *table) {
    const struct event *event = &request->events->events.items[index];
    const struct target *target = request->target;
    bool can_fill = can_fill_cpu_time(tools, target, table->mode);
    uint64_t clock_ns = 0;

    ARRAY_FOREACH (row, &table->rows) {
        struct scaled_count *count = &row->counts[index];

        clock_ns += count->raw;
        *count = (struct scaled_count){.present = count->present, .unsupported = !can_fill};
    }
    if (!can_fill) {
        warnings_add(request->warnings, "cpuTimeUnknown",
                     "The kernel keeps user_time and system_time only for whole processes, CPUs "
                     "and v2 cgroups, and a process's or cgroup's cannot be split. Count "
                     "task-clock instead.");
        return 0;
    }
    for (int32_t i = 0; i < (int32_t)tools->accounts.count; i++) {
        struct scaled_count count = account_estimate(&tools->accounts.items[i], event, clock_ns);
        bool by_cpu = target->kind == TARGET_SYSTEM;
        struct aggr_id id = {by_cpu ? i : -1, -1, -1, .cgroup = target->cgroups.count ? i : -1};
        struct scaled_count *row;

        if (by_cpu && !(cpus_has(&target->cpus, i) && tools->accounts.items[i].members))
            continue;

        int r = count_table_find(table, &id, &row);

        if (r < 0)
            return r;
        scaled_count_add(&row[index], &count);
        if (count.enabled_ns && !count.running_ns)
            warnings_add(request->warnings, "cpuTimeUnknown",
                         "user_time and system_time are unknown: the target ran for less than a "
                         "clock tick, or was reaped before they were read. task-clock has their "
                         "sum.");
    }
    return 0;
}

int tool_counts_fill(const struct tool_counts *tools, const struct count_request *request,
                     struct count_table *table) {
    uint64_t ns = tools->duration_ns;

    if (!tools->wanted)
        return 0;
    warnings_remove(request->warnings, "cpuTimeUnknown");
    for (size_t i = 0; i < table->event_count; i++) {
        const struct event *event = &request->events->events.items[i];
        int r = is_cpu_time(event) ? fill_cpu_time(tools, request, i, table) : 0;

        if (r < 0)
            return r;
        if (event->class != EVENT_TOOL || is_cpu_time(event))
            continue;
        ARRAY_FOREACH (row, &table->rows)
            row->counts[i] = (struct scaled_count){
                .value = ns, .raw = ns, .enabled_ns = ns, .running_ns = ns, .present = true};
    }
    return 0;
}

void tool_counts_save(const struct tool_counts *tools, struct buffer *out) {
    if (!tools->wanted)
        return;
    buffer_varint(out, tools->duration_ns);
    buffer_varint(out, tools->updated_at);
    ARRAY_FOREACH (account, &tools->accounts)
        buffer_append(out, account, sizeof(*account));
}

int tool_counts_restore(struct tool_counts *tools, const struct count_request *request,
                        struct cursor *in) {
    int r = tool_counts_allocate(tools, request);

    if (r < 0 || !tools->wanted)
        return r;
    tools->duration_ns = cursor_varint(in);
    tools->updated_at = cursor_varint(in);
    ARRAY_FOREACH (account, &tools->accounts)
        cursor_copy(in, account, sizeof(*account));
    return in->failed ? -EBADMSG : 0;
}
