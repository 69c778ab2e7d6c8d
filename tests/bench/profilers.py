"""kperfctl and its peers, each with its best flags, from a target to named stacks."""

import bisect
import functools
import json
import os
import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness import ROOT
from measure import Bench, Figures

# No wait for BPF events at exit, no pass over the file for build ids, and no copies of the binaries.
PERF_RECORD = ["record", "-q", "--no-bpf-event", "--no-buildid", "--no-buildid-cache", "-o", "perf.data"]
# The cheapest report of perf's that has the same content as ours.
PERF_FOLDED = "report -q --stdio --no-children --no-inline -s comm -g folded,0,caller,count".split()


@functools.cache
def installed(tool: str, *arguments: str) -> str:
    return subprocess.check_output([ROOT / "tests/tools" / tool, *arguments], text=True).strip()


def from_conda(name: str) -> str:
    return f"{os.environ['KPERF_PEERS']}/bin/{name}"


def perfs() -> dict[str, str]:
    """By name. They are one and the same on Debian 13."""
    paths = ["perf", installed("perf-6.12")]
    versions = [subprocess.check_output([path, "--version"], text=True) for path in paths]
    return {"perf " + re.search(r"\d+\.\d+", version)[0]: path for version, path in zip(versions, paths)}


@dataclass
class Job:
    """Either a process to attach to for so long, or a command."""

    rate: int
    method: str  # as for --call-graph, or auto for each tool's own choice
    pid: int = 0
    seconds: float = 0
    command: Sequence[Any] = ()
    event: str = "cpu-clock"


@dataclass
class Profile:
    figures: Figures
    stacks: Counter  # folded, outermost first


def folded(text: str) -> Counter:
    stacks = Counter()
    for stack, count in re.findall(r"^(.*) (\d+)$", text, re.M):
        stacks[stack] += int(count)
    return stacks


def kperfctl(bench: Bench, job: Job) -> Profile:
    stacks = ["-g"] if job.method == "auto" else ["--call-graph", job.method]
    target = ["-p", job.pid, "--duration", f"{job.seconds}s"] if job.pid else ["--", *job.command]
    figures = bench.kperfctl("record", "-e", job.event, "-F", job.rate, *stacks, "-o", "out.folded", *target)
    return Profile(figures, folded((bench.home / "out.folded").read_text()))


def perf(path: str, bench: Bench, job: Job) -> Profile:
    flags = ["-e", job.event, "-F", job.rate, "--call-graph", job.method.replace("auto", "dwarf"), "-m", "8M"]
    target = ["-p", job.pid, "--", "sleep", job.seconds] if job.pid else ["--", *bench.user.command(*job.command)]
    # Else it would spend time on keeping the old file.
    (bench.home / "perf.data").unlink(missing_ok=True)
    figures = bench.run(path, *PERF_RECORD, *flags, *target)
    figures["cpu_ns"] += bench.run(path, *PERF_FOLDED)["cpu_ns"]
    stacks = Counter()
    for count, stack in re.findall(r"^(\d+) (.+)$", bench.text, re.M):
        stacks[stack] += int(count)
    return Profile(figures, stacks)


def samply(bench: Bench, job: Job) -> Profile:
    # It reads this sysctl for root too, whom it does not bind. Its own namespace shows it another value.
    (bench.home / "paranoid").write_text("1\n")
    shown = 'mount --bind paranoid /proc/sys/kernel/perf_event_paranoid && exec "$@"'
    flags = ["--save-only", "--unstable-presymbolicate", "-r", job.rate, "-o", "samply.json", "-p", job.pid]
    command = ["timeout", "--foreground", "--preserve-status", "--signal=INT", job.seconds, from_conda("samply"), "record", *flags]
    figures = bench.run("unshare", "--mount", "sh", "-c", shown, "sh", *command)
    profile, names = (json.loads((bench.home / name).read_text()) for name in ("samply.json", "samply.syms.json"))
    tables = {each["debug_name"]: each["symbol_table"] for each in names["data"]}
    (thread,) = profile["threads"]

    @functools.cache
    def name_stack(stack: int) -> str:
        frame, caller = thread["stackTable"]["frame"][stack], thread["stackTable"]["prefix"][stack]
        resource = thread["funcTable"]["resource"][thread["frameTable"]["func"][frame]]
        library = profile["libs"][thread["resourceTable"]["lib"][resource]]["debugName"] if resource >= 0 else ""
        table = tables.get(library, [])
        index = bisect.bisect(table, thread["frameTable"]["address"][frame], key=lambda symbol: symbol["rva"])
        name = names["string_table"][table[index - 1]["symbol"]] if index else "?"
        return name if caller is None else f"{name_stack(caller)};{name}"

    return Profile(figures, Counter(name_stack(stack) for stack in thread["samples"]["stack"] if stack is not None))


def bpftrace(bench: Bench, job: Job) -> Profile:
    script = f"profile:hz:{job.rate} /pid == {job.pid}/ {{ @[ustack] = count(); }}"
    stop = f"interval:ms:{int(job.seconds * 1000)} {{ exit(); }}"
    figures = bench.run("env", "BPFTRACE_MAP_KEYS_MAX=65536", "BPFTRACE_CACHE_USER_SYMBOLS=1", "bpftrace", "-e", f"{script} {stop}")
    stacks = Counter()
    for frames, count in re.findall(r"^@\[\n(.*?)^\]: (\d+)$", bench.text, re.M | re.S):
        stacks[";".join(line.strip().partition("+")[0] for line in reversed(frames.splitlines()))] += int(count)
    return Profile(figures, stacks)


def py_spy(bench: Bench, job: Job, pauses: bool = False) -> Profile:
    flags = [*([] if pauses else ["--nonblocking"]), "--nolineno", "-r", job.rate, "-f", "raw", "-o", "py-spy.folded"]
    target = ["-d", job.seconds, "-p", job.pid] if job.pid else ["--", *job.command]
    figures = bench.run(from_conda("py-spy"), "record", *flags, *target)
    return Profile(figures, folded(re.sub(r" \([^;\n]*\)", "", (bench.home / "py-spy.folded").read_text())))
