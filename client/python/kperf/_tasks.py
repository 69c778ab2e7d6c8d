"""Counting and sampling tasks."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_uint
from typing import Any

from _libkperf import array, call, call_int, call_quietly, decode, status, structs

from ._results import PmuData


@dataclasses.dataclass
class EvtAttr:
    groupId: int = 0
    period: int = 0
    excludeUser: bool = False
    excludeKernel: bool = False


@dataclasses.dataclass
class PmuAttr:
    evtList: Sequence[str] | None = None
    pidList: Sequence[int] | None = None
    cpuList: Sequence[int] | None = None
    evtAttr: Sequence[EvtAttr | int] | None = None  # a number is a groupId
    sampleRate: int = 0
    useFreq: bool = False
    excludeUser: bool = False
    excludeKernel: bool = False
    excludeGuest: bool = False
    excludeHost: bool = False
    symbolMode: int = 0
    callStack: bool = False
    blockedSample: bool = False
    dataFilter: int = 0
    evFilter: int = 0
    minLatency: int = 0
    includeNewFork: bool = False
    branchSampleFilter: int = 0
    cgroupNameList: Sequence[str] | None = None
    enableUserAccess: bool = False
    enableBpf: bool = False
    enableOnExec: bool = False
    perThread: bool = False


def attr_struct(attr: PmuAttr) -> structs.PmuAttr:
    members = {field.name: getattr(attr, field.name) for field in dataclasses.fields(attr)}
    members["period"] = members.pop("sampleRate")
    members["evtAttr"] = [
        structs.EvtAttr(each)
        if isinstance(each, int)
        else structs.EvtAttr(*dataclasses.astuple(each))
        for each in attr.evtAttr or ()
    ]
    lists: list[tuple[str, str, Any]] = [
        ("evtList", "numEvt", c_char_p),
        ("pidList", "numPid", c_int),
        ("cpuList", "numCpu", c_int),
        ("evtAttr", "numEvtAttr", structs.EvtAttr),
        ("cgroupNameList", "numCgroup", c_char_p),
    ]
    for name, length, item in lists:
        members[name] = array(item, members[name])
        members[length] = len(members[name] or ())
    return structs.PmuAttr(**members)


def name_list(function: str, *arguments: Any) -> list[str]:
    """Calls a function that gives an array of names, and its length through a last argument."""
    count = c_uint()
    names = call(POINTER(c_char_p), function, *arguments, byref(count))
    return [decode(name) for name in names[: count.value]] if names else []


def open(collect_type: int, pmu_attr: PmuAttr) -> int:
    """A descriptor for a new, disabled task, or -1."""
    return call_int("PmuOpen", collect_type, byref(attr_struct(pmu_attr)))


def enable(pd: int) -> int:
    return call_int("PmuEnable", pd)


def disable(pd: int) -> int:
    return call_int("PmuDisable", pd)


def read(pd: int) -> PmuData:
    """The rows since the last enable or read. There are none after a failure: see errorno()."""
    rows = POINTER(structs.PmuData)()
    return PmuData(rows, call_int("PmuRead", pd, byref(rows)))


def stop(pd: int) -> None:
    call(None, "PmuStop", pd)


def exit(pd: int) -> None:
    call(None, "PmuExit", pd)


def close(pd: int) -> None:
    call(None, "PmuClose", pd)


def event_list(event_type: int) -> Iterator[str]:
    return iter(name_list("PmuEventList", event_type))


def resolvePmuDataSymbol(pmuData: PmuData) -> int:
    return call_int("ResolvePmuDataSymbol", pmuData._pointer)


def errorno() -> int:
    return status.code


def error() -> str:
    return status.message


def get_warn() -> int:
    return int(call_quietly(c_int, "GetWarn"))


def get_warn_msg() -> str:
    return decode(call_quietly(c_char_p, "GetWarnMsg"))
