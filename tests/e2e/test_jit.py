"""Names for generated code, from /tmp/perf-PID.map or a jitdump."""

import json
import os
import shutil
import struct
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import Workload, program
from profiles import WORKLOADS, Profile, record, record_work, run, start, stop
from runtimes import count, prefix


class Jit(Workload):
    """A process with generated code, and a /tmp of its own where the test writes its map."""

    def __init__(self, user, *command, own_pids=False):
        self.user = user
        self.tmp = user.home / "tmp"
        self.tmp.mkdir()
        self.tmp.chmod(0o1777)
        # The programs are under /tmp too, so they are copied into the new one.
        for name in "as-user", "jit":
            shutil.copy(program(name), self.tmp)
        as_user = ["/tmp/as-user", *user.command(*(command or ["/tmp/jit"]))[1:]]
        namespaces = ["--mount", *(["--pid", "--fork", "--kill-child"] if own_pids else [])]
        script = f'mount --bind {self.tmp} /tmp; cd /tmp; exec "$@"'
        super().__init__(["unshare", *namespaces, "sh", "-ec", script, "sh", *as_user])
        self.map = self.tmp / f"perf-{1 if own_pids else self.pid}.map"

    def name(self, name, path=None):
        with (path or self.map).open("a") as file:
            file.write(f"{self.address[2:]} 100 {name}\n")
            os.fchown(file.fileno(), self.user.uid, self.user.gid)


@pytest.mark.threaded
def test_a_map_is_followed_from_before_it_exists_until_after_the_exit(daemon, alice):
    jit = Jit(alice)
    session = start(alice, jit)
    jit.work()
    assert Profile(alice, session).top() is None
    for name in "first version", "second version":
        jit.name(name)
        # A change is noticed with the next batch of samples, and holds for those after it.
        for _ in range(2):
            jit.work()
            profile = Profile(alice, session)
        assert profile.names()[name] > 50
    jit.work()
    jit.finish()
    jit.map.unlink()
    names = stop(alice, session).names()
    assert names["first version"] == profile.names()["first version"]
    assert names["second version"] > profile.names()["second version"] + 50


def test_a_map_is_found_by_the_targets_own_pid(daemon, root, alice):
    jit = Jit(alice, own_pids=True)
    session = start(root, SimpleNamespace(pid=run("pgrep", "-P", jit.pid).strip()))
    jit.name("inside")
    jit.work()
    jit.finish()
    assert stop(root, session).top("[jit]") == "inside"


@pytest.mark.parametrize("fault", ["foreign", "symlink", "secret", "stale", "fifo"])
def test_a_map_that_is_not_the_targets_is_refused(daemon, alice, bob, fault):
    jit = Jit(alice)
    if fault == "symlink":
        jit.name("wrong", jit.tmp / "other")
        jit.map.symlink_to("other")
    elif fault == "fifo":
        os.mkfifo(jit.map)
        os.chown(jit.map, alice.uid, alice.gid)
    else:
        jit.name("wrong")
    if fault == "foreign":
        os.chown(jit.map, bob.uid, bob.gid)
    elif fault == "secret":
        os.chown(jit.map, 0, 0)
        jit.map.chmod(0o600)
    elif fault == "stale":
        os.utime(jit.map, (0, jit.map.stat().st_mtime - 3600))
    profile = record_work(alice, jit)
    assert profile.top() is None
    assert jit.map.name in profile.warnings["jitMapRefused"]


@pytest.mark.parametrize("fault, code", [("corrupt", "fileDamaged"), ("huge", "fileTooBig")])
def test_a_bad_map_leaves_raw_frames_and_a_warning(daemon, alice, fault, code):
    jit = Jit(alice)
    jit.name("lost")
    if fault == "huge":
        os.truncate(jit.map, 1 << 40)
    else:
        jit.map.write_bytes(bytes(range(256)) * 100)
    profile = record_work(alice, jit)
    assert profile.top() is None
    assert jit.map.name in profile.warnings[code]


NODE = """
function fibonacci(n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
console.log("ready");
process.stdin.once("data", () => {
    for (const start = process.cpuUsage(); process.cpuUsage(start).user < 300000;) fibonacci(25);
    console.log("done");
});
"""


