"""A sample gets the name that was true at its time, or none."""

import contextlib
import json
import os
import shlex
import shutil
import signal

import pytest

from harness import Process, program, wait_until
from profiles import SAMPLING, Profile, install, paused, record, run, shell, start, stop


def spinners(profile, module):
    """The spinning functions that were seen, in order, each once."""
    names = (leaf["function"] for leaf in profile.leaves(module))
    return list(dict.fromkeys(name for name in names if name.startswith("spin_")))


def holds(pid, path):
    return str(path) in run("ls", "-l", f"/proc/{pid}/fd")


MOUNTS = {
    "tmpfs": "mount -t tmpfs none {at}; cp {blue} {at}/spinner",
    "overlay": "mkdir {at}.low {at}.up; mount -t tmpfs none {at}.up; mkdir {at}.up/u {at}.up/w;"
    "cp {blue} {at}.low/spinner;"
    "mount -t overlay -o lowerdir={at}.low,upperdir={at}.up/u,workdir={at}.up/w none {at}",
    "btrfs": "truncate -s 120M {at}.img; mkfs.btrfs {at}.img >/dev/null;"
    "mount -o loop {at}.img {at}; cp {blue} {at}/spinner",
}


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("kind", MOUNTS)
def test_a_container_has_its_own_file_at_the_path(daemon, alice, home, kind, late):
    if kind == "btrfs" and not (shutil.which("mkfs.btrfs") and os.path.exists("/dev/loop-control")):
        pytest.skip("needs mkfs.btrfs and loop devices")
    binary = install("spin-red", home / "bin/spinner")
    setup = MOUNTS[kind].format(at=binary.parent, blue=program("spin-blue"))
    target = shell(alice, f"{binary} 40", setup)
    session = start(alice, target)
    with paused(daemon) if late else contextlib.nullcontext():
        target.work()
    alice.kperfctl("stop", session)
    target.finish()
    assert spinners(Profile(alice, session), binary) == ["spin_blue"]


def test_a_containers_files_are_found_after_the_opener_is_replaced(daemon, alice, home):
    binary = install("spin-red", home / "bin/spinner")
    setup = MOUNTS["overlay"].format(at=binary.parent, blue=program("spin-blue"))
    target = shell(alice, f"{binary} 40", setup)
    session = start(alice, target)
    first = daemon.opener_pid
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: set(daemon.pids("kperfd-opener")) - {first})
    with paused(daemon):
        target.work()
    assert spinners(stop(alice, session), binary) == ["spin_blue"]


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("change", ["deleted", "replaced", "renamed"])
def test_a_running_program_keeps_its_names(daemon, alice, home, change, when):
    binary = install("spin-red", home / "spinner")
    target = alice.workload(binary, "--wait", 40)
    session = start(alice, target) if when == "during" else None
    if change == "replaced":
        install("spin-blue", home / "new").rename(binary)
    elif change == "renamed":
        binary.rename(home / "old")
    else:
        binary.unlink()
    session = session or start(alice, target)
    target.work()
    target.finish()
    assert stop(alice, session).top() == "spin_red"


def test_a_deleted_library_keeps_its_names(daemon, alice, home):
    library = install("libred.so", home / "libred.so")
    target = alice.workload(program("plugins"), library, library)
    session = start(alice, target)
    target.work()
    alice.kperfctl("stop", session)
    library.unlink()
    assert Profile(alice, session).top() == "spin_red"


def test_each_version_of_a_rebuilt_program_has_its_own_names(daemon, alice, home):
    binary = install("spin-red", home / "spinner")
    assert record(alice, [binary, 30]).top() == "spin_red"
    shutil.copyfile(program("spin-blue"), binary)
    assert record(alice, [binary, 30]).top() == "spin_blue"


def test_a_program_that_is_run_again_has_the_same_frames_until_it_is_rebuilt(daemon, alice, home):
    binary = install("spin-red", home / "spinner")
    target = alice.workload("sh", "-c", f"echo ready; while read -r _; do {binary} 30; echo done; done")
    session = start(alice, target)

    def run_until_closed():
        target.work()
        alice.kperfctl("read", session)
        wait_until(lambda: not holds(daemon.worker_pid, binary), "the worker to close the program")

    run_until_closed()
    run_until_closed()
    shutil.copyfile(program("spin-blue"), binary)
    target.work()
    assert spinners(stop(alice, session), binary) == ["spin_red", "spin_blue"]

    with alice.connect() as connection:
        frames = connection.call("ReadSamples", session=session)["frames"]
    places = list(zip(frames["buildId"], frames["offset"], frames["name"]))
    assert len(places) == len(set(places))


