"""What a summary of system calls costs, beside perf trace -s and bpftrace."""

import json
import re
from collections.abc import Iterator

from growth import FLAT, grow
from measure import Bench, Figures, Row, column, compare, require, tool

CALLS = 1_000_000
BPFTRACE = """
tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @start[tid] = nsecs; }
tracepoint:raw_syscalls:sys_exit /@start[tid]/ { @calls[args->id] = count(); @ns[args->id] = hist(nsecs - @start[tid]); }
"""


def summarise(bench: Bench, count: int) -> Figures:
    figures = bench.kperfctl("trace", "--syscalls", "-o", "out.json", "--", tool("paths"), 1, count, 0)
    report = json.loads((bench.home / "out.json").read_text())
    found = {row["name"]: row["count"] for row in report["calls"]}["getppid"]
    require((found, report["unpaired"]) == (count, 0), f"of {count} calls, {found} were timed: {report['summary']}")
    return figures


def syscalls(bench: Bench) -> Iterator[Row]:
    target = [tool("paths"), 1, CALLS, 0]

    def perf() -> Figures:
        """With rings as large as ours."""
        # Not every perf trace reaps its command, so the target is made an orphan, and never counts.
        orphan = ["sh", "-c", '("$@" &) | cat', "sh", *target]
        figures = bench.run("perf", "trace", "-s", "-m", "32M", "-o", "perf.txt", "--", *orphan)
        figures["cpu_ns"] += figures["target_cpu_ns"]
        found = sum(map(int, re.findall(r"^ *getppid +(\d+)", (bench.home / "perf.txt").read_text(), re.M)))
        require(found >= 0.99 * CALLS, f"perf kept only {found} of {CALLS}")
        return figures

    def bpftrace() -> Figures:
        """It sums in the kernel, so its work is in the target's time."""
        figures = bench.run("bpftrace", "-e", BPFTRACE, "-c", " ".join(map(str, target)))
        require(re.search(rf"^@calls\[\d+\]: {CALLS}$", bench.text, re.M), bench.text)
        return figures

    ours, *peers = bench.in_turn(lambda: summarise(bench, CALLS), perf, bpftrace)
    for name, factor, theirs in zip(("`perf trace -s`", "bpftrace"), (3, None), peers):
        work = f"CPU: a summary of 1,000,000 system calls, none lost, beside {name}"
        yield compare(work, column(ours, "cpu_ns"), column(theirs, "cpu_ns"), factor)
        yield compare(f"The target's time meanwhile, beside {name}", column(ours, "target_wall_ns"), column(theirs, "target_wall_ns"), None)


def growth(bench: Bench) -> Iterator[Row]:
    bench.runs = 1
    measures = ("peak_bytes", "kperfctl", FLAT), ("worker_bytes", "the worker's peak memory, above idle", FLAT)
    return grow(bench, "traced calls", CALLS, lambda count: summarise(bench, count), *measures)
