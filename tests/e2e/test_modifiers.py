"""perf's tool events, and the modifiers that change how an event is scheduled."""

import json
import os
import re
import signal
import time

import pytest
from harness import program
from harness.cgroups import Cgroups
from harness.counting import Puppet, Session
from harness.fd_store import FdStore

OPERATORS = "[default]\nallow = own, system-count, system-sample\n"
TIMES = ["duration_time", "user_time", "system_time", "task-clock"]
MS = 1_000_000
IN_USER_MODE = [program("known"), "spin", 300]
IN_THE_KERNEL = ["dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=100"]


def by_event(counts):
    return {count["event"]: count for count in counts}


def stat(user, *arguments):
    user.kperfctl("stat", "--format", "json", "-o", "counts.json", *arguments)
    return json.loads((user.home / "counts.json").read_text())


@pytest.mark.parametrize("command, mode", [(IN_USER_MODE, "user"), (IN_THE_KERNEL, "system")])
def test_a_commands_time_is_split_by_mode_with_its_childrens(daemon, alice, command, mode):
    began = time.monotonic_ns()
    counts = by_event(stat(alice, "-e", ",".join(TIMES), "--", "sh", "-c", '"$@"; :', "-", *command)["counts"])
    duration, user, system, clock = (counts[name]["value"] for name in TIMES)
    assert clock * 0.95 < duration < time.monotonic_ns() - began
    assert user + system == pytest.approx(clock, abs=20 * MS)
    assert counts[f"{mode}_time"]["value"] > 0.7 * clock
    assert [counts[name]["status"] for name in TIMES] == ["exact", "scaled", "scaled", "exact"]


def test_times_follow_stops_resets_and_restarts(start_daemon, alice):
    store = FdStore(alice.home)
    daemon = start_daemon(**store.daemon_options())
    target = alice.known("spin", 200, "pause", 0, "spin", 200, "pause", 0, "spin", 200)
    session = Session(alice.connect(), events=TIMES, pids=[target.pid], detached=True)
    target.work()
    session.call("Stop")
    before = by_event(session.counts())
    assert before["duration_time"]["value"] == pytest.approx(session.info["elapsedNs"], abs=100 * MS)
    target.work()
    daemon.stop()
    start_daemon(**store.daemon_options())
    session.client = alice.connect()
    assert by_event(session.counts()) == before
    session.call("Start")
    target.work()
    assert by_event(session.counts())["user_time"]["value"] == pytest.approx(400 * MS, rel=0.25)
    session.call("Stop")
    session.call("Reset")
    assert [count["value"] for count in session.counts()] == [0] * 4


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_a_processs_time_is_that_of_all_its_threads(daemon, alice, threads):
    target = alice.known("--threads", threads, "spin", 200)
    session = Session(alice.connect(), events=["user_time"], pids=[target.pid])
    target.work()
    assert session.counts()[0]["value"] == pytest.approx(max(threads, 1) * 200 * MS, rel=0.25)


def test_the_time_of_a_process_that_was_reaped_unread_is_not_counted(daemon, alice):
    target = alice.known("spin", 100)
    session = Session(alice.connect(), events=["user_time"], pids=[target.pid])
    worker = daemon.worker_pid
    # With the worker stopped, the process is gone before anything could look at it.
    os.kill(worker, signal.SIGSTOP)
    target.work()
    target.kill()
    target.wait()
    os.kill(worker, signal.SIGCONT)
    assert [count["status"] for count in session.counts()] == ["notCounted"]
    assert "cpuTimeUnknown" in session.warnings


def test_every_row_has_the_duration_and_none_has_a_guess(daemon, alice):
    report = stat(alice, "-e", "duration_time,user_time", "--per", "cpu", "--", *IN_USER_MODE[:2], 30)
    durations = [c["value"] for c in report["counts"] if c["event"] == "duration_time"]
    assert len(durations) == os.cpu_count() and len(set(durations)) == 1 and durations[0] > 30 * MS
    assert {c["status"] for c in report["counts"] if c["event"] == "user_time"} == {"unsupported"}
    assert [warning["code"] for warning in report["warnings"]] == ["cpuTimeUnknown"]


def test_cpus_and_cgroups_have_user_time(start_daemon, alice):
    start_daemon(OPERATORS)
    cgroups, cpu = Cgroups(), min(os.sched_getaffinity(0))
    target = cgroups.hold("busy", alice.known("spin", 200))
    os.sched_setaffinity(target.pid, {cpu})
    events = ["user_time", "duration_time"]
    on_cpu = Session(alice.connect(), events=events, cpus=str(cpu))
    in_cgroup = Session(alice.connect(), events=events, cgroups=[f"{cgroups.slice}/busy"])
    target.work()
    user, duration = (count["value"] for count in on_cpu.counts())
    assert 140 * MS < user < duration + 50 * MS
    if (cgroups.root / "cgroup.controllers").exists():
        assert in_cgroup.counts()[0]["value"] == pytest.approx(200 * MS, rel=0.3)
    else:
        assert in_cgroup.counts()[0]["status"] == "unsupported"


def test_a_total_of_time_cannot_be_sampled(daemon, alice):
    result = alice.kperfctl("record", "-e", "duration_time", "--", "true", check=False)
    assert result.returncode and "cannot be sampled" in result.stderr


@pytest.mark.parametrize("modifier", "PISW")
def test_a_modifier_that_needs_no_right_leaves_a_count_as_it_is(daemon, alice, modifier):
    target = Puppet(alice)
    session = Session(alice.connect(), events=[f"{{{target.event}}}:{modifier}"], pids=[target.pid])
    target.do("write", 100)
    assert session.exact() == 100


@pytest.mark.parametrize("modifier", "De")
def test_who_may_keep_others_off_the_pmu(start_daemon, alice, bob, root, modifier):
    start_daemon(f"[default]\nallow = own\n[user {alice.uid}]\nallow = system-count\n")
    event = ["-e", f"{{page-faults,task-clock}}:{modifier}"]

    def refusal(user, *target):
        return " ".join(user.kperfctl("start", *event, *target, check=False).stderr.split())

    assert "right 'system-count'" in refusal(bob, "-p", bob.known().pid)
    assert "Only root" in refusal(alice, "-p", bob.known().pid)
    assert "Only root" in refusal(alice, "-a")
    root.kperfctl("start", *event, "-a")
    faults = stat(alice, *event, "--", program("known"), "pages", 5000)["counts"][0]
    assert faults["value"] == pytest.approx(5000, rel=0.1)


def test_idle_time_that_the_kernel_cannot_leave_out_is_warned_of(start_daemon, alice):
    start_daemon(OPERATORS)
    assert Session(alice.connect(), events=["cpu-clock:I"], allCpus=True).warnings == {"idleIncluded"}


def test_config3_is_encoded_and_reaches_the_kernel(daemon, alice):
    event = "software/config=2,config3=5/"
    encoding = alice.kperfctl("events", "--encode", event, "--format", "json")
    assert json.loads(encoding.stdout)["config3"] == "0x5"
    result = alice.kperfctl("stat", "-e", event, "--", "true", check=False)
    kernel_has_it = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 3)
    assert result.returncode == 0 if kernel_has_it else "too old" in result.stderr
