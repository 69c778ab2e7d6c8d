"""Rates, modes, late names and raw records."""

import ctypes
import mmap
import os

import kperf

COUNTING, SAMPLING = kperf.PmuTaskType.COUNTING, kperf.PmuTaskType.SAMPLING


def touch_pages():
    for _ in range(1000):
        with mmap.mmap(-1, 1) as page:
            page[0] = 1


def collect(kind, work=touch_pages, **fields):
    pd = kperf.open(kind, kperf.PmuAttr(**{"evtList": ["page-faults"], "pidList": [os.getpid()], **fields}))
    assert pd != -1, kperf.error()
    assert kperf.enable(pd) == 0
    work()
    assert kperf.disable(pd) == 0
    data = kperf.read(pd)
    kperf.exit(pd)
    kperf.close(pd)
    assert data.len == len(data) > 0
    return data


def periods(**fields):
    return {row.period for row in collect(SAMPLING, **fields).iter}


assert periods(evtAttr=[kperf.EvtAttr(-1, 20)]) == {20}
assert periods(evtAttr=[kperf.EvtAttr(-1, 20)], sampleRate=10) == {10}
assert periods(sampleRate=10, cpuList=[-1], excludeGuest=True) == {10}
assert periods(sampleRate=10, perThread=True) == {10}

for fields in {"enableBpf": True}, {"enableUserAccess": True, "pidList": [0], "cpuList": [-1]}:
    (row,) = collect(COUNTING, **fields)
    assert row.evt == "page-faults" and 1000 <= row.count < 1500, row.count
assert kperf.open(COUNTING, kperf.PmuAttr(["page-faults"], [os.getpid()], enableUserAccess=True)) == -1
assert kperf.errorno() == 1077

attr = kperf.PmuAttr()
attr.evtList = ["page-faults"]
attr.pidList = [os.getpid()]
attr.perThread = True
assert kperf.open(COUNTING, attr) == -1 and kperf.errorno() == 1089

data = collect(SAMPLING, sampleRate=10, symbolMode=kperf.SymbolMode.RESOLVE_DELAY_ELF)
assert kperf.resolvePmuDataSymbol(data) == 0
assert all(os.path.exists(row.stack.symbol.module) for row in data.iter)
assert all(row.pid == os.getpid() and row.cpuTopo.coreId == row.cpu for row in data.iter)

with open("/dev/zero") as file:
    data = collect(SAMPLING, lambda: os.lseek(file.fileno(), 12345, 0), evtList=["syscalls:sys_enter_lseek"], sampleRate=1)
(row,) = data.iter
offset = ctypes.c_long()
assert kperf.get_field(row, "offset", ctypes.pointer(offset)) == 0 and offset.value == 12345
offset = ctypes.c_long()
assert kperf.get_field(row, "offset", offset) == 0 and offset.value == 12345
assert kperf.get_field(row, "nothing", offset) == 1034
field = kperf.get_field_exp(row, "offset")
assert (field.field_name, field.offset, field.size) == ("offset", 24, 8)
assert "off_t offset" in field.field_str

assert kperf.SpeEvent.SPE_EV_RETIRED == 2 and kperf.HitDataSource.HIP_L1 == 18
assert kperf.BranchSampleFilter.KPERF_SAMPLE_BRANCH_NO_FLAGES == 1 << 14
assert "page-faults" in list(kperf.event_list(kperf.PmuEventType.ALL_EVENT))