def test_node_has_names_and_whole_stacks(daemon, alice):
    if not shutil.which("node"):
        pytest.skip("needs node")
    node = Jit(alice, shutil.which("node"), "--perf-basic-prof", "-e", NODE)
    profile = record_work(alice, node, "--call-graph", "dwarf,32768")
    assert "fibonacci" in profile.top()
    assert profile.share(lambda stack: "fibonacci" in stack[0] and "node::Start" in stack) > 0.7
    assert profile.summary["wholeStacks"] > 0.9 * profile.summary["stacks"]


def test_node_without_its_flag_is_told_of_it_though_most_frames_are_named(daemon, alice):
    if not shutil.which("node"):
        pytest.skip("needs node")
    script = "function spin() { for (let i = 0; i < 2e8; i++); } spin()"
    profile = record(alice, [shutil.which("node"), "-e", script], "-g")
    assert profile.summary["namedFrames"] > 0.7 * profile.summary["frames"]
    assert "--perf-basic-prof" in profile.warnings["unnamedFrames"]


def dump_record(kind, time_ns, body):
    return struct.pack("IIQ", kind, 16 + len(body), time_ns) + body


def dump_code(address, name, time_ns, line):
    lines = dump_record(2, time_ns, struct.pack("QQQii", address, 1, address, line, 0) + b"made.js\0")
    return lines + dump_record(
        0, time_ns, struct.pack("IIQQQQ", 0, 0, address, address, 256, 0) + name + b"\0"
    )


DUMP_HEADER = struct.pack("6I2Q", 0x4A695444, 1, 40, 0, 0, 0, 0, 0)


def launch(user, *arguments):
    """Records the workload as a command."""
    command = ["record", "-F", "2000", "--lines", "-o", "run.jsonl", "--", program("jit"), *arguments]
    return user.workload(program("kperfctl"), *command)


def recorded_leaves(user):
    samples = [json.loads(line) for line in (user.home / "run.jsonl").read_text().splitlines()]
    return [sample["frames"][0] for sample in samples if sample["frames"][0]["kind"] == "jit"]


def test_a_map_that_a_command_writes_as_it_exits_names_all_its_samples(daemon, alice):
    target = launch(alice)
    path = Path(f"/tmp/perf-{run('pgrep', '-P', target.pid).strip()}.map")
    try:
        for _ in range(12):
            target.work()
        alice.run("tee", path, input=f"{target.address} 100 late\n")
        target.finish()
    finally:
        path.unlink()
    assert {leaf["function"] for leaf in recorded_leaves(alice)} == {"late"}


@pytest.mark.slow
def test_a_jitdump_that_is_written_late_names_each_sample_as_of_its_time(daemon, alice, home):
    target = launch(alice, "dump")
    content = DUMP_HEADER
    for line, name in enumerate([b"first", b"second"], 1):
        content += dump_code(int(target.address, 16), name, time.monotonic_ns(), line)
        # Code is looked up again each second or so, while it waits for its name.
        until = time.monotonic() + 2 * (line == 2)
        for _ in range(4):
            target.work()
        while time.monotonic() < until:
            target.work()
    next(home.glob("jit-*.dump")).write_bytes(content + dump_record(0, 0, bytes(100))[:50])
    target.finish()
    leaves = [(leaf["function"], leaf["file"], leaf["line"]) for leaf in recorded_leaves(alice)]
    assert set(leaves) == {("first", "made.js", 1), ("second", "made.js", 2)}
    assert leaves[0][0] == "first" and leaves[-1][0] == "second"


@pytest.mark.parametrize("viewer", ["own", "system"])
def test_a_running_targets_jitdump_is_read_and_a_damaged_one_named(start_daemon, alice, bob, home, viewer):
    start_daemon("[default]\nallow = own, system-sample\n")
    user = alice if viewer == "own" else bob
    target = alice.workload(program("jit"), "dump")
    dump = home / f"jit-{target.pid}.dump"
    dump.write_bytes(DUMP_HEADER + dump_code(int(target.address, 16), b"made", 0, 1))
    assert record_work(user, target).top() == "made"
    dump.write_bytes(DUMP_HEADER + bytes(16))
    profile = record_work(user, target)
    assert profile.top() is None and dump.name in profile.warnings["fileDamaged"]


