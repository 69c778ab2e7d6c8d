"""perf's flags, with perf's meanings."""

import json
import os
import re
import signal
import statistics
from pathlib import Path

import pytest
from harness import program
from profiles import run

EVERYTHING = "[default]\nallow = own, kernel, system-count, system-sample\n"


def report(user, *words, **options):
    verb, *rest = words
    return json.loads(user.kperfctl(verb, "-o-", "--format", "json", *rest, **options).stdout)


def shape(text):
    return re.sub(r"\d+", "0", text.strip())


@pytest.mark.parametrize(
    "flags", ["", "-r 2", "-a -A", "-a --per-core", "-a --per-socket", "-a --per-node -I 60000"]
)
def test_x_and_json_print_what_perf_does(start_daemon, alice, home, flags):
    start_daemon(EVERYTHING)

    def both(output):
        words = ["stat", output, "-e", "cpu-clock,page-faults", *flags.split()]
        # With -I, perf prints nothing for a command that ends before it has begun to wait.
        run("perf", *words, "-o", home / "perf", "sleep", 0.25 * ("-I" in flags))
        theirs = [line for line in (home / "perf").read_text().splitlines() if line[:1] not in "#"]
        return zip(alice.kperfctl(*words, "true").stderr.splitlines(), theirs, strict=True)

    for ours, theirs in both("-x;"):
        ours, theirs = shape(ours).split(";"), shape(theirs).split(";")
        assert len(ours) == len(theirs) and ours[:-2] == theirs[:-2]
    if flags in ("", "-a -A"):  # Some releases of perf write the others' keys as invalid JSON.
        for lines in both("--json"):
            ours, theirs = (
                {key: shape(str(value)) for key, value in json.loads(line).items() if "metric" not in key}
                for line in lines
            )
            assert ours == theirs


def test_x_keeps_a_threads_name_in_one_column(daemon, alice, home):
    (home / "a,b").symlink_to(program("known"))
    result = alice.kperfctl("stat", "-qx,", "--per-thread", "-e", "page-faults", "./a,b", "pages", 900)
    name, value, _, event, *_ = result.stderr.split(",")
    assert re.fullmatch(r"a_b-\d+", name) and int(value) >= 900 and event == "page-faults"


def test_list_is_events(daemon, alice):
    assert alice.kperfctl("list", "sw", "--json").stdout == alice.kperfctl("events", "software", "--format=json").stdout
    assert "task-clock" in alice.kperfctl("list", "sw").stdout


@pytest.mark.parametrize("verb", ["stat", "record"])
def test_delay_leaves_out_the_start_and_timeout_ends_the_run(daemon, alice, verb):
    def faults(*words):
        result = report(alice, verb, "-e", "page-faults" + "/period=1/" * (verb == "record"), *words)
        found = result["counts"][0]["raw"] if verb == "stat" else sum(r["samples"] for r in result["top"])
        return found, result

    found, _ = faults("-D", 1000, program("known"), "pages", 2000, "sleep", 1800, "pages", 300)
    assert 300 <= found < 400
    found, result = faults("-D", 60000, program("known"), "pages", 2000)
    assert found == 0 and "endedInDelay" in [warning["code"] for warning in result["warnings"]]
    assert faults("--timeout", 50, "sleep", 600)[1]["elapsedNs"] >= 40e6


def test_quiet_prints_only_what_was_asked_for(daemon, alice, home):
    for words in ["stat"], ["record"], ["record", "-o", "x.folded"]:
        result = alice.kperfctl(*words, "-q", program("known"), "spin", 20)
        assert result.stdout + result.stderr == ""
    assert "heavy" in (home / "x.folded").read_text()
    assert report(alice, "record", "-q", "-e", "page-faults", "true")["warnings"]


@pytest.mark.parametrize("per", ["--per-core", "--per-socket", "--per-node"])
@pytest.mark.parametrize("outputs", [["-", "counts.json"], ["counts.json", "-"]])
def test_x_has_the_number_of_cpus_whichever_output_it_is(start_daemon, alice, per, outputs):
    start_daemon(EVERYTHING)
    result = alice.kperfctl("stat", "-a", per, "-x,", "-e", "cpu-clock", "-o", outputs[0], "-o", outputs[1], "true")
    assert sum(int(line.split(",")[1]) for line in result.stdout.splitlines()) == os.cpu_count()


def test_uid_covers_a_users_processes_and_nobody_elses(daemon, make_user, bob):
    # Tests that run beside this one have processes of the usual users.
    alice = make_user(54071)
    mine = [alice.known("pages", 3000), alice.known("pages", 4000)]
    theirs = bob.known("pages", 5000)
    session = alice.kperfctl("start", "-e", "page-faults", "-u", alice.uid).stdout.strip()
    for target in *mine, theirs:
        target.work()
    assert 7000 <= report(alice, "read", session)["counts"][0]["value"] < 8000
    assert "another user" in alice.kperfctl("stat", "-u", bob.uid, check=False).stderr
    assert "no process" in alice.kperfctl("stat", "-u", 54999, check=False).stderr


