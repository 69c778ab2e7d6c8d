"""kperfctl trace --syscalls, against the real kernel."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from harness import program, wait_until
from samples import TRACEPOINTS, lines, start
from traces import MS, Trace, read_trace, trace


@pytest.fixture
def tracing(start_daemon):
    return start_daemon(TRACEPOINTS)


def wait_until_in_read(process):
    wait_until(lambda: Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2][0] == "S")


@pytest.mark.parametrize(
    "command",
    [
        ["find", "/usr/include/linux", "/missing", "/usr/share/doc/libc6", "-newer", "/", "-size", "+1M"],
        ["calls", "failures", 7, "signals", 5, "children", 3],
    ],
    ids=["find", "signals and children"],
)
def test_counts_and_errors_equal_straces(tracing, alice, home, command):
    # Whether the dynamic linker has a gap to unmap depends on where a library lands.
    command = ["setarch", "-R"] + [program("calls") if word == "calls" else word for word in command]
    alice.run("strace", "-c", "-f", "-U", "name,calls,errors", "-o", "strace", *command, check=False)
    rows = re.findall(r"^(\w+) +(\d+) *(\d*)$", (home / "strace").read_text(), re.M)
    expected = {name: (int(n), int(errors or 0)) for name, n, errors in rows if name != "total"}
    alice.kperfctl("trace", "--syscalls", "-o", "t.json", "--", *command, check=False)
    report = json.loads((home / "t.json").read_text())
    assert len(expected) > 10
    assert {row["name"]: (row["count"], row["errors"]) for row in report["calls"]} == expected
    assert report["unpaired"] == 0


def test_known_sleeps_come_back_with_their_threads_and_stacks(tracing, alice):
    flags = ["--syscalls=clock_nano*", "--slower-than", "20ms", "-g"]
    report = trace(alice, *flags, "--", program("calls"), "naps", 5, "failures", 3)
    (row,) = report["calls"]
    lengths = [call["durationNs"] for call in report["slow"]]
    assert (row["name"], row["count"], row["errors"]) == ("clock_nanosleep", 5, 0)
    assert all(length >= 20 * MS * n for n, length in enumerate(lengths, 1))
    # A busy machine wakes a sleeper late, but no call can outlast the start of the next.
    starts = [call["time"] for call in report["slow"]]
    assert all(a + length <= b for a, length, b in zip(starts, lengths, starts[1:]))
    assert min(length - 20 * MS * n for n, length in enumerate(lengths, 1)) < 15 * MS
    assert (row["totalNs"], row["maxNs"], row["p99Ns"]) == (sum(lengths), max(lengths), max(lengths))
    assert row["p50Ns"] == pytest.approx(sorted(lengths)[2], rel=0.004)
    for bucket in row["histogram"]:
        assert bucket["count"] == sum(bucket["fromNs"] <= n < bucket["toNs"] for n in lengths)
    for call in report["slow"]:
        assert call["stack"][:4] == ["syscall", "nap", "step_naps", "main"]
        assert (call["comm"], call["tid"]) == ("calls", call["pid"])


def test_the_text_names_the_error_of_a_slow_call(tracing, alice):
    flags = ["--syscalls=fchdir", "--slower-than", "0", "--limit", 2]
    text = alice.kperfctl("trace", *flags, "--", program("calls"), "failures", 3).stderr
    assert "3 calls, of which 3 failed." in text
    assert "these are the slowest 2" in text
    assert len(re.findall(r"fchdir \(Bad file descriptor\)  thread \d+ calls", text)) == 2


def test_calls_that_span_the_attach_or_the_stop_are_unpaired(tracing, alice):
    workload = alice.workload(program("calls"), "--wait")
    wait_until_in_read(workload)
    session = start(alice, "--syscalls=read", "-p", workload.pid)
    workload.work()
    wait_until_in_read(workload)
    assert read_trace(alice, session)["unpaired"] == 1
    alice.kperfctl("stop", session)
    report = read_trace(alice, session)
    assert (report.counts, report["unpaired"]) == ({}, 2)
    assert report.calls["read"]["p50Ns"] is None


def test_a_call_that_spans_two_reads_is_timed(tracing, alice):
    workload = alice.workload(program("calls"), "--wait")
    wait_until_in_read(workload)
    session = start(alice, "--syscalls=read", "-p", workload.pid)
    workload.work()
    wait_until_in_read(workload)
    assert read_trace(alice, session, "--consume").counts == {}
    workload.finish()
    report = read_trace(alice, session)
    assert (report.counts, report["unpaired"]) == ({"read": 1}, 0)


@pytest.mark.parametrize("name", ["kill", "rt_sigreturn"])
def test_a_return_from_a_signal_handler_is_no_other_calls(tracing, alice, name):
    report = trace(alice, f"--syscalls={name}", "--", program("calls"), "signals", 3)
    assert (report.counts, report["unpaired"]) == ({name: 3}, 0)


def test_an_exec_by_another_thread_is_paired(tracing, alice):
    report = trace(alice, "--syscalls=execve", "--", program("calls"), "exec", 0)
    assert (report.counts, report["unpaired"]) == ({"execve": 2}, 0)


@pytest.mark.parametrize("shift", range(4))
def test_loss_is_reported_and_yields_no_false_duration(tracing, alice, shift):
    """The ring's last record is an entry for some shifts: see step_migrate."""
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")
    steps = ["failures", shift * 5, "migrate", 500]
    workload = alice.workload(program("calls"), "--wait", *steps)
    flags = ["--syscalls=sched_setaffinity,fchdir", "-m", 1 << shift, "-p", workload.pid]
    session = start(alice, *flags)
    os.kill(tracing.worker_pid, signal.SIGSTOP)
    try:
        threads = list(Path(f"/proc/{tracing.worker_pid}/task").glob("*/stat"))
        wait_until(lambda: all(") T " in each.read_text() for each in threads if each.exists()))
        workload.work()
    finally:
        os.kill(tracing.worker_pid, signal.SIGCONT)
    alice.kperfctl("stop", session)
    report = read_trace(alice, session)
    assert "lost" in report.warnings and report["summary"]["lost"] > 0
    assert (report.calls["sched_setaffinity"]["maxNs"] or 0) < 500 * MS
    assert report["unpaired"] > 0


