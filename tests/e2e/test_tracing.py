"""Tracepoints, context switches, off-CPU time and long sessions, against the real kernel."""

import os
import re
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from harness import SANITIZED, program, wait_until
from harness.counting import Session
from harness.hardware import HAS_BRANCH_STACKS, HAS_SPE
from samples import (
    GETPPID,
    TRACEPOINTS,
    accounted,
    describe,
    lines,
    read,
    record,
    start,
    summary,
    warnings,
)


@pytest.fixture
def tracing(start_daemon):
    return start_daemon(TRACEPOINTS, tracefs=True)


def folded(text):
    return {stack: int(n) for stack, _, n in (line.rpartition(" ") for line in text.splitlines())}


def held(user, session):
    return sum(folded(user.kperfctl("read", session, "--format", "folded").stdout).values())


def test_n_calls_give_exactly_n_samples(tracing, alice):
    steps = ["--threads", 3, "getppid", 4321]
    samples = record(alice, "-e", GETPPID, "--", program("known"), *steps)
    assert list(Counter(sample["tid"] for sample in samples).values()) == [4321] * 3


def test_a_period_takes_every_nth_call(tracing, alice):
    cpu = min(os.sched_getaffinity(0))
    command = ["taskset", "-c", cpu, program("known"), "getppid", 1000]
    samples = record(alice, "-e", GETPPID, "-c", 10, "--", *command)
    assert [sample["period"] for sample in samples] == [10] * 100


def test_the_fields_of_a_write_are_what_was_written(tracing, alice, home):
    flags = ["-e", "syscalls:sys_enter_write", "--filter", "fd >= 1000", "-o", "out.jsonl"]
    address = alice.kperfctl("record", *flags, "--", program("writer")).stdout.strip()
    fields = [sample["fields"] for sample in lines((home / "out.jsonl").read_text())]
    assert [(f["fd"], f["buf"], f["count"]) for f in fields] == [
        (1000, address, 5),
        (1001, address, 12),
    ]


def test_strings_dynamic_data_arrays_and_signs_arrive_as_such(tracing, alice):
    events = (
        "sched:sched_process_exec,task:task_rename,raw_syscalls:sys_enter,raw_syscalls:sys_exit"
    )
    samples = record(alice, "-e", events, "--", "env", program("writer"))
    fields = {
        name: [s["fields"] for s in samples if s["event"] == name] for name in events.split(",")
    }
    assert fields["sched:sched_process_exec"][-1]["filename"] == program("writer")
    assert fields["task:task_rename"][-1]["newcomm"] == "writer"
    assert [1001, 12] in [f["args"][0:3:2] for f in fields["raw_syscalls:sys_enter"]]
    assert -2 in [f["ret"] for f in fields["raw_syscalls:sys_exit"]]


def test_a_missing_tracefs_is_explained(start_daemon, alice):
    start_daemon(
        TRACEPOINTS,
        setup="mount -t tmpfs none /sys/kernel/tracing; mount -t tmpfs none /sys/kernel/debug || true",
    )
    result = alice.kperfctl("record", "-e", GETPPID, "--", "true", check=False)
    assert result.returncode and "tracefs" in result.stderr


def test_a_loss_that_is_the_last_thing_to_happen_is_counted(tracing, alice):
    workload = alice.known("getppid", 1000, "pause", 0, "getppid", 50_000)
    session = start(alice, "-e", GETPPID, "-m", 1, "-p", workload.pid)
    workload.work()
    os.kill(tracing.worker_pid, signal.SIGSTOP)
    try:
        workload.work()
        workload.finish()
    finally:
        os.kill(tracing.worker_pid, signal.SIGCONT)
    wait_until(lambda: describe(alice, session)["state"] == "finished")
    totals = summary(alice, session)
    assert accounted(totals) == 51_000 and totals["lost"] > 40_000
    assert held(alice, session) == totals["samples"]
    assert "lost" in warnings(alice, session)


@pytest.mark.threaded
def test_a_tiny_ring_loses_samples_and_counts_each(tracing, alice):
    workload = alice.known("--threads", 4, "getppid", 50_000)
    session = start(alice, "-e", GETPPID, "-m", 1, "-p", workload.pid)
    workload.work()
    alice.kperfctl("stop", session)
    totals = summary(alice, session)
    assert accounted(totals) == 200_000 and totals["lost"] and totals["samples"]


