"""Names from every kind of symbol table, judged by binutils."""

import bisect
import os
import random
import re
import shutil

import pytest

from harness import program
from profiles import WORKLOADS, build, record, run

LINKERS = ["bfd", "gold", "lld"]
CROSS = ["aarch64-linux-gnu-", "riscv64-linux-gnu-"]


def instructions(binary, *options, prefix=""):
    """(address, file offset, function) for each instruction, as objdump has them."""
    found = []
    for line in run(f"{prefix}objdump", "-dF", "--no-show-raw-insn", *options, binary).splitlines():
        if head := re.match(r"([0-9a-f]+) <(.+)> \(File Offset: 0x([0-9a-f]+)\):", line):
            function, bias = head[2], int(head[3], 16) - int(head[1], 16)
        elif (code := re.match(r" *([0-9a-f]+):\t(.*)", line)) and not re.search(
            r"nop|int3|xchg +%ax,%ax|add +%al,|unimp|udf", code[2]
        ):
            found.append((int(code[1], 16), int(code[1], 16) + bias, function))
    return found


def name_offsets(binary, offsets, *options):
    """[address, symbol, place, symbol, place...] for each offset."""
    text = "".join(f"{offset:x}\n" for offset in offsets)
    output = run(program("tests/unit/name-offsets"), binary, *options, input=text)
    return [line.split("\t") for line in output.splitlines()]


def assert_named_as_by_objdump(binary, prefix=""):
    wanted = {"main", "leaf", "recurse", "calls", "compare", "strcmp@plt", "qsort@plt", "clock@plt"}
    code = [each for each in instructions(binary, prefix=prefix) if each[2] in wanted]
    answers = name_offsets(binary, [offset for _, offset, _ in code])
    assert {function for _, _, function in code} == wanted
    assert [answer[:2] for answer in answers] == [[f"{at:x}", name] for at, _, name in code]


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("flags", ["-pie", "-no-pie", "-fcf-protection -Wl,-z,now"])
def test_functions_and_plt_stubs_are_named_from_each_linker(home, linker, flags):
    if "-fcf-protection" in flags and os.uname().machine != "x86_64":
        pytest.skip("needs x86-64")
    ibt = {"bfd": ["-Wl,-z,ibtplt"], "lld": ["-Wl,-z,force-ibt"]} if "now" in flags else {}
    options = [f"-fuse-ld={linker}", *flags.split(), *ibt.get(linker, [])]
    assert_named_as_by_objdump(build(home / "frames", "frames.c", *options))


@pytest.mark.parametrize("prefix", CROSS)
def test_functions_and_plt_stubs_are_named_on_other_architectures(home, prefix):
    source = home / "small.c"
    source.write_text(
        "int strcmp(const char *, const char *), clock(void); void qsort(void);\n"
        "#define F __attribute__((noipa)) int\n"
        "F leaf(void) { return clock() + 1; } F recurse(void) { qsort(); return leaf() + 1; }\n"
        "F compare(char **v) { return strcmp(v[0], v[1]) + 1; } F calls(void) { return 7; }\n"
        "F main(void) { return recurse() + calls(); }\n"
    )
    flags = ["-shared", "-fPIC", "-nostdlib", "-fvisibility=hidden"]
    library = build(home / "small", source, *flags, compiler=f"{prefix}gcc")
    assert_named_as_by_objdump(library, prefix)


@pytest.mark.parametrize("linker", LINKERS)
def test_a_program_from_each_linker_is_profiled(daemon, alice, home, linker):
    binary = build(home / "spinner", "spinner.c", f"-fuse-ld={linker}", "-Wl,--build-id")
    profile = record(alice, [binary, 40], "--call-graph", "dwarf")
    assert profile.top() == "spin_red"
    assert profile.share(lambda stack: "main" in stack) > 0.8
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", binary))[1]
    offsets = {offset for _, offset, name in instructions(binary) if name == "spin_red"}
    leaves = [leaf for leaf in profile.leaves() if leaf["function"] == "spin_red"]
    assert {leaf["buildId"] for leaf in leaves} == {build_id}
    assert {int(leaf["offset"], 16) for leaf in leaves} <= offsets


