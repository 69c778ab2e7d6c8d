"""Debug information in each of its forms, and debug files that only one user has."""

import json
import os
import re

import pytest

from harness import Process, program, wait_until
from profiles import WORKLOADS, build, record, run

INLINED = """
volatile long sink;
static inline __attribute__((always_inline)) void tiny(void) { for (long i = 0; i < 9e7; i++) sink += i; }
static inline __attribute__((always_inline)) void small(void) { tiny(); sink++; }
__attribute__((noinline)) void host(void) { small(); }
int main(void) { host(); return 0; }
"""


def inlined(home, name, *flags, compiler="gcc", text=INLINED):
    source = home / ("inlined.cc" if compiler == "g++" else "inlined.c")
    source.write_text(text)
    run(compiler, "-O2", "-g", *flags, source.name, "-o", name, cwd=home)
    return home / name


def share_of(user, binary, *names):
    return record(user, [binary], "-g", "--lines").share(lambda stack: stack[: len(names)] == list(names))


@pytest.mark.parametrize(
    "flags",
    [
        "-Wl,--compress-debug-sections=zstd",
        "-Wl,--compress-debug-sections=zlib",
        "-gsplit-dwarf",
        "-gsplit-dwarf -gdwarf-4",
    ],
)
def test_compressed_and_split_dwarf_has_its_inlined_functions(daemon, alice, home, flags):
    assert share_of(alice, inlined(home, "prog", *flags.split()), "tiny", "small", "host", "main") > 0.9


def test_a_package_of_split_dwarf_is_read(daemon, alice, home):
    binary = inlined(home, "prog", "-gsplit-dwarf", "-gdwarf-4")
    run("dwp", "-e", "prog", cwd=home)
    run("rm", *home.glob("*.dwo"))
    assert share_of(alice, binary, "tiny", "small", "host", "main") > 0.9


@pytest.mark.parametrize("flags", [[], ["--dwarf-5"]], ids=["altlink", "sup"])
def test_dwarf_that_two_files_share_is_read(daemon, alice, home, flags):
    binaries = [inlined(home, "one"), inlined(home, "two", "-O3")]
    run("dwz", *flags, "-m", home / "common", *binaries)
    assert share_of(alice, binaries[0], "tiny", "small", "host", "main") > 0.9


def test_inlined_cpp_keeps_its_qualified_names(daemon, alice, home):
    text = """
    volatile long sink;
    namespace io { namespace {
    struct Reader { __attribute__((always_inline)) void run() {
        [&]() __attribute__((always_inline)) { for (long i = 0; i < 9e7; i++) sink = sink + i; }();
    } }; } }
    __attribute__((noinline)) void host() { io::Reader().run(); }
    int main() { host(); }
    """
    profile = record(alice, [inlined(home, "prog", compiler="g++", text=text)], "-g", "--lines")
    method = r"io::.*Reader::run"
    assert profile.share(lambda stack: re.match(f"{method}.*lambda.*;{method};host;", ";".join(stack))) > 0.9


@pytest.fixture
def stripped(home):
    """A stripped program, whose debug file the daemon would not look for where it is."""
    binary = build(home / "spinner", "spinner.c", "-g", "-Wl,--build-id=0x0123456789abcdef")
    (home / "mine").mkdir()
    run("objcopy", "--only-keep-debug", binary, home / "mine/spinner.debug")
    run("strip", binary)
    return binary


def report(user, *arguments, **options):
    return json.loads(user.kperfctl(*arguments[:1], "--format", "json", *arguments[1:], **options).stdout)


def hottest(user, *arguments):
    """The leaf with the most samples."""
    user.kperfctl(arguments[0], "-o", f"{user.uid}.folded", *arguments[1:])
    lines = (user.home / f"{user.uid}.folded").read_text().splitlines()
    return max(lines, key=lambda line: int(line.split()[-1])).split()[0].split(";")[-1]


