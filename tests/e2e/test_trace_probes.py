"""Probes on functions and USDT sites, against the real kernel."""

import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, program, wait_until
from harness.fd_store import FdStore
from profiles import x86_only
from samples import record, start
from traces import MS, PROBES, Trace, defined_probes, read_trace, trace

THROWS = """
#include <stdexcept>
#include <sys/wait.h>
#include <unistd.h>
#define OWN __attribute__((noipa))
namespace shop {
struct Guard { ~Guard() { unwound++; } static inline volatile int unwound; };
OWN int check(int n) { Guard g; if (n % 4 == 0) throw std::runtime_error("no"); return n; }
OWN int check(double n) { return int(n) + Guard::unwound; }
OWN int order(int n) { try { return check(n) + 1; } catch (const std::exception &) { usleep(20000); return 0; } }
}
int main() {
    int failed = 0, status = 0;
    pid_t child = fork();
    for (int i = 0; i < 8; i++) failed += !shop::order(i);
    shop::check(1.0);
    if (child) waitpid(child, &status, 0);
    return failed != 2 || shop::Guard::unwound != 8 || status;
}
"""

GROWS = """
package main
import ("fmt"; "runtime"; "sync"; "time")
//go:noinline
func descend(depth int) int {
    var pad [200]int
    pad[depth%200] = depth
    if depth == 0 { runtime.GC(); time.Sleep(10 * time.Millisecond); return 0 }
    return descend(depth-1) + pad[depth%200]
}
func main() {
    var group sync.WaitGroup
    sums := make([]int, 4)
    for i := range sums {
        group.Add(1)
        go func(i int) { sums[i] = descend(99); group.Done() }(i)
    }
    group.Wait()
    fmt.Println(sums)
}
"""

# x86-64. From one place, fickle() is left by longjmp, and then its branch's target is called and returns.
FICKLE = r"""
#include <setjmp.h>
static jmp_buf landing;
void leave(int jump) { if (jump) longjmp(landing, 1); }
void fickle(int), other(int);
__asm__(".text; .type other, @function; other: ret; .size other, 1;"
        ".type fickle, @function; fickle: cmp $9, %edi; je TARGET; push %rax; call leave; pop %rax; ret;"
        ".size fickle, . - fickle");
int main(void) {
    int again = setjmp(landing);
    void (*volatile function)(int) = again ? TARGET : fickle;
    function(!again);
}
"""

RUST = """
mod parser { #[inline(never)] pub fn step(n: usize) -> usize { println!("{}", n); n + 1 } }
fn main() { let mut n = std::env::args().count(); for _ in 0..6 { n = parser::step(n); } }
"""


@pytest.fixture
def probing(start_daemon):
    return start_daemon(PROBES)


@pytest.fixture
def calls(home):
    """A copy that only this test runs."""
    return shutil.copy(program("calls"), home / "calls")


def functions(*names):
    return [f"--function={name}" for name in names]


def count(user, events, *target):
    user.kperfctl("stat", "-e", events, "-o", "counts.json", *target)
    return {row["event"]: row["value"] for row in json.loads((user.home / "counts.json").read_text())["counts"]}


def code_is_changed(pid, path):
    """Whether the process's code differs from the file's, as it does under a breakpoint."""
    line = next(line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "r-xp" in line and line.endswith(str(path)))
    start, end, offset = (int(word, 16) for word in re.match(r"(\w+)-(\w+) \S+ (\w+)", line).groups())
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        return os.pread(memory.fileno(), end - start, start) != Path(path).read_bytes()[offset : offset + end - start]


