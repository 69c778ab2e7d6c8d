"""-M, -d and --metric-file on the real kernel. test_topdown.py has what needs a PMU."""

import csv
import io
import json
import os
import re
import shutil
import subprocess

import pytest
from harness import ROOT, program
from harness.counting import Puppet
from harness.hardware import HAS_PMU
from profiles import x86_only
from test_serve import get, metric, serve

MODELS = ["GenuineIntel-6-55-4", "GenuineIntel-6-6A-6", "GenuineIntel-6-8F-8", "AuthenticAMD-25-11-1"]


def metric_file(home, *entries, **formulas):
    entries += tuple({"MetricName": name, "MetricExpr": text} for name, text in formulas.items())
    (home / "metrics.json").write_text(json.dumps(entries, indent=1))
    return ["--metric-file", "metrics.json"]


def stat(user, *flags, command=("true",)):
    return json.loads(user.kperfctl("stat", "-o", "-", "--format", "json", *flags, "--", *command).stdout)


def values(report):
    return {each["name"]: each["value"] for each in report["metrics"]}


def refusal(user, *flags):
    result = user.kperfctl("stat", *flags, "--", "touch", "ran", check=False)
    assert result.returncode in (1, 2) and not (user.home / "ran").exists()
    return " ".join(result.stderr.split())


def test_a_metric_is_its_formula_of_the_counts_beside_it(daemon, alice):
    report = stat(alice, "-e", "cs", "-M", "cpus_utilized", "-M", "PAGE_FAULT_RATE, cpus_utilized")
    counts = {each["event"]: each["value"] for each in report["counts"]}
    assert list(counts) == ["cs", "task-clock", "page-faults"]
    assert report["metrics"] == [
        {"name": "cpus_utilized", "value": pytest.approx(counts["task-clock"] / report["elapsedNs"]), "unit": "CPUs", "status": "exact"},
        {"name": "page_fault_rate", "value": pytest.approx(counts["page-faults"] / report["elapsedNs"] * 1e9), "unit": "/s", "status": "exact"},
    ]  # fmt: skip
    assert "metrics" not in stat(alice)


def test_a_file_has_groups_scales_thresholds_and_questions_about_the_machine(daemon, alice, home):
    flags = metric_file(
        home,
        {"EventName": "skipped", "EventCode": "0x1"},
        {"MetricName": "share", "MetricExpr": "minor\\-faults / (4 * minor\\-faults)", "ScaleUnit": "100%",
         "MetricGroup": "A;B", "MetricThreshold": "share > 0.2"},
        {"MetricName": "twice", "MetricExpr": "2 * share", "MetricGroup": "B", "MetricThreshold": "twice > 1"},
        {"MetricName": "unknowable", "MetricExpr": "1", "MetricGroup": "B", "MetricThreshold": "cycles > 0"},
        ipc="7",
        cpus="#num_cpus_online * source_count(cs)",
        exists="has_event(cs) + 2 * has_event(nonesuch) + 4 * has_event(cycles)",
        nothing="cs / (cs - cs)",
    )  # fmt: skip
    report = stat(alice, *flags)
    assert values(report) == {
        **{"share": 25, "twice": 0.5, "unknowable": 1, "ipc": 7, "nothing": None},
        **{"cpus": os.cpu_count(), "exists": 1 + 4 * HAS_PMU},
    }
    assert [each.get("overThreshold") for each in report["metrics"][:3]] == [True, False, None]
    assert report["metrics"][-1]["status"] == "undefined"
    assert list(values(stat(alice, *flags, "-M", "b,ipc"))) == ["share", "twice", "unknowable", "ipc"]


def test_a_standard_metric_keeps_what_a_later_file_does_not_change(daemon, alice, home):
    standard = {"MetricName": "m", "MetricExpr": "1", "ScaleUnit": "100%", "MetricThreshold": "m > 0.2"}
    (home / "standard.json").write_text(json.dumps([standard]))
    flags = metric_file(home, {"ArchStdEvent": "m", "MetricExpr": "0.25 + 0 * cs"})
    assert stat(alice, "--metric-file", "standard.json", *flags)["metrics"] == [
        {"name": "m", "value": 25, "unit": "%", "status": "exact", "overThreshold": True}
    ]


