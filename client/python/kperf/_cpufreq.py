"""CPU frequencies, in Hz."""

from __future__ import annotations

import dataclasses
from ctypes import POINTER, byref, c_int64, c_uint

from _libkperf import call, call_int, copy, structs

from ._results import CopiedResults


@dataclasses.dataclass(frozen=True)
class ImplCpuFreqDetail:
    cpuId: int
    minFreq: int
    maxFreq: int
    avgFreq: int


class CpuFreqDetail(CopiedResults[ImplCpuFreqDetail]):
    pass


def get_cpu_freq(core: int) -> int:
    return int(call(c_int64, "PmuGetCpuFreq", core))


def open_cpu_freq_sampling(period: int) -> int:
    return call_int("PmuOpenCpuFreqSampling", period)


def read_cpu_freq_detail() -> CpuFreqDetail:
    count = c_uint()
    details = call(POINTER(structs.PmuCpuFreqDetail), "PmuReadCpuFreqDetail", byref(count))
    return CpuFreqDetail(copy(ImplCpuFreqDetail, each) for each in details[: count.value])


def close_cpu_freq_sampling() -> None:
    call(None, "PmuCloseCpuFreqSampling")
