"""Counts are right, through every change of a session's state."""

import json
import os
import re
import shutil

import pytest
from harness import program
from harness.counting import Puppet, Session

SYSTEM = "[default]\nallow = own, system-count\n"


needs_exit_reports = pytest.mark.skipif(
    tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 19),
    reason="needs Linux 6.19, to be sure of an inherited counter's total when its thread exits",
)


def values(text):
    return {count["event"]: count for count in json.loads(text)["counts"]}


def test_page_faults_are_within_one_percent_of_the_known_number(daemon, alice):
    target = alice.known("pages", 20000)
    id = alice.kperfctl("start", "-e", "task-clock,page-faults", "-p", target.pid).stdout.strip()
    target.work()
    alice.kperfctl("stop", id)
    counts = values(alice.kperfctl("read", id, "--format", "json").stdout)
    assert counts["page-faults"]["value"] == pytest.approx(20000, rel=0.01)
    assert counts["task-clock"]["value"] > 0
    assert {count["status"] for count in counts.values()} == {"exact"}


def test_a_command_is_counted_from_its_exec(start_daemon, alice, home):
    start_daemon("[default]\nallow = own, tracepoints\n")
    events = "syscalls:sys_enter_getppid,syscalls:sys_enter_execve,syscalls:sys_exit_execve"
    command = [program("known"), "--threads", 3, "getppid", 500]
    alice.kperfctl("stat", "-e", events, "--format", "json", "-o", "out", "--", *command)
    assert [count["value"] for count in values((home / "out").read_text()).values()] == [1500, 0, 1]


def test_context_switches_are_whole_without_the_kernel_right(daemon, alice):
    target = alice.known("sleep", 1, "sleep", 1, "sleep", 1)
    session = Session(alice.connect(), events=["context-switches"], pids=[target.pid])
    target.work()
    assert session.exact() >= 3
    assert not session.warnings


def test_user_and_kernel_faults_add_up(start_daemon, alice):
    start_daemon("[default]\nallow = own, kernel\n")
    target = alice.known("pages", 3000)
    session = Session(alice.connect(), events=["faults,faults:u,faults:k"], pids=[target.pid])
    target.work()
    session.call("Stop")
    whole, user, kernel = (count["value"] for count in session.counts())
    assert user >= 3000 and whole == user + kernel


@pytest.mark.parametrize("per", ["system", "cpu", "thread"])
def test_only_the_time_between_start_and_stop_counts(daemon, alice, per):
    target = Puppet(alice)
    session = Session(alice.connect(), events=[target.event], pids=[target.pid], per=per, start=False)
    expected = 0
    for method, running in [("Describe", 0), ("Start", 1), ("Start", 1), ("Stop", 0), ("Stop", 0),
                            ("Start", 1), ("Reset", 1), ("Stop", 0), ("Reset", 0), ("Start", 1)]:  # fmt: skip
        session.call(method)
        target.do("write", 100)
        target.do("thread", 10)
        expected = (0 if method == "Reset" else expected) + 110 * running
        assert session.exact() == expected, method


def test_threads_and_children_count_whenever_they_were_born(daemon, alice):
    target = Puppet(alice)
    target.do("stay", 1)
    target.do("child", 10)
    session = Session(alice.connect(), events=[target.event], pids=[target.pid])
    target.do("stay", 100)
    target.do("child", 1000)
    target.do("all")
    assert session.exact() == 1 + 10 + 2 * (100 + 1000)


FORKS_FROM = """
import ctypes, os, sys, threading, time
forked = threading.Event()
def fork(stays):
    child = os.fork()
    if not child: os.execvp("sleep", ["sleep", "600"])
    print(child, flush=True)
    forked.set()
    time.sleep(600 * stays)
threading.Thread(target=time.sleep, args=[600]).start()
if "thread" in sys.argv[1]: threading.Thread(target=fork, args=["exits" not in sys.argv[1]]).start()
else: fork(False)
forked.wait()
if sys.argv[1] == "leader that exits": ctypes.CDLL(None).pthread_exit(0)
"""