def test_calls_are_exported_as_slices_and_lines(tracing, alice, home):
    command = ["--syscalls=clock_nanosleep,fchdir", "--", program("calls"), "naps", 2, "failures", 1]
    alice.kperfctl("trace", "-o", "t.trace", *command)
    events = json.loads((home / "t.trace").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["name"] for event in slices] == ["clock_nanosleep", "clock_nanosleep", "fchdir"]
    assert slices[1]["dur"] >= 40_000 and slices[1]["ts"] >= slices[0]["ts"] + slices[0]["dur"]
    alice.kperfctl("trace", "-o", "t.jsonl", *command)
    calls = lines((home / "t.jsonl").read_text())
    assert [call["kind"] for call in calls] == ["call", "call", "failedCall"]
    assert calls[2]["fields"] == {"errno": 9}


def test_a_saved_trace_reports_the_same_and_is_filtered_by_time(tracing, alice, home):
    flags = ["--syscalls=clock_nanosleep,fchdir", "-g", "-o", "t.kperf", "-o", "t.json", "--slower-than", "40ms"]
    alice.kperfctl("trace", *flags, "--", program("calls"), "failures", 2, "naps", 3)
    live = Trace((home / "t.json").read_text())

    def report(*flags):
        return Trace(alice.kperfctl("report", "t.kperf", "--format", "json", *flags).stdout)

    assert (report()["calls"], report()["slow"]) == (live["calls"], live["slow"])
    assert report("--slower-than", "0")["slowCount"] == 5
    for verb in ["diff", "t.kperf"], ["annotate"]:
        assert "is a trace of calls" in alice.kperfctl(*verb, "t.kperf", check=False).stderr
    last = live["slow"][-1]
    assert report("--since", last["startedAt"]).calls["clock_nanosleep"]["totalNs"] == last["durationNs"]
    assert report("--until", last["startedAt"]).counts == {"clock_nanosleep": 2, "fchdir": 2}


def test_stat_sorts_a_glob_by_count_and_folds_its_zeros(tracing, alice):
    steps = ["--", program("calls"), "failures", 7, "signals", 9]
    events = "syscalls:sys_enter_fch[dm]??,syscalls:sys_enter_kill"
    text = alice.kperfctl("stat", "-e", events, *steps).stderr
    assert re.findall(r"(\d+) +syscalls:sys_enter_(\w+)", text) == [("9", "kill"), ("7", "fchdir")]
    assert "1 more count is 0." in text
    assert "fchmod" in alice.kperfctl("stat", "-e", events, "--format", "json", *steps).stderr


@pytest.mark.parametrize(
    "flags, message",
    [
        ([], "which calls to time"),
        (["--syscalls=reed"], "no system call 'reed'"),
        (["--syscalls", "sync"], "could be a name or a command"),
        (["--syscalls", "--slower-than", "5"], "a time with its unit"),
        (["--syscalls", "-o", "x.folded"], "cannot show a trace"),
        (["--syscalls", "-C", "0"], "a call can end on another"),
    ],
)
def test_a_bad_trace_is_refused_before_the_command_runs(start_daemon, alice, home, flags, message):
    start_daemon("[default]\nallow = own, tracepoints, system-sample\n")
    result = alice.kperfctl("trace", *flags, "--", "touch", "ran", check=False)
    assert result.returncode != 0 and message in " ".join(result.stderr.split())
    assert not (home / "ran").exists()


def test_system_calls_need_the_right_tracepoints(daemon, alice):
    result = alice.kperfctl("trace", "--syscalls", "--", "true", check=False)
    assert result.returncode == 1 and "the right 'tracepoints'" in result.stderr
