/* CPU frequencies, from sysfs. */
#include "client/libkperf-pmu/internal.h"
#include "lib/base/file.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/sysinfo.h>

#define PERIOD_MAX_MS 10000

struct frequency_readings {
    uint64_t min, max, sum, count; /* kHz */
};

struct frequency_sampler {
    struct thread thread;
    pid_t owner; /* a forked child has the struct, and not the thread */
    int stop_fd, period_ms;
    unsigned cpu_count;
    struct frequency_readings cpus[]; /* under the registry's lock */
};

/* Both are under the registry's lock. */
static struct frequency_sampler *current;
static struct PmuCpuFreqDetail *details;

/* 0 if it cannot be read. */
static uint64_t read_khz(unsigned cpu) {
    char path[80];
    int64_t khz;

    snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%u/cpufreq/scaling_cur_freq", cpu);
    return file_read_int(AT_FDCWD, path, &khz) == 0 && khz > 0 ? (uint64_t)khz : 0;
}

int64_t PmuGetCpuFreq(unsigned core) {
    uint64_t khz = read_khz(core);

    status_clear();
    if (!khz)
        return fail(LIBPERF_ERR_CPUFREQ_NOT_CONFIG,
                    "CPU %u has no frequency in sysfs: it is offline, or has no cpufreq driver, as "
                    "in most virtual machines.",
                    core);
    return (int64_t)(khz * 1000);
}

static void readings_add(struct frequency_readings *readings, uint64_t khz) {
    if (!khz)
        return;
    readings->min = readings->count ? MIN(readings->min, khz) : khz;
    readings->max = MAX(readings->max, khz);
    readings->sum += khz;
    readings->count++;
}

static void *sampler_run(void *context) {
    struct frequency_sampler *sampler = context;

    do {
        for (unsigned cpu = 0; cpu < sampler->cpu_count; cpu++) {
            uint64_t khz = read_khz(cpu);
            LOCK_SCOPE(registry_lock());

            readings_add(&sampler->cpus[cpu], khz);
        }
    } while (poll(&(struct pollfd){sampler->stop_fd, POLLIN, 0}, 1, sampler->period_ms) <= 0);
    return NULL;
}

static void sampler_free(struct frequency_sampler *sampler) {
    if (sampler->owner == getpid()) {
        eventfd_write(sampler->stop_fd, 1);
        thread_join(&sampler->thread);
    }
    closep(&sampler->stop_fd);
    free(sampler);
}

DEFINE_CLEANUP(struct frequency_sampler, sampler_free)

int PmuOpenCpuFreqSampling(unsigned period) {
    unsigned count = (unsigned)get_nprocs_conf();

    status_clear();
    if (period < 1 || period > PERIOD_MAX_MS)
        return fail(LIBPERF_ERR_INVALID_CPU_FREQ_PERIOD, "The period must be from 1 to %d ms.",
                    PERIOD_MAX_MS);
    for (unsigned cpu = 0; cpu < count; cpu++)
        if (PmuGetCpuFreq(cpu) < 0)
            return -1;

    CLEANUP(sampler_freep)
    struct frequency_sampler *sampler =
        calloc(1, sizeof(*sampler) + count * sizeof(*sampler->cpus));
    if (!sampler)
        return fail_memory();
    *sampler = (struct frequency_sampler){
        .stop_fd = eventfd(0, EFD_CLOEXEC), .period_ms = (int)period, .cpu_count = count};
    if (sampler->stop_fd < 0)
        return fail_client(NULL, negative_errno(), UNKNOWN_ERROR);

    LOCK_SCOPE(registry_lock());
    if (current && current->owner == getpid())
        return 0;
    if (thread_start(&sampler->thread, "kperf-cpufreq", sampler_run, sampler) < 0)
        return fail(COMMON_ERR_NOMEM, "This program cannot start another thread.");
    sampler->owner = getpid();
    SWAP(current, sampler);
    return 0;
}

void PmuCloseCpuFreqSampling(void) {
    CLEANUP(sampler_freep) struct frequency_sampler *sampler = NULL;
    LOCK_SCOPE(registry_lock());

    status_clear();
    sampler = TAKE_PTR(current);
}

static struct frequency_readings take_readings(unsigned cpu) {
    struct frequency_readings readings = {0};
    LOCK_SCOPE(registry_lock());

    if (current && cpu < current->cpu_count)
        SWAP(readings, current->cpus[cpu]);
    return readings;
}

struct PmuCpuFreqDetail *PmuReadCpuFreqDetail(unsigned *cpuNum) {
    unsigned count = (unsigned)get_nprocs_conf();
    CLEANUP(freep) struct PmuCpuFreqDetail *list = calloc(count, sizeof(*list));

    status_clear();
    if (!cpuNum) {
        fail(LIBPERF_ERR_NULL_POINTER, "PmuReadCpuFreqDetail needs somewhere to put the length.");
        return NULL;
    }
    *cpuNum = list ? count : 0;
    if (!list) {
        fail_memory();
        return NULL;
    }
    for (unsigned cpu = 0; cpu < count; cpu++) {
        struct frequency_readings readings = take_readings(cpu);

        if (!readings.count)
            readings_add(&readings, read_khz(cpu));
        list[cpu] = (struct PmuCpuFreqDetail){(int)cpu, readings.min * 1000, readings.max * 1000,
                                              readings.sum / MAX(readings.count, 1) * 1000};
    }

    LOCK_SCOPE(registry_lock());
    SWAP(details, list);
    return details;
}
