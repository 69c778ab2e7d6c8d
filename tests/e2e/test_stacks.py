"""Stacks of programs that keep no frame pointers."""

import re

import pytest

from harness import program
from profiles import build, record, record_work, run

DWARF = ["--call-graph", "dwarf"]
SHAPES = ["calls", "library", "vdso", "signals"]


def from_main(profile):
    """The stacks of the samples from the first in main to the last."""
    stacks = [sample["stack"] for sample in profile.samples]
    inside = [index for index, stack in enumerate(stacks) if "main" in stack]
    return stacks[inside[0] : inside[-1] + 1]


def test_nearly_every_sample_unwinds_to_main(daemon, alice):
    profile = record(alice, [program("frames"), 150, *SHAPES], *DWARF)
    assert len(profile.samples) > 500
    assert profile.share(lambda stack: "main" in stack and stack[-1] == "_start") >= 0.99
    assert profile.summary["wholeStacks"] >= 0.99 * profile.summary["stacks"]


def test_no_frame_is_skipped_or_invented(daemon, alice):
    stacks = from_main(record(alice, [program("frames"), 200, "calls"], *DWARF))
    ours = [" ".join(stack[: stack.index("main")]) for stack in stacks]
    shape = re.compile(r"((leaf )?(recurse ){1,16})?calls|.*clock.*|")
    assert [stack for stack in ours if not shape.fullmatch(stack)] == []
    assert max(stack.count("recurse") for stack in ours) == 16


def test_stacks_go_through_signal_handlers_and_the_vdso(daemon, alice):
    profile = record(alice, [program("frames"), 60, "signals", "vdso"], *DWARF)
    handled = [sample["stack"] for sample in profile.samples if "handler" in sample["stack"]]
    in_vdso = [s["stack"] for s in profile.samples if s["frames"][0]["module"] == "[vdso]"]
    assert len(handled) > 20 and all({"signals", "main"} <= set(stack) for stack in handled)
    assert len(in_vdso) > 20 and all("main" in stack for stack in in_vdso)
    # Some kernels' vDSO does the work in a function that has no symbol.
    assert profile.top("[vdso]") in ("__vdso_clock_gettime", "__kernel_clock_gettime", None)


def test_a_threads_stack_is_whole_without_main(daemon, alice):
    profile = record(alice, [program("frames"), 100, "thread"], *DWARF)
    assert profile.share(lambda stack: "thread_main" in stack) > 0.9
    assert profile.summary["wholeStacks"] >= 0.95 * profile.summary["stacks"]


def test_a_stack_deeper_than_the_copy_is_marked_as_cut(daemon, alice):
    profile = record(alice, [program("frames"), 60, "deep"], "--call-graph", "dwarf,512")
    true = ["leaf", *["recurse"] * 101, "deep", "main"]
    in_leaf = [sample["stack"] for sample in profile.samples if sample["stack"][0] == "leaf"]
    assert len(in_leaf) > 50
    assert all(stack[: len(true)] == true[: len(stack)] for stack in in_leaf)
    cut = sum(stack[-1] != "_start" for stack in in_leaf)
    assert profile.summary["stacks"] - profile.summary["wholeStacks"] >= cut


def test_frame_pointers_carry_on_where_the_copy_ends(daemon, alice, home):
    binary = build(home / "frames", "frames.c", "-O0", "-fno-omit-frame-pointer")
    profile = record(alice, [binary, 60, "deep"], "--call-graph", "dwarf,512")
    wanted = ["leaf", *["recurse"] * 101, "deep", "main"]
    assert profile.share(lambda stack: stack[: len(wanted)] == wanted) > 0.8


@pytest.mark.parametrize("stripped", [False, True])
def test_debug_frame_serves_where_there_is_no_eh_frame(daemon, alice, home, stripped):
    binary = build(home / "frames", "frames.c", "-g", "-fno-asynchronous-unwind-tables")
    if stripped:
        run("objcopy", "--only-keep-debug", binary, home / "frames.debug")
        run("objcopy", "--strip-all", f"--add-gnu-debuglink={home}/frames.debug", binary)
    stacks = from_main(record(alice, [binary, 60, "calls"], *DWARF))
    assert all("main" in stack for stack in stacks)
    assert all(stack[1] == "recurse" for stack in stacks if stack[0] == "leaf")


def test_a_static_program_unwinds(daemon, alice, home):
    binary = build(home / "frames", "frames.c", "-static")
    profile = record(alice, [binary, 60, *SHAPES], *DWARF)
    assert profile.share(lambda stack: "main" in stack) > 0.97


def test_plain_g_unwinds_a_target_without_frame_pointers(daemon, alice, home):
    binary = build(home / "spinner", "spinner.c", "-fomit-frame-pointer")
    profile = record_work(alice, alice.workload(binary, "--wait", 50), "-g")
    assert profile.call_graph == "dwarf"
    assert profile.share(lambda stack: "main" in stack) == 1