def test_a_program_overwritten_before_it_was_seen_gets_no_names(daemon, alice, home):
    binary = install("spin-red", home / "spinner")
    target = shell(alice, f"{binary} 40")
    session = start(alice, target)
    with paused(daemon):
        target.work()
        shutil.copy2(program("spin-blue"), binary)
    profile = stop(alice, session)
    assert set(profile.names(binary)) == {None}
    assert str(binary) in profile.warnings["fileChanged"]


def test_a_link_left_in_a_programs_place_reveals_nothing(daemon, alice, home):
    binary = install("spin-red", home / "spinner")
    target = shell(alice, f"{binary} 40")
    session = start(alice, target)
    with paused(daemon):
        target.work()
        binary.unlink()
        # On ext4 this gets the inode number that was just freed.
        install("spin-blue", home / "secret").chmod(0o600)
        binary.symlink_to(home / "secret")
    assert set(stop(alice, session).names(binary)) == {None}


def test_an_address_range_changes_names_with_its_library(daemon, alice):
    target = alice.workload(program("plugins"), program("libred.so"), program("libblue.so"))
    session = start(alice, target)
    target.work()
    target.work()
    target.finish()
    profile = stop(alice, session)
    assert spinners(profile, "") == ["spin_red", "spin_blue"]
    assert spinners(profile, "libred.so") == ["spin_red"]
    assert spinners(profile, "libblue.so") == ["spin_blue"]


def test_processes_that_live_for_milliseconds_are_named(daemon, alice, home):
    programs = [install(f"spin-{('red', 'blue')[i % 2]}", home / f"job{i}") for i in range(60)]
    (home / "Makefile").write_text(
        f"all: {' '.join(f'{job.name}.run' for job in programs)}\n%.run:\n\t@./$* 3\n"
    )
    profile = record(alice, ["make", "-j8"])
    seen = [spinners(profile, job) for job in programs]
    assert sum(map(len, seen)) > 50
    for index, job in enumerate(programs):
        assert seen[index] in ([], [("spin_red", "spin_blue")[index % 2]])
        assert None not in profile.names(job)


def test_a_reused_pid_has_the_names_of_its_new_program(root):
    # Pids can be chosen only in a namespace, and it must be the daemon's for them to matter.
    command = shlex.join([program("kperfd"), "--socket", "pids.sock"])
    # A thread of the daemon may get the pid first.
    reuse = "until echo 999 > /proc/sys/kernel/ns_last_pid; sh -c '[ $$ = 1000 ] && exec {} 40'; do :; done"
    jobs = "; ".join(reuse.format(program(name)) for name in ("spin-red", "spin-blue"))
    client = [program("kperfctl"), "--socket", "pids.sock"]
    recording = [*client, "record", *SAMPLING, "-o", "pids.jsonl", "--", "sh", "-c", jobs]
    script = f"{command} & until {shlex.join(client)} sessions; do sleep 0.02; done; "
    namespace = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    Process([*namespace, "sh", "-c", script + shlex.join(recording)], cwd=root.home).finish()
    samples = map(json.loads, (root.home / "pids.jsonl").read_text().splitlines())
    seen = {(s["pid"], s["comm"], s["stack"][0]) for s in samples if "spin_" in s["stack"][0]}
    assert seen == {(1000, "spin-red", "spin_red"), (1000, "spin-blue", "spin_blue")}


def test_no_file_is_held_once_its_session_is_closed(daemon, alice, home):
    binary = install("spin-red", home / "spinner")
    target = alice.workload(binary, "--wait", 30)
    session = start(alice, target, "--call-graph", "dwarf", "--lines")
    target.work()
    assert stop(alice, session).top() == "spin_red"
    assert str(binary) in daemon.fds()
    alice.kperfctl("close", session)
    wait_until(lambda: str(binary) not in daemon.fds(), "the file to be let go")
    (symbolizer,) = daemon.symbolizer_pids
    assert str(binary) not in " ".join(daemon.fds(symbolizer) + daemon.mappings(symbolizer))
