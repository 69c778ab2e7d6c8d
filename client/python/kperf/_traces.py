"""Traces of system calls and of functions."""

from __future__ import annotations

import ctypes
import dataclasses
from collections.abc import Iterator, Sequence
from ctypes import POINTER, byref, c_char_p, c_int

from _libkperf import array, call, call_int, call_quietly, copy, encode, structs
from ksym import Stack, _copy_stack

from ._results import CopiedResults
from ._tasks import name_list


@dataclasses.dataclass
class PmuTraceAttr:
    funcs: Sequence[str] | None = None
    pidList: Sequence[int] | None = None
    cpuList: Sequence[int] | None = None
    callStack: bool = False
    symbolMode: int = 0


@dataclasses.dataclass(frozen=True)
class ImplPmuTraceData:
    funcs: str
    startTs: int
    elapsedTime: float  # milliseconds
    pid: int
    tid: int
    cpu: int
    comm: str
    stack: Stack | None


class PmuTraceData(CopiedResults[ImplPmuTraceData]):
    pass


@dataclasses.dataclass
class SymbolSource:
    moduleName: str
    symbolName: str


@dataclasses.dataclass
class UTraceAttr:
    symSrc: Sequence[SymbolSource | tuple[str, str]] | None = None
    pidList: Sequence[int] | None = None
    fetchG: bool = False


@dataclasses.dataclass(frozen=True)
class UTraceData:
    addr: int
    comm: str
    tid: int
    cpu: int
    timestamp: int
    gPtr: int
    module: str
    func: str
    isRet: int


class UTraceDataList(CopiedResults[UTraceData]):
    pass


def trace_open(trace_type: int, pmu_trace_attr: PmuTraceAttr) -> int:
    """A descriptor for a new, disabled trace of system calls, or -1."""
    attr = pmu_trace_attr
    struct = structs.PmuTraceAttr(
        funcs=array(c_char_p, attr.funcs),
        numFuncs=len(attr.funcs or ()),
        pidList=array(c_int, attr.pidList),
        numPid=len(attr.pidList or ()),
        cpuList=array(c_int, attr.cpuList),
        numCpu=len(attr.cpuList or ()),
        callStack=attr.callStack,
        symbolMode=attr.symbolMode,
    )
    return call_int("PmuTraceOpen", trace_type, byref(struct))


def trace_enable(pd: int) -> int:
    return call_int("PmuTraceEnable", pd)


def trace_disable(pd: int) -> int:
    return call_int("PmuTraceDisable", pd)


def trace_read(pd: int) -> PmuTraceData:
    """The calls since the last enable or read. There are none after a failure: see errorno()."""
    rows = POINTER(structs.PmuTraceData)()
    stacks: dict[int | None, Stack | None] = {}
    calls = PmuTraceData()
    try:
        for index in range(call_int("PmuTraceRead", pd, byref(rows))):
            address = ctypes.cast(rows[index].stack, ctypes.c_void_p).value
            if address not in stacks:
                stacks[address] = _copy_stack(rows[index].stack)
            calls.append(copy(ImplPmuTraceData, rows[index], stack=stacks[address]))
    finally:
        call_quietly(None, "PmuTraceDataFree", rows)
    return calls


def trace_close(pd: int) -> None:
    call(None, "PmuTraceClose", pd)


def sys_call_func_list() -> Iterator[str]:
    return iter(name_list("PmuSysCallFuncList"))


def u_trace_open(trace_attr: UTraceAttr) -> int:
    """A descriptor for a new, disabled trace of functions, or -1."""
    names = [
        each if isinstance(each, tuple) else (each.moduleName, each.symbolName)
        for each in trace_attr.symSrc or ()
    ]
    sources = [structs.SymbolSource(encode(module), encode(symbol)) for module, symbol in names]
    struct = structs.UTraceAttr(
        symSrc=array(structs.SymbolSource, sources),
        numSym=len(sources),
        pidList=array(c_int, trace_attr.pidList),
        numPid=len(trace_attr.pidList or ()),
        fetchG=trace_attr.fetchG,
    )
    return call_int("UTraceOpen", byref(struct))


def u_trace_enable(pd: int) -> int:
    return call_int("UTraceEnable", pd)


def u_trace_disable(pd: int) -> int:
    return call_int("UTraceDisable", pd)


def u_trace_read(pd: int) -> UTraceDataList:
    """The entries and returns of the calls that have ended since the last enable or read."""
    rows = POINTER(structs.UTraceData)()
    count = call_int("UTraceRead", pd, byref(rows))
    try:
        return UTraceDataList(copy(UTraceData, rows[index]) for index in range(count))
    finally:
        call_quietly(None, "UTraceDataFree", rows)


def u_trace_close(pd: int) -> None:
    call(None, "UTraceClose", pd)
