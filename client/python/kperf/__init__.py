"""The Python interface of openEuler's libkperf, served by kperfd.

As there, functions give C's codes and do not raise: see errorno() and error(). New programs will
find the package kperf_client easier.
"""

from ._constants import (
    BranchSampleFilter,
    Error,
    HitDataSource,
    PmuEventType,
    PmuTaskType,
    SpeEvent,
    SpeEventFilter,
    SpeFilter,
    SymbolMode,
)
from ._cpufreq import (
    CpuFreqDetail,
    close_cpu_freq_sampling,
    get_cpu_freq,
    open_cpu_freq_sampling,
    read_cpu_freq_detail,
)
from ._fields import PointerEvt, SampleRawField, get_field, get_field_exp
from ._files import begin_write, dump, end_write, write_data
from ._results import CpuTopology, ImplPmuData, PmuData, PmuDataExt
from ._tasks import (
    EvtAttr,
    PmuAttr,
    close,
    disable,
    enable,
    error,
    errorno,
    event_list,
    exit,
    get_warn,
    get_warn_msg,
    open,
    read,
    resolvePmuDataSymbol,
    stop,
)

__all__ = [
    "BranchSampleFilter",
    "CpuFreqDetail",
    "CpuTopology",
    "Error",
    "EvtAttr",
    "HitDataSource",
    "ImplPmuData",
    "PmuAttr",
    "PmuData",
    "PmuDataExt",
    "PmuEventType",
    "PmuTaskType",
    "PointerEvt",
    "SampleRawField",
    "SpeEvent",
    "SpeEventFilter",
    "SpeFilter",
    "SymbolMode",
    "begin_write",
    "close",
    "close_cpu_freq_sampling",
    "disable",
    "dump",
    "enable",
    "end_write",
    "error",
    "errorno",
    "event_list",
    "exit",
    "get_cpu_freq",
    "get_field",
    "get_field_exp",
    "get_warn",
    "get_warn_msg",
    "open",
    "open_cpu_freq_sampling",
    "read",
    "read_cpu_freq_detail",
    "resolvePmuDataSymbol",
    "stop",
    "write_data",
]
