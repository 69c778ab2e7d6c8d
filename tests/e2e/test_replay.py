"""Branch stacks and Arm SPE by replay: the daemon's ring and decoding code against perf's."""

import csv
import json
import random
import re
import shutil
import struct
import subprocess

import pytest
from harness import SHARED, program, require_root

pytestmark = pytest.mark.skipif(not shutil.which("perf"), reason="perf is the judge, and is absent")

TYPES = {"MMAP": 1, "LOST": 2, "COMM": 3, "EXIT": 4, "FORK": 7, "SAMPLE": 9, "MMAP2": 10}
TYPES["LOST_SAMPLES"] = 13
RECORD = re.compile(r"(?:(\d+) )?(0x[0-9a-f]+|0) \[0x[0-9a-f]+\]: PERF_RECORD_(\w+)(.*)")
MAPPING = re.compile(
    r" (-?\d+)/(-?\d+): \[(\w+)\((\w+)\) @ (\w+)(?: (\w+):(\w+) (\d+) \d+| <\w*>)?\]: \S+ (.*)"
)
ADDRESS_BITS = (1 << 56) - 1


def capture(name):
    path = SHARED / "data" / name
    if not path.exists():
        pytest.skip(f"needs the capture {name}")
    return path


def output(*command):
    return subprocess.run(command, capture_output=True, check=True).stdout.decode("latin-1")


def replay(path, seed=1):
    lines = output(program("replay"), "--seed", str(seed), path).splitlines()
    return [json.loads(line) for line in lines]


def dump(path):
    return output("perf", "report", "-D", "-f", "-i", path).splitlines()


def record_details(kind, text):
    if kind == "SAMPLE":
        pid, tid, ip, period = re.search(r": (-?\d+)/(-?\d+): (\w+) period: (\d+)", text).groups()
        more = {"ip": int(ip, 16), "period": int(period), "chain": [], "branches": []}
    elif kind.startswith("MMAP"):
        pid, tid, *hexadecimal, inode, path = MAPPING.match(text).groups()
        more = {"map": [int(n or "0", 16) for n in hexadecimal] + [int(inode or 0)], "text": path}
    elif kind == "COMM":
        name, pid, tid = re.match(r"(?: exec)?: (.*):(-?\d+)/(-?\d+)", text).groups()
        more = {"text": name}
    elif kind in ("FORK", "EXIT"):
        pid, tid, *parent = re.findall(r"-?\d+", text)
        more = {"parent": [int(n) for n in parent]}
    else:
        return {"lost": int(text.rpartition(":")[2])}
    return {"pid": int(pid), "tid": int(tid), **more}


def perf_records(path):
    """What perf decodes, by offset in the file."""
    records = {}
    for line in dump(path):
        if (found := RECORD.search(line)) and found[3] in TYPES:
            record = {"type": TYPES[found[3]], "time": int(found[1] or 0)}
            record = records[int(found[2], 16)] = record | record_details(found[3], found[4])
        elif found := re.fullmatch(r"\.{5} +\d+: (\w{16})", line):
            record["chain"].append(int(found[1], 16))
        elif found := re.match(r"\.{5} +\d+: (\w{16}) -> (\w{16}) (\d+) cycles (.)(.)", line):
            ends = [int(found[1], 16), int(found[2], 16)]
            record["branches"].append([*ends, int(found[3]), found[4] == "M", found[5] == "P"])
    return records


def assert_records_match(path):
    expected = perf_records(path)
    ours = {r["offset"]: r for r in replay(path) if r.get("type") in TYPES.values()}
    assert ours.keys() == expected.keys()
    for offset, record in expected.items():
        assert {key: ours[offset].get(key) for key in record} == record, hex(offset)
    return [record for record in ours.values() if record["type"] == TYPES["SAMPLE"]]


@pytest.mark.parametrize(
    ("name", "samples", "branches"),
    [
        ("branch-4.14", 13, 416),
        ("branch_stack_hw_index", 5, None),
        ("raw_callgraph_branch-3.4", 513, None),
        ("lost_samples-4.4", None, 0),
        ("group_desc-4.14", None, 0),
    ],
)
def test_a_capture_decodes_as_perf_decodes_it(name, samples, branches):
    decoded = assert_records_match(capture(f"perf/quipper-{name}.data"))
    entries = sum(len(sample["branches"]) for sample in decoded)
    assert len(decoded) == samples if samples else decoded
    assert entries if branches is None else entries == branches


