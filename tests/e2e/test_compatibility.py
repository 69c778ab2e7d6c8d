"""What the first release built and saved still works. harness/release.py builds that release."""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness import program, require_root
from harness.cgroups import Cgroups
from harness.counting import Puppet, Session
from harness.fd_store import FdStore
from harness.release import daemon_with_workers, released
from harness.sandbox import Sandbox
from samples import GETPPID, accounted, lines

OLD, WORKERS, NEW = "old", "with workers", "new"
EVERY_RIGHT = "[default]\nallow = own, kernel, system-count, system-sample, tracepoints\n"


@pytest.fixture(autouse=True)
def needs_root():
    require_root()


def daemon_of(version):
    if version == WORKERS:
        return daemon_with_workers()
    return released("kperfd") if version == OLD else program("kperfd")


def new_libraries():
    """The path of each library that a program of this build loads, by its soname."""
    listing = subprocess.check_output(["ldd", program("tests/clients/both")], text=True)
    return dict(re.findall(r"(\S+) => (\S+)", listing))


class Client:
    """Runs one version's programs with one version's libraries, and asserts that they loaded."""

    def __init__(self, user, programs, libraries):
        self.user = user
        self.programs = programs
        self.env = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(user.home / "loaded")}
        if libraries == OLD:
            self.libraries = list(Path(released("lib")).iterdir())
        else:
            found = new_libraries()
            self.libraries = [Path(found[f"libkperf-{name}.so.0"]) for name in ("client", "pmu")]
            # A sanitizer's runtime has to come first, and the release's programs lack it.
            self.env["LD_PRELOAD"] = " ".join(found[n] for n in found if n.startswith("libasan"))
        self.env["LD_LIBRARY_PATH"] = ":".join(str(path.parent) for path in self.libraries)

    def run(self, name, *arguments):
        if self.programs == OLD:
            path = released(name)
        else:
            path = program(name if name == "kperfctl" else f"tests/clients/{name}")
        settings = [f"{key}={value}" for key, value in self.env.items()]
        process = self.user.spawn("env", *settings, path, *arguments)
        output = process.finish().stdout
        log = (self.user.home / f"loaded.{process.pid}").read_text()
        loaded = set(map(Path, re.findall(r"calling init: (\S+/libkperf-\S+)", log)))
        assert loaded and loaded <= set(self.libraries)
        return output

    def read(self, session, format, *flags):
        return self.run("kperfctl", "read", session.id, "--format", format, *flags)


