"""--topdown on CPUs that we lack.

The real daemon encodes each event on a substituted sysfs. A stand-in for the PMU then answers with
given counts, by the config that came out, so a wrong code finds no count.
"""

import json
import re

import pytest
from harness import VarlinkError, program, sysfs
from harness.scripted import ScriptedDaemon

X86_FORMAT = {"event": "config:0-7", "umask": "config:8-15", "edge": "config:18", "any": "config:21", "cmask": "config:24-31"}  # fmt: skip
TOPDOWN_EVENTS = {"slots": "event=0,umask=4"} | {
    f"topdown-{name}": f"event=0,umask={0x80 + i}" for i, name in enumerate(["retiring", "bad-spec", "fe-bound", "be-bound"])
}  # fmt: skip
ANY = 1 << 21
SHARES = ["frontend_bound", "bad_speculation", "retiring", "backend_bound", "smt_contention"]


def x86(vendor, family, model, threads=1, name="cpu"):
    cpuinfo = f"processor\t: 0\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel name\t: x\nmodel\t\t: {model}\nstepping\t: 4"  # fmt: skip
    terms = X86_FORMAT | ({"event": "config:0-7,32-35"} if "AMD" in vendor else {})
    own_cpus = {"cpus": "0"} if name != "cpu" else {}
    pmu = sysfs.pmu(name, type=4, format=terms, events=TOPDOWN_EVENTS, **own_cpus)
    return {"proc/cpuinfo": cpuinfo} | sysfs.cpus(2, threads) | pmu


def intel(model, **options):
    return x86("GenuineIntel", 6, model, **options)


def arm(midr):
    return sysfs.cpus(2, midr=midr) | sysfs.pmu("armv8_pmuv3", type=8, cpus="0-1", format={"event": "config:0-15"})


class Pmu:
    """Has so many counters, and Intel's rule that `slots` leads. `counts` is by config.

    A count may be a dict, which gives it by another config of the same group.
    """

    def __init__(self, real, counts, counters, watchdog):
        self.real, self.counts, self.counters, self.watchdog = real, counts, counters, watchdog
        self.groups, self.running = [], 1

    def answer(self, call):
        method, parameters = call["method"].removeprefix("io.kperf."), call.get("parameters", {})
        try:
            return {"parameters": getattr(self, method.lower(), self.forward)(method, parameters)}
        except VarlinkError as error:
            return {"error": f"io.kperf.{error.name}", "parameters": error.parameters}

    def forward(self, method, parameters):
        return self.real.call(method, **parameters)

    def open(self, _, parameters):
        groups = [self.real.call("EncodeEvent", event=text)["encodings"] for text in parameters["events"]]
        self.groups = [[(each["event"], int(each["config"], 16)) for each in group] for group in groups]
        for group in self.groups:
            led = not any(config & 0xF8FF == 0x8000 for _, config in group) or group[0][1] == 0x400
            if len(group) > self.counters or not led:
                raise VarlinkError({"error": "io.kperf.Unsupported", "parameters": {"cause": "No.", "remedy": "No."}})
        return self.stop()

    def stop(self, *_):
        event = {"scale": 1, "supported": True, "narrowed": False, "group": -1, "type": 4, "config": "0x0"}
        events = [event | {"name": name} for group in self.groups for name, _ in group]
        flags = dict.fromkeys(["detached", "offCpu", "aggregate"], False)
        return {"session": {"id": "0" * 8, "uid": 0, "kind": "counting", "state": "stopped", "target": "it", "per": "system",
                            "callGraph": "none", "elapsedNs": 1, "events": events, "warnings": [], **flags}}  # fmt: skip

    def close(self, *_):
        return {}

    def readcounts(self, *_):
        rows = []
        for group in self.groups:
            running = 0 if len(group) > self.counters - self.watchdog else self.running
            status = {0: "notCounted", 1: "exact"}.get(running, "scaled")
            for name, config in group:
                count = self.counts[config]
                if isinstance(count, dict):
                    count = next((count[other] for _, other in group if other in count), min(count.values()))
                rows.append({"event": name, "eventIndex": len(rows), "status": status, "value": count if running else None,
                             "raw": int(count * running), "enabledNs": 1000, "runningNs": int(1000 * running)})  # fmt: skip
        return {"counts": rows, "per": "system", "state": "stopped", "elapsedNs": 1000, "warnings": []}


