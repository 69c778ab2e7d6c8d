"""The daemon's own life, and its manners towards clients that have none."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest
from harness import SANITIZED, Process, processes, program, wait_until
from harness.activation import ActivationSocket
from harness.daemon import NO_LIBC_CACHES
from harness.counting import Puppet, Session

GET_INFO = b'{"method":"org.varlink.service.GetInfo"}\0'


def assert_serves(user):
    target = Puppet(user)
    with user.connect() as client:
        session = Session(client, events=[target.event], pids=[target.pid])
        target.do("write", 3)
        assert session.exact() == 3


def test_sigterm_removes_the_socket_and_a_stale_one_is_replaced(daemon, alice):
    Session(alice.connect(), kind="sampling", pids=[Puppet(alice).pid], detached=True)
    daemon.stop()
    assert not daemon.socket.exists()
    daemon.start()
    daemon.kill()
    assert daemon.socket.exists()
    daemon.start()
    assert_serves(alice)


def test_neither_a_live_socket_nor_a_file_is_replaced(daemon, alice, root):
    second = root.run(program("kperfd"), "--socket", daemon.socket, check=False)
    assert second.returncode == 1 and "already listening" in second.stderr
    third = root.run(program("kperfd"), "--socket", daemon.config, check=False)
    assert third.returncode == 1 and "not a socket" in third.stderr and daemon.config.is_file()
    assert_serves(alice)


def test_a_bad_or_missing_policy_is_fatal_at_the_start(root, home):
    (home / "bad").write_text("[default]\nallow = all\n")
    for name, cause in [("bad", "bad:2:"), ("absent", "No such file")]:
        result = root.run(program("kperfd"), "--socket", "s", "--config", name, check=False)
        assert result.returncode == 1 and cause in result.stderr and not (home / "s").exists()


def test_an_ordinary_users_daemon_works_within_what_the_kernel_allows(alice, home):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) != 2:
        pytest.skip("needs perf_event_paranoid=2, where a user may count user mode only")
    user = ["setpriv", "--reuid", alice.uid, "--regid", alice.gid, "--clear-groups"]
    server = Process([*user, program("kperfd"), "--socket", home / "kperfd.sock"], env=alice.environment)
    wait_until(lambda: alice.kperfctl("sessions", check=False).returncode == 0)
    assert_serves(alice)
    assert "page-faults:u" in alice.kperfctl("stat", "--", "true").stderr
    assert "heavy" in alice.kperfctl("record", "-g", "--", program("known"), "spin", 100).stderr
    server.terminate()
    server.finish()


def test_an_attached_session_dies_with_its_connection_and_a_detached_one_does_not(daemon, alice):
    target = Puppet(alice)
    with alice.connect() as client:
        Session(client, pids=[target.pid])
        kept = Session(client, pids=[target.pid], detached=True, name="kept")
        assert client.refused("Open", pids=[target.pid], name="kept").name == "NameTaken"
    client = alice.connect()
    wait_until(lambda: [s["id"] for s in client.call("ListSessions")["sessions"]] == [kept.id])


def test_each_kind_of_bad_request_has_its_own_error(daemon, alice, bob):
    target, gone = Puppet(alice), Puppet(alice)
    tid = target.do("stay", 0)
    gone.finish()
    own = {"pids": [target.pid]}
    client = alice.connect()
    for request, name, words in [
        ({"events": ["page-fualts"], **own}, "InvalidEvent", "page-faults"),
        ({"pids": [gone.pid]}, "NoSuchProcess", f"no process {gone.pid}"),
        ({"pids": [0]}, "NoSuchProcess", "0 cannot be"),
        ({"pids": [-1]}, "NoSuchProcess", "-1 cannot be"),
        ({"pids": [tid]}, "NoSuchProcess", f"thread of process {target.pid}"),
        ({"pids": [target.pid, Puppet(bob).pid]}, "PermissionDenied", "another user"),
        ({"cpus": "1-0", **own}, "InvalidCpu", "not a list"),
        ({"cpus": "8000", **own}, "InvalidCpu", "does not have"),
        ({"kind": "sampling", "frequency": 10**7, **own}, "InvalidRate", "limit"),
        ({"frequency": 99, **own}, "InvalidArgument", "only for sampling"),
        ({"buffered": True, **own}, "InvalidArgument", "only for sampling"),
        ({"allCpus": True, **own}, "InvalidArgument", "cannot be combined"),
        ({"name": "two words", **own}, "InvalidArgument", "name"),
        ({"filter": "x == 1", **own}, "InvalidArgument", "tracepoints"),
        ({}, "InvalidArgument", "nothing to observe"),
    ]:
        error = client.refused("Open", **request)
        assert error.name == name and words in str(error.parameters), (request, error)
        assert error.parameters["remedy"].endswith(".") or error.parameters["remedy"].endswith("?")
    assert client.refused("Open", bogus=1).name == "InvalidParameter"
    assert client.refused("Bogus").name == "MethodNotFound"
    assert not client.call("ListSessions")["sessions"]


@pytest.mark.parametrize(
    "message",
    [b"{nope\0", b"[]\0", b"\0", b"\xff\xfe\0", b'{"method":' + b"[" * 5000 + b"\0", b"x" * (1 << 20)],
    ids=["malformed", "array", "empty", "binary", "deep", "oversized"],
)
def test_a_bad_message_costs_only_its_connection(daemon, alice, message):
    target = Puppet(alice)
    session = Session(alice.connect(), events=[target.event], pids=[target.pid])
    rude = alice.connect()
    with contextlib.suppress(ConnectionError):
        rude.socket.sendall(message)
    assert rude.receive()["error"] == "io.kperf.InvalidArgument"
    assert rude.receive() is None
    target.do("write", 3)
    assert session.exact() == 3


def lingering_socket():
    """A socket whose last close blocks for ten minutes."""
    server = processes.cleanups.enter_context(socket.create_server(("127.0.0.1", 0)))
    sender = socket.create_connection(server.getsockname())
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
    sender.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while sender.send(bytes(1 << 16)):
            pass
    return sender


def test_fds_that_block_when_closed_stall_no_other_user(home, alice, bob):
    # Connections made before the daemon has its socket can carry fds on any kernel.
    listener = ActivationSocket(home)
    clients = [alice.connect() for _ in range(3)]
    for client, before in zip(clients, [b"", GET_INFO, b"{nope\0"]):
        client.socket.sendall(before)
        with lingering_socket() as stray:
            socket.send_fds(client.socket, [GET_INFO], [stray.fileno()])
    server = listener.start_daemon(f"[default]\nallow = own\n[user {alice.uid}]\nconnections = 1\n", alice)
    # The first reaches her worker. The broker refuses the others, and so has to close them.
    for client in clients[1:]:
        assert client.receive()["error"] == "io.kperf.QuotaExceeded"
    assert_serves(bob)
    subprocess.run(["pkill", "-KILL", "-P", str(server.pid), "-f", f"worker {alice.uid}"], check=True)
    wait_until(lambda: alice.kperfctl("sessions", check=False).returncode == 0)
    server.terminate()
    server.finish()


def test_pipelined_calls_are_answered_in_order_even_after_a_half_close(daemon, alice):
    client = alice.connect()
    client.send("Open", {"pids": [Puppet(alice).pid], "name": "a"})
    client.send("Stop", {"session": "absent"}, oneway=True)
    client.send("Start", {"session": "a"}, oneway=True)
    for _ in range(50):
        client.send("Describe", {"session": "a"})
    client.send("Close", {"session": "a"})
    client.send("Describe", {"session": "a"})
    client.socket.shutdown(socket.SHUT_WR)
    replies = list(iter(client.receive, None))
    assert [r["parameters"]["session"]["state"] for r in replies[:51]] == ["stopped"] + ["running"] * 50
    assert [r.get("error") for r in replies[51:]] == [None, "io.kperf.NoSuchSession"]


def test_a_watch_tells_of_each_change_made_from_elsewhere(daemon, alice):
    target = Puppet(alice)
    session = Session(alice.connect(), pids=[target.pid])
    watch = alice.connect().stream("Watch", sessions=[session.id])
    assert next(watch)["state"] == "running"
    session.call("Stop")
    assert next(watch)["state"] == "stopped"
    target.finish()
    assert next(watch)["state"] == "finished"


def cpu_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13]))


def test_clients_that_flood_trickle_or_never_read_hurt_only_themselves(daemon, alice, bob):
    flooder, trickler = bob.connect(), bob.connect()
    trickler.socket.sendall(GET_INFO[:9])
    flooder.socket.settimeout(0.3)
    sent = 0
    with pytest.raises(TimeoutError):
        while sent < 64 << 20:
            sent += flooder.socket.send(GET_INFO * 1000)
    assert sent < 2 << 20
    assert_serves(alice)
    (worker,) = daemon.pids_of(bob, "kperfd-worker")
    before = cpu_ticks(worker)
    time.sleep(0.3)
    assert cpu_ticks(worker) - before < 5
    trickler.socket.sendall(GET_INFO[9:])
    assert trickler.receive()["parameters"]["product"] == "kperfd"


@pytest.mark.parametrize(
    "quota, limit, request_",
    [
        ("sessions", "2", {}),
        ("fds", "40", {"per": "thread"}),
        ("ring-memory", "8M", {"kind": "sampling", "ringBytes": 1 << 19}),
        ("sample-rate", "2500", {"kind": "sampling", "frequency": 1000}),
    ],
)
@pytest.mark.parametrize("section", ["default", "total"])
def test_a_quota_names_itself_and_is_given_back(start_daemon, alice, bob, root, section, quota, limit, request_):
    if os.cpu_count() > 8:
        pytest.skip("needs at most 8 CPUs, as the limits here are small")
    start_daemon(f"[default]\nallow = own\n[{section}]\n{quota} = {limit}\n")
    request_ = {"events": ["cpu-clock"], "start": True, **request_}
    own = {"pids": [Puppet(alice).pid], **request_}
    client = alice.connect()
    replies = []
    while not replies or "error" not in replies[-1]:
        client.send("Open", own)
        replies.append(client.receive())
        assert len(replies) < 100
    cause = replies[-1]["parameters"]["cause"]
    assert replies[-1]["error"] == "io.kperf.QuotaExceeded"
    assert f"'{quota}'" in cause and "in use" in cause and "the limit is" in cause
    assert ("host-wide" in cause) == (section == "total")
    with root.connect() as admin:
        Session(admin, **own).call("Close")
    if section == "default":
        Session(bob.connect(), pids=[Puppet(bob).pid], **request_)
    client.call("Close", session=replies[0]["parameters"]["session"]["id"])
    Session(client, **own)


def test_root_gets_in_when_users_have_taken_every_connection(start_daemon, alice, bob, root):
    start_daemon("[default]\nallow = own\nconnections = 2\n[total]\nconnections = 3\n")
    for user in [alice, alice, bob]:
        user.connect().call("ListSessions")
    for user in [alice, bob]:
        assert "'connections'" in user.connect().receive()["parameters"]["cause"]
        assert "'connections'" in user.kperfctl("sessions", check=False).stderr
    assert_serves(root)


def test_with_few_fds_one_user_cannot_take_them_all(start_daemon, alice, bob, root):
    daemon = start_daemon(wrapper=["prlimit", "--nofile=200:200"])
    client = alice.connect()
    target = Puppet(alice)
    for _ in range(200):
        client.send("Open", {"events": ["cs"], "pids": [target.pid]})
    errors = {client.receive().get("error") for _ in range(200)}
    assert errors == {None, "io.kperf.QuotaExceeded"}
    assert_serves(bob)
    assert_serves(root)
    assert len(daemon.log.splitlines()) < 100


def test_a_reply_over_the_queue_quota_is_refused_and_loses_nothing(start_daemon, alice):
    daemon = start_daemon("[default]\nallow = own\nqueued-bytes = 70K\n")
    target = Puppet(alice)
    session = Session(alice.connect(), events=[target.event], pids=[target.pid], per="thread")
    for _ in range(800):
        target.do("thread", 1)
    assert "'queued-bytes'" in session.client.refused("ReadCounts", session=session.id).parameters["cause"]
    daemon.reload("[default]\nallow = own\n")
    assert sum(session.by("thread", "tid").values()) == 800


def test_a_finished_session_that_goes_unread_is_discarded(start_daemon, alice):
    daemon = start_daemon()
    target = Puppet(alice)
    client = alice.connect()
    ended = Session(client, pids=[target.pid], detached=True)
    running = Session(client, pids=[Puppet(alice).pid], detached=True)
    target.finish()
    ended.wait_for("finished")
    assert ended.info["expiresInNs"] == pytest.approx(7 * 86400e9, rel=0.01)
    daemon.reload("[default]\nallow = own\nkeep-finished = 50ms\n")
    wait_until(lambda: [s["id"] for s in client.call("ListSessions")["sessions"]] == [running.id])


def test_after_1000_sessions_and_100_killed_clients_nothing_is_left(start_daemon, alice):
    daemon = start_daemon(env=NO_LIBC_CACHES)
    target = Puppet(alice)
    kinds = [{}, {"per": "thread"}, {"per": "cpu"}, {}, {"kind": "sampling", "ringBytes": 65536, "callGraph": "dwarf"}]
    observer = alice.connect()

    def exercise(sessions, kills):
        with alice.connect() as client:
            for i in range(sessions):
                session = Session(client, pids=[target.pid], **kinds[i % len(kinds)])
                session.call("ReadCounts")
                session.call("Close")
        for i in range(kills):
            victim = alice.spawn(program("kperfctl"), "record" if i % 2 else "stat", "-p", target.pid)
            if i % 4 < 2:
                wait_until(lambda: observer.call("ListSessions")["sessions"])
            else:
                time.sleep(i / 20000)
            victim.destroy()
            wait_until(lambda: not observer.call("ListSessions")["sessions"])

    def holdings():
        # A sanitizer's allocator maps more as it goes.
        mappings = [m for m in daemon.mappings() if not SANITIZED or "perf_event" in m or "memfd" in m]
        return len(daemon.fds()), len(mappings), len(os.listdir(f"/proc/{daemon.worker_pid}/task"))

    alice.kperfctl("record", "-g", "--", program("known"), "spin", 20)
    exercise(len(kinds), 2)
    before = wait_until(lambda: (now := holdings())[2] <= 1 + SANITIZED and now)
    exercise(1000, 100)
    wait_until(lambda: all(a <= b for a, b in zip(holdings(), before)), f"{before}, not {holdings()}", 10)
