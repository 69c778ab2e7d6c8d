"""Someone who takes over a worker has gained only what the policy already gave that user."""

import contextlib
import errno
import itertools
import os
import re
import shutil
import signal
import socket
import stat
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import Varlink, Workload, program, wait_until
from harness.cgroups import Cgroups
from harness.fd_store import FdStore
from harness.rogue import PROC_FILES, QUOTAS, Rogue, start_with_rogue
from profiles import install, start, stop
from traces import defined_probes

RIGHTS = ["own", "kernel", "system-count", "system-sample", "tracepoints", "addresses", "self-read"]
SO_PASSRIGHTS = 83
ELF = b"\x7fELF"
IP, TID, TIME, ADDR, CALLCHAIN, RAW = 1, 2, 4, 8, 32, 1024
USER = {"exclude_kernel": 1, "exclude_hv": 1}
FAULTS = {"type": 1, "config": 2, "disabled": 1}
SWITCHES = FAULTS | {"config": 3}
DUMMY = FAULTS | USER | {"config": 9}
SAMPLED = {"period": 1000, "sample_type": IP | TID}
STACKS = {"period": 1, "sample_type": TID | CALLCHAIN}
BREAKPOINT = {"type": 5, "bp_type": 2, "config1": 0x10000, "config2": 8, "disabled": 1}


def allowing(*rights):
    return f"[default]\nallow = {', '.join(rights)}\n"


@pytest.fixture
def take_over(home, alice):
    """take_over(*rights) gives Alice's worker, with `daemon` as an attribute."""

    def take(*rights, more="", connect=alice.connect, **options):
        daemon = start_with_rogue(home, alice, allowing(*rights) + more, **options)
        rogue = Rogue(connect())
        rogue.daemon = daemon
        return rogue

    return take


def set_rights(rogue, rights):
    """Reloads without reading the log, which drops lines when they come this fast."""
    wanted = struct.pack("II", rogue.grant, sum(1 << [*RIGHTS, "probes"].index(right) for right in rights))
    size = len(rogue.call("GET_QUOTAS").data)
    rogue.daemon.config.write_text(allowing(*rights))
    rogue.daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: rogue.call("GET_GRANT").data[size:].startswith(wanted))


def tracepoint(rogue, name):
    events = Path(f"/proc/{rogue.daemon.broker_pid}/root/sys/kernel/tracing/events")
    return {"type": 2, "config": int((events / name / "id").read_text()), "disabled": 1}


def pmu(name):
    path = Path(f"/sys/bus/event_source/devices/{name}/type")
    if not path.exists():
        pytest.skip(f"needs the PMU {name}")
    return int(path.read_text())


def mapping(process, path):
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    span = next(line for line in lines if line.endswith(str(path))).split()[0]
    return [int(address, 16) for address in span.split("-")]


def connect_as(user, home):
    """Much faster than user.connect(), and with the groups of the test."""
    connection = socket.socket(socket.AF_UNIX)
    os.seteuid(user.uid)
    try:
        connection.connect(str(home / "kperfd.sock"))
    finally:
        os.seteuid(0)
    return SimpleNamespace(socket=connection)


