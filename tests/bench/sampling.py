"""What a sample costs, from the kernel to the result."""

import dataclasses
import functools
import json
import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator

import profilers
from measure import Bench, Figures, Row, column, compare, overlap, require, show, times_less, tool
from profilers import PERF_RECORD, Job, Profile

HITS = 3_000_000
TRACEPOINT = "syscalls:sys_enter_getppid"
SECONDS = (1, 5)  # the two sizes of run
PATHS = 1024
PAIRS = 60
RESOLUTION = 1.01  # of a slowdown

Profiler = Callable[[Bench, Job], Profile]


def calibrated(bench: Bench, name: str, seconds: float = 2) -> list:
    """The target, with as much work as takes about that long. Each path is taken eight times."""
    trial = bench.run(tool(name), PATHS, PATHS, 50_000)["target_cpu_ns"]
    return [tool(name), PATHS, 8 * PATHS, int(50_000 * seconds * 1e9 / trial / 8)]


def perfs() -> dict[str, Profiler]:
    return {name: functools.partial(profilers.perf, path) for name, path in profilers.perfs().items()}


def fit(short: Figures, long: Figures) -> Figures:
    """The line through two sizes of run."""
    each = (long["cpu_ns"] - short["cpu_ns"]) / (long["samples"] - short["samples"])
    return {
        "each_ns": each,
        "fixed_ns": short["cpu_ns"] - each * short["samples"],
        "short_ns": short["cpu_ns"],
        "all_ns": long["cpu_ns"] / long["samples"],
    }


def warm_median(runs: list[Figures], key: str) -> float:
    return statistics.median(column(runs[1:], key))


def cost_rows(work: str, sides: dict[str, list[Figures]], factor: float | None, judged: str) -> Iterator[Row]:
    """The target holds against the peers whose names begin with `judged`."""
    ours = sides.pop("kperf")
    for name, peer in sides.items():
        target = factor if name.startswith(judged) else None
        row = compare(f"{work}, beside {name}", column(ours, "each_ns"), column(peer, "each_ns"), target)
        if warm_median(peer, "each_ns") <= 0:
            row.peer = "less than the noise"
        row.ours += " + " + show([warm_median(ours, "fixed_ns")], "ns")
        row.peer += " + " + show([warm_median(peer, "fixed_ns")], "ns")
        row.ratio += "; in all, " + times_less(warm_median(peer, "all_ns") / warm_median(ours, "all_ns"))
        row.cold = show([ours[0]["short_ns"]], "ns")
        yield row


def attached(bench: Bench, job: Job, peers: dict[str, Profiler], check: Callable) -> dict[str, list[Figures]]:
    """`check` takes a side's name, its stacks, and ours of a run of the same length."""
    latest = {}

    def run(name: str, profiler: Profiler, seconds: int) -> Figures:
        profile = profiler(bench, dataclasses.replace(job, seconds=seconds))
        samples, due = profile.stacks.total(), job.rate * seconds
        require(0.8 < samples / due < 1.1, f"{name} got {samples} samples where {due} were due")
        if name == "kperf":
            latest[seconds] = profile.stacks
        check(name, profile.stacks, latest[seconds])
        return profile.figures | {"samples": samples}

    sides = {"kperf": profilers.kperfctl, **peers}
    runs = [lambda side=side: fit(*(run(*side, seconds) for seconds in SECONDS)) for side in sides.items()]
    return dict(zip(sides, bench.in_turn(*runs)))


def whole_paths(stacks: Counter) -> Counter:
    """The samples that are named all the way from main to leaf, by their first six turns."""
    found = Counter()
    for stack, count in stacks.items():
        if path := re.search(r"\b(main(?:;branch;(?:left|right)){6})(?:;branch;(?:left|right)){4};leaf\b", stack):
            found[path[1]] += count
    return found


def check_paths(name: str, stacks: Counter, ours: Counter) -> None:
    paths = whole_paths(stacks)
    require(paths.total() > 0.95 * stacks.total(), f"{name} named {paths.total()} of {stacks.total()} whole")
    require(overlap(paths, whole_paths(ours)) > 0.85, f"{name} and kperf disagree on the paths")


def on_paths(bench: Bench, name: str, rate: int, method: str, peers: dict[str, Profiler]) -> dict[str, list[Figures]]:
    with bench.running(tool(name), PATHS, 10**12, 20_011) as target:
        # A stray sample in the kernel would have some runs, and not others, load its symbols.
        return attached(bench, Job(rate, method, target.pid, event="cpu-clock:u"), peers, check_paths)


def frame_pointers(bench: Bench) -> Iterator[Row]:
    sides = on_paths(bench, "paths", 4000, "fp", perfs() | {"bpftrace": profilers.bpftrace})
    yield from cost_rows("Frame pointers, 4 kHz", sides, 15, "perf")


