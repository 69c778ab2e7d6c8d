"""The .kperf file: what is made from it, questions about it, damage, and recording for weeks."""

import collections
import gzip
import json
import os
import random
import re
import signal

import kperf_file
import pytest
from harness import program, wait_until
from kperf_file import HALF_PAST_TWO, SECOND
from profiles import run
from samples import GETPPID, TRACEPOINTS, lines

FAULTS = ["-e", "page-faults", "-c", 1, "--call-graph", "fp", "-m", "8M"]
EXTENSIONS = "txt json jsonl csv folded html pb.gz data trace.json script".split()
UTC = {"TZ": "UTC"}


def report(user, *words, env=UTC):
    return json.loads(user.kperfctl("report", "--json", *words, env=env).stdout)


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


def held(result):
    return sum(row["samples"] for row in result["top"])


@pytest.mark.parametrize(
    "flags",
    [
        "-g --lines -F 2000",
        "-g --off-cpu --switch-events",
        "-e cpu-clock,page-faults,syscalls:sys_enter_mmap --call-graph fp",
        "-g --aggregate",
    ],
)
def test_every_format_from_a_saved_file_equals_the_one_made_live(start_daemon, alice, bob, home, flags):
    daemon = start_daemon("[default]\nallow = own, kernel, tracepoints\n")
    extensions = [each for each in EXTENSIONS if "aggregate" not in flags or each != "trace.json"]
    copy = alice.run("cp", program("known"), "gone").args[-1]
    outputs = [f"-olive.{each}" for each in [*extensions, "kperf"]]
    alice.kperfctl("record", *flags.split(), *outputs, f"./{copy}", "--threads", 2, "spin", 40, "sleep", 20, "pages", 50)
    daemon.stop()
    (home / copy).unlink()
    bob.kperfctl("report", "live.kperf", *[f"-osaved.{each}" for each in extensions])
    assert "heavy" in (home / "saved.folded").read_text()
    for each in extensions:
        live, saved = ((home / f"{name}.{each}").read_bytes() for name in ("live", "saved"))
        assert (gzip.decompress(live) == gzip.decompress(saved)) if each == "pb.gz" else live == saved, each
    assert bob.kperfctl("script", "live.kperf").stdout == (home / "live.script").read_text()
    about = [json.loads(text) for _, kind, text in kperf_file.split((home / "live.kperf").read_bytes()) if kind == 1][-1]
    assert about["host"] == os.uname().nodename and about["command"].startswith("./gone --threads 2")


def test_a_bare_report_has_all_of_the_last_recording_which_is_private(daemon, alice, home):
    state = {"XDG_STATE_HOME": str(home / "state")}
    assert "no last recording" in alice.kperfctl("report", env=state, check=False).stderr
    for pages in 100, 300:
        alice.kperfctl("record", *FAULTS, "--focus", "absent", program("known"), "pages", pages, env=state)
    top = report(alice, env=state)["top"][0]
    assert (top["function"], top["samples"]) == ("touch_pages", 300)
    assert "CPU time before the filters: " in alice.kperfctl("report", "--until=+1ms", env=state).stdout
    assert (home / "state/kperf/last.kperf").stat().st_mode & 0o077 == 0


def test_start_takes_a_command_and_leaves_it_running(daemon, alice):
    script = f"until [ -e go ]; do sleep 0.02; done; exec {program('known')} pages 200"
    session = alice.spawn(program("kperfctl"), "start", *FAULTS, "--", "sh", "-c", script).read_line()
    alice.run("touch", "go")

    def read():
        return json.loads(alice.kperfctl("read", session, "--json").stdout)

    wait_until(lambda: read()["state"] == "finished")
    assert [row["samples"] for row in read()["top"] if row["function"] == "touch_pages"] == [200]


def test_a_spike_in_an_hour_is_the_first_row_of_its_window(alice, home):
    kperf_file.write(home / "night.kperf", list(kperf_file.night()))
    (overall,) = [row for row in report(alice, "night.kperf")["top"] if row["function"] == "rehash"]
    assert overall["percent"] < 0.1
    for zone, since, until in [
        ("UTC", "03:00", "03:00:01"),
        ("CET-1", "04:00", "2026-12-26 04:00:01"),
        ("EST5", "2026-12-26T03:00Z", "04:00:01+01:00"),
        ("UTC", "+30min", "-1799s"),
    ]:
        result = report(alice, "night.kperf", "--since", since, "--until", until, env={"TZ": zone})
        assert (result["top"][0]["function"], result["top"][0]["samples"], held(result)) == ("rehash", 70, 102)
        assert result["startedAt"].startswith("2026-12-26T03:00:00.0") and result["elapsedNs"] == SECOND
    row = report(alice, "night.kperf", "--sort", "time,function", "--limit", 1)["top"][0]
    assert row["function"] == "rehash" and row["time"].startswith("2026-12-26T03:00:00")
    for flags in ["--comm", "^log"], ["--only-tid", 101]:
        assert held(report(alice, "night.kperf", *flags)) == 7200
    assert held(report(alice, "night.kperf", "--only-pid", 7)) == 0


