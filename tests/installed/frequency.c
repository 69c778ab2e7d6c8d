/* CPU frequencies. A virtual machine has no cpufreq, and must say so. */
#include "check.h"

int main(void) {
    unsigned count = 0;

    REFUSED(PmuGetCpuFreq(99999), -1, 1062);
    REFUSED(PmuOpenCpuFreqSampling(0), -1, 1067);
    REFUSED(PmuOpenCpuFreqSampling(10001), -1, 1067);

    int present = access("/sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", R_OK) == 0;
    if (present) {
        CHECK(PmuGetCpuFreq(0) > 10000000);
        EQUAL(PmuOpenCpuFreqSampling(1), 0);
        EQUAL(PmuOpenCpuFreqSampling(1), 0);
        usleep(20000);
    } else {
        REFUSED(PmuGetCpuFreq(0), -1, 1062);
        REFUSED(PmuOpenCpuFreqSampling(1), -1, 1062);
    }

    struct PmuCpuFreqDetail *cpus = PmuReadCpuFreqDetail(&count);
    CHECK(cpus && count >= sysconf(_SC_NPROCESSORS_ONLN));
    EQUAL(cpus[0].cpuId, 0);
    EQUAL(cpus[0].minFreq > 0, present);
    CHECK(cpus[0].minFreq <= cpus[0].avgFreq && cpus[0].avgFreq <= cpus[0].maxFreq);
    PmuCloseCpuFreqSampling();
    return 0;
}
