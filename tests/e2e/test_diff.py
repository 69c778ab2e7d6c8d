"""kperfctl diff, and its gate."""

import json
import random
from collections import Counter

import kperf_file
import pytest
from harness import program

WORSE = 3


def diff(user, *words):
    result = user.kperfctl("diff", "--json", *words, check=False)
    assert result.returncode in (0, WORSE), result.stderr
    document = json.loads(result.stdout)
    assert document.get("failed", False) == (result.returncode == WORSE)
    return document | {"rows": {row["name"]: row for row in document["rows"]}}


def counts(path, warnings=(), **events):
    rows = [{"event": name.replace("_", "-"), "value": runs[0], "runs": runs, "unit": "ns" if "clock" in name else None} for name, runs in events.items()]
    path.write_text(json.dumps({"counts": rows, "elapsed": {"runs": [9, 9]}, "warnings": list(warnings)}))
    return path


def test_profiles_are_compared_by_cost_and_not_by_share(alice, home):
    before = {"main;parse": 1000, "main;render": 1000, "main;old": 200, "main;small": 10}
    after = {"main;parse": 2000, "main;render": 1020, "main;new": 100, "main;small": 14}
    for name, stacks in ("a", before), ("b", after):
        kperf_file.write(home / f"{name}.kperf", kperf_file.steady(stacks))
    rows = diff(alice, "a.kperf", "b.kperf")["rows"]
    assert [(name, row["changePercent"], row["significant"]) for name, row in rows.items()] == [
        ("cpu-clock", 41.81, True),
        ("parse", 100, True),
        ("old", -100, True),
        ("new", None, True),
        ("render", 2, False),
        ("small", 40, False),
    ]
    assert (rows["parse"]["before"], rows["parse"]["after"]) == (10e9, 20e9)
    assert diff(alice, "a.kperf", "b.kperf", "--sort", "total")["rows"]["main"]["changePercent"] == 41.81
    for flags, failed in ("41", True), ("42%", False), ("1 --focus render", False), ("99 --focus parse", True):
        assert diff(alice, "a.kperf", "b.kperf", "--fail-above", *flags.split())["failed"] == failed
    assert not diff(alice, "b.kperf", "a.kperf", "--fail-above", 0)["failed"]
    result = alice.kperfctl("diff", "a.kperf", "b.kperf", "--fail-above", 5, "-o", "x.html", check=False)
    assert result.returncode == WORSE and "Failed" in result.stderr and "cpu-clock (+41.8%)" in result.stderr


def test_chance_alone_seldom_makes_a_function_significant(alice, home):
    chance = random.Random(15)
    for name in "ab":
        stacks = Counter(chance.choices([f"f{n}" for n in range(500)], range(1, 501), k=20_000))
        kperf_file.write(home / f"{name}.kperf", kperf_file.steady(stacks))
    assert sum(row["significant"] for row in diff(alice, "a.kperf", "b.kperf")["rows"].values()) <= 2


def test_the_gate_on_counts_weighs_a_change_against_the_spread(alice, home):
    def gate(before, after):
        result = diff(alice, counts(home / "a", **before), counts(home / "b", **after), "--fail-above", 5)
        return result["failed"], [warning["code"] for warning in result["warnings"]]

    steady, more, wild = [1000, 1010, 990, 1000], [1200, 1210, 1190, 1200], [600, 1800, 900, 1500]
    assert gate({"cycles": steady}, {"cycles": more}) == (True, [])
    assert gate({"cycles": steady}, {"cycles": [n + 40 for n in steady]}) == (False, [])
    assert gate({"cycles": steady}, {"cycles": wild}) == (False, ["inconclusive"])
    assert gate({"cycles": [10**6]}, {"cycles": [12 * 10**5]}) == (True, ["singleRuns"])
    assert gate({"cycles": steady, "cs": steady}, {"cycles": steady, "cs": more}) == (False, [])
    assert gate({"cs": steady}, {"cs": more}) == (True, [])
    assert gate({"task_clock": [1700, *steady, 1500]}, {"task_clock": [*more, 3000]}) == (True, ["outliers"])
    assert gate({"task_clock": steady * 2}, {"task_clock": [*steady, 2000, 2000, 2000]}) == (False, ["outliers", "inconclusive"])
    assert gate({"task_clock": steady * 8}, {"task_clock": steady * 5 + [2000] * 12}) == (True, [])


def test_the_gate_seldom_fails_for_the_spread_of_one_program(alice, home):
    chance = random.Random(15)
    failures = 0
    for _ in range(150):
        sides = [counts(home / name, task_clock=[int(chance.gauss(1e6, 1e5)) for _ in range(5)]) for name in "ab"]
        failures += diff(alice, *sides, "--fail-above", 0)["failed"]
    assert failures <= 3


