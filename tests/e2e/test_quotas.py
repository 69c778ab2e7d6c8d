"""What a user can still do when a quota is used up, what a refusal says, and what is charged."""

import json
import os
import re
import signal
import sys

import pytest
import samples
from harness import BUILD, VarlinkError, Workload, program, wait_until
from harness.cgroups import Cgroups
from harness.counting import Puppet, Session
from profiles import paused

MIB = 1 << 20
SYSTEM = "own, system-count, system-sample, tracepoints"
MAP_FILES = """
import mmap, sys
print("ready", flush=True)
input()
kept = []
for number in range(400):
    with open(f"library-{number}", "wb+") as file:
        file.truncate(4096)
        kept.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ | mmap.PROT_EXEC))
print("done", flush=True)
input()
"""


def policy(quota="", rights="own"):
    return f"[default]\nallow = {rights}\n{quota}\n"


def nofile(limit):
    return ["prlimit", f"--nofile={limit}:{limit}"]


def quota(user, name):
    with user.connect() as client:
        (found,) = [q for q in client.call("DescribeHost")["quotas"] if q["name"] == name]
    return found


def room(user, name):
    found = quota(user, name)
    return found["limit"] - found["used"]


def threads(user, count):
    target = Puppet(user)
    for _ in range(count):
        target.do("stay")
    return target


def refusal(user, **request):
    with user.connect() as client, pytest.raises(VarlinkError) as caught:
        Session(client, **request)
    assert caught.value.name == "QuotaExceeded"
    return json.dumps(caught.value.parameters)


def need(text):
    """The limit that a refusal says would have been enough."""
    return sum(map(int, re.search(r"(\d+) in use(?:,| and) (\d+) more needed", text).groups()))


def start_until_refused(user, name, *arguments):
    sessions = []
    while (result := user.kperfctl("start", *arguments, check=False)).returncode == 0:
        sessions.append(result.stdout.strip())
        assert len(sessions) < 100
    assert f"'{name}'" in result.stderr
    return sessions


def check_not_locked_out(user, session):
    assert session in user.kperfctl("sessions").stdout
    assert "stored-bytes" in user.kperfctl("doctor", check=False).stdout
    for verb in "read", "stop", "read", "close":
        user.kperfctl(verb, session)


FEW_FDS = [{"policy": policy("fds = 200")}, {"wrapper": nofile(256)}]


@pytest.mark.parametrize(
    ("who", "limit"),
    [("alice", FEW_FDS[0]), ("alice", FEW_FDS[1]), ("root", FEW_FDS[1])],
    ids=["policy", "rlimit", "root"],
)
def test_new_threads_that_take_every_fd_lock_nobody_out(start_daemon, request, who, limit):
    start_daemon(**limit)
    user = request.getfixturevalue(who)
    target = Puppet(user)
    session = samples.start(user, "--per", "thread", "-e", "faults", "-p", target.pid)
    for _ in range(600):
        target.do("stay")
    wait_until(lambda: room(user, "fds") < 2 * os.cpu_count(), "the fds to be used up")
    wait_until(lambda: "threadsOverQuota" in samples.warnings(user, session), "the warning")
    check_not_locked_out(user, session)


@pytest.mark.parametrize("limit", FEW_FDS, ids=["policy", "rlimit"])
def test_mapped_files_that_take_every_fd_lock_nobody_out(start_daemon, alice, limit):
    start_daemon(**limit)
    target = alice.workload(sys.executable, "-c", MAP_FILES)
    session = samples.start(alice, "-g", "-p", target.pid)
    target.work()
    wait_until(lambda: room(alice, "fds") < 2, "the fds to be used up")
    check_not_locked_out(alice, session)


@pytest.mark.parametrize(
    ("name", "limit", "option"),
    [
        ("ring-memory", f"{os.cpu_count()}M", "-g"),
        ("threads", 5, "-g"),
        ("threads", 3, "--per=thread"),
        ("sample-rate", 2500, "-F1000"),
        ("sessions", 2, "-g"),
    ],
)
def test_sessions_that_use_up_a_quota_lock_nobody_out(start_daemon, alice, name, limit, option):
    start_daemon(policy(f"{name} = {limit}"))
    arguments = [option, "-e", "task-clock", "-p", Puppet(alice).pid]
    sessions = start_until_refused(alice, name, *arguments)
    for session in sessions:
        check_not_locked_out(alice, session)
    samples.start(alice, *arguments)


