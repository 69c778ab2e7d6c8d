"""Each of kperfctl's formats, read by the program that it is meant for."""

import collections
import csv
import gzip
import io
import json
import os
import re
import shutil
import subprocess

import pytest
from harness import TIMEOUT, program

FAULTS = ["-e", "page-faults", "-c", 1, "--call-graph", "fp", "-m", "32M"]
HOSTILE_NAME = "</script><b>"


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def output(*command, **options):
    command = [tool(command[0]), *map(str, command[1:])]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def perf(home, verb, *flags):
    return output("perf", "--buildid-dir", home / "ids", verb, "-fi", home / "perf.data", *flags)


def perf_top(home):
    flags = ["--stdio", "--no-children", "-g", "none", "-F", "sample,sym"]
    rows = re.findall(r"^ *(\d+) +\[(.)\] (\S+)", perf(home, "report", *flags), re.M)
    return {name: int(count) for count, _, name in rows}


def pprof(home, *flags):
    env = os.environ | {"PPROF_TMPDIR": str(home), "GOCACHE": str(home / "go")}
    return output("go", "tool", "pprof", *flags, home / "profile.pb.gz", env=env)


def sampled(user, target, *flags):
    """Samples a workload's work, and gives the session and its JSON report."""
    session = user.kperfctl("start", *flags, "-p", target.pid).stdout.strip()
    target.work()
    user.kperfctl("stop", session)
    return session, json.loads(user.kperfctl("read", session, "--format", "json").stdout)


@pytest.fixture
def hostile(home):
    """A command that faults 300 times under names that are markup, formulas and escapes."""
    output("objcopy", f"--redefine-sym=markup={HOSTILE_NAME}", program("shapes"), home / "shapes")
    return ["./shapes", "hostile", 300]


@pytest.mark.parametrize("store", [[], ["--aggregate"]])
def test_perf_and_pprof_find_the_same_samples_and_functions(daemon, alice, home, store):
    target = alice.known("spin", 200)
    session, report = sampled(alice, target, "--call-graph", "fp", *store)
    total = report["summary"]["samples"]
    ours = {row["function"]: row for row in report["top"]}
    alice.kperfctl("read", session, "-o", "perf.data")
    alice.kperfctl("read", session, "-o", "profile.pb.gz")

    top = perf_top(home)
    assert sum(top.values()) == total and list(top)[:2] == ["heavy", "light"]
    stacks = perf(home, "script", "-F", "comm,ip,sym").strip().split("\n\n")
    assert len(stacks) == total and all(stack.startswith("known") for stack in stacks)
    text = pprof(home, "-top", "-sample_index=samples", "-nodefraction=0")
    assert f"100% of {total} total" in text and "File: known" in text
    for name in "heavy", "light":
        samples = ours[name]["samples"]
        assert top[name] == samples
        assert sum(bool(re.search(rf" {name}\n.* {name}_caller\n", s)) for s in stacks) == samples
        assert re.search(rf"^ +{samples} .* {name}$", text, re.M)
    assert re.search(rf" {ours['heavy_caller']['total']} +\S+% +heavy_caller$", text, re.M)

    (build_id,) = re.findall(r"Build ID: (\w+)", output("readelf", "-n", program("known")))
    assert f"{build_id} {program('known')}" in perf(home, "buildid-list")
    assert f"{program('known')} {build_id}" in pprof(home, "-raw")


def test_perf_names_kernel_frames_and_reads_tracepoints(start_daemon, alice, home):
    start_daemon("[default]\nallow = own, kernel, tracepoints\n")
    events = "cpu-clock/freq=5000/,syscalls:sys_enter_getppid"
    target = alice.known("getppid", 250, "pages", 20000)
    session, report = sampled(alice, target, "-e", events, "--call-graph", "fp")
    alice.kperfctl("read", session, "-o", "perf.data")
    seen = collections.Counter(perf(home, "script", "-F", "event").split())
    assert seen["syscalls:sys_enter_getppid:"] == 250
    hottest = next(row for row in report["top"] if row["module"] == "[kernel]")
    assert perf_top(home)[hottest["function"]] == hottest["samples"]
    assert not re.search(r"\bffff[0-9a-f]{12}\b", perf(home, "script", "-F", "ip"))


