"""What /proc says of the privileges of every thread of the daemon, while it is busy."""

import contextlib
import os
import re
from pathlib import Path

import pytest
from harness import ROOT, SANITIZED, program, wait_until

CAPABILITIES = {
    "dac_read_search": 2,
    "ipc_lock": 14,
    "sys_ptrace": 19,
    "sys_admin": 21,
    "syslog": 34,
    "perfmon": 38,
    "checkpoint_restore": 40,
}
CAP_DAC_OVERRIDE = 1
AS_LIST = ",".join(f"+{name}" for name in CAPABILITIES)
STARTS = {
    "as root": [],
    "with ambient capabilities": [
        *["setpriv", "--reuid=54100", "--regid=54100", "--clear-groups"],
        *[f"--inh-caps={AS_LIST}", f"--ambient-caps={AS_LIST}"],
    ],
}


def threads(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/status"):
        with contextlib.suppress(OSError):
            lines = (line.partition(":") for line in path.read_text().splitlines())
            found.append({key: value.strip() for key, _, value in lines})
    assert found
    return found


def make_busy(daemon, alice):
    workload = alice.known("spin", 50)
    client = alice.connect()
    opened = client.call("Open", kind="sampling", pids=[workload.pid], callGraph="fp", start=True)
    workload.work()
    assert "heavy" in str(client.call("ReadSamples", session=opened["session"]["id"]))
    return daemon


@pytest.fixture(params=STARTS)
def busy_daemon(request, start_daemon, alice):
    return make_busy(start_daemon(wrapper=STARTS[request.param]), alice)


def mask(*names):
    return sum(1 << CAPABILITIES[name] for name in names)


@pytest.mark.parametrize("start", STARTS)
def test_every_thread_has_exactly_its_roles_privileges(start_daemon, alice, start):
    daemon = make_busy(start_daemon(wrapper=STARTS[start]), alice)
    (symbolizer,) = daemon.symbolizer_pids
    inherited = int(threads(os.getpid())[0]["Seccomp_filters"])
    everything = mask(*CAPABILITIES)
    # Having made the socket itself, the broker keeps CAP_DAC_OVERRIDE to remove it with.
    broker = everything | (1 << CAP_DAC_OVERRIDE if start == "as root" else 0)
    # What each holds, what it can pass on, and its seccomp filters.
    roles = [
        (daemon.broker_pid, broker, everything, 1),
        (daemon.opener_pid, everything & ~mask("ipc_lock"), 0, 2),
        (daemon.worker_pid, mask("ipc_lock"), 0, 2),
        (symbolizer, 0, 0, 2),
    ]
    for pid, held, inheritable, filters in roles:
        for thread in threads(pid):
            sets = {key: int(thread[f"Cap{key}"], 16) for key in ("Prm", "Eff", "Inh", "Amb")}
            ambient = inheritable if start != "as root" else 0
            assert sets == {"Prm": held, "Eff": held, "Inh": inheritable, "Amb": ambient}, thread
            assert "0" not in " ".join(thread[key] for key in ("Uid", "Gid", "Groups")).split()
            assert thread["NoNewPrivs"] == "1", thread
            assert int(thread["Seccomp_filters"]) == inherited + filters, thread


def test_a_symbolizer_holds_nothing_of_the_daemons(busy_daemon):
    (symbolizer,) = busy_daemon.symbolizer_pids
    fds = busy_daemon.fds(symbolizer)
    assert sum(fd.startswith("socket:") for fd in fds) == 1, fds
    assert not [fd for fd in fds if "perf_event" in fd or fd.startswith(("/proc", "/sys"))]
    assert not [line for line in busy_daemon.mappings(symbolizer) if "perf_event" in line]


def test_a_worker_holds_no_socket_of_another_user_or_of_the_host(daemon, alice, bob):
    clients = {user: user.connect() for user in (alice, bob)}
    # An open also waits for the opener to have started.
    for user, client in clients.items():
        client.call("Open", events=["cs"], pids=[user.known().pid])
    sockets = [
        {fd for fd in daemon.fds(pid) if fd.startswith(("socket:", "pipe:"))}
        for pid in [*daemon.pids("kperfd-worker"), *daemon.pids("kperfd-opener")]
    ]
    sockets.append({fd for fd in daemon.fds(daemon.broker_pid) if fd.startswith("socket:")})
    assert len(sockets) == 5 and sum(map(len, sockets)) == len(set().union(*sockets))
    if not SANITIZED:
        for pid in set(daemon.pids()) - {daemon.broker_pid}:
            assert {os.readlink(f"/proc/{pid}/fd/{fd}") for fd in range(3)} == {"/dev/null"}


STEPS = ["close_range", "capset", "seccomp", "dup3", "prctl"]


@pytest.mark.parametrize("call", STEPS)
def test_a_failed_step_of_confinement_serves_nobody(daemon, alice, root, call):
    inject = ["-e", f"trace={call}", "-e", f"inject={call}:error=EPERM", "-o", "/dev/null"]
    tracer = root.spawn("strace", "-f", *inject, "-p", daemon.broker_pid)
    status = Path(f"/proc/{daemon.broker_pid}/status")
    wait_until(lambda: "TracerPid:\t0\n" not in status.read_text())
    assert alice.kperfctl("stat", "--", "true", check=False).returncode != 0
    daemon.wait_for_log("could not give up its privileges")
    tracer.terminate()
    tracer.wait()
    wait_until(lambda: daemon.pids() == [daemon.broker_pid])
    alice.kperfctl("stat", "--", "true")


def test_no_child_is_open_to_a_worker_between_its_exec_and_its_confinement(daemon, alice, root):
    hold = ["-e", "trace=execveat", "-e", "inject=execveat:delay_exit=1s"]
    tracer = root.spawn("strace", "-f", *hold, "-o", "/dev/null", "-p", daemon.broker_pid)
    status = Path(f"/proc/{daemon.broker_pid}/status")
    wait_until(lambda: "TracerPid:\t0\n" not in status.read_text())
    client = alice.connect()

    def just_execd():
        return [pid for pid in daemon.pids() if "kperfd-worker" in os.readlink(f"/proc/{pid}/exe")]

    (pid,) = wait_until(just_execd)
    ids = threads(pid)[0]
    uid, gid = ids["Uid"].split()[0], ids["Gid"].split()[0]
    assert os.stat(f"/proc/{pid}/maps").st_uid == int(uid), "it is dumpable just now"
    like_a_worker = ["setpriv", "--reuid", uid, "--regid", gid, "--clear-groups"]
    like_a_worker += ["--inh-caps=+ipc_lock", "--ambient-caps=+ipc_lock"]
    result = root.run(*like_a_worker, "cat", f"/proc/{pid}/maps", check=False)
    assert "Permission denied" in result.stderr
    tracer.terminate()
    tracer.wait()
    client.call("ListSessions")


def test_the_daemons_own_uid_cannot_look_into_its_processes(busy_daemon, make_user):
    twin = make_user(int(threads(busy_daemon.worker_pid)[0]["Uid"].split()[0]))
    for pid in busy_daemon.pids():
        result = twin.run("cat", f"/proc/{pid}/maps", check=False)
        assert "Permission denied" in result.stderr, pid


def test_check_config_accepts_the_shipped_policy_and_names_a_bad_line(root, home):
    policy = home / "policy"
    policy.write_text((ROOT / "systemd/kperfd.conf").read_text())
    policy.chmod(0o644)
    root.run(program("kperfd"), "--check-config", "--config", policy)
    policy.write_text("[default]\nallow = onw\n")
    result = root.run(program("kperfd"), "--check-config", "--config", policy, check=False)
    assert result.returncode != 0
    assert f"{policy}:2: 'onw' is not a right" in result.stderr


def test_the_shipped_policy_shows_the_real_defaults(start_daemon, make_user):
    shipped = (ROOT / "systemd/kperfd.conf").read_text()
    spelt_out = re.sub(r"^#(?=[a-z-]+ = )", "", shipped, flags=re.M)
    assert spelt_out != shipped
    hosts = [
        make_user(54001).connect(start_daemon(policy, name=name).socket).call("DescribeHost")
        for name, policy in [("shipped", shipped), ("spelt", spelt_out)]
    ]
    assert hosts[0]["rights"] == ["own"]
    assert [quota["limit"] for quota in hosts[0]["quotas"]] == [
        quota["limit"] for quota in hosts[1]["quotas"]
    ]


def test_symbolizers_share_the_hosts_total(start_daemon, alice, bob):
    daemon = start_daemon(
        "[default]\nallow = own\nsymbolizer-memory = 200M\n[total]\nsymbolizer-memory = 200M\n"
    )
    first, second = (
        user.kperfctl("record", "--", program("known"), "spin", 50).stderr for user in (alice, bob)
    )
    assert "heavy" in first
    assert "heavy" not in second
    assert "symbolizer-memory" in second
    assert len(daemon.symbolizer_pids) == 1