def test_a_fresh_recording_decodes_as_perf_decodes_it(tmp_path):
    require_root()
    path = tmp_path / "perf.data"
    record = ["perf", "record", "-N", "-B", "--no-bpf-event", "-e", "cpu-clock:u", "-g", "-o", path]
    output(*record, program("known"), "spin", "50")
    assert any(sample["chain"] for sample in assert_records_match(path))


def wrap_spe(data, path):
    """The least of a perf.data in which perf will decode SPE bytes."""
    data += bytes(-len(data) % 8)
    attr = struct.pack("<IIQQQQQ", 8, 128, 0, 1, 0x10087, 0, 1 << 18).ljust(128, b"\0")
    records = struct.pack("<IHHIIQQ", 70, 0, 32, 4, 0, 8, 0)
    records += struct.pack("<IHHQQQIIII", 71, 0, 48, len(data), 0, 0, 0, 0xFFFFFFFF, 0, 0) + data
    header = struct.pack("<8sQQQQQQ", b"PERFILE2", 104, 144, 112, 144, 256, len(records))
    path.write_bytes(
        header.ljust(104, b"\0") + bytes(8) + attr + struct.pack("<QQ", 104, 8) + records
    )
    return path


def perf_packets(path):
    """Each packet but padding, as (where it ends, its bytes, perf's words for it)."""
    for line in dump(path):
        found = re.match(r"\.  ([0-9a-f]{8}): ((?: [0-9a-f]{2})+) +([A-Z].*)", line)
        if found and found[3] != "PAD" and len(raw := bytes.fromhex(found[2])) <= 10:
            yield int(found[1], 16) + len(raw), raw, found[3].split()


def canonical(address):
    address &= ADDRESS_BITS
    return address | 0xFF << 56 if address >> 55 else address


EVENT_NAMES = ["EXCEPTION-GEN", "RETIRED", "L1D-ACCESS", "L1D-REFILL", "TLB-ACCESS", "TLB-REFILL"]
EVENT_NAMES += ["NOT-TAKEN", "MISPRED"]
KINDS = {"PC": "address", "TGT": "address", "VA": "address", "PA": "address", "PBT": "address"}
KINDS |= {"ADDR": "address", "LAT": "counter", "EV": "events", "TS": "timestamp", "END": "end"}
KINDS |= {"CONTEXT": "context", "DATA-SOURCE": "source", "Bad": "bad"}
FIELDS = "pc target virtual physical events source timestamp total issue translation context"


def record_part(raw, words):
    """What perf says that a packet adds to its record."""
    name = words[0]
    if name in ("PC", "TGT", "VA"):
        return {{"PC": "pc", "TGT": "target", "VA": "virtual"}[name]: canonical(int(words[1], 16))}
    if name == "LAT":
        which = {"TOT": "total", "ISSUE": "issue", "XLAT": "translation"}.get(words[-1])
        return {which: int(words[1])} if which else {}
    if name == "EV":
        assert raw[1] == sum(1 << bit for bit, word in enumerate(EVENT_NAMES) if word in words)
        return {"events": int.from_bytes(raw[1:], "little")}
    if key := {"PA": "physical", "TS": "timestamp", "CONTEXT": "context"}.get(name):
        return {key: int(words[1], 0)}
    if name == "DATA-SOURCE":
        return {"source": int(words[1]) % 2**64}
    return {} if name in KINDS else {"operation": {"LD": 1, "ST": 2, "B": 3}.get(name, 0)}


def assert_spe_matches(data, tmp_path, seeds):
    """Compares packets and records, from the raw bytes and from a perf.data. Returns both."""
    blank = {"spe": "record", "operation": 0} | dict.fromkeys(FIELDS.split(), 0)
    packets, records, record = [], [], {}
    (tmp_path / "raw").write_bytes(data)
    for end, raw, words in perf_packets(wrap_spe(data, tmp_path / "perf.data")):
        packets.append((end, KINDS.get(words[0], "operation")))
        record = ({} if words[0] == "PC" and "pc" in record else record) | record_part(raw, words)
        if words[0] in ("END", "TS"):
            records.append(blank | record)
            record = {}
    for seed, name in enumerate(["perf.data"] + ["raw"] * seeds):
        ours = replay(tmp_path / name, seed)
        assert [(p["end"], p["spe"]) for p in ours if p["spe"] != "record"] == packets
        assert [r for r in ours if r["spe"] == "record"] == records
    return packets, records


