"""Cgroups, units and containers."""

import json
import os
import re

import pytest
from harness import processes, program, wait_until
from harness.cgroups import Cgroups
from harness.counting import Puppet, Session

ALL_BUT_ADDRESSES = "[default]\nallow = own, kernel, system-count, system-sample, tracepoints\n"


def test_cgroups_are_counted_apart_by_path_glob_and_unit(start_daemon, alice, bob):
    start_daemon(ALL_BUT_ADDRESSES)
    cgroups = Cgroups()
    targets = [cgroups.hold(f"t{os.getpid()}-{n}.service", bob.known("getppid", n)) for n in (30, 500)]
    outsider = bob.known("getppid", 7000)
    client = alice.connect()
    request = {"events": ["syscalls:sys_enter_getppid"]}
    both = Session(client, cgroups=[f"/{cgroups.slice}/*"], per="cgroup", **request)
    parent = Session(client, cgroups=[str(cgroups.root / cgroups.slice)], **request)
    unit = Session(client, units=[f"t{os.getpid()}-500"], **request)
    for target in [*targets, outsider]:
        target.work()
    assert both.by("cgroup", "cgroup") == {f"{cgroups.slice}/t{os.getpid()}-{n}.service": n for n in (30, 500)}
    assert (both.exact(), parent.exact(), unit.exact()) == (530, 530, 500)


@pytest.mark.parametrize("key, name", [("cgroups", "absent"), ("cgroups", "../../../etc"), ("cgroups", ""), ("units", "absent"), ("units", "../x")])
def test_an_unknown_cgroup_is_named_as_such(daemon, root, key, name):
    assert root.connect().refused("Open", **{key: [name]}).name == "NoSuchCgroup"


def in_container(user, *namespaces):
    """A shell in new namespaces, as `user`, that runs a line at a time."""
    shell = processes.Process(
        ["unshare", *namespaces, "--fork", "--kill-child", *user.command("sh")], cwd=user.home, env=user.environment
    )

    def run(line):
        shell.send_line(f"{line} 2>&1 | tr '\\n' ' '; echo".replace("kperfctl", program("kperfctl"), 1))
        return shell.read_line()

    return shell, run


@pytest.mark.parametrize("uid", [54001, 0])
def test_a_container_uses_its_own_pids_and_reaches_nothing_outside(start_daemon, make_user, uid):
    start_daemon(ALL_BUT_ADDRESSES)
    user = make_user(uid)
    outside = Puppet(user)
    theirs = Session(user.connect(), pids=[outside.pid], name="outer")
    shell, run = in_container(user, "--pid", "--mount-proc")

    run("kperfctl start -e page-faults -p 1 --per process --name inner")
    pids = [int(pid) for pid in re.findall(r'"pid": *(\d+)', run("kperfctl read inner --format json"))]
    assert 1 in pids and max(pids) < 100
    assert f"no process {outside.pid}" in run(f"kperfctl start -p {outside.pid}")
    assert "outside" in run("kperfctl start -a")
    assert "outside" in run("kperfctl start -G /")
    assert "outside" in run("kperfctl start -e sched:sched_switch -p 1")
    assert "no session" in run(f"kperfctl read {theirs.id}")
    assert theirs.id not in run("kperfctl sessions")
    assert len(theirs.client.call("ListSessions")["sessions"]) == 2


def test_a_sandbox_that_shares_pids_reaches_only_its_own_user_namespace(start_daemon, alice):
    start_daemon(ALL_BUT_ADDRESSES)
    sandbox = ["unshare", "--user", "--map-current-user"]
    if alice.run(*sandbox, "true", check=False).returncode:
        pytest.skip("needs unprivileged user namespaces")
    outside = Puppet(alice)
    refused = alice.run(*sandbox, program("kperfctl"), "start", "-p", outside.pid, check=False)
    assert refused.returncode and "outside your user namespace" in refused.stderr
    assert "task-clock" in alice.run(*sandbox, program("kperfctl"), "stat", "--", "true").stderr


def test_a_user_may_look_into_a_rootless_container_of_their_own(daemon, alice, bob):
    container = ["unshare", "--user", "--map-root-user"]
    if alice.run(*container, "true", check=False).returncode:
        pytest.skip("needs unprivileged user namespaces")
    target = Puppet(alice, *container)
    session = Session(alice.connect(), events=[target.event], pids=[target.pid])
    target.do("write", 12)
    assert session.exact() == 12
    assert bob.connect().refused("Open", pids=[target.pid]).name == "PermissionDenied"


@pytest.mark.parametrize("whole_system", [False, True])
def test_a_process_whose_main_thread_has_exited_is_counted_and_named(start_daemon, alice, whole_system):
    start_daemon(ALL_BUT_ADDRESSES)
    target = Puppet(alice)
    target.do("behead")
    where = {"allCpus": True} if whole_system else {"pids": [target.pid]}
    client = alice.connect()
    counting = Session(client, events=[target.event], **where)
    sampling = Session(client, kind="sampling", events=[target.event], **where)
    target.do("write", 25)
    assert counting.exact() == 25
    folded = alice.kperfctl("read", sampling.id, "--format", "folded").stdout
    assert re.fullmatch(r"puppet;(write_watched|obey|serve)\S* 25\n", folded)


@pytest.mark.parametrize("verb", ["stat", "record"])
def test_a_run_ends_with_its_last_cgroup_and_tells_of_any_that_was_replaced(start_daemon, alice, bob, verb):
    start_daemon(ALL_BUT_ADDRESSES)
    cgroups = Cgroups()
    units = {name: cgroups.hold(name, bob.known("getppid", 300)) for name in ("a.service", "b.service")}
    flags = ["-e", "syscalls:sys_enter_getppid", "-G", f"{cgroups.slice}/*", "--format", "json"]
    run = alice.spawn(program("kperfctl"), verb, *flags)
    wait_until(lambda: "running" in alice.kperfctl("sessions").stdout)
    for name, unit in units.items():
        unit.work()
        unit.finish("\n")
        cgroups.replace(name)
    report = json.loads(run.finish().stdout)
    assert (report["counts"][0]["value"] if verb == "stat" else report["summary"]["samples"]) == 600
    assert "cgroupRemoved" in [warning["code"] for warning in report["warnings"]]
