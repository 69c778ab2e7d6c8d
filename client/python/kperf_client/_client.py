"""A connection to the daemon, its sessions, and what goes wrong with them."""

from __future__ import annotations

import contextlib
import errno
import os
import warnings
from collections.abc import Collection, Iterable, Iterator
from ctypes import POINTER, byref, c_int, c_int64, c_void_p
from typing import Any

from . import _c
from ._c import Option


class Error(Exception):
    """`name` is stable, as "io.kperf.InvalidEvent". `cause` and `remedy` are for people."""

    def __init__(self, name: str, cause: str, remedy: str) -> None:
        super().__init__(name, cause, remedy)
        self.name, self.cause, self.remedy = name, cause, remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


class PermissionDenied(Error):
    """The policy does not give you a right that this needs."""


class QuotaExceeded(Error):
    pass


class InvalidEvent(Error):
    pass


class DaemonUnavailable(Error):
    """kperfd is missing, has gone away or does not answer."""


class MeasurementWarning(UserWarning):
    """Something was narrowed, lost or left out. `code` is stable, as "narrowed"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


_ERRORS = {
    "io.kperf.PermissionDenied": PermissionDenied,
    "io.kperf.QuotaExceeded": QuotaExceeded,
    "io.kperf.InvalidEvent": InvalidEvent,
    "io.kperf.NoDaemon": DaemonUnavailable,
    "io.kperf.Disconnected": DaemonUnavailable,
    "io.kperf.TimedOut": DaemonUnavailable,
}


def copy_warnings(*results: Any) -> tuple[MeasurementWarning, ...]:
    texts = [
        (each.code, each.message)
        for result in results
        for each in _c.items(result.warnings, result.warning_count)
    ]
    return tuple(
        MeasurementWarning(code.decode(), message.decode())
        for code, message in dict.fromkeys(texts)
    )


def issue(notes: Iterable[MeasurementWarning], frames_up: int) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=frames_up + 2)


def c_string(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} has a null character")
    return encoded


class Client:
    """Closing `owned` frees all that was made from it, and so ends its sessions."""

    def __init__(self) -> None:
        self.owned = contextlib.ExitStack()
        self._pid = os.getpid()
        self.handle = self._new("kperf_new", "kperf_free")

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.owned.close()

    def _new(self, function: str, free: str) -> c_void_p:
        handle = c_void_p()
        if _c.call(c_int, function, byref(handle)) < 0:
            raise MemoryError
        self.owned.callback(_c.call, None, free, handle)
        return handle

    def check(self, function: str, *arguments: Any) -> int:
        result: int = _c.call(c_int, function, *arguments)
        if result >= 0:
            return result
        failure = _c.call(POINTER(_c.kperf_error), "kperf_last_error", self.handle).contents
        name = failure.name.decode()
        raise _ERRORS.get(name, Error)(name, failure.cause.decode(), failure.remedy.decode())

    def make(self, function: str, free: str, *arguments: Any) -> c_void_p:
        """Calls a function that gives a new object through a last argument."""
        handle = c_void_p()
        self.check(function, *arguments, byref(handle))
        self.owned.callback(_c.call, None, free, handle)
        return handle

    def connect(self) -> None:
        self.check("kperf_connect", self.handle, None)

    def open_session(self, options: Iterable[tuple[Option, int | str]]) -> c_void_p:
        config = self._new("kperf_config_new", "kperf_config_free")
        for option, value in options:
            if isinstance(value, str):
                result = _c.call(c_int, "kperf_config_string", config, option, c_string(value))
            elif not isinstance(value, int):
                raise TypeError(f"{value!r} is no {option.name.lower()}")
            elif c_int64(value).value != value:
                result = -errno.ERANGE
            else:
                result = _c.call(c_int, "kperf_config_number", config, option, c_int64(value))
            if result == -errno.ENOMEM:
                raise MemoryError
            if result < 0:
                raise ValueError(f"{value!r} is no {option.name.lower()}")
        self.connect()
        session = c_void_p()
        self.check("kperf_session_open", self.handle, config, byref(session))
        self.owned.callback(self._end_session, session)
        return session

    def _forked(self) -> bool:
        return os.getpid() != self._pid

    def _end_session(self, session: c_void_p) -> None:
        # A child shares its parent's connection, and must say nothing on it.
        _c.call(None, "kperf_session_free" if self._forked() else "kperf_session_close", session)

    @contextlib.contextmanager
    def running(self, session: c_void_p) -> Iterator[None]:
        self.check("kperf_session_start", session)
        yield
        if self._forked():
            raise Error(
                "io.kperf.Forked",
                "This with block began in the parent process, which gets its result.",
                "Have the child exit within the block, or fork outside it.",
            )
        self.check("kperf_session_stop", session)


def session_info(session: c_void_p) -> Any:
    return _c.call(POINTER(_c.kperf_session_info), "kperf_session_info", session).contents


def target(pid: int | None, tid: int | None) -> tuple[Option, int]:
    if pid is not None and tid is not None:
        raise ValueError("give a pid or a tid, and not both")
    if tid is not None:
        return Option.TID, tid
    return Option.PID, os.getpid() if pid is None else pid


def find_event(names: Collection[str], given: str) -> str:
    """An event that was narrowed has gained the modifier u."""
    for name in (given, given + ":u", given + "u"):
        if name in names:
            return name
    raise KeyError(f"{given} is not one of {', '.join(names)}")
