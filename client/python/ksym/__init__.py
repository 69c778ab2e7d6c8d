"""libkperf's symbol resolver. It runs in this process, with its rights, and needs no daemon.

Failures do not raise: kperf.errorno() and kperf.error() say what went wrong.
"""

from __future__ import annotations

import ctypes
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from _libkperf import array, call, call_int, copy, structs

__all__ = [
    "Stack",
    "Symbol",
    "destroy",
    "free_module",
    "get_stack",
    "get_symbol",
    "record_kernel",
    "record_module",
]


@dataclasses.dataclass(frozen=True)
class Symbol:
    addr: int
    module: str
    symbolName: str
    mangleName: str
    fileName: str
    lineNum: int
    offset: int
    codeMapEndAddr: int
    codeMapAddr: int
    firstLine: int
    mntPoint: str


@dataclasses.dataclass(eq=False)
class Stack:
    """One frame. `next` is its caller, and iterating gives it and all its callers."""

    symbol: Symbol
    next: Stack | None = dataclasses.field(default=None, repr=False)
    prev: Stack | None = dataclasses.field(default=None, repr=False)

    def __iter__(self) -> Iterator[Stack]:
        frame: Stack | None = self
        while frame:
            yield frame
            frame = frame.next


def _copy_stack(pointer: Any) -> Stack | None:
    frames: list[Stack] = []
    while pointer:
        frames.append(Stack(copy(Symbol, pointer.contents.symbol.contents)))
        pointer = pointer.contents.next
    for callee, caller in zip(frames, frames[1:]):
        callee.next, caller.prev = caller, callee
    return frames[0] if frames else None


def record_kernel() -> int:
    return call_int("SymResolverRecordKernel")


def record_module(pid: int, dwarf: bool = True) -> int:
    return call_int("SymResolverRecordModule" if dwarf else "SymResolverRecordModuleNoDwarf", pid)


def get_stack(pid: int, stacks: Sequence[int]) -> Stack | None:
    """Names addresses, the leaf's first."""
    addresses = array(ctypes.c_ulong, stacks)
    return _copy_stack(
        call(ctypes.POINTER(structs.Stack), "StackToHash", pid, addresses, len(stacks))
    )


def get_symbol(pid: int, addr: int) -> Symbol | None:
    found = call(ctypes.POINTER(structs.Symbol), "SymResolverMapAddr", pid, ctypes.c_ulong(addr))
    return copy(Symbol, found.contents) if found else None


def free_module(pid: int) -> None:
    call(None, "FreeModuleData", pid)


def destroy() -> None:
    call(None, "SymResolverDestroy")