def test_rights_by_targets_by_kinds_of_data(take_over, alice, bob, root):
    rogue = take_over("own")
    cgroup = os.open(Cgroups().make("rogue"), os.O_RDONLY)
    # The arguments of an open, and whether `own` covers the target.
    targets = {
        "own task": ([alice.known().pid], True),
        "another's task": ([bob.known().pid], False),
        "root's task": ([root.known().pid], False),
        "own task in another group": ([type(alice)(alice.home, alice.uid, 1).known().pid], False),
        "CPU": ([-1, 0], False),
        "cgroup": ([-1, 0, cgroup], False),
    }
    call, waker = (tracepoint(rogue, n) for n in ["syscalls/sys_enter_getppid", "sched/sched_waking"])
    # The system right for others' tasks, and the rights that it needs on any.
    count, sample = "system-count", "system-sample"
    kinds = {
        "whole counts": (FAULTS, count, []),
        "kernel counts": (FAULTS | {"exclude_user": 1}, count, ["kernel"]),
        "user samples": (FAULTS | USER | SAMPLED, sample, []),
        "kernel samples": (FAULTS | SAMPLED, sample, ["kernel"]),
        "kernel stacks": (FAULTS | USER | STACKS, sample, ["kernel"]),
        "off-CPU": (SWITCHES | STACKS | {"exclude_callchain_kernel": 1}, sample, []),
        "off-CPU with addresses": (SWITCHES | SAMPLED, sample, ["kernel"]),
        "mappings": (DUMMY | {"mmap": 1, "mmap2": 1}, sample, []),
        "timed switches": (DUMMY | {"context_switch": 1, "sample_type": TIME}, sample, []),
        "names from a counter": (FAULTS | USER | {"comm": 1}, sample, []),
        "user breakpoint": (BREAKPOINT | USER, count, []),
        "kernel breakpoint": (BREAKPOINT | {"config1": 0xFFFF888000000000}, count, ["kernel", "addresses"]),
        "tracepoint counts": (call, count, ["tracepoints"]),
        "tracepoint fields": (call | {"period": 1, "sample_type": RAW}, sample, ["tracepoints"]),
        "tracepoint kernel stacks": (call | STACKS, sample, ["tracepoints", "kernel"]),
        "waker counts": (waker, count, ["tracepoints"]),
        "waker samples": (waker | SAMPLED, sample, ["tracepoints", sample]),
    }  # fmt: skip
    # The last close of a tracepoint is slow, so one of each stays open.
    set_rights(rogue, RIGHTS)
    assert [rogue.open(attr, -1, 0).outcome for attr in (call, waker)] == ["ok", "ok"]
    wrong = []
    # 'self-read' opens none of these, so it is tried alone and with all the others.
    for size in range(1, len(RIGHTS) + 1):
        for held in itertools.combinations(RIGHTS, size):
            if "self-read" in held and 1 < size < len(RIGHTS):
                continue
            set_rights(rogue, held)
            for target, kind in itertools.product(targets, kinds):
                (where, is_own), (attr, system, needed) = targets[target], kinds[kind]
                allowed = set(needed) <= set(held) and (system in held or is_own and "own" in held)
                reply = rogue.open(attr, *where)
                expected = [("ok", 1) if allowed else ("EACCES", 0)]
                if allowed and kind == "kernel breakpoint":
                    expected.append(("EPERM", 0))  # Some kernels decline it even to root.
                if (reply.outcome, len(reply.files)) not in expected:
                    wrong.append((held, target, kind, reply.outcome))
                for file in reply.files:
                    file.close()
    os.close(cgroup)
    assert wrong == []


@pytest.mark.parametrize("flag", ["pinned", "exclusive"])
def test_only_an_operator_pins_events_and_only_on_own_tasks(take_over, alice, bob, flag):
    rogue, own, other = take_over("own"), alice.known().pid, bob.known().pid
    counted, sampled = FAULTS | {flag: 1}, FAULTS | USER | SAMPLED | {flag: 1}
    assert [rogue.open(attr, own).outcome for attr in (counted, sampled)] == ["EACCES", "EACCES"]
    set_rights(rogue, ["own", "system-count"])
    assert [rogue.open(attr, own).outcome for attr in (counted, sampled)] == ["ok", "EACCES"]
    set_rights(rogue, RIGHTS)
    for attr in counted, sampled:
        outcomes = [rogue.open(attr, *where).outcome for where in ([own], [other], [-1, 0])]
        assert outcomes == ["ok", "EACCES", "EACCES"]


def test_counting_gets_sideband_only_of_tasks(take_over, bob):
    rogue = take_over("system-count")
    for record in "task", "comm", "context_switch":
        assert rogue.open(DUMMY | {record: 1}, bob.known().pid).outcome == "ok"
        assert rogue.open(DUMMY | {record: 1}, -1, 0).outcome == "EACCES"


def test_rights_of_two_grants_do_not_add_up(take_over, make_user, alice, bob):
    more = "[group 54100]\nallow = kernel\n[group 54101]\nallow = system-sample\n"
    rogue = take_over("own", more=more)
    for group in 54100, 54101:
        Rogue(make_user(alice.uid, groups=[group]).connect())
    own, other = alice.known().pid, bob.known().pid
    assert rogue.open(FAULTS | SAMPLED, own).outcome == "ok"
    assert rogue.open(FAULTS | SAMPLED | USER, other).outcome == "ok"
    assert rogue.open(FAULTS | SAMPLED, other).outcome == "EACCES"


def test_no_right_allows_what_is_not_on_the_list(take_over, alice):
    rogue, pid = take_over(*RIGHTS, "probes"), alice.known().pid
    flags = """sigtrap remove_on_exec aux_output ksymbol bpf_event text_poke namespaces cgroup
        mmap_data write_backward build_id""".split()
    changes = [{flag: 1} for flag in flags] + [{"flags": 1 << bit} for bit in range(38, 64)]
    changes += [{"sample_type": bit} for bit in (ADDR, RAW, 1 << 18, 1 << 19, 1 << 20, 1 << 63)]
    changes += [{"read_format": 1 << 5}, {"branch_type": 1 << 40}]
    changes += [{"reserved": 1}, {"aux_sample_size": 8}, {"use_clockid": 1, "clockid": 0}]
    for operation, where in ("PERF", pid), ("TRY_PERF", 0):
        assert rogue.open(FAULTS | SAMPLED, where, operation=operation).outcome == "ok"
        for change in changes:
            attr = FAULTS | SAMPLED | change
            assert rogue.open(attr, where, operation=operation).outcome == "EPERM", change