def known_to(old, new):
    """`new` without the fields that `old` lacks, as a later version may add some."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: known_to(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list):
        return [*map(known_to, old, new), *new[len(old) :]]
    return new


# The versions of the programs, the libraries and the daemon.
MIXES = {
    "old programs, new libraries and daemon": (OLD, NEW, NEW),
    "old programs and libraries, new daemon": (OLD, OLD, NEW),
    "old programs and daemon, new libraries": (OLD, NEW, OLD),
    "new programs and libraries, old daemon": (NEW, NEW, OLD),
}


@pytest.fixture(params=MIXES)
def mix(request, start_daemon, alice):
    """mix(rights) starts the daemon, and gives the Client."""
    programs, libraries, daemon = MIXES[request.param]

    def start(rights="own"):
        start_daemon(f"[default]\nallow = {rights}\n", executable=daemon_of(daemon))
        return Client(alice, programs, libraries)

    return start


old_programs = pytest.mark.parametrize("mix", list(MIXES)[:3], indirect=True)

# The release's own scenarios, which check exact answers, by their program and the rights they need.
SCENARIOS = {
    ("library", "own"): [
        "counts_exactly_in_a_storm_of_signals",
        "collect_ends_when_every_target_has_exited",
        "another_thread_interrupts_a_collect_once",
        "samples_stay_until_they_are_consumed",
        "an_event_loop_follows_samples_to_the_end",
        "a_watch_reports_changes_through_its_fd",
        "a_config_takes_only_what_fits_each_option",
    ],
    ("pmu", "own"): [
        "counts_are_what_happened_since_the_last_enable_or_read",
        "later_threads_are_counted_and_get_rows_if_asked",
        "groups_are_kept_together_under_the_given_names",
        "samples_have_stacks_and_lines_and_append_across_reads",
        "each_event_may_have_its_own_period",
        "blocked_time_comes_as_context_switches",
        "two_tasks_collect_until_their_targets_exit",
        "a_forked_child_has_its_own_tasks",
    ],
    ("pmu", "system-count"): ["the_system_is_counted_by_cpu_with_its_topology"],
    ("pmu", "own, tracepoints"): ["tracepoint_fields_are_read_by_name", "events_are_listed_by_kind"],
    ("pmu-errors", "own"): ["bad_arguments_have_their_codes"],
}


@old_programs
@pytest.mark.parametrize("name, rights", SCENARIOS)
def test_the_releases_library_scenarios_pass(mix, name, rights):
    client = mix(rights)
    for scenario in SCENARIOS[name, rights]:
        client.run(name, scenario)


def test_a_cxx_program_uses_both_libraries(mix):
    output = mix().run("both").splitlines()
    assert output[:2] == ["25", "25"] and output[2].startswith("store::fill")


def test_kperfctl_counts_and_samples_exactly(mix, alice):
    client = mix("own, tracepoints")
    workload = alice.known("writes", 1234, "getppid", 56)
    flags = ["-e", f"mem:{workload.address}:w,{GETPPID}", "-p", workload.pid]
    counting = client.run("kperfctl", "start", *flags).strip()
    sampling = client.run("kperfctl", "start", *flags, "-c", 1, "--call-graph", "dwarf").strip()
    workload.work()
    counts = json.loads(client.run("kperfctl", "read", counting, "--format", "json"))["counts"]
    assert [(c["value"], c["status"]) for c in counts] == [(1234, "exact"), (56, "exact")]
    samples = lines(client.run("kperfctl", "read", sampling, "--format", "jsonl"))
    assert Counter(tuple(s["stack"][: s["stack"].index("main")]) for s in samples) == {
        ("write_watched", "take_steps"): 1234,
        ("syscall", "call_getppid", "take_steps"): 56,
    }


def test_kperfctl_records_a_command_exactly(mix, alice, home):
    flags = ["-e", GETPPID, "-c", 1, "-o", "out.folded"]
    # A preloaded sanitizer calls getppid too, in its check for leaks.
    command = ["env", "-u", "LD_PRELOAD", program("known"), "getppid", 56]
    mix("own, tracepoints").run("kperfctl", "record", *flags, "--", *command)
    assert sum(int(line.split()[-1]) for line in (home / "out.folded").read_text().splitlines()) == 56


@pytest.mark.parametrize("version", [OLD, NEW])
def test_both_kperfctls_report_a_session_alike(start_daemon, alice, version):
    start_daemon(EVERY_RIGHT, executable=daemon_of(version))
    old, new = Client(alice, OLD, OLD), Client(alice, NEW, NEW)
    workload = alice.known("--threads", 2, "pages", 20, "getppid", 5, "sleep", 5, "spin", 30)
    request = {"events": ["cpu-clock,raw_syscalls:sys_enter"], "pids": [workload.pid]}
    counting = Session(alice.connect(), per="thread", **request)
    request |= {"kind": "sampling", "callGraph": "dwarf", "lines": True}
    sampling = Session(alice.connect(), **request)
    off_cpu = Session(alice.connect(), offCpu=True, **request)
    workload.work()
    for session in counting, sampling, off_cpu:
        session.call("Stop")
    # The release calls time that has no stack [unknown], and ranks it with the rest.
    renamed = re.sub(r"\[(already waiting|not sampled)\]", "[unknown]", new.read(off_cpu, "folded"))
    assert renamed == old.read(off_cpu, "folded") != ""
    expected = lines(old.read(off_cpu, "jsonl"))
    assert known_to(expected, lines(new.read(off_cpu, "jsonl"))) == expected != []
    for session, format in (counting, "csv"), (counting, "prometheus"), (sampling, "folded"):
        assert new.read(session, format) == old.read(session, format) != ""
    for session in counting, sampling:
        for format, parse in ("json", json.loads), ("jsonl", lines):
            expected = parse(old.read(session, format))
            assert known_to(expected, parse(new.read(session, format))) == expected != []


def test_the_releases_policy_file_gives_the_same_rights_and_quotas(start_daemon, make_user, root):
    shipped = Path(released("kperfd.conf")).read_text()
    # The test adds no group to the host, and spells out the quotas that the file only shows.
    spelt_out = re.sub(r"^#(?=[a-z-]+ = )", "", shipped, flags=re.M)
    spelt_out = spelt_out.replace("[group kperf]", "[group 54500]")
    root.run(program("kperfd"), "--check-config", released("kperfd.conf"))
    for number, (policy, member_rights) in enumerate([(shipped, 1), (spelt_out, 5)]):
        daemons = [
            start_daemon(policy, name=f"{version}{number}", executable=daemon_of(version))
            for version in (OLD, NEW)
        ]
        for user, rights in (make_user(54001), 1), (make_user(54002, groups=[54500]), member_rights):
            old, new = (user.connect(daemon.socket).call("DescribeHost") for daemon in daemons)
            assert new["rights"] == old["rights"] and len(old["rights"]) == rights
            limits = [{q["name"]: q.get("limit") for q in host["quotas"]} for host in (old, new)]
            assert known_to(*limits) == limits[0]


class Service:
    """A daemon with alice's detached sessions, which another version then takes over."""

    def __init__(self, start_daemon, alice, versions, ending):
        self.start_daemon = start_daemon
        self.alice = alice
        self.versions = versions
        self.ending = ending
        self.store = FdStore(alice.home)
        self.sessions = []
        self.start(versions[0])

    def start(self, version):
        options = self.store.daemon_options()
        self.daemon = self.start_daemon(EVERY_RIGHT, executable=daemon_of(version), **options)
        self.client = Client(self.alice, version, version)
        self.connection = self.alice.connect()
        for session in self.sessions:
            session.client = self.connection

    def open(self, **request):
        self.sessions.append(Session(self.connection, detached=True, **request))
        return self.sessions[-1]

    def sample(self, **request):
        return self.open(kind="sampling", **request)

    def samples(self, session):
        return lines(self.client.read(session, "jsonl"))

    def results(self, session):
        """All that can be read of a session, but for what changes as time passes."""
        results = {"counts": session.counts(), "total": session.counts(per="system")}
        if session.info["kind"] == "sampling":
            # Sums have no order.
            order = json.dumps if session.info["aggregate"] else lambda sample: 0
            results["samples"] = sorted(self.samples(session), key=order)
        # Version 1 saves no reading of the wall clock, so each new one differs by nanoseconds.
        for sample in results.get("samples", []) if WORKERS in self.versions else []:
            sample.pop("wallTime", None)
        info = results["info"] = session.info
        info.pop("expiresInNs", None)
        if info["state"] == "running":
            del info["elapsedNs"]
            info.pop("endTime", None)
            for count in results["counts"] + results["total"]:
                del count["enabledNs"], count["runningNs"]
            if "summary" in info:
                info["summary"].pop("gapNs", None)
                info["warnings"] = [w for w in info["warnings"] if w["code"] != "gap"]
        for warning in info["warnings"]:
            del warning["message"]
        return results

    def replace(self, meanwhile=None):
        """Asserts that every session reads the same afterwards, unless there is work `meanwhile`."""
        before = list(map(self.results, self.sessions))
        assert len(self.store.entries()) == len(self.sessions)
        getattr(self.daemon, self.ending)()
        if meanwhile:
            meanwhile()
        self.start(self.versions[1])
        listed = self.connection.call("ListSessions")["sessions"]
        assert [info["id"] for info in listed] == [session.id for session in self.sessions]
        if not meanwhile:
            after = list(map(self.results, self.sessions))
            old, new = (before, after) if self.versions[0] != NEW else (after, before)
            assert known_to(old, new) == old


