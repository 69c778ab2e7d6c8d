"""Rows as text, or as a perf.data."""

from __future__ import annotations

import os
from ctypes import byref, c_void_p

from _libkperf import call, call_int, encode

from ._results import PmuData
from ._tasks import PmuAttr, attr_struct


def dump(pmuData: PmuData, filepath: str | os.PathLike[str], dump_dwf: int) -> int:
    return call_int("PmuDumpData", pmuData._pointer, len(pmuData), encode(filepath), int(dump_dwf))


def begin_write(path: str | os.PathLike[str], pattr: PmuAttr, addIdHdr: int) -> int | None:
    file: int | None = call(
        c_void_p, "PmuBeginWrite", encode(path), byref(attr_struct(pattr)), int(addIdHdr)
    )
    return file


def write_data(file: int | None, data: PmuData) -> int:
    return call_int("PmuWriteData", c_void_p(file), data._pointer, len(data))


def end_write(file: int | None) -> None:
    call(None, "PmuEndWrite", c_void_p(file))
