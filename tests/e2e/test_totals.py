"""Totals that stay right through reused pids, changes of credentials, early stops and failures."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from harness import Process, program, wait_until
from harness.counting import Session

# In a pid namespace of its own, each child takes pid 100, and lives until that has been looked up.
REUSE = "for n in $pages; do echo 99 >/proc/sys/kernel/ns_last_pid; $known sleep 200 pages $n; done"


@pytest.mark.parametrize("per", ["process", "thread"])
def test_tasks_that_share_a_pid_have_a_row_each(start_daemon, root, home, per):
    start_daemon("[default]\nallow = own, system-count\n")
    pages = [1000, 3000, 500]
    stat = [program("kperfctl"), "stat", "-e", "page-faults", "--per", per, "-o", "rows.json"]
    env = {"pages": " ".join(map(str, pages)), "known": str(program("known"))}
    command = ["unshare", "--pid", "--fork", *stat, "--", "sh", "-c", REUSE]
    Process(command, cwd=home, env=root.environment | env).finish()
    rows = [row for row in json.loads((home / "rows.json").read_text())["counts"] if row["pid"] == 100]
    assert [row.get("reuse", 0) for row in rows] == list(range(len(pages)))
    assert [row["value"] for row in rows] == pytest.approx([n + 100 for n in pages], abs=100)


@pytest.mark.parametrize(
    "who, wrapper",
    [
        ("alice", ["unshare", "-Ur"]),
        ("alice", ["unshare", "-U"]),
        ("alice", ["unshare", "-Ur", "unshare", "-Ur"]),
        ("root", ["setpriv", "--reuid=54001", "--regid=54001", "--clear-groups"]),
        ("root", ["setpriv", "--bounding-set=-all"]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else None,
)
def test_a_change_of_credentials_that_detaches_nothing_is_exact(daemon, alice, home, who, wrapper):
    stat = [program("kperfctl"), "stat", "-e", "page-faults", "-o", "faults.json"]
    command = [*stat, "--", *wrapper, program("known"), "pages", 5000]
    # Root keeps its capabilities here, as the fixture's would not.
    command = alice.command(*command) if who == "alice" else command
    Process(command, cwd=home, env=alice.environment).finish()
    report = json.loads((home / "faults.json").read_text())
    assert report["warnings"] == []
    assert report["counts"][0]["status"] == "exact" and report["counts"][0]["value"] > 5000


@pytest.mark.parametrize("mode", [0o4755, 0o2755], ids=["setuid", "setgid"])
def test_a_privileged_program_that_ends_at_once_is_still_noticed(daemon, alice, home, mode):
    path = home / "privileged"
    shutil.copy(program("known"), path)
    path.chmod(mode)
    alice.kperfctl("stat", "-e", "page-faults", "-o", "faults.json", "--", path)
    report = json.loads((home / "faults.json").read_text())
    assert report["counts"][0]["partial"]
    assert [warning["code"] for warning in report["warnings"]] == ["privilegedExec"]


@pytest.mark.parametrize("kind", ["counting", "sampling"])
@pytest.mark.parametrize("who_execs", ["itself", "a child"])
def test_a_session_that_is_stopped_before_the_exec_stays_stopped(daemon, alice, kind, who_execs):
    steps = f"{program('known')} --wait pages 3000 pause 0 pages 500"
    script = f"echo ready; read go; exec {steps}"
    if who_execs == "a child":
        script = f"echo ready; read go; ({script}); :"
    target = alice.workload("sh", "-c", script)
    request = {"period": 1} if kind == "sampling" else {}
    session = Session(alice.connect(), kind=kind, events=["page-faults"], pids=[target.pid], onExec=True, **request)
    if who_execs == "a child":
        target.send_line()
        assert target.read_line() == "ready"
    session.call("Stop")
    target.send_line()
    assert target.read_line().startswith("ready")
    target.work()
    assert session.info["state"] == "stopped"
    session.call("Start")
    target.work()
    session.call("Stop")
    if kind == "counting":
        assert 500 <= session.exact() < 520
    else:
        totals = session.info["summary"]
        assert 500 <= totals["samples"] < 520 and totals["lost"] == totals["dropped"] == 0


# The leak checker needs fds and a thread of its own.
NO_LEAK_CHECK = {"ASAN_OPTIONS": "detect_leaks=0"}
VERBS = [
    ["stat", "--", "true"],
    ["stat", "-o", "counts.csv", "--", "true"],
    ["record", "-o", "profile.json", "--", "true"],
    ["stat", "-p", "{pid}", "--duration", "1ms"],
    ["sessions"],
]


@pytest.mark.parametrize("arguments", VERBS, ids=" ".join)
def test_too_few_fds_is_said_so_and_the_advised_limit_is_enough(daemon, alice, arguments):
    target = alice.known("spin", 1)
    command = [program("kperfctl"), *[word.format(pid=target.pid) for word in arguments]]

    def run(limit):
        return alice.run("prlimit", f"--nofile={limit}", *command, check=False, env=NO_LEAK_CHECK)

    advised = set()
    for limit in range(4, 16):
        result = run(limit)
        if result.returncode == 0:
            break
        message = " ".join(result.stderr.split())
        assert result.returncode == 1 and "Too many open files" in message, message
        advised.add(re.search(rf"from {limit}, as with 'ulimit -n (\d+)'", message)[1])
    (limit,) = advised
    assert run(limit).returncode == 0


def test_too_few_processes_is_said_so(daemon, make_user):
    user = make_user(54077)
    result = user.run("prlimit", "--nproc=1", program("kperfctl"), "stat", "--", "true", check=False, env=NO_LEAK_CHECK)
    assert result.returncode == 1 and "ulimit -u" in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    "verb, send, number",
    [
        ("stat", os.killpg, signal.SIGINT),
        ("record", os.killpg, signal.SIGINT),
        ("record", os.kill, signal.SIGTERM),
        ("stat", os.killpg, signal.SIGHUP),
    ],
)
def test_a_signal_before_the_command_runs_gives_its_status_and_no_error(daemon, alice, home, verb, send, number):
    (home / "old.json").write_text("kept")
    os.chown(home / "old.json", alice.uid, alice.gid)
    # The daemon is held, so that the signal comes while the session is being opened.
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        process = alice.spawn(program("kperfctl"), verb, "-o", "old.json", "--", "touch", "ran")
        status = Path(f"/proc/{process.pid}/status")
        caught = 1 << (signal.SIGCHLD - 1)
        wait_until(lambda: int(re.search(r"SigCgt:\t(\w+)", status.read_text())[1], 16) & caught)
        send(process.pid, number)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    result = process.finish(check=False)
    assert (result.returncode, result.stderr) == (128 + number, "")
    assert not (home / "ran").exists() and (home / "old.json").read_text() == "kept"
