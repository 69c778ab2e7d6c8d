"""Counting a region, through the daemon or in this thread."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import threading
import weakref
from collections.abc import Iterator, Mapping
from ctypes import POINTER, byref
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


class Status(enum.Enum):
    EXACT = 0
    SCALED = 1  # an estimate, as the counter missed part of the time
    NOT_COUNTED = 2
    UNSUPPORTED = 3
    PARTIAL = 4  # a lower bound


@dataclasses.dataclass(frozen=True)
class Count:
    event: str  # as it was counted: "cycles:u" where "cycles" was narrowed
    value: int | None  # None if it was not counted
    status: Status
    unit: str | None  # of value * scale
    scale: float
    enabled_ns: int
    running_ns: int


class Counts(Mapping[str, Count]):
    """By event, once its block has ended. A narrowed event is also found by its given name."""

    def __init__(self) -> None:
        self._counts: dict[str, Count] | None = None
        self.warnings: tuple[MeasurementWarning, ...] = ()

    def _fill(self, counts: Any, info: Any) -> None:
        events = _c.items(info.events, info.event_count)
        self._counts = {}
        for row in _c.items(counts.counts, counts.count):
            event = events[row.event_index]
            status = Status.PARTIAL if row.partial else Status(row.status)
            value = None if status in (Status.NOT_COUNTED, Status.UNSUPPORTED) else row.value
            name = row.event.decode()
            self._counts[name] = Count(
                name,
                value,
                status,
                _c.text(event.unit),
                event.scale,
                row.enabled_ns,
                row.running_ns,
            )
        inexact = [name for name, each in self._counts.items() if each.status != Status.EXACT]
        self.warnings = copy_warnings(info, counts)
        if inexact:
            message = f"These counts are not exact, so see their status: {', '.join(inexact)}."
            self.warnings += (MeasurementWarning("inexact", message),)
        issue(self.warnings, frames_up=3)

    def _filled(self) -> dict[str, Count]:
        if self._counts is None:
            raise RuntimeError(
                "there are no counts until the with block has ended, without an exception"
            )
        return self._counts

    def __getitem__(self, event: str) -> Count:
        return self._filled()[find_event(self._filled(), event)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._filled())

    def __len__(self) -> int:
        return len(self._filled())

    def __repr__(self) -> str:
        return f"Counts({list((self._counts or {}).values())})"


@contextlib.contextmanager
def count(*events: str, pid: int | None = None, tid: int | None = None) -> Iterator[Counts]:
    """Counts events, in perf's syntax, while the block runs.

    The target is this process, with its threads and later children, unless `pid` or `tid` is given.
    """
    counts = Counts()
    with Client() as client:
        session = client.open_session(
            [target(pid, tid), *((Option.EVENT, each) for each in events)]
        )
        with client.running(session):
            yield counts
        result = POINTER(_c.kperf_counts)()
        client.check("kperf_session_counts", session, 0, byref(result))
        client.owned.callback(_c.call, None, "kperf_result_free", result)
        counts._fill(result.contents, session_info(session))


class ThreadCounters:
    """Counters that this thread reads with no round trip. Needs the right 'self-read'."""

    def __init__(self, *events: str) -> None:
        with Client() as client:
            client.connect()
            self._self = client.make(
                "kperf_self_open", "kperf_self_close", client.handle, c_string(",".join(events))
            )
            self._close = weakref.finalize(self, client.owned.pop_all().close)
        self._client: Client | None = client
        self._thread = threading.get_ident()
        self._in_region = False

    def _open_client(self) -> Client:
        if not self._client or threading.get_ident() != self._thread:
            raise RuntimeError("these counters are closed, or are another thread's")
        return self._client

    @contextlib.contextmanager
    def region(self) -> Iterator[Counts]:
        """Counts while the block runs. Regions do not nest."""
        counts, result = Counts(), POINTER(_c.kperf_counts)()
        if self._in_region:
            raise RuntimeError("regions do not nest")
        self._open_client().check("kperf_self_begin", self._self)
        self._in_region = True
        try:
            yield counts
            self._open_client().check("kperf_self_end", self._self, byref(result))
        finally:
            self._in_region = False
        info = _c.call(POINTER(_c.kperf_session_info), "kperf_self_info", self._self)
        counts._fill(result.contents, info.contents)

    def close(self) -> None:
        self._client = None
        self._close()

    def __enter__(self) -> ThreadCounters:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
