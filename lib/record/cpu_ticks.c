#include "lib/record/cpu_ticks.h"

#include "lib/base/file.h"
#include "lib/proc/proc.h"

#include <fcntl.h>

#define STAT_FILE_MAX (16 * MIB)

static void add_task(struct cpu_ticks *sum, int32_t id, enum proc_file file) {
    CLEANUP(closep) int fd = proc_open(id, file);
    struct proc_stat stat;

    if (fd < 0 || proc_reread_stat(fd, &stat) < 0)
        return;
    sum->user += stat.cpu_ticks - stat.system_ticks + stat.reaped_user_ticks;
    sum->system += stat.system_ticks + stat.reaped_system_ticks;
}

static bool target_names(const struct target *target, int32_t pid) {
    ARRAY_FOREACH (named, &target->tasks)
        if (named->pid == pid)
            return true;
    return false;
}

/* A descendant's time is its own while it lives, and then passes to the parent that reaps it. */
static void add_tasks(struct cpu_ticks *sum, const struct task_table *tasks) {
    ARRAY_FOREACH (named, &tasks->target->tasks)
        add_task(sum, named->tid ?: named->pid, named->tid ? PROC_STAT : PROC_PROCESS_STAT);
    TABLE_FOREACH (slot, &tasks->by_pid) {
        const struct sampled_process *process = table_pointer(slot->value);
        const struct sampled_task *leader = task_table_find(tasks, process->pid);

        if (leader && !leader->exited_at && process->pid > 0 &&
            !target_names(tasks->target, process->pid))
            add_task(sum, process->pid, PROC_PROCESS_STAT);
    }
}

static const char *read_text(int directory, const char *path, struct buffer *content) {
    CLEANUP(closep) int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);

    return fd < 0 || file_read_all(fd, STAT_FILE_MAX, content) < 0 ? ""
                                                                   : (const char *)content->data;
}

static uint64_t ticks_after(const char *text, const char *key) {
    const char *at = strstr(text, key);

    return at ? strtoull(at + strlen(key), NULL, 10) / (CPU_TICK_NS / NS_PER_US) : 0;
}

static void add_cgroup(struct cpu_ticks *sum, int fd) {
    CLEANUP(buffer_deinit) struct buffer content = {0};
    const char *text = read_text(fd, "cpu.stat", &content);

    sum->user += ticks_after(text, "\nuser_usec ");
    sum->system += ticks_after(text, "\nsystem_usec ");
}

static void add_cpus(struct cpu_ticks *sum, const struct cpus *cpus) {
    enum {
        CPU,
        USER,
        NICE,
        SYSTEM,
        IDLE,
        IOWAIT,
        IRQ,
        SOFTIRQ,
        FIELD_COUNT
    };
    CLEANUP(buffer_deinit) struct buffer content = {0};
    const char *line = read_text(AT_FDCWD, "/proc/stat", &content);

    while ((line = strstr(line, "\ncpu"))) {
        uint64_t fields[FIELD_COUNT];

        line += strlen("\ncpu");
        for (size_t i = 0; i < FIELD_COUNT; i++)
            fields[i] = strtoull(line, (char **)&line, 10);
        if (fields[CPU] >= CPUS_MAX || !cpus_has(cpus, (int)fields[CPU]))
            continue;
        sum->user += fields[USER] + fields[NICE];
        sum->system += fields[SYSTEM] + fields[IRQ] + fields[SOFTIRQ];
    }
}

struct cpu_ticks cpu_ticks_read(const struct task_table *tasks) {
    const struct target *target = tasks->target;
    struct cpu_ticks sum = {0};

    if (!target->creds)
        return sum;
    if (target->kind == TARGET_TASKS)
        add_tasks(&sum, tasks);
    else if (target->kind == TARGET_SYSTEM)
        add_cpus(&sum, &target->cpus);
    ARRAY_FOREACH (cgroup, &target->cgroups)
        add_cgroup(&sum, cgroup->fd);
    return sum;
}
