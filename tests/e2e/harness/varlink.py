"""A Varlink client that shares no code with the project's."""

import json
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .processes import TIMEOUT, Process, cleanups
from .stage import program


class VarlinkError(Exception):
    """An error reply. `name` is the last part of `error`, such as "PermissionDenied"."""

    def __init__(self, reply: dict[str, Any]):
        super().__init__(reply)
        self.error: str = reply["error"]
        self.name = self.error.rpartition(".")[2]
        self.parameters: dict[str, Any] = reply.get("parameters", {})


def _parameters(reply: dict[str, Any] | None) -> dict[str, Any]:
    if reply is None:
        raise ConnectionResetError("the daemon hung up")
    if "error" in reply:
        raise VarlinkError(reply)
    return reply.get("parameters", {})


class Varlink:
    """A connection whose client, as the daemon sees it, is the live process `peer`."""

    def __init__(self, path: Path | str, spawn: Callable[..., Process]):
        self.socket = socket.socket(socket.AF_UNIX)
        self._received = bytearray()
        fd = self.socket.fileno()
        self.peer = spawn(program("peer"), fd, path, pass_fds=[fd])
        cleanups.callback(self.close)
        if number := int(self.peer.read_line()):
            raise OSError(number, os.strerror(number), str(path))
        self.socket.settimeout(TIMEOUT)

    def __enter__(self) -> "Varlink":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()
        self.peer.destroy()

    def send(self, method: str, parameters: dict[str, Any] | None = None, **flags: bool) -> None:
        """Sends a call, with `more` or `oneway` if given. A bare method name is io.kperf's."""
        method = method if "." in method else f"io.kperf.{method}"
        call = {"method": method, "parameters": parameters or {}, **flags}
        self.socket.sendall(json.dumps(call).encode() + b"\0")

    def receive(self) -> dict[str, Any] | None:
        """The next whole reply, or None once the daemon has hung up."""
        while (end := self._received.find(0)) < 0:
            try:
                more = self.socket.recv(1 << 20)
            except ConnectionResetError:
                return None
            if not more:
                return None
            self._received += more
        reply: dict[str, Any] = json.loads(self._received[:end].decode())
        del self._received[: end + 1]
        return reply

    def call(self, method: str, /, **parameters: Any) -> dict[str, Any]:
        """The reply's parameters. Raises VarlinkError."""
        self.send(method, parameters)
        return _parameters(self.receive())

    def refused(self, method: str, /, **parameters: Any) -> VarlinkError:
        """The error of a call that must fail."""
        try:
            reply = self.call(method, **parameters)
        except VarlinkError as error:
            return error
        raise AssertionError(f"{method}({parameters}) should have failed, but gave {reply}")

    def stream(self, method: str, /, **parameters: Any) -> Iterator[dict[str, Any]]:
        """The parameters of each reply to a `more` call, which is sent at the first next()."""
        self.send(method, parameters, more=True)
        while True:
            reply = self.receive()
            yield _parameters(reply)
            if not (reply and reply.get("continues")):
                return
