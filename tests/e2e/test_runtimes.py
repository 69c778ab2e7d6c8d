"""Python, Java and Go, as they run with their default flags."""

import contextlib
import json
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from harness import BUILD, Workload, program, wait_until
from harness.processes import cleanups
from profiles import paused, run
from runtimes import GOS, JAVAS, PYTHONS, Recording, count, go_program, java, line_of, prefix
from runtimes import programs, python, recording, running

TOLERANCE = 0.04
FORBIDDEN = "[default]\nallow = own\nruntime-frames = no\n"
SYMBOLIZER_FAULTS = {"symbolizerRestarted", "symbolizerFailed", "symbolizerSlow", "fileBarred"}


def heavy_share(profile, callers, heavy, light):
    """Checks that nearly all stacks are whole and right, and gives the share of the larger part."""
    counts = [profile.count(f"{callers};{part}") for part in (heavy, light)]
    assert profile.whole >= 0.95, profile.warnings
    assert sum(counts) >= 0.9 * profile.count(), profile.folded
    return counts[0] / sum(counts)


def python_share(profile):
    return heavy_share(profile, "<module>;main;repeat;split", "heavy;burn", "light;burn")


def java_share(profile):
    own = "\n".join(line for line in profile.folded.splitlines() if "Split.main" in line)
    profile.folded = own  # The JVM's compilers and collectors have threads of their own.
    return heavy_share(profile, "Split.main;Split.repeat;Split.split", "Split.heavy", "Split.light")


def go_share(profile):
    return heavy_share(profile, "main.main;main.split", "main.heavy;main.burn", "main.light;main.burn")


def mostly(items, expected):
    return sum(item in expected for item in items) >= 0.9 * len(items) > 0


@pytest.mark.parametrize("spec", PYTHONS)
def test_a_running_python_has_its_functions_lines_and_shares(daemon, alice, spec):
    profile = recording(alice, python(alice, spec))
    assert python_share(profile) == pytest.approx(0.75, abs=TOLERANCE)
    assert mostly(profile.lines("heavy"), [("split.py", line_of("split.py", "heavy"))])
    assert mostly(
        profile.lines("burn"), [("split.py", line_of("split.py", mark)) for mark in ("loop", "sum")]
    )
    if spec not in ("python=3.9", "python=3.10"):
        assert re.search(
            r"[1-9]\d* have approximate frames, and \d+ .* rejected", profile.warnings["approximatePython"]
        )


@pytest.mark.parametrize("spec", PYTHONS)
def test_what_an_earlier_call_left_in_a_native_frame_hides_no_python_function(daemon, alice, spec):
    profile = recording(alice, python(alice, spec, "highlighting"))
    assert profile.share("[unknown Python frames]") < 0.1, profile.folded
    assert profile.share("get_tokens_unprocessed") > 0.7, profile.folded


# The documented budget is 32 reads a sample, less the frames walked, with 256 samples' worth saved for a process
# and 1,024 for all. The rest is for the first read after each sample, and for the code of each process.
@pytest.mark.parametrize("shape, saved, each", [("shallow", 256, 48), ("deep", 256, 32), ("forking", 1024, 32)])
def test_a_python_whose_frames_are_always_new_gets_a_limited_number_of_reads(daemon, alice, shape, saved, each):
    profile = recording(alice, python(alice, shape=shape))
    (symbolizer,) = daemon.symbolizer_pids
    reads = int(re.search(r"syscr: (\d+)", Path(f"/proc/{symbolizer}/io").read_text())[1])
    # A fork spends much of its life in starting and ending, and may be gone before it is read.
    assert profile.share("made") > (0.2 if shape == "forking" else 0.5) and profile.count("[unknown Python frames]")
    assert reads < 32 * saved + each * profile.count()


def test_a_python_is_read_at_a_low_rate_too(daemon, alice):
    target = python(alice)
    profile = Recording(alice, target.pid, lambda: [target.work() for _ in range(2)], "-F", "99")
    assert profile.share("<module>;main;repeat;split;") > 0.9, profile.folded


