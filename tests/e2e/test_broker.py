"""A worker for each user: how they start, end and are replaced, and what they see of each other."""

import contextlib
import json
import os
import re
import signal
import socket
import time
from pathlib import Path

import pytest
from harness import SANITIZED, program, wait_until
from harness.activation import ActivationSocket
from harness.counting import Puppet, Session
from harness.fd_store import FdStore
from harness.sandbox import Sandbox

GROUP = 54500
OWN = "[default]\nallow = own\n"


def worker_of(daemon, user):
    (pid,) = wait_until(lambda: daemon.pids_of(user, "kperfd-worker"))
    return pid


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def counting(user, **request):
    target = Puppet(user)
    return target, Session(user.connect(), events=[target.event], pids=[target.pid], **request)


def assert_counts(user):
    target, session = counting(user)
    target.do("write", 7)
    assert session.exact() == 7
    session.call("Close")


def listed(client):
    reply = client.call("ListSessions")
    found = reply["sessions"]
    while reply.get("next"):
        reply = client.call("ListSessions", page=reply["next"])
        found += reply["sessions"]
    return found


def used(client, quota):
    return next(q["used"] for q in client.call("DescribeHost")["quotas"] if q["name"] == quota)


def test_each_user_and_each_container_has_a_worker_until_it_is_idle(start_daemon, alice, bob, root):
    daemon = start_daemon(OWN + "keep-idle = 200ms\n")
    assert daemon.pids() == [daemon.broker_pid]
    sandbox = Sandbox(alice)
    clients = [each.connect() for each in (alice, alice, bob, root, sandbox)]
    for client in clients:
        client.call("ListSessions")
    assert [len(daemon.pids_of(user, "kperfd-worker")) for user in (alice, bob, root)] == [2, 1, 1]
    _, kept = counting(bob, detached=True)
    for client in *clients, kept.client:
        client.close()
    wait_until(lambda: daemon.pids("kperfd-worker") == [worker_of(daemon, bob)])
    bob.kperfctl("record", "-g", "--", program("known"), "spin", 20)
    bob.kperfctl("close", kept.id)
    wait_until(lambda: daemon.pids() == [daemon.broker_pid], "every worker and symbolizer to exit")
    assert_counts(alice)


def test_capabilities_from_an_unshare_during_the_accept_are_not_taken_for_the_hosts(start_daemon, home, alice, root):
    """A FIFO over the client's status holds the broker while the client changes its user namespace."""
    daemon = start_daemon("[default]\nallow = own, addresses\n")
    script = """if True:
        import ctypes, os, socket
        print("ready", flush=True)
        input()
        client = socket.socket(socket.AF_UNIX)
        client.connect(os.environ["KPERF_SOCKET"])
        input()
        assert ctypes.CDLL(None).unshare(0x10000000) == 0
        input()
        client.send(b'{"method":"io.kperf.DescribeHost"}\\0')
        print(client.recv(1 << 20)[:-1].decode())
    """
    client = alice.workload("/usr/bin/python3", "-c", script)
    fifo, status = home / "status", Path(f"/proc/{client.pid}/status")
    os.mkfifo(fifo)
    os.chown(fifo, alice.uid, alice.gid)
    in_daemon = ["nsenter", "--mount", "--target", daemon.broker_pid]
    root.run(*in_daemon, "mount", "--bind", fifo, status)
    client.send_line()
    with fifo.open("w") as writer:
        root.run(*in_daemon, "umount", "--lazy", status)
        client.send_line()
        wait_until(lambda: "CapPrm:\t0000000000000000" not in status.read_text())
        writer.write(status.read_text())
    client.send_line()
    assert json.loads(client.finish().stdout)["parameters"]["rights"] == ["own"]


def test_a_worker_that_is_going_idle_loses_no_client(start_daemon, alice):
    start_daemon(OWN + "keep-idle = 1ms\n")
    for pause in range(40):
        with alice.connect() as client:
            assert client.call("ListSessions")["sessions"] == []
        time.sleep(pause / 20000)


