"""A bad file costs its own names, with a warning, and nothing else."""

import contextlib
import os
import random
import shutil
import signal
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BUILD, SANITIZED, Workload, program, wait_until
from profiles import Profile, build, install, paused, record, shell, start, stop

SHT_SYMTAB = 2


def section_headers(content):
    """The offset of each section header of a 64-bit ELF file."""
    (first,) = struct.unpack_from("=Q", content, 0x28)
    size, count = struct.unpack_from("=HH", content, 0x3A)
    return range(first, first + size * count, size)


def patch_symtab(path, field, value):
    """Sets the section's offset (24) or size (32)."""
    content = bytearray(path.read_bytes())
    for header in section_headers(content):
        if struct.unpack_from("=I", content, header + 4) == (SHT_SYMTAB,):
            struct.pack_into("=Q", content, header + field, value)
    path.write_bytes(content)


def truncate(path):
    os.truncate(path, section_headers(path.read_bytes())[0] - 100)


def corrupt(path):
    patch_symtab(path, 24, 1 << 50)


def enlarge(path, size=24 << 32):
    patch_symtab(path, 32, size)
    os.truncate(path, 2 * size)


@pytest.mark.parametrize("spoil", [truncate, corrupt, enlarge])
def test_a_spoilt_program_leaves_raw_frames_and_a_warning(daemon, alice, home, spoil):
    binary = install("spin-red", home / "spinner")
    spoil(binary)
    command = ["sh", "-c", f"{binary} 30; {program('spin-blue')} 30"]
    profile = record(alice, command, "--call-graph", "dwarf")
    assert profile.top(binary) is None
    assert str(binary) in profile.warnings["fileTooBig" if spoil is enlarge else "fileDamaged"]
    assert profile.top("spin-blue") == "spin_blue"


@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs unlimited address space")
def test_the_symbolizer_stays_within_its_quota(start_daemon, alice, home):
    start_daemon("[default]\nallow = own\nsymbolizer-memory = 32M\n")
    binary = install("spin-red", home / "spinner")
    enlarge(binary, 24 << 22)
    profile = record(alice, ["sh", "-c", f"{binary} 30; {program('spin-blue')} 30"])
    assert profile.top(binary) is None
    assert "symbolizer-memory" in profile.warnings["fileTooBig"]
    assert profile.top("spin-blue") == "spin_blue"


@pytest.mark.skipif(SANITIZED, reason="a sanitizer needs unlimited address space")
def test_the_cache_makes_room_for_more_than_the_quota_holds(start_daemon, alice, home):
    start_daemon("[default]\nallow = own\nsymbolizer-memory = 12M\n")
    long_names = (f'__asm__("f{i}_{"x" * 4000}: nop");' for i in range(500))
    (home / "names.c").write_text("\n".join(long_names))
    big = build(home / "big", "spinner.c", home / "names.c", "-Wl,--build-id=none")
    for index in range(8):
        profile = record(alice, [shutil.copy(big, home / f"big{index}"), 10])
        assert profile.top() == "spin_red"
        assert not {"fileTooBig", "symbolizerRestarted"} & set(profile.warnings)


def test_random_damage_to_tables_spares_other_programs(daemon, alice, home):
    generator = random.Random(4)
    original = install("spin-red", home / "original").read_bytes()
    # Past the last segment are the symbols, DWARF and section headers, which running ignores.
    loaded = original.index(b"GCC: (") if b"GCC: (" in original else len(original) * 3 // 4
    for index in range(40):
        content = bytearray(original)
        for _ in range(60):
            content[generator.randrange(loaded, len(content))] = generator.randrange(256)
        install("spin-red", home / f"bad{index}").write_bytes(content)
    script = f"for each in bad*; do ./$each 3; done; {program('spin-blue')} 30"
    profile = record(alice, ["sh", "-c", script], "--call-graph", "dwarf", "--lines")
    assert profile.top("spin-blue") == "spin_blue"


