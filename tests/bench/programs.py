"""Profiles of real programs, and of a whole host that runs them all."""

import contextlib
import json
import os
import re
import signal
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import profilers
from harness import program, wait_until
from measure import Bench, Figures, Row, column, compare, overlap, require, show, status_bytes, tool
from profilers import Job
from sampling import attached, cost_rows, perfs

RATE = 999
LEAST_OVERLAP = 0.85
LEAST_WHOLE = 0.95
LEAST_NAMED = 0.5  # Debian strips its programs of all but their exported names
COMPILE = ["g++", "-O2", "-c", "-o", "/dev/null", "regex.cc"]
REGEX_CC = "#include <regex>\nbool f(const char *a, const char *b) { return std::regex_search(a, std::regex(b)); }\n"
PYGMENTS = [
    "/usr/bin/python3",
    "-c",
    "import argparse, pygments.cmdline as c\n"
    "while True: c.main(['', '-f', 'html', '-o', '/dev/null', argparse.__file__])",
]
JAVAC_LOOP = """
public class Loop {
    public static void main(String[] arguments) {
        for (int i = Integer.parseInt(arguments[0]); i != 0; i--)
            javax.tools.ToolProvider.getSystemJavaCompiler().run(null, null, null, "-d", "classes", "Loop.java");
    }
}
"""


def write_sources(bench: Bench) -> None:
    (bench.home / "regex.cc").write_text(REGEX_CC)
    (bench.home / "Loop.java").write_text(JAVAC_LOOP)


@contextlib.contextmanager
def busy_redis(bench: Bench) -> Iterator[int]:
    # One program is the server and both checkers, by the name that it is run under.
    server = ["bash", "-c", 'exec -a redis-server redis-check-rdb --port 0 --unixsocket redis.sock --save ""']
    with bench.running(*server) as redis:
        wait_until((bench.home / "redis.sock").exists, "Redis to listen")
        with bench.running("redis-benchmark", "-s", "redis.sock", "-l", "-q", "-P", 16, "-t", "set,get,lpush,lpop"):
            yield redis.pid


def module_of(path: str) -> str:
    name = Path(path).name
    return "kernel" if "kernel" in name else name if path.startswith("/") or ".so" in name else "other"


def modules_of_ours(bench: Bench) -> Counter:
    flags = ["report", "--all-frames", "--sort", "module", "--json"]
    report = json.loads(bench.output(*bench.user.command(program("kperfctl"), *flags)))
    summary, modules = report["summary"], Counter()
    require(summary["wholeStacks"] >= LEAST_WHOLE * summary["stacks"] > 0, f"stacks are cut: {summary}")
    require(summary["namedFrames"] >= LEAST_NAMED * summary["frames"], f"names are missing: {summary}")
    for row in report["top"]:
        modules[module_of(row["module"])] += row["samples"]
    return modules


def modules_of_perf(bench: Bench, path: str, ours: Counter) -> Counter:
    report = bench.output(path, "report", "-q", "--stdio", "--no-children", "-g", "none", "-n", "-s", "dso")
    modules = Counter()
    for count, name in re.findall(r"^ *[\d.]+% +(\d+) +(\S+)", report, re.M):
        modules[name if name in ours else module_of(name)] += int(count)
    return modules


def whole_run(bench: Bench, work: str, job: Job, perf_job: Job | None = None) -> Iterator[Row]:
    """Every cost of one profile, fixed or not. The two sides must put its samples in the same files."""
    modules = Counter()

    def ours() -> Figures:
        profile = profilers.kperfctl(bench, job)
        modules.clear()
        modules.update(modules_of_ours(bench))
        return profile.figures | {"samples": profile.stacks.total()}

    def peer(name: str) -> Figures:
        profile = perfs()[name](bench, perf_job or job)
        theirs = modules_of_perf(bench, profilers.perfs()[name], modules)
        require(overlap(modules, theirs) >= LEAST_OVERLAP, f"kperf has {modules}, and {name} {theirs}")
        require(0.7 < modules.total() / theirs.total() < 1.4, f"kperf has {modules}, and {name} {theirs}")
        return profile.figures | {"samples": theirs.total()}

    our_runs, *peer_runs = bench.in_turn(ours, *(lambda name=name: peer(name) for name in perfs()))
    for name, runs in zip(perfs(), peer_runs):
        costs = (column(side, "cpu_ns", "samples") for side in (our_runs, runs))
        yield compare(f"{work}: all the CPU, a sample, beside {name}", *costs, None)


def compiler(bench: Bench) -> Iterator[Row]:
    write_sources(bench)
    return whole_run(bench, "g++", Job(RATE, "auto", command=[tool("timed"), "--target", *COMPILE]))