@pytest.mark.parametrize("spec", PYTHONS)
def test_python_functions_are_in_their_place_among_native_frames_in_every_thread(daemon, alice, spec):
    profile = recording(alice, python(alice, spec, "threads"))
    assert (
        profile.share("run;repeat;split;") > 0.35 and profile.share("run;repeat;callback;größe;burn") > 0.35
    ), profile.folded
    assert "unnamedFrames" not in profile.warnings
    every = profile.read("folded", "--all-frames")
    assert count(every, ";callback;größe") == 0
    assert re.search(r";callback;.+;_PyEval_EvalFrameDefault;größe;", every)
    assert "_PyEval_EvalFrameDefault" not in "".join(re.findall(".*;burn.*", profile.folded))


@pytest.mark.slow
def test_a_saved_recording_keeps_the_frames_of_the_interpreter(daemon, alice, home):
    alice.kperfctl(
        "record", "-g", "-o", "run.kperf", "--", "/usr/bin/python3", programs() / "split.py", input="\n"
    )
    assert count(alice.kperfctl("report", "run.kperf", "--format", "folded").stdout, "split;heavy;burn") > 300
    assert (
        "_PyEval_EvalFrameDefault;"
        in alice.kperfctl("report", "run.kperf", "--all-frames", "--format", "folded").stdout
    )


@pytest.mark.slow
def test_a_forked_python_is_named_from_its_own_memory(daemon, alice):
    profile = recording(alice, python(alice, shape="forks"))
    for sample in profile.samples:
        assert not {"split", "callback"} <= set(sample["stack"])
    pids = [
        {sample["pid"] for sample in profile.samples if name in sample["stack"]}
        for name in ("split", "größe")
    ]
    assert len(pids[0]) == len(pids[1]) == 1 and pids[0] != pids[1]


@pytest.mark.parametrize("spec", PYTHONS)
def test_a_python_that_scribbles_over_its_code_gives_no_false_name(daemon, alice, spec):
    profile = recording(alice, python(alice, spec, "scribbling"))
    assert not SYMBOLIZER_FAULTS & set(profile.warnings)
    assert profile.share("[unknown Python frames]") > 0.5
    frames = (frame for sample in profile.samples for frame in sample["frames"])
    names = {
        frame["function"] for frame in frames if frame["kind"] == "runtime" and "split.py" in frame["module"]
    }
    assert names <= {"<module>", "main", "repeat", "scribbling", "victim", "<listcomp>"}


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["python3", "python=3.9", "python=3.14"])
def test_code_that_python_frees_never_has_another_functions_file(daemon, alice, spec):
    profile = recording(alice, python(alice, spec, "unloading"))
    assert not SYMBOLIZER_FAULTS & set(profile.warnings)
    assert profile.share("burn") > 0.5
    # Each takes the address of the last, and must not keep its name.
    assert len(set(re.findall(r"made\d+", profile.folded))) > 10
    for sample in profile.samples:
        for frame in sample["frames"]:
            if frame["function"].startswith("made"):
                assert frame["file"] == frame["function"].replace("made", "file")


@pytest.mark.slow
def test_a_python_that_keeps_calling_exec_never_gets_the_next_images_names(daemon, alice):
    profile = recording(alice, python(alice, shape="execs"))
    assert not SYMBOLIZER_FAULTS & set(profile.warnings)
    assert profile.count("burn")
    for stack in (set(sample["stack"]) for sample in profile.samples):
        assert not (stack & {"callback", "größe"} and stack & {"split", "heavy", "light"})


@pytest.mark.slow
def test_a_python_that_is_gone_before_it_is_read_has_a_warning(daemon, alice):
    target = python(alice)

    def work():
        with paused(daemon):
            target.finish("\n")

    profile = Recording(alice, target.pid, work, "-F", "99")
    assert not profile.count("burn") and "exited" in profile.warnings["unreadPython"]