@pytest.mark.parametrize(
    "place",
    ["spinner.debug", ".build-id/01/23456789abcdef.debug", "usr/lib/debug/.build-id/01/23456789abcdef.debug"],
)
def test_a_folder_of_debug_files_names_only_its_users_frames(daemon, alice, bob, home, stripped, place):
    os.renames(home / "mine/spinner.debug", home / "debug files" / place)
    assert hottest(alice, "record", "-g", "--debug-dir", "debug files", "--", stripped, 50) == "spin_red"
    for user in alice, bob:
        assert hottest(user, "record", "-g", "--", stripped, 50).startswith("spinner+0x")


def test_a_saved_recording_is_named_later_with_its_lines_and_totals(daemon, alice, stripped):
    alice.kperfctl("record", "-o", "run.kperf", "--", stripped, 100)
    before, after = (report(alice, "report", "run.kperf", *flags) for flags in ([], ["--debug-dir", "mine"]))
    assert [warning["code"] for warning in before["warnings"]].count("unnamedFrames") == 1
    assert not {warning["code"] for warning in after["warnings"]} & {"unnamedFrames", "filtered"}
    assert (
        after["summary"]["namedFrames"] > 0.9 * after["summary"]["frames"] > before["summary"]["namedFrames"]
    )
    lines = alice.kperfctl(
        "report", "run.kperf", "--debug-dir", "mine", "--focus", "spin_red", "--format", "jsonl"
    )
    leaves = [json.loads(line)["frames"][0] for line in lines.stdout.splitlines()]
    assert leaves
    for leaf in leaves[:5]:
        assert leaf["file"] == str(WORKLOADS / "spinner.c")
        place = run("addr2line", "-e", stripped.parent / "mine/spinner.debug", leaf["offset"])
        assert re.search(r":(\d+)", place)[1] == str(leaf["line"])


@pytest.mark.parametrize("fault", ["another build", "cut", "fifo"])
def test_a_wrong_debug_file_gives_no_names_and_a_warning(daemon, alice, home, stripped, fault):
    debug = home / "mine/spinner.debug"
    if fault == "another build":
        build(debug, "spinner.c", "-g", "-DSPIN=spin_blue")
    elif fault == "cut":
        os.truncate(debug, 40)
    else:
        debug.unlink()
        os.mkfifo(debug)
    done = alice.kperfctl("record", "--debug-dir", "mine", "--", stripped, 50)
    assert "spinner+0x" in done.stdout + done.stderr and "No debug file with the build id" in done.stderr


@pytest.mark.parametrize(
    "flags, named", [(["--debug-dir", "absent"], "'absent'"), (["--debuginfod"], "DEBUGINFOD_URLS")]
)
def test_a_missing_folder_or_server_is_named_before_anything_runs(daemon, alice, home, flags, named):
    done = alice.kperfctl("record", *flags, "--", "touch", "ran", check=False)
    assert done.returncode != 0 and named in done.stderr and not (home / "ran").exists()


def test_debuginfod_is_asked_only_with_its_flag(daemon, alice, bob, home, stripped):
    # The server would listen on every interface, so it gets a network of its own.
    log = home / "debuginfod.log"
    serve = bob.command("debuginfod", "-vvv", "-d", ":memory:", "-p", "8002", "-F", "mine")
    script = f'ip link set lo up; exec "$@" 2>{log} >&2'
    server = Process(["unshare", "--net", "sh", "-ec", script, "sh", *serve], cwd=home, env=bob.environment)
    wait_until(lambda: log.exists() and "0123456789abcdef" in log.read_text())
    environment = alice.environment | {"DEBUGINFOD_URLS": "http://127.0.0.1:8002"}

    def folded(*flags):
        command = alice.command(
            program("kperfctl"), "record", *flags, "-o", "run.folded", "--", stripped, "50"
        )
        run("nsenter", "--net", "--target", server.pid, *command, cwd=home, env=environment)
        return (home / "run.folded").read_text()

    assert "spinner+0x" in folded("--debug-dir", "/") and "/buildid/" not in log.read_text()
    assert "spin_red" in folded("--debuginfod") and "/buildid/" in log.read_text()
