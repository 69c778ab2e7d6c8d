"""Profiles of real programs, and of a whole host that runs them all."""

import contextlib
import functools
import json
import os
import re
import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import profilers
from harness import program, wait_until
from measure import Bench, Figures, Row, column, compare, overlap, require, show, status_bytes, tool
from profilers import Job
from sampling import SECONDS, attached, cost_rows, perfs, slowed_row, under_kperfctl, under_perf

RATE = 999
HOST_RATE = 99
HOST_MOST_REJECTED = 25  # percent
PART_MINUTES = 5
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
FLASK = [
    *PYGMENTS[:2],
    """
import flask, sqlite3
app, db = flask.Flask("shop"), sqlite3.connect(":memory:")
db.execute("create table items (id, name)").executemany("insert into items values (?, ?)", enumerate(dir(flask)))
page = app.jinja_env.from_string("{% for id, name in items %}<a href='{{ url_for('item', id=id) }}'>{{ name|title }}</a>{% endfor %}")
@app.route("/")
def listing(): return flask.render_template(page, items=db.execute("select * from items order by name limit 20"))
@app.route("/<int:id>")
def item(id): return flask.jsonify(db.execute("select * from items where id = ?", [id]).fetchone())
client = app.test_client()
while True:
    for path in "/", "/1", "/2", "/none": client.get(path)
""",
]
# perf adds to the environment, and its size can change Python's speed by more than a profiler does.
PYGMENTS_TIMED = [
    "env",
    "-i",
    *PYGMENTS[:2],
    "import argparse, time, pygments.cmdline as c\n"
    "def work(): c.main(['', '-f', 'html', '-o', '/dev/null', argparse.__file__])\n"
    "work(); start = time.monotonic_ns()\n"
    "for _ in range(6): work()\n"
    "print('\\ntarget_wall_ns', time.monotonic_ns() - start)",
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
    others = set(Path("/tmp").glob("perf-*.map"))
    try:
        yield from whole_run(bench, "javac", job("auto"), job("fp", *for_perf))
    finally:
        for path in set(Path("/tmp").glob("perf-*.map")) - others:
            if path.stat().st_uid == bench.user.uid:
                path.unlink()


def rejected_percent(stacks: Counter, samples: int, most: int) -> float:
    """Such stacks count as whole, and cost less than ones whose callers are found."""
    percent = 100 * sum(count for stack, count in stacks.items() if "[unknown Python frames]" in stack) / samples
    require(percent <= most, f"{percent:.0f}% of Python's samples have rejected frames")
    return percent


def rejected_row(work: str, percents: list[float], most: int) -> Row:
    shown = show(percents, "%")
    require(statistics.median(percents) <= most, f"{shown} of Python's samples have rejected frames")
    return Row(f"{work}: Python samples with rejected frames", shown, "", "", f"none; fails above {most} %", None)


def beside_py_spy(bench: Bench, work: str, command: list, functions: str, most_rejected: tuple[int, int], pauses: bool = False) -> Iterator[Row]:
    """`most_rejected` has a percentage for the median of the long runs, and one for any run."""
    peer = "py-spy that pauses the target" if pauses else "py-spy"
    percents = []

    def innermost(stacks: Counter) -> Counter:
        """Not whole stacks: py-spy reads a running thread, and loses the callers of a quarter."""
        found = Counter()
        for stack, count in stacks.items():
            names = re.findall(functions, stack)
            found[names[-1] if names else "other"] += count
        return found

    def check(name: str, stacks: Counter, ours: Counter) -> None:
        found, expected = innermost(stacks), innermost(ours)
        require(overlap(found, expected) >= LEAST_OVERLAP, f"kperf has {expected}, and {name} {found}")
        require(found["other"] < 0.2 * found.total(), f"{name} has {found}")
        if name == "kperf":
            percents.append(rejected_percent(stacks, stacks.total(), most_rejected[1]))

    with bench.running(*command) as target:
        time.sleep(1)
        sides = attached(bench, Job(RATE, "auto", target.pid), {peer: functools.partial(profilers.py_spy, pauses=pauses)}, check)
    _cold, *warm = percents[len(SECONDS) - 1 :: len(SECONDS)]  # The longest runs.
    rejected = rejected_row(f"Python ({work}), for {SECONDS[-1]} s", warm, most_rejected[0])
    yield from cost_rows(f"Python ({work}), {RATE} Hz", sides, None if pauses else 8, peer)
    yield rejected


def python(bench: Bench) -> Iterator[Row]:
    return beside_py_spy(bench, "Pygments", PYGMENTS, "get_tokens_unprocessed|_format_lines|_translate_parts", (5, 10))


def flask(bench: Bench) -> Iterator[Row]:
    """With --nonblocking, py-spy loses half of these samples, and misplaces a third of the rest."""
    return beside_py_spy(bench, "Flask", FLASK, r"\b(?:open|run_wsgi_app|wsgi_app|render|url_for)\b", (28, 40), pauses=True)


def python_slowdown(bench: Bench) -> Iterator[Row]:
    """With each tool's usual flags. py-spy takes no sample in the kernel, so its target pays for none."""
    as_user = bench.user.command(*PYGMENTS_TIMED)

    def py_spy() -> Figures:
        profile = profilers.py_spy(bench, Job(RATE, "auto", command=as_user))
        return profile.figures | {"samples": profile.stacks.total()}

    alone, flags = functools.partial(bench.run, *as_user), f"-e cpu-clock -F {RATE}"
    ours = functools.partial(under_kperfctl, bench, f"{flags} -g", PYGMENTS_TIMED)
    perf = functools.partial(under_perf, bench, f"{flags} --call-graph dwarf", as_user)
    yield slowed_row("a plain `-g` on Python, beside perf's DWARF", alone, ours, perf)
    yield slowed_row("a plain `-g` on Python, beside py-spy", alone, ours, py_spy, judged=False)


def busy_ns() -> int:
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) * 10**9 // os.sysconf("SC_CLK_TCK")


