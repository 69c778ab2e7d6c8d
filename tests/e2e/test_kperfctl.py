"""kperfctl's command line: commands, signals, files, mistakes and what people read."""

import csv
import io
import json
import os
import re
import signal

import pytest
from harness import ROOT, SANITIZED, program, wait_until
from harness.scripted import ScriptedDaemon

VERBS = """stat record trace report script annotate diff top start stop resume reset read close sessions
           events metrics doctor serve""".split()
FAULTS = ["-e", "page-faults", "-c", 1, "--call-graph", "fp", "-m", "8M"]


def sessions(user):
    return json.loads(user.kperfctl("sessions", "--format", "json").stdout)["sessions"]


def faulted_session(user, pages, *flags):
    """A stopped session with a sample for each of so many page faults, and a few more."""
    target = user.known("pages", pages)
    session = user.kperfctl("start", *FAULTS, *flags, "-p", target.pid).stdout.strip()
    target.work()
    user.kperfctl("stop", session)
    return session


def held(user, session):
    return len(user.kperfctl("read", session, "--format", "jsonl").stdout.splitlines())


def test_every_verb_has_examples_and_every_flag_is_documented(alice):
    manual = (ROOT / "docs/man/kperfctl.1.scd").read_text()
    page = (ROOT / "docs/kperfctl.md").read_text()
    overview = alice.kperfctl("--help").stdout
    assert re.findall(r"^  ([a-z]+)  ", overview, re.M) == VERBS
    for verb in VERBS:
        flags, _, examples = alice.kperfctl(verb, "--help").stdout.partition("Examples:")
        assert f"kperfctl {verb}" in examples
        for flag in re.findall(r"^ {2,6}(?:-\w, )?(--[a-z-]+)", flags, re.M):
            assert f"*{flag}*" in manual and flag in page, flag


@pytest.mark.parametrize(
    "arguments, cause, remedy",
    [
        ("frobnicate", "no verb 'frobnicate'", "--help"),
        ("recrod", "no verb 'recrod'", "Did you mean 'record'?"),
        ("sched record", "perf's verb 'sched'", "--off-cpu"),
        ("stat --reapet 3 true", "no flag --reapet", "Did you mean --repeat?"),
        ("stat -j true", "perf's -j", "--json"),
        ("stat --log-fd=3 true", "perf's --log-fd.", "/dev/fd/N"),
        ("record -r 1 true", "perf's -r", "-m"),
        ("record --per-thread true", "perf's --per-thread", "rings"),
        ("record --switch-output 1s true", "perf's --switch-output", "--rotate"),
        ("stat -u no-such-user", "'no-such-user'", "name or number"),
        ("stat -r 0 true", "'0' is not a value for -r", "from 1"),
        ("stat -r 2 -I 10 true", "-I shows", "Leave out"),
        ("stat -r 2 --per-thread true", "no mean", "Leave out"),
        ("stat -r 2 -p 1", "a run that ends", "--duration"),
        ("serve -u 0", "does not take -u", "user-UID.slice"),
        ("stat", "needs something to observe", "-p PID"),
        ("stat --bogus true", "no flag --bogus", "stat --help"),
        ("stat -g true", "stat does not take perf's -g", "braces"),
        ("stat --lines true", "stat does not take --lines", "stat --help"),
        ("stat -p", "-p needs a value", "process ids"),
        ("stat -p 12x", "'12x' is not a value for -p", "process ids"),
        ("stat -p 0", "'0' is not a value for -p", "process ids"),
        ("stat --per planet true", "'planet'", "socket, thread"),
        ("stat -I 0 true", "'0' is not a value for -I", "milliseconds"),
        ("stat --duration soon true", "'soon'", "10s"),
        ("stat --format folded true", "cannot show counts", "prometheus"),
        ("stat --format prometheus -I 10 true", "cannot show intervals", "csv"),
        ("record --format yaml true", "no format 'yaml'", "flamegraph"),
        ("record --call-graph lbr true", "'lbr'", "dwarf,16384"),
        ("record --keep last:5 true", "'last:5'", "last:64M"),
        ("record --sort colour true", "'colour'", "function"),
        ("record --per cpu -o x.html true", "no rows", "text, json or csv"),
        ("read", "needs a session", "kperfctl sessions"),
        ("top -- true", "does not expect 'true'", "stat, record, trace and start"),
        ("record --since teatime true", "'teatime'", "2026-12-26T03:00"),
        ("record --since 2026-02-30 true", "'2026-02-30'", "2026-12-26T03:00"),
        ("record --focus f( true", "'f(' is not a regular expression for --focus", "grep -E"),
        ("record --hide f\\d true", "escape of Perl's", "[0-9]"),
        ("record --hide a --hide b true", "'b' is not a value for --hide", "join several with |"),
        ("record --per cpu --comm sh true", "cannot be filtered", "--sort"),
        ("record --retain 1h -o d true", "--retain needs --rotate", "--rotate 10min"),
        ("record --rotate 1h true", "names a folder", "-o DIR"),
        ("record --rotate 1h --aggregate -o d true", "cannot go with", "-o DIR"),
        ("record --rotate 1h --retain 5 -o d true", "'5'", "7d or 2G"),
        ("record -o a.json -o ./a.json true", "Two outputs", "of its own"),
        ("doctor -o a -o b", "writes one output", "once for each"),
        ("events --encode", "needs an event", "cycles:u"),
        ("top -p 1", "needs a terminal", "record"),
    ],
)
def test_a_mistake_names_its_cause_and_remedy(alice, arguments, cause, remedy):
    result = alice.kperfctl(*arguments.split(), check=False)
    first, second = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in first and remedy in second