def test_an_idle_worker_makes_way_and_a_busy_one_is_named_as_the_limit(start_daemon, alice):
    start_daemon(OWN + "workers = 1\n")
    sandbox = Sandbox(alice)
    with alice.connect() as client:
        client.call("ListSessions")
        assert "'workers'" in sandbox.connect().receive()["parameters"]["cause"]

    def is_served():
        with sandbox.connect() as inner, contextlib.suppress(BrokenPipeError):
            inner.send("ListSessions")
            return "error" not in inner.receive()

    wait_until(is_served)


def test_a_killed_worker_is_replaced_with_its_detached_sessions(daemon, alice, bob):
    target, kept = counting(alice, detached=True)
    sampled = Session(kept.client, kind="sampling", events=[target.event], pids=[target.pid], period=1, detached=True)
    _, attached = counting(alice)
    other_target, other = counting(bob)
    target.do("write", 100)
    assert len(alice.kperfctl("read", sampled.id, "--format", "jsonl").stdout.splitlines()) == 100
    for kills in range(1, 4):
        os.kill(worker_of(daemon, alice), signal.SIGKILL)
        target.do("write", 10)
        wait_until(lambda: daemon.log.count("The worker") == kills)
        kept.client = sampled.client = alice.connect()
        assert kept.exact() == 100 + 10 * kills
    assert attached.client.receive() is None
    assert [info["id"] for info in listed(kept.client)] == [kept.id, sampled.id]
    assert sampled.info["summary"]["samples"] >= 100 and "gap" in sampled.warnings
    assert (used(kept.client, "sessions"), used(kept.client, "connections")) == (2, 1)
    other_target.do("write", 5)
    assert other.exact() == 5


def test_a_worker_that_outlives_its_broker_leaves_the_store_alone(start_daemon, home, alice, root):
    store = FdStore(home)
    daemon = start_daemon(**store.daemon_options())
    # With no PR_SET_PDEATHSIG, the worker has for good the moment that it can have by chance.
    inject = ["-e", "trace=prctl", "-e", "inject=prctl:retval=0:when=1"]
    trace = home / "trace"
    root.spawn("strace", "-ff", *inject, "-o", trace, "-p", daemon.broker_pid)
    wait_until(lambda: "TracerPid:\t0\n" not in Path(f"/proc/{daemon.broker_pid}/status").read_text())
    target, session = counting(alice, detached=True)
    assert re.match(r"prctl\(PR_SET_PDEATHSIG.*INJECTED", Path(f"{trace}.{worker_of(daemon, alice)}").read_text())
    daemon.kill()
    target.do("write", 6)
    start_daemon(**store.daemon_options())
    session.client = alice.connect()
    assert session.exact() == 6


def test_a_frozen_worker_holds_up_nobody_else_and_is_replaced(daemon, alice, bob, root):
    target, kept = counting(alice, detached=True)
    frozen = worker_of(daemon, alice)
    with stopped(frozen):
        target.do("write", 3)
        assert_counts(bob)
        _, bobs = counting(bob)
        silent, described = listed(root.connect())
        assert (silent["id"], silent["uid"]) == (kept.id, alice.uid)
        assert [warning["code"] for warning in silent["warnings"]] == ["unavailable"]
        assert (described["id"], described["state"]) == (bobs.id, "running")
        daemon.wait_for_log(f"For uid {alice.uid}: The worker did not answer")
    kept.client = alice.connect()
    assert kept.exact() == 3 and worker_of(daemon, alice) != frozen


