"""Acting as a uid that has no account, no privilege and no perf_event_open."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .processes import SANITIZER_OPTIONS, TIMEOUT, Process, Workload
from .stage import program, require_root
from .varlink import Varlink


class User:
    """Runs programs in `home`, with $KPERF_SOCKET naming the socket there.

    Options go to Popen; `env` adds to a small fixed environment.
    """

    def __init__(self, home: Path, uid: int, gid: int | None = None, groups: Sequence[int] = ()):
        if uid != os.geteuid():
            require_root()
        self.home = home
        self.uid = uid
        self.gid = uid if gid is None else gid
        self.groups = groups

    @property
    def environment(self) -> dict[str, str]:
        return {
            "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": str(self.home),
            "LC_ALL": "C.UTF-8",
            "KPERF_SOCKET": str(self.home / "kperfd.sock"),
            **SANITIZER_OPTIONS,
        }

    def command(self, *command: Any) -> list[Any]:
        """The argument list that runs a command as this user."""
        groups = ",".join(map(str, self.groups)) or "-"
        return [program("as-user"), str(self.uid), str(self.gid), groups, *command]

    def _options(self, options: dict[str, Any]) -> dict[str, Any]:
        return {"cwd": self.home, **options, "env": self.environment | options.get("env", {})}

    def spawn(self, *command: Any, **options: Any) -> Process:
        return Process(self.command(*command), **self._options(options))

    def run(
        self,
        *command: Any,
        input: Any = None,
        check: bool = True,
        timeout: float = TIMEOUT,
        **options: Any,
    ) -> subprocess.CompletedProcess:
        return self.spawn(*command, **options).finish(input, check, timeout)

    def kperfctl(self, *arguments: Any, **options: Any) -> subprocess.CompletedProcess:
        return self.run(program("kperfctl"), *arguments, **options)

    def workload(self, *command: Any, **options: Any) -> Workload:
        """Starts a program and waits until it is ready."""
        return Workload(self.command(*command), **self._options(options))

    def known(self, *steps: Any) -> Workload:
        """Starts tests/workloads/known.c, held before its steps."""
        return self.workload(program("known"), "--wait", *steps)

    def connect(self, socket: Path | str | None = None) -> Varlink:
        return Varlink(socket or self.environment["KPERF_SOCKET"], self.spawn)
