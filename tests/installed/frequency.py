"""CPU frequencies. A virtual machine has no cpufreq, and must say so."""

import os

import kperf

assert kperf.get_cpu_freq(99999) == -1 and kperf.errorno() == 1062
assert kperf.open_cpu_freq_sampling(0) == -1 and kperf.errorno() == 1067

present = os.path.exists("/sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq")
assert (kperf.get_cpu_freq(0) > 10_000_000) == present
assert kperf.open_cpu_freq_sampling(1) == (0 if present else -1)
detail = kperf.read_cpu_freq_detail()
cpus = list(detail.iter)
assert detail.len == len(cpus) >= os.cpu_count()
assert cpus[0].cpuId == 0 and (cpus[0].minFreq > 0) == present
assert cpus[0].minFreq <= cpus[0].avgFreq <= cpus[0].maxFreq
kperf.close_cpu_freq_sampling()