@pytest.mark.parametrize("kind", ["counting", "sampling"])
@pytest.mark.parametrize("scope", ["process", "thread", "cgroup"])
def test_every_fd_of_a_session_is_charged(start_daemon, alice, kind, scope):
    daemon = start_daemon(policy(rights=SYSTEM))
    target = Puppet(alice)
    where = {"process": {"pids": [target.pid]}, "thread": {"pids": [target.pid], "per": "thread"}}
    if scope == "cgroup":
        # Not whole CPUs, on which the files that other programs map would come and go.
        cgroups = Cgroups()
        cgroups.hold("idle", target)
        where["cgroup"] = {"cgroups": [f"/{cgroups.slice}/idle"]}
    request = {"kind": kind, "events": ["cpu-clock"], **where[scope]}
    if kind == "sampling":
        request |= {"frequency": 10, "ringBytes": 16384}
    client = alice.connect()

    def uncharged():
        (used,) = [q["used"] for q in client.call("DescribeHost")["quotas"] if q["name"] == "fds"]
        return len(daemon.fds(daemon.worker_pid)) - used

    Session(client, **request)
    before = uncharged()
    for _ in range(8):
        Session(client, **request)
    wait_until(lambda: uncharged() <= before, "the new fds to be charged", 5)


def test_threads_are_charged_while_they_exist(start_daemon, alice):
    daemon = start_daemon(policy("threads = 6", SYSTEM))
    client = alice.connect()
    pids = [Puppet(alice).pid]

    def charged_and_running():
        names = []
        for task in os.scandir(f"/proc/{daemon.worker_pid}/task"):
            try:
                with open(f"{task.path}/comm") as comm:
                    names.append(comm.read().strip())
            except OSError:
                pass
        others = {"kperfd-worker", "kperfd-job"}
        return quota(alice, "threads")["used"], sum(name not in others for name in names)

    first = Session(client, kind="sampling", pids=pids)
    Session(client, events=["faults"], per="thread", pids=pids)
    Session(client, kind="sampling", allCpus=True)
    wait_until(lambda: charged_and_running() == (6, 6), "six threads")
    first.call("Reset")
    waiting = Session(client, kind="sampling", pids=pids, start=False)
    with pytest.raises(VarlinkError, match="'threads'"):
        waiting.call("Start")
    first.call("Stop")
    wait_until(lambda: charged_and_running() == (4, 4), "four threads")
    waiting.call("Start")


def test_attaching_to_4000_threads_names_the_rlimit_and_one_that_works(start_daemon, alice):
    request = {"events": ["faults"], "pids": [threads(alice, 4000).pid]}
    daemon = start_daemon(wrapper=nofile(4096))
    text = refusal(alice, **request)
    assert "RLIMIT_NOFILE" in text and "policy" not in text
    assert 8000 < need(text) < 8100
    daemon.stop()
    start_daemon(wrapper=nofile(re.search(r"limit of (\d+)", text)[1]))
    Session(alice.connect(), **request)


MANY_EVENTS = ["faults", "cs", "migrations", "task-clock", "minor-faults", "major-faults"]