def test_a_function_without_a_symbol_never_gets_its_neighbours_name(daemon, alice, home):
    # The function then comes just after frame_dummy, whose symbol has no size.
    binary = build(home / "spinner", "spinner.c", "-O1", "-fno-toplevel-reorder", "-finline")
    starts = {name: offset for _, offset, name in reversed(instructions(binary))}.values()
    run("objcopy", "--strip-symbol=spin_red", "--strip-symbol=cpu_microseconds", binary)
    profile = record(alice, [binary, 40])
    assert profile.top() is None and "frame_dummy" not in profile.names()
    raw = [leaf for leaf in profile.leaves(binary) if not leaf["named"]]
    for leaf in raw:
        start = max(start for start in starts if start <= int(leaf["offset"], 16))
        assert leaf["function"] == f"spinner+{start:#x}"
    assert len({leaf["offset"] for leaf in raw}) > len({leaf["function"] for leaf in raw})


def split(home, *flags, name="spin_red"):
    """A stripped program, and the debug file that it links to."""
    binary = build(home / "spinner", "spinner.c", "-g", f"-DSPIN={name}", *flags)
    run("objcopy", "--only-keep-debug", binary, home / "spinner.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={home}/spinner.debug", binary)
    return binary, home / "spinner.debug"


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_debuglink_is_followed_only_to_the_right_file(daemon, alice, home, build_id):
    _, debug = split(home, f"-Wl,--build-id={build_id}", name="spin_blue")
    wrong = debug.read_bytes()
    binary, debug = split(home, f"-Wl,--build-id={build_id}")
    right = debug.read_bytes()
    debug.write_bytes(wrong)
    assert record(alice, [binary, 30]).top() is None
    (home / ".debug").mkdir()
    (home / ".debug/spinner.debug").write_bytes(right)
    profile = record(alice, [binary, 30], "--lines")
    assert profile.top() == "spin_red"
    assert any(leaf.get("file") == str(WORKLOADS / "spinner.c") for leaf in profile.leaves())


def test_a_debug_file_is_found_by_build_id(start_daemon, alice, home):
    binary, debug = split(home, "-Wl,--build-id=0x0123456789abcdef")
    folder = "/usr/lib/debug/.build-id/01"
    setup = f"mount -t tmpfs none /usr/lib/debug; mkdir -p {folder}; mv {debug} {folder}"
    start_daemon(setup=f"{setup}/23456789abcdef.debug")
    assert record(alice, [binary, 30]).top() == "spin_red"


@pytest.mark.parametrize("secret", ["file", "folder"])
def test_a_debug_file_that_the_user_cannot_read_gives_no_names(daemon, alice, bob, home, secret):
    binary, debug = split(home)
    (home / ".debug").mkdir(mode=0o700 if secret == "folder" else 0o755)
    debug = debug.rename(home / ".debug/spinner.debug")
    debug.chmod(0o600 if secret == "file" else 0o644)
    for path in debug, debug.parent:
        os.chown(path, bob.uid, bob.gid)
    assert record(bob, [binary, 30]).top() == "spin_red"
    assert record(alice, [binary, 30]).top() is None
    os.chown(debug, 0, 0)
    assert record(alice, [binary, 30]).top() is None


@pytest.mark.parametrize("programs_owner, name", [("root", None), ("bob", "spin_red")])
def test_a_debug_file_of_a_third_user_names_only_their_own_program(
    daemon, alice, bob, home, programs_owner, name
):
    binary, debug = split(home)
    os.chown(debug, bob.uid, bob.gid)
    os.chown(binary, bob.uid if programs_owner == "bob" else 0, 0)
    assert record(alice, [binary, 30]).top() == name


def test_mini_debug_info_is_read(daemon, alice, home):
    binary, debug = split(home)
    run("objcopy", "--strip-debug", debug)
    run("xz", debug)
    run("objcopy", f"--add-section=.gnu_debugdata={debug}.xz", binary)
    assert record(alice, [binary, 30]).top() == "spin_red"


def test_kernel_frames_have_the_names_in_kallsyms(start_daemon, root):
    start_daemon()
    with open("/proc/kallsyms") as kallsyms:
        rows = [line.split() for line in kallsyms]
    starts = sorted({int(row[0], 16) for row in rows})
    symbols = {(int(row[0], 16), row[2]) for row in rows}
    profile = record(root, [program("known"), "getppid", 300000], "-e", "cpu-clock:k")
    leaves = profile.leaves("[kernel]")
    assert len(leaves) > 10
    for leaf in leaves:
        start = starts[bisect.bisect(starts, int(leaf["offset"], 16)) - 1]
        assert (start, leaf["function"]) in symbols


