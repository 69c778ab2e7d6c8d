"""Each allocation and each system call of an Open fails in turn."""

import contextlib
import ctypes
import itertools
import mmap

import pytest
from harness import SANITIZED, VarlinkError, program, wait_until
from harness.processes import SANITIZER_OPTIONS

WRITES = 20


class Faults(ctypes.Structure):
    """tests/tools/faults.h"""

    _fields_ = [
        ("countdown", ctypes.c_int64),
        ("blocks", ctypes.c_int64),
        ("failed", ctypes.c_char * 48),
    ]


def start_faulty_daemon(start_daemon, path, steps):
    path.write_bytes(bytes(Faults()))
    with path.open("r+b") as file:
        faults = Faults.from_buffer(mmap.mmap(file.fileno(), 0))
    wrappers = {
        "allocations": ["env", f"LD_PRELOAD={program('libfail-malloc.so')}"],
        "syscalls": [program("fail-syscall")],
    }
    asan = SANITIZER_OPTIONS["ASAN_OPTIONS"] + ":verify_asan_link_order=0"
    env = {"KPERF_FAULTS": str(path), "ASAN_OPTIONS": asan}
    return start_daemon(wrapper=wrappers[steps], env=env), faults


def check_no_wrong_number(client, session):
    if session["kind"] == "counting":
        reply = client.call("ReadCounts", session=session["id"])
        count = reply["counts"][0]
        assert count["status"] != "exact" or count["value"] == WRITES or reply["warnings"], reply
    else:
        reply = client.call("Stop", session=session["id"])["session"]
        total = sum(reply["summary"][part] for part in ("samples", "lost", "dropped"))
        assert total == WRITES or reply["warnings"], reply


def open_with_fault(user, faults, step, options):
    """Whether the Open had that many steps, and whether it succeeded."""
    workload = user.known("writes", WRITES)
    request = {"events": [f"mem:{workload.address}:w"], "pids": [workload.pid], "start": True}
    with user.connect() as client:
        client.call("org.varlink.service.GetInfo")
        session = None
        faults.countdown = step
        with contextlib.suppress(VarlinkError, ConnectionError):
            session = client.call("Open", **request, **options)["session"]
        reached, faults.countdown = faults.countdown <= 0, 0
        print(f"step {step}: {faults.failed.decode()}: {'opened' if session else 'refused'}")
        if session:
            workload.work()
            with contextlib.suppress(ConnectionError):
                check_no_wrong_number(client, session)
                client.call("Close", session=session["id"])
    workload.destroy()
    return reached, bool(session)


@pytest.mark.parametrize("steps", ["allocations", "syscalls"])
@pytest.mark.parametrize(
    "options",
    [{"kind": "counting"}, {"kind": "sampling", "period": 1, "callGraph": "fp", "ringBytes": 16384}],
    ids=["counting", "sampling"],
)
def test_a_failure_while_opening_leaks_nothing(start_daemon, home, alice, steps, options):
    daemon, faults = start_faulty_daemon(start_daemon, home / "faults", steps)
    watcher = alice.connect()
    processes = daemon.server_pid, daemon.opener_pid

    def holdings():
        quotas = watcher.call("DescribeHost")["quotas"]
        held = {quota["name"]: quota["used"] for quota in quotas}
        held["fds of the server"] = sum("socket:" not in fd for fd in daemon.fds())
        held["fds of the opener"] = sum("socket:" not in fd for fd in daemon.fds(processes[1]))
        held["rings and stores"] = sum(
            "perf_event" in line or "memfd" in line for line in daemon.mappings()
        )
        held["heap blocks"] = 0 if SANITIZED else faults.blocks
        return held

    assert open_with_fault(alice, faults, 0, options)[1]
    before = holdings()
    refusals = 0
    for step in itertools.count(1):
        reached, opened = open_with_fault(alice, faults, step, options)
        refusals += not opened
        if not reached:
            break
    assert opened
    assert refusals > 10
    assert (daemon.server_pid, daemon.opener_pid) == processes

    def leaked():
        return {name: (before[name], now) for name, now in holdings().items() if now > before[name]}

    with contextlib.suppress(AssertionError):
        wait_until(lambda: not leaked(), timeout=10)
    assert leaked() == {}