@pytest.mark.parametrize("parent", ["leader", "leader that exits", "thread", "thread that exits"])
def test_a_child_is_found_whichever_thread_forked_it(daemon, alice, parent):
    target = alice.spawn("/usr/bin/python3", "-c", FORKS_FROM, parent)
    child = int(target.read_line())
    session = Session(alice.connect(), events=["page-faults"], pids=[target.pid], per="process")
    assert set(session.by("process", "pid")) == {target.pid, child}


def test_a_thread_target_leaves_out_its_siblings(daemon, alice):
    target = Puppet(alice)
    tid = target.do("stay", 7)
    target.do("stay", 100)
    session = Session(alice.connect(), events=[target.event], tids=[tid])
    target.do("all")
    target.do("write", 1000)
    assert session.exact() == 7


def test_a_thread_named_twice_is_counted_once(daemon, alice):
    target = Puppet(alice)
    tid = target.do("stay", 7)
    child = target.do("child", 100)
    pids = [target.pid, child, target.pid]
    session = Session(alice.connect(), events=[target.event], pids=pids, tids=[tid, tid])
    target.do("all")
    assert session.exact() == 107


def test_attaching_while_threads_come_and_go_is_exact_100_times(daemon, alice):
    target = alice.workload(program("churn"))
    client = alice.connect()
    for attempt in range(100):
        session = Session(client, events=[f"mem:{target.address}/8:w"], pids=[target.pid])
        target.send_line()
        writes = int(target.read_line())
        assert session.exact() == writes, attempt
        session.call("Close")


def test_a_session_finishes_with_its_last_descendant_and_stays_readable(daemon, alice):
    target = Puppet(alice)
    session = Session(alice.connect(), events=[target.event], pids=[target.pid])
    target.do("write", 5)
    target.do("leave")
    target.wait()
    target.do("write", 50)
    assert session.exact() == 55 and session.info["state"] == "running"
    target.stdin.close()
    session.wait_for("finished")
    assert session.exact() == 55
    assert session.client.refused("Start", session=session.id).name == "InvalidState"


def test_an_event_that_the_machine_lacks_does_not_stop_the_others(daemon, alice):
    target = Puppet(alice)
    absent = "software/config=99/"
    session = Session(alice.connect(), events=[absent, target.event], pids=[target.pid])
    target.do("write", 9)
    got = [(count["status"], count["value"]) for count in session.counts()]
    assert got == [("unsupported", None), ("exact", 9)]
    error = session.client.refused("Open", events=[absent], pids=[target.pid])
    assert error.name == "Unsupported" and "task-clock" in error.parameters["remedy"]


def test_a_pid_with_cpus_counts_only_there_and_is_not_scaled(daemon, alice):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    target = Puppet(alice)
    client = alice.connect()
    one = Session(client, events=[target.event], pids=[target.pid], cpus=str(cpus[0]))
    each = Session(client, events=[target.event], pids=[target.pid], per="cpu")
    for cpu, writes in zip(cpus, [30, 400]):
        os.sched_setaffinity(target.pid, {cpu})
        target.do("write", writes)
    assert one.exact() == 30
    assert {cpu: n for cpu, n in each.by("cpu", "cpu").items() if n} == dict(zip(cpus, [30, 400]))
    for per in ["core", "numa", "socket"]:
        assert sum(count["value"] for count in each.counts(per=per)) == 430


@pytest.mark.threaded
@needs_exit_reports
def test_threads_born_later_get_their_own_rows(daemon, alice):
    target = Puppet(alice)
    early = target.do("stay", 3)
    session = Session(alice.connect(), events=[target.event], pids=[target.pid], per="thread")
    expected = {target.do("thread", 10 + i): 10 + i for i in range(200)}
    expected[target.do("child", 500)] = 1000
    target.do("all")
    target.do("write", 7)
    assert session.by("thread", "tid") == {**expected, early: 3, target.pid: 7}
    assert sorted(session.by("process", "pid").values()) == [1000, session.exact() - 1000]


@needs_exit_reports
def test_rows_of_living_late_threads_add_up_and_never_overstate(daemon, alice):
    target = Puppet(alice)
    session = Session(alice.connect(), events=[target.event], pids=[target.pid], per="thread")
    truth = {target.do("stay", 100 + i): 2 * (100 + i) for i in range(20)}
    session.counts()
    target.do("all")
    rows = session.counts()
    assert sum(row["value"] for row in rows) == session.exact() == sum(truth.values())
    for row in (row for row in rows if row["tid"] in truth):
        assert truth[row["tid"]] / 2 <= row["value"] <= truth[row["tid"]]
        assert row["value"] == truth[row["tid"]] or (row["status"] == "scaled" and row["partial"])
    target.stdin.close()
    session.wait_for("finished")
    assert session.by("thread", "tid") == {**truth, target.pid: 0}


