/* Device metrics, on a machine that is no Kunpeng. */
#include "check.h"

_Static_assert(PMU_DDR_READ_BW == 0 && PMU_L3_LAT == 5 && PMU_HHA_CROSS_SOCKET == 15, "metric");
_Static_assert(PMU_METRIC_INVALID == 0 && PMU_METRIC_CHANNEL == 5, "mode");

int main(void) {
    struct PmuDeviceAttr attr = {.metric = PMU_DDR_READ_BW};
    struct PmuDeviceData *results = NULL;
    unsigned *cores, count;
    char path[64];
    int length = PmuGetNumaCore(0, &cores);

    CHECK(length > 0);
    for (int i = 0; i < length; i++) {
        snprintf(path, sizeof path, "/sys/devices/system/node/node0/cpu%u", cores[i]);
        EQUAL(access(path, F_OK), 0);
        CHECK(i == 0 || cores[i] > cores[i - 1]);
    }
    REFUSED(PmuGetNumaCore(9999, &cores), -1, 1016);

    REFUSED(PmuDeviceOpen(NULL, 0), -1, 1061);
    REFUSED(PmuDeviceOpen(&attr, 1), -1, 1066);
    CHECK(strstr(Perror(), "Kunpeng"));
    REFUSED(PmuGetDevMetric(NULL, 0, &attr, 1, &results), -1, 1060);
    REFUSED(PmuDeviceBdfList((enum PmuBdfType)2, &count), NULL, 1064);
    DevDataFree(results);
    return 0;
}