@pytest.fixture
def machine(start_daemon, home, root):
    """machine(files, counts) gives a Pmu, whose `stat` runs kperfctl there."""

    def make(files, counts, counters=8, watchdog=0, env=None):
        tree = sysfs.Tree(home, files)
        daemon = start_daemon(name="real", setup=tree.setup("sys/bus/event_source/devices"), env=env)
        pmu = Pmu(root.connect(daemon.socket), counts, counters, watchdog)
        ScriptedDaemon(home, pmu.answer)
        pmu.stat = lambda *flags, **options: root.run(
            *tree.command(program("kperfctl"), "stat", "-o", "-", *flags, "--", "true"), **options
        )
        pmu.metrics = lambda *flags: json.loads(pmu.stat("--format", "json", *flags).stdout)["metrics"]
        return pmu

    return make


def percentages(metrics):
    return {each["name"]: round(each["value"], 1) for each in metrics}


# From a post to the kvm list, 27 July 2026.
SAPPHIRE_RAPIDS = {0x400: 4266060558, 0x8000: 588397905, 0x8100: 217425841, 0x8200: 1376283990, 0x8300: 2096827304, 0x10AD: 5050520}  # fmt: skip
# From the patches that gave perf N2's metrics, January 2023. Their formulas had no mispredicts.
N2 = {0x11: {0x3F: 3408960257, 0x3E: 3406548064, 0x3D: 3415528440}, 0x3F: 19576079610, 0x3B: 877673452,
      0x3A: 876324270, 0x3E: 7961814801, 0x3D: 11746647747, 0x10: 0}  # fmt: skip
# From notes/AvxPi.md of github.com/KeithJH/BenchPiCalc.
ZEN4 = {0x76: {0x7AA: 105036989901, 0x100001EA0: 105021496039, 0x1000000C2: 105061826471, 0x1000001A0: 105079829837, 0x1060001A0: 105079829837},
        0xC1: {0x7AA: 164421923897, 0x1000000C2: 164437770686}, 0x7AA: 165497956702, 0xC3: 73431668, 0x96: 462005,
        0x100001EA0: 403173685733, 0xA2D6: 5164675949, 0x2D6: 74857151606, 0x1000000C2: 5458038363,
        0x1000001A0: 61030838582, 0x1060001A0: 8019190455, 0x1000060A0: 0}  # fmt: skip
# The rest are made up, with shares that can be checked in the head.
SKYLAKE = {0x3C: 1000, 0x19C: 400, 0x10E: 1400, 0x2C2: 1200, 0x10D: 150}
SKYLAKE_SMT = SKYLAKE | {0x3C: 1600, 0x23C: 50, 0x13C: 200, 0x10D | ANY: 300, 0x3C | ANY: 2000}
ICE_LAKE = {0x400: 1000, 0x8000: 600, 0x8100: 400, 0x8200: 240, 0x8300: 760, 0x100D: 20, 0x104010D: 4}
NEOVERSE = {0x11: 1000, 0x10: 10, 0x3A: 800, 0x3B: 1000, 0x3D: 2400, 0x3E: 1600, 0x3F: 4000}


@pytest.mark.parametrize(
    "files, counts, options, expected",
    [
        (intel(0x8F), SAPPHIRE_RAPIDS, {}, [32.0, 5.2, 13.8, 49.0]),
        (arm(0x410FD490), N2, {"counters": 5}, [26.7, 0.0, 5.1, 68.8]),
        # Each is the sum of the two published shares of level 2, before their rounding.
        (x86("AuthenticAMD", 25, 0x61), ZEN4, {"counters": 6, "watchdog": 1}, [9.7, 0.2, 26.1, 64.0, 0.0]),
        (x86("AuthenticAMD", 26, 0x44), ZEN4, {"counters": 3}, [7.3, 0.1, 19.6, 48.0, 0.0]),
        (intel(0x55), SKYLAKE, {}, [10, 20, 30, 40]),
        (intel(0x9E, threads=2), SKYLAKE_SMT, {}, [10, 20, 30, 40]),
        (intel(0x6A), ICE_LAKE, {"counters": 5}, [10, 20, 30, 40]),
        (arm(0x410FD493), NEOVERSE, {}, [31, 8, 16, 45]),
        (arm(0x411FD401), NEOVERSE, {}, [16, 14, 40, 30]),
        (arm(0x410FD4F0), NEOVERSE, {}, [19, 14, 40, 27]),
        (arm(0x481FD010), {0x11: 1000, 0x2014: 400, 0x1B: 2000, 0x08: 1200}, {}, [10, 20, 30, 40]),
    ],
    ids="sapphire-rapids n2-r0p0 zen4 zen5 skylake skylake-smt ice-lake n2-r0p3 v1 v2 kunpeng-920".split(),
)
def test_level_1_has_the_right_shares(machine, files, counts, options, expected):
    metrics = machine(files, counts, **options).metrics("--topdown")
    assert percentages(metrics) == dict(zip(SHARES, expected))
    assert [each["name"] for each in metrics if "verdict" in each] == [SHARES[expected.index(max(expected))]]