def test_with_the_broker_stopped_calls_that_need_it_say_so_and_the_watchdog_goes_hungry(start_daemon, home, alice):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(home / "notify"))
        (home / "notify").chmod(0o666)
        manager.setblocking(False)

        def fed():
            messages = []
            with contextlib.suppress(BlockingIOError):
                while True:
                    messages.append(manager.recv(4096))
            return b"WATCHDOG=1" in messages

        daemon = start_daemon(env={"NOTIFY_SOCKET": str(home / "notify"), "WATCHDOG_USEC": "2000000"})
        target, session = counting(alice)
        assert fed()
        with stopped(daemon.broker_pid):
            fed()
            target.do("write", 4)
            assert session.exact() == 4
            refusal = session.client.refused("Open", pids=[target.pid])
            assert refusal.name == "Busy" and "broker did not answer" in refusal.parameters["cause"]
            assert not fed()
        wait_until(fed)
        wait_until(lambda: used(session.client, "sessions") == 1, "the late id to be given back")


def test_when_the_broker_is_out_of_fds_it_says_so_once(daemon, alice, root):
    taken = len(daemon.fds(daemon.broker_pid))
    ids = Path(f"/proc/{daemon.broker_pid}/status").read_text().split("\nUid:")[1].split()
    limit = ["setpriv", "--reuid", ids[0], "--regid", ids[0], "--clear-groups", "prlimit", "--pid", daemon.broker_pid]
    root.run(*limit, f"--nofile={taken // 2}:")
    client = alice.connect()
    daemon.wait_for_log("Could not accept")
    time.sleep(0.5)
    root.run(*limit, "--nofile=1000:")
    client.call("ListSessions")
    assert daemon.log.count("Could not accept") == 1


def test_root_reaches_every_workers_sessions(daemon, alice, bob, root):
    target, counter = counting(alice, detached=True)
    sampler = Session(counter.client, kind="sampling", events=[target.event], pids=[target.pid], period=1)
    _, own = counting(root)
    inner = Session(Sandbox(bob).connect(), pids=[1])
    admin = root.connect()
    everyones = [(counter.id, alice.uid), (sampler.id, alice.uid), (own.id, 0), (inner.id, bob.uid)]
    assert [(info["id"], info["uid"]) for info in listed(admin)] == everyones
    watch = root.connect().stream("Watch", sessions=[own.id, counter.id])
    assert {(next(watch)["index"]) for _ in range(2)} == {0, 1}
    follower = root.connect().stream("ReadSamples", session=sampler.id)
    next(follower)
    target.do("write", 50)
    assert admin.call("Stop", session=counter.id)["session"]["state"] == "stopped"
    assert next(watch) == {"index": 1, "session": counter.id, "state": "stopped"}
    assert json.loads(root.kperfctl("read", counter.id, "--format", "json").stdout)["counts"][0]["value"] == 50
    assert len(root.kperfctl("read", sampler.id, "--format", "jsonl").stdout.splitlines()) == 50
    admin.send("Stop", {"session": sampler.id}, oneway=True)
    assert list(follower)[-1]["summary"]["samples"] == 50
    assert admin.refused("ReadSamples", session=counter.id).name == "InvalidState"
    for session in counter, sampler, inner:
        root.kperfctl("close", session.id)
        assert session.client.refused("Describe", session=session.id).name == "NoSuchSession"
    assert [info["id"] for info in listed(admin)] == [own.id]


def test_root_reads_the_pages_of_another_users_counts_and_of_many_workers(start_daemon, make_user, root):
    start_daemon()
    owner = make_user(54001)
    target = Puppet(owner)
    session = Session(owner.connect(), events=[target.event, *["cs"] * 9], pids=[target.pid], per="thread")
    for _ in range(500):
        target.do("thread", 1)
    session.call("Stop")
    counts = session.counts()
    session.client = root.connect()
    assert session.counts() == counts and len(counts) > 4096
    others = [counting(make_user(uid))[1].id for uid in range(54100, 54170)]
    assert [info["id"] for info in listed(session.client)] == [session.id, *others]


def test_a_container_sees_only_its_own_sessions_and_its_user_sees_them_too(daemon, alice, bob, root):
    _, outer = counting(alice)
    inner = Session(Sandbox(alice).connect(), pids=[1])
    assert [info["id"] for info in listed(outer.client)] == [outer.id, inner.id]
    for client, visible in (inner.client, [inner.id]), (Sandbox(root).connect(), []), (bob.connect(), []):
        assert [info["id"] for info in listed(client)] == visible
        assert client.refused("Close", session=outer.id).name == "NoSuchSession"
    outer.client.call("Close", session=inner.id)