def test_a_command_keeps_its_streams_and_gives_its_status(daemon, alice, home):
    (home / "plain").write_text("")
    result = alice.kperfctl("stat", "sh", "-c", "cat; exit 7", input="through", check=False)
    assert (result.returncode, result.stdout) == (7, "through")
    assert "task-clock" in result.stderr
    for verb in "stat", "record":
        assert alice.kperfctl(verb, "sh", "-c", "kill -9 $$", check=False).returncode == 137
        for name, status in ("./absent", 127), ("./plain", 126):
            result = alice.kperfctl(verb, "-o", "report", "--", name, check=False)
            assert result.returncode == status and f"Could not run {name}" in result.stderr
            assert not (home / "report").exists()


def test_a_command_inherits_no_fd_or_signal_setting_of_ours(daemon, alice):
    probe = ["sh", "-c", "ls /proc/$$/fd; exec grep '^Sig[BI]' /proc/self/status"]
    assert alice.kperfctl("record", "-o", "x.json", *probe).stdout == alice.run(*probe).stdout


def test_a_command_does_not_run_if_it_cannot_be_measured(daemon, alice, home):
    for flags in ["-e", "no-such-event"], ["-o", "no/such/folder"]:
        assert alice.kperfctl("stat", *flags, "touch", "ran", check=False).returncode == 1
    assert not (home / "ran").exists()


@pytest.mark.parametrize("verb", ["stat", "record"])
def test_signals_still_print_the_result(daemon, alice, verb):
    ctl = [program("kperfctl"), verb, "--format", "json"]
    for send, number in (os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM):
        process = alice.spawn(*ctl, "sh", "-c", "echo up; exec sleep 600")
        process.read_line()
        send(process.pid, number)
        result = process.finish(check=False)
        assert result.returncode == 128 + number
        assert json.loads(result.stderr)["elapsedNs"] > 0

    wait_until(lambda: not sessions(alice))
    process = alice.spawn(*ctl, "-p", alice.known().pid)
    wait_until(lambda: sessions(alice))
    process.send_signal(signal.SIGINT)
    assert json.loads(process.finish().stdout)["state"] == "stopped"


@pytest.mark.parametrize("words", [["stat"], ["record"], ["record", "--aggregate"]])
def test_a_run_ends_with_its_duration_or_its_target(daemon, alice, words):
    ctl = [program("kperfctl"), *words, "--format", "json"]
    result = alice.run(*ctl, "--duration", "50ms", "sleep", 600)
    assert json.loads(result.stderr)["elapsedNs"] >= 40e6

    wait_until(lambda: not sessions(alice))
    target = alice.known()
    process = alice.spawn(*ctl, "-p", target.pid)
    wait_until(lambda: sessions(alice))
    target.work()
    target.finish()
    assert json.loads(process.finish().stdout)["state"] == "finished"


def test_a_command_beside_a_target_is_only_a_timer(daemon, alice):
    idle = alice.known()
    flags = ["-e", "page-faults", "-p", idle.pid, "-o-", "--format", "json"]
    result = alice.kperfctl("stat", *flags, "--", program("known"), "pages", 5000)
    assert json.loads(result.stdout)["counts"][0]["raw"] < 100


def test_intervals_add_up_to_the_total_and_stay_on_their_grid(daemon, alice):
    target = alice.known("writes", 700, "sleep", 150, "writes", 300)
    flags = ["-e", f"mem:{target.address}:w", "-I", 20, "-p", target.pid, "--format", "json"]
    process = alice.spawn(program("kperfctl"), "stat", *flags)
    lines = [process.read_line()]
    target.work()
    target.finish()
    readings = [json.loads(line) for line in lines + process.finish().stdout.splitlines()]
    assert sum(reading["counts"][0]["value"] for reading in readings) == 1000
    assert {reading["counts"][0]["status"] for reading in readings} == {"exact"}
    assert sum(reading["intervalNs"] for reading in readings) == readings[-1]["elapsedNs"]
    assert all(r["elapsedNs"] >= 20e6 * n for n, r in enumerate(readings[:-1], 1))


