#include "lib/proc/cpus.h"

#include "lib/base/file.h"

#include <fcntl.h>

int cpus_next(const struct cpus *cpus, int from) {
    for (int cpu = MAX(from, 0); cpu < CPUS_MAX; cpu = (cpu / 64 + 1) * 64) {
        uint64_t rest = cpus->words[cpu / 64] >> (cpu % 64);

        if (rest)
            return cpu + __builtin_ctzll(rest);
    }
    return -1;
}

size_t cpus_count(const struct cpus *cpus) {
    size_t count = 0;

    for (size_t i = 0; i < COUNT_OF(cpus->words); i++)
        count += cpus->words[i] ? (size_t)__builtin_popcountll(cpus->words[i]) : 0;
    return count;
}

void cpus_intersect(struct cpus *cpus, const struct cpus *other) {
    for (size_t i = 0; i < COUNT_OF(cpus->words); i++)
        cpus->words[i] &= other->words[i];
}

static int take_cpu(const char **at) {
    int cpu = 0;

    *at += strspn(*at, " ");
    if (**at < '0' || **at > '9')
        return -EINVAL;
    for (; **at >= '0' && **at <= '9'; (*at)++) {
        cpu = cpu * 10 + (**at - '0');
        if (cpu >= CPUS_MAX)
            return -ERANGE;
    }
    *at += strspn(*at, " \n");
    return cpu;
}

int cpus_parse(const char *text, struct cpus *out) {
    struct cpus cpus = {0};

    for (bool more = text[strspn(text, " \n")] != 0; more; more = *text++ == ',') {
        int first = take_cpu(&text);
        int last = first;

        if (first >= 0 && *text == '-') {
            text++;
            last = take_cpu(&text);
        }
        if (last < 0)
            return last;
        if (last < first || (*text && *text != ','))
            return -EINVAL;
        for (int cpu = first; cpu <= last; cpu++)
            cpus_add(&cpus, cpu);
    }
    *out = cpus;
    return 0;
}

void cpus_format(const struct cpus *cpus, struct buffer *out) {
    const char *separator = "";

    for (int first = cpus_next(cpus, 0); first >= 0; separator = ",") {
        int last = first;

        while (cpus_has(cpus, last + 1))
            last++;
        buffer_printf(out, "%s%d", separator, first);
        if (last > first)
            buffer_printf(out, "-%d", last);
        first = cpus_next(cpus, last + 1);
    }
}

int cpus_read(int directory, const char *path, struct cpus *out) {
    CLEANUP(closep) int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    CLEANUP(buffer_deinit) struct buffer text = {0};

    if (fd < 0)
        return negative_errno();

    int r = file_read_all(fd, CPUS_MAX * sizeof("8191"), &text);

    return r < 0 ? r : cpus_parse((const char *)text.data, out);
}