def test_no_right_allows_a_probe(take_over, alice):
    rogue, pid = take_over(*RIGHTS, "probes"), alice.known().pid
    assert rogue.open({"type": pmu("uprobe")}, pid).outcome == "EPERM"
    assert rogue.open({"type": 0, "config": pmu("uprobe") << 32}, pid).outcome == "EPERM"
    assert rogue.open({"type": pmu("software"), "config": 2}, pid).outcome == "ok"


def test_a_defined_probe_opens_only_with_its_right_on_ones_own_task(take_over, alice, bob, home):
    """The probe is at a function's entry, in a copy of a program that nothing else runs."""
    path = shutil.copy(program("calls"), home / "calls")
    listing = subprocess.check_output(["objdump", "-F", "--disassemble=tick", path], text=True)
    offset = int(re.search(r"<tick> \(File Offset: (\w+)\)", listing)[1], 16)
    own, other = alice.workload(path, "--wait").pid, bob.workload(path, "--wait").pid
    rogue = take_over(*RIGHTS)
    handle = rogue.ask("FIND_MAPPED", pid=own).handle
    assert rogue.ask("DEFINE_PROBE", handle=handle, span=(offset, 0)).outcome == "EACCES"
    set_rights(rogue, [*RIGHTS, "probes"])
    foreign = rogue.ask("FIND_MAPPED", pid=other).handle
    assert rogue.ask("DEFINE_PROBE", handle=foreign, span=(offset, 0)).outcome == "EACCES"
    probe = {"type": 2, "config": rogue.ask("DEFINE_PROBE", handle=handle, span=(offset, 0)).first}
    assert [rogue.open(probe, pid, 0).outcome for pid in (own, other, -1, 0)] == ["ok", "EACCES", "EACCES", "EPERM"]
    assert [rogue.open(probe, pid, 0, operation="TRY_PERF").outcome for pid in (-1, 0)] == ["EPERM"] * 2
    set_rights(rogue, RIGHTS)
    assert rogue.open(probe, own).outcome == "EACCES"


def test_a_worker_removes_only_its_own_probes(take_over, alice, bob, home):
    """EBUSY would mean that the kernel was asked to remove Bob's, which is open."""
    path = shutil.copy(program("calls"), home / "calls")
    rogue = take_over("own", "probes")
    bob.kperfctl("start", "--function=tick", "-p", bob.workload(path, "--wait").pid)
    (worker,) = rogue.daemon.pids_of(bob, "kperfd-worker")
    his = int(defined_probes(worker)[0].removeprefix("p:kperfd/p")[:16], 16)
    handle = rogue.ask("FIND_MAPPED", pid=alice.workload(path, "--wait").pid).handle
    hers = rogue.ask("DEFINE_PROBE", handle=handle, span=(0, 0)).identity
    assert [rogue.ask("REMOVE_PROBE", span=(key, 0)).outcome for key in (his, hers, hers)] == ["ENOENT", "ok", "ENOENT"]


def test_a_pmu_is_judged_by_what_sysfs_says(take_over, alice):
    """The kernel has none of these types, so ENOENT means that the opener let the event through."""
    files = {
        "intel_pt/type": 9001,
        "uncore_imc/type": 9002,
        "uncore_imc/cpumask": 0,
        "cpu_atom/type": 9003,
        "cpu_atom/cpus": 0,
        "cpu_atom/format/any": "config:21",
        "armv8_pmuv3/type": 9005,
        "armv8_pmuv3/cpus": 0,
        "armv8_pmuv3/format/rdpmc": "config1:1",
        "arm_spe_0/type": 9004,
        "arm_spe_0/format/pa_enable": "config:1",
    }
    setup = "cd /sys/bus/event_source; mount -t tmpfs none devices; cd devices"
    for path, text in files.items():
        setup += f"; mkdir -p {os.path.dirname(path)}; echo {text} >{path}"
    rogue, pid = take_over("own", setup=setup), alice.known().pid
    cases = [
        ({"type": 9002}, "system-count"),
        ({"type": 9003, **USER}, "own"),
        ({"type": 9003}, "kernel"),
        ({"type": 9003, "exclude_kernel": 1}, "kernel"),
        ({"type": 9003, "config": 1 << 21, **USER}, "system-count"),
        ({"type": 9003, "branch_type": 2 | 8, **USER, **SAMPLED}, "kernel"),
        ({"type": 9004, **USER, **SAMPLED}, "own"),
        ({"type": 9003, "config1": 2, **USER}, "own"),
        ({"type": 9005, **USER}, "own"),
        ({"type": 9005, "config1": 2, **USER}, "self-read"),
        ({"type": 9004, "config": 2, **USER, **SAMPLED}, "addresses"),
    ]
    for attr, right in cases:
        set_rights(rogue, set(RIGHTS) - {right} if right != "own" else ["kernel"])
        assert rogue.open(attr, pid).outcome == "EACCES", attr
        set_rights(rogue, {"own", right})
        assert rogue.open(attr, pid).outcome == "ENOENT", attr
    set_rights(rogue, RIGHTS)
    for attr in {"type": 9001}, {"type": 0, "config": 9002 << 32}, {"type": 9002, **SAMPLED}:
        assert rogue.open(attr, pid).outcome == "EPERM", attr


