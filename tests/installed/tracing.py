"""System calls and functions, traced in this process."""

import os
import time

import kperf

me = os.getpid()
assert {"getppid", "fdatasync"} < set(kperf.sys_call_func_list())

sleeps = ["clock_nanosleep", "pselect6"]
pd = kperf.trace_open(kperf.PmuTraceType.TRACE_SYS_CALL, kperf.PmuTraceAttr(funcs=["getppid", *sleeps], pidList=[me]))
assert pd >= 0 and kperf.trace_enable(pd) == 0
os.getppid()
time.sleep(0.02)
assert kperf.trace_disable(pd) == 0
data = kperf.trace_read(pd)
quick, slow = sorted(data.iter, key=lambda row: row.startTs)
assert data.len == 2 and (quick.funcs, quick.pid, quick.tid) == ("getppid", me, me)
assert slow.funcs in sleeps and 10 < slow.elapsedTime < 20_000
data.free()
assert kperf.trace_read(pd).len == 0
kperf.trace_close(pd)
assert kperf.trace_open(kperf.PmuTraceType.TRACE_SYS_CALL, kperf.PmuTraceAttr(funcs=["no_such_call"], pidList=[me])) == -1
assert kperf.errorno() == 1039

with open("/proc/self/maps") as maps:
    libc = next(line.split()[-1] for line in maps if "/libc.so" in line or "/libc-" in line)
sources = [kperf.SymbolSource(libc, "getppid")]
pd = kperf.u_trace_open(kperf.UTraceAttr(symSrc=sources, pidList=[me]))
assert pd >= 0 and kperf.u_trace_enable(pd) == 0
for _ in range(3):
    os.getppid()
assert kperf.u_trace_disable(pd) == 0
data = kperf.u_trace_read(pd)
assert data.len == 6 and [row.isRet for row in data.iter] == [0, 1] * 3
assert {(row.module, row.func, row.tid) for row in data.iter} == {(libc, "getppid", me)}
kperf.u_trace_close(pd)
assert kperf.u_trace_open(kperf.UTraceAttr(symSrc=sources)) == -1 and kperf.errorno() == 1081