def test_a_tiny_quota_drops_samples_and_counts_each(start_daemon, alice):
    start_daemon(TRACEPOINTS + "stored-bytes = 128K\n", tracefs=True)
    workload = alice.known("getppid", 100_000)
    session = start(alice, "-e", GETPPID, "--sample", "-p", workload.pid)
    workload.work()
    alice.kperfctl("stop", session)
    totals = summary(alice, session)
    assert accounted(totals) == 100_000 and totals["dropped"] and totals["samples"]
    assert totals["storedBytes"] <= 128 * 1024
    assert held(alice, session) == totals["samples"]
    assert "dropped" in warnings(alice, session)


def test_a_stalled_reader_holds_up_neither_the_target_nor_another_session(start_daemon, alice, bob):
    start_daemon(TRACEPOINTS + "[user 54001]\nstored-bytes = 2M\n", tracefs=True)
    workload = alice.known("getppid", 400_000)
    session = start(alice, "-e", GETPPID, "--sample", "-p", workload.pid)
    stalled = alice.connect()
    stalled.send("ReadSamples", {"session": session}, more=True)
    workload.work()
    assert len(record(bob, "-e", GETPPID, "--", program("known"), "getppid", 1000)) == 1000
    alice.kperfctl("stop", session)
    totals = summary(alice, session)
    assert accounted(totals) == 400_000 and totals["dropped"]


@pytest.mark.threaded
def test_a_buffered_follower_gets_every_sample_in_fewer_batches(start_daemon, alice):
    start_daemon(TRACEPOINTS, tracefs=True)
    workload = alice.known(*["getppid", 10, "sleep", 100] * 15)
    began = time.monotonic()
    session = Session(alice.connect(), kind="sampling", events=[GETPPID], pids=[workload.pid], buffered=True)
    batches = alice.connect().stream("ReadSamples", session=session.id)
    sizes = [len(next(batches).get("samples", {}).get("time", []))]
    workload.work()
    while sum(sizes) < 150:  # The last come with no others to push them out.
        sizes.append(len(next(batches).get("samples", {}).get("time", [])))
    assert sum(sizes) == 150
    assert len(sizes) <= 2 + (time.monotonic() - began) / 0.6


@pytest.mark.threaded
def test_a_consuming_follower_gets_more_than_the_quota_holds(start_daemon, alice):
    start_daemon(TRACEPOINTS + "stored-bytes = 256K\n", tracefs=True)
    workload = alice.known(*["getppid", 5000, "pause", 0] * 10)
    session = start(alice, "-e", GETPPID, "--sample", "-p", workload.pid)
    batches = alice.connect().stream("ReadSamples", session=session)
    releaser = alice.connect()
    followed = 0
    for round in range(1, 11):
        workload.work()
        while followed < 5000 * round:
            batch = next(batches)
            followed += len(batch.get("samples", {}).get("time", []))
            releaser.call("Release", session=session, cursor=batch["cursor"])
    alice.kperfctl("stop", session)
    assert [batch["summary"]["samples"] for batch in batches][-1] == followed == 50_000


def test_switch_records_alternate_and_tell_blocking_from_preemption(daemon, alice):
    command = ["taskset", "-c", min(os.sched_getaffinity(0)), program("known"), "--threads", 2]
    flags = ["-e", "cpu-clock", "--switch-events"]
    samples = record(alice, *flags, "--", *command, *["sleep", 1] * 5, "spin", 50)
    switches = [sample for sample in samples if sample["kind"].startswith("switch")]
    for tid in {sample["tid"] for sample in switches if sample["tid"] != sample["pid"]}:
        kinds = [sample["kind"] for sample in switches if sample["tid"] == tid]
        assert set(kinds[0::2]) == {"switchIn"}
        assert set(kinds[1::2]) == {"switchOut", "switchOutPreempted"}
        assert kinds.count("switchOut") >= 5
    assert len({sample["tid"] for sample in switches}) == 3


