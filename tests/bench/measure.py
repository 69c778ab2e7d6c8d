"""Running one side of a benchmark, and writing what came of it."""

import contextlib
import os
import re
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Daemon, Process, User, program

Figures = dict[str, float]

UID = 54100
POLICY = "[default]\nallow = own, kernel, system-count, system-sample, tracepoints, probes, self-read\n"


class Mismatch(Exception):
    """The two sides did not do the same work, so their figures mean nothing."""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise Mismatch(problem)


def tool(name: str) -> str:
    return program(f"tests/bench/{name}")


def status_bytes(pid: int, file: str, key: str) -> int:
    text = Path(f"/proc/{pid}/{file}").read_text()
    return sum(int(size) * 1024 for size in re.findall(rf"^{key}:\s+(\d+) kB", text, re.M))


class Bench:
    """A folder and a new daemon. Our side runs as an ordinary user, and a peer as root."""

    def __init__(self, home: Path, runs: int, policy: str = POLICY, **daemon_options: Any):
        self.home = home
        self.runs = runs
        self.daemon = Daemon(home, policy, **daemon_options)
        self.user = User(home, UID)
        os.chown(home, UID, UID)

    def restart(self) -> None:
        self.daemon.stop()
        self.daemon.start()

    def daemon_cpu_ns(self) -> int:
        """Of all its processes. Those that have ended count too, to the nearest clock tick."""
        process_clock = 2
        while True:
            pids, total = self.daemon.pids(), 0
            with contextlib.suppress(OSError):
                for pid in pids:
                    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
                    total += (int(fields[13]) + int(fields[14])) * 10**9 // os.sysconf("SC_CLK_TCK")
                    total += time.clock_gettime_ns(~pid << 3 | process_clock)
                if self.daemon.pids() == pids:
                    return total

    def output(self, *command: Any) -> str:
        environment = os.environ | {"KPERF_SOCKET": str(self.daemon.socket), "HOME": str(self.home)}
        done = subprocess.run(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=self.home,
            env=environment,
            text=True,
        )
        require(done.returncode == 0, f"{' '.join(done.args)} failed: {done.stderr}")
        return done.stdout

    def run(self, *command: Any, user: User | None = None) -> Figures:
        """The NAME VALUE lines of a command and of `timed`. cpu_ns leaves out the target's."""
        self.text = self.output(*(user.command() if user else ()), tool("timed"), *command)
        figures = {name: float(n) for name, n in re.findall(r"^([a-z_]+) (\d+)$", self.text, re.M)}
        figures["cpu_ns"] -= figures.get("target_cpu_ns", 0)
        return figures

    def ours(self, *command: Any) -> Figures:
        """The same as the user, with the CPU of all the daemon's processes added."""
        before = self.daemon_cpu_ns()
        figures = self.run(*command, user=self.user)
        time.sleep(0.1)  # The daemon may still be closing the session.
        figures["daemon_cpu_ns"] = self.daemon_cpu_ns() - before
        figures["cpu_ns"] += figures["daemon_cpu_ns"]
        return figures

    def kperfctl(self, *arguments: Any) -> Figures:
        return self.ours(program("kperfctl"), *arguments)

    @contextlib.contextmanager
    def running(self, *command: Any) -> Iterator[Process]:
        """A target of the user's, until the block ends."""
        process = self.user.spawn(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env={"TMPDIR": str(self.home)})
        try:
            yield process
            require(process.poll() is None, f"{command[0]} ended too soon")
        finally:
            process.destroy()

    def in_turn(self, *sides: Callable[[], Figures]) -> list[list[Figures]]:
        """Each side's figures. The first round is the cold one."""
        rounds = [[side() for side in sides] for _ in range(1 + self.runs)]
        return [list(side) for side in zip(*rounds)]


def column(rounds: Sequence[Figures], key: str, per: str | None = None) -> list[float]:
    return [figures[key] / (figures[per] if per else 1) for figures in rounds]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def show(values: Sequence[float], unit: str) -> str:
    """The median, and the range if there is one. Nanoseconds and bytes get a unit that fits."""
    median = statistics.median(values)
    scales = {
        "ns": [("s", 1e9), ("ms", 1e6), ("µs", 1e3)],
        "bytes": [("MiB", 2**20), ("KiB", 2**10)],
    }
    unit, scale = next((pair for pair in scales.get(unit, []) if median >= pair[1]), (unit, 1))
    spread = f" ({number(min(values) / scale)}–{number(max(values) / scale)})"
    return f"{number(median / scale)} {unit}{spread if len(values) > 1 else ''}"


@dataclass
class Row:
    work: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None
    cold: str = ""


def compare(
    work: str, ours: list[float], peer: list[float], factor: float | None, unit: str = "ns"
) -> Row:
    """A row whose target is to take `factor` times less than the peer, once warm."""
    gain = statistics.median(peer[1:]) / statistics.median(ours[1:])
    row = Row(work, show(ours[1:], unit), show(peer[1:], unit), times_less(gain), cold=show(ours[:1], unit))
    if factor:
        row.target, row.met = times_less(factor), gain >= factor
    return row


def times_less(gain: float) -> str:
    if gain <= 0:
        return "none to measure"
    return f"{gain:.3g}× less" if gain >= 1 else f"{1 / gain:.3g}× as much"


def overlap(one: Counter, other: Counter) -> float:
    """The share of the samples that two profiles have under the same keys."""
    return sum(min(one[key] / one.total(), other[key] / other.total()) for key in one.keys() & other.keys())