def test_a_call_that_is_relayed_to_a_worker_that_dies_fails_with_the_cause(daemon, alice, root):
    _, session = counting(alice)
    admin = root.connect()
    admin.call("Describe", session=session.id)
    worker = worker_of(daemon, alice)
    with stopped(worker):
        admin.send("Describe", {"session": session.id})
        os.kill(worker, signal.SIGKILL)
    assert f"The worker of uid {alice.uid}" in admin.receive()["parameters"]["cause"]
    # A process's sockets close before its parent hears of its death.
    daemon.wait_for_log("The worker was killed")
    assert listed(admin) == []


def test_each_connection_keeps_the_quotas_of_its_own_groups(start_daemon, alice, make_user):
    start_daemon(OWN + f"sessions = 1\nfds = 30\n[group {GROUP}]\nsessions = 3\nfds = 3000\n")
    target = Puppet(alice)
    many = {"pids": [target.pid], "events": ["cs"] * 20, "per": "thread"}
    member = make_user(alice.uid, groups=[GROUP]).connect()
    member.call("ListSessions")
    plain = alice.connect()
    assert "the limit is 30" in plain.refused("Open", **many).parameters["cause"]
    for _ in range(2):
        Session(member, **many)
    assert "2 in use, 1 more needed, and the limit is 1" in plain.refused("Open", pids=[target.pid]).parameters["cause"]
    Session(member, **many)


def test_a_users_workers_share_one_quota(start_daemon, alice):
    start_daemon(OWN + "sample-rate = 1500\n")
    request = {"kind": "sampling", "events": ["cpu-clock"], "frequency": 1000}
    first = Session(alice.connect(), pids=[Puppet(alice).pid], **request)
    inner = Sandbox(alice).connect()
    assert "1000 in use, 1000 more needed" in inner.refused("Open", pids=[1], **request).parameters["cause"]
    assert used(inner, "sample-rate") == 1000
    first.call("Close")
    Session(inner, pids=[1], **request)


def test_a_session_that_cannot_be_restored_is_listed_and_lifts_no_quota(start_daemon, home, alice):
    store = FdStore(home)
    policy = OWN + "sample-rate = 1500\n"
    daemon = start_daemon(policy, **store.daemon_options())
    target, session = counting(alice, detached=True)
    daemon.kill()
    ((_, entry),) = store.entries()
    with socket.fromfd(entry, socket.AF_UNIX, socket.SOCK_SEQPACKET) as outer:
        snapshot = socket.socket(fileno=peek_fds(outer)[0])
    with snapshot:
        memfd, *rest = peek_fds(snapshot)
    os.ftruncate(memfd, 30)
    for fd in memfd, *rest:
        os.close(fd)
    daemon = start_daemon(policy, **store.daemon_options())
    client = alice.connect()
    (info,) = listed(client)
    assert info["id"] == session.id and "could not be restored" in info["warnings"][0]["message"]
    assert client.refused("ReadCounts", session=session.id).name == "InvalidState"
    fast = client.refused("Open", kind="sampling", pids=[target.pid], frequency=2000)
    assert "'sample-rate'" in fast.parameters["cause"]
    client.call("Close", session=session.id)
    assert listed(client) == []
    wait_until(lambda: store.entries() == [])


def peek_fds(queue):
    _, ((_, _, data),), _, _ = queue.recvmsg(65536, socket.CMSG_SPACE(64), socket.MSG_PEEK)
    return list(memoryview(data).cast("i"))


