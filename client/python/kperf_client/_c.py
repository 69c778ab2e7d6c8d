"""libkperf-client, through ctypes. A struct has the first members of that in <kperf/types.h>."""

from __future__ import annotations

import enum
import functools
from ctypes import (
    CDLL,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any


@functools.cache
def library() -> CDLL:
    return CDLL("libkperf-client.so.0")


def call(result: Any, name: str, *arguments: Any) -> Any:
    function = library()[name]
    function.restype = result
    return function(*arguments)


def text(value: bytes | None) -> str | None:
    return None if value is None else value.decode()


def list_of(item: Any) -> Any:
    return POINTER(POINTER(item))


def items(pointers: Any, count: int) -> list[Any]:
    return [pointer.contents for pointer in pointers[:count]]


class Option(enum.IntEnum):
    KIND = 0
    EVENT = 1
    PID = 2
    TID = 3
    FREQUENCY = 14
    PERIOD = 15
    CALL_GRAPH = 16
    LINES = 18
    OFF_CPU = 20


KIND_SAMPLING = 1
CALL_GRAPH_AUTO = 1


class kperf_error(Structure):
    _fields_ = (("name", c_char_p), ("cause", c_char_p), ("remedy", c_char_p))


class kperf_warning(Structure):
    _fields_ = (("code", c_char_p), ("message", c_char_p))


class kperf_field_info(Structure):
    _fields_ = (("name", c_char_p), ("type", c_int))


class kperf_event_info(Structure):
    _fields_ = (("name", c_char_p), ("unit", c_char_p), ("scale", c_double))


class kperf_summary(Structure):
    _fields_ = (
        ("samples", c_uint64),
        ("lost", c_uint64),
        ("dropped", c_uint64),
        ("throttled", c_uint64),
        ("overwritten", c_uint64),
        ("stored_bytes", c_uint64),
        ("stacks", c_uint64),
        ("whole_stacks", c_uint64),
        ("frames", c_uint64),
        ("named_frames", c_uint64),
        ("gap_ns", c_uint64),
        ("spe_bad_packets", c_uint64),
        ("spe_truncations", c_uint64),
        ("spe_collisions", c_uint64),
        ("switches", c_uint64),
        ("cpu_ns", c_int64),
    )


class kperf_session_info(Structure):
    _fields_ = (
        ("id", c_char_p),
        ("name", c_char_p),
        ("uid", c_uint32),
        ("kind", c_int),
        ("state", c_int),
        ("detached", c_bool),
        ("target", c_char_p),
        ("per", c_int),
        ("call_graph", c_int),
        ("off_cpu", c_bool),
        ("aggregate", c_bool),
        ("elapsed_ns", c_uint64),
        ("expires_in_ns", c_uint64),
        ("events", list_of(kperf_event_info)),
        ("event_count", c_size_t),
        ("warnings", list_of(kperf_warning)),
        ("warning_count", c_size_t),
        ("summary", POINTER(kperf_summary)),
    )


class kperf_count(Structure):
    _fields_ = (
        ("event", c_char_p),
        ("event_index", c_uint32),
        ("status", c_int),
        ("partial", c_bool),
        ("value", c_uint64),
        ("raw", c_uint64),
        ("enabled_ns", c_uint64),
        ("running_ns", c_uint64),
    )


class kperf_counts(Structure):
    _fields_ = (
        ("counts", list_of(kperf_count)),
        ("count", c_size_t),
        ("per", c_int),
        ("state", c_int),
        ("elapsed_ns", c_uint64),
        ("warnings", list_of(kperf_warning)),
        ("warning_count", c_size_t),
    )


class kperf_recording(Structure):
    _fields_ = (
        ("session", POINTER(kperf_session_info)),
        ("host", c_char_p),
        ("command", c_char_p),
        ("subject", c_char_p),
        ("first_time", c_uint64),
        ("last_time", c_uint64),
        ("rows", c_void_p),
        ("whole", c_bool),
    )


class kperf_frame(Structure):
    pass


kperf_frame._fields_ = (
    ("id", c_uint32),
    ("kind", c_int),
    ("name", c_char_p),
    ("named", c_bool),
    ("symbol", c_char_p),
    ("module", c_char_p),
    ("build_id", c_char_p),
    ("file", c_char_p),
    ("line", c_uint32),
    ("offset", c_uint64),
    ("address", c_uint64),
    ("file_address", c_uint64),
    ("symbol_start", c_uint64),
    ("symbol_size", c_uint64),
    ("inlined_in", POINTER(kperf_frame)),
)


class kperf_stack(Structure):
    pass


kperf_stack._fields_ = (
    ("id", c_uint32),
    ("depth", c_uint32),
    ("frame", POINTER(kperf_frame)),
    ("caller", POINTER(kperf_stack)),
)


class kperf_field(Structure):
    _fields_ = (
        ("info", POINTER(kperf_field_info)),
        ("hidden", c_bool),
        ("number", c_uint64),
        ("string", c_char_p),
        ("elements", POINTER(c_uint64)),
        ("length", c_size_t),
    )


class kperf_sample(Structure):
    _fields_ = (
        ("kind", c_int),
        ("generation", c_uint32),
        ("time", c_uint64),
        ("pid", c_int32),
        ("tid", c_int32),
        ("cpu", c_int32),
        ("comm", c_char_p),
        ("cgroup", c_char_p),
        ("event_index", c_uint32),
        ("event", POINTER(kperf_event_info)),
        ("count", c_uint64),
        ("period", c_uint64),
        ("stack", POINTER(kperf_stack)),
        ("cut", c_bool),
        ("fields", list_of(kperf_field)),
        ("field_count", c_size_t),
    )
