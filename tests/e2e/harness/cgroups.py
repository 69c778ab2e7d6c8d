"""Cgroups that end with the test."""

import os
import signal
from pathlib import Path

import pytest

from .processes import cleanups, wait_until


class Cgroups:
    """Cgroups of the test's own, in the hierarchy that has perf_event."""

    def __init__(self):
        mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
        v1 = [m[1] for m in mounts if m[2] == "cgroup" and "perf_event" in m[3].split(",")]
        roots = v1 or [m[1] for m in mounts if m[2] == "cgroup2"]
        if not roots or not os.access(roots[0], os.W_OK):
            pytest.skip("needs a writable cgroup hierarchy with perf_event")
        self.root = Path(roots[0])
        self.slice = f"kperftest{os.getpid()}.slice"
        self.make("")

    def make(self, name):
        path = self.root / self.slice / name
        path.mkdir()
        cleanups.callback(wait_until, lambda: self._remove(path))
        return path

    @staticmethod
    def _remove(path):
        try:
            for pid in (path / "cgroup.procs").read_text().split():
                os.kill(int(pid), signal.SIGKILL)
            path.rmdir()
        except OSError:
            return not path.exists()
        return True

    def remove(self, name):
        wait_until(lambda: self._remove(self.root / self.slice / name))

    def replace(self, name):
        """As when a unit restarts."""
        self.remove(name)
        (self.root / self.slice / name).mkdir()

    def hold(self, name, process):
        (self.make(name) / "cgroup.procs").write_text(str(process.pid))
        return process