def test_a_gate_refuses_what_would_pass_for_being_incomplete(alice, home):
    samples = kperf_file.steady({"main": 1000})
    whole = kperf_file.write(home / "a.kperf", samples)
    (home / "cut.kperf").write_bytes(whole.read_bytes()[:-1])
    good = counts(home / "a.json", cycles=[9, 9], faults=[5, 5])
    for before, after, cause in [
        (whole, "cut.kperf", "cut short"),
        (whole, kperf_file.write(home / "lossy.kperf", samples, lost=50), "were lost"),
        (good, counts(home / "b.json", [{"code": "runsFailed"}], cycles=[1, 1], faults=[1, 1]), "command failed"),
        (good, counts(home / "r.json", [{"code": "revoked"}], cycles=[1, 1], faults=[1, 1]), "ended early"),
        (good, counts(home / "g.json", [{"code": "cgroupRemoved"}], cycles=[1, 1], faults=[1, 1]), "was removed"),
        (whole, kperf_file.write(home / "aged.kperf", samples, about_session={"warnings": [{"code": "overwritten", "message": "x"}]}), "aged out"),
        (good, counts(home / "c.json", faults=[5, 5]), "one side only"),
    ]:
        result = alice.kperfctl("diff", before, after, "--fail-above", 5, check=False)
        assert result.returncode == 1 and cause in result.stderr
        alice.kperfctl("diff", before, after)


def test_a_gate_refuses_filters_that_cannot_match_on_both_sides(alice, home):
    kperf_file.write(home / "a.kperf", kperf_file.steady({"main;parse;scan": 500, "main;parse": 100}))
    kperf_file.write(home / "renamed.kperf", kperf_file.steady({"main;read;scan": 2000}))
    kperf_file.write(home / "flat.kperf", kperf_file.steady({"scan": 2000, "parse": 100}), about_session={"callGraph": "none"})
    for after, cause in ("renamed.kperf", "passes the filters"), ("flat.kperf", "both with -g"):
        result = alice.kperfctl("diff", "a.kperf", after, "--focus", "parse", "--fail-above", 5, check=False)
        assert result.returncode == 1 and cause in result.stderr
    result = diff(alice, "a.kperf", "flat.kperf", "--fail-above", 5)
    assert result["failed"] and "stacksDiffer" in [warning["code"] for warning in result["warnings"]]


def test_a_report_of_counts_is_read_as_people_save_it_or_the_cause_is_named(daemon, alice, home):
    alice.kperfctl("stat", "-e", "page-faults", "--per", "thread", "-o", "a.json", program("known"), "--threads", 2, "pages", 500)
    clean = (home / "a.json").read_text()
    pretty = json.dumps(json.loads(clean), indent=2).replace("\n", "\r\n")
    (home / "saved").write_text("\ufeff\n" + pretty)
    rows = diff(alice, "a.json", "saved")["rows"]
    assert list(rows) == ["page-faults", "page-faults, comm known", "elapsed"]
    assert rows["page-faults"]["after"] == sum(row["value"] for row in json.loads(clean)["counts"])
    assert all(row["changePercent"] == 0 for row in rows.values())
    for data, cause in [
        (b"", "is empty"),
        (clean[:50].encode(), "cut short"),
        (clean.encode("utf-16"), "UTF-16"),
        (clean.encode() * 2, "more than one document"),
        (b'{"top": []}', "FILE.kperf"),
        (b'{"counts": [7, {"event": "x", "runs": ["y"], "scale": "z"}]}', "No event was counted in both"),
    ]:
        (home / "b.json").write_bytes(data)
        result = alice.kperfctl("diff", "a.json", "b.json", check=False)
        assert result.returncode == 1 and cause in result.stderr
    for flags in "-o a.json", "-o x.html", "--focus x", "--fail-above -1", "--fail-above 5,5":
        assert alice.kperfctl("diff", "a.json", "saved", *flags.split(), check=False).returncode == 2
    assert (home / "a.json").read_text() == clean
    assert "+0.0%" in alice.run("bash", "-c", f"{program('kperfctl')} diff <(cat a.json) saved").stdout


@pytest.mark.slow
@pytest.mark.parametrize("verb, flags, extension", [("stat", ["-r", 10], "json"), ("record", ["-F", 4000], "kperf")])
def test_the_gate_passes_the_same_program_and_fails_a_fifth_more_work(daemon, alice, verb, flags, extension):
    def measure(name, milliseconds):
        alice.kperfctl(verb, *flags, "-o", f"{name}.{extension}", program("known"), "spin", milliseconds)
        return f"{name}.{extension}"

    work = 20 if verb == "stat" else 150
    same, more = [], []
    for _ in range(50):
        before = measure("before", work)
        same.append(diff(alice, before, measure("same", work), "--fail-above", 5))
        more.append(diff(alice, before, measure("more", work * 6 // 5), "--fail-above", 5))
    alarms, misses = [each for each in same if each["failed"]], [each for each in more if not each["failed"]]
    assert len(alarms) <= 1 and not misses, f"false alarms: {alarms}\nmisses: {misses}"


def test_profiles_of_different_things_are_not_compared(daemon, alice):
    for name, flags in {"a": "-ecpu-clock", "b": "-ecpu-clock --off-cpu", "c": "-epage-faults", "d": "-ecpu-clock,page-faults"}.items():
        alice.kperfctl("record", *flags.split(), "-o", f"{name}.kperf", program("known"), "spin", 20, "pages", 200)
    for other, cause in ("b", "--off-cpu, or neither"), ("c", "no event in common"), ("d", "one side only"):
        for pair in ("a", other), (other, "a"):
            result = alice.kperfctl("diff", *[f"{name}.kperf" for name in pair], "--fail-above", 5, check=False)
            assert result.returncode == 1 and cause in result.stderr
