"""Speaking to the real broker and opener from a worker's place."""

import errno
import itertools
import os
import re
import shutil
import socket
import struct
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .daemon import Daemon
from .processes import TIMEOUT, cleanups
from .stage import ROOT, program
from .users import User


def _enum(header: str, name: str) -> dict[str, int]:
    body = (ROOT / header).read_text().partition(f"enum {name} {{")[2].partition("};")[0]
    names = re.findall(r"^ +[A-Z]+_(\w+),", body, re.MULTILINE)
    return {name: number for number, name in enumerate(names)}


OPERATIONS = _enum("daemon/ipc/opener_protocol.h", "opener_operation")
REQUESTS = _enum("daemon/ipc/control.h", "request_type")
QUOTAS = _enum("daemon/ipc/rights.h", "quota_kind")
PROC_FILES = _enum("lib/privileged.h", "proc_file")

# Bits of perf_event_attr's flags, and its other fields with their offsets and formats.
_FLAGS = """disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle
mmap comm freq inherit_stat enable_on_exec task watermark precise_ip precise_ip2 mmap_data
sample_id_all exclude_host exclude_guest exclude_callchain_kernel exclude_callchain_user mmap2
comm_exec use_clockid context_switch write_backward namespaces ksymbol bpf_event aux_output cgroup
text_poke build_id inherit_thread remove_on_exec sigtrap""".split()
_FIELDS = {
    "type": (0, "I"),
    "config": (8, "Q"),
    "period": (16, "Q"),
    "sample_type": (24, "Q"),
    "read_format": (32, "Q"),
    "flags": (40, "Q"),
    "bp_type": (52, "I"),
    "config1": (56, "Q"),
    "config2": (64, "Q"),
    "branch_type": (72, "Q"),
    "clockid": (92, "i"),
    "reserved": (110, "H"),
    "aux_sample_size": (112, "I"),
}


def start_with_rogue(home: Path, user: User, policy: str, **options: Any) -> Daemon:
    """A daemon in which the worker of `user` is tests/tools/rogue-worker.c."""
    folder = home / "rogue"
    folder.mkdir()
    for name in "kperfd", "kperfd-opener", "kperfd-symbolizer":
        shutil.copy(program(name), folder)
    shutil.copy(program("rogue-worker"), folder / "kperfd-worker")
    env = {"ROGUE_UID": str(user.uid), "REAL_WORKER": program("kperfd-worker")}
    env |= options.pop("env", {})
    return Daemon(home, policy, executable=str(folder / "kperfd"), env=env, **options)


def _outcome(number: int) -> str:
    return errno.errorcode[-number] if number < 0 else "ok"


class Rogue:
    """Outcomes are "ok" or an errno's name."""

    def __init__(self, connection: Any):
        words, fds, _, _ = socket.recv_fds(connection.socket, 8, 3)
        self.grant, self._attr_size = struct.unpack("II", words)
        self.requests = fds[0]
        cleanups.callback(os.close, self.requests)
        self._replies = cleanups.enter_context(socket.socket(fileno=fds[1]))
        self._replies.settimeout(TIMEOUT)
        self._control = cleanups.enter_context(socket.socket(fileno=fds[2]))
        self._seq = itertools.count(1)
        self.channel = self.new_channel()

    def tell(self, request, text=b"", *, grant=None, id=0, kind=0, amount=0) -> int:
        seq = next(self._seq)
        fields = REQUESTS[request], seq, self.grant if grant is None else grant, id, kind, 0, amount
        os.write(self.requests, struct.pack("6IQ", *fields) + text)
        return seq

    def call(self, request, **fields) -> SimpleNamespace:
        """Asks the broker."""
        seq = self.tell(request, **fields)
        while True:
            data, fds, _, _ = socket.recv_fds(self._replies, 1 << 16, 2)
            for fd in fds:
                os.close(fd)
            _, answered, result, id, _, uid, _, amount = struct.unpack_from("IIiIIIQQ", data)
            if answered == seq:
                return SimpleNamespace(
                    outcome=_outcome(result), id=id, uid=uid, amount=amount, fds=len(fds), data=data
                )

    def new_channel(self) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            request = struct.pack("I", OPERATIONS["NEW_CHANNEL"])
            socket.send_fds(self._control, [request], [theirs.fileno()])
        ours.settimeout(TIMEOUT)
        return cleanups.enter_context(ours)

    def release(self, handle: int) -> None:
        self._control.send(struct.pack("IiII4Q", OPERATIONS["RELEASE"], 0, 0, 1, 0, 0, 0, handle))

    def exchange(self, packet: bytes, fd: int | None = None) -> SimpleNamespace:
        socket.send_fds(self.channel, [packet], [] if fd is None else [fd])
        data, fds, _, _ = socket.recv_fds(self.channel, 4096, 64)
        error, _, handle, identity, first = struct.unpack_from("iIQQi", data)
        assert not (fds and error)
        files = [cleanups.enter_context(open(fd, "rb", 0)) for fd in fds if _is_file(fd)]
        return SimpleNamespace(outcome=_outcome(error or first), handle=handle, identity=identity, files=files, first=first)

    def ask(self, operation, body=b"", *, pid=0, number=0, count=0, handle=0, span=(0, 0), fd=None):
        """Asks the opener."""
        header = struct.pack("IiII3Q", OPERATIONS[operation], pid, number, count, handle, *span)
        return self.exchange(header + os.fsencode(body), fd)

    def event(self, attr: dict[str, int], pid: int, cpu: int = -1, leader: int = 0) -> bytes:
        packed = bytearray(self._attr_size)
        flags = sum(1 << _FLAGS.index(name) for name in _FLAGS if attr.get(name))
        for name, value in (attr | {"flags": flags | attr.get("flags", 0)}).items():
            if name not in _FLAGS:
                struct.pack_into(_FIELDS[name][1], packed, _FIELDS[name][0], value)
        return bytes(packed) + struct.pack("4i", pid, cpu, leader, 0)

    def open(self, attr, pid, cpu=-1, cgroup=None, operation="PERF") -> SimpleNamespace:
        return self.ask(operation, self.event(attr, pid, cpu), count=1, fd=cgroup)

    def read(self, handle: int) -> bytes | str:
        """The start of a file that the opener delivers, or why it does not."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            outcome = self.ask("DELIVER", handle=handle, fd=theirs.fileno()).outcome
            if outcome != "ok":
                return outcome
            with open(socket.recv_fds(ours, 1, 1)[1][0], "rb") as file:
                return file.read(4)


def _is_file(fd: int) -> bool:
    """Closes a directory, which Python's files cannot hold."""
    if os.path.isdir(f"/proc/self/fd/{fd}"):
        os.close(fd)
        return False
    return True