def redis(bench: Bench) -> Iterator[Row]:
    with busy_redis(bench) as pid:
        yield from whole_run(bench, "Redis", Job(RATE, "auto", pid, 4))


def java(bench: Bench) -> Iterator[Row]:
    def job(method: str, *flags: str) -> Job:
        return Job(RATE, method, command=[tool("timed"), "--target", "java", *flags, "Loop.java", 100])

    write_sources(bench)
    # In a virtual machine, the first touch of a page can cost many times the next.
    bench.output(*bench.user.command("java", "Loop.java", 100))
    for_perf = ["-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"]
    return whole_run(bench, "javac", job("auto"), job("fp", *for_perf))


def python(bench: Bench) -> Iterator[Row]:
    def innermost(stacks: Counter) -> Counter:
        """Not whole stacks: py-spy reads a running thread, and loses the callers of a quarter."""
        found = Counter()
        for stack, count in stacks.items():
            names = re.findall("get_tokens_unprocessed|_format_lines|_translate_parts", stack)
            found[names[-1] if names else "other"] += count
        return found

    def check(name: str, stacks: Counter, ours: Counter) -> None:
        found, expected = innermost(stacks), innermost(ours)
        require(overlap(found, expected) >= LEAST_OVERLAP, f"kperf has {expected}, and {name} {found}")
        require(found["other"] < 0.2 * found.total(), f"{name} has {found}")

    with bench.running(*PYGMENTS) as target:
        time.sleep(1)
        sides = attached(bench, Job(RATE, "auto", target.pid), {"py-spy": profilers.py_spy}, check)
    return cost_rows("Python (Pygments), 999 Hz", sides, 8, "py-spy")


def busy_ns() -> int:
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) * 10**9 // os.sysconf("SC_CLK_TCK")


def check_host_profiles(bench: Bench) -> dict:
    report = json.loads(bench.output(program("kperfctl"), "report", "profiles", "--sort", "comm", "--json"))
    summary, names = report["summary"], {row["comm"] for row in report["top"]}
    require({"cc1plus", "java", "python3", "redis-check-rdb"} <= names, f"the profile has only {names}")
    require(summary["lost"] + summary["dropped"] == 0, f"samples are missing: {summary}")
    return summary


def host(bench: Bench) -> Iterator[Row]:
    """Each run, and the cold one, is five minutes of one recording."""
    write_sources(bench)
    flags = "record -a -g -F 99 --rotate 1min --retain 1d -o profiles".split()
    parts = []
    with (
        busy_redis(bench),
        bench.running(*PYGMENTS),
        bench.running("java", "Loop.java", -1),
        bench.running("sh", "-c", f"while :; do {' '.join(COMPILE)}; done"),
        bench.running(program("kperfctl"), *flags) as recorder,
    ):

        def ours_ns() -> int:
            return bench.daemon_cpu_ns() + time.clock_gettime_ns(~recorder.pid << 3 | 2)

        def memory() -> int:
            # Rings and the store are in no PSS. Their quotas count the worker's tables once more.
            with bench.user.connect() as connection:
                quotas = {each["name"]: each["used"] for each in connection.call("DescribeHost")["quotas"]}
            pids = [*bench.daemon.pids(), recorder.pid]
            return quotas["ring-memory"] + quotas["stored-bytes"] + sum(status_bytes(pid, "smaps_rollup", "Pss") for pid in pids)

        for part in range(1 + bench.runs):
            if part == 1:
                check_host_profiles(bench)  # Half an hour is long to wait for a failure.
            ours, busy, peak = ours_ns(), busy_ns(), 0
            for _ in range(30):
                time.sleep(10)
                peak = max(peak, memory())
            ours, busy = ours_ns() - ours, busy_ns() - busy
            parts.append({"percent": 100 * ours / (busy - ours), "bytes": peak})
        recorder.send_signal(signal.SIGSTOP)
    summary = check_host_profiles(bench)

    work = f"The whole host at 99 Hz for {5 * len(parts)} minutes"
    percents, peaks = column(parts, "percent"), column(parts, "bytes")
    whole = f"{100 * summary['wholeStacks'] / summary['stacks']:.1f}% of stacks whole"
    met = statistics.mean(percents) < 0.5
    yield Row(f"{work}: CPU, of what it watches", show(percents, "%"), "", whole, "under 0.5%", met, show(percents[:1], "%"))
    met = max(peaks) <= 150 * 2**20 and peaks[-1] <= 1.1 * peaks[len(peaks) // 2]
    trend = f"{peaks[-1] / peaks[len(peaks) // 2]:.2f}× in the second half"
    yield Row(f"{work}: peak memory", show([max(peaks)], "bytes"), "", trend, "150 MiB, level", met, show(peaks[:1], "bytes"))
