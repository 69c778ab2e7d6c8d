"""Saved profiles: their size, the cost of asking about them, and the gate."""

import json
import random
import re
import statistics
import time
from collections.abc import Iterator

import kperf_file
from harness import program
from harness.browser import chromium
from measure import Bench, Figures, Row, column, compare, require, show, tool
from profilers import PERF_RECORD
from sampling import TRACEPOINT, calibrated

SAMPLES = 10_000_000
FLAT = 1.25
COMPARISONS = 50


def summary(bench: Bench, name: str) -> dict:
    return json.loads(bench.output(program("kperfctl"), "report", name, "--json"))["summary"]


def file_size(bench: Bench) -> Iterator[Row]:
    flags = ["-e", "cpu-clock", "-F", 20_000, "--call-graph", "fp"]
    target = calibrated(bench, "paths")
    bench.kperfctl("record", *flags, "-o", "x.kperf", "--", *target)
    ours = (bench.home / "x.kperf").stat().st_size / summary(bench, "x.kperf")["samples"]
    bench.run("perf", *PERF_RECORD, *flags, "-z", "-m", "8M", "--", *target)
    samples = re.search(r"SAMPLE events: +(\d+)", bench.output("perf", "report", "--stats"))
    theirs = (bench.home / "perf.data").stat().st_size / int(samples[1])
    shown = [show([size], "B") for size in (ours, theirs)]
    work = "A file's bytes a sample, beside `perf record -z`"
    yield Row(work, *shown, f"{theirs / ours:.3g}× less", "12 B at most", ours <= 12)


def report(bench: Bench) -> Iterator[Row]:
    for name, count in ("small", SAMPLES // 10), ("large", SAMPLES):
        flags = f"-e {TRACEPOINT} -c 1 --call-graph fp -m 64M -o {name}.kperf --".split()
        bench.kperfctl("record", *flags, tool("paths"), 1024, count, 0)
        require(summary(bench, f"{name}.kperf")["samples"] == count, "samples were lost")
    bench.kperfctl("report", "large.kperf", "-o", "perf.data")
    bench.runs = min(bench.runs, 2)

    def ours(name: str = "large") -> Figures:
        figures = bench.run(program("kperfctl"), "report", f"{name}.kperf")
        require(re.search(r"^ *100(\.0)?% .* 10?,000,000  syscall ", bench.text, re.M), bench.text)
        return figures

    def perf(*flags: str) -> Figures:
        figures = bench.run("perf", "report", "-f", "--stdio", "--no-inline", "-n", "-s", "sym", *flags)
        require(re.search(rf" {SAMPLES} +\[\.\] syscall", bench.text), bench.text[:2000])
        return figures

    large, small, totals, flat = bench.in_turn(
        ours, lambda: ours("small"), lambda: perf("--children", "-g", "none"), lambda: perf("--no-children", "-g", "none")
    )
    for peer, words in (totals, "with Self and Total"), (flat, "beside perf's Self alone"):
        yield compare(f"`report` of {SAMPLES:,} samples, {words}", column(large, "wall_ns"), column(peer, "wall_ns"), 20)
    sides = [column(side, "peak_bytes") for side in (large, small)]
    ratio = statistics.median(sides[0]) / statistics.median(sides[1])
    work = f"`report` of {SAMPLES:,} samples beside {SAMPLES // 10:,}: peak memory"
    yield Row(work, *(show(side, "bytes") for side in sides), f"{ratio:.3g}×", f"{FLAT}× at most", ratio <= FLAT)


def page(bench: Bench) -> Iterator[Row]:
    chance = random.Random(1)
    stacks = ["main"]
    while len(stacks) < 50_000:
        stacks.append(f"{chance.choice(stacks[len(stacks) // 2 :])};function{chance.randrange(5000)}")
    threads = [(100 + index, f"worker{index}") for index in range(16)]
    samples = [(tick * 10**6, *chance.choice(threads), chance.choice(stacks)) for tick in range(10**6)]
    kperf_file.write(bench.home / "x.kperf", samples, period=10**6)
    bench.kperfctl("report", "x.kperf", "-o", "x.html")
    painted = "requestAnimationFrame(() => setTimeout(() => arguments[0](element('kept').textContent)))"
    opening, selecting = [], []
    with chromium() as driver:
        for _ in range(1 + bench.runs):
            driver.get("about:blank")
            start = time.monotonic_ns()
            driver.get((bench.home / "x.html").as_uri())
            require(driver.execute_async_script(painted).startswith("1,000,000 samples"), "the page is not whole")
            opened = time.monotonic_ns()
            kept = driver.execute_async_script(f"change({{ window: '100-600' }}); {painted}")
            require(kept.startswith("500,000 of"), kept)
            opening.append(opened - start)
            selecting.append(time.monotonic_ns() - opened)
    size = show([(bench.home / "x.html").stat().st_size], "bytes")
    for work, times in (f"A page of 1,000,000 samples ({size}): until it is drawn", opening), ("Selecting half of them", selecting):
        met = statistics.median(times[1:]) <= 2e9
        yield Row(work, show(times[1:], "ns"), target="2 s at most", met=met, cold=show(times[:1], "ns"))


def gate(bench: Bench) -> Iterator[Row]:
    """A fixed amount of arithmetic, whose time varies as the machine's speed does."""

    def fails(before: str, after: str) -> bool:
        script = '"$@" || [ $? = 3 ]'
        words = [program("kperfctl"), "diff", before, after, "--json", "--fail-above", 10]
        return json.loads(bench.output("sh", "-c", script, "sh", *words))["failed"]

    for verb, calls, extension in ("stat -r 10", 500, "json"), ("record", 5000, "kperf"):
        names = [f"{name}.{extension}" for name in ("before", "same", "more")]
        same = more = 0
        for _ in range(COMPARISONS):
            for name, amount in zip(names, (calls, calls, calls * 6 // 5)):
                bench.output(program("kperfctl"), *verb.split(), "-o", name, "--", tool("paths"), 1, amount, 50_000)
            same += fails(names[0], names[1])
            more += fails(names[0], names[2])
        work = f"`--fail-above 10` after `{verb}`: failures"
        yield Row(f"{work} for the same work", f"{same} of {COMPARISONS}", target="1 at most", met=same <= 1)
        yield Row(f"{work} for 20% more", f"{more} of {COMPARISONS}", target="all", met=more == COMPARISONS)