@pytest.mark.parametrize("step, since, until", [(3600, "03:30:01", "03:30:02"), (-600, "02:20:01", "02:20:02")])
def test_times_follow_a_suspend_or_a_clock_that_is_set_back(alice, home, step, since, until):
    samples = kperf_file.steady({"first": 100, "second": 100, "third": 100})
    clocks = [(0, HALF_PAST_TWO), (SECOND, HALF_PAST_TWO + (1 + step) * SECOND)]
    kperf_file.write(home / "x.kperf", samples, clocks=clocks)

    def window(since, until):
        top = report(alice, "x.kperf", f"--since={since}", f"--until={until}")["top"]
        return [(row["function"], row["samples"]) for row in top]

    assert window(since, until) == window("+1s", "+2s") == [("second", 100)]
    assert window("02:30", "02:30:05") == [("first", 100)]


def test_samples_sort_by_address_and_by_a_tracepoints_field(start_daemon, alice):
    start_daemon(TRACEPOINTS)
    script = "printf 12345; printf 12345; printf 123"
    alice.kperfctl("record", "-e", "syscalls:sys_enter_write", "-o", "x.kperf", "sh", "-c", script)
    rows = report(alice, "x.kperf", "--sort", "field=count")["top"]
    assert [(row["fields"], row["samples"]) for row in rows] == [({"count": 5}, 2), ({"count": 3}, 1)]
    (row,) = report(alice, "x.kperf", "--sort", "address")["top"]
    sample = lines(alice.kperfctl("report", "x.kperf", "--format=jsonl").stdout)[0]
    assert row["address"] == sample["frames"][0]["fileAddress"]


def test_the_stack_filters_agree_with_pprof(daemon, alice, home):
    alice.kperfctl("record", "-g", "--lines", "-F", 4000, "-ox.kperf", "-ox.pb.gz", program("known"), "spin", 80, "clocks", 500_000)
    environment = os.environ | {"PPROF_TMPDIR": str(home), "GOCACHE": str(home / "go")}
    for filters in [
        "focus=heavy",
        "ignore=light_c|vdso|ld-linux",
        "focus=^main$ hide=burn_until|libc|vdso",
        "show=_caller$|^main$",
        r"show=known\.c hide=^(heavy|light|burn_until)$",
        "focus=^spin$ ignore=^light$ hide=^spin$",
    ]:
        flags = [f"--{each}" for each in filters.split()]
        options = "-top -nodefraction=0 -sample_index=samples -symbolize=none".split()
        text = run("go", "tool", "pprof", *options, *flags, home / "x.pb.gz", env=environment)
        theirs = re.findall(r"^ *(\d+) +\S+% +\S+% +(\d+) +\S+% +(\S+)", text, re.M)
        ours = {}
        for row in report(alice, "x.kperf", *flags)["top"]:  # pprof joins the functions of one name
            own, total = ours.get(row["function"], (0, 0))
            ours[row["function"]] = (own + row["samples"], total + row["total"])
        assert len(ours) > 2 and ours == {name: (int(own), int(total)) for own, total, name in theirs}, filters


@pytest.fixture
def small(monkeypatch):
    """A file of 30 samples, in three sections."""
    monkeypatch.setattr(kperf_file, "BATCH", 10)
    return kperf_file.sections(kperf_file.steady({"main;parse": 20, "main;render": 10}))


def attempt(user, data):
    (user.home / "x.kperf").write_bytes(data)
    return user.kperfctl("report", "--json", "x.kperf", check=False)


def test_a_file_that_is_cut_anywhere_gives_its_first_part_and_a_warning(alice, small):
    data = kperf_file.join(small)
    starts = [at for at, _, _ in kperf_file.split(data)]
    for size in {0, 5, *(at + step for at in starts for step in (-1, 0, 1, 19)), len(data) - 1}:
        for padding in b"", bytes(4096) * (size in starts):
            result = attempt(alice, data[:size] + padding)
            if size < starts[1]:
                assert result.returncode == 1 and "ends before its first sample" in result.stderr
                continue
            result, whole = json.loads(result.stdout), 10 * sum(at <= size for at in starts[2:])
            assert "fileCutShort" in codes(result) and held(result) == result["summary"]["samples"] == whole