def test_access_to_registers_is_only_for_ones_own_tasks(take_over, alice, bob):
    """With no PMU of the raw type, as on Arm, the bit is taken for the term rdpmc."""
    rogue = take_over(*RIGHTS, setup="mount -t tmpfs none /sys/bus/event_source/devices")
    attr = {"type": 4, "config": 8, "config1": 2, "disabled": 1, **USER}
    assert rogue.open(attr, alice.known().pid).outcome != "EACCES"
    assert rogue.open(attr | {"config1": 0}, bob.known().pid).outcome != "EACCES"
    assert rogue.open(attr, bob.known().pid).outcome == "EACCES"
    assert rogue.open(attr, -1, 0).outcome == "EACCES"


def test_the_daemons_own_tasks_and_trials_give_nothing(take_over):
    rogue = take_over("own", "kernel")
    assert rogue.open(DUMMY, 0, 0).outcome == "ok"
    for attr in FAULTS, FAULTS | SAMPLED, DUMMY | {"mmap": 1}:
        assert rogue.open(attr, 0, 0).outcome == "EPERM"
    for pid in rogue.daemon.pids():
        assert rogue.open(FAULTS, pid).outcome == "EACCES"
    trial = rogue.open(FAULTS, -1, 0, operation="TRY_PERF")
    assert (trial.outcome, trial.files) == ("ok", [])
    assert rogue.open(BREAKPOINT, -1, 0, operation="TRY_PERF").outcome == "EACCES"


def test_a_task_that_is_gone_is_not_called_forbidden(take_over, alice):
    rogue, target = take_over("own"), alice.known()
    target.destroy()
    assert rogue.open(FAULTS, target.pid).outcome == "ESRCH"
    assert rogue.ask("PROC", pid=target.pid, number=PROC_FILES["STATUS"]).outcome == "ESRCH"


def test_a_confined_worker_stays_in_its_namespaces(take_over, alice):
    peers = []

    def spawn(*command, **options):
        peers.append(alice.spawn("unshare", "--map-current-user", *command, **options))
        return peers[0]

    rogue = take_over(*RIGHTS, connect=lambda: Varlink(alice.home / "kperfd.sock", spawn))
    inside = peers[0].pid
    assert rogue.open(FAULTS, inside).outcome == "ok"
    assert rogue.open(FAULTS, alice.known().pid).outcome == "EACCES"
    assert rogue.open(FAULTS, -1, 0).outcome == "EACCES"
    assert rogue.open(tracepoint(rogue, "syscalls/sys_enter_getppid"), inside).outcome == "ok"
    assert rogue.open(tracepoint(rogue, "sched/sched_switch"), inside).outcome == "EACCES"
    assert rogue.read(rogue.ask("FIND_PATH", program("known")).handle) == ELF
    assert rogue.ask("FIND_PATH", "/etc/passwd").outcome == "EACCES"


def test_proc_tracefs_and_kallsyms_need_their_rights(take_over, alice, bob):
    rogue, own, other = take_over("own"), alice.known().pid, bob.known().pid

    def proc(file, pid):
        return rogue.ask("PROC", pid=pid, number=PROC_FILES[file]).outcome

    for file in "STATUS", "STAT", "MAPS", "TASKS", "PID_NAMESPACE", "USER_NAMESPACE":
        assert (proc(file, own), proc(file, other)) == ("ok", "EACCES")
    for operation in "TRACEFS", "KALLSYMS", "FILTER":
        assert rogue.ask(operation, ".").outcome == "EACCES"
        if operation != "FILTER":
            trial = rogue.ask(f"TRY_{operation}")
            assert (trial.outcome, trial.files) == ("ok", [])
    set_rights(rogue, ["system-count"])
    assert (proc("STAT", other), proc("MAPS", other)) == ("ok", "EACCES")
    set_rights(rogue, RIGHTS)
    assert {proc(file, own) for file in ("ROOT", "EXE", "ALL")} == {"EPERM"}
    assert proc("MAPS", other) == rogue.ask("KALLSYMS").outcome == "ok"
    assert rogue.ask("TRACEFS", "sched/sched_switch/format").outcome == "ok"
    assert rogue.ask("TRACEFS", "sched/sched_switch/filter").outcome == "ENOTDIR"
    assert rogue.ask("TRACEFS", "../instances").outcome == "EXDEV"
    (event,) = rogue.open(tracepoint(rogue, "syscalls/sys_enter_getppid"), own).files
    assert rogue.ask("FILTER", "common_pid == 1", fd=event.fileno()).outcome == "ok"
    assert rogue.ask("FILTER", "common_pid == 1", fd=rogue.requests).outcome == "EPERM"


