"""libkperf-pmu, through the scenarios of tests/clients/pmu.c and pmu-errors.c."""

import base64
import re

import pytest
from harness import ROOT, program
from harness.scripted import ScriptedDaemon

CODES = {
    name: int(number)
    for name, number in re.findall(
        r"#define (\w+) (\d+)", (ROOT / "client/libkperf-pmu/include/kperf/pcerrc.h").read_text()
    )
}
NAMES = {0: "SUCCESS"} | {number: name for name, number in CODES.items()}


def pmu():
    return program("tests/clients/pmu")


def errors():
    return program("tests/clients/pmu-errors")


def report(user, meddle=lambda: None):
    """The codes of enable, disable and read after `meddle`, the warning, and the count."""
    client = user.spawn(errors(), "report")
    assert (client.read_line(), client.read_line()) == ("0 success", "ready")
    meddle()
    *codes, count = map(int, client.finish("\n").stdout.split())
    return [*(NAMES[code] for code in codes), count]


def refusal(user, **options):
    code, _, message = user.run(errors(), "report", **options).stdout.partition(" ")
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
        ("the_period_is_the_tasks_or_else_the_events_or_else_4000", "own"),
        ("libkperfs_modes_change_no_count", "own"),
        ("names_may_be_asked_for_later", "own"),
        ("a_tracepoints_record_has_the_layout_of_its_format", "own, tracepoints"),
        ("blocked_time_comes_as_context_switches", "own"),
        ("tracepoint_fields_are_read_by_name", "own, tracepoints"),
        ("two_tasks_collect_until_their_targets_exit", "own"),
        ("another_thread_reads_stops_and_closes_a_collect", "own"),
        ("threads_use_the_library_at_once", "own"),
        ("a_forked_child_has_its_own_tasks", "own"),
        ("events_are_listed_by_kind", "own, tracepoints"),
    ],
)
def test_scenario(start_daemon, alice, scenario, rights):
    start_daemon(f"[default]\nallow = {rights}\n")
    alice.run(pmu(), scenario)


@pytest.mark.parametrize(
    "scenario", ["bad_arguments_have_their_codes", "running_out_of_fds_has_its_code"]
)
def test_error_scenario(daemon, alice, scenario):
    alice.run(errors(), scenario)


def test_narrowing_and_loss_are_warned_of(start_daemon, alice):
    start_daemon("[default]\nallow = own\nstored-bytes = 256K\n")
    alice.run(pmu(), "narrowing_and_loss_are_warned_of", 100000)


def test_a_command_is_counted_from_its_exec(daemon, alice):
    def faults(pages):
        command = (
            program("tests/clients/pmu-count"),
            "page-faults",
            program("known"),
            "pages",
            pages,
        )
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


def scripted(home, **answers):
    """A daemon with one session, which answers the named methods from the lists given."""
    event = dict(name="e", scale=1, supported=True, narrowed=False, type=0, config="0x0")
    summary = dict.fromkeys("samples lost dropped overwritten storedBytes stacks".split(), 0)
    summary |= dict(throttled=2, wholeStacks=0, frames=0, namedFrames=0)
    common = dict(per="thread", state="stopped", elapsedNs=8, warnings=[])
    session = dict(id="1", uid=0, kind="counting", target="", callGraph="none", events=[event])
    session |= dict(common, detached=False, offCpu=False, aggregate=False, summary=summary)
    usual = dict(
        common, session=session, version="", architecture="", rights=[], quotas=[], cpus=[]
    )

    def answer(call):
        given = answers.get(call["method"].removeprefix("io.kperf."))
        reply = given.pop(0) if given else {}
        return reply if "error" in reply else {"parameters": reply | usual | reply}

    return ScriptedDaemon(home, answer)


def rows(*counts, status="exact", running=8):
    row = dict(event="e", eventIndex=0, status=status, pid=1, enabledNs=8, runningNs=running)
    return {"counts": [dict(row, tid=tid, raw=raw) for tid, raw in counts]}


def reads(home, user, *replies):
    scripted(home, ReadCounts=[rows((1, 0)), *replies])
    lines = user.run(errors(), "report_reads", *range(len(replies))).stdout.splitlines()
    return [(NAMES[int(line.split()[0])], *line.split()[1:]) for line in lines]


def test_a_multiplexed_count_is_scaled_and_warned_of(home, alice):
    assert reads(home, alice, rows((1, 10), status="scaled", running=2)) == [
        ("KPERF_WARN_INEXACT", "1:40")
    ]


def test_a_count_that_moves_between_rows_is_reported_once(home, alice):
    note = {"warnings": [{"code": "unattributed", "message": "Some."}]}
    before, after = rows((0, 30), (1, 5), (2, 10)) | note, rows((1, 6), (2, 42))
    assert reads(home, alice, before, after) == [
        ("KPERF_WARN_OTHER", "0:30", "1:5", "2:10"),
        ("SUCCESS", "1:1", "2:2"),
    ]


@pytest.mark.parametrize(
    "error, code",
    [
        ("Busy", "LIBPERF_ERR_DEVICE_BUSY"),
        ("OutOfResources", "COMMON_ERR_NOMEM"),
        ("FromALaterRelease", "UNKNOWN_ERROR"),
    ],
)
def test_the_daemon_s_own_troubles_have_their_codes(home, alice, error, code):
    parameters = {"cause": "Cause.", "remedy": "Remedy."}
    scripted(home, Open=[{"error": f"io.kperf.{error}", "parameters": parameters}])
    assert refusal(alice) == (code, "Cause. Remedy.\n")


def packed_row(table, *values):
    """A table of one row, as docs/protocol.md lays it out."""
    packed = bytes([table, 0, 1, len(values)])
    for value in values:
        groups = [value * 2 >> shift & 127 for shift in range(0, (value * 2).bit_length(), 7)]
        column = [group | 128 for group in groups[:-1]] + groups[-1:] if value else [0, 1]
        packed += bytes([len(column), *column])
    return packed


def test_spe_and_branch_options_and_records_are_translated(home, alice):
    sample = packed_row(4, 0, 0, 5, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0)
    branch = packed_row(5, 0, 0, 0x10, 0x20, 3, 1, 0)
    spe = packed_row(6, 1, 0x0A, 0xA, 0x1000, 0x2000, 0, 70, 0, 0, 9)
    packed = base64.b64encode(b"\1" + sample + branch + spe).decode()
    daemon = scripted(home, ReadSamples=[dict(packed=packed, generation=1, cursor="c", end=True)])
    alice.run(errors(), "spe_and_branch_records_reach_the_rows")

    first, second = (call["parameters"] for call in daemon.calls if call["method"].endswith("Open"))
    assert first["branchFilter"] == "u,cond"
    assert second["speFlags"] == ["timestamps", "jitter", "branches", "loads", "stores", "retired"]
    assert (second["kind"], second["speMinLatency"]) == ("spe", 64)
