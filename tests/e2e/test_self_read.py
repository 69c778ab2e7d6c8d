"""Reads in process: the right 'self-read', OpenSelf, and the scenarios of tests/clients/self.c."""

import errno
import fcntl
import json
import mmap
import os
import re
import signal
import socket
import struct

import pytest
from harness import program, wait_until
from harness.counting import Puppet

POLICY = "[default]\nallow = own, self-read\n"
EVERY_RIGHT = "[default]\nallow = own, kernel, system-count, system-sample, tracepoints, addresses, self-read\n"
PERF_EVENT_IOC_PERIOD = 0x40082404


def scenario():
    return program("tests/clients/self")


def open_self(connection, tid, *events, times=1):
    """The replies to that many pipelined calls, and the fds that came with them."""
    call = {"method": "io.kperf.OpenSelf", "parameters": {"events": events, "tids": [tid]}}
    connection.socket.sendall((json.dumps(call).encode() + b"\0") * times)
    text, fds = b"", []
    while text.count(b"\0") < times:
        more, more_fds, _, _ = socket.recv_fds(connection.socket, 65536, 64)
        assert more
        text, fds = text + more, fds + more_fds
    return [json.loads(reply) for reply in text.split(b"\0")[:-1]], fds


def refusal(connection, tid, *events):
    (reply,), fds = open_self(connection, tid, *events)
    assert not fds
    return f"{reply['error']}: {reply['parameters']['cause']}"


@pytest.mark.parametrize(
    "name",
    [
        "regions_and_totals_are_exact_and_closing_leaves_nothing",
        pytest.param("each_thread_counts_itself_alone", marks=pytest.mark.threaded),
        "a_forked_child_is_refused_and_disturbs_nothing",
        "stopping_or_resetting_the_session_changes_only_the_daemons_view",
        "running_out_of_fds_is_an_error_that_leaves_nothing",
        "user_access_keeps_libkperfs_rules",
        "the_released_open_ignores_the_new_bits",
    ],
)
def test_scenario(start_daemon, alice, name):
    start_daemon(POLICY)
    alice.run(scenario(), name)


def test_root_reads_its_own_thread_and_no_other(daemon, root, alice):
    root.run(scenario(), "regions_and_totals_are_exact_and_closing_leaves_nothing")
    assert "not of the process that made this connection" in refusal(root.connect(), Puppet(alice).pid, "cs")


@pytest.mark.parametrize("trouble", ["restart", "crash", "revocation"])
def test_a_region_stays_exact_whatever_becomes_of_the_daemon(start_daemon, alice, trouble):
    daemon = start_daemon(POLICY)
    client = alice.spawn(scenario(), "outlast")
    assert client.read_line() == "ready"
    if trouble == "revocation":
        daemon.reload("[default]\nallow = own\n")
        watcher = alice.connect()
        wait_until(lambda: watcher.call("ListSessions")["sessions"][0]["state"] == "revoked")
    else:
        daemon.stop() if trouble == "restart" else daemon.kill()
        daemon.start()
    assert int(client.finish("\n").stdout) == (errno.EACCES if trouble == "revocation" else 0)


def test_user_access_reads_while_the_worker_is_frozen(start_daemon, alice):
    daemon = start_daemon(POLICY)
    client = alice.spawn(scenario(), "user_access")
    assert client.read_line() == "ready"
    worker = daemon.worker_pid
    os.kill(worker, signal.SIGSTOP)
    try:
        client.send_line("")
        assert client.read_line() == "ready"
    finally:
        os.kill(worker, signal.SIGCONT)
    client.finish("\n")


def test_the_example_counts_the_faults_of_each_region(start_daemon, alice):
    start_daemon(POLICY)
    lines = re.findall(r"(\d+) pages: (\d+) page-faults", alice.run(program("docs/examples/region")).stdout)
    assert [pages for pages, _ in lines] == ["1", "10", "100"]
    # Huge pages can make for fewer, and a sanitizer's shadow for more.
    assert 0 < sum(int(faults) for _, faults in lines) < 300


@pytest.mark.parametrize("missing", ["self-read", "own"])
def test_a_perf_fd_needs_self_read_and_own(start_daemon, alice, missing):
    start_daemon(re.sub(rf", {missing}|{missing}, ", "", EVERY_RIGHT))
    connection = alice.connect()
    assert re.match(f"io.kperf.PermissionDenied: .* right '{missing}'", refusal(connection, connection.peer.pid, "cs"))


def test_a_perf_fd_is_only_of_the_callers_own_thread(start_daemon, alice, bob):
    start_daemon(EVERY_RIGHT)
    connection = alice.connect()
    assert "not of the process that made this connection" in refusal(connection, Puppet(alice).pid, "cs")
    assert refusal(connection, Puppet(bob).pid, "cs").startswith("io.kperf.PermissionDenied")
    assert refusal(connection, 0, "cs").startswith("io.kperf.NoSuchProcess")
    for extra in {"detached": True}, {"kind": "sampling"}, {"allCpus": True}, {"pids": [1]}:
        error = connection.refused("OpenSelf", events=["cs"], tids=[connection.peer.pid], **extra)
        assert "InvalidParameter" in error.name
    assert not connection.call("ListSessions")["sessions"]


def test_a_perf_fd_is_never_of_a_tracepoint_or_beyond_the_other_rights(start_daemon, alice):
    start_daemon("[default]\nallow = own, self-read, tracepoints\n")
    connection = alice.connect()
    tid = connection.peer.pid
    assert "cannot be read in process" in refusal(connection, tid, "cs", "syscalls:sys_enter_getppid")
    assert "right 'kernel'" in refusal(connection, tid, "page-faults:k")
    assert "At most 64" in refusal(connection, tid, *["cs"] * 65)
    assert "takes events" in refusal(connection, tid)


def test_a_perf_fd_cannot_be_made_to_sample(start_daemon, alice):
    start_daemon(POLICY)
    connection = alice.connect()
    _, (fd,) = open_self(connection, connection.peer.pid, "page-faults/period=1/")
    with open(fd, "r+b", 0) as file, mmap.mmap(fd, 2 * mmap.PAGESIZE) as ring:
        with pytest.raises(OSError) as error:
            fcntl.ioctl(file, PERF_EVENT_IOC_PERIOD, struct.pack("Q", 1))
        assert error.value.errno == errno.EINVAL
        assert struct.unpack_from("Q", ring, 1024) == (0,)


def test_pipelined_calls_each_get_their_fds_and_the_worker_keeps_no_copy(start_daemon, alice):
    daemon = start_daemon(POLICY)
    connection = alice.connect()

    def open_and_close(times):
        replies, fds = open_self(connection, connection.peer.pid, *["cs"] * 64, times=times)
        assert len(fds) == 64 * times
        assert {struct.unpack_from("Q", os.read(fd, 4096)) for fd in fds} == {(64,)}
        for fd in fds:
            os.close(fd)
        for reply in replies:
            connection.call("Close", session=reply["parameters"]["session"]["id"])
        return daemon.fds().count("anon_inode:[perf_event]")

    assert open_and_close(1) == open_and_close(4)