HANDOVERS = {
    "upgrade": ((OLD, NEW), "stop"),
    "upgrade after a kill": ((OLD, NEW), "kill"),
    "restart after a kill": ((NEW, NEW), "kill"),
    "upgrade from workers": ((WORKERS, NEW), "stop"),
}


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.slow] * ("workers" in name)) for name in HANDOVERS])
def service(request, start_daemon, alice):
    service = Service(start_daemon, alice, *HANDOVERS[request.param])
    yield service
    for session in service.sessions:
        session.call("Close")
    assert service.store.entries() == []


def test_an_upgraded_session_survives_a_downgrade_untouched(start_daemon, alice):
    service = Service(start_daemon, alice, (OLD, NEW), "stop")
    target = Puppet(alice)
    session = service.open(events=[target.event], pids=[target.pid])
    service.replace(meanwhile=lambda: target.do("write", 10))
    service.daemon.kill()
    service.start(OLD)
    assert service.connection.call("ListSessions")["sessions"] == []
    target.do("write", 5)
    service.daemon.stop()
    service.start(NEW)
    assert session.exact() == 15


def test_an_upgrade_gives_each_saved_session_to_its_own_user_and_container(start_daemon, alice, bob):
    service = Service(start_daemon, alice, (OLD, NEW), "stop")
    sandbox = Sandbox(alice)
    targets = [Puppet(alice), Puppet(bob)]
    own = service.open(events=[targets[0].event], pids=[targets[0].pid])
    bobs = Session(bob.connect(), detached=True, events=[targets[1].event], pids=[targets[1].pid])
    inner = Session(sandbox.connect(), detached=True, pids=[1], name="inner")
    service.daemon.stop()
    service.start(NEW)
    for client, expected in (alice, [own, inner]), (bob, [bobs]), (sandbox, [inner]):
        listed = client.connect().call("ListSessions")["sessions"]
        assert [info["id"] for info in listed] == [session.id for session in expected]
    assert sandbox.connect().call("Describe", session="inner")["session"]["state"] == "running"