def fast_frame_pointers(bench: Bench) -> Iterator[Row]:
    yield from cost_rows("Frame pointers, 20 kHz", on_paths(bench, "paths", 20_000, "fp", perfs()), 15, "perf")

    # Without --per, kperfctl releases samples as it reads them, and the store holds only the last.
    flags = "-e cpu-clock -F 20000 --call-graph fp --per system --format json -o out --"
    bench.kperfctl("record", *flags.split(), *calibrated(bench, "paths"))
    summary = json.loads((bench.home / "out").read_text())["summary"]
    stored = summary["storedBytes"] / summary["samples"]
    yield Row("The daemon's memory for a sample", show([stored], "B"), "", "", "16 B at most", stored <= 16)


def dwarf(bench: Bench) -> Iterator[Row]:
    # The least that holds these stacks, which suits perf best.
    sides = on_paths(bench, "paths-no-fp", 4000, "dwarf,1024", perfs() | {"samply": profilers.samply})
    yield from cost_rows("DWARF, 4 kHz", sides, 25, "perf")


def our_stream(bench: Bench, hits: int) -> Figures:
    return bench.ours(tool("probe"), "stream", hits, tool("paths"), 1, hits, 0)


def samples_in_file(bench: Bench, perf: str) -> int:
    return int(re.search(r"SAMPLE events: +(\d+)", bench.output(perf, "report", "--stats"))[1])


def perf_stream(bench: Bench, path: str, hits: int) -> Figures:
    (bench.home / "perf.data").unlink(missing_ok=True)
    figures = bench.run(path, *PERF_RECORD, "-e", TRACEPOINT, "-m", "32M", "--", tool("paths"), 1, hits, 0)
    samples = samples_in_file(bench, path)
    require(samples >= 0.99 * hits, f"perf kept only {samples} of {hits}")
    return figures | {"samples": samples}


def tracepoint(bench: Bench) -> Iterator[Row]:
    sides = {"kperf": functools.partial(our_stream, bench)}
    sides |= {name: functools.partial(perf_stream, bench, path) for name, path in profilers.perfs().items()}
    runs = [lambda side=side: fit(side(HITS // 10), side(HITS)) for side in sides.values()]
    yield from cost_rows("Tracepoints, all to a library client", dict(zip(sides, bench.in_turn(*runs))), 4, "perf")


def slowed_row(work: str, alone: Callable, ours: Callable, peer: Callable, judged: bool = True) -> Row:
    """Each side gives the target's time and its samples. In pairs, so that a drift of the machine's speed cancels out."""

    def pair(order: tuple[Callable, Callable]) -> dict[Callable, float]:
        runs = {side: side() for side in order}
        require(0.7 < runs[ours]["samples"] / runs[peer]["samples"] < 1.4, f"the samples differ: {list(runs.values())}")
        return {side: figures["target_wall_ns"] for side, figures in runs.items()}

    pairs, undisturbed = [], []
    for turn in range(PAIRS):
        if turn % 3 == 0:
            undisturbed.append(alone()["target_wall_ns"])
        pairs.append(pair((ours, peer) if turn % 2 else (peer, ours)))
    usual = statistics.median(undisturbed)
    ratios = [math.log(each[ours] / each[peer]) for each in pairs]
    mean, margin = statistics.mean(ratios), 2 * statistics.stdev(ratios) / math.sqrt(PAIRS)
    shown = [show([each[side] / usual for each in pairs], "×") for side in (ours, peer)]
    row = Row(f"The target's time, with {work}", *shown, f"{math.exp(mean):.3f} ± {margin:.3f}")
    if judged:
        row.target, row.met = "no more, to 1%", mean + margin <= math.log(RESOLUTION)
    return row


def under_kperfctl(bench: Bench, flags: str, target: list) -> Figures:
    figures = bench.kperfctl("record", "-o", "out.folded", *flags.split(), "--", *target)
    return figures | {"samples": profilers.folded((bench.home / "out.folded").read_text()).total()}


def under_perf(bench: Bench, flags: str, target: list) -> Figures:
    (bench.home / "perf.data").unlink(missing_ok=True)
    figures = bench.run("perf", *PERF_RECORD, "-m", "32M", *flags.split(), "--", *target)
    return figures | {"samples": samples_in_file(bench, "perf")}


def slowdown(bench: Bench) -> Iterator[Row]:
    for work, flags, target in [
        ("frame pointers at 20 kHz", "-e cpu-clock -F 20000 --call-graph fp", calibrated(bench, "paths", 0.25)),
        ("DWARF at 4 kHz", "-e cpu-clock -F 4000 --call-graph dwarf", calibrated(bench, "paths-no-fp", 0.25)),
        ("a tracepoint", f"-e {TRACEPOINT} -c 1", [tool("paths"), 1, HITS // 5, 0]),
    ]:
        sides = (functools.partial(side, bench, flags, target) for side in (under_kperfctl, under_perf))
        yield slowed_row(f"{work}, beside perf", functools.partial(bench.run, *target), *sides)