def test_known_sleeps_come_back_with_stacks_and_wall_times(probing, alice, calls):
    report = trace(alice, *functions("nap", "step_nap?"), "--slower-than", "20ms", "-g", "--", calls, "naps", 3)
    naps = [call for call in report["slow"] if call["name"] == "nap"]
    assert (report.counts, report["unpaired"]) == ({"nap": 3, "step_naps": 1}, 0)
    assert all(call["durationNs"] >= 20 * MS * n for n, call in enumerate(naps, 1))
    assert min(call["durationNs"] - 20 * MS * n for n, call in enumerate(naps, 1)) < 15 * MS
    assert report.calls["nap"]["totalNs"] < report.calls["step_naps"]["totalNs"] <= report["elapsedNs"]
    assert all(call["stack"][:3] == ["nap", "step_naps", "main"] for call in naps)
    assert report["startedAt"] < naps[0]["startedAt"] < naps[1]["startedAt"]


def test_recursion_loops_and_tail_calls_are_paired(probing, alice, calls):
    names = functions("recurse", "count_down", "tail_to_*")
    report = trace(alice, *names, "--slower-than", "0", "--", calls, "recurse", 5, "loops", 3, "tails", 10)
    assert report.counts == {"recurse": 5, "count_down": 3, "tail_to_nap": 1, "tail_to_library": 1}
    assert report["unpaired"] == 0
    depths = [call["durationNs"] for call in report["slow"] if call["name"] == "recurse"]
    assert all(outer >= inner + MS for outer, inner in zip(depths, depths[1:]))
    assert min(report.calls[name]["totalNs"] for name in ("tail_to_nap", "tail_to_library")) >= 10 * MS


def test_a_call_that_longjmp_leaves_is_unpaired_and_lengthens_no_other(probing, alice, calls):
    report = trace(alice, *functions("maybe_jump"), "--", calls, "jumps", 5)
    assert (report.counts, report["unpaired"]) == ({"maybe_jump": 5}, 5)
    assert report.calls["maybe_jump"]["p50Ns"] < 30 * MS


@x86_only
@pytest.mark.parametrize("target", ["fickle", "other"], ids=["loop", "tail call"])
def test_a_branch_that_is_not_taken_joins_no_later_call_to_an_abandoned_one(probing, alice, home, target):
    (home / "fickle.c").write_text(FICKLE.replace("TARGET", target))
    subprocess.run(["cc", "-o", home / "fickle", home / "fickle.c"], check=True)
    report = trace(alice, *functions("fickle"), "--", "./fickle")
    assert (report.counts, report["unpaired"]) == ({"fickle": 1} if target == "fickle" else {}, 1)


def test_threads_children_and_execs_that_come_later_are_followed(probing, alice, calls):
    report = trace(alice, *functions("tick", "step_exec"), "--", calls, "threads", 3, "children", 2, "exec", 0)
    assert report.counts == {"tick": 57}
    assert report.calls["step_exec"]["unpaired"] == report["unpaired"] == 1


def test_probes_stay_when_tasks_that_took_turns_exit(probing, alice, calls):
    report = trace(alice, *functions("tick"), "--", calls, "fork", 0, "turns", 20)
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 12):
        assert "probesMayMiss" in report.warnings
        return
    assert (report.counts, report.warnings) == ({"tick": 600}, set())
    assert count(alice, "uprobe:tick", "--", calls, "fork", 0, "turns", 20) == {"uprobe:tick": 600}
    assert len(record(alice, "-e", "uprobe:tick", "--", calls, "fork", 0, "turns", 20)) == 600


def test_a_cxx_program_that_throws_and_forks_runs_correctly(probing, alice, home):
    (home / "shop.cc").write_text(THROWS)
    subprocess.run(["g++", "-std=c++17", "-O2", "-o", home / "shop", home / "shop.cc"], check=True)
    report = trace(alice, *functions("shop::check", "shop:shop::ord*"), "--", "./shop")
    assert report.counts == {"shop::order": 16, "shop::check": 14}
    assert report.calls["shop::check"]["unpaired"] == report["unpaired"] == 4
    assert report.calls["shop::order"]["maxNs"] >= 20 * MS