def test_a_full_disk_leaves_the_old_file_and_the_samples(daemon, alice, root, home):
    session = faulted_session(alice, 3000)
    before = held(alice, session)
    (home / "small").mkdir()
    script = """mount -t tmpfs -o size=64k,mode=777 none small && echo old >small/out.jsonl &&
                chmod 666 small/out.jsonl; "$@"; echo $?; ls -A small; cat small/out.jsonl"""
    read = [program("kperfctl"), "read", session, "--consume", "-o", "small/out.jsonl"]
    result = root.run("unshare", "--mount", "sh", "-c", script, "sh", *alice.command(*read))
    assert result.stdout.split() == ["1", "out.jsonl", "old"]
    assert "No space left on device" in result.stderr
    assert held(alice, session) == before >= 3000

    alice.kperfctl("read", session, "--consume", "-o", "out.jsonl")
    assert len((home / "out.jsonl").read_text().splitlines()) == before
    assert held(alice, session) == 0


def test_output_goes_through_a_link_and_keeps_the_mode(daemon, alice, home):
    alice.run("sh", "-c", "mkdir d; echo old >d/real; chmod 600 d/real; ln -s d/real link.json")
    alice.kperfctl("stat", "-o", "link.json", "true")
    assert (home / "link.json").is_symlink() and os.listdir(home / "d") == ["real"]
    assert (home / "d/real").stat().st_mode & 0o777 == 0o600
    assert json.loads((home / "d/real").read_text())["counts"]


def test_a_closed_stream_does_not_put_warnings_in_the_file(daemon, alice, home):
    record = [program("kperfctl"), "record", *FAULTS, "-o", "out.jsonl", "true"]
    alice.run("sh", "-c", '"$@" <&- >&- 2>&-', "sh", *record)
    assert all(map(json.loads, (home / "out.jsonl").read_text().splitlines()))


def test_a_follower_streams_and_consumes_each_sample_once(daemon, alice, home):
    target = alice.known("pages", 500)
    session = alice.kperfctl("start", *FAULTS, "-p", target.pid).stdout.strip()
    flags = ["--follow", "--consume", "--format", "jsonl"]
    follower = alice.spawn(program("kperfctl"), "read", session, *flags, "-o", "live")
    target.work()
    wait_until(lambda: (home / "live").exists() and (home / "live").read_text().count("\n") >= 500)
    wait_until(lambda: not held(alice, session), "the follower to release what it has written")
    alice.kperfctl("stop", session)
    follower.finish()
    lines = (home / "live").read_text().splitlines()
    assert len(set(lines)) == len(lines) == sessions(alice)[0]["summary"]["samples"] >= 500
    assert held(alice, session) == 0


def test_record_asks_for_buffering_unless_an_output_is_written_as_it_goes(alice, home):
    scripted = ScriptedDaemon(home, lambda call: None)
    expected = {"x.folded": True, "x.html": True, "x.jsonl": False, "x.kperf": False, "x.html -o x.kperf": False}
    for outputs, buffered in expected.items():
        alice.kperfctl("record", "-p", 1, "-o", *outputs.split(), check=False)
        assert scripted.calls.pop()["parameters"].get("buffered", False) == buffered, outputs


def test_record_keeps_what_had_arrived_if_the_daemon_goes_away(daemon, alice, home):
    target = alice.known("pages", 500)
    process = alice.spawn(program("kperfctl"), "record", *FAULTS, "-p", target.pid, "-o", "x.json")
    wait_until(lambda: sessions(alice))
    target.work()

    def consumed():
        (session,) = sessions(alice)
        return session["summary"]["samples"] >= 500 and not held(alice, session["id"])

    wait_until(consumed)
    daemon.kill()
    result = process.finish(check=False)
    assert result.returncode == 1 and "kperfd" in result.stderr
    report = json.loads((home / "x.json").read_text())
    assert "cutShort" in [warning["code"] for warning in report["warnings"]]
    assert sum(row["samples"] for row in report["top"]) == report["summary"]["samples"] >= 500
    assert report["state"] == "stopped" and report["elapsedNs"] > 0 and report["summary"]["cpuNs"] is None


def test_what_a_session_cannot_give_is_explained(daemon, alice):
    session = faulted_session(alice, 10, "--aggregate")
    assert "--lines" in alice.kperfctl("read", session, "--sort", "line").stdout
    assert "Leave out --aggregate" in alice.kperfctl("read", session, "--sort", "thread").stdout
    assert "--consume" in alice.kperfctl("read", session, "--follow", check=False).stderr