@pytest.mark.parametrize("mode", ["noaccess", "invisible"])
def test_hidepid_hides_only_the_tasks_of_others(start_daemon, alice, bob, mode):
    start_daemon(setup=f"mount -t proc -o hidepid={mode} proc /proc")
    target = alice.workload(program("spin-red"), "--wait", 30)
    session = start(alice, target)
    target.work()
    assert stop(alice, session).top() == "spin_red"
    assert alice.connect().refused("Open", pids=[bob.known().pid]).name == "PermissionDenied"


def test_a_mapped_file_is_given_only_of_a_task_that_may_be_sampled(take_over, alice, bob, home):
    rogue, secret = take_over("own", "system-count"), home / "secret"
    secret.write_text("data")
    script = (
        f"import mmap; file = open('{secret}'); held = mmap.mmap(file.fileno(), 0, prot=1);"
        "print('ready', flush=True); input()"
    )
    own, other = (user.workload("/usr/bin/python3", "-c", script) for user in (alice, bob))
    secret.chmod(0o600)

    def find(task, span=(0, 0)):
        return rogue.ask("FIND_MAPPED", pid=task.pid, span=span)

    assert rogue.read(find(own, mapping(own, secret)).handle) == b"data"
    assert find(own, (0x1000, 0x2000)).outcome == "ENOENT"
    for operation in "FIND_MAPPED", "FIND_ROOT", "FIND_TMP":
        assert rogue.ask(operation, pid=other.pid).outcome == "EACCES"
    set_rights(rogue, ["own", "system-sample"])
    handle = find(other).handle
    assert rogue.read(handle) == ELF
    assert find(other, mapping(other, secret)).outcome == "EACCES"
    set_rights(rogue, ["own"])
    assert rogue.read(handle) == "EACCES"


def test_a_path_gives_only_what_the_user_could_read(take_over, make_user, alice, bob, home):
    member = make_user(alice.uid, groups=[54100])
    rogue = take_over(*RIGHTS, connect=member.connect)
    (home / "closed").mkdir(0o700)
    files = {
        "public": (0o644, 0, 0),
        "private": (0o600, bob.uid, 0),
        "own": (0o600, alice.uid, 0),
        "of-group": (0o640, 0, 54100),
        "of-other-group": (0o640, 0, 54101),
        "not-for-group": (0o604, 0, 54100),
        "closed/public": (0o644, 0, 0),
        "denied-by-acl": (0o644, 0, 0),
    }
    for name, (mode, uid, gid) in files.items():
        (home / name).write_text("data")
        (home / name).chmod(mode)
        os.chown(home / name, uid, gid)
    entries = [(1, 6, -1), (2, 0, alice.uid), (4, 4, -1), (16, 4, -1), (32, 4, -1)]
    acl = struct.pack("I", 2) + b"".join(struct.pack("HHi", *entry) for entry in entries)
    with contextlib.suppress(OSError):
        os.setxattr(home / "denied-by-acl", "system.posix_acl_access", acl)
    links = {"in": "closed/public", "up": f"../{home.name}/./public", "abs": home / "own", "loop": "loop"}
    for name, target in links.items():
        (home / name).symlink_to(target)
    outcomes = set()
    for name in [*files, *links, "closed/../public", "closed/absent", "absent"]:
        readable = member.run("cat", name, check=False).returncode == 0
        reply = rogue.ask("FIND_PATH", home / name)
        assert (rogue.read(reply.handle) == b"data", bool(reply.files)) == (readable, readable), name
        outcomes.add(reply.outcome)
    assert outcomes == {"ok", "EACCES", "ENOENT", "ELOOP"}
    assert rogue.ask("FIND_PATH", home / "closed/absent").outcome == "EACCES"
    for path in home, "/dev/null", "/proc/kallsyms", "/proc/1/status", "/proc/self/root/etc/passwd":
        assert rogue.ask("FIND_PATH", path).outcome == "EACCES", path