def test_nodes_jitdump_names_its_functions(daemon, alice, home):
    script = NODE.replace('console.log("ready");', "")
    alice.kperfctl(
        "record",
        "-g",
        "-o",
        "run.folded",
        "--",
        shutil.which("node"),
        "--perf-prof",
        "-e",
        script,
        input="\n",
    )
    assert count((home / "run.folded").read_text(), "fibonacci") > 200


def folded_with_own_tmp(root, *command, **options):
    """Root's profile of a command from the cache, whose files in /tmp go with it."""
    wrapper = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none /tmp; exec "$@"', "sh"]
    root.kperfctl("record", "-g", "-o", "run.folded", "--", *wrapper, *command, **options)
    return (root.home / "run.folded").read_text()


@pytest.mark.slow
def test_pythons_jitdump_names_its_functions(start_daemon, root):
    start_daemon("[default]\nruntime-frames = no\n")
    python = prefix("python=3.13") / "bin/python3"
    folded = folded_with_own_tmp(root, python, "-X", "perf_jit", "-c", (WORKLOADS / "split.py").read_text(), input="\n")
    assert count(folded, "py::heavy") / count(folded, "py::split") == pytest.approx(0.75, abs=0.04)


CSHARP = """
using System.Runtime.CompilerServices;
class Split {
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Burn(long turns) { long sum = 1; while (turns-- > 0) sum = sum * 31 % 1000003; return sum; }
    [MethodImpl(MethodImplOptions.NoInlining)] static long Heavy() => Burn(3000000) + 1;
    [MethodImpl(MethodImplOptions.NoInlining)] static long Light() => Burn(1000000) + 1;
    static void Main() { for (int i = 0; i < 100; i++) _ = Heavy() + Light(); }
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["2", "3"], ids=["jitdump", "map"])
def test_dotnet_has_names_and_callers(daemon, root, home, setting):
    dotnet = prefix("dotnet-sdk=10") / "lib/dotnet"
    environment = {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", "DOTNET_EnableDiagnostics_IPC": "0"}
    (home / "split.cs").write_text(CSHARP)
    (home / "split.runtimeconfig.json").write_text(
        '{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "10.0.0"}}}'
    )
    compiler, library = (
        next(dotnet.glob(each))
        for each in (
            "sdk/*/Roslyn/bincore/csc.dll",
            "packs/Microsoft.NETCore.App.Ref/*/ref/*/System.Runtime.dll",
        )
    )
    root.run(
        dotnet / "dotnet", compiler, "-o", f"-r:{library}", "-out:split.dll", "split.cs", env=environment
    )
    environment |= {
        "DOTNET_PerfMapEnabled": setting,
        "DOTNET_PerfMapJitDumpPath": str(home) if setting == "2" else "/tmp",
    }
    # A method that is replaced while it runs hides its caller.
    environment["DOTNET_TieredCompilation"] = "0"
    # Otherwise .NET 10 fails to copy a block of stubs into its jitdump, and writes no more.
    environment["DOTNET_PerfMapStubGranularity"] = "2"
    command = [dotnet / "dotnet", "split.dll"]
    done = root.kperfctl(
        "record",
        "-g",
        "-o",
        "run.folded",
        "--",
        "sh",
        "-c",
        'echo $$ >pid; exec "$@"',
        "sh",
        *command,
        env=environment,
    )
    for name in "perf", "perfinfo":
        Path(f"/tmp/{name}-{(home / 'pid').read_text().strip()}.map").unlink(missing_ok=True)
    folded = (home / "run.folded").read_text()
    assert count(folded, "Split::Heavy") / count(folded, "Split::Burn") == pytest.approx(0.75, abs=0.04)
    assert count(folded, "coreclr_execute_assembly") > 0.8 * count(folded) and "corrupt" not in done.stderr
