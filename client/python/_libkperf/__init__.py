"""What the packages kperf and ksym share: libkperf-pmu, through ctypes. Not for other use."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import os
import threading
from typing import Any, TypeVar, cast

T = TypeVar("T")


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libkperf-pmu.so.0")


class _Status(threading.local):
    """Of the thread's latest call. The library's own changes whenever a result is collected."""

    code = 0
    message = "success"


status = _Status()


def call_quietly(result: Any, name: str, *arguments: Any) -> Any:
    function = _library()[name]
    function.restype = result
    return function(*(encode(each) if isinstance(each, str) else each for each in arguments))


def call(result: Any, name: str, *arguments: Any) -> Any:
    """Calls a C function. A Python int is passed as an int, and a str as a file name is."""
    value = call_quietly(result, name, *arguments)
    status.code = call_quietly(ctypes.c_int, "Perrorno")
    status.message = decode(call_quietly(ctypes.c_char_p, "Perror"))
    return value


def call_int(name: str, *arguments: Any) -> int:
    return int(call(ctypes.c_int, name, *arguments))


def encode(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} has a null character")
    return encoded


def decode(text: bytes | None) -> str:
    return os.fsdecode(text or b"")


def array(item: Any, values: Any) -> Any:
    """A C array of numbers, strings or structs; None, which is NULL, if there are none."""
    items = [encode(each) if isinstance(each, str) else each for each in values or ()]
    return (item * len(items))(*items) if items else None


def copy(kind: type[T], struct: Any, **given: Any) -> T:
    """Makes a dataclass from those members of a struct that are not given."""
    for field in dataclasses.fields(cast(Any, kind)):
        if field.name not in given:
            value = getattr(struct, field.name)
            given[field.name] = decode(value) if str(field.type) == "str" else value
    return kind(**given)
