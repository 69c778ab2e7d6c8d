"""Device metrics, on a machine that is no Kunpeng."""

import glob

import kperf

links = glob.glob("/sys/devices/system/node/node0/cpu[0-9]*")
assert list(kperf.get_numa_core(0)) == sorted(int(link.rpartition("cpu")[2]) for link in links)
assert not kperf.get_numa_core(9999) and kperf.errorno() == 1016

attrs = [
    kperf.PmuDeviceAttr(metric=kperf.PmuDeviceMetric.PMU_DDR_READ_BW),
    kperf.PmuDeviceAttr(metric=kperf.PmuDeviceMetric.PMU_PCIE_RX_MRD_BW, bdf="7a:01.0"),
]
assert kperf.device_open(attrs) == -1 and kperf.errorno() == 1066
assert "Kunpeng" in kperf.error()
assert kperf.device_open([]) == -1 and kperf.errorno() == 1061
assert not list(kperf.device_bdf_list(kperf.PmuBdfType.PMU_BDF_TYPE_PCIE))
assert kperf.PmuMetricMode.PMU_METRIC_CHANNEL == 5