@pytest.fixture
def hanging_pythons(daemon, home):
    """Starts, for each user that it is given, a Python whose memory cannot be read without hanging."""
    if not (BUILD / "tests/tools/hung-fs").exists() or not Path("/dev/fuse").exists():
        pytest.skip("needs libfuse3 and /dev/fuse")

    def start(user):
        mount = Path(tempfile.mkdtemp(dir=home))
        server = Workload([program("hung-fs"), program("spin-red"), mount, user.uid, "read"])
        command = user.command(
            "env", f"HUNG={mount}/program", "/usr/bin/python3", programs() / "split.py", "hanging"
        )
        target = Workload(["nsenter", "-m", "-t", server.pid, *command])
        cleanups.callback(server.destroy)  # First, as nothing else ends the read.
        return target

    return lambda *users: [start(user) for user in users]


def after_hangs(user, hanging, bystander):
    """Each of those is met and given up on; then the bystander works in the same session."""

    def gave_up_on(session, target):
        return f'"pid":{target.pid},' in user.kperfctl("read", session, "--format", "jsonl").stdout

    def work():
        session = json.loads(user.kperfctl("sessions", "--format", "json").stdout)["sessions"][0]["id"]
        for target in hanging:
            target.work()
            wait_until(lambda target=target: gave_up_on(session, target))
        bystander.work()

    profile = Recording(user, ",".join(str(each.pid) for each in [*hanging, bystander]), work, "-F", "199")
    assert "hung" in profile.warnings["unreadPython"] and not profile.count("victim")
    assert SYMBOLIZER_FAULTS & set(profile.warnings) == {"symbolizerRestarted"} and profile.whole > 0.95
    return profile


@pytest.mark.slow
def test_memory_that_hangs_costs_no_other_user_their_names(hanging_pythons, root, alice, bob):
    assert after_hangs(root, hanging_pythons(*[alice] * 3), python(bob)).count("split;heavy;burn") > 100
    assert recording(alice, python(alice)).share("burn") > 0.9


@pytest.mark.slow
def test_ones_own_memory_that_hangs_costs_only_that_process(hanging_pythons, alice):
    assert after_hangs(alice, hanging_pythons(alice), python(alice)).count("split;heavy;burn") > 100


@pytest.mark.slow
def test_after_three_hangs_no_memory_is_read_and_native_code_is_still_named(
    hanging_pythons, root, make_user, bob
):
    hanging = hanging_pythons(*(make_user(54010 + index) for index in range(3)))
    profile = after_hangs(root, hanging, python(bob))
    assert not profile.count("burn") and profile.share("_PyEval_EvalFrameDefault") > 0.95


@pytest.mark.slow
def test_a_page_of_a_userfaultfd_is_not_waited_for(daemon, root):
    profile = recording(root, python(root, shape="hanging"))
    assert not SYMBOLIZER_FAULTS & set(profile.warnings)
    assert profile.share("[unknown Python frames]") > 0.9


def test_a_packages_first_file_is_shown_with_its_folder(daemon, alice):
    script = "import re; re.findall('a.*?b', 'a' * 8000)"
    text = alice.kperfctl("record", "-g", "--", "/usr/bin/python3", "-c", script).stderr
    assert re.search(r"findall +re/__init__\.py", text), text


def test_without_stacks_the_flag_is_named(daemon, alice):
    done = alice.kperfctl("record", "--", "/usr/bin/python3", "-c", "sum(range(10**7))")
    assert "python3" in done.stderr and "Use -g" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "spec, named", [("python=3.8", "3.8 or earlier"), ("python-freethreading=3.14", "3.14, free-threaded")]
)
def test_a_version_that_cannot_be_read_is_named_with_the_flag_that_helps(daemon, alice, spec, named):
    profile = recording(alice, python(alice, spec))
    assert re.search(f"Python {named}.*-X perf", profile.warnings["unreadPython"]) and not profile.count(
        "burn"
    )


@contextlib.contextmanager
def removing_maps(target):
    try:
        yield target
    finally:
        Path(f"/tmp/perf-{target.pid}.map").unlink(missing_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["python=3.12", "python=3.13", "python=3.14"])
