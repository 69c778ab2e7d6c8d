"""Nobody gets more than the policy gives, even when the target changes under them."""

import itertools
import json
import re
import shutil
import signal

import pytest
from harness import VarlinkError, processes, program
from harness.counting import Puppet, Session

RIGHTS = ["own", "kernel", "system-count", "system-sample", "tracepoints", "self-read", "addresses"]
KERNEL_ADDRESS = re.compile(r"(?i)ffff[0-9a-f]{12}|\b184467\d{14}\b")

# What each needs, as alternatives, when counting and when sampling.
TARGETS = {
    "own process": (["own", "system-count"], ["own", "system-sample"]),
    "own thread": (["own", "system-count"], ["own", "system-sample"]),
    "own process on a CPU": (["own", "system-count"], ["own", "system-sample"]),
    "other's process": (["system-count"], ["system-sample"]),
    "other's thread": (["system-count"], ["system-sample"]),
    "root's process": (["system-count"], ["system-sample"]),
    "own undumpable process": (["system-count"], ["system-sample"]),
    "one CPU": (["system-count"], ["system-sample"]),
    "all CPUs": (["system-count"], ["system-sample"]),
    "cgroup": (["system-count"], ["system-sample"]),
}
# What each needs besides, all of it, when counting and when sampling.
DATA = {
    "software": ({"events": ["page-faults"]}, [], []),
    "user mode": ({"events": ["page-faults:u"]}, [], []),
    "kernel mode": ({"events": ["page-faults:k"]}, ["kernel"], ["kernel"]),
    "both modes": ({"events": ["page-faults:uk"]}, [], ["kernel"]),
    "user breakpoint": ({"events": ["mem:0x10000/8:w"]}, [], []),
    "kernel breakpoint": ({"events": ["mem:0xffffffff80000000/8:w"]}, *[["kernel", "addresses"]] * 2),
    "tracepoint": ({"events": ["syscalls:sys_enter_getppid"]}, ["tracepoints"], ["tracepoints"]),
    "plain filter": ({"events": ["kmem:kfree"], "filter": "common_pid == 1"}, *[["tracepoints"]] * 2),
    "address filter": ({"events": ["kmem:kfree"], "filter": "ptr == 1"}, *[["tracepoints", "addresses"]] * 2),
    "waker": ({"events": ["sched:sched_process_wait,sched:sched_wakeup_new"]}, ["tracepoints"], ["tracepoints", "system-sample"]),
}  # fmt: skip


def policy(*rights):
    return f"[default]\nallow = {', '.join(rights)}\n"


@pytest.mark.parametrize("sampling", [False, True], ids=["counting", "sampling"])
def test_every_right_against_every_target_and_kind_of_data(start_daemon, alice, bob, root, sampling):
    daemon = start_daemon()
    own, hidden, others, roots = Puppet(alice), Puppet(alice), Puppet(bob), Puppet(root)
    hidden.do("undumpable")
    requests = dict(zip(TARGETS, [
        {"pids": [own.pid]}, {"tids": [own.pid]}, {"pids": [own.pid], "cpus": "0"},
        {"pids": [others.pid]}, {"tids": [others.pid]}, {"pids": [roots.pid]}, {"pids": [hidden.pid]},
        {"cpus": "0"}, {"allCpus": True}, {"cgroups": ["/"]},
    ]))  # fmt: skip
    kind = {"kind": "sampling", "ringBytes": 4096} if sampling else {}
    # While these hold the tracepoints, closing the others is quick.
    Session(root.connect(), events=[d[0]["events"][0] for d in DATA.values() if "tracepoints" in d[1]], pids=[roots.pid])
    client = alice.connect()
    held_sets = [[], RIGHTS, *([r] for r in RIGHTS), *([o for o in RIGHTS if o != r] for r in RIGHTS)]
    held_sets += [["own", r] for r in RIGHTS[1:]]
    for held in held_sets:
        daemon.reload(policy(*held))
        for (target, ways), (data, (asked, *needs)) in itertools.product(TARGETS.items(), DATA.items()):
            missing = [] if set(ways[sampling]) & set(held) else ways[sampling]
            missing = missing + [right for right in needs[sampling] if right not in held]
            try:
                Session(client, **requests[target], **asked, **kind, start=False).call("Close")
                assert not missing, (held, target, data)
            except VarlinkError as error:
                if data == "kernel breakpoint" and not missing:
                    # Past our own checks, a kernel may still decline such a breakpoint.
                    assert error.parameters["cause"].startswith("The kernel does not"), (held, target, error)
                    continue
                assert error.name == "PermissionDenied" and missing, (held, target, data, error)
                assert any(f"'{right}'" in str(error) for right in missing), (held, target, data, error)