def test_uid_leaves_out_a_process_that_own_does_not_cover(daemon, alice, make_user):
    alice.known()
    make_user(alice.uid, gid=54099).known()
    warnings = report(alice, "stat", "-u", alice.uid, "true")["warnings"]
    assert "processesLeftOut" in [warning["code"] for warning in warnings]


@pytest.mark.parametrize("quota, events", [(1_000_000, "cpu-clock"), (1000, "cpu-clock,task-clock")])
def test_the_max_frequency_is_the_kernels_or_the_quotas(start_daemon, alice, quota, events):
    start_daemon(f"[default]\nallow = own\nsample-rate = {quota}\n")
    kernel = int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    rate = min(kernel, 100_000, quota // len(events.split(",")))
    row = report(alice, "record", "-F", "max", "-e", events, program("known"), "spin", 30)["top"][0]
    assert row["period"] / row["samples"] == 10**9 // rate


def test_script_is_the_text_that_perf_prints(daemon, alice, home):
    target = alice.known("spin", 30)
    session = alice.kperfctl("start", "--call-graph", "fp", "-e", "cpu-clock:u", "-p", target.pid).stdout.strip()
    target.work()
    alice.kperfctl("stop", session)
    alice.kperfctl("read", session, "-o", "perf.data")
    theirs = run("perf", "--buildid-dir", home / "ids", "script", "-fi", home / "perf.data")
    ours = alice.kperfctl("read", session, "--format", "script").stdout

    def essentials(text):
        headers = re.findall(r"^(\S+) +(\d+) \[(\d+)\] +([\d.]+): +(\d+) cpu-clock", text, re.M)
        return headers, re.findall(r": \n\t +[0-9a-f]+ (heavy\+0x\w+ \(.*\))$", text, re.M)

    assert essentials(ours) == essentials(theirs) and all(essentials(ours))


def test_repeats_give_each_run_with_the_mean_and_the_spread(daemon, alice, home):
    script = f"echo >>ran; exec {program('known')} pages $((1000 * $(wc -l <ran)))"
    flags = ["-e", "page-faults", "-r", 3, "--warmup", 2]
    result = report(alice, "stat", *flags, "sh", "-c", script)
    (count,) = result["counts"]
    assert [value // 1000 for value in count["runs"]] == [3, 4, 5]
    assert count["mean"] == pytest.approx(statistics.mean(count["runs"]))
    assert count["stddev"] == pytest.approx(statistics.stdev(count["runs"]))
    assert count["value"] == round(count["mean"]) and len(result["elapsed"]["runs"]) == 3
    text = alice.kperfctl("stat", *flags, "sh", "-c", script).stderr
    assert "the mean of 3 runs" in text and re.search(r"9,\d{3} +±1\d\.\d%  page-faults", text)


def test_every_repeat_inherits_no_fd_or_signal_setting_of_ours(daemon, alice):
    probe = ["sh", "-c", "ls /proc/$$/fd; exec grep '^Sig[BI]' /proc/self/status"]
    assert alice.kperfctl("stat", "-r", 3, *probe).stdout == alice.run(*probe).stdout * 3


def test_repeats_tell_of_failures_and_leave_out_an_interrupted_run(daemon, alice):
    script = "echo >>ran; case $(wc -l <ran) in 1) exit 7;; 3) echo up; exec sleep 600; esac"
    result = alice.kperfctl("stat", "-r", 2, "sh", "-c", script, check=False)
    assert result.returncode == 7 and "failed in 1 of 2 runs" in result.stderr

    alice.run("sh", "-c", "echo >ran")
    process = alice.spawn(program("kperfctl"), "stat", "-r", 9, "--format=json", "sh", "-c", script)
    process.read_line()
    os.killpg(process.pid, signal.SIGINT)
    result = process.finish(check=False)
    assert result.returncode == 130 and "Only 1 of 9 runs" in result.stderr
    assert len(json.loads(result.stderr)["counts"][0]["runs"]) == 1


@pytest.mark.parametrize("words, remedy", [("annotate -s main", "FILE FUNCTION"), ("annotate --symbol=main", "FILE FUNCTION"), ("diff -c ratio", "compares costs")])
def test_the_flags_of_perf_annotate_and_diff_point_to_ours(alice, words, remedy):
    result = alice.kperfctl(*words.split(), check=False)
    assert result.returncode == 2 and remedy in result.stderr
