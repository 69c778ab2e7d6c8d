"""libkperf-pmu, through the scenarios of tests/clients/pmu.c."""

import re

import pytest
from harness import ROOT, program
from harness.scripted import ScriptedDaemon

CODES = {
    name: int(number)
    for name, number in re.findall(
        r"#define (\w+) (\d+)", (ROOT / "client/pmu/include/kperf/pcerrc.h").read_text()
    )
}
NAMES = {0: "SUCCESS"} | {number: name for name, number in CODES.items()}


def pmu():
    return program("tests/clients/pmu")


def report(user, meddle=lambda: None):
    """The codes of enable, disable and read after `meddle`, the warning, and the count."""
    client = user.spawn(pmu(), "report")
    assert (client.read_line(), client.read_line()) == ("0 success", "ready")
    meddle()
    *codes, count = map(int, client.finish("\n").stdout.split())
    return [*(NAMES[code] for code in codes), count]


def refusal(user, **options):
    code, _, message = user.run(pmu(), "report", **options).stdout.partition(" ")
    return NAMES[int(code)], message


@pytest.mark.threaded
@pytest.mark.parametrize(
    "scenario, rights",
    [
        ("counts_are_what_happened_since_the_last_enable_or_read", "own"),
        ("later_threads_are_counted_and_get_rows_if_asked", "own"),
        ("groups_are_kept_together_under_the_given_names", "own"),
        ("the_system_is_counted_by_cpu_with_its_topology", "system-count"),
        ("samples_have_stacks_and_lines_and_append_across_reads", "own"),
        ("each_event_may_have_its_own_period", "own"),
        ("blocked_time_comes_as_context_switches", "own"),
        ("tracepoint_fields_are_read_by_name", "own, tracepoints"),
        ("two_tasks_collect_until_their_targets_exit", "own"),
        ("another_thread_reads_stops_and_closes_a_collect", "own"),
        ("threads_use_the_library_at_once", "own"),
        ("a_forked_child_has_its_own_tasks", "own"),
        ("events_are_listed_by_kind", "own, tracepoints"),
        ("bad_arguments_have_their_codes", "own"),
        ("running_out_of_fds_has_its_code", "own"),
    ],
)
def test_scenario(start_daemon, alice, scenario, rights):
    start_daemon(f"[default]\nallow = {rights}\n")
    alice.run(pmu(), scenario)


def test_narrowing_and_loss_are_warned_of(start_daemon, alice):
    start_daemon("[default]\nallow = own\nstored-bytes = 256K\n")
    alice.run(pmu(), "narrowing_and_loss_are_warned_of", 100000)


def test_a_command_is_counted_from_its_exec(daemon, alice):
    def faults(pages):
        command = program("tests/clients/pmu-count"), "page-faults", program("known"), "pages", pages
        return int(alice.run(*command).stdout.split()[1])

    assert faults(5001) - faults(1) == pytest.approx(5000, abs=20)


def test_a_missing_daemon_has_its_code_and_remedy(alice):
    code, message = refusal(alice)
    assert code == "KPERF_ERR_DAEMON" and "systemctl start" in message


def test_a_dead_daemon_fails_every_call(daemon, alice):
    assert report(alice, daemon.kill)[:3] == ["KPERF_ERR_DAEMON"] * 3


def test_a_used_up_quota_has_its_code(start_daemon, alice):
    start_daemon("[default]\nallow = own\nsessions = 1\n")
    target = alice.known()
    alice.kperfctl("start", "-e", "task-clock", "-p", target.pid)
    code, message = refusal(alice)
    assert code == "KPERF_ERR_QUOTA" and "sessions" in message


def test_a_session_closed_from_outside_cannot_be_enabled_or_disabled(daemon, alice):
    def close():
        peer = alice.connect()
        peer.call("Close", session=peer.call("ListSessions")["sessions"][0]["id"])

    assert report(alice, close)[:3] == [
        "LIBPERF_ERR_FAILED_PMU_ENABLE",
        "LIBPERF_ERR_FAILED_PMU_DISABLE",
        "UNKNOWN_ERROR",
    ]


def test_a_multiplexed_count_is_scaled_and_warned_of(home, alice):
    event = dict(name="e", scale=1, supported=True, narrowed=False, type=0, config="0x0")
    count = dict(event="e", eventIndex=0, status="scaled", value=40, raw=10, pid=1, tid=1)
    common = dict(per="thread", state="stopped", elapsedNs=8, warnings=[])
    session = dict(id="1", uid=0, kind="counting", target="", callGraph="none", events=[event])
    reply = dict(
        common,
        session=session | common | dict(detached=False, offCpu=False, aggregate=False),
        counts=[count | dict(enabledNs=8, runningNs=2)],
        **dict(version="", architecture="", rights=[], quotas=[], cpus=[]),
    )
    ScriptedDaemon(home, lambda call: {"parameters": reply})
    assert report(alice) == ["SUCCESS"] * 3 + ["KPERF_WARN_INEXACT", 40]