def test_whole_skylake_cores_are_counted_by_both_threads(machine):
    pmu = machine(intel(0x55, threads=2), SKYLAKE_SMT)
    assert percentages(pmu.metrics("--topdown", "-a")) == dict(zip(SHARES, [10, 20, 30, 40]))
    assert {0x3C | ANY, 0x10D | ANY} == {config for _, config in pmu.groups[0]} - {0x19C, 0x10E, 0x2C2}


def test_a_hybrid_cpus_shares_are_named_for_its_large_cores(machine):
    metrics = machine(intel(0x97, name="cpu_core"), SAPPHIRE_RAPIDS).metrics("--topdown")
    assert percentages(metrics)["cpu_core/frontend_bound"] == 32.0


@pytest.mark.parametrize("unit, expected", [("cpu_core", 3), ("cpu_atom", 5)])
def test_a_hybrid_metrics_events_are_of_its_own_kind_of_core(machine, home, unit, expected):
    files = intel(0x97, name="cpu_core") | sysfs.pmu("cpu_atom", type=10, format=X86_FORMAT, cpus="1")
    entry = {"MetricName": "m", "MetricExpr": "instructions:u / cycles + 0 * cs", "Unit": unit}
    (home / "f.json").write_text(json.dumps([entry]))
    pmu = machine(files, {4 << 32: 10, 4 << 32 | 1: 30, 10 << 32: 20, 10 << 32 | 1: 100, 3: 1})
    assert percentages(pmu.metrics("--metric-file", "f.json")) == {f"{unit}/m": expected}


def test_a_metric_file_gives_zen_4s_published_level_2(machine, home):
    def event(code, umask=0, more=""):
        return f"cpu@event\\={code}\\,umask\\={umask}{more}@"

    slots, mispredicts = f"(6 * {event(0x76)})", event(0xC3)
    formulas = {
        "mispredicts": f"d_ratio(bad_speculation * {mispredicts}, {mispredicts} + {event(0x96)})",
        "restarts": "bad_speculation - mispredicts",
        "memory": f"backend_bound * d_ratio({event(0xD6, 0xA2)}, {event(0xD6, 2)})",
        "cpu": "backend_bound - memory",
        "microcode": f"{event(0x1C2)} / {slots}",
        "fast_path": "retiring - microcode",
        "latency": f"6 * {event(0x1A0, 1, CMASK_6)} / {slots}",
        "bandwidth": "frontend_bound - latency",
    }
    entries = [{"MetricName": name, "MetricExpr": text, "ScaleUnit": "100%"} for name, text in formulas.items()]
    (home / "l2.json").write_text(json.dumps(entries))
    metrics = machine(x86("AuthenticAMD", 25, 0x61), ZEN4, counters=6).metrics("--metric-file", "l2.json")
    assert percentages(metrics) == dict(zip(formulas, [0.2, 0.0, 4.4, 59.6, 0.9, 25.2, 7.6, 2.0]))


EVENT_FILE = [
    {"EventName": "wide.code", "EventCode": "0x1a0", "UMask": "0x1e"},
    {"EventName": "qualified", "EventCode": "0xB7, 0xBB", "UMask": "0x1", "CounterMask": "10", "EdgeDetect": "1", "Equal": "0"},
    {"EventName": "cycles", "EventCode": "0x99"},
    {"EventName": "fixed", "UMask": "0x2", "AnyThread": "1"},
    {"EventName": "reference", "UMask": "0x3"},
    {"EventName": "codeless"},
    {"EventName": "extended", "EventCode": "0x1", "UMaskExt": "0x1"},
    {"EventName": "boxed", "EventCode": "0x1", "Unit": "L3PMC"},
]  # fmt: skip


