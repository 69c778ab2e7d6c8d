"""Lists of results, and the rows of a task."""

from __future__ import annotations

import ctypes
import dataclasses
import weakref
from collections.abc import Iterator
from typing import Any, TypeVar

from _libkperf import call_quietly, copy
from ksym import Stack, _copy_stack

T = TypeVar("T")


class CopiedResults(list[T]):
    """A list with libkperf's properties."""

    @property
    def len(self) -> int:
        return len(self)

    @property
    def iter(self) -> Iterator[T]:
        return iter(self)

    def free(self) -> None:
        self.clear()


@dataclasses.dataclass(frozen=True)
class CpuTopology:
    coreId: int
    numaId: int
    socketId: int


@dataclasses.dataclass(frozen=True)
class BranchSampleRecord:
    fromAddr: int
    toAddr: int
    cycles: int
    misPred: int
    predicted: int


@dataclasses.dataclass(frozen=True)
class PmuDataExt:
    pa: int
    va: int
    event: int
    lat: int
    source: int
    op: int
    branchRecords: CopiedResults[BranchSampleRecord]


@dataclasses.dataclass(frozen=True)
class SampleRawData:
    """For get_field, for as long as its PmuData has not been freed."""

    address: int
    owner: PmuData = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class ImplPmuData:
    stack: Stack | None
    evt: str
    ts: int
    pid: int
    tid: int
    cpu: int
    groupId: int
    cpuTopo: CpuTopology
    comm: str
    period: int
    count: int
    countPercent: float
    ext: PmuDataExt | None
    rawData: SampleRawData | None
    cgroupName: str


def _copy_ext(ext: Any) -> PmuDataExt:
    records = CopiedResults(copy(BranchSampleRecord, each) for each in ext.branchRecords[: ext.nr])
    return copy(PmuDataExt, ext, branchRecords=records)


class PmuData:
    """The rows of one read. Each is copied as it is taken, and outlives this."""

    def __init__(self, pointer: Any = None, count: int = 0) -> None:
        self._pointer = pointer
        self._count = max(count, 0)
        self._stacks: dict[int | None, Stack | None] = {}
        self._free = weakref.finalize(self, call_quietly, None, "PmuDataFree", pointer)

    def free(self) -> None:
        """Releases the rows now, and not when this is collected."""
        self._pointer, self._count = None, 0
        self._free()

    @property
    def len(self) -> int:
        return self._count

    @property
    def iter(self) -> Iterator[ImplPmuData]:
        return iter(self)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[ImplPmuData]:
        index = 0
        while index < self._count:
            yield self[index]
            index += 1

    def __getitem__(self, index: int) -> ImplPmuData:
        item = self._pointer[range(self._count)[index]]
        address = ctypes.cast(item.stack, ctypes.c_void_p).value
        if address not in self._stacks:
            self._stacks[address] = _copy_stack(item.stack)
        return copy(
            ImplPmuData,
            item,
            stack=self._stacks[address],
            cpuTopo=copy(CpuTopology, item.cpuTopo.contents),
            ext=_copy_ext(item.ext.contents) if item.ext else None,
            rawData=SampleRawData(item.rawData, self) if item.rawData else None,
        )