def check_host_profiles(bench: Bench, minutes: int, busy: int) -> dict:
    """A recorder that stalled, or that gave up unwinding, would cost less."""
    flags = ["report", "profiles", "--sort", "comm", "--limit", 0, "--json"]
    report = json.loads(bench.output(*bench.user.command(program("kperfctl"), *flags)))
    summary, samples = report["summary"], {row["comm"]: row["samples"] for row in report["top"]}
    due = HOST_RATE * busy / 1e9
    for name in "cc1plus", "java", "python3", "redis-check-rdb":
        require(samples.get(name, 0) > 0.03 * due, f"{name} is short of samples: {samples}")
    require(0.9 < summary["samples"] / due < 1.1, f"{due:.0f} samples were due: {summary}")
    require(summary["lost"] + summary["dropped"] == 0, f"samples are missing: {summary}")
    require(summary["wholeStacks"] >= LEAST_WHOLE * summary["stacks"], f"stacks are cut: {summary}")
    require(summary["namedFrames"] >= LEAST_NAMED * summary["frames"], f"names are missing: {summary}")
    require(len(list((bench.home / "profiles").iterdir())) >= minutes, "files are missing")
    stacks = profilers.folded(bench.output(*bench.user.command(program("kperfctl"), "report", "profiles", "--format", "folded")))
    return summary | {"rejected": rejected_percent(stacks, samples["python3"], HOST_MOST_REJECTED)}


def host_memory(bench: Bench, recorder: int) -> int:
    """Rings and the store are in no PSS. Their quotas count the worker's tables once more."""
    with bench.user.connect() as connection:
        quotas = {each["name"]: each["used"] for each in connection.call("DescribeHost")["quotas"]}
    pss = sum(status_bytes(pid, "smaps_rollup", "Pss") for pid in [*bench.daemon.pids(), recorder])
    return quotas["ring-memory"] + quotas["stored-bytes"] + pss


def host_rows(parts: list[Figures], summary: dict) -> Iterator[Row]:
    work = f"The whole host at {HOST_RATE} Hz for {PART_MINUTES * len(parts)} minutes"
    percents, peaks = column(parts, "percent"), column(parts, "bytes")
    mean, whole = statistics.mean(percents), 100 * summary["wholeStacks"] / summary["stacks"]
    shown = f"{mean:.2f}% ({min(percents):.2f}–{max(percents):.2f})"
    yield Row(f"{work}: CPU, of what it watches", shown, "", f"{whole:.1f}% of stacks whole", "under 0.5%", mean < 0.5, f"{percents[0]:.2f}%")
    yield rejected_row(work, [summary["rejected"]], HOST_MOST_REJECTED)
    yield Row(f"{work}: peak memory", show([max(peaks)], "bytes"), "", "", "150 MiB", max(peaks) <= 150 * 2**20, show(peaks[:1], "bytes"))
    if len(peaks) >= 4:
        each, growth = ", ".join(f"{peak / 2**20:.0f}" for peak in peaks), peaks[-1] / peaks[1]
        yield Row(f"{work}: the peak of each {PART_MINUTES}", f"{each} MiB", "", f"the last is {growth:.2f}× the second", "level, to 10%", growth <= 1.1)


def host(bench: Bench) -> Iterator[Row]:
    """Each run, and the cold one, is a part of one recording."""
    write_sources(bench)
    flags = f"record -a -g -F {HOST_RATE} --rotate 1min --retain 1d -o profiles".split()
    parts, log = [], bench.home / "recorder.log"
    with (
        busy_redis(bench),
        bench.running(*PYGMENTS) as pygments,
        bench.running("java", "Loop.java", -1) as javac,
        bench.running("sh", "-c", f"while {' '.join(COMPILE)}; do :; done") as compiler,
        log.open("w") as errors,
    ):
        recorder, began = bench.user.spawn(program("kperfctl"), *flags, stderr=errors), busy_ns()

        def ours_ns() -> int:
            return bench.daemon_cpu_ns() + time.clock_gettime_ns(~recorder.pid << 3 | 2)

        for part in range(1 + bench.runs):
            ours, busy, peak = ours_ns(), busy_ns(), 0
            for _ in range(6 * PART_MINUTES):
                time.sleep(10)
                for process in pygments, javac, compiler, recorder:
                    require(process.poll() is None, f"{process.args} ended. The recorder said: {log.read_text()}")
                peak = max(peak, host_memory(bench, recorder.pid))
            ours, busy = ours_ns() - ours, busy_ns() - busy
            parts.append({"percent": 100 * ours / (busy - ours), "bytes": peak})
            print(f"host: {parts[-1]}", file=sys.stderr)
            if not part:
                check_host_profiles(bench, PART_MINUTES, busy_ns() - began)  # Half an hour is long to wait for a failure.
        recorder.send_signal(signal.SIGTERM)
        require(recorder.wait() == 0, f"the recorder failed: {log.read_text()}")
        busy = busy_ns() - began
    return host_rows(parts, check_host_profiles(bench, PART_MINUTES * len(parts), busy))