def test_saved_counters_miss_nothing_while_no_daemon_runs(service, alice):
    target = Puppet(alice)
    session = service.open(events=[target.event], pids=[target.pid], name="writes")
    target.do("write", 1000)
    service.replace(meanwhile=lambda: target.do("thread", 200))
    target.do("child", 30)
    assert session.exact() == 1230
    assert service.connection.call("Describe", session="writes")["session"]["id"] == session.id


def test_saved_groups_keep_their_events_and_statuses(service, alice):
    workload = alice.known("writes", 100, "getppid", 7, "pause", 0, "writes", 20, "getppid", 1)
    events = [f"{{mem:{workload.address}:w,{GETPPID}}}", "software/config=99/"]
    session = service.open(events=events, pids=[workload.pid])
    workload.work()
    service.replace()
    workload.work()
    got = [(count["status"], count["value"]) for count in session.counts()]
    assert got == [("exact", 120), ("exact", 8), ("unsupported", None)]


def test_saved_sessions_that_share_a_counter_keep_their_own_totals_and_states(service, alice):
    target = Puppet(alice)
    # More fds than one message holds.
    for _ in range(300):
        target.do("stay", 1)
    # A CPU has four breakpoints, so six can only be had by sharing.
    for _ in range(6):
        service.open(events=[target.event], pids=[target.pid])
        target.do("write", 1000)
    service.open(events=[target.event], pids=[target.pid], start=False)
    _, stopped, resumed, reset, stopped_later, _, started_later = service.sessions
    stopped.call("Stop")
    resumed.call("Stop")
    target.do("write", 10)
    service.replace()
    resumed.call("Start")
    reset.call("Reset")
    stopped_later.call("Stop")
    started_later.call("Start")
    target.do("all")
    assert [s.exact() for s in service.sessions] == [6310, 5000, 4300, 300, 2010, 1310, 300]


