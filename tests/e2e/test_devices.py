"""libkperf's device metrics, on the sysfs of Kunpeng machines that we lack.

The real daemon encodes each event on a substituted sysfs. A stand-in for the PMUs then answers with
given counts, by the PMU and the configs that came out, so a wrong code finds no count.
"""

import json
import textwrap
from pathlib import Path

import pytest
from harness import VarlinkError, program, python, sysfs
from harness.scripted import ScriptedDaemon

CHIPS = {"A": 0x481FD010, "B": 0x480FD020, "G": 0x480FD060, "C": 0x480FD030}
PCI = "sys/bus/pci/devices"
BRIDGE, NIC = "0x060400", "0x020000"
PCIE = {"event": "config:0-16", "port": "config2:0-15", "bdf": "config2:16-31"}
SMMU = {"filter_stream_id": "config1:0-31", "filter_enable": "config1:33"}
# Two sockets and nodes, of eight CPUs each.
PLACES = [{"cpu": cpu, "online": True, "core": cpu, "numa": cpu // 8, "socket": cpu // 8} for cpu in range(16)]


def kunpeng(chip, **uncore):
    files = sysfs.cpus(16, midr=CHIPS[chip]) | {"sys/devices/system/cpu/present": "0-15"}
    files |= {f"sys/devices/system/node/node{n}/cpulist": f"{8 * n}-{8 * n + 7}" for n in range(2)}
    for number, (name, pmu) in enumerate(uncore.items()):
        files |= sysfs.pmu(name, type=20 + number, **pmu)
    return files


def on(cpu, **terms):
    return {"cpumask": cpu, "format": terms or {"event": "config:0-7"}}


def with_devices(chip):
    """A NIC behind a root port and a switch, and one behind a port that no PMU covers."""
    pcie = {"cpumask": 0, "format": PCIE, "bus": "0xc0", "bdf_min": "0xc000", "bdf_max": "0xc010"}
    return kunpeng(chip, hisi_pcie0_core1=pcie, smmuv3_pmcg_140020={"cpumask": 0, "format": SMMU}) | {
        f"{PCI}/0000:c0:02.0/class": BRIDGE,
        f"{PCI}/0000:c0:02.0/0000:c1:00.0/class": BRIDGE,
        f"{PCI}/0000:c0:02.0/0000:c1:00.0/0000:c2:01.3/class": NIC,
        f"{PCI}/0000:c0:08.0/class": BRIDGE,
        f"{PCI}/0000:c0:08.0/0000:c5:00.0/class": NIC,
        "sys/class/iommu/smmu3.0x0000000140000000/devices/0000:c2:01.3": Path("."),
        "sys/class/iommu/smmu3.0x0000000148000000/devices/0000:c5:00.0": Path("."),
    }


class Pmus:
    """`counts` is by the PMU's name and its three configs."""

    def __init__(self, real, counts, running):
        self.real, self.counts, self.running, self.events = real, counts, running, []

    def answer(self, call):
        method, parameters = call["method"].removeprefix("io.kperf."), call.get("parameters", {})
        try:
            if method == "DescribeHost":
                return {"parameters": self.real.call(method) | {"cpus": PLACES}}
            if method == "Open":
                assert parameters["allCpus"]
                encodings = (self.real.call("EncodeEvent", event=text)["encodings"] for text in parameters["events"])
                self.events = [each for group in encodings for each in group]
        except VarlinkError as error:
            return {"error": f"io.kperf.{error.name}", "parameters": error.parameters}
        return {"parameters": self.read() if method == "ReadCounts" else {} if method == "Close" else self.session()}

    def session(self):
        event = {"scale": 1, "supported": True, "narrowed": False, "group": -1, "type": 4, "config": "0x0"}
        flags = dict.fromkeys(["detached", "offCpu", "aggregate"], False)
        return {"session": {"id": "0" * 8, "uid": 0, "kind": "counting", "state": "running", "target": "it", "per": "cpu",
                            "callGraph": "none", "elapsedNs": 1, "warnings": [], **flags,
                            "events": [event | {"name": each["event"]} for each in self.events]}}  # fmt: skip

    def read(self):
        rows = []
        for index, event in enumerate(self.events):
            count = self.counts[event["pmu"], *(int(event[word], 16) for word in ("config", "config1", "config2"))]
            for cpu in map(int, event.get("cpus", "0,9").split(",")):
                rows.append({"event": event["event"], "eventIndex": index, "cpu": cpu, "value": count,
                             "status": "exact" if self.running == 1 else "scaled", "raw": int(count * self.running),
                             "enabledNs": 1000, "runningNs": int(1000 * self.running)})  # fmt: skip
        return {"counts": rows, "per": "cpu", "state": "running", "elapsedNs": 1000, "warnings": []}


PRELUDE = """
import dataclasses, json, kperf
from kperf import Error, PmuBdfType
def attr(name, **place):
    return kperf.PmuDeviceAttr(getattr(kperf.PmuDeviceMetric, "PMU_" + name), **place)
def measure(*attrs, keys):
    pd = kperf.device_open(attrs)
    assert kperf.enable(pd) == 0, kperf.error()
    results = kperf.get_device_metric(kperf.read(pd), attrs)
    assert len(results) > 0, kperf.error()
    print(json.dumps([[*(getattr(each, key) for key in keys.split()), each.count] for each in results.iter]))
def refusal(*attrs):
    assert kperf.device_open(attrs) == -1
    return kperf.errorno()
"""


@pytest.fixture
def machine(start_daemon, home, root):
    """machine(files, counts) gives a function that runs a script there, and gives its JSON."""

    def make(files, counts=None, running=1):
        tree = sysfs.Tree(home, files)
        daemon = start_daemon(name="real", setup=tree.setup("sys/bus/event_source/devices"))
        ScriptedDaemon(home, Pmus(root.connect(daemon.socket), counts, running).answer)

        def run(script):
            command = tree.command("/usr/bin/python3", "-c", PRELUDE + textwrap.dedent(script))
            return json.loads(root.run(*command, env=python.environment()).stdout or "null")

        run.tree = tree
        return run

    return make


@pytest.mark.parametrize(
    "chip, read, write, channels",
    [
        ("A", 0x1, 0x0, {"hisi_sccl1_ddrc2": (0, 2), "hisi_sccl3_ddrc0": (0, 4), "hisi_sccl7_ddrc3": (8, 7)}),
        ("B", 0x84, 0x83, {"hisi_sccl3_ddrc5_0": (0, 3), "hisi_sccl1_ddrc2_1": (0, 5), "hisi_sccl11_ddrc0_0": (8, 0)}),
        ("G", 0x84, 0x83, {"hisi_sccl0_ddrc5": (0, 5), "hisi_sccl1_ddrc0": (0, 6), "hisi_sccl9_ddrc5": (8, 11)}),
    ],
)
def test_memory_traffic_is_by_channel(machine, chip, read, write, channels):
    files = kunpeng(chip, hisi_sccl1_ddrc7=on(0), **{name: on(cpu) for name, (cpu, _) in channels.items()})
    counts = {(name, config, 0, 0): count for name in channels for config, count in ((read, 10), (write, 3))}
    found = machine(files, counts)('measure(attr("DDR_READ_BW"), attr("DDR_WRITE_BW"), keys="socketId channelId ddrNumaId")')
    assert found == [[cpu // 8, channel, cpu // 8, size] for size in (320, 96) for cpu, channel in channels.values()]


def test_the_two_halves_of_a_controller_are_added_and_an_estimate_is_said_to_be_one(machine):
    halves = ["hisi_sccl3_ddrc0_0", "hisi_sccl3_ddrc0_1"]
    run = machine(kunpeng("B", **dict.fromkeys(halves, on(0))), {(name, 0x84, 0, 0): 10 for name in halves}, running=0.5)
    assert run("""
        measure(attr("DDR_READ_BW"), attr("DDR_READ_BW"), keys="channelId")
        assert kperf.get_warn() == Error.KPERF_WARN_INEXACT
    """) == [[0, 640]]


def test_l3_traffic_is_by_cpu_and_its_latency_in_nanoseconds_by_cluster(machine):
    files = kunpeng("B", hisi_sccl3_l3c1=on(4, tt_core="config1:0-7")) | sysfs.pmu("armv8_pmuv3_0", type=8, cpus="0-15")
    counts = {("armv8_pmuv3_0", 0x32, 0, 0): 5, ("armv8_pmuv3_0", 0x33, 0, 0): 2}
    counts |= {("hisi_sccl3_l3c1", config, 0xFF, 0): count for config, count in ((0x80, 2900), (0xB8, 110), (0xCE, 10))}
    run = machine(files, counts)
    found = run('measure(attr("L3_TRAFFIC"), attr("L3_MISS"), attr("L3_REF"), keys="coreId")')
    assert found == [[cpu, count] for count in (320, 2, 5) for cpu in (0, 9)]
    assert run('measure(attr("L3_LAT"), keys="clusterId")') == [[1, pytest.approx(10)]]


def test_the_share_of_operations_from_elsewhere_is_by_node(machine):
    agents = {"hisi_sccl1_hha2": (0, 100, 5, 30), "hisi_sccl3_hha0": (0, 300, 35, 70), "hisi_sccl5_hha6": (8, 0, 0, 0)}
    counts = {(name, config, 0, 0): row[1 + config] for name, row in agents.items() for config in range(3)}
    run = machine(kunpeng("A", **{name: on(row[0]) for name, row in agents.items()}), counts)
    assert run('measure(attr("HHA_CROSS_NUMA"), attr("HHA_CROSS_SOCKET"), keys="numaId")') == [[0, 0.25], [1, -1], [0, 0.1], [1, -1]]


BDF, PORT = 0xC2 << 8 | 1 << 3 | 3, 1 << 4
DEVICE_COUNTS = {("smmuv3_pmcg_140020", 1, 1 << 33 | BDF, 0): 77} | {
    ("hisi_pcie0_core1", config + divisor, 0, place): 10 if divisor else config
    for place, configs in ((BDF << 16, (0x804, 0x104, 0x405, 0x105)), (PORT, (0x210, 0x10, 0x11)))
    for config in configs
    for divisor in (0, 0x10000)
}


def test_a_device_has_its_bandwidth_and_a_port_its_latency(machine):
    found = machine(with_devices("G"), DEVICE_COUNTS)("""
        assert kperf.device_bdf_list(PmuBdfType.PMU_BDF_TYPE_PCIE) == ["c2:01.3"] and not kperf.get_warn()
        assert kperf.device_bdf_list(PmuBdfType.PMU_BDF_TYPE_SMMU) == ["c2:01.3"]
        assert kperf.get_warn() == Error.LIBPERF_WARN_INVALID_SMMU_BDF
        ways = ["RX_MRD", "RX_MWR", "TX_MRD", "TX_MWR"]
        measure(*(attr(f"PCIE_{way}_BW", bdf="C2:01.3") for way in ways), attr("SMMU_TRAN", bdf="c2:01.3"),
                *(attr(f"PCIE_{way}_LAT", port="c0:02.0") for way in ways[:3]), keys="bdf")
    """)
    assert found == [
        *(["C2:01.3", pytest.approx(0.4 * config)] for config in (0x804, 0x104, 0x405, 0x105)),
        ["c2:01.3", 77],
        *(["c0:02.0", pytest.approx(config / 10)] for config in (0x210, 0x10, 0x11)),
    ]


def test_the_example_prints_what_the_machine_has(machine, root):
    command = machine(with_devices("B"), DEVICE_COUNTS).tree.command(program("docs/examples/devices"), 1, "c0:02.0")
    lines = root.run(*command, env=python.environment()).stdout.splitlines()
    assert len(lines) == 8 and {"smmu-tran c2:01.3: 77", "pcie-rx-mwr-lat c0:02.0: 1.6"} <= set(lines)


def test_mistakes_get_libkperfs_codes(machine):
    machine(with_devices("B"))("""
        assert refusal() == 1061
        assert refusal(attr("DDR_READ_BW")) == 1066 and "hisi_sccl*_ddrc*" in kperf.error()
        assert refusal(kperf.PmuDeviceAttr(99)) == 1050
        assert [refusal(attr("PCIE_RX_MRD_BW", bdf=bdf)) for bdf in (None, "c2:01.3/", "c5:00.0")] == [1051, 1053, 1054]
        assert refusal(attr("SMMU_TRAN", bdf="c5:00.0")) == 1055
        assert [refusal(attr("PCIE_RX_MRD_LAT", port=port)) for port in (None, "c0:08.0")] == [1072, 1072]
        assert not kperf.get_device_metric(kperf.PmuData(), [attr("L3_MISS")]) and kperf.errorno() == 1060
        assert not kperf.device_bdf_list(2) and kperf.errorno() == 1064
    """)


@pytest.mark.parametrize("chip, width, code", [("A", 4, 1050), ("G", 8, 1050), ("C", 4, 1066)])
def test_clusters_and_nodes_have_their_cpus(machine, chip, width, code):
    machine(kunpeng(chip))(f"""
        assert kperf.get_cluster_core(1) == list(range({width}, {2 * width}))
        assert not kperf.get_cluster_core({16 // width}) and kperf.errorno() == 1063
        assert kperf.get_numa_core(1) == list(range(8, 16))
        assert not kperf.get_numa_core(2) and kperf.errorno() == 1016
        assert refusal(attr("L3_LAT")) == {code}
    """)
