"""Profiles: of a region, or from a .kperf file."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from ctypes import POINTER, byref, c_int64, c_uint64, c_void_p
from typing import Any

from . import _c
from ._c import Option
from ._client import (
    Client,
    MeasurementWarning,
    c_string,
    copy_warnings,
    find_event,
    issue,
    session_info,
    target,
)

_FRAME_KINDS = ("user", "kernel", "jit", "unknown", "runtime")
_SAMPLE_KINDS = (
    "event",
    "blocked",
    "preempted",
    "switch-in",
    "switch-out",
    "switch-out-preempted",
    "call",
    "failed-call",
)
_SIGNED_FIELDS = (0, 4)


@dataclasses.dataclass(frozen=True)
class Frame:
    name: str  # the function, or "file+0xoffset"
    module: str
    kind: str  # "user", "kernel", "jit", "runtime" or "unknown"
    file: str | None
    line: int | None
    inlined: bool


@dataclasses.dataclass(frozen=True)
class Sample:
    # "event"; "blocked" or "preempted", for `period` ns off the CPU; "switch-..."; or in a trace
    # "call" or "failed-call", for `period` ns.
    kind: str
    event: str | None
    time_ns: int | None  # since 1970, as time.time_ns(); None in a profile that keeps only totals
    pid: int
    tid: int
    cpu: int
    comm: str
    count: int  # the samples that this stands for
    period: int  # the sum of their periods
    stack: tuple[Frame, ...]  # the leaf first
    cut: bool  # the stack does not reach the outermost frame
    fields: Mapping[str, int | str | tuple[int, ...] | None]  # None is an address that is hidden


def _word(words: tuple[str, ...], index: int) -> str:
    return words[index] if index < len(words) else "unknown"


def _copy_stack(stack: Any) -> Iterator[Frame]:
    while stack:
        pointer, stack = stack.contents.frame, stack.contents.caller
        while pointer:
            frame, pointer = pointer.contents, pointer.contents.inlined_in
            kind = _word(_FRAME_KINDS, frame.kind)
            yield Frame(
                frame.name.decode(),
                frame.module.decode(),
                kind,
                _c.text(frame.file),
                frame.line or None,
                bool(pointer),
            )


def _copy_field(field: Any) -> int | str | tuple[int, ...] | None:
    number = c_int64 if field.info.contents.type in _SIGNED_FIELDS else c_uint64
    if field.hidden:
        return None
    if field.string is not None:
        return _c.text(field.string)
    if field.elements:
        return tuple(number(each).value for each in field.elements[: field.length])
    return number(field.number).value


def _read_samples(info: Any, read_next: Callable[[Any], int]) -> Iterator[Sample]:
    pointer = POINTER(_c.kperf_sample)()
    stacks: dict[int, tuple[Frame, ...]] = {0: ()}
    generation = None
    while read_next(byref(pointer)):
        sample = pointer.contents
        stack = sample.stack.contents.id if sample.stack else 0
        if sample.generation != generation:
            generation, stacks = sample.generation, {0: ()}
        if stack not in stacks:
            stacks[stack] = tuple(_copy_stack(sample.stack))
        yield Sample(
            kind=_word(_SAMPLE_KINDS, sample.kind),
            event=sample.event.contents.name.decode() if sample.event else None,
            time_ns=_c.call(c_uint64, "kperf_wall_time", byref(info), c_uint64(sample.time))
            if sample.time
            else None,
            pid=sample.pid,
            tid=sample.tid,
            cpu=sample.cpu,
            comm=_c.text(sample.comm) or "",
            count=sample.count,
            period=sample.period,
            stack=stacks[stack],
            cut=sample.cut,
            fields={
                each.info.contents.name.decode(): _copy_field(each)
                for each in _c.items(sample.fields, sample.field_count)
            },
        )


class Profile:
    """Iterate over it, as often as you like, for its samples in the order of their times."""

    def __init__(self) -> None:
        self._samples: Callable[[], Iterator[Sample]] | None = None
        self.events: tuple[str, ...] = ()
        self.missed = 0  # samples that were lost or dropped
        self.elapsed_ns = 0
        self.cpu_ns: int | None = None  # the targets' CPU time, from a counter
        self.host: str | None = None  # these two only from a file
        self.command: str | None = None
        self.warnings: tuple[MeasurementWarning, ...] = ()

    def _describe(self, info: Any) -> None:
        summary = info.summary.contents
        self.events = tuple(each.name.decode() for each in _c.items(info.events, info.event_count))
        self.missed = summary.lost + summary.dropped - summary.overwritten
        self.elapsed_ns = info.elapsed_ns
        self.cpu_ns = summary.cpu_ns if summary.cpu_ns >= 0 else None
        self.warnings = copy_warnings(info)

    def __iter__(self) -> Iterator[Sample]:
        if not self._samples:
            raise RuntimeError(
                "there are no samples until the with block has ended, without an exception"
            )
        return self._samples()

    def top(
        self, limit: int | None = 10, *, total: bool = False, event: str | None = None
    ) -> list[tuple[str, float]]:
        """Functions with their shares of one event, by default the first, the largest first.

        A share is of the function itself or, with `total`, of it and all that it calls.
        """
        event = find_event(self.events, event) if event else self.events[0]
        periods: collections.Counter[str] = collections.Counter()
        whole = 0
        for sample in self:
            if sample.event == event:
                whole += sample.period
                for name in {frame.name for frame in sample.stack[: None if total else 1]}:
                    periods[name] += sample.period
        return [(name, period / whole) for name, period in periods.most_common(limit) if period]


@contextlib.contextmanager
def profile(
    *events: str,
    pid: int | None = None,
    tid: int | None = None,
    frequency: int | None = None,
    period: int | None = None,
    stacks: bool = True,
    lines: bool = False,
    off_cpu: bool = False,
) -> Iterator[Profile]:
    """Samples while the block runs, and keeps the samples in memory. Targets are as in count()."""
    result = Profile()
    options: list[tuple[Option, int | str]] = [
        (Option.KIND, _c.KIND_SAMPLING),
        target(pid, tid),
        *((Option.EVENT, each) for each in events),
        (Option.FREQUENCY, frequency or 0),
        (Option.PERIOD, period or 0),
        (Option.CALL_GRAPH, _c.CALL_GRAPH_AUTO if stacks else 0),
        (Option.LINES, lines),
        (Option.OFF_CPU, off_cpu),
    ]
    with Client() as client:
        session = client.open_session(options)
        with client.running(session):
            yield result
        reader = client.make("kperf_reader_new", "kperf_reader_free", session, 0)
        samples = list(
            _read_samples(
                session_info(session), lambda out: client.check("kperf_reader_next", reader, 0, out)
            )
        )
        client.check("kperf_session_refresh", session)
        result._describe(session_info(session))
    result._samples = samples.__iter__
    issue(result.warnings, frames_up=2)


def _open_file(client: Client, path: bytes) -> tuple[c_void_p, Any]:
    file = client.make("kperf_file_open", "kperf_file_free", client.handle, path)
    return file, _c.call(POINTER(_c.kperf_recording), "kperf_file_recording", file).contents


def load(path: str | os.PathLike[str]) -> Profile:
    """A .kperf file. It needs no daemon, and is read again, as a stream, at each iteration.

    Damage raises an Error when the iteration reaches it.
    """
    name = os.path.abspath(c_string(path))

    def samples() -> Iterator[Sample]:
        with Client() as client:
            file, recording = _open_file(client, name)
            yield from _read_samples(
                recording.session.contents, lambda out: client.check("kperf_file_next", file, out)
            )

    result = Profile()
    with Client() as client:
        _, recording = _open_file(client, name)
        result._describe(recording.session.contents)
        result.host, result.command = _c.text(recording.host), _c.text(recording.command)
    result._samples = samples
    issue(result.warnings, frames_up=1)
    return result
