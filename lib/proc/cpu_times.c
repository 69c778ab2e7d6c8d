#include "lib/proc/cpu_times.h"

#include "lib/base/clock.h"
#include "lib/base/file.h"

#include <fcntl.h>

#define STAT_FILE_MAX (16 * MIB)

/* Empty if the file cannot be read. */
static char *read_text(int directory, const char *path, struct buffer *text) {
    CLEANUP(closep) int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);

    return fd < 0 || file_read_all(fd, STAT_FILE_MAX, text) < 0 ? "" : (char *)text->data;
}

bool cpu_times_add_cgroup(struct cpu_times *sum, int directory) {
    CLEANUP(buffer_deinit) struct buffer file = {0};
    const char *text = read_text(directory, "cpu.stat", &file);
    const char *user = strstr(text, "user_usec ");
    const char *system = strstr(text, "system_usec ");

    if (!user || !system)
        return false;
    sum->user_ns += strtoull(strchr(user, ' '), NULL, 10) * NS_PER_US;
    sum->system_ns += strtoull(strchr(system, ' '), NULL, 10) * NS_PER_US;
    return true;
}

void cpu_times_for_each_cpu(void (*see)(void *context, size_t cpu, struct cpu_times times),
                            void *context) {
    enum {
        CPU,
        USER,
        NICE,
        SYSTEM,
        IDLE,
        IOWAIT,
        IRQ,
        SOFTIRQ,
        STEAL,
        GUEST,
        GUEST_NICE,
        FIELDS
    };
    CLEANUP(buffer_deinit) struct buffer file = {0};

    for (char *at = read_text(AT_FDCWD, "/proc/stat", &file); (at = strstr(at, "\ncpu"));) {
        uint64_t fields[FIELDS];

        at += strlen("\ncpu");
        for (size_t i = 0; i < FIELDS; i++)
            fields[i] = strtoull(at, &at, 10);
        see(context, fields[CPU],
            (struct cpu_times){(fields[USER] + fields[NICE]) * CPU_TICK_NS,
                               (fields[SYSTEM] + fields[IRQ] + fields[SOFTIRQ]) * CPU_TICK_NS,
                               (fields[GUEST] + fields[GUEST_NICE]) * CPU_TICK_NS});
    }
}