def test_every_format_has_the_metric_of_each_key(daemon, alice, home):
    name = '=a"<b>\x1b'
    flags = metric_file(home, {"MetricName": name, "MetricExpr": "faults / faults / 8", "ScaleUnit": "100%"})
    flags += ["--per", "process", "-o", "-"]

    def output(*more):
        return alice.kperfctl("stat", *flags, *more, "--", program("known"), "pages", 10).stdout

    (row,) = json.loads(output("--format", "json"))["metrics"]
    assert (row["name"], row["comm"], row["value"], row["unit"]) == (name, "known", 12.5, "%")
    count, row = map(json.loads, output("--format", "jsonl").splitlines())
    assert (row["metric"], row["pid"], row["value"]) == (name, count["pid"], 12.5)
    count, row = csv.DictReader(io.StringIO(output("--format", "csv")))
    assert (count["event"], count["metric"], row["event"], row["pid"]) == ("faults", "", "", count["pid"])
    assert (row["metric"], row["value"], row["status"], row["narrowed"]) == ("'=a\"<b>\\x1b", "12.5", "exact", "false")
    assert re.search(r'known +12\.50 +% +=a"<b>\\x1b\n', output())
    count, row = (line.split(";") for line in output("-x;").splitlines())
    assert len(row) == len(count) and row[-2:] == ["12.500000", '%  =a"<b>\\x1b']
    assert json.loads(output("--json").splitlines()[-1])["metric-value"] == 12.5
    page = output("--format", "prometheus")
    assert re.search(r'^kperf_metric\{metric="=a\\"<b>.*",unit="%",pid="\d+",comm="known"\} 12.5$', page, re.M)
    promtool = shutil.which("promtool") or pytest.skip("needs promtool")
    subprocess.run([promtool, "check", "metrics"], input=page, text=True, check=True)


def test_repeated_runs_give_the_metric_of_the_means_in_every_output(daemon, alice, home):
    flags = metric_file(home, double="2 * faults")
    report = stat(alice, *flags, "-r", 3)
    assert [len(count["runs"]) for count in report["counts"]] == [3]
    assert values(report) == {"double": 2 * report["counts"][0]["value"]}
    table = alice.kperfctl("stat", *flags, "-r", 2, "-o", "-", "--format", "csv", "--", "true").stdout
    count, row = csv.DictReader(io.StringIO(table))
    assert (row["metric"], int(row["value"])) == ("double", 2 * int(count["value"]))


def test_each_interval_has_the_metric_of_its_own_counts(daemon, alice, home):
    target = Puppet(alice)
    flags = metric_file(home, writes=f"3 * mem:{target.address}:w")
    client = alice.spawn(program("kperfctl"), "stat", *flags, "-p", target.pid, "-I", 10, "--format", "json")
    total = values(json.loads(client.read_line()))["writes"]
    for writes, expected in (5, 15), (100, 315):
        target.do("write", writes)
        while total < expected:
            total += values(json.loads(client.read_line()))["writes"]
        assert total == expected
    assert values(json.loads(client.read_line())) == {"writes": 0}


def test_the_exporter_gives_metrics_since_the_last_scrape(daemon, alice, home):
    target = Puppet(alice)
    _, address = serve(alice, *metric_file(home, writes=f"mem:{target.address}:w"), "-p", target.pid)
    for writes in 40, 0, 7:
        target.do("write", writes)
        assert metric(address, "kperf_metric") == [writes]
    assert (metric(address, "kperf_events_total"), metric(address, "kperf_metric_exact")) == ([47], [1])
    daemon.stop()
    daemon.start()
    get(f"{address}/metrics")
    target.do("write", 2)
    assert metric(address, "kperf_metric") == metric(address, "kperf_events_total") == [2]


def test_a_metric_of_a_narrowed_or_partial_count_says_so(daemon, alice, home):
    flags = metric_file(home, narrow="mem:0x10000:w + cs", whole="cs")
    assert [each.get("narrowed") for each in stat(alice, *flags)["metrics"]] == [True, None]
    assert re.search(r"narrow +user mode only", alice.kperfctl("stat", *flags, "--", "true").stderr)
    shutil.copy("/bin/true", home / "setuid")
    (home / "setuid").chmod(0o4755)
    (row,) = stat(alice, *flags, "-M", "whole", command=["sh", "-c", "exec ./setuid"])["metrics"]
    assert row["status"] != "exact" and row["partial"]


def test_what_cannot_be_given_is_refused_before_the_command_runs(daemon, alice, home):
    flags = metric_file(home, a="cs / nonesuch", b="faults:k", c="sched:sched_switch", d="cs\\,faults", e="1 + e")
    assert re.search(r"metric 'a' .* no event 'nonesuch'", refusal(alice, *flags, "-M", "a"))
    assert re.search(r"metric 'b' .* right 'kernel'", refusal(alice, *flags, "-M", "OS,b"))
    assert re.search(r"metric 'c' .* right 'tracepoints'", refusal(alice, *flags, "-M", "c"))
    assert re.search(r"metric 'd' .* more than one event", refusal(alice, *flags, "-M", "d"))
    assert "'e' is defined by way of itself" in refusal(alice, *flags, "-M", "e")
    assert "no metric or group 'f'. 'kperfctl metrics'" in refusal(alice, *flags, "-M", "f").replace("  ", " ")
    for others in [] if HAS_PMU else [[], ["-e", "cs"]]:
        assert re.search(r"metric 'ipc' .* 'instructions", refusal(alice, *others, "-M", "ipc"))


