"""One round of each kind of client. `linger` waits a while, so that all are connected at once."""

import contextlib
import json
import os
import signal

from harness import program, wait_until
from harness.varlink import VarlinkError

GET_INFO = b'{"method":"org.varlink.service.GetInfo"}\0'
FREEZE_MAX_S = 16  # long enough for the broker to replace the process, some of the time


@contextlib.contextmanager
def known(user, *steps):
    workload = user.known(*steps)
    try:
        yield workload
    finally:
        workload.destroy()


def open_on(client, workload, event=None, **options):
    events = [event or f"mem:{workload.address}:w"]
    reply = client.call("Open", events=events, pids=[workload.pid], start=True, **options)
    return reply["session"]["id"]


def assert_exact(counts, expected):
    assert [(count["value"], count["status"]) for count in counts] == [(expected, "exact")], counts


def counter(user, random, linger):
    threads, writes = random.randint(1, 4), random.randint(1, 200)
    with known(user, "--threads", threads, "writes", writes) as workload, user.connect() as client:
        session = open_on(client, workload)
        workload.work()
        linger()
        assert_exact(client.call("ReadCounts", session=session)["counts"], threads * writes)


def detached_counter(user, random, linger):
    calls = random.randint(1, 5000)
    with known(user, "getppid", calls) as workload:
        with user.connect() as client:
            session = open_on(client, workload, "syscalls:sys_enter_getppid", detached=True)
        workload.work()
    with user.connect() as client:
        linger()
        assert_exact(client.call("ReadCounts", session=session)["counts"], calls)
        client.call("Close", session=session)


def sampler(user, random, linger):
    writes = random.randint(1, 300)
    with known(user, "writes", writes) as workload, user.connect() as client:
        session = open_on(client, workload, kind="sampling", period=1, callGraph="fp")
        workload.work()
        linger()
        client.call("Stop", session=session)
        batches = list(client.stream("ReadSamples", session=session))
        assert sum(len(batch.get("samples", {}).get("task", [])) for batch in batches) == writes
        assert "write_watched" in str(batches), batches


def command_line(user, random, linger):
    calls = random.randint(1, 5000)
    report = user.kperfctl(
        *["stat", "-e", "syscalls:sys_enter_getppid", "--format", "json"],
        *["--", program("known"), "getppid", calls],
    )
    assert_exact(json.loads(report.stderr)["counts"], calls)
    with user.connect():
        linger()


def flooder(user, random, linger):
    """Sends for as long as the daemon takes it, and never reads."""
    with user.connect() as client:
        client.socket.settimeout(0.05)
        with contextlib.suppress(TimeoutError, ConnectionError):
            client.socket.sendall(GET_INFO * 50000)
        linger()


def trickler(user, random, linger):
    with user.connect() as client:
        for byte in GET_INFO[:-1]:
            client.socket.send(bytes([byte]))
        linger()
        client.socket.send(b"\0")
        assert "io.kperf" in client.receive()["parameters"]["interfaces"]


def babbler(user, random, linger):
    nonsense = [random.randbytes(999), b"[" * 9999, b'{"method":7}', b'"' + b"x" * 300000]
    with user.connect() as client:
        linger()
        with contextlib.suppress(ConnectionError):
            client.socket.sendall(random.choice(nonsense) + b"\0")
        reply = client.receive()
        assert reply is None or "error" in reply, reply


def deserter(user, random, linger):
    """Leaves, and takes its target along, while its session is being opened."""
    with known(user, "spin", 1) as workload, user.connect() as client:
        linger()
        kind = random.choice(["counting", "sampling"])
        client.send("Open", {"kind": kind, "events": ["cpu-clock"], "pids": [workload.pid]})


def stalled_reader(user, random, linger):
    with known(user, "writes", 500) as workload, user.connect() as client:
        session = open_on(client, workload, kind="sampling", period=1, ringBytes=4096)
        client.send("ReadSamples", {"session": session}, more=True)
        workload.work()
        linger()
        with user.connect() as other:
            summary = other.call("Stop", session=session)["session"]["summary"]
        assert summary["samples"] + summary["lost"] + summary["dropped"] == 500, summary


def overreacher(user, random, linger):
    with user.connect() as client:
        for target in ({"pids": [user.daemon.process.pid]}, {"allCpus": True}):
            assert client.refused("Open", events=["cpu-clock"], **target).name == "PermissionDenied"
        linger()
        assert {s["uid"] for s in client.call("ListSessions")["sessions"]} <= {user.uid}


@contextlib.contextmanager
def signalled(user, comm, number):
    """Sends one of the user's processes a signal, and afterwards SIGCONT if it is still there."""
    pidfd = os.pidfd_open(wait_until(lambda: user.daemon.pids_of(user, comm), comm)[0])
    try:
        signal.pidfd_send_signal(pidfd, number)
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(pidfd, signal.SIGCONT)
        os.close(pidfd)


def serves(user, workload):
    """A call that meets a dying process may fail, but a later one must not."""
    with contextlib.suppress(ConnectionError, VarlinkError), user.connect() as client:
        return open_on(client, workload, "cpu-clock")


def mishap(comm, number):
    """A kind of client whose worker or opener gets a signal. It needs a uid to itself."""

    def victim(user, random, linger):
        writes = random.randint(1, 200)
        with known(user, "writes", writes) as workload:
            with user.connect() as client:
                session = open_on(client, workload, detached=True)
                with signalled(user, comm, number):
                    with contextlib.suppress(ConnectionError):
                        client.send("Open", {"events": ["cpu-clock"], "pids": [workload.pid]})
                    workload.work()
                    linger(FREEZE_MAX_S if number == signal.SIGSTOP else 1)
            wait_until(lambda: serves(user, workload), "the user to be served again")
            with user.connect() as client:
                assert_exact(client.call("ReadCounts", session=session)["counts"], writes)
                client.call("Close", session=session)

    victim.__name__ = f"{comm} {number.name}"
    return victim


MISHAPS = [
    mishap(comm, number)
    for comm in ("kperfd-worker", "kperfd-opener")
    for number in (signal.SIGKILL, signal.SIGSTOP)
]
KINDS = [
    *[counter, detached_counter, sampler, command_line],
    *[flooder, trickler, babbler, deserter, stalled_reader, overreacher],
]
