"""A kperfd of the test's own."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .processes import (
    SANITIZER_OPTIONS,
    TIMEOUT,
    Process,
    assert_no_sanitizer_report,
    cleanups,
    wait_until,
)
from .stage import program, require_root

_TRACEFS = "/sys/kernel/tracing"
_MOUNT_TRACEFS = f"[ -d {_TRACEFS}/events ] || mount -t tracefs tracefs {_TRACEFS}"
_HIDE_TRACEFS = f"mount -t tmpfs none {_TRACEFS}; mount -t tmpfs none /sys/kernel/debug"
# libc keeps some threads' stacks and arenas for reuse, which an exact test would take for leaks.
NO_LIBC_CACHES = {"GLIBC_TUNABLES": "glibc.pthread.stack_cache_size=0:glibc.malloc.arena_max=1"}


class Daemon:
    """Runs as root in a mount namespace of its own, and must exit cleanly when the test ends.

    `policy` is the text of its policy file; by default everyone has `own`. `setup` is shell
    code to run in the namespace first, and `wrapper` a command that ends by executing the daemon.
    """

    def __init__(
        self,
        home: Path,
        policy: str = "[default]\nallow = own\n",
        *,
        name: str = "kperfd",
        executable: str | None = None,
        tracefs: bool = True,
        setup: str = ":",
        wrapper: Sequence[Any] = (),
        env: dict[str, str] | None = None,
        **options: Any,
    ):
        require_root()
        self.socket = home / f"{name}.sock"
        self.config = home / f"{name}.conf"
        self._log = home / f"{name}.log"
        self.config.write_text(policy)
        self.config.chmod(0o644)
        script = f'{_MOUNT_TRACEFS if tracefs else _HIDE_TRACEFS}\nset -e\n{setup}\nexec "$@"'
        self._command = [
            *["unshare", "--mount", "--propagation=slave", "sh", "-c", script, "sh", *wrapper],
            *[executable or program("kperfd"), "--socket", self.socket, "--config", self.config],
        ]
        environment = {"PATH": os.environ["PATH"], **SANITIZER_OPTIONS}
        self._options = {"env": environment | (env or {}), **options}
        self.start()

    def start(self) -> None:
        """Starts it, again after stop() or kill(), and waits until it listens."""
        self._log.touch()
        starts = self.log.count("Listening on")
        with self._log.open("a") as log:
            self.process = Process(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )
        self._running = True
        cleanups.callback(self.stop)
        wait_until(lambda: self._listens(starts), "the daemon to listen")

    def _listens(self, starts: int) -> bool:
        if self.process.poll() is not None:
            self._running = False
            raise AssertionError(f"kperfd exited with {self.process.returncode}:\n{self.log}")
        return self.log.count("Listening on") > starts

    def stop(self) -> None:
        """Sends SIGTERM, and asserts a clean exit that leaves no helper behind."""
        if self._running:
            status = self._end(signal.SIGTERM)
            assert status == 0, f"kperfd exited with {status}:\n{self.log}"

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def _end(self, number: int) -> int:
        self._running = False
        self.process.send_signal(number)
        try:
            status = self.process.wait(TIMEOUT)
            wait_until(lambda: not self.pids(), "the daemon's helpers to exit")
        finally:
            for pid in self.pids():
                os.kill(pid, signal.SIGKILL)
            print(f"--- {self._log.name}\n{self.log[-6000:]}")
        assert_no_sanitizer_report(self.log)
        return status

    def reload(self, policy: str) -> None:
        """Rewrites the policy, sends SIGHUP, and waits until the log names the file again."""
        mentions = self.log.count(str(self.config))
        self.config.write_text(policy)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log.count(str(self.config)) > mentions, "the reload to be logged")

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_for_log(self, pattern: str) -> None:
        wait_until(lambda: re.search(pattern, self.log), f"{pattern!r} in the log")

    def pids(self, comm: str | None = None) -> list[int]:
        """Its live processes, or those of them with this name."""
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if os.getsid(int(pid)) == self.process.pid:
                    name, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")
                    if rest[0] != "Z" and comm in (None, name.partition("(")[2]):
                        found.append(int(pid))
        return found

    def pids_of(self, user: Any, comm: str) -> list[int]:
        """The workers or openers of one user."""
        found = []
        for pid in self.pids(comm):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/cmdline").read_text().split("\0")[1:2] == [str(user.uid)]:
                    found.append(pid)
        return found

    @property
    def broker_pid(self) -> int:
        return min(self.pids("kperfd"))

    @property
    def worker_pid(self) -> int:
        """Where there is only one."""
        (pid,) = wait_until(lambda: self.pids("kperfd-worker"), "a worker")
        return pid

    @property
    def opener_pid(self) -> int:
        (pid,) = wait_until(lambda: self.pids("kperfd-opener"), "an opener")
        return pid

    @property
    def symbolizer_pids(self) -> list[int]:
        return self.pids("kperfd-symbols")

    def fds(self, pid: int | None = None) -> list[str]:
        """What each fd of a process, by default the one worker, refers to."""
        links = []
        for fd in Path(f"/proc/{pid or self.worker_pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                links.append(os.readlink(fd))
        return sorted(links)

    def mappings(self, pid: int | None = None) -> list[str]:
        return Path(f"/proc/{pid or self.worker_pid}/maps").read_text().splitlines()