def test_pythons_trampolines_cut_no_stack_and_serve_where_memory_may_not_be_read(daemon, alice, spec):
    with removing_maps(python(alice, spec, flags=["-X", "perf"])) as target:
        assert python_share(recording(alice, target)) == pytest.approx(0.75, abs=TOLERANCE)
        daemon.reload(FORBIDDEN)
        profile = recording(alice, target)
    assert profile.whole >= 0.95 and "-X perf" in profile.warnings["unreadPython"]
    assert profile.share("py::heavy", "py::main") == pytest.approx(0.75, abs=TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["python=3.12", "python=3.13", "python=3.14"])
@pytest.mark.parametrize("flags", [[], ["-X", "perf"]], ids=["plain", "trampolines"])
def test_callers_that_were_never_read_are_unknown_unless_they_have_trampolines(daemon, alice, spec, flags):
    def work():
        with paused(daemon):
            target.work()

    with removing_maps(python(alice, spec, flags=flags)) as target:
        profile = Recording(alice, target.pid, work, "-F", "99")
    if flags:
        assert profile.share("<module>;main;repeat;split;") > 0.9
    else:
        assert profile.share("[unknown Python frames];burn") > 0.9 and not profile.count("heavy;burn")
        assert "-X perf" in profile.warnings["approximatePython"]


@pytest.mark.slow
def test_a_new_policy_ends_the_reading_of_a_running_session(daemon, alice):
    target = python(alice)

    def work():
        target.work()
        alice.kperfctl(
            "read", json.loads(alice.kperfctl("sessions", "--format", "json").stdout)["sessions"][0]["id"]
        )
        daemon.reload(FORBIDDEN)
        target.work()
        target.work()

    profile = Recording(alice, target.pid, work)
    assert profile.share("burn") > 0.25 and not any(
        "burn" in sample["stack"] for sample in profile.samples[-300:]
    )


@pytest.mark.slow
def test_a_web_application_in_a_container_has_its_views_and_its_c_extension(daemon, root, alice, home):
    (home / "shop.py").write_text(
        "import flask, time\n"
        "app = flask.Flask('shop')\n"
        "page = app.jinja_env.from_string('{% for row in rows %}<li>{{ row }}{% endfor %}')\n"
        "@app.route('/')\n"
        "def listing(): return page.render(rows=['<a & b>' * 300] * 300)\n"
        "input('ready\\n')\n"
        "while time.process_time() < 2: app.test_client().get('/')\n"
        "input('done\\n')\n"
    )
    outer = Workload(
        [
            "unshare",
            "--pid",
            "--mount-proc",
            "--kill-child",
            *alice.command("/usr/bin/python3", home / "shop.py"),
        ]
    )
    profile = Recording(root, run("pgrep", "-P", outer.pid).strip(), outer.work)
    assert profile.whole >= 0.95 and profile.share("Flask.dispatch_request;listing;Template.render") > 0.3
    assert profile.share(";root;_speedups") > 0.2


@pytest.mark.slow
def test_the_policy_can_forbid_reading_memory(start_daemon, alice, bob):
    start_daemon(f"{FORBIDDEN}[user {bob.uid}]\nRuntime_Frames = Yes\n")
    profile = recording(alice, python(alice))
    assert not profile.count("burn") and "runtime-frames = no" in profile.warnings["unreadPython"]
    assert recording(bob, python(bob)).share("burn") > 0.9


def test_only_the_symbolizer_holds_a_targets_memory_and_only_to_read(daemon, alice):
    target = python(alice)
    assert recording(alice, target).count("burn")
    holders = []
    for pid in daemon.pids():
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            if fd.resolve() == Path(f"/proc/{target.pid}/mem"):
                holders.append((Path(f"/proc/{pid}/comm").read_text().strip(), fd.lstat().st_mode & 0o200))
    assert holders == [("kperfd-symbols", 0)]