@pytest.mark.threaded
def test_sleeping_and_spinning_show_in_one_profile(daemon, alice):
    command = [program("known"), "sleep", 300, "spin", 100]
    stacks = folded(record(alice, "--off-cpu", "-F", 2000, "--", *command, format="folded"))
    asleep = sum(
        n for stack, n in stacks.items() if re.search(r";main;.*;nap;.*\[blocked\]$", stack)
    )
    busy = sum(n for stack, n in stacks.items() if re.search(r";main;.*;spin;[^[]*$", stack))
    assert asleep == pytest.approx(300_000, rel=0.05)
    assert busy == pytest.approx(100_000, rel=0.05)
    assert not any("[kernel]" in stack for stack in stacks)


def test_threads_that_are_still_blocked_at_the_end_count(daemon, alice):
    workload = alice.known("--threads", 1, "pause", 0, "sleep", 100, "pause", 0)
    workload.work()
    wait_until(
        lambda: {
            s.read_text().split()[2] for s in Path(f"/proc/{workload.pid}/task").glob("*/stat")
        }
        == {"S"}
    )
    session = start(alice, "--off-cpu", "-p", workload.pid)
    workload.work()
    alice.kperfctl("stop", session)
    waits = [sample for sample in read(alice, session) if sample["kind"] == "blocked"]
    throughout = sum(wait["period"] for wait in waits if wait["tid"] == workload.pid)
    assert 100e6 < throughout == pytest.approx(describe(alice, session)["elapsedNs"], rel=0.3)
    assert "say_and_wait" in [wait for wait in waits if wait["tid"] != workload.pid][-1]["stack"]
    assert "alreadyWaiting" in warnings(alice, session)


def memory_of(daemon):
    """The server's own pages, and those of its stores."""
    status = Path(f"/proc/{daemon.worker_pid}/status").read_text()
    fds = Path(f"/proc/{daemon.worker_pid}/fd").iterdir()
    stores = sum(fd.stat().st_blocks * 512 for fd in fds if "samples" in os.path.realpath(fd))
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) * 1024, stores


@pytest.mark.parametrize("retention", [["--keep", "last:256K"], ["--aggregate"]])
def test_a_long_session_stays_flat_over_ten_times_what_fills_it(tracing, alice, retention):
    workload = alice.known(*["getppid", 40_000, "pause", 0] * 11)
    session = start(alice, "-e", GETPPID, "--call-graph", "fp", *retention, "-p", workload.pid)
    memory = []
    for _ in range(11):
        workload.work()
        alice.kperfctl("stop", session)
        memory.append(memory_of(tracing))
        alice.kperfctl("resume", session)
    assert 0 < max(stores for _, stores in memory) <= 300 * 1024
    assert SANITIZED or memory[-1][0] <= memory[1][0] + 1024 * 1024
    totals = summary(alice, session)
    assert accounted(totals) == 440_000 and totals["dropped"] == totals["overwritten"]
    assert held(alice, session) == totals["samples"] > 10_000
    if retention == ["--aggregate"]:
        assert totals["samples"] == 440_000


def test_a_flight_recorder_of_a_time_forgets_what_is_older(tracing, alice):
    workload = alice.known("getppid", 100, "pause", 0, "getppid", 7)
    session = start(alice, "-e", GETPPID, "--keep", "last:1s", "-p", workload.pid)
    workload.work()
    wait_until(lambda: summary(alice, session)["overwritten"] == 100)
    workload.work()
    assert len(read(alice, session)) == 7


@pytest.mark.skipif(not HAS_BRANCH_STACKS, reason="sysfs lists no PMU with branch stacks")
def test_branch_stacks_on_real_hardware(daemon, alice):
    samples = record(alice, "-b", "--", program("known"), "spin", 200)
    branches = [branch for sample in samples for branch in sample.get("branches", [])]
    assert Counter((b["from"], b["to"]) for b in branches).most_common(1)[0][0] == (
        "heavy",
        "heavy",
    )


@pytest.mark.skipif(not HAS_SPE, reason="sysfs lists no Arm SPE")
def test_spe_on_real_hardware(daemon, alice):
    samples = record(alice, "--spe=timestamps,jitter", "--", program("known"), "spin", 200)
    assert Counter(sample["stack"][0] for sample in samples).most_common(1)[0][0] == "heavy"
    assert {sample["comm"] for sample in samples} == {"known"}
    assert any(sample["spe"]["totalLatency"] for sample in samples)
