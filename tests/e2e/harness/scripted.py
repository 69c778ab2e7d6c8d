"""A stand-in for kperfd that says what the real one never would."""

import contextlib
import json
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .processes import cleanups


class ScriptedDaemon:
    """Gives each call to `answer`, which returns a reply, raw bytes, or None to hang up."""

    def __init__(self, home: Path, answer: Callable[[dict], Any]):
        self.calls: list[dict] = []
        self._answer = answer
        self._listener = cleanups.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(home / "kperfd.sock"))
        self._listener.listen()
        (home / "kperfd.sock").chmod(0o666)
        cleanups.callback(self._listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as peer, contextlib.suppress(ConnectionError):
                    self._serve(peer)

    def _serve(self, peer: socket.socket) -> None:
        pending = b""
        while more := peer.recv(65536):
            *messages, pending = (pending + more).split(b"\0")
            for message in messages:
                self.calls.append(json.loads(message))
                reply = self._answer(self.calls[-1])
                if reply is None:
                    return
                if not isinstance(reply, bytes):
                    reply = json.dumps(reply, separators=(",", ":")).encode() + b"\0"
                peer.sendall(reply)