@pytest.mark.slow
def test_python_agrees_with_py_spy(daemon, root, home):
    target = python(root)
    spy = root.spawn(
        prefix("py-spy") / "bin/py-spy",
        "record",
        "-r",
        "500",
        "-f",
        "raw",
        "--nolineno",
        "-o",
        "spy",
        "-p",
        target.pid,
    )
    assert "Sampling" in spy.read_line()
    ours = python_share(Recording(root, target.pid, lambda: [target.work() for _ in range(4)]))
    target.finish()
    spy.finish(check=False)  # It is not the target's parent, and says so.
    theirs = (home / "spy").read_text()
    assert ours == pytest.approx(count(theirs, ";heavy") / count(theirs, ";burn"), abs=TOLERANCE)


@pytest.mark.parametrize("spec", JAVAS)
def test_a_running_jvm_has_its_methods_lines_and_shares(daemon, alice, spec):
    profile = recording(alice, java(alice, spec))
    assert java_share(profile) == pytest.approx(0.75, abs=TOLERANCE)
    assert mostly(profile.lines("Split.heavy"), [("Split.java", line_of("Split.java", "heavy"))])
    assert "DebugNonSafepoints" in profile.warnings["approximateJava"]
    assert "JavaCalls::call_helper" not in profile.folded
    assert "JavaCalls::call_helper" in profile.read("folded", "--all-frames")


@pytest.mark.slow
@pytest.mark.parametrize("spec", JAVAS)
@pytest.mark.parametrize("mode", ["-Xint", "-XX:+DebugNonSafepoints"])
def test_interpreted_and_inlined_methods_have_their_lines(daemon, alice, spec, mode):
    profile = recording(alice, java(alice, spec, flags=["-XX:+UnlockDiagnosticVMOptions", mode]))
    assert profile.whole >= 0.95 and profile.share("Split.heavy;Split.burn;Split.mix", "Split.main") > 0.02
    assert mostly(profile.lines("Split.mix"), [("Split.java", line_of("Split.java", "mix"))])
    assert profile.count("Split.heavy;Split.mix") <= 0.02 * profile.count()


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["openjdk=21", "openjdk=25"])  # 17 is slower to reuse the place.
def test_compiled_code_never_has_the_name_of_what_was_there_before(daemon, alice, spec):
    flags = ["-Xbatch", "-XX:-TieredCompilation", "-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,*::burn"]
    profile = recording(alice, running(alice, spec, "java", *flags, "-cp", programs(), "Twins"))
    named = Counter((s["comm"], s["stack"][0]) for s in profile.samples if s["stack"][0].endswith(".burn"))
    assert set(named) == {("First", "Twins$First.burn"), ("Second", "Twins$Second.burn")}, named


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["java", "openjdk=25"])
def test_a_jvm_that_unloads_its_code_gives_no_false_name(daemon, alice, spec):
    profile = recording(alice, java(alice, spec, "unloading"))
    assert not SYMBOLIZER_FAULTS & set(profile.warnings) and profile.whole >= 0.95
    assert profile.share("Split.unloading;", "Split.burn") > 0.95


@pytest.mark.slow
def test_the_remedy_for_a_jvm_that_may_not_be_read_names_its_methods(start_daemon, alice):
    start_daemon(FORBIDDEN)
    with removing_maps(java(alice, flags=["-XX:+PreserveFramePointer"])) as target:
        warning = recording(alice, target).warnings["unreadJava"]
        assert "-XX:+PreserveFramePointer" in warning and "jcmd PID Compiler.perfmap" in warning
        alice.run("jcmd", target.pid, "Compiler.perfmap")
        profile = recording(alice, target)
    assert profile.share("Split.burn", "JavaMain") > 0.9


@pytest.mark.slow
def test_java_agrees_with_its_flight_recorder(daemon, alice, home):
    flags = [
        "-Xlog:jfr+startup=off",
        "-XX:StartFlightRecording=filename=run.jfr,jdk.ExecutionSample#period=2ms",
    ]
    target = java(alice, flags=flags)
    ours = java_share(Recording(alice, target.pid, lambda: [target.work() for _ in range(4)]))
    target.finish()
    theirs = run("/usr/bin/jfr", "print", "--events", "jdk.ExecutionSample", home / "run.jfr")
    assert ours == pytest.approx(theirs.count("Split.heavy") / theirs.count("Split.burn"), abs=TOLERANCE)