def test_another_users_root_gives_only_elf_files_and_its_own_jit_map(take_over, bob, home):
    rogue = take_over("own", "system-sample")
    shutil.copy(program("as-user"), home)
    shutil.copy(program("known"), home)
    script = f"mount --bind {home} /tmp; cd /tmp; exec ./as-user {bob.uid} {bob.gid} - ./known --wait"
    other = Workload(["unshare", "--mount", "sh", "-ec", script])
    for name in "notes", f"perf-{other.pid}.map", "perf-1.map":
        bob.run("sh", "-c", f"echo data >{name}")
    (home / f"perf-{other.pid}.map").chmod(0o600)
    root, tmp = (rogue.ask(f"FIND_{what}", pid=other.pid).handle for what in ("ROOT", "TMP"))
    assert rogue.read(rogue.ask("FIND_PATH", "/../tmp/known", handle=root).handle) == ELF
    assert rogue.ask("FIND_PATH", "/tmp/notes", handle=root).outcome == "EACCES"
    assert rogue.read(rogue.ask("FIND_JIT_MAP", handle=tmp, number=other.pid).handle) == b"data"
    assert rogue.ask("FIND_JIT_MAP", handle=tmp, number=1).outcome == "EACCES"
    assert rogue.ask("FIND_PATH", "notes", handle=tmp).outcome == rogue.read(root) == "EBADF"


def test_a_tasks_memory_goes_to_no_socket_but_the_symbolizers(take_over, alice, bob):
    rogue, own = take_over("own"), alice.known().pid
    ours, theirs = socket.socketpair()
    with ours, theirs:
        for _ in "before there is a symbolizer", "and after":
            assert rogue.ask("DELIVER_MEMORY", pid=own, fd=theirs.fileno()).outcome == "ENOTCONN"
            assert rogue.call("SPAWN_SYMBOLIZER", amount=1 << 28).outcome == "ok"
        assert rogue.ask("DELIVER_MEMORY", pid=own).outcome == "ENOTCONN"
        assert rogue.ask("DELIVER_MEMORY", pid=bob.known().pid, fd=theirs.fileno()).outcome == "EACCES"
        with pytest.raises(BlockingIOError):
            ours.recv(1, socket.MSG_DONTWAIT)


def test_handles_cannot_be_forged_and_are_bounded(take_over, home):
    rogue = take_over("own", more="fds = 100\n")
    (home / "secret").touch(0o600)
    handles = [rogue.ask("FIND_PATH", "/etc/passwd").handle for _ in range(100)]
    assert rogue.ask("FIND_PATH", "/etc/passwd").outcome == "EMFILE"
    assert rogue.read(handles[0]) == b"root"
    assert {rogue.read(forged) for forged in [*range(20), handles[0] ^ 2]} == {"EBADF"}
    rogue.release(handles[0])
    wait_until(lambda: rogue.read(handles[0]) == "EBADF")
    assert rogue.ask("FIND_PATH", "/etc/passwd").outcome == "ok"
    forged = os.open(home / "secret", os.O_PATH)
    assert rogue.ask("DELIVER", fd=forged).outcome == "EBADF"
    assert rogue.ask("FIND_PATH", "secret", fd=forged).outcome == "ENOENT"
    os.close(forged)


def test_malformed_requests_leave_the_opener_serving(take_over, alice, bob):
    rogue, own = take_over("own"), alice.known().pid
    event = rogue.event(FAULTS, own)
    for packet in b"\xff", b"\xff" * 60000, struct.pack("I", 0):
        assert rogue.exchange(packet).outcome == "EINVAL"
    for body, count in [
        (event, 0),
        (event, 65),
        (event, 2),
        (event + rogue.event(FAULTS, bob.known().pid), 2),
        (rogue.event(FAULTS, own, leader=1), 1),
        (rogue.event(FAULTS, own, leader=-1), 1),
        (rogue.event(FAULTS, -2), 1),
    ]:
        assert rogue.ask("PERF", body, count=count).outcome == "EINVAL"
    assert rogue.open(FAULTS, own, 0, cgroup=rogue.requests).outcome == "EINVAL"
    assert rogue.ask("FIND_PATH", "x" * 5000).outcome == "ENAMETOOLONG"
    assert [rogue.new_channel() for _ in range(300)][-1].recv(1) == b""
    assert len(os.listdir(f"/proc/{rogue.daemon.opener_pid}/task")) < 260
    assert len(rogue.ask("PERF", event + rogue.event(FAULTS, own, leader=1), count=2).files) == 2


def test_another_users_stored_session_is_out_of_reach(take_over, home, bob):
    store = FdStore(home)
    rogue = take_over("own", **store.daemon_options())
    session = bob.kperfctl("start", "-e", "page-faults", "-p", bob.known().pid).stdout.strip()
    wait_until(store.entries)
    stored = store.entries()
    own, other = rogue.call("OPEN_SESSION").id, int(session, 16)
    rogue.tell("STORE_DROP", id=other, kind=1)
    for request in "STORE_BEGIN", "STORE_COMMIT", "FORWARD", "CLOSE_SESSION":
        reply = rogue.call(request, id=other)
        assert (reply.outcome, reply.fds, reply.uid) == ("ENOENT", 0, 0), request
    assert rogue.call("NEXT_STORED").outcome == rogue.call("NEXT_FOREIGN").outcome == "ENOENT"
    assert rogue.call("STORE_BEGIN", id=own).fds == 2
    assert rogue.call("CLOSE_SESSION", id=own).outcome == "ok"
    assert store.entries() == stored
    assert "page-faults" in bob.kperfctl("read", session).stdout