def test_detail_adds_perfs_events_and_their_ratios(daemon, alice):
    report = stat(alice, "-d")
    assert [each["event"].removesuffix(":u") for each in report["counts"]] == [
        *(each["event"].removesuffix(":u") for each in stat(alice)["counts"]),
        *["L1-dcache-loads", "L1-dcache-load-misses", "LLC-loads", "LLC-load-misses"],
    ]
    assert list(values(report)) == ["ipc", "branch_miss_rate", "l1d_miss_rate", "llc_miss_rate"]
    assert (report["metrics"][0]["status"] != "unsupported") == HAS_PMU
    report = stat(alice, "-e", "cs", "-ddd")
    assert (len(report["counts"]), len(report["metrics"])) == (13, 5)


GOOD = '[{"MetricName": "m", "MetricExpr": "a\\\\-b", "ScaleUnit": "100%"}]'


@pytest.mark.parametrize(
    "text, cause",
    [
        ("\ufeff" + GOOD.replace(", ", ",\r\n") + "\r\n", None),
        (GOOD[1:-1], None),
        (GOOD.replace("}]", "},]").replace('"m"', '" m "'), None),
        (GOOD[:-1] + "," + GOOD[1:], None),
        (GOOD.encode("utf-16"), "f:1:4: this is not JSON: it has a NUL byte, as UTF-16 does"),
        ("", "f:1:1: this is not JSON"),
        (GOOD + "\n" + GOOD, "f:2:1: this is not JSON: more follows"),
        (GOOD.replace("\\\\", "\\"), "JSON doubles each backslash"),
        (GOOD.replace("a\\\\-b", "a +* b"), "MetricExpr of 'm', a value is missing at character 4, where it says '* b'"),
        (GOOD.replace("100%", "%"), "ScaleUnit of 'm' is '%'"),
        (GOOD.replace("100%", "1,5x"), "ScaleUnit of 'm' is '1,5x'"),
        (GOOD.replace("MetricExpr", "Formula"), "entry 1, 'm', has no MetricExpr"),
        (GOOD.replace('"100%"', "[]"), "entry 1, 'm', needs text for ScaleUnit"),
        (GOOD.replace("a\\\\-b", "a\\u0000"), "needs text for MetricExpr"),
        ('[{"EventName": "e"}]', "f has no entry with a MetricName"),
    ],
)
def test_a_file_is_read_as_it_was_meant_or_refused_with_the_place(alice, home, text, cause):
    (home / "f").write_bytes(text if isinstance(text, bytes) else text.encode())
    result = alice.kperfctl("metrics", "--metric-file", "f", "--format", "json", check=False)
    if cause:
        assert result.returncode == 2 and cause in " ".join(result.stderr.split())
    else:
        assert [each for each in json.loads(result.stdout) if each["MetricName"] == "m"] == json.loads(GOOD)


def assert_all_parse(user, home, entries):
    (home / "all.json").write_text(json.dumps(entries))
    listing = json.loads(user.kperfctl("metrics", "--metric-file", "all.json", "--format", "json").stdout)
    ours = {each["MetricName"].lower() for each in listing}
    assert len(entries) > 10 and {each["MetricName"].lower() for each in entries} <= ours


@x86_only
@pytest.mark.parametrize("model", MODELS)
def test_every_formula_that_the_installed_perf_lists_parses(alice, home, model):
    environment = os.environ | {"PERF_CPUID": model}
    listing = subprocess.check_output(["perf", "list", "--details", "metric"], env=environment, text=True)
    entries = []
    for name, rest in re.findall(r"^  (\S+)\n((?: +.*\n)+?)(?=  \S|\n|\Z)", listing, re.M):
        # A description, the formula, and in later releases a threshold.
        texts = re.findall(r"^ +\[(.*?)\]$", rest, re.M | re.S)
        entries.append(dict(zip(["MetricName", "MetricExpr", "MetricThreshold"], [name, *texts[-1:]] if len(texts) < 3 else [name, *texts[1:]])))
    assert len(entries) == len(re.findall(r"^  \S", listing, re.M))
    assert_all_parse(alice, home, entries)


@x86_only
@pytest.mark.parametrize("model", MODELS)
def test_every_formula_that_perf_6_12_lists_parses(alice, home, model):
    perf = subprocess.check_output([ROOT / "tests/tools/perf-6.12"], text=True).strip()
    listing = subprocess.check_output([perf, "list", "--json", "metric"], env=os.environ | {"PERF_CPUID": model})
    assert_all_parse(alice, home, json.loads(listing))
