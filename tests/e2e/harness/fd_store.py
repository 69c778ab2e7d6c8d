"""systemd's part in keeping a service's fds across a restart, as sd_notify(3) describes it."""

import fcntl
import os
import socket
import threading
from pathlib import Path
from typing import Any

from .processes import TIMEOUT, cleanups

_FIRST_PASSED_FD = 3
# Where fds wait, clear of the numbers that they are passed as.
_FIRST_STORED_FD = 300


class FdStore:
    """Make it before the daemons that use it, so that it outlives them."""

    def __init__(self, home: Path):
        self._stored: list[tuple[str, int]] = []
        self._path = home / "notify.sock"
        self._socket = cleanups.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._socket.bind(str(self._path))
        self._path.chmod(0o666)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        cleanups.callback(self._close)

    def _serve(self) -> None:
        while True:
            message, fds, _, _ = socket.recv_fds(self._socket, 4096, 253, socket.MSG_CMSG_CLOEXEC)
            if not message:
                return
            fields = dict(line.split("=", 1) for line in message.decode().splitlines())
            if fields.get("FDSTOREREMOVE") == "1":
                for entry in [entry for entry in self._stored if entry[0] == fields["FDNAME"]]:
                    self._stored.remove(entry)
                    os.close(entry[1])
            for fd in fds:
                if fields.get("FDSTORE") == "1":
                    copy = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _FIRST_STORED_FD)
                    self._stored.append((fields["FDNAME"], copy))
                os.close(fd)

    def _close(self) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join(TIMEOUT)
        for _, fd in self._stored:
            os.close(fd)

    def entries(self) -> list[tuple[str, int]]:
        """The name and fd of each, once every message sent so far has been taken."""
        ours, theirs = socket.socketpair()
        with ours, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.connect(str(self._path))
            with theirs:
                socket.send_fds(sender, [b"BARRIER=1"], [theirs.fileno()])
            ours.settimeout(TIMEOUT)
            ours.recv(1)
        return list(self._stored)

    def daemon_options(self) -> dict[str, Any]:
        """The options of a Daemon that is passed what is stored now, and can store more."""
        entries = self.entries()
        fds = [fd for _, fd in entries]
        moves = " ".join(f"{to}<&{fd}-" for to, fd in enumerate(fds, _FIRST_PASSED_FD))
        env = {"NOTIFY_SOCKET": str(self._path)}
        if entries:
            env["LISTEN_FDS"] = str(len(entries))
            env["LISTEN_FDNAMES"] = ":".join(name for name, _ in entries)
        wrapper = ["bash", "-c", f'LISTEN_PID=$$ exec "$@" {moves}', "bash"]
        return {"wrapper": wrapper, "env": env, "pass_fds": fds}
