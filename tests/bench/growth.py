"""The usual size beside ten times that size, each on a new daemon."""

import json
import statistics
import time
from collections.abc import Callable, Iterator

from harness import User
from measure import UID, Bench, Figures, Row, column, require, show, status_bytes, tool
from sampling import TRACEPOINT

# Caches make the larger size somewhat dearer for each item; what is quadratic gives 100.
LINEAR = 12
FLAT = 1.25
RUNS = 3

Measure = tuple[str, str, float]  # the figure, its name, and how much it may grow


def grow(bench: Bench, what: str, size: int, run: Callable, *measures: Measure) -> Iterator[Row]:
    def once(amount: int) -> Figures:
        bench.restart()
        bench.kperfctl("record", "-g", "--", tool("paths"), 1, 1, 1)
        (worker,) = bench.daemon.pids_of(bench.user, "kperfd-worker")
        before = status_bytes(worker, "status", "VmRSS")
        figures = run(amount)
        # The kernel keeps this peak only roughly, so growth under a few pages means nothing.
        grown = status_bytes(worker, "status", "VmHWM") - before
        return figures | {"worker_bytes": max(grown, 2**17)}

    small, large = zip(*[(once(size), once(10 * size)) for _ in range(min(RUNS, bench.runs))])
    for key, name, limit in measures:
        unit = key.rpartition("_")[2]
        sides = [column(side, key) for side in (large, small)]
        ratio = statistics.median(sides[0]) / statistics.median(sides[1])
        work = f"{10 * size:,} {what} beside {size:,}: {name}"
        shown = [show(side, unit) for side in sides]
        yield Row(work, *shown, f"{ratio:.3g}×", f"{limit}× at most", ratio <= limit)


TIME = ("ours_ns", "time", LINEAR)
CPU = ("cpu_ns", "CPU", LINEAR)
WORKER = ("worker_bytes", "the worker's peak memory, above idle", LINEAR)


def threads(bench: Bench) -> Iterator[Row]:
    return grow(
        bench, "threads", 200, lambda n: bench.ours(tool("probe"), "attach", n), TIME, WORKER
    )


def sessions(bench: Bench) -> Iterator[Row]:
    def run(count: int) -> Figures:
        return bench.ours(tool("probe"), "sessions", count)

    return grow(bench, "sessions", 100, run, TIME, WORKER)


def samples(bench: Bench) -> Iterator[Row]:
    def run(count: int, *outputs: str) -> Figures:
        flags = f"-e {TRACEPOINT} -c 1 -o out.json".split()
        figures = bench.kperfctl("record", *flags, *outputs, "--", tool("paths"), 1, count, 0)
        summary = json.loads((bench.home / "out.json").read_text())["summary"]
        require(summary["samples"] == count, f"of {count} samples: {summary}")
        return figures

    bench.runs = 1
    yield from grow(bench, "samples", 1_000_000, run, CPU, WORKER)
    (bench.home / "null.jsonl").symlink_to("/dev/null")
    yield from grow(bench, "samples", 1_000_000, lambda count: run(count, "-o", "null.jsonl"), ("peak_bytes", "kperfctl, as jsonl", FLAT))


def stacks(bench: Bench) -> Iterator[Row]:
    def run(count: int) -> Figures:
        flags = f"-e {TRACEPOINT} -c 1 --call-graph fp --format folded -o out --"
        figures = bench.kperfctl("record", *flags.split(), tool("paths"), count, count, 0)
        found = (bench.home / "out").read_text().count("\n")
        require(found == count, f"{found} of {count} stacks arrived")
        return figures

    yield from grow(bench, "stacks", 10_000, run, CPU, WORKER, ("peak_bytes", "kperfctl", LINEAR))
    peaks = [run(100_000)["peak_bytes"] for _ in range(RUNS)]
    yield Row("kperfctl's peak memory for 100,000 stacks", show(peaks, "bytes"), "", "", "30 MiB", max(peaks) <= 30 * 2**20)


def users(bench: Bench) -> Iterator[Row]:
    def run(count: int) -> Figures:
        start, before = time.monotonic_ns(), bench.daemon_cpu_ns()
        for uid in range(UID + 1, UID + 1 + count):
            bench.run(tool("probe"), "sessions", 1, user=User(bench.home, uid))
        figures = {"ours_ns": time.monotonic_ns() - start, "cpu_ns": bench.daemon_cpu_ns() - before}
        return figures | {"all_bytes": sum(status_bytes(pid, "smaps_rollup", "Pss") for pid in bench.daemon.pids())}

    return grow(bench, "users", 20, run, TIME, CPU, ("all_bytes", "the memory of all the daemon's processes", LINEAR))


def rings(bench: Bench) -> Iterator[Row]:
    (rounds,) = bench.in_turn(lambda: bench.run(tool("rings")))
    rates = [1e9 / ns for ns in column(rounds, "session_wall_ns", "samples")]
    work = "One session on 256 rings, from a generator to a decoding reader, in order"
    met = statistics.median(rates[1:]) >= 1e6
    yield Row(work, show(rates[1:], "samples a second"), "", "", "1,000,000", met, show(rates[:1], "a second"))