def test_a_damaged_file_never_passes_for_whole(alice, small):
    data = kperf_file.join(small)
    starts = [at for at, _, _ in kperf_file.split(data)]
    pieces = [data[a:b] for a, b in zip([0, *starts], [*starts, len(data)])]
    damaged = [
        data + b"x",
        data + data,
        data.replace(b"\r\n", b"\n"),
        b"".join(pieces[:3] + pieces[4:]),
        b"".join(pieces[index] for index in (0, 1, 2, 4, 3, 5)),
    ]
    chance = random.Random(15)
    for at in [*range(0, 12, 3), *range(starts[2], starts[3]), *chance.sample(range(len(data)), 40)]:
        damaged.append(data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :])
    assert codes(json.loads(attempt(alice, data).stdout)) == []
    for each in damaged:
        result = attempt(alice, each)
        assert (result.returncode, result.stdout) == (1, "")
        assert re.search("is damaged at byte|is not a kperf profile|has version", result.stderr)


def test_a_later_releases_sections_are_skipped_unless_they_are_required(alice, small):
    assert held(json.loads(attempt(alice, kperf_file.join([(99, b"new"), *small])).stdout)) == 30
    assert "a later release" in attempt(alice, kperf_file.join([(2**31 + 99, b"new"), *small])).stderr
    assert "larger than 16 MiB" in attempt(alice, kperf_file.join([(99, bytes(2**24 + 1)), *small])).stderr


@pytest.mark.parametrize(
    "data, cause",
    [(b"PERFILE2" + bytes(99), "perf report"), (gzip.compress(b"x"), "gunzip"), (b'{"top": []}', "not a kperf profile")],
    ids=["perf", "gzip", "json"],
)
def test_another_kind_of_file_is_named(alice, data, cause):
    assert cause in attempt(alice, data).stderr


def test_no_output_replaces_a_file_that_is_read(alice, home, small):
    data = kperf_file.join(small)
    (home / "seed").write_bytes(data)
    alice.run("sh", "-c", "mkdir kperf; cp seed kperf/last.kperf; ln -s kperf/last.kperf link.txt")
    for words in [
        "report kperf/last.kperf --focus parse -o kperf/last.kperf",
        "report kperf -o other.json -o ./kperf/last.kperf",
        "report -o link.txt",
        "script kperf/last.kperf -o kperf/last.kperf",
        "annotate kperf/last.kperf parse -o link.txt",
        "diff seed kperf -o link.txt",
    ]:
        result = alice.kperfctl(*words.split(), env={"XDG_STATE_HOME": str(home)}, check=False)
        assert result.returncode == 2 and "would be lost" in result.stderr, words
        assert (home / "kperf/last.kperf").read_bytes() == data


def test_a_recorder_that_is_killed_leaves_what_it_had_written(daemon, alice, home):
    target = alice.known("pages", 500)
    recorder = alice.spawn(program("kperfctl"), "record", *FAULTS, "-o", "x.kperf", "-p", target.pid)
    wait_until(lambda: (home / "x.kperf").exists() and (home / "x.kperf").stat().st_size)
    target.work()
    wait_until(lambda: held(report(alice, "x.kperf", "--focus", "touch_pages")) >= 500)
    recorder.kill()
    recorder.wait()
    result = report(alice, "x.kperf")
    assert result["top"][0]["samples"] == 500 and "fileCutShort" in codes(result)


def test_rotation_loses_no_sample_between_files(start_daemon, alice, home):
    start_daemon(TRACEPOINTS)
    steps = ["getppid", 1000, "sleep", 20] * 40
    alice.kperfctl("record", "-e", GETPPID, "-m", "8M", "--rotate", "50ms", "-o", "parts", program("known"), *steps)
    parts = [report(alice, path) for path in (home / "parts").iterdir()]
    assert sum(held(part) > 0 for part in parts) >= 2
    assert all(held(part) == part["summary"]["samples"] for part in parts)
    whole = report(alice, "parts")
    assert sum(map(held, parts)) == held(whole) == whole["summary"]["samples"] == 40_000
    assert not {"overlap", "fileCutShort"} & set(codes(whole))


@pytest.mark.parametrize("retain", ["64K", "300ms"])
def test_retain_bounds_the_folder_and_removes_only_its_own_files(daemon, alice, home, retain):
    alice.run("sh", "-c", "mkdir parts; echo mine >parts/keep.kperf")
    words = ["record", "-F", 5000, "--rotate", "100ms", "--retain", retain, "-o", "parts"]
    recorder = alice.spawn(program("kperfctl"), *words, program("known"), "spin", 600_000)
    seen = collections.Counter()

    def some_were_removed():
        present = sorted((home / "parts").glob("2*.kperf"))
        seen.update(present)
        return len(seen) - len(present) >= 3

    wait_until(some_were_removed)
    assert "Another kperfctl" in alice.kperfctl(*words, "true", check=False).stderr
    recorder.send_signal(signal.SIGTERM)
    recorder.finish(check=False)
    left = sorted((home / "parts").glob("2*.kperf"))
    assert min(seen) < left[0] and max(seen) <= left[-1]
    assert retain != "64K" or sum(path.stat().st_size for path in left) <= 65536
    assert (home / "parts/keep.kperf").read_text() == "mine\n"