def test_an_empty_profile_is_a_valid_file(daemon, alice, home):
    session, report = sampled(alice, alice.known(), "-e", "major-faults", "-c", 10**9)
    assert report["top"] == []
    for name in "perf.data", "profile.pb.gz", "x.trace.json":
        alice.kperfctl("read", session, "-o", name)
    assert perf(home, "script") == ""
    assert "major-faults" in pprof(home, "-raw")
    assert json.loads((home / "x.trace.json").read_text())["traceEvents"] == []
    assert "No samples of major-faults" in alice.kperfctl("read", session).stdout


def test_inlined_functions_and_lines_reach_pprof_and_jsonl(daemon, alice, home):
    work = ["--lines", *FAULTS, program("shapes"), "inlined", 400]
    alice.kperfctl("record", "-o", "profile.pb.gz", *work)
    text = pprof(home, "-top", "-lines")
    assert re.search(r"^ +400 .* inner \S*shapes\.c:\d+ \(inline\)$", text, re.M)
    assert re.search(r"^ +0 .* 400 .* outer \S*shapes\.c:\d+$", text, re.M)

    lines = alice.kperfctl("record", "-o-", "--format", "jsonl", *work).stdout.splitlines()
    inner = [sample for sample in map(json.loads, lines) if sample["stack"][0] == "inner"]
    assert len(inner) == 400 and inner[0]["stack"][:3] == ["inner", "outer", "main"]
    assert [frame["function"] for frame in inner[0]["frames"]] == inner[0]["stack"]
    assert [frame["inlined"] for frame in inner[0]["frames"][:2]] == [True, False]


def test_a_trace_nests_its_slices_and_adds_up_to_the_time_spent(daemon, alice, home):
    flags = ["--call-graph", "dwarf", "--off-cpu", "--switch-events", "-o", "x.trace.json"]
    alice.kperfctl("record", *flags, program("known"), "sleep", 100, "spin", 100)
    events = json.loads((home / "x.trace.json").read_text())["traceEvents"]
    stack, spent, latest = [], collections.Counter(), 0
    for event in (event for event in events if event["ph"] in "BE"):
        assert event["ts"] >= latest
        latest = event["ts"]
        if event["ph"] == "B":
            stack.append(event)
        else:
            begin = stack.pop()
            spent[begin["name"]] += event["ts"] - begin["ts"]
    assert stack == []
    assert spent["main"] >= spent["nap"] + spent["heavy"] and spent["[blocked]"] >= 99_000
    assert spent["nap"] >= 99_000 and spent["heavy"] >= 50_000
    assert {"name": "known"} in [e["args"] for e in events if e.get("name") == "thread_name"]
    assert {"b", "e"} <= {event["ph"] for event in events}


def test_other_peoples_names_stay_text(daemon, alice, hostile):
    def report(verb, *flags):
        data = alice.kperfctl(verb, "-o-", *flags, *hostile, text=False).stdout
        data = gzip.decompress(data) if "pprof" in flags else data.decode().encode()
        assert b"\033[2J" not in data
        return data.decode(errors="replace")

    shown = '=a;"b,\\\\x0a\\x1b[2J\ufffd'
    assert shown in report("record", *FAULTS, "--sort", "thread")
    assert shown in report("record", *FAULTS, "--format", "pprof")
    top = json.loads(report("record", *FAULTS, "--sort", "comm", "--format", "json"))["top"]
    assert top[0]["comm"] == '=a;"b,\\\n\033[2J\ufffd'
    json.loads(report("record", *FAULTS, "--format", "trace"))

    folded = report("record", *FAULTS, "--format", "folded").splitlines()
    assert all(re.fullmatch(r"[^;]+(;[^;]+)+ \d+", line) for line in folded)
    (line,) = [line for line in folded if line.endswith(f";main;{HOSTILE_NAME} 300")]
    assert line.split(";")[0] == shown.replace(";", ":")

    table = report("record", *FAULTS, "--sort", "comm,function", "--format", "csv")
    row = next(csv.DictReader(io.StringIO(table)))
    assert (row["comm"], row["function"], row["samples"]) == ("'" + shown, HOSTILE_NAME, "300")

    metrics = report("stat", "--per", "thread", "--format", "prometheus")
    output("promtool", "check", "metrics", input=metrics)
    assert 'comm="=a;\\"b,' in metrics