def test_per_given_to_start_is_the_default_of_read(daemon, alice):
    session = faulted_session(alice, 200, "--per", "thread")
    report = json.loads(alice.kperfctl("read", session, "--format", "json").stdout)
    in_rows = sum(row["value"] for row in report["counts"] if row["tid"])
    assert in_rows == report["summary"]["samples"]
    assert re.search(r"PID +TID +Command +Samples", alice.kperfctl("read", session).stdout)


def test_the_text_report_ranks_functions_and_shows_their_callers(daemon, alice):
    text = alice.kperfctl("record", "-g", "--", program("known"), "spin", 300).stderr
    assert re.search(r"Stacks by (frame pointers|dwarf)", text)
    rows = re.findall(r"^ *([\d.]+)% +([\d.]+)% +[\d,]+  (\S+)", text, re.M)
    assert [name for _, _, name in rows[:2]] == ["heavy", "light"]
    assert all(float(own) <= float(total) for own, total, _ in rows)
    assert re.search(r"heavy\n.*└─ heavy_caller\n", text.partition("Callers")[2])
    assert "\033" not in text and "\r" not in text


def test_sort_keys_split_the_same_samples(daemon, alice):
    session = faulted_session(alice, 300, "--lines")
    total = held(alice, session)
    for keys, members in [
        ("function", {"function", "module"}),
        ("file", {"file"}),
        ("line", {"file", "line"}),
        ("thread", {"pid", "tid", "comm"}),
        ("cpu,sym", {"cpu", "function"}),
    ]:
        report = alice.kperfctl("read", session, "-s", keys, "--format", "json").stdout
        top = json.loads(report)["top"]
        assert sum(row["samples"] for row in top) == total, keys
        assert members <= top[0].keys()
    table = alice.kperfctl("read", session, "--sort", "total", "--format", "csv").stdout
    totals = [int(row["total"]) for row in csv.DictReader(io.StringIO(table))]
    assert totals == sorted(totals, reverse=True)
    assert re.search(r"known\.c:\d+", alice.kperfctl("read", session, "--sort", "line").stdout)


def test_events_are_never_added_together(daemon, alice):
    flags = ["-e", "page-faults/period=1/,cpu-clock/period=1000000/", "-o-", "--format"]
    work = [program("known"), "pages", 500, "spin", 50]
    top = json.loads(alice.kperfctl("record", *flags, "json", *work).stdout)["top"]
    events = {row["event"] for row in top}
    assert len(events) == 2
    for event in events:
        assert sum(r["percent"] for r in top if r["event"] == event) == pytest.approx(100, abs=1)
    folded = alice.kperfctl("record", *flags, "folded", *work).stdout
    assert {line.split(";")[0] for line in folded.splitlines()} == events


def test_warnings_come_first_or_go_to_standard_error(daemon, alice):
    session = faulted_session(alice, 10)
    read = ["read", session, "--format"]
    (warning, *_) = json.loads(alice.kperfctl(*read, "json").stdout)["warnings"]
    assert warning["code"] == "narrowed"
    line = f"Warning: {warning['message']}\n"
    assert alice.kperfctl(*read, "text").stdout.startswith(line)
    for name in "jsonl folded csv flamegraph pprof perf trace".split():
        assert line in alice.kperfctl(*read, name, "-o", "out").stderr, name


@pytest.mark.skipif(SANITIZED, reason="a sanitizer keeps what is freed")
def test_memory_does_not_grow_with_the_samples_streamed(daemon, alice):
    def peak_kib(faults):
        work = f"{program('shapes')} inlined {faults}; grep VmHWM /proc/$PPID/status"
        flags = [*FAULTS, "--format", "jsonl", "-o", "/dev/null"]
        return int(alice.kperfctl("record", *flags, "sh", "-c", work).stdout.split()[1])

    assert peak_kib(300_000) < peak_kib(30_000) + 4096


@pytest.mark.parametrize(
    "line, offers",
    [
        ("re", {"record", "resume", "reset", "read", "report"}),
        ("record --call", {"--call-graph"}),
        ("stat --format p", {"prometheus"}),
        ("stat -e task-clock,page-f", {"task-clock,page-faults"}),
        ("read min", {"mine"}),
    ],
)
def test_bash_completes(daemon, alice, line, offers):
    alice.kperfctl("start", "--name", "mine", "-p", alice.known().pid)
    script = (ROOT / "client/kperfctl/data/completion.bash").read_text()
    script += 'COMP_LINE="kperfctl $1"; COMP_POINT=${#COMP_LINE}\n'
    script += '_kperfctl "$0"; echo "${COMPREPLY[@]}"'
    assert set(alice.run("bash", "-c", script, program("kperfctl"), line).stdout.split()) == offers