def test_a_fifo_in_a_programs_place_is_not_opened(daemon, alice, home):
    binary = install("spin-red", home / "spinner")
    target = shell(alice, f"{binary} 30")
    session = start(alice, target)
    with paused(daemon):
        target.work()
        binary.unlink()
        os.mkfifo(binary)
    profile = stop(alice, session)
    assert profile.top(binary) is None
    assert str(binary) in profile.warnings["fileGone"]


def test_a_program_truncated_after_its_run_gives_its_old_names_or_none(daemon, alice, home):
    binary = install("spin-red", home / "spinner")
    target = alice.workload(binary, "--wait", 30)
    session = start(alice, target, "--lines")
    target.work()
    target.finish()
    os.truncate(binary, 1000)
    profile = stop(alice, session)
    assert profile.top() == "spin_red" or (not profile.top() and "fileChanged" in profile.warnings)


def profile_on_hung_mount(daemon, user, operation, late):
    mount = user.home / f"mount-{user.uid}"
    mount.mkdir()
    server = Workload([program("hung-fs"), program("spin-red"), mount, user.uid, operation])
    script = f"echo ready; read -r _; {mount}/program 100; {program('spin-blue')} 30; echo done"
    target = Workload(["nsenter", "-m", "-t", server.pid, *user.command("sh", "-c", script)])
    session = start(user, target)
    with paused(daemon) if late else contextlib.nullcontext():
        target.work()
    return session


@pytest.mark.threaded
def test_a_file_system_that_hangs_costs_only_its_own_names(daemon, make_user, alice):
    if not (BUILD / "tests/tools/hung-fs").exists() or not os.path.exists("/dev/fuse"):
        pytest.skip("needs libfuse3 and /dev/fuse")
    cases = [("getattr", True), ("getattr", False), ("open", False), ("read", False)]
    users = [make_user(54010 + index) for index in range(len(cases))]
    sessions = [profile_on_hung_mount(daemon, user, *case) for user, case in zip(users, cases)]
    with ThreadPoolExecutor(len(cases)) as pool:
        profiles = pool.map(stop, users, sessions)
        bystander = record(alice, [program("spin-red"), 30])
        assert bystander.top() == "spin_red"
        assert not {"fileSystemHung", "fileBarred", "symbolizerRestarted"} & set(bystander.warnings)
        for profile in profiles:
            assert profile.top("/program") is None
            assert profile.top("spin-blue") == "spin_blue"
            assert "/program" in (
                profile.warnings.get("fileSystemHung") or profile.warnings["fileBarred"]
            )


def test_a_file_on_fuse_is_not_probed(start_daemon, alice, home):
    if not (BUILD / "tests/tools/hung-fs").exists() or not os.path.exists("/dev/fuse"):
        pytest.skip("needs libfuse3 and /dev/fuse")
    start_daemon("[default]\nallow = own, probes\n")
    (home / "mount").mkdir()
    server = Workload([program("hung-fs"), program("calls"), home / "mount", alice.uid, "nothing"])
    target = Workload(["nsenter", "-m", "-t", server.pid, *alice.command(home / "mount/program", "--wait")])
    assert "is on FUSE" in alice.kperfctl("start", "--function=tick", "-p", target.pid, check=False).stderr


@pytest.mark.threaded
def test_killing_the_symbolizer_mid_session_loses_nothing(daemon, alice):
    target = alice.workload(program("plugins"), program("libred.so"), program("libblue.so"))
    session = start(alice, target, "--call-graph", "dwarf")
    target.work()
    assert Profile(alice, session).top() == "spin_red"
    (victim,) = daemon.symbolizer_pids
    os.kill(victim, signal.SIGKILL)
    target.work()
    profile = stop(alice, session)
    assert (profile.top("libred.so"), profile.top("libblue.so")) == ("spin_red", "spin_blue")
    assert profile.share(lambda stack: "main" in stack) == 1
    assert "symbolizerRestarted" in profile.warnings and "fileBarred" not in profile.warnings
    wait_until(lambda: len(daemon.symbolizer_pids) == 1 and victim not in daemon.symbolizer_pids)