@pytest.mark.parametrize(
    ("name", "count", "bad"),
    [
        ("quipper-2rec", 2, 0),
        ("arm-spe-b1-ts0", 1, 0),
        ("arm-spe-b1-ts1", 1, 0),
        ("hiperf-1624", 29, 2),
    ],
)
def test_an_spe_capture_decodes_as_perf_decodes_it(tmp_path, name, count, bad):
    packets, records = assert_spe_matches(capture(f"spe/{name}.bin").read_bytes(), tmp_path, 3)
    assert (len(records), sum(kind == "bad" for _, kind in packets)) == (count, bad)


@pytest.mark.parametrize("name", ["arm-spe-b1-ts0", "arm-spe-b1-ts1"])
def test_an_spe_capture_decodes_as_arm_decodes_it(name):
    (theirs,) = csv.DictReader(capture(f"spe/{name}.expected.csv").read_text().splitlines())
    (ours,) = [r for r in replay(capture(f"spe/{name}.bin")) if r["spe"] == "record"]
    names = {"pc": "pc", "target": "br_tgt", "issue": "issue_lat", "total": "total_lat"}
    assert {key: ours[key] for key in names} == {k: int(theirs[v], 0) for k, v in names.items()}
    assert ours["timestamp"] == int(theirs["ts"] or 0)


def generated_record(rng):
    def packet(header, payload=None):
        size = 1 << (header >> 4 & 3)
        value = rng.getrandbits(8 * size) if payload is None else payload
        return bytes([header]) + value.to_bytes(size, "little")

    def indexed(header, index, payload=None):
        extended = index > 7 or rng.random() < 0.1
        return bytes([0x20 | index >> 3] * extended) + packet(header | index & 7, payload)

    def address():
        low = rng.getrandbits(48)
        return (0xA0FF << 48 if rng.random() < 0.3 else 0x80 << 56) | low

    operations = [(0x48, 0), (0x48, 1), (0x48, 0x2A), (0x49, 0), (0x49, 1), (0x49, 0x05)]
    operations += [(0x49, 0x16), (0x49, 0xA8), (0x49, 0x2D), (0x4A, 0), (0x4A, 1), (0x4A, 2)]
    optional = [
        packet(0x64 | rng.randrange(2)),
        packet(*rng.choice(operations)),
        packet(0x42 | rng.randrange(4) << 4),
        packet(0x43 | rng.randrange(4) << 4),
        *(indexed(0x98, index) for index in (0, 1, 2, rng.randrange(6, 32))),
        *(indexed(0xB0, index, address()) for index in (1, 2, 3)),
        bytes(rng.randrange(1, 9)),
    ]
    parts = rng.sample(optional, rng.randrange(len(optional) + 1))
    if rng.random() < 0.02:
        parts.insert(rng.randrange(len(parts) + 1), rng.choice([b"\xff", b"\x10", b"\xc3"]))
    end = packet(0x71, rng.getrandbits(63)) if rng.random() < 0.7 else b"\x01"
    return b"".join([indexed(0xB0, 0, address()), *parts, end])


def test_generated_spe_records_cut_anywhere_decode_as_perf_decodes_them(tmp_path):
    rng = random.Random(1)
    data = b"".join(generated_record(rng) for _ in range(10_000))
    packets, records = assert_spe_matches(data, tmp_path, 1)
    assert len(records) == 10_000
    assert {kind for _, kind in packets} == {*KINDS.values(), "operation"}


@pytest.mark.parametrize("size", [110, 200, 270, 300])
def test_a_file_that_is_cut_short_is_an_error(tmp_path, size):
    path = wrap_spe(b"\x01" * 64, tmp_path / "perf.data")
    path.write_bytes(path.read_bytes()[:size])
    result = subprocess.run([program("replay"), path], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert "cut short" in result.stderr