def test_saved_rows_of_threads_go_on_growing(service, alice):
    target = Puppet(alice)
    early = target.do("stay", 3)
    session = service.open(events=[target.event], pids=[target.pid], per="thread")
    gone = target.do("thread", 20)
    target.do("all")
    # A kill forgets the threads born since the last change of state.
    session.call("Stop")
    session.call("Start")
    service.replace()
    late = target.do("thread", 400)
    target.do("all")
    target.do("write", 5000)
    rows = {row["tid"]: row["value"] for row in session.counts()}
    assert session.exact() == sum(rows.values()) == 5426
    assert (rows[early], rows[target.pid]) == (6, 5000) and {gone, late} <= set(rows)


def test_saved_rows_of_cpus_go_on_growing(service, alice):
    target = Puppet(alice)
    cpus = sorted(os.sched_getaffinity(0))[:2]
    sessions = [
        service.open(events=[target.event], pids=[target.pid], per="cpu"),
        service.open(events=[target.event], allCpus=True),
    ]
    narrowed = service.open(events=[target.event], pids=[target.pid], cpus=str(cpus[0]))

    def write():
        for cpu, writes in zip(cpus, [30, 400]):
            os.sched_setaffinity(target.pid, {cpu})
            target.do("write", writes)

    write()
    service.replace()
    write()
    for session in sessions:
        rows = {cpu: value for cpu, value in session.by("cpu", "cpu").items() if value}
        assert rows == dict(zip(cpus, [60, 800]))
    assert narrowed.exact() == 60


def test_saved_cgroups_are_still_told_apart(service, bob):
    cgroups = Cgroups()
    workloads = [
        cgroups.hold(name, bob.known("getppid", calls, "pause", 0, "getppid", calls))
        for name, calls in [("a", 30), ("b", 500)]
    ]
    request = {"events": [GETPPID], "cgroups": [f"{cgroups.slice}/*"]}
    counting, sampling = service.open(per="cgroup", **request), service.sample(**request)
    for workload in workloads:
        workload.work()
    service.replace()
    for workload in workloads:
        workload.work()
    expected = {f"{cgroups.slice}/a": 60, f"{cgroups.slice}/b": 1000}
    assert counting.by("cgroup", "cgroup") == expected
    assert Counter(sample["cgroup"] for sample in service.samples(sampling)) == expected


def test_saved_sessions_stay_finished_or_finish_later(service, alice):
    targets = [Puppet(alice), Puppet(alice)]
    for target in targets:
        request = {"events": [target.event], "pids": [target.pid]}
        service.open(**request)
        service.open(per="thread", **request)
        service.sample(period=1, **request)
        target.do("write", 77)
    targets[0].finish()
    for session in service.sessions[:3]:
        session.wait_for("finished")
    service.replace()
    targets[1].finish()
    for session in service.sessions:
        session.wait_for("finished")
        assert session.exact() == 77


@pytest.mark.parametrize("method", ["fp", "dwarf"])
def test_saved_samples_keep_their_stacks_and_more_are_added(service, alice, method):
    workload = alice.known("writes", 500, "pause", 0, "writes", 70)
    request = {"events": [f"mem:{workload.address}:w"], "pids": [workload.pid], "period": 1}
    running, stopped = (service.sample(callGraph=method, lines=True, **request) for _ in range(2))
    workload.work()
    stopped.call("Stop")
    *_, last = service.connection.stream("ReadSamples", session=stopped.id)
    service.replace()
    stopped.call("Start")
    workload.work()
    for session in running, stopped:
        samples = service.samples(session)
        assert len(samples) == 570 and all(s["frames"] == samples[0]["frames"] for s in samples)
        leaf = samples[0]["frames"][0]
        assert samples[0]["stack"][0] == "write_watched" and "main" in samples[0]["stack"]
        assert leaf["file"].endswith("known.c") and leaf["line"]
    assert running.info["summary"]["gapNs"] > 0
    stopped.call("Stop")
    batches = service.connection.stream("ReadSamples", session=stopped.id, cursor=last["cursor"])
    assert sum(len(batch.get("samples", {}).get("time", [])) for batch in batches) == 70