@pytest.mark.slow
def test_a_stripped_go_program_whose_stacks_move_runs_correctly(probing, alice, home):
    (home / "grows.go").write_text(GROWS)
    subprocess.run(["go", "build", "-ldflags=-s -w", "-o", "grows", "grows.go"], cwd=home, check=True)
    result = alice.kperfctl("trace", *functions("main.descend"), "-o", "t.json", "--", "./grows")
    report = Trace((home / "t.json").read_text())
    assert result.stdout == "[4950 4950 4950 4950]\n"
    assert (report.counts, report["unpaired"]) == ({"main.descend": 400}, 0)
    assert report.calls["main.descend"]["histogram"][0]["toNs"] > 10 * MS
    assert count(alice, "uprobe:main.descend", "--", "./grows") == {"uprobe:main.descend": 400}


@pytest.mark.slow
def test_a_rust_function_is_named_without_its_hash(probing, alice, home):
    (home / "app.rs").write_text(RUST)
    subprocess.run(["rustc", "-O", "-o", home / "app", home / "app.rs"], check=True)
    assert trace(alice, *functions("app::parser::step"), "--", "./app").counts == {"app::parser::step": 6}


def test_a_program_under_a_seccomp_filter_runs_correctly(probing, alice, calls):
    assert trace(alice, *functions("tick"), "--", calls, "seccomp", 50).counts == {"tick": 50}


def test_a_library_is_probed_by_its_name_and_a_later_program_by_its_path(probing, alice, calls):
    names = functions("libc:usleep", "./calls:tail_to_nap")
    report = trace(alice, *names, "--", "sh", "-c", "./calls tails 1; ./calls tails 1")
    assert report.counts == {"usleep": 2, "tail_to_nap": 2}


def test_usdt_sites_are_counted_and_their_pairs_timed(probing, alice, calls):
    report = trace(alice, "--usdt", "calls:*", "--", calls, "sites", 4)
    assert report.counts == {f"calls:{name}": 4 for name in ("work", "work__start", "work__done", "guarded")}
    assert report.calls["calls:work"]["totalNs"] >= 20 * MS and report["unpaired"] == 0
    assert report.calls["calls:guarded"]["p50Ns"] is None


def test_usdt_pairs_nest(probing, alice, calls):
    report = trace(alice, "--usdt", "calls:level__*", "--slower-than", "0", "--", calls, "nested", 4)
    depths = [call["durationNs"] for call in report["slow"]]
    assert (report.counts["calls:level"], report["unpaired"]) == (4, 0)
    assert all(outer >= inner + MS for outer, inner in zip(depths, depths[1:]))


def test_stat_and_record_take_probes_as_events(probing, alice, calls):
    events = "uprobe:./calls:tick,{task-clock,usdt:calls:guarded}"
    counts = count(alice, events, "--", calls, "ticks", 100, "threads", 2, "sites", 3)
    assert (counts["uprobe:tick"], counts["usdt:calls:guarded"]) == (120, 3)
    samples = record(alice, "-e", "uprobe:nap", "-g", "--", calls, "naps", 2)
    assert [each["stack"][:3] for each in samples] == [["nap", "step_naps", "main"]] * 2


def test_another_users_copy_of_the_program_is_not_probed(probing, alice, bob, calls):
    hers, before = alice.workload(calls, "--wait", "ticks", 10), bob.workload(calls, "--wait", "ticks", 99)
    session = start(alice, *functions("tick"), "-p", hers.pid)
    after = bob.workload(calls, "--wait", "ticks", 99)
    for workload in hers, before, after:
        workload.work()
    assert [code_is_changed(each.pid, calls) for each in (hers, before, after)] == [True, False, False]
    assert read_trace(alice, session).counts == {"tick": 10}