def test_every_right_against_reading_in_process(start_daemon, alice, bob):
    daemon = start_daemon()
    client = alice.connect()
    threads = {"caller's": client.peer.pid, "own": Puppet(alice).pid, "other's": Puppet(bob).pid}
    for held in [RIGHTS, *([o for o in RIGHTS if o != r] for r in RIGHTS), *(["own", r] for r in RIGHTS)]:
        daemon.reload(policy(*held))
        for (whose, tid), (event, needs) in itertools.product(threads.items(), [("faults", []), ("faults:k", ["kernel"])]):
            if whose == "caller's" and {"own", "self-read", *needs} <= set(held):
                client.call("Close", session=client.call("OpenSelf", events=[event], tids=[tid])["session"]["id"])
            else:
                assert client.refused("OpenSelf", events=[event], tids=[tid]).name == "PermissionDenied", (held, whose)


@pytest.mark.parametrize("held", [["own"], ["own", "kernel"], RIGHTS[:-1], RIGHTS], ids="+".join)
def test_kernel_frames_and_addresses_show_only_with_their_rights(start_daemon, alice, held):
    start_daemon(policy(*held))
    target = alice.known("getppid", 1500000)
    client = alice.connect()
    session = Session(client, kind="sampling", events=["cpu-clock"], callGraph="fp", pids=[target.pid])
    target.work()
    session.call("Stop")
    replies = json.dumps([*client.stream("ReadSamples", session=session.id), session.info])
    assert session.info["summary"]["samples"] > 0
    assert session.info["events"][0]["narrowed"] == ("kernel" not in held)
    assert bool(re.search(r"syscall_64|el0_svc|ecall", replies)) == ("kernel" in held)
    assert bool(KERNEL_ADDRESS.search(replies)) == ("addresses" in held)


def test_rights_come_from_supplementary_groups_too(start_daemon, make_user):
    start_daemon("[default]\nallow = own\n[group 54900]\nallow = system-count\n")
    Session(make_user(54001, groups=[7, 54900]).connect(), allCpus=True)
    assert make_user(54001).connect().refused("Open", allCpus=True).name == "PermissionDenied"


def test_a_process_with_another_group_is_not_ones_own(daemon, alice, make_user):
    error = alice.connect().refused("Open", pids=[Puppet(make_user(alice.uid, 54900)).pid])
    assert error.name == "PermissionDenied" and "group" in error.parameters["cause"]


def test_a_process_with_a_capability_is_not_ones_own(daemon, alice):
    keep = ["--reuid", alice.uid, "--regid", alice.gid, "--clear-groups", "--inh-caps=+net_raw", "--ambient-caps=+net_raw"]
    target = processes.Workload(["setpriv", *keep, program("puppet")])
    assert "capabilities" in alice.connect().refused("Open", pids=[target.pid]).parameters["cause"]


def test_a_session_is_only_its_owners_and_roots(daemon, alice, bob, root):
    session = Session(alice.connect(), pids=[Puppet(alice).pid], name="mine", detached=True)
    stranger = bob.connect()
    for method in ["Describe", "Start", "Stop", "Reset", "ReadCounts", "ReadSamples", "Close"]:
        for name in [session.id, "mine"]:
            assert stranger.refused(method, session=name).name == "NoSuchSession"
    with pytest.raises(VarlinkError, match="NoSuchSession"):
        next(stranger.stream("Watch", sessions=[session.id]))
    assert not stranger.call("ListSessions")["sessions"]
    assert root.connect().call("Stop", session=session.id)["session"]["uid"] == alice.uid


def setuid_puppet(home):
    path = home / "setuid-puppet"
    shutil.copy(program("puppet"), path)
    path.chmod(0o4755)
    return path


def test_a_setuid_exec_ends_the_count_and_says_so(daemon, alice, home):
    target = Puppet(alice)
    session = Session(alice.connect(), events=["page-faults"], pids=[target.pid])
    target.send_line(f"exec {setuid_puppet(home)}")
    assert target.read_line().startswith("ready")
    session.wait_for("finished")
    (before,) = session.counts()
    target.do("thread", 1)
    assert session.counts() == [before]
    assert before["status"] != "exact" and before["partial"]
    assert "privilegedExec" in session.warnings
    assert session.client.refused("Open", pids=[target.pid]).name == "PermissionDenied"


def test_a_child_that_is_not_ones_own_is_left_out_with_a_warning(daemon, alice, home):
    shell = alice.spawn("sh", "-c", f"{setuid_puppet(home)}; true")
    assert shell.read_line().startswith("ready")
    session = Session(alice.connect(), events=["page-faults"], pids=[shell.pid])
    shell.send_line("thread 1")
    shell.read_line()
    assert session.exact() == 0 and "childrenLeftOut" in session.warnings


@pytest.mark.parametrize("first", ["ReadCounts", "Stop", "nothing"])
def test_the_counts_of_a_target_that_turns_undumpable_are_withheld(daemon, alice, first):
    target = Puppet(alice)
    session = Session(alice.connect(), events=[target.event], pids=[target.pid])
    target.do("undumpable")
    target.do("write", 42)
    if first == "Stop":
        session.call("Stop")
    if first != "ReadCounts":
        session.wait_for("revoked")
    assert session.client.refused("ReadCounts", session=session.id).name == "PermissionDenied"
    assert session.info["state"] == "revoked"