def test_a_grant_that_is_not_the_workers_is_refused(take_over, make_user, bob):
    rogue = take_over("own")
    for group in range(3):
        make_user(bob.uid, groups=[54100 + group]).connect().call("ListSessions")
    rogue.tell("CONNECTION_CLOSED", grant=rogue.grant + 1)
    for request in "GET_GRANT", "RESERVE", "OPEN_SESSION", "FORWARD":
        for grant in 0, rogue.grant + 1:
            assert rogue.call(request, grant=grant, kind=QUOTAS["FDS"]).outcome == "EACCES"
    for request in "GET_GRANT", "RESERVE", "OPEN_SESSION":
        assert rogue.call(request, kind=QUOTAS["FDS"]).outcome == "ok"


def test_a_grant_ends_with_its_last_connection_and_session(take_over, alice):
    rogue, pid = take_over("own"), alice.known().pid
    assert rogue.open(FAULTS, pid).outcome == "ok"
    rogue.tell("CONNECTION_CLOSED")
    assert rogue.call("GET_GRANT").outcome == rogue.open(FAULTS, pid).outcome == "EACCES"


def test_inflated_reservations_take_nothing_from_others(take_over, bob):
    rogue = take_over("own", more="fds = 100\n")
    assert rogue.call("RESERVE", kind=QUOTAS["FDS"], amount=100).outcome == "ok"
    for amount in 101, 2**63, 2**64 - 1:
        assert rogue.call("RESERVE", kind=QUOTAS["FDS"], amount=amount).outcome == "EDQUOT"
    for kind in "FDS", "RING_BYTES", "STORED_BYTES", "QUEUED_BYTES", "SAMPLE_RATE", "THREADS":
        rogue.tell("SET_RESERVED", kind=QUOTAS[kind], amount=2**64 - 1)
    rogue.call("GET_QUOTAS")
    target = bob.workload(program("spin-red"), "--wait", 30)
    session = start(bob, target)
    target.work()
    assert stop(bob, session).top() == "spin_red"


def test_log_lines_carry_the_workers_own_uid(take_over, alice):
    rogue = take_over("own")
    forged = b"x\nkperfd: open: uid 0, pid 1, forged\0"
    rogue.tell("LOG", forged)
    rogue.tell("AUDIT", forged * 3)
    rogue.call("GET_QUOTAS")
    lines = [line for line in rogue.daemon.log.splitlines() if "forged" in line]
    assert len(lines) == 2
    assert all(re.match(rf"kperfd: (For|open:) uid {alice.uid}\b", line) for line in lines)


def test_a_new_worker_does_not_reset_the_users_log_limit(take_over, alice):
    rogue = take_over("own")
    daemon = rogue.daemon
    for _ in range(3):
        for _ in range(30):
            rogue.tell("LOG", b"again\0")
            rogue.call("GET_QUOTAS")
        os.write(rogue.requests, b"\xff")
        assert rogue.channel.recv(1) == b""
        rogue = Rogue(alice.connect())
    assert 30 < daemon.log.count("again") <= 50


def test_a_worker_cannot_pile_up_connections_in_the_broker(take_over, alice, home):
    """It reads none of them, but says that each has closed."""
    rogue = take_over("own", connect=lambda: connect_as(alice, home))
    os.kill(rogue.daemon.worker_pid, signal.SIGSTOP)
    # A call fails in one of these ways when the broker hangs up.
    with pytest.raises((ConnectionError, struct.error)):
        for _ in range(3000):
            connect_as(alice, home).socket.close()
            for _ in range(2):
                rogue.call("GET_QUOTAS")
            rogue.tell("CONNECTION_CLOSED")
    rogue.daemon.wait_for_log("makes no sense")
    wait_until(lambda: len(rogue.daemon.fds(rogue.daemon.broker_pid)) < 50)


def test_a_worker_can_neither_lock_its_requests_nor_send_fds_with_them(take_over):
    """splice keeps a pipe locked while it waits for its source, and a reader waits for that lock."""
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.setsockopt(socket.SOL_SOCKET, SO_PASSRIGHTS, 0)
        except OSError:
            pytest.skip("needs SO_PASSRIGHTS, of Linux 6.16")
    rogue = take_over("own")
    assert stat.S_ISSOCK(os.fstat(rogue.requests).st_mode)
    with socket.socket(fileno=os.dup(rogue.requests)) as requests, pytest.raises(PermissionError):
        socket.send_fds(requests, [b"x"], [rogue.channel.fileno()])
    assert rogue.call("GET_QUOTAS").outcome == "ok"


