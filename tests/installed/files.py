"""Rows written as text, and as a perf.data that perf reads."""

import os
import subprocess

import kperf

attr = kperf.PmuAttr(["cpu-clock"], [os.getpid()], sampleRate=1_000_000, symbolMode=kperf.SymbolMode.RESOLVE_ELF)
pd = kperf.open(kperf.PmuTaskType.SAMPLING, attr)
assert pd != -1, kperf.error()
kperf.enable(pd)
sum(n * n for n in range(1_000_000))
kperf.disable(pd)
data = kperf.read(pd)
assert len(data) > 0

kperf.dump(data, "python.txt", 0)
with open("python.txt") as file:
    lines = [line.split() for line in file if line.strip()]
assert [line[:6] for line in lines] == [
    [row.comm, str(row.pid), str(row.tid), str(row.cpu), "1000000", "cpu-clock"] for row in data
]
assert [int(line[7], 16) for line in lines] == [row.stack.symbol.addr for row in data]

file = kperf.begin_write("python.data", attr, 1)
assert file, kperf.error()
assert kperf.write_data(file, data) == 0
kperf.end_write(file)
addresses = subprocess.check_output(["perf", "script", "-i", "python.data", "-F", "ip"]).split()
assert sorted(int(text, 16) for text in addresses) == sorted(row.stack.symbol.addr for row in data)
kperf.close(pd)