@pytest.mark.parametrize(
    "files, name, config",
    [
        (x86("AuthenticAMD", 25, 0x11), "WIDE.code:u", 0x100001EA0),
        (x86("AuthenticAMD", 25, 0x11), "cpu@wide.code\\,cmask\\=6@", 0x106001EA0),
        (intel(0x8F), "qualified", 0x0A0401B7),
        (intel(0x8F), "cpu@qualified\\,cmask\\=1@", 0x010401B7),
        (intel(0x55), "fixed", 0x3C | ANY),
        (intel(0x55), "reference", 0x300),
        (intel(0x8F), "cycles", 0),
        (arm(0x480FD010), "wide.code", 0x1A0),
        *[(intel(0x8F), name, None) for name in ("codeless", "extended", "boxed")],
    ],
)
def test_a_folder_defines_the_core_events_that_the_daemon_does_not_know(machine, home, files, name, config):
    (home / "a*").mkdir()
    (home / "a*/metrics.json").write_text(json.dumps([{"MetricName": "m", "MetricExpr": name}]))
    (home / "a*/pipeline.json").write_text(json.dumps(EVENT_FILE))
    (home / "a*/groups.json").write_text('{"Group": "What it is"}')
    (home / "a*/README").write_text("No JSON")
    pmu = machine(files, {config: 7})
    if config is None:
        assert f"no event '{name}'" in pmu.stat("--metric-file", "a*", check=False).stderr
    else:
        assert percentages(pmu.metrics("--metric-file", "a*")) == {"m": 7}


CMASK_6 = "\\,cmask\\=6"


@pytest.mark.parametrize(
    "counters, watchdog, sizes", [(6, 0, [6]), (6, 1, [3, 2, 2, 2]), (2, 0, [2, 2, 2, 2, 1]), (1, 0, [1] * 6)]
)
def test_events_are_grouped_as_far_as_they_fit_and_run(machine, counters, watchdog, sizes):
    pmu = machine(x86("AuthenticAMD", 25, 0x11), ZEN4, counters, watchdog)
    assert {each["status"] for each in pmu.metrics("--topdown")} == {"exact"}
    assert [len(group) for group in pmu.groups] == sizes


def test_a_share_is_only_as_good_as_its_counts(machine):
    pmu = machine(intel(0x8F), SAPPHIRE_RAPIDS)
    text = " ".join(pmu.stat("--topdown").stdout.split())
    assert "49.00 % backend_bound largest" in text and "The largest share is backend-bound: the core" in text
    pmu.running = 0.5
    assert re.search(r"~13\.75 +% +retiring +scaled, ran 50", pmu.stat("--topdown").stdout)
    assert 'kperf_metric_exact{metric="retiring"} 0' in pmu.stat("--topdown", "--format", "prometheus").stdout
    pmu.running = 0
    assert [(each["value"], each["status"], len(each)) for each in pmu.metrics("--topdown")] == [(None, "notCounted", 4)] * 4


@pytest.mark.parametrize("files, name", [(arm(0x414FD0C1), "0x414fd0c1"), (x86("AuthenticAMD", 25, 1), "AuthenticAMD-25-1-4")])
def test_a_cpu_with_no_formulas_is_named(machine, files, name):
    assert f"no top-down formulas for this CPU ({name})" in machine(files, {}).stat("--topdown", check=False).stderr


def test_a_vendors_names_work_within_slashes_and_boxes_are_counted(machine, home):
    boxes = [sysfs.pmu(f"uncore_cha_{i}", type=20 + i, cpumask=0, format=X86_FORMAT) for i in range(2)]
    formula = "cpu@UOPS_ISSUED.ANY\\,cmask\\=1@ + 100 * source_count(cha@event\\=0@)"
    (home / "f.json").write_text(json.dumps([{"MetricName": "m", "MetricExpr": formula}]))
    pmu = machine(intel(0x55) | boxes[0] | boxes[1], {0x100010E: 7}, env={"LIBPFM_FORCE_PMU": "skx"})
    assert percentages(pmu.metrics("--metric-file", "f.json")) == {"m": 207}