@pytest.mark.parametrize(
    ("name", "limit", "options"),
    [
        ("fds", 20, {"events": MANY_EVENTS}),
        ("fds", 100, {"events": MANY_EVENTS}),
        ("fds", 100, {"events": MANY_EVENTS, "per": "thread"}),
        ("fds", 20, {"kind": "sampling", "offCpu": True}),
        ("fds", 100, {"kind": "sampling"}),
        ("fds", 3, {"events": MANY_EVENTS, "allCpus": True}),
        ("fds", 3, {"kind": "sampling", "allCpus": True}),
        ("ring-memory", 65536, {"events": ["faults"]}),
        ("ring-memory", 65536, {"events": ["faults"], "per": "thread"}),
        ("ring-memory", 65536, {"kind": "sampling", "callGraph": "dwarf"}),
        ("ring-memory", MIB, {"kind": "sampling", "ringBytes": 4 * MIB}),
        ("ring-memory", MIB, {"kind": "sampling", "ringBytes": 4 * MIB, "allCpus": True}),
    ],
)
def test_the_need_in_a_refusal_is_enough_and_not_far_more(
    start_daemon, alice, name, limit, options
):
    daemon = start_daemon(policy(f"{name} = {limit}", SYSTEM))
    target = threads(alice, 50)
    for _ in range(3):
        target.do("child")
    request = options if "allCpus" in options else {"pids": [target.pid], **options}
    text = refusal(alice, **request)
    assert f"'{name}'" in text and f"the limit is {limit}." in text
    daemon.reload(policy(f"{name} = {need(text) // 2}", SYSTEM))
    wait_until(lambda: quota(alice, name)["limit"] == need(text) // 2)
    refusal(alice, **request)
    daemon.reload(policy(f"{name} = {need(text)}", SYSTEM))
    wait_until(lambda: quota(alice, name)["limit"] == need(text))
    Session(alice.connect(), **request)


@pytest.mark.parametrize("mode", [[], ["--aggregate"]], ids=["rows", "aggregate"])
def test_distinct_stacks_can_fill_the_quota_on_stored_bytes(start_daemon, alice, mode):
    start_daemon(policy("stored-bytes = 2M"))
    script = f"echo ready; while read -r _; do {program('shapes')} paths 17; echo done; done"
    target = alice.workload("sh", "-c", script)
    options = ["-e", "faults", "-c", 1, "--call-graph", "fp", "-m", "32M", *mode]
    session = samples.start(alice, *options, "-p", target.pid)
    target.work()
    wait_until(lambda: samples.summary(alice, session)["dropped"], "samples to be dropped")
    alice.kperfctl("stop", session)
    assert samples.summary(alice, session)["storedBytes"] > 1.5 * MIB
    assert 1.75 * MIB < quota(alice, "stored-bytes")["used"] <= 2 * MIB
    assert "dropped" in samples.warnings(alice, session)
    folded = alice.kperfctl("read", session, "--format", "folded").stdout.splitlines()
    counts = [int(line.rpartition(" ")[2]) for line in folded if ";left;" in line]
    assert set(counts) == {1} and len(counts) > 0.99 * samples.summary(alice, session)["samples"]
    check_not_locked_out(alice, session)


def test_sessions_that_share_counters_are_charged_for_them_once(start_daemon, make_user):
    events = len(MANY_EVENTS) * os.cpu_count()
    daemon = start_daemon(policy(f"fds = {events}", SYSTEM))
    user, with_another_group = make_user(54001), make_user(54001, groups=[54100])

    def charged_and_open():
        return quota(user, "fds")["used"], daemon.fds().count("anon_inode:[perf_event]")

    with with_another_group.connect() as opener:
        Session(opener, events=MANY_EVENTS, allCpus=True)
        client = user.connect()
        sessions = [Session(client, events=[event], allCpus=True) for event in MANY_EVENTS]
        assert charged_and_open() == (events, events)
    wait_until(lambda: len(client.call("ListSessions")["sessions"]) == len(sessions))
    assert charged_and_open() == (events, events)
    for session in sessions:
        session.call("Close")
    wait_until(lambda: charged_and_open() == (0, 0), "the counters to be closed")


def check_loses_nothing_while(user, stall):
    """The writes take several rings' worth, slowly enough for a reader that does not wait."""
    target = user.known(*["writes", 500, "sleep", 5] * 120)
    event = f"mem:{target.address}/8:w"
    session = samples.start(user, "-a", "-e", event, "-c", 1, "-m", "256K")
    resume = stall()
    try:
        target.work()
    finally:
        resume()
    user.kperfctl("stop", session)
    totals = samples.summary(user, session)
    assert (totals["samples"], totals["lost"], totals["dropped"]) == (60000, 0, 0)
    rows = [row for row in samples.read(user, session) if "tid" in row]
    assert [row["tid"] for row in rows] == [target.pid] * 60000


@pytest.mark.threaded
def test_a_stopped_opener_loses_no_system_wide_sample(start_daemon, alice):
    daemon = start_daemon(policy(rights=SYSTEM))

    def stall():
        opener = daemon.opener_pid
        os.kill(opener, signal.SIGSTOP)
        alice.run(program("spin-red"), 1)
        return lambda: opener in daemon.pids() and os.kill(opener, signal.SIGCONT)

    check_loses_nothing_while(alice, stall)


@pytest.mark.threaded
def test_a_mount_that_hangs_loses_no_system_wide_sample(start_daemon, home, alice, bob):
    if not (BUILD / "tests/tools/hung-fs").exists() or not os.path.exists("/dev/fuse"):
        pytest.skip("needs libfuse3 and /dev/fuse")
    daemon = start_daemon(policy(rights=SYSTEM))
    mount = home / "mount"
    mount.mkdir()
    server = Workload([program("hung-fs"), program("spin-red"), mount, bob.uid, "getattr"])
    script = f"echo ready; read -r _; {mount}/program 1; echo done; read -r _"
    shell = Workload(["nsenter", "-m", "-t", server.pid, *bob.command("sh", "-c", script)])

    def stall():
        # Only the file of a process that has gone is looked up by its path.
        with paused(daemon):
            shell.work()
        return server.kill

    check_loses_nothing_while(alice, stall)