@pytest.mark.parametrize("kind", ["counting", "sampling"])
def test_a_user_who_has_left_the_group_can_close_its_session_but_not_read_it(start_daemon, alice, make_user, kind):
    start_daemon(OWN + f"[group {GROUP}]\nallow = system-count, system-sample\n")
    member = make_user(alice.uid, groups=[GROUP])
    session = Session(member.connect(), kind=kind, events=["cpu-clock"], allCpus=True, detached=True)
    former = alice.connect()
    for method in "ReadCounts", "ReadSamples", "Start", "Reset":
        refusal = former.refused(method, session=session.id)
        assert refusal.name == "PermissionDenied" and "'system-" in refusal.parameters["cause"]
    assert session.counts()
    former.call("Stop", session=session.id)
    former.call("Close", session=session.id)


def test_a_name_service_that_is_down_revokes_nothing(start_daemon, home, make_user):
    groups = home / "group"
    known, unknown = f"profilers:x:{GROUP}:\n", "root:x:0:\n"
    groups.write_text(known)
    store = FdStore(home)
    policy = OWN + "[group profilers]\nallow = system-count\n"
    setup = f"mount --bind {groups} /etc/group"
    daemon = start_daemon(policy, setup=setup, **store.daemon_options())
    member = make_user(54001, groups=[GROUP])
    session = Session(member.connect(), events=["cpu-clock"], allCpus=True, detached=True)

    def rights():
        with member.connect() as client:
            return client.call("DescribeHost")["rights"]

    groups.write_text(unknown)
    daemon.reload(policy)
    daemon.wait_for_log("Reloaded")
    assert "system-count" in rights() and session.info["state"] == "running"

    daemon.stop()
    daemon = start_daemon(policy, setup=setup, **store.daemon_options())
    session.client = member.connect()
    assert session.info["state"] == "running" and session.counts()
    groups.write_text(known)
    wait_until(lambda: "system-count" in rights())
    assert session.info["state"] == "running"

    daemon.reload(OWN)
    session.wait_for("revoked")


def test_roots_symbolizer_has_a_memory_limit(start_daemon, root):
    daemon = start_daemon(OWN + "[user root]\nsymbolizer-memory = 300M\n")
    assert "heavy" in root.kperfctl("record", "--", program("known"), "spin", 50).stderr
    assert used(root.connect(), "symbolizer-memory") == 300 << 20
    if not SANITIZED:
        (symbolizer,) = daemon.symbolizer_pids
        limits = Path(f"/proc/{symbolizer}/limits").read_text()
        assert 300 << 20 < int(limits.split("Max address space")[1].split()[0]) < 400 << 20


def can_connect(path, flags=0):
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | flags) as client:
        return client.connect_ex(str(path)) == 0


def places_in_the_queue(path, broker_pid):
    """How many of 200 connections can wait at once."""
    with stopped(broker_pid):
        return sum(can_connect(path, socket.SOCK_NONBLOCK) for _ in range(200))


def flood_until_the_queue_is_short(user, path, broker_pid):
    def flood():
        # In bursts, since the broker needs up to two seconds to empty a full queue.
        for _ in range(10):
            assert all(can_connect(path) for _ in range(500))
            with user.connect() as last_in_the_queue:
                last_in_the_queue.call("ListSessions")
        return 10 < places_in_the_queue(path, broker_pid) < 20

    wait_until(flood, "a short queue")


def test_a_flood_of_connections_shortens_the_queue_until_it_ends(daemon, root):
    assert places_in_the_queue(daemon.socket, daemon.broker_pid) == 200
    flood_until_the_queue_is_short(root, daemon.socket, daemon.broker_pid)

    def is_long_after_a_quiet_time():
        time.sleep(3)
        return places_in_the_queue(daemon.socket, daemon.broker_pid) == 200

    wait_until(is_long_after_a_quiet_time, "a long queue")


def test_a_queue_that_a_killed_broker_left_short_is_made_long(home, root):
    listener = ActivationSocket(home, backlog=1000)

    def start():
        broker = listener.start_daemon(OWN, root)
        root.kperfctl("sessions")
        return broker

    killed = start()
    flood_until_the_queue_is_short(root, listener.path, killed.pid)
    killed.kill()
    killed.wait()
    broker = start()
    assert places_in_the_queue(listener.path, broker.pid) == 200
    broker.terminate()
    broker.finish()
