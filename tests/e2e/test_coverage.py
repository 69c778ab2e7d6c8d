"""A profile stands for its targets' CPU time, or says how far it falls short, and why."""

import itertools
import json
import os
import re
import signal
from pathlib import Path

import pytest
from harness import program, wait_until
from harness.cgroups import Cgroups
from harness.fd_store import FdStore
from samples import describe, read, record, start, summary, warnings

SHORT_TASKS = "short-lived tasks"
RATE = "the rate is too high"
KERNEL = "spent in the kernel"
SWITCHES = "went to the context switches themselves"
CLOCK = ["-e", "cpu-clock"]


def policy(rights):
    return f"[default]\nallow = {rights}\n"


class Profile:
    """Of tests/workloads/loads.c, beside what getrusage told that program."""

    def __init__(self, user, flags, load):
        path = user.home / "profile.json"
        run = user.kperfctl("record", *CLOCK, *flags, "-o", path, "--", program("loads"), *load)
        self.user_ns, self.system_ns = map(int, run.stdout.split())
        self.true_ns = self.user_ns + self.system_ns
        self.report = json.loads(path.read_text())
        self.summary = self.report["summary"]
        self.sampled_ns = sum(row["period"] for row in self.report["top"])
        self.warnings = {warning["code"]: warning["message"] for warning in self.report["warnings"]}
        self.warning = self.warnings.get("undersampled")
        print(flags, load, self.user_ns, self.system_ns, self.summary, self.warnings)

    def time_in(self, function):
        return sum(row["period"] for row in self.report["top"] if row["function"] == function)

    def assert_whole_or_warned(self, cause, user_only=False):
        if self.warning:
            assert cause and cause in self.warning
            assert self.sampled_ns < 0.96 * self.summary["cpuNs"]
        else:
            assert self.sampled_ns == pytest.approx(self.user_ns if user_only else self.true_ns, rel=0.05)


# The cause is the one that must be given if the samples fall short. With None they may not.
@pytest.mark.parametrize(
    "rights, flags, load, cause",
    [
        ("own", [], ["steady", 500], None),
        ("own, kernel", [], ["threads", 600], SHORT_TASKS),
        ("own, kernel", [], ["forks", 500], SHORT_TASKS),
        ("own, kernel, system-sample", [], ["threads", 2000], None),
        ("own, kernel, system-sample", [], ["forks", 1500], None),
        ("own, kernel", ["-F", 50_000], ["steady", 500], RATE),
        ("own, kernel", ["-F", 100_000], ["steady", 500], RATE),
        ("own", [], ["kernel", 500], KERNEL),
        ("own, kernel", [], ["kernel", 500], None),
    ],
    ids=lambda value: "-".join(map(str, value)) if isinstance(value, list) else None,
)
def test_samples_agree_with_getrusage_or_warn_of_the_cause(start_daemon, alice, rights, flags, load, cause):
    start_daemon(policy(rights))
    limit = int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    profile = Profile(alice, flags and ["-F", min(flags[1], limit)], load)
    # Without the right 'kernel', a little time there is neither sampled nor warned of.
    profile.assert_whole_or_warned(cause, user_only=rights == "own" and not cause)
    # The kernel takes a task's events off before it frees its memory.
    least = 0.8 if load[0] == "forks" else 0.95
    assert least < profile.summary["cpuNs"] / profile.true_ns < 1.05
    assert profile.summary["sampledNs"] == pytest.approx(
        min(profile.sampled_ns, profile.summary["cpuNs"]), rel=0.01
    )
    assert "narrowed" not in profile.warnings


def test_short_threads_get_their_share_with_the_right_that_the_warning_names(start_daemon, alice, bob):
    daemon = start_daemon(policy("own, kernel"))
    before = Profile(alice, [], ["threads", 300])
    assert "'system-sample'" in before.warning
    daemon.reload(policy("own, kernel, system-sample"))
    stranger = bob.spawn(program("known"), "spin", 60_000)
    after = Profile(alice, [], ["threads", 2000])
    stranger.destroy()
    assert not after.warning
    split = after.time_in("request") / (after.time_in("request") + after.time_in("housekeeping"))
    assert split == pytest.approx(0.91, abs=0.03)
    assert "known" not in {Path(row["module"]).name for row in after.report["top"]}


def test_whole_cpus_are_given_up_with_the_right_and_the_session_goes_on(start_daemon, alice):
    daemon = start_daemon(policy("own, system-sample"))
    target = alice.workload(program("loads"), "--wait", "threads", 3000)
    session = start(alice, "--sample", *CLOCK, "-p", target.pid)

    def events():
        return daemon.fds().count("anon_inode:[perf_event]")

    inherited = events()
    target.send_line()
    wait_until(lambda: events() > inherited, "the CPUs' own events")
    target.send_signal(signal.SIGSTOP)
    daemon.reload(policy("own"))
    wait_until(lambda: events() == inherited, "those to be closed")
    assert describe(alice, session)["state"] == "running"


