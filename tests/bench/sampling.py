"""What a sample costs, from the kernel to the result."""

import json
import re
import statistics
from collections import Counter
from collections.abc import Iterator

from measure import Bench, Figures, Row, column, compare, require, show, tool

HITS = 3_000_000
TRACEPOINT = "syscalls:sys_enter_getppid"
SECONDS = 2
PERF_RECORD = ["perf", "record", "-o", "perf.data"]


def calibrated(bench: Bench, name: str) -> list:
    """The target, with as much work as takes about SECONDS. Each path is taken eight times."""
    trial = bench.run(tool(name), 1024, 1024, 50_000)["target_cpu_ns"]
    return [tool(name), 1024, 8192, int(50_000 * SECONDS * 1e9 / trial / 8)]


def whole_paths(stacks: Counter) -> Counter:
    """The samples that are named all the way from main to leaf, by their path."""
    found = Counter()
    for stack, count in stacks.items():
        if path := re.search(r"\bmain(;branch;(left|right)){10};leaf\b", stack):
            found[path[0]] += count
    return found


def slowdown(work: str, alone: list[Figures], ours: list[Figures], perf: list[Figures]) -> Row:
    base = statistics.median(column(alone[1:], "target_wall_ns"))
    sides = [[ns / base for ns in column(side[1:], "target_wall_ns")] for side in (ours, perf)]
    ratio = statistics.median(sides[0]) / statistics.median(sides[1])
    shown = [show(side, "×") for side in sides]
    return Row(f"The target's time, {work}", *shown, f"{ratio:.3f}", "no more", ratio <= 1)


def profile(bench: Bench, target: list, rate: int, method: str) -> list[list[Figures]]:
    flags = ["-e", "cpu-clock", "-F", rate, "--call-graph", method]
    seen = {}

    def check(side: str, figures: Figures, stacks: Counter) -> Figures:
        samples = figures["samples"] = stacks.total()
        due = figures["target_cpu_ns"] * rate / 1e9
        paths = whole_paths(stacks)
        require(0.9 < samples / due < 1.1, f"{side} got {samples} samples where {due:.0f} were due")
        require(paths.total() > 0.95 * samples, f"{side} named {paths.total()} of {samples} whole")
        # At the lower rate, chance leaves a few paths without a sample.
        shared = paths.keys() & seen.get("kperf", paths).keys()
        require(len(shared) >= 1000, f"only {len(shared)} of 1,024 paths are in both profiles")
        seen[side] = paths
        return figures

    def ours() -> Figures:
        figures = bench.kperfctl("record", *flags, "--format", "folded", "-o", "out", "--", *target)
        lines = re.findall(r"^(.*) (\d+)$", (bench.home / "out").read_text(), re.M)
        return check("kperf", figures, Counter({stack: int(count) for stack, count in lines}))

    def perf() -> Figures:
        figures = bench.run(*PERF_RECORD, *flags, "-m", "8M", "--", *target)
        figures["stored"] = (bench.home / "perf.data").stat().st_size
        # The cheapest report of perf's that has the same content as ours.
        report = "perf report --stdio --no-children --no-inline -s comm -g folded,0,caller,count"
        figures["cpu_ns"] += bench.run(*report.split())["cpu_ns"]
        (bench.home / "perf.data").unlink()
        stacks = Counter()
        for count, stack in re.findall(r"^(\d+) (\S+)$", bench.text, re.M):
            stacks[stack] += int(count)
        return check("perf", figures, stacks)

    return bench.in_turn(lambda: bench.run(*target), ours, perf)


def cpu_per_sample(work: str, ours: list[Figures], perf: list[Figures], factor: float) -> Row:
    return compare(work, *(column(side, "cpu_ns", "samples") for side in (ours, perf)), factor)


def frame_pointers(bench: Bench) -> Iterator[Row]:
    target = calibrated(bench, "paths")
    alone, ours, perf = profile(bench, target, 20_000, "fp")
    yield cpu_per_sample("CPU a sample: 20 kHz, frame pointers, to named stacks", ours, perf, 10)
    yield slowdown("frame pointers", alone, ours, perf)

    # Without --per, kperfctl releases samples as it reads them, and the store holds only the last.
    flags = "-e cpu-clock -F 20000 --call-graph fp --per system --format json -o out --"
    bench.kperfctl("record", *flags.split(), *target)
    summary = json.loads((bench.home / "out").read_text())["summary"]
    stored = summary["storedBytes"] / summary["samples"]
    theirs = show(column(perf, "stored", "samples")[:1], "B")
    yield Row("Stored a sample", show([stored], "B"), theirs, "", "16 B at most", stored <= 16)

    cores = [ns * 256 * 4000 / 1e9 for ns in column(ours[1:], "daemon_cpu_ns", "samples")]
    yield Row("Estimate from the first row: the daemon on 256 CPUs at 4 kHz", show(cores, "cores"))


def dwarf(bench: Bench) -> Iterator[Row]:
    alone, ours, perf = profile(bench, calibrated(bench, "paths-no-fp"), 4000, "dwarf")
    yield cpu_per_sample("CPU a sample: 4 kHz, DWARF, to named stacks", ours, perf, 10)
    yield slowdown("DWARF", alone, ours, perf)


def tracepoint(bench: Bench) -> Iterator[Row]:
    target = [tool("paths"), 1, HITS, 0]

    def ours() -> Figures:
        return bench.ours(tool("probe"), "stream", HITS, *target)

    def perf() -> Figures:
        figures = bench.run(*PERF_RECORD, "-e", TRACEPOINT, "-m", "32M", "--", *target)
        found = re.search(r"SAMPLE events: +(\d+)", bench.output("perf", "report", "--stats"))
        (bench.home / "perf.data").unlink()
        figures["samples"] = int(found[1])
        require(figures["samples"] >= 0.99 * HITS, f"perf kept only {found[1]} of {HITS}")
        return figures

    alone, ours_figures, perf_figures = bench.in_turn(lambda: bench.run(*target), ours, perf)
    work = "CPU a sample: 3,000,000 tracepoint hits, all to a library client"
    yield cpu_per_sample(work, ours_figures, perf_figures, 5)
    yield slowdown("tracepoint", alone, ours_figures, perf_figures)