@pytest.mark.slow
def test_javac_has_whole_stacks_from_its_main(daemon, alice, home):
    shutil.copy(Path(__file__).parents[1] / "workloads/Split.java", home)
    alice.kperfctl("record", "-g", "-o", "run.folded", "-o", "run.json", "--", "/usr/bin/javac", "Split.java")
    summary, folded = (
        json.loads((home / "run.json").read_text())["summary"],
        (home / "run.folded").read_text(),
    )
    assert summary["wholeStacks"] >= 0.95 * summary["stacks"]
    assert count(folded, "com.sun.tools.javac.Main.main;") >= 0.95 * count(folded, "com.sun.tools.javac") > 0


@pytest.mark.parametrize("spec", GOS)
@pytest.mark.parametrize(
    "flags",
    [
        ["-ldflags=-s -w"],
        pytest.param(["-buildmode=pie", "-ldflags=-s -w"], marks=pytest.mark.slow),
        pytest.param([], marks=pytest.mark.slow),
    ],
    ids=["stripped", "pie", "plain"],
)
def test_a_running_go_program_has_its_functions_lines_and_shares(daemon, alice, spec, flags):
    profile = recording(alice, alice.workload(go_program(spec, *flags)), "--lines")
    assert go_share(profile) == pytest.approx(0.75, abs=TOLERANCE)
    assert profile.share("main.burn;main.mix") > 0.5
    assert mostly(profile.lines("main.heavy"), [("split.go", line_of("split.go", "heavy"))])


@pytest.mark.parametrize("spec", GOS)
def test_work_on_gos_system_stack_has_its_goroutine(daemon, alice, spec):
    profile = recording(alice, alice.workload(go_program(spec, "-ldflags=-s -w"), "systemstack"))
    stacks = re.findall(r".*runtime\.systemstack.*", profile.folded)
    assert count("\n".join(stacks), "main.main;main.systemstack;") >= 0.95 * count("\n".join(stacks)) > 100
    assert profile.whole >= 0.95
    first_rows = [
        re.search(r"Self .*\n(.*)", profile.read("text", *flags))[1] for flags in ([], ["--all-frames"])
    ]
    assert " main.systemstack " in first_rows[0] and " runtime." in first_rows[1]


@pytest.mark.slow
def test_the_go_compiler_has_whole_named_stacks(daemon, alice, home):
    command = ["/usr/bin/go", "build", "-a", "strconv"]
    alice.kperfctl("record", "-g", "--comm", "compile", "-o", "run.folded", "-o", "run.json", "--", *command)
    summary = json.loads((home / "run.json").read_text())["summary"]
    assert summary["wholeStacks"] >= 0.95 * summary["stacks"]
    assert count((home / "run.folded").read_text(), ";cmd/compile/internal/ssa.Compile;") > 50


@pytest.mark.slow
def test_c_that_go_calls_has_its_goroutine(daemon, alice):
    profile = recording(alice, alice.workload(go_program("go", cgo=True), "cgo"))
    assert profile.whole >= 0.95
    assert (
        count("\n".join(re.findall(".*main.main;main.callC;.*", profile.folded)), "c_outer;c_burn")
        > 0.9 * profile.count()
    )


@pytest.mark.slow
def test_go_agrees_with_its_own_profiler(daemon, alice, home):
    target = alice.workload(go_program("go"), "split", "own.pprof")
    # Go samples at 100 Hz: it takes 2,000 samples for the tolerance to be four standard errors.
    ours = go_share(Recording(alice, target.pid, lambda: [target.work() for _ in range(20)]))
    target.finish()
    top = run("/usr/bin/go", "tool", "pprof", "-top", home / "own.pprof")
    heavy, light = (float(re.search(rf"([\d.]+)% +main\.{name}\n", top)[1]) for name in ("heavy", "light"))
    assert ours == pytest.approx(heavy / (heavy + light), abs=TOLERANCE)
