"""Runs kperf and perf in turn on the same work, and prints a Markdown table.

A figure is the median of the warm runs, with their range. Cold is our first run on a new daemon.
A missed target shows in the table; the exit status tells only whether every row could be measured.
"""

import argparse
import contextlib
import io
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import growth
import latency
import programs
import release
import reports
import sampling
import tracing
import workers
from harness import processes, stage
from measure import Bench, Mismatch

ROWS = {
    "fp": sampling.frame_pointers,
    "fp-fast": sampling.fast_frame_pointers,
    "dwarf": sampling.dwarf,
    "tracepoint": sampling.tracepoint,
    "trace": tracing.syscalls,
    "slowdown": sampling.slowdown,
    "compiler": programs.compiler,
    "redis": programs.redis,
    "python": programs.python,
    "flask": programs.flask,
    "python-slowdown": programs.python_slowdown,
    "java": programs.java,
    "host": programs.host,
    "rings": growth.rings,
    "read": latency.read,
    "self-read": latency.self_read,
    "threads": latency.threads,
    "stat": latency.stat,
    "record": latency.record,
    "churn": latency.churn,
    "idle": latency.idle,
    "first-call": workers.first_call,
    "idle-worker": workers.idle_worker,
    "isolation": workers.isolation,
    "file": reports.file_size,
    "report": reports.report,
    "page": reports.page,
    "gate": reports.gate,
    "release": release.record,
    "grow-threads": growth.threads,
    "grow-sessions": growth.sessions,
    "grow-users": growth.users,
    "grow-samples": growth.samples,
    "grow-stacks": growth.stacks,
    "grow-calls": tracing.growth,
}


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    perf = subprocess.check_output(["perf", "--version"], text=True).strip()
    system = os.uname()
    return (
        f"{os.cpu_count()} CPUs ({model[1] if model else system.machine}), Linux {system.release}, "
        f"{perf}, load {os.getloadavg()[0]:.1f} at the start."
    )


def measure(name: str, runs: int) -> bool:
    table = sys.stdout
    home = stage.public_directory()
    # The harness prints the daemon's log as it stops it.
    with contextlib.redirect_stdout(io.StringIO()), processes.cleanups:
        processes.cleanups.callback(shutil.rmtree, home)
        try:
            for row in ROWS[name](Bench(home, runs)):
                met = {True: "yes", False: "**no**", None: ""}[row.met]
                cells = [row.work, row.ours, row.peer, row.ratio, row.target, met, row.cold]
                print("|", " | ".join(cells), "|", file=table, flush=True)
        except (Mismatch, OSError) as problem:
            print(f"{name}: {problem}", file=sys.stderr)
            return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", metavar="NAME", help=f"all, or some of: {', '.join(ROWS)}"
    )
    parser.add_argument("--runs", type=int, default=5, help="warm runs of each side (default: 5)")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no group {unknown.pop()}; the groups are {', '.join(ROWS)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")

    # The targets have sessions of their own, and only an orderly exit ends them.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    print(describe_machine(), end="\n\n")
    print(
        "| Work | kperf | Beside | Ratio | Target | Met | Cold |\n" + "| --- " * 7 + "|", flush=True
    )
    results = {name: measure(name, options.runs) for name in options.rows or ROWS}
    print()
    for name, measured in results.items():
        print("PASS" if measured else "FAIL", f"bench-{name}")
    return not all(results.values())


if __name__ == "__main__":
    sys.exit(main())