def test_a_pinned_event_stays_on_its_tasks_and_asks_for_no_right_that_is_held(start_daemon, alice, root):
    start_daemon(policy("own, kernel, system-sample"))
    for user in alice, root:
        report = json.loads(record(user, "-e", "cpu-clock:D", "--", program("loads"), "threads", 300, format="json"))
        (message,) = [w["message"] for w in report["warnings"] if w["code"] == "undersampled"]
        assert SHORT_TASKS in message and "system-sample" not in message


def follow_advised_rate(user, profile, load):
    return Profile(user, ["-F", re.search(r"-F (\d+)", profile.warning)[1]], load)


def test_the_advised_rate_catches_short_tasks(start_daemon, alice):
    start_daemon(policy("own, kernel"))
    before = Profile(alice, [], ["jobs", 100])
    assert SHORT_TASKS in before.warning
    after = follow_advised_rate(alice, before, ["jobs", 100])
    assert not after.warning
    assert after.sampled_ns == pytest.approx(after.true_ns, rel=0.05)


def test_the_advised_rate_is_one_that_the_kernel_keeps_up_with(start_daemon, alice):
    start_daemon(policy("own, kernel"))
    limit = int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    before = Profile(alice, ["-F", min(limit, 100_000)], ["steady", 400])
    before.assert_whole_or_warned(RATE)
    if before.warning:
        follow_advised_rate(alice, before, ["steady", 400]).assert_whole_or_warned(None)


def test_no_sysctl_is_advised_for_a_rate_that_no_clock_has(daemon, alice):
    refusal = alice.kperfctl("record", *CLOCK, "-F", 200_000, "--", "true", check=False).stderr
    assert "Ask for a lower rate" in refusal and "sysctl" not in refusal


def test_the_kernels_share_is_measured_and_its_right_ends_the_warning(start_daemon, alice):
    daemon = start_daemon(policy("own"))
    before = Profile(alice, [], ["kernel", 400])
    assert before.summary["kernelNs"] == pytest.approx(before.system_ns, rel=0.1)
    assert "the right 'kernel'" in before.warning
    daemon.reload(policy("own, kernel"))
    after = Profile(alice, [], ["kernel", 400])
    assert not after.warning and after.summary["kernelNs"] is None


def test_leaving_out_the_kernel_on_purpose_is_no_shortfall(daemon, alice):
    command = ["--", program("loads"), "kernel", 300]
    report = alice.kperfctl("record", "-e", "cpu-clock:u", *command).stderr
    assert "Warning" not in report
    assert re.search(r"CPU time: 3\d\d(\.\d+)? ms, [\d.]+% sampled", report)


def test_an_event_that_is_not_time_is_still_said_to_be_narrowed(daemon, alice):
    target = alice.known("spin", 100)
    session = start(alice, "--sample", "-e", "page-faults", "-p", target.pid)
    target.work()
    alice.kperfctl("stop", session)
    assert warnings(alice, session) == {"narrowed"}
    assert summary(alice, session)["cpuNs"] == pytest.approx(100e6, rel=0.1)
    assert "sampledNs" not in summary(alice, session)


def test_cpu_time_follows_stops_resets_and_restarts(start_daemon, home, alice):
    store = FdStore(home)
    daemon = start_daemon(**store.daemon_options())
    target = alice.known(*["spin", 200, "pause", 0] * 5)
    session = start(alice, "--sample", *CLOCK, "-p", target.pid)

    def times():
        read(alice, session)
        totals = summary(alice, session)
        return totals["cpuNs"] / 1e6, totals["sampledNs"] / 1e6

    target.work()
    alice.kperfctl("reset", session)
    target.work()
    assert times() == pytest.approx((200, 200), rel=0.1)
    alice.kperfctl("stop", session)
    target.work()
    alice.kperfctl("resume", session)
    assert times() == pytest.approx((200, 200), rel=0.1)
    daemon.kill()
    target.work()
    start_daemon(**store.daemon_options())
    target.work()
    assert times() == pytest.approx((600, 400), rel=0.1)
    messages = [warning["message"] for warning in describe(alice, session)["warnings"]]
    assert any(re.search(r"3\d% passed while the daemon restarted", text) for text in messages)
    alice.kperfctl("reset", session)
    assert not warnings(alice, session)