CPP = """
#include <map>
#include <string>
namespace shapes {
struct Index {
    std::map<std::string, int> words;
    __attribute__((noinline)) void add(int n) {
        for (volatile int i = 0; i < 20000; i++) continue;
        words[std::to_string(n)]++;
    }
};
}
int main() { shapes::Index index; for (int i = 0; i < 3000; i++) index.add(i); }
"""


@pytest.fixture(scope="module")
def cpp_program(tmp_path_factory):
    source = tmp_path_factory.mktemp("cpp") / "index.cpp"
    source.write_text(CPP)
    return build(source.with_suffix(""), source, "-g", compiler="g++")


def test_cpp_names_are_demangled(daemon, alice, home, cpp_program):
    assert record(alice, [shutil.copy(cpp_program, home)]).top() == "shapes::Index::add"


def test_rust_names_are_demangled(daemon, alice, home):
    (home / "count.rs").write_text(
        "mod inner { #[inline(never)] pub fn spin() {\n"
        "    for i in 0..200_000_000u64 { unsafe { std::ptr::read_volatile(&i) }; } } }\n"
        "fn main() { inner::spin() }\n"
    )
    run("rustc", "-O", home / "count.rs", "-o", home / "count")
    assert record(alice, [home / "count"]).top() == "count::inner::spin"


def addr2line(binary, addresses):
    """[function, place, function, place...] for each address."""
    text = "".join(f"{address:x}\n" for address in addresses)
    blocks = re.split(r"^0x[0-9a-f]+\n", run("addr2line", "-aife", binary, input=text), flags=re.M)
    return [re.sub(r" \(discriminator \d+\)", "", block).splitlines() for block in blocks[1:]]


def assert_lines_agree(binary, code):
    """Returns how many of the instructions are in inlined code."""
    addresses = [address for address, _, _ in code]
    ours = name_offsets(binary, [offset for _, offset, _ in code], "lines")
    second = run("eu-addr2line", "-e", binary, input="".join(f"{at:#x}\n" for at in addresses))
    judges = zip(addr2line(binary, addresses), second.splitlines(), strict=True)
    for (address, *answer), (expected, second_opinion) in zip(ours, judges, strict=True):
        # We call the outermost function by its symbol, as without lines; addr2line by its DWARF.
        expected[-2] = answer[-2]
        file, _, line = expected[1].rpartition(":")
        if line == "?":
            expected[1] = "??:0"
        elif file != (our_file := answer[1].rpartition(":")[0]):
            # addr2line 2.40 mistakes file 1 of a DWARF 5 line table for the unit's own file.
            assert our_file.endswith(second_opinion.partition(":")[0]), address
            expected[1] = f"{our_file}:{line}"
        assert answer == expected, address
    return sum(len(answer) > 3 for answer in ours)


def test_lines_and_inlined_calls_of_cpp_agree_with_addr2line(cpp_program):
    assert assert_lines_agree(cpp_program, instructions(cpp_program, "-j", ".text")) > 300


def test_lines_and_inlined_calls_of_the_c_library_agree_with_addr2line():
    libc = os.path.realpath(run("gcc", "-print-file-name=libc.so.6").strip())
    build_id = re.search(r"Build ID: (..)(\w+)", run("readelf", "-n", libc))
    if not os.path.exists(f"/usr/lib/debug/.build-id/{build_id[1]}/{build_id[2]}.debug"):
        pytest.skip("needs libc6-dbg")
    code = random.Random(1).sample(instructions(libc, "-j", ".text"), 10000)
    assert assert_lines_agree(libc, code) > 1000


def test_sampled_frames_have_the_lines_that_addr2line_gives(daemon, alice, home):
    binary = build(home / "frames", "frames.c", "-g")
    profile = record(alice, [binary, 40, "calls", "library"], "--lines")
    ours = {
        int(leaf["fileAddress"], 16): f"{leaf['file']}:{leaf['line']}"
        for leaf in profile.leaves(binary)
        if not leaf["function"].endswith("@plt") and "file" in leaf
    }
    assert len(ours) > 5
    assert list(ours.values()) == [answer[1] for answer in addr2line(binary, ours)]