def test_many_rows_come_in_pages(daemon, alice):
    target = Puppet(alice)
    events = ["faults", "minor-faults", "major-faults", "cs", "migrations", target.event]
    session = Session(alice.connect(), events=events, pids=[target.pid], per="thread")
    for _ in range(800):
        target.do("thread", 1)
    assert session.call("ReadCounts")["next"]
    assert sum(row["value"] for row in session.counts() if row["event"].startswith("mem")) == 800


@pytest.mark.parametrize("per, hint", [("cpu", "--per cpu"), ("thread", "--per thread"), ("cgroup", "-G")])
def test_a_split_that_was_not_kept_says_how_to_get_it(daemon, alice, per, hint):
    session = Session(alice.connect(), events=["task-clock"], pids=[Puppet(alice).pid])
    error = session.client.refused("ReadCounts", session=session.id, per=per)
    assert error.name == "CannotSplit" and hint in error.parameters["remedy"]


def test_the_whole_system_is_counted_by_cpu(start_daemon, alice, bob):
    start_daemon(SYSTEM)
    target = bob.known("pages", 5000)
    session = Session(alice.connect(), events=["page-faults"], allCpus=True)
    target.work()
    session.call("Stop")
    rows = session.by("cpu", "cpu")
    assert len(rows) == os.cpu_count() and sum(rows.values()) == session.exact() >= 5000


@pytest.mark.threaded
def test_twelve_sessions_share_one_counter_and_keep_their_own_totals(daemon, alice):
    # A CPU has four breakpoints, so twelve can only be had by sharing.
    target = Puppet(alice)
    clients = [alice.connect() for _ in range(12)]
    for client in clients:
        client.send("Open", {"events": [target.event], "pids": [target.pid]})
    ids = [client.receive()["parameters"]["session"]["id"] for client in clients]
    for client, id in zip(clients, ids):
        client.call("Start", session=id)
        target.do("write", 1)
    clients[0].call("Close", session=ids[0])
    clients[1].call("Stop", session=ids[1])
    clients[2].call("Reset", session=ids[2])
    target.do("write", 100)
    got = [c.call("ReadCounts", session=id)["counts"][0] for c, id in zip(clients[1:], ids[1:])]
    assert [count["value"] for count in got] == [11, 100, *range(109, 100, -1)]
    assert {count["status"] for count in got} == {"exact"}


def test_a_users_sessions_share_a_cpus_counters_and_no_other_users(start_daemon, alice, bob):
    daemon = start_daemon(SYSTEM)

    def events(user):
        (worker,) = daemon.pids_of(user, "kperfd-worker")
        return daemon.fds(worker).count("anon_inode:[perf_event]")

    Session(alice.connect(), events=["faults", "cs"], allCpus=True)
    before = events(alice)
    for user in alice, alice, bob:
        Session(user.connect(), events=["cs"], cpus="0")
    assert (events(alice), events(bob)) == (before, 1)


def test_a_shared_counter_never_covers_more_than_a_new_one_would(daemon, alice):
    target = Puppet(alice)
    client = alice.connect()
    first = Session(client, events=[target.event], pids=[target.pid])
    target.do("orphan", 100)
    second = Session(client, events=[target.event], pids=[target.pid])
    target.do("all")
    target.do("write", 1)
    assert (first.exact(), second.exact()) == (201, 1)


def test_a_shared_counter_never_covers_less_than_a_new_one_would(start_daemon, root, alice, home):
    start_daemon()
    shutil.copy(program("puppet"), home)
    (home / "puppet").chmod(0o4755)
    shell = alice.spawn("sh", "-c", "read _; ./puppet; true")
    client = root.connect()
    Session(client, events=["page-faults"], pids=[shell.pid])
    shell.send_line()
    shell.read_line()
    second = Session(client, events=["page-faults"], pids=[shell.pid])
    shell.send_line("stay 1")
    shell.read_line()
    assert second.exact() > 0
