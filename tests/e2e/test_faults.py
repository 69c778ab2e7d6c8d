"""Each allocation and each system call of an Open fails in turn.

One leak is out of our reach, and let pass: when an allocation fails inside json-c's parser, it can
lose the value that it was adding to an object. tests/tools/fail-malloc.c excuses the blocks of that
one message, and no others.
"""

import contextlib
import ctypes
import mmap
import re
from pathlib import Path

import pytest
from harness import SANITIZED, VarlinkError, program, wait_until
from harness.daemon import NO_LIBC_CACHES
from harness.processes import SANITIZER_OPTIONS

CLONE_NEWPID = 0x20000000
WRITES = 20
STEPS_MAX = 2000


class Faults(ctypes.Structure):
    """tests/tools/faults.h"""

    _fields_ = [
        ("countdown", ctypes.c_int64),
        ("blocks", ctypes.c_int64),
        ("failed", ctypes.c_char * 48),
    ]


@pytest.fixture(autouse=True)
def pid_namespace(root):
    """An Open can read all of /proc, so its steps are few and the same only in a namespace."""
    libc = ctypes.CDLL(None)
    with open("/proc/self/ns/pid") as original:
        assert libc.unshare(CLONE_NEWPID) == 0
        try:
            root.spawn("sh", "-c", "while :; do sleep 600; done")
            yield
        finally:
            assert libc.setns(original.fileno(), CLONE_NEWPID) == 0


def start_faulty_daemon(start_daemon, path, steps):
    path.write_bytes(bytes(Faults()))
    path.chmod(0o666)
    with path.open("r+b") as file:
        faults = Faults.from_buffer(mmap.mmap(file.fileno(), 0))
    wrappers = {
        "allocations": ["env", f"LD_PRELOAD={program('libfail-malloc.so')}"],
        "syscalls": [program("fail-syscall")],
    }
    asan = SANITIZER_OPTIONS["ASAN_OPTIONS"] + ":verify_asan_link_order=0"
    env = {
        "KPERF_FAULTS": str(path),
        **NO_LIBC_CACHES,
        **({"KPERF_SANITIZED": "1"} if SANITIZED else {}),
        "ASAN_OPTIONS": asan,
    }
    daemon = start_daemon(wrapper=wrappers[steps], env=env, setup="mount -t proc proc /proc")
    return daemon, faults


def check_no_wrong_number(client, session):
    """After a failure that the daemon got past, a number may be off only if it says so."""
    if session["kind"] == "counting":
        reply = client.call("ReadCounts", session=session["id"])
        count = reply["counts"][0]
        assert count["status"] != "exact" or count["value"] == WRITES, reply
    else:
        reply = client.call("Stop", session=session["id"])["session"]
        total = sum(reply["summary"][part] for part in ("samples", "lost", "dropped"))
        assert total == WRITES, reply


class Sweep:
    def __init__(self, user, faults, options):
        self.user = user
        self.faults = faults
        self.workload = user.known(*["writes", WRITES, "pause", 0] * STEPS_MAX)
        event = f"mem:{self.workload.address}:w"
        status = Path(f"/proc/{self.workload.pid}/status").read_text()
        pid = int(re.search(r"^NSpid:.*\t(\d+)$", status, re.M)[1])
        self.request = {"events": [event], "pids": [pid], "start": True, **options}
        self.connect()

    def connect(self):
        self.client = self.user.connect()
        self.client.call("org.varlink.service.GetInfo")

    def open_failing_at(self, step):
        """Whether the Open had that many steps, and whether it succeeded."""
        session = None
        self.faults.countdown = step
        with contextlib.suppress(VarlinkError, ConnectionError):
            session = self.client.call("Open", **self.request)["session"]
        reached, self.faults.countdown = self.faults.countdown <= 0, 0
        print(f"step {step}: {self.faults.failed.decode()}: {'opened' if session else 'refused'}")
        try:
            if session:
                self.workload.work()
                check_no_wrong_number(self.client, session)
                self.client.call("Close", session=session["id"])
            assert self.client.call("ListSessions")["sessions"] == []
        except ConnectionError:
            self.client.close()
            self.connect()
        return reached, bool(session)


@pytest.mark.parametrize("steps", ["allocations", "syscalls"])
@pytest.mark.parametrize(
    "options",
    [{"kind": "counting"}, {"kind": "sampling", "period": 1, "callGraph": "fp", "ringBytes": 16384}],
    ids=["counting", "sampling"],
)
def test_a_failure_while_opening_leaks_nothing(start_daemon, home, alice, steps, options):
    daemon, faults = start_faulty_daemon(start_daemon, home / "faults", steps)
    sweep = Sweep(alice, faults, options)
    server, opener = daemon.worker_pid, daemon.opener_pid

    def holdings():
        quotas = sweep.client.call("DescribeHost")["quotas"]
        return {
            **{quota["name"]: quota["used"] for quota in quotas},
            "fds of the worker": len(daemon.fds(server)),
            "fds of the broker": len(daemon.fds(daemon.broker_pid)),
            "fds of the opener": len(daemon.fds(opener)),
            "rings and stores": sum(
                "perf_event" in line or "memfd" in line for line in daemon.mappings(server)
            ),
            "heap blocks": 0 if SANITIZED else faults.blocks,
        }

    assert sweep.open_failing_at(0)[1]
    before = holdings()
    if steps == "allocations" and not SANITIZED:
        assert before["heap blocks"] > 0, "fail-malloc is not counting in the worker"
    refusals = 0
    for step in range(1, STEPS_MAX):
        reached, opened = sweep.open_failing_at(step)
        refusals += not opened
        if not reached:
            break
    assert opened and not reached
    assert refusals > 10

    def leaked():
        return {name: (before[name], now) for name, now in holdings().items() if now > before[name]}

    with contextlib.suppress(AssertionError):
        wait_until(lambda: not leaked(), timeout=10)
    assert leaked() == {}
