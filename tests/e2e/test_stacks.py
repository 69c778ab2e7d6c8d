"""Stacks of programs that keep no frame pointers."""

import re
from pathlib import Path

import pytest

from harness import program
from profiles import build, record, record_work, run, stop

DWARF = ["--call-graph", "dwarf"]
SHAPES = ["calls", "library", "vdso", "signals"]


def from_main(profile):
    """The stacks of the samples from the first in main to the last."""
    stacks = [sample["stack"] for sample in profile.samples]
    inside = [index for index, stack in enumerate(stacks) if "main" in stack]
    return stacks[inside[0] : inside[-1] + 1]


def vdso_of(pid):
    bounds = re.search(r"^(\w+)-(\w+) .*\[vdso\]$", Path(f"/proc/{pid}/maps").read_text(), re.M)
    return range(int(bounds[1], 16), int(bounds[2], 16))


def vdso_functions(home):
    """The addresses of each function that readelf finds in this process's vDSO."""
    mapping = vdso_of("self")
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        memory.seek(mapping.start)
        (home / "vdso").write_bytes(memory.read(len(mapping)))
    listing = run("readelf", "--dyn-syms", "--wide", home / "vdso")
    return {
        name: range(int(start, 16), int(start, 16) + int(size))
        for start, size, name in re.findall(r": (\w+) +(\d+) FUNC .* (\w+)@", listing)
    }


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


def test_stacks_go_through_signal_handlers_and_the_vdso(daemon, alice, home):
    profile = record(alice, [program("frames"), 60, "signals", "vdso"], *DWARF)
    handled = [sample["stack"] for sample in profile.samples if "handler" in sample["stack"]]
    in_vdso = [s["stack"] for s in profile.samples if s["frames"][0]["module"] == "[vdso]"]
    assert len(handled) > 20 and all({"signals", "main"} <= set(stack) for stack in handled)
    assert len(in_vdso) > 20 and all("main" in stack for stack in in_vdso)
    # Some kernels' vDSO does the work in a function that has no symbol, and so must get no name.
    functions = vdso_functions(home)
    for leaf in profile.leaves("[vdso]"):
        address = int(leaf["fileAddress"], 16)
        names = [name for name, addresses in functions.items() if address in addresses]
        assert leaf["function"] in names if names else not leaf["named"], (leaf, names)


def test_every_call_of_a_function_of_the_vdso_has_its_name(daemon, alice, home):
    functions = vdso_functions(home)
    (name,) = (name for name in functions if re.fullmatch("__.*_clock_gettime", name))
    target = alice.known("clocks", 100)
    entry = vdso_of(target.pid).start + functions[name].start
    session = alice.kperfctl("start", "-e", f"mem:{entry:#x}:x", "-c", 1, "-p", target.pid)
    target.work()
    assert stop(alice, session.stdout.strip()).names("[vdso]") == {name: 100}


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
    assert {stack[1] for stack in stacks if stack[0] == "leaf"} == {"recurse"}


def test_a_static_program_unwinds(daemon, alice, home):
    binary = build(home / "frames", "frames.c", "-static")
    profile = record(alice, [binary, 60, *SHAPES], *DWARF)
    assert profile.share(lambda stack: "main" in stack) > 0.97


def test_plain_g_unwinds_a_target_without_frame_pointers(daemon, alice, home):
    binary = build(home / "spinner", "spinner.c", "-fomit-frame-pointer")
    profile = record_work(alice, alice.workload(binary, "--wait", 50), "-g")
    assert profile.call_graph == "dwarf"
    assert profile.share(lambda stack: "main" in stack) == 1