def test_saved_tracepoints_keep_their_fields_and_kernel_frames(service, alice):
    writer = program("writer")
    script = f"echo ready; while read x; do {writer} >/dev/null; echo done; done"
    shell = alice.workload("sh", "-c", script)
    events = ["sched:sched_process_exec", "raw_syscalls:sys_enter", "raw_syscalls:sys_exit"]
    whole = service.sample(events=events, pids=[shell.pid], callGraph="fp")
    filtered = service.sample(
        events=["syscalls:sys_enter_write"], filter="fd >= 1000", pids=[shell.pid]
    )
    shell.work()
    # The shell's last calls come after its answer.
    whole.call("Stop")
    service.replace()
    whole.call("Start")
    shell.work()
    writes = [sample["fields"] for sample in service.samples(filtered)]
    assert [(fields["fd"], fields["count"]) for fields in writes] == [(1000, 5), (1001, 12)] * 2
    samples = service.samples(whole)
    execs, enters, exits = ([s for s in samples if s["event"] == event] for event in events)
    assert [sample["fields"]["filename"] for sample in execs] == [writer] * 2
    assert [s["fields"]["args"][0:3:2] for s in enters].count([1001, 12]) == 2
    assert -2 in [sample["fields"]["ret"] for sample in exits]
    assert all(s["frames"][0]["kind"] == "kernel" and s["frames"][0]["named"] for s in execs)


def test_saved_waits_and_switches_are_kept_and_more_are_added(service, alice):
    workload = alice.known(*["sleep", 10] * 3, "pause", 0, *["sleep", 10] * 2)
    waits = service.sample(events=["cpu-clock"], offCpu=True, pids=[workload.pid])
    switches = service.sample(events=["cpu-clock"], switchEvents=True, pids=[workload.pid])
    workload.work()
    for session in waits, switches:
        session.call("Stop")
    service.replace()
    for session in waits, switches:
        session.call("Start")
    workload.work()
    naps = [s for s in service.samples(waits) if s["kind"] == "blocked" and "nap" in s["stack"]]
    assert len(naps) == 5
    assert [sample["kind"] for sample in service.samples(switches)].count("switchOut") >= 5


def test_saved_flight_recorders_and_sums_go_on_within_their_bounds(service, alice):
    workload = alice.known(*["getppid", 20_000, "writes", 3, "pause", 0] * 4)
    events = [GETPPID, f"mem:{workload.address}:w"]
    request = {"events": events, "period": 1, "callGraph": "fp", "pids": [workload.pid]}
    # One ring holds a whole round, so that nothing is lost however late it is drained.
    cpu = min(os.sched_getaffinity(0))
    os.sched_setaffinity(workload.pid, {cpu})
    request |= {"cpus": str(cpu), "ringBytes": 8 << 20}
    recorder = service.sample(keepBytes=64 << 10, **request)
    sums = service.sample(aggregate=True, **request)

    def two_rounds():
        for _ in range(2):
            workload.work()
            for session in recorder, sums:
                session.call("Stop")
                session.call("Start")

    two_rounds()
    overwritten = recorder.info["summary"]["overwritten"]
    service.replace()
    two_rounds()
    samples, summary = service.samples(recorder), recorder.info["summary"]
    assert accounted(summary) == 80_012 and summary["dropped"] == summary["overwritten"]
    assert 0 < overwritten < summary["overwritten"] and summary["storedBytes"] <= 64 << 10
    assert len(samples) == summary["samples"]
    assert [sample["stack"][0] for sample in samples[-4:]] == ["syscall", *["write_watched"] * 3]
    totals = Counter()
    for sample in service.samples(sums):
        totals[sample["stack"][0]] += sample["count"]
    assert totals == {"syscall": 80_000, "write_watched": 12}
