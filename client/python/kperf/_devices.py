"""Metrics of memory, caches and PCIe devices, on Kunpeng processors."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from ctypes import POINTER, byref, c_uint
from typing import Any

from _libkperf import array, call_int, call_quietly, decode, encode, structs

from ._constants import PmuMetricMode
from ._results import CopiedResults, PmuData
from ._tasks import name_list


@dataclasses.dataclass
class PmuDeviceAttr:
    metric: int
    bdf: str | None = None
    port: str | None = None


@dataclasses.dataclass(frozen=True)
class ImplPmuDeviceData:
    """Of the members after `mode`, those that it does not name are 0 or empty."""

    metric: int
    count: float
    mode: int
    coreId: int = 0
    numaId: int = 0
    clusterId: int = 0
    bdf: str = ""
    port: str = ""
    channelId: int = 0
    ddrNumaId: int = 0
    socketId: int = 0


class PmuDeviceData(CopiedResults[ImplPmuDeviceData]):
    pass


def _attr_array(attrs: Sequence[PmuDeviceAttr]) -> Any:
    def text(value: str | None) -> bytes | None:
        return encode(value) if value else None

    items = [structs.PmuDeviceAttr(each.metric, text(each.bdf), text(each.port)) for each in attrs]
    return array(structs.PmuDeviceAttr, items)


def _copy_result(item: Any) -> ImplPmuDeviceData:
    key: dict[str, Any]
    if item.mode == PmuMetricMode.PMU_METRIC_BDF:
        key = dict.fromkeys(("bdf", "port"), decode(item.bdf))
    elif item.mode == PmuMetricMode.PMU_METRIC_CHANNEL:
        key = {name: getattr(item, name) for name in ("channelId", "ddrNumaId", "socketId")}
    else:
        names = {
            PmuMetricMode.PMU_METRIC_CORE: "coreId",
            PmuMetricMode.PMU_METRIC_NUMA: "numaId",
            PmuMetricMode.PMU_METRIC_CLUSTER: "clusterId",
        }
        key = {names[item.mode]: item.coreId}
    return ImplPmuDeviceData(item.metric, item.count, item.mode, **key)


def device_open(device_attr: Sequence[PmuDeviceAttr]) -> int:
    """A descriptor for a new, disabled counting task, or -1."""
    return call_int("PmuDeviceOpen", _attr_array(device_attr), len(device_attr))


def get_device_metric(pmu_data: PmuData, device_attr: Sequence[PmuDeviceAttr]) -> PmuDeviceData:
    """There are no results after a failure: see errorno()."""
    attrs, results = _attr_array(device_attr), POINTER(structs.PmuDeviceData)()
    count = call_int(
        "PmuGetDevMetric", pmu_data._pointer, len(pmu_data), attrs, len(device_attr), byref(results)
    )
    copied = PmuDeviceData(_copy_result(results[index]) for index in range(count))
    call_quietly(None, "DevDataFree", results)
    return copied


def device_bdf_list(bdf_type: int) -> list[str]:
    return name_list("PmuDeviceBdfList", bdf_type)


def _cpu_list(function: str, number: int) -> list[int]:
    cpus = POINTER(c_uint)()
    return [cpus[index] for index in range(call_int(function, number, byref(cpus)))]


def get_cluster_core(clusterId: int) -> list[int]:
    return _cpu_list("PmuGetClusterCore", clusterId)


def get_numa_core(numaId: int) -> list[int]:
    return _cpu_list("PmuGetNumaCore", numaId)