def test_a_target_that_turns_undumpable_gives_no_more_samples(daemon, alice):
    target = Puppet(alice)
    session = Session(alice.connect(), kind="sampling", events=[target.event], period=1, pids=[target.pid])
    target.do("write", 10)
    session.call("ReadSamples")
    target.do("undumpable")
    target.do("write", 42)
    summary = session.call("Stop")["session"]["summary"]
    assert (summary["samples"], summary["dropped"]) == (10, 42)


def test_a_reused_pid_is_another_process(alice, bob, home):
    # The daemon, and all who talk to it, are in a pid namespace where the next pid can be chosen.
    (home / "policy").write_text(policy("own"))
    script = f"""
        set -e
        {program("kperfd")} --socket $KPERF_SOCKET --config policy 2>daemon.log &
        server=$!
        # A new thread of any of its processes would take the pid that is being kept free.
        hold() {{
            kill -STOP $1
            while grep -qv ') [TZ] ' /proc/$1/task/*/stat; do sleep 0.01; done
        }}
        freeze() {{
            hold $server
            children=$(cat /proc/$server/task/*/children)
            for child in $children; do hold $child; done
        }}
        ctl() {{ {" ".join(alice.command(program("kperfctl")))} "$@"; }}
        until ctl sessions >/dev/null 2>&1; do sleep 0.01; done
        start() {{
            echo 999 >/proc/sys/kernel/ns_last_pid
            "$@" {program("known")} --wait pages 50000 pause 0 <in >out &
            exec 3>in 4<out
            read -r _ <&4
            [ $! = 1000 ]
            kill -CONT $children $server
        }}
        mkfifo in out
        {" ".join(alice.command("sleep", "600"))} &
        keeper=$!
        until [ "$(cat /proc/$keeper/comm)" = sleep ]; do sleep 0.01; done
        freeze
        start {" ".join(alice.command())}
        ctl start -e page-faults -p 1000 --name first >/dev/null
        ctl stop first
        ctl start --off-cpu -p 1000,$keeper --name waits >/dev/null
        ctl stop waits
        freeze
        kill 1000; wait 1000 || true; exec 3>&- 4<&-
        start {" ".join(bob.command())}
        ctl resume first 2>&1 || true
        ctl reset waits; ctl resume waits; ctl stop waits; ctl read waits --format jsonl >waits
        echo >&3; read -r _ <&4
        ctl read first --format json
        ctl start -p 1000 2>&1 || true
    """
    command = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script]
    output = processes.Process(command, cwd=home, env=alice.environment).finish().stdout
    assert {json.loads(line)["comm"] for line in (home / "waits").open()} == {"sleep"}
    assert "has finished" in output and "runs as another user" in output
    assert int(re.search(r'"value": *(\d+)', output)[1]) == 0


def test_a_client_that_has_died_is_not_taken_for_whoever_has_its_pid(daemon, alice):
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        client = alice.connect()
        client.peer.destroy()
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    assert client.refused("Open", pids=[Puppet(alice).pid]).name == "PermissionDenied"


def test_a_reload_ends_what_is_no_longer_allowed_and_nothing_else(start_daemon, alice, bob):
    daemon = start_daemon(policy("own", "kernel", "system-count"))
    mine, theirs = Puppet(alice), Puppet(bob)
    client = alice.connect()
    kept = Session(client, events=[mine.event + ":u"], pids=[mine.pid])
    ended = [
        Session(client, events=[theirs.event], pids=[theirs.pid]),
        Session(client, allCpus=True),
        Session(client, kind="sampling", pids=[mine.pid]),
    ]
    theirs.do("write", 5)
    daemon.reload(policy("own"))
    for session in ended:
        session.wait_for("revoked")
        assert client.refused("Start", session=session.id).name == "PermissionDenied"
    theirs.do("write", 100)
    mine.do("write", 7)
    assert (ended[0].exact(), kept.exact()) == (5, 7)
    assert client.refused("Open", allCpus=True).name == "PermissionDenied"


def test_a_bad_policy_names_its_line_and_leaves_the_old_one(start_daemon, alice):
    daemon = start_daemon(policy("own", "system-count"))
    daemon.reload("[default]\n\nallow = everything\n")
    assert f"{daemon.config}:3:" in daemon.log
    Session(alice.connect(), allCpus=True)


def test_opens_and_refusals_are_logged_within_a_limit_for_each_user(daemon, alice, bob):
    target = Puppet(alice)
    flooder = bob.connect()
    for _ in range(300):
        flooder.refused("Open", events=["cs\nkperfd: forged"], pids=[target.pid])
    Session(alice.connect(), events=["faults"], pids=[target.pid])
    daemon.wait_for_log(rf"open: uid {alice.uid}, .*target pid {target.pid}, events faults")
    assert 0 < len(re.findall(rf"refuse: uid {bob.uid}, .*target pid {target.pid}, events cs", daemon.log)) < 150
    assert "\nkperfd: forged" not in daemon.log