def test_a_session_dropped_at_its_restore_lets_the_worker_go_idle(take_over, alice):
    rogue = take_over("own", more="keep-idle = 1ms\n")
    session = rogue.call("OPEN_SESSION").id
    assert rogue.call("STORE_BEGIN", id=session).outcome == rogue.call("STORE_COMMIT", id=session).outcome == "ok"
    daemon = rogue.daemon
    os.kill(daemon.worker_pid, signal.SIGKILL)
    daemon.wait_for_log("killed by signal")
    # The session's grant is the only one, so this connection shares it.
    rogue = Rogue(alice.connect())
    assert rogue.call("NEXT_STORED").id == session
    rogue.tell("CONNECTION_CLOSED")
    rogue.tell("NEXT_STORED", kind=errno.ENODATA)
    wait_until(lambda: daemon.pids() == [daemon.broker_pid])


def test_a_stored_entry_never_has_the_name_of_a_discarded_one(take_over, home):
    """The name of an abandoned entry can be removed from the store at any later time."""
    store = FdStore(home)
    rogue = take_over("own", **store.daemon_options())
    session = rogue.call("OPEN_SESSION").id
    for request in "STORE_BEGIN", "STORE_BEGIN", "STORE_COMMIT":
        assert rogue.call(request, id=session).outcome == "ok"
    assert [name for name, _ in store.entries()] == [f"session-{session}-2"]


def test_no_worker_starts_once_the_daemon_is_stopping(take_over, alice):
    rogue = take_over("own")
    daemon, slow = rogue.daemon, rogue.daemon.worker_pid

    def spawn(*command, **options):
        return alice.spawn("unshare", "--map-current-user", *command, **options)

    other = Rogue(Varlink(alice.home / "kperfd.sock", spawn))
    session = other.call("OPEN_SESSION").id
    assert other.call("STORE_BEGIN", id=session).outcome == other.call("STORE_COMMIT", id=session).outcome == "ok"
    os.kill(slow, signal.SIGSTOP)
    daemon.process.send_signal(signal.SIGTERM)
    wait_until(lambda: daemon.pids("kperfd-worker") == [slow])
    # It is EPIPE until the broker has reaped the other worker.
    wait_until(lambda: rogue.call("FORWARD", id=session).outcome == "ESHUTDOWN")
    assert daemon.pids("kperfd-worker") == [slow]
    os.kill(slow, signal.SIGCONT)


@pytest.mark.parametrize("fault", ["short", "unknown", "sessions", "audit"])
def test_a_malformed_packet_ends_only_that_worker(take_over, alice, bob, fault):
    rogue, bystander = take_over("own"), bob.connect()
    bystander.call("ListSessions")
    if fault == "sessions":
        rogue.tell("SET_RESERVED", kind=QUOTAS["SESSIONS"])
    elif fault == "audit":
        rogue.tell("AUDIT", kind=99)
    else:
        os.write(rogue.requests, b"\xff" * (3 if fault == "short" else 64))
    rogue.daemon.wait_for_log(f"uid {alice.uid}: The worker sent a request that makes no sense")
    assert rogue.channel.recv(1) == b""
    assert bystander.call("ListSessions")["sessions"] == []


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_call_outlives_its_opener(daemon, alice, bob, home, number):
    target = alice.workload(install("spin-red", home / "spinner"), "--wait", 30)
    session = start(alice, target)
    opener = daemon.opener_pid
    os.kill(opener, number)
    waiting = alice.spawn(program("kperfctl"), "stat", "-e", "page-faults", "--", "true")
    bob.kperfctl("stat", "-e", "page-faults", "--", "true")
    if number == signal.SIGSTOP:
        assert waiting.poll() is None
    waiting.finish()
    assert opener not in daemon.pids() and "is being replaced" in daemon.log
    # The program's handle is the old opener's.
    target.work()
    assert stop(alice, session).top() == "spin_red"


def test_a_call_that_no_opener_answers_says_so(home, alice, bob):
    daemon = start_with_rogue(home, bob, allowing("own"))
    alice.connect().call("ListSessions")
    (home / "rogue/kperfd-opener").chmod(0o644)
    os.kill(daemon.opener_pid, signal.SIGKILL)
    for _ in range(2):
        result = alice.kperfctl("stat", "-e", "page-faults", "--", "true", check=False)
        assert result.returncode != 0
        assert "opener did not answer" in result.stderr and "daemon's log" in result.stderr
    (home / "rogue/kperfd-opener").chmod(0o755)
    wait_until(lambda: alice.kperfctl("stat", "--", "true", check=False).returncode == 0)
