"""The warnings about cut stacks and unnamed frames name the cause, and their remedy ends them."""

import re
from pathlib import Path

import pytest

from harness import program
from profiles import build, install, record, record_work, run, x86_only

MOST = ["--call-graph", "dwarf,65528"]
MAX_STACK = int(Path("/proc/sys/kernel/perf_event_max_stack").read_text())


def awkward(user, flags, *shape, binary=None):
    return record(user, [binary or program("awkward"), 50, *shape], "-F", "999", *flags)


def advised_flags(warning):
    return re.search(r"Use (--call-graph [\w,]+)\.", warning)[1].split()


@pytest.fixture
def with_frame_pointers(home):
    return build(home / "awkward", "awkward.c", "-fno-omit-frame-pointer")


def test_a_stack_beyond_the_copy_is_told_to_copy_more(daemon, alice):
    warning = awkward(alice, ["--call-graph", "dwarf"], "large", 30).warnings["cutStacks"]
    assert "8192 bytes" in warning
    assert "cutStacks" not in awkward(alice, advised_flags(warning), "large", 30).warnings


def test_whoever_copies_the_most_is_told_to_keep_frame_pointers(daemon, alice, with_frame_pointers):
    warning = awkward(alice, MOST, "large", 90).warnings["cutStacks"]
    assert "-fno-omit-frame-pointer" in warning and "dwarf," not in warning
    followed = awkward(alice, MOST, "large", 90, binary=with_frame_pointers)
    assert "cutStacks" not in followed.warnings


def test_an_absent_page_is_not_taken_for_a_short_copy(daemon, alice, with_frame_pointers):
    warning = awkward(alice, ["--call-graph", "dwarf,32768"], "unused_buffer").warnings["cutStacks"]
    assert "not in memory" in warning and "-fno-omit-frame-pointer" in warning
    assert "cutStacks" not in awkward(alice, MOST, "unused_buffer", binary=with_frame_pointers).warnings


def test_the_kernels_limit_on_frames_is_named(daemon, alice, with_frame_pointers):
    shape = {"binary": with_frame_pointers}
    depth = MAX_STACK + 50
    warning = awkward(alice, ["--call-graph", "fp"], "small", depth, **shape).warnings["cutStacks"]
    assert "perf_event_max_stack" in warning and "-fno-omit-frame-pointer" not in warning
    assert "cutStacks" not in awkward(alice, advised_flags(warning), "small", depth, **shape).warnings
    warning = awkward(alice, MOST, "large", depth, **shape).warnings["cutStacks"]
    assert "raise that sysctl" in warning and "dwarf," not in warning


@x86_only
def test_code_without_frame_pointers_is_told_to_use_dwarf(daemon, alice):
    warning = awkward(alice, ["--call-graph", "fp"], "assembly").warnings["cutStacks"]
    assert "cutStacks" not in awkward(alice, advised_flags(warning), "assembly").warnings


@x86_only
def test_the_cap_on_depth_is_named_and_no_flag_is_advised(daemon, alice):
    warning = awkward(alice, MOST, "tiny", 5000).warnings["cutStacks"]
    assert "4096 frames" in warning and "--call-graph" not in warning
    assert "cutStacks" not in awkward(alice, MOST, "tiny", 4000).warnings


@x86_only
def test_generated_code_is_told_to_keep_its_frame_pointer(daemon, alice):
    warning = awkward(alice, ["-g"], "generated", 0).warnings["cutStacks"]
    assert "PreserveFramePointer" in warning and "--call-graph" not in warning
    assert "cutStacks" not in awkward(alice, ["-g"], "generated", 1).warnings


@x86_only
def test_code_that_nothing_describes_is_named(daemon, alice):
    warning = awkward(alice, ["-g"], "no_way").warnings["cutStacks"]
    assert str(program("awkward")) in warning and ".cfi" in warning and "dwarf," not in warning


def test_a_stripped_program_is_named_with_its_remedy(daemon, alice, home):
    stripped = install("awkward", home / "stripped")
    run("strip", stripped)
    warning = awkward(alice, [], "small", binary=stripped).warnings["unnamedFrames"]
    assert str(stripped) in warning and "keeps its symbols" in warning
    assert "dbgsym" not in warning and "perf map" not in warning
    assert "unnamedFrames" not in awkward(alice, [], "small").warnings


def test_generated_code_is_told_to_write_a_map(daemon, alice):
    target = alice.workload(program("jit"))
    warning = record_work(alice, target).warnings["unnamedFrames"]
    assert "perf map" in warning and "dbgsym" not in warning
    path = Path(f"/tmp/perf-{target.pid}.map")
    try:
        alice.run("tee", path, input=f"{target.address} 1000 count\n")
        assert "unnamedFrames" not in record_work(alice, target).warnings
    finally:
        path.unlink()