@pytest.mark.parametrize("victim", ["nobody", "client", "worker", "daemon"])
def test_no_probe_outlives_its_session(probing, alice, calls, victim):
    workload = alice.workload(calls, "--wait", "ticks", 10)
    client = alice.spawn(program("kperfctl"), "trace", *functions("tick"), "-p", workload.pid)
    wait_until(lambda: code_is_changed(workload.pid, calls))
    worker = probing.worker_pid
    assert defined_probes(worker)
    if victim == "daemon":
        probing.kill()
    else:
        os.kill(worker if victim == "worker" else client.pid, signal.SIGINT if victim == "nobody" else signal.SIGKILL)
    wait_until(lambda: not code_is_changed(workload.pid, calls), "the breakpoints to go")
    if victim == "daemon":
        wait_until(lambda: not Path(f"/proc/{worker}").exists(), "the worker to be reaped")
        probing.start()
    wait_until(lambda: not defined_probes(worker), "the definitions to go")
    workload.work()


def test_a_detached_trace_goes_on_through_a_restart(start_daemon, alice, home, calls):
    store = FdStore(home)
    first = start_daemon(PROBES, **store.daemon_options())
    workload = alice.workload(calls, "--wait", "ticks", 10)
    session = start(alice, *functions("tick"), "-p", workload.pid)
    worker = first.worker_pid
    first.stop()
    start_daemon(PROBES, **store.daemon_options())
    assert read_trace(alice, session).counts == {}
    workload.work()
    assert read_trace(alice, session).counts == {"tick": 10}
    alice.kperfctl("close", session)
    wait_until(lambda: not defined_probes(worker), "the definitions to go")


def test_probes_need_their_right_and_a_process_of_ones_own(start_daemon, alice, bob, root, calls):
    rights = "[default]\nallow = own, tracepoints, system-count, system-sample"
    daemon = start_daemon(rights + "\n")
    his = bob.workload(calls, "--wait", "ticks", 10)
    for verb in ["trace", "--function=tick"], ["stat", "-e", "usdt:calls:guarded"]:
        assert "the right 'probes'" in alice.kperfctl(*verb, "--", calls, check=False).stderr
    daemon.reload(rights + ", probes\n")
    for target in ["-p", his.pid], ["-a"]:
        refusal = alice.kperfctl("start", "-e", f"uprobe:{calls}:tick", *target, check=False)
        assert "Only root may probe" in refusal.stderr
    session = start(root, *functions(f"{calls}:tick"), "-a")
    his.work()
    assert read_trace(root, session).counts == {"tick": 10}
    assert "kperfd:" not in alice.kperfctl("events", "tracepoint").stdout
    assert "no event" in alice.kperfctl("stat", "-e", "kperfd:*", "--", "true", check=False).stderr


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--function=tock", "No function in the target's program or libraries matches 'tock'"),
        ("--function=calls:0x1040", "No function in calls matches"),
        ("--function=tick+4", "No function"),
        ("--function=sink", "No function"),
        ("--function=libz:inflate", "no file libz"),
        ("--function=/etc/shadow:f", "Permission denied"),
        ("--function=/etc/passwd:f", "truncated or corrupt"),
        ("--function=libc:strlen", "an indirect function"),
        ("--function=libc:*", "more than 256 probes"),
        ("--usdt=guarded", "Write PROVIDER:NAME"),
    ],
)
def test_what_is_no_function_is_refused_with_the_reason(probing, alice, calls, flag, message):
    result = alice.kperfctl("trace", flag, "--", calls, "--wait", check=False)
    assert result.returncode != 0 and message in " ".join(result.stderr.split())
    assert "ready" not in result.stdout


def test_a_function_that_does_not_decode_is_refused_or_left_out(probing, alice, home):
    """One has no size, and the other ends in the middle of an instruction."""
    odd = "".join(f".type {name}, %function; {name}: .byte 0xb8, 0, 0, 0; .size {name}, {size};" for name, size in [("odd_a", 0), ("odd_b", 1)])
    (home / "odd.c").write_text(f'__asm__(".text; {odd}"); void odd_whole(void) {{}} int main(void) {{ odd_whole(); }}')
    subprocess.run(["cc", "-o", home / "odd", home / "odd.c"], check=True)
    for name in "odd_a", "odd_b":
        refusal = alice.kperfctl("trace", *functions(name), "--", "./odd", check=False)
        assert "a probe could corrupt it" in " ".join(refusal.stderr.split())
    report = trace(alice, *functions("odd_*"), "--", "./odd")
    assert (report.counts, report.warnings) == ({"odd_whole": 1}, {"notProbed"})


