"""libkperf-client, through the scenarios of tests/clients/library.c and the examples."""

import errno
import os
import re
import signal
import subprocess

import pytest
from harness import BUILD, ROOT, program, wait_until
from harness.scripted import ScriptedDaemon


def library():
    return program("tests/clients/library")


def failure(line):
    number, name, cause, remedy = line.strip().split("|")
    assert cause.endswith(".") and remedy.endswith(".")
    return int(number), name


def report(user, meddle=lambda: None, mend=lambda: None, arguments=(-1,)):
    """How a call goes after `meddle`, and then on a new connection after `mend`."""
    client = user.spawn(library(), "report", *arguments)
    assert client.read_line() == "ready"
    meddle()
    client.send_line("")
    first = client.read_line()
    assert client.read_line() == "ready"
    mend()
    return first, client.finish("\n").stdout.strip()


@pytest.mark.parametrize(
    "scenario",
    [
        "counts_exactly_in_a_storm_of_signals",
        "collect_ends_when_every_target_has_exited",
        pytest.param("another_thread_interrupts_a_collect_once", marks=pytest.mark.threaded),
        "samples_stay_until_they_are_consumed",
        "an_event_loop_follows_samples_to_the_end",
        "a_watch_reports_changes_through_its_fd",
        "a_config_takes_only_what_fits_each_option",
    ],
)
def test_scenario(daemon, alice, scenario):
    alice.run(library(), scenario)


def test_a_missing_daemon_is_named_with_its_socket(alice, home):
    line = alice.run(library(), "report").stdout
    assert failure(line) == (errno.ENOENT, "io.kperf.NoDaemon")
    assert str(home) in line and "systemctl start" in line


def test_a_dead_daemon_raises_no_sigpipe_and_the_client_can_reconnect(daemon, alice):
    first, second = report(alice, daemon.kill, daemon.start)
    assert failure(first) == (errno.ECONNRESET, "io.kperf.Disconnected")
    assert int(second) >= 1


def test_a_daemon_that_dies_ends_a_collect(daemon, alice):
    client = alice.spawn(library(), "report_collect")
    peer = alice.connect()
    wait_until(
        lambda: [s["state"] for s in peer.call("ListSessions")["sessions"]] == ["running"],
        "the collect to start",
    )
    daemon.kill()
    assert failure(client.finish().stdout) == (errno.ECONNRESET, "io.kperf.Disconnected")


@pytest.mark.parametrize("arguments", [(100,), (100, "in a storm of signals")])
def test_a_stopped_daemon_times_out(daemon, alice, arguments):
    alice.kperfctl("sessions")
    pid = daemon.worker_pid
    stop, resume = (lambda: os.kill(pid, signal.SIGSTOP)), (lambda: os.kill(pid, signal.SIGCONT))
    first, second = report(alice, stop, resume, arguments)
    assert failure(first) == (errno.ETIMEDOUT, "io.kperf.TimedOut")
    assert int(second) >= 1


def page(**more):
    event = {"name": "e", "kind": "software", "description": "", "usable": True}
    return {"parameters": {"events": [event, event], **more}}


@pytest.mark.parametrize(
    "reply",
    [b"HTTP/1.1 400\0", b" " * (5 << 20), {"parameters": {"events": [{}]}}, page(next=1)],
    ids=["not JSON", "endless", "incomplete", "the same page for ever"],
)
def test_a_bad_reply_is_an_error(home, alice, reply):
    ScriptedDaemon(home, lambda call: reply)
    assert failure(report(alice)[0]) == (errno.EBADMSG, "io.kperf.BadReply")


def test_pages_are_joined(home, alice):
    pages = {None: page(next=7), 7: page(next=3), 3: page(fromLaterRelease=[1])}
    ScriptedDaemon(home, lambda call: pages[call["parameters"].get("page")])
    assert report(alice) == ("6", "6")


def test_each_option_sets_the_parameter_of_its_name(home, alice):
    header = (ROOT / "client/libkperf-client/include/kperf/client.h").read_text()
    options = re.findall(r"^ +KPERF_OPT_(\w+),", header, re.M)
    scripted = ScriptedDaemon(home, lambda call: None)
    alice.run(library(), "send_every_option")
    sent = scripted.calls[0]["parameters"]
    assert [name.lower().rstrip("s") for name in sent] == [
        option.lower().replace("_", "").rstrip("s") for option in options
    ]
    assert (sent["pids"], sent["name"], sent["keepNs"]) == ([2], "8", options.index("KEEP_NS"))


@pytest.mark.parametrize("name", ["libkperf-client", "libkperf-pmu"])
def test_the_libraries_export_their_headers_functions_and_nothing_else(name):
    text = "".join(path.read_text() for path in (ROOT / "client" / name / "include/kperf").iterdir())
    declared = set(re.findall(r"^(?:u?int(?:64_t)?|void|const|struct|PmuFile)\b[^(\n]*?(\w+)\(", text, re.M))
    for flag, suffix in ("--dynamic", ".so.0"), ("--extern-only", ".a"):
        listing = subprocess.check_output(
            ["nm", "--defined-only", flag, BUILD / "client" / name / (name + suffix)], text=True
        )
        assert set(re.findall(r"^\w+ [B-Z] (\w+)", listing, re.M)) == declared


def test_both_libraries_work_from_cxx(daemon, alice):
    lines = alice.run(program("tests/clients/both")).stdout.splitlines()
    assert lines[:2] == ["25", "25"]
    assert lines[2].startswith("store::fill") and lines[3].startswith("_ZN5store4fillEl")


def test_the_counting_example_counts_itself(daemon, alice):
    output = alice.run(program("docs/examples/count")).stdout
    assert int(re.search(r"^page-faults\S* +(\d+)$", output, re.M)[1]) >= 8


def test_the_sampling_example_prints_stacks(daemon, alice):
    target = alice.known("spin", 60000)
    target.send_line("")
    assert "heavy < heavy_caller <" in alice.run(program("docs/examples/sample"), target.pid).stdout
