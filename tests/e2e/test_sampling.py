"""On-CPU sampling against the real kernel."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from harness import program, wait_until
from harness.cgroups import Cgroups
from harness.hardware import HAS_PMU
from samples import GETPPID, describe, read, record, shares, start, summary, warnings

KERNEL_ADDRESS = re.compile(r"ffff[0-9a-f]{12}|\b1844\d{16}\b", re.IGNORECASE)
PYTHON_WORK = "d = {}\nfor i in range(1_200_000): d[i % 1000] = i * i + len(d)"


def assert_three_to_one(samples):
    calls = shares(tuple(sample["stack"][:2]) for sample in samples)
    assert calls["heavy", "heavy_caller"] == pytest.approx(75, abs=3)
    assert calls["light", "light_caller"] == pytest.approx(25, abs=3)


@pytest.mark.threaded
@pytest.mark.parametrize("method", ["fp", "dwarf"])
def test_a_three_to_one_workload_has_that_profile_with_the_right_callers(daemon, alice, method):
    samples = record(alice, "--call-graph", method, "-F", 2000, "--", program("known"), "spin", 400)
    assert_three_to_one(samples)
    assert shares("main" in sample["stack"] for sample in samples)[True] > 97


def test_a_sample_says_when_where_and_whose_it_is_and_keeps_its_names(daemon, alice):
    workload = alice.known("--threads", 2, "spin", 100)
    session = start(alice, "-e", "cpu-clock", "-c", 1_000_000, "-p", workload.pid)
    workload.work()
    workload.finish()
    wait_until(lambda: describe(alice, session)["state"] == "finished")
    samples = read(alice, session)
    assert {(s["pid"], s["comm"], s["event"], s["period"]) for s in samples} == {
        (workload.pid, "known", "cpu-clock:u", 1_000_000)
    }
    assert len({sample["tid"] for sample in samples} - {workload.pid}) == 2
    assert {sample["cpu"] for sample in samples} <= os.sched_getaffinity(0)
    assert [sample["time"] for sample in samples] == sorted(sample["time"] for sample in samples)
    assert {"heavy", "light"} <= {sample["stack"][0] for sample in samples}
    assert len(samples) == summary(alice, session)["samples"] == pytest.approx(200, rel=0.15)


def test_the_default_event_is_cycles_wherever_there_is_a_pmu(daemon, alice):
    (event,) = describe(alice, start(alice, "--sample", "-p", alice.known().pid))["events"]
    assert (event["name"], event["frequency"]) == ("cycles:u" if HAS_PMU else "cpu-clock:u", 999)


@pytest.mark.skipif(not shutil.which("perf"), reason="perf is the judge, and is absent")
def test_the_top_functions_of_python_agree_with_perf_report(daemon, alice, home):
    """Both watch the same run, so they differ only in where their samples happen to fall."""
    script = (
        f"print('ready 0', flush=True); input()\n{PYTHON_WORK}\nprint('done', flush=True); input()"
    )
    workload = alice.workload(sys.executable, "-c", script)
    control, answer = os.pipe(), os.pipe()
    command = ["perf", "record", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock:u", "-F", "9001"]
    command += ["-D", "-1", f"--control=fd:{control[0]},{answer[1]}", "-p", str(workload.pid)]
    with subprocess.Popen(command, cwd=home, pass_fds=[control[0], answer[1]]) as perf:
        os.close(answer[1])
        os.write(control[1], b"enable\n")
        assert os.read(answer[0], 16).startswith(b"ack")
        session = start(alice, "-e", "cpu-clock", "-F", 9973, "-p", workload.pid)
        workload.work()
        alice.kperfctl("stop", session)
        perf.terminate()
    command = ["perf", "report", "-f", "--stdio", "-q", "--sort", "symbol"]
    report = subprocess.run(command, cwd=home, capture_output=True, text=True, check=True).stdout
    theirs = re.findall(r"([\d.]+)%  \[\.\] (?!0x)(\S+)", report)[:5]
    ours = shares(sample["stack"][0] for sample in read(alice, session))
    named = [function for function, _ in ours.most_common() if "+0x" not in function]
    assert len(theirs) == 5 and theirs[0][1] == named[0]
    for percent, function in theirs:
        assert ours[function] == pytest.approx(float(percent), abs=5), function


def raw_replies(user, session):
    with user.connect() as connection:
        replies = [connection.call("Describe", session=session)]
        replies += connection.stream("ReadSamples", session=session)
    return json.dumps(replies)


@pytest.mark.parametrize(
    "rights", ["own", "own, kernel, tracepoints", "own, kernel, tracepoints, addresses"]
)
def test_no_reply_has_a_kernel_address_without_the_right(start_daemon, alice, rights):
    start_daemon(f"[default]\nallow = {rights}\n", tracefs=True)
    workload = alice.known("pages", 5000, "sleep", 5, "getppid", 20000)
    events = (
        "cpu-clock,kmem:kmem_cache_alloc,kmem:mm_page_alloc" if "kernel" in rights else "cpu-clock"
    )
    session = start(alice, "-e", events, "--off-cpu", "--call-graph", "fp", "-p", workload.pid)
    workload.work()
    alice.kperfctl("stop", session)
    samples = read(alice, session)
    kernel = [f for s in samples for f in s["frames"] if f["kind"] == "kernel"]
    assert samples and any(frame["named"] for frame in kernel) == ("kernel" in rights)
    assert bool(KERNEL_ADDRESS.search(raw_replies(alice, session))) == ("addresses" in rights)
    frame_numbers = [s["fields"]["pfn"] for s in samples if s["event"] == "kmem:mm_page_alloc"]
    assert any(frame_numbers) == ("addresses" in rights)


def test_a_child_that_turns_non_dumpable_is_withheld(daemon, alice):
    workload = alice.workload(program("secretive"))
    session = start(alice, "-e", "cpu-clock", "--sample", "-p", workload.pid)
    workload.work()
    alice.kperfctl("stop", session)
    functions = {sample["stack"][0] for sample in read(alice, session)}
    assert "public" in functions and "secret" not in functions
    assert summary(alice, session)["dropped"] > 50
    assert "withheld" in warnings(alice, session)


def test_stop_resume_and_reset_decide_what_is_sampled(daemon, alice):
    workload = alice.known(*["writes", 1000, "pause", 0] * 4, "writes", 7)
    session = start(alice, "-e", f"mem:{workload.address}:w", "-c", 1, "-p", workload.pid)
    for verb, expected in [
        ("stop", 1000),
        ("resume", 1000),
        (None, 2000),
        ("reset", 3000),
        (None, 7),
    ]:
        workload.work()
        assert len(read(alice, session)) == expected
        if verb:
            alice.kperfctl(verb, session)


@pytest.mark.parametrize("key", ["thread", "process", "cpu", "socket"])
def test_rows_of_samples_add_up_to_the_total(daemon, alice, key):
    workload = alice.known("--threads", 3, "writes", 500)
    session = start(alice, "-e", f"mem:{workload.address}:w", "-c", 1, "-p", workload.pid)
    workload.work()
    with alice.connect() as connection:
        rows = connection.call("ReadCounts", session=session, per=key)["counts"]
        assert connection.refused("ReadCounts", session=session, per="cgroup").name == "CannotSplit"
    assert sum(row["value"] for row in rows) == 1500
    assert key != "thread" or [row["value"] for row in rows] == [500] * 3


def test_two_sessions_of_the_same_software_events_each_get_every_sample(daemon, alice):
    workload = alice.known("pages", 1000)
    flags = ["-e", "page-faults,cpu-clock/period=1000000000/", "-c", 1, "-p", workload.pid]
    sessions = [start(alice, *flags), start(alice, *flags, "--call-graph", "fp")]
    workload.work()
    for session in sessions:
        assert sum(sample["stack"][0] == "touch_pages" for sample in read(alice, session)) >= 1000


def test_a_target_narrowed_to_a_cpu_is_named_from_what_it_mapped_on_another(daemon, alice):
    first, *others = sorted(os.sched_getaffinity(0))
    if not others:
        pytest.skip("needs two CPUs")
    workload = alice.workload(
        "sh", "-c", f"echo ready 0; read x; exec {program('known')} pause 0 spin 50 pause 0"
    )
    os.sched_setaffinity(workload.pid, {first})
    session = start(alice, "-e", "cpu-clock", "--sample", "-C", others[0], "-p", workload.pid)
    workload.work()
    os.sched_setaffinity(workload.pid, {others[0]})
    workload.work()
    samples = read(alice, session)
    assert {(sample["cpu"], sample["comm"]) for sample in samples} == {(others[0], "known")}
    assert "heavy" in {sample["stack"][0] for sample in samples}


def test_the_whole_system_includes_other_users(daemon, alice, root):
    workload = alice.known("spin", 100)
    session = start(root, "-e", "cpu-clock", "--call-graph", "fp", "-a")
    workload.work()
    root.kperfctl("stop", session)
    theirs = [sample for sample in read(root, session) if sample["pid"] == workload.pid]
    assert shares(sample["stack"][0] for sample in theirs)["heavy"] > 50


def test_samples_of_cgroups_say_which_and_split_by_them(start_daemon, alice, bob):
    start_daemon("[default]\nallow = own, system-sample, tracepoints\n", tracefs=True)
    cgroups = Cgroups()
    inside = [cgroups.hold(name, bob.known("getppid", n)) for name, n in [("a", 30), ("b", 500)]]
    outside = bob.known("getppid", 7)
    session = start(alice, "-e", GETPPID, "--sample", "-G", f"{cgroups.slice}/*")
    for workload in [*inside, outside]:
        workload.work()
    seen = Counter((s["cgroup"][-1], s["pid"], s["stack"][0]) for s in read(alice, session))
    assert seen == {("a", inside[0].pid, "syscall"): 30, ("b", inside[1].pid, "syscall"): 500}
    with alice.connect() as connection:
        rows = connection.call("ReadCounts", session=session, per="cgroup")["counts"]
    assert {row["cgroup"][-1]: row["value"] for row in rows} == {"a": 30, "b": 500}


def test_a_client_in_a_container_sees_its_own_pids(daemon, alice, root):
    script = (
        f"{program('known')} --wait --threads 1 spin 50 spin 1 pause 0 <in >out & exec 3>in 4<out"
    )
    script += (
        f"\nread x <&4; id=$({program('kperfctl')} start -e cpu-clock --sample -p $!); echo $!"
    )
    script += f"\necho >&3; read x <&4; {program('kperfctl')} read $id --format jsonl"
    inside = alice.command("sh", "-c", f"mkfifo in out; {script}")
    result = subprocess.run(
        ["unshare", "--pid", "--fork", "--mount-proc", *inside],
        env=alice.environment, cwd=alice.home, capture_output=True, text=True, check=True,
    )  # fmt: skip
    pid, *samples = map(json.loads, result.stdout.splitlines())
    assert {sample["pid"] for sample in samples} == {pid}
    assert all(pid <= sample["tid"] < pid + 20 for sample in samples)


@pytest.mark.parametrize(
    ("parameters", "error", "words"),
    [
        ({"frequency": 10**7}, "InvalidRate", "limit"),
        ({"events": ["cpu-clock"], "period": 100}, "InvalidRate", "limit"),
        ({"frequency": 99, "period": 99}, "InvalidArgument", "period"),
        ({"callGraph": "dwarf", "stackBytes": 1 << 20}, "InvalidArgument", "65528"),
        ({"callGraph": "dwarf", "stackBytes": 65528, "ringBytes": 1}, "InvalidArgument", "ring"),
        ({"keepBytes": 10}, "InvalidArgument", "64 KiB"),
        ({"keepBytes": 1 << 50}, "QuotaExceeded", "stored-bytes"),
        ({"ringBytes": 1 << 30}, "QuotaExceeded", "ring-memory"),
        ({"frequency": 5000}, "QuotaExceeded", "sample-rate"),
        ({"aggregate": True, "keepNs": 1}, "InvalidArgument", "flight recorder"),
        ({"events": ["cpu-clock:k"]}, "PermissionDenied", "kernel"),
        ({"branchFilter": "any,k"}, "PermissionDenied", "kernel"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(start_daemon, alice, parameters, error, words):
    start_daemon("[default]\nallow = own\nsample-rate = 4000\nring-memory = 64M\n")
    with alice.connect() as connection:
        pids = [connection.peer.pid]
        refusal = connection.refused("Open", kind="sampling", pids=pids, **parameters)
    assert refusal.name == error and words in refusal.parameters["cause"]


def test_a_stopped_session_has_no_thread_and_a_closed_one_leaves_nothing(daemon, alice):
    def threads():
        tasks = Path(f"/proc/{daemon.worker_pid}/task").iterdir()
        return {"kperfd-reader\n", "kperfd-store\n"} & {(task / "comm").read_text() for task in tasks}

    workload = alice.known()
    session = start(alice, "-g", "-p", workload.pid)
    wait_until(lambda: len(threads()) == 2)
    alice.kperfctl("stop", session)
    wait_until(lambda: not threads())
    alice.kperfctl("close", session)
    maps = Path(f"/proc/{daemon.worker_pid}/maps")
    wait_until(lambda: "perf_event" not in maps.read_text())