def test_a_debug_file_names_functions_but_cannot_place_a_probe(probing, alice, home):
    """`inner` is in the middle of an instruction, where the bytes decode as four NOPs."""
    code = ".type whole, %function; whole: .cfi_startproc; .byte 0xb8; .type inner, %function; inner: .long 0x90909090; ret;"
    code += ".cfi_endproc; .size whole, 6; .size inner, 5"
    (home / "odd.c").write_text(f'__asm__(".text; {code}"); unsigned whole(void); int main(void) {{ return whole() != 0x90909090; }}')
    split = "cc -o odd odd.c && objcopy --only-keep-debug odd odd.debug && objcopy -S --add-gnu-debuglink=odd.debug odd"
    subprocess.run(split, shell=True, cwd=home, check=True)
    assert trace(alice, *functions("whole"), "--", "./odd").counts == {"whole": 1}
    for verb in ["trace", "--function=inner"], ["stat", "-e", "uprobe:inner"]:
        assert "a probe could corrupt it" in " ".join(alice.kperfctl(*verb, "--", "./odd", check=False).stderr.split())


def test_a_setuid_program_gives_no_calls_and_loses_its_breakpoints(probing, alice, bob, calls):
    os.chown(calls, bob.uid, -1)
    os.chmod(calls, 0o4755)
    target = alice.workload("sh", "-c", f"echo ready; read line; exec {calls} --wait ticks 10")
    session = start(alice, *functions(f"{calls}:tick"), "-p", target.pid)
    target.send_line()
    assert target.read_line() == "ready"
    target.work()
    wait_until(lambda: not code_is_changed(target.pid, calls), "the breakpoints to go")
    wait_until(lambda: "privilegedExec" in read_trace(alice, session).warnings)
    assert read_trace(alice, session).counts == {}


def test_no_probe_is_removed_while_an_opener_lists_them(probing, alice, calls):
    session = start(alice, *functions("tick"), "-p", alice.workload(calls, "--wait").pid)
    worker = probing.worker_pid
    before = defined_probes(worker)
    lock = os.open(f"/proc/{worker}/root/sys/kernel/tracing", os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH)
        alice.spawn(program("kperfctl"), "close", session)
        waiter = rf"-> FLOCK .* WRITE .*:{os.fstat(lock).st_ino} "
        wait_until(lambda: re.search(waiter, Path("/proc/locks").read_text()), "the opener to wait")
        assert defined_probes(worker) == before != []
    finally:
        os.close(lock)
    wait_until(lambda: not defined_probes(worker), "the definitions to go")


def test_a_daemon_that_is_started_as_its_unit_starts_it_has_probes(start_daemon, alice, calls):
    capabilities = ",".join(
        f"+{name.lower()}" for name in re.findall(r"^AmbientCapabilities=CAP_(\w+)", (ROOT / "systemd/kperfd.service.in").read_text(), re.M)
    )
    user = ["--reuid=60999", "--regid=60999", "--clear-groups"]
    start_daemon(PROBES, wrapper=["setpriv", *user, f"--inh-caps={capabilities}", f"--ambient-caps={capabilities}"])
    assert trace(alice, *functions("tick"), "--", calls, "ticks", 3).counts == {"tick": 3}


def test_a_daemon_without_tracefs_says_so(start_daemon, alice, calls):
    start_daemon(PROBES, tracefs=False)
    assert "uprobe_events" in alice.kperfctl("trace", "--function=tick", "--", calls, check=False).stderr