@pytest.mark.parametrize("rights", ["own", "own, kernel"])
@pytest.mark.parametrize("load", ["pingpong", "kernel", "steady"])
def test_time_on_and_off_the_cpu_comes_to_the_wall_time(start_daemon, alice, home, rights, load):
    start_daemon(policy(rights))
    target = alice.workload(program("loads"), "--wait", load, 60_000)
    target.send_line()
    flags = ["--off-cpu", "--call-graph", "fp", "-t", target.pid, "--duration", "600ms"]
    alice.kperfctl("record", *flags, "--sort", "thread", "-m", "32M", "-o", "wall.json")
    target.destroy()
    report = json.loads((home / "wall.json").read_text())
    print(report["summary"], report["warnings"])
    total = sum(row["period"] for row in report["top"] if row["tid"] == target.pid)
    assert total == pytest.approx(report["elapsedNs"], rel=0.03)
    # The switch records leave out part of each switch, which must not be blamed on a hypervisor.
    totals = report["summary"]
    if (load, rights) == ("pingpong", "own, kernel") and totals["cpuNs"] * 0.7 - totals["sampledNs"] > 60e6:
        assert any(SWITCHES in warning["message"] for warning in report["warnings"])


def test_threads_that_were_already_asleep_are_shown_apart(daemon, alice):
    target = alice.known("--threads", 3, "pause", 0)
    target.send_line()
    tasks = Path(f"/proc/{target.pid}/task")
    wait_until(lambda: [s.read_text().split()[2] for s in tasks.glob("*/stat")] == ["S"] * 4)
    busy = alice.known("sleep", 50, "spin", 50)
    session = start(alice, "--off-cpu", "-p", f"{target.pid},{busy.pid}")
    busy.work()
    alice.kperfctl("stop", session)
    asleep = {int(task.name) for task in tasks.iterdir()}

    rows = json.loads(alice.kperfctl("read", session, "--format", "json").stdout)["top"]
    assert {row["tid"] for row in rows if row["event"] == "already-waiting"} == asleep | {busy.pid}
    assert "[unknown]" not in {row["function"] for row in rows}
    ranking, apart = alice.kperfctl("read", session).stdout.split("Already waiting")
    assert "nap" in ranking and "[already waiting]" not in ranking and "in 5 threads" in apart
    assert asleep <= {int(tid) for tid in re.findall(r"(\d+) +known$", apart, re.M)}
    assert "known;[already waiting];[blocked]" in alice.kperfctl("read", session, "--format", "folded").stdout


def test_cpus_and_cgroups_have_their_cpu_time_too(start_daemon, alice):
    start_daemon(policy("own, system-sample"))
    groups = Cgroups()
    target = groups.hold("busy", alice.known("spin", 400))
    in_cgroup = start(alice, "--sample", *CLOCK, "-G", f"{groups.slice}/busy")
    on_cpus = start(alice, "--sample", *CLOCK, "-a")
    target.work()
    for session in in_cgroup, on_cpus:
        alice.kperfctl("stop", session)
    assert summary(alice, in_cgroup)["cpuNs"] == pytest.approx(400e6, rel=0.05)
    assert "undersampled" not in warnings(alice, in_cgroup)
    whole = describe(alice, on_cpus)
    assert 300e6 < whole["summary"]["cpuNs"] < 1.1 * os.cpu_count() * whole["elapsedNs"]


# What programs do: compute, sleep, use threads, fault in memory, start other programs, end at once.
ORDINARY = [
    ["known", "spin", 120],
    ["known", "--threads", 4, "spin", 40],
    ["known", "sleep", 30, "spin", 60, "sleep", 30],
    ["known", "pages", 1000, "spin", 100],
    ["known", *["spin", 5, "sleep", 1] * 15],
    ["known", "spin", 0],
    ["sh", "-c", "seq 300000 | gzip -9 | wc -c"],
    ["sh", "-c", "for i in 1 2 3 4; do ls /usr/bin | sort >/dev/null; done"],
    ["awk", "BEGIN { for (i = 0; i < 2000000; i++) sum += i }"],
    ["/usr/bin/python3", "-c", "import json; sum(i * i for i in range(1000000))"],
]
USUAL_FLAGS = [[], ["-g"], ["-F", 99], ["-F", 4000, "--call-graph", "fp"], ["--off-cpu"]]


def false_alarms(user, runs):
    alarms = []
    for (name, *arguments), flags in runs:
        command = [program(name) if name == "known" else name, *arguments]
        report = json.loads(record(user, *flags, "--", *command, format="json"))
        codes = ("undersampled", "narrowed")
        alarms += [(command, flags, w) for w in report["warnings"] if w["code"] in codes]
    return alarms


def test_ordinary_profiles_raise_no_alarm(daemon, alice):
    assert false_alarms(alice, zip(ORDINARY, itertools.cycle(USUAL_FLAGS))) == []


@pytest.mark.slow
@pytest.mark.parametrize("rights, rivals", [("own", 1), ("own, kernel", 0)])
def test_a_hundred_ordinary_profiles_raise_no_alarm(start_daemon, alice, bob, rights, rivals):
    start_daemon(policy(rights))
    for _ in range(rivals * min(os.cpu_count(), 8)):
        bob.spawn(program("known"), "spin", 600_000)
    assert false_alarms(alice, itertools.product(ORDINARY, USUAL_FLAGS)) == []
