"""How long a caller waits, and what the daemon costs when nobody calls."""

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import profilers
from measure import POLICY, Bench, Figures, Row, column, compare, require, show, status_bytes, tool

IDLE_SECONDS = 5
KEEP_IDLE_SECONDS = 10


def probed(bench: Bench, work: str, factor: float, *arguments: object) -> Row:
    """The probe takes our side as the user, and the bare one as root."""
    ours, bare = bench.in_turn(*(lambda run=run: run(tool("probe"), *arguments) for run in (bench.ours, bench.run)))
    return compare(work, column(ours, "ours_ns"), column(bare, "bare_ns"), factor)


def read(bench: Bench) -> Iterator[Row]:
    yield probed(bench, "Reading 4 counters, beside a bare round trip", 1 / 1.5, "read", 10_000)


def self_read(bench: Bench) -> Iterator[Row]:
    work = "Reading 4 counters in process, beside a bare `read` of the group"
    yield probed(bench, work, 1 / 1.2, "self", 50_000)


def threads(bench: Bench) -> Iterator[Row]:
    yield probed(bench, "4 counters on 1,000 threads, beside 4,000 reads", 2, "threads", 1000)


def churn(bench: Bench) -> Iterator[Row]:
    number = Path("/sys/kernel/tracing/events/syscalls/sys_enter_getppid/id").read_text().strip()
    work = "p99 of a read while tracepoints open and close, beside one close"
    yield probed(bench, work, 10, "churn", number)


def command(bench: Bench, words: str, factor: float | None, for_perf: list[str], check: Callable = lambda: None) -> Iterator[Row]:
    """`check` follows each run of a perf."""

    def peer(path: str) -> Figures:
        (bench.home / "perf.data").unlink(missing_ok=True)
        figures = bench.run(path, *for_perf, "--", "true")
        check()
        return figures

    perfs = profilers.perfs()
    ours, *peers = bench.in_turn(
        lambda: bench.kperfctl(*words.split(), "-o", "out", "--", "true"),
        *(lambda path=path: peer(path) for path in perfs.values()),
    )
    for name, runs in zip(perfs, peers):
        yield compare(f"`{words} -- true`, beside {name}", column(ours, "wall_ns"), column(runs, "wall_ns"), factor)


def stat(bench: Bench) -> Iterator[Row]:
    def check() -> None:
        ours, theirs = (int(re.search(r"^ *(\d+) +page-faults", (bench.home / name).read_text(), re.M)[1]) for name in ("out", "perf.txt"))
        require(0.8 < ours / theirs < 1.25, f"kperf counted {ours} page faults, and perf {theirs}")

    bench.runs *= 8
    return command(bench, "stat", 3, ["stat", "-o", "perf.txt"], check)


def record(bench: Bench) -> Iterator[Row]:
    return command(bench, "record -g", None, [*profilers.PERF_RECORD, "-g"])


def wakeups(pids: list[int]) -> int:
    texts = [
        path.read_text() for pid in pids for path in Path(f"/proc/{pid}").glob("task/*/status")
    ]
    return sum(
        int(count) for text in texts for count in re.findall(r"ctxt_switches:\s+(\d+)", text)
    )


def idle(bench: Bench) -> Iterator[Row]:
    def memory() -> int:
        return sum(status_bytes(pid, "smaps_rollup", "Pss") for pid in bench.daemon.pids())

    bench.daemon.reload(f"{POLICY}keep-idle = {KEEP_IDLE_SECONDS}s\n")
    cold = show([memory()], "bytes")
    bench.kperfctl("stat", "--", "true")
    bench.kperfctl("record", "-g", "--", tool("paths"), 1024, 1024, 100_000)
    # Kernel frames, so that the symbolizer holds their names too.
    bench.kperfctl("record", "-g", "--", tool("paths"), 1, 200_000, 0)
    time.sleep(IDLE_SECONDS)
    used = memory()
    met = used <= 10 * 2**20
    yield Row("Idle after a profile: PSS", show([used], "bytes"), "", "", "10 MiB", met, cold)

    time.sleep(KEEP_IDLE_SECONDS)
    pids = bench.daemon.pids()
    before = wakeups(pids)
    time.sleep(IDLE_SECONDS)
    woken, others = wakeups(pids) - before, len(pids) - 1
    yield Row("Idle host: processes other than the broker", str(others), "", "", "0", not others)
    yield Row(f"Idle host: wakeups in {IDLE_SECONDS} s", str(woken), "", "", "0", not woken)
    yield Row("Idle host: PSS", show([memory()], "bytes"), cold=cold)
