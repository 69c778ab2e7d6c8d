"""Writes the fuzzers' other first inputs, and the trees that they read, into the current folder."""

import struct
import sys
from pathlib import Path

import elf_seeds
import runtime_seeds

sys.path.append(str(Path(__file__).parent.parent / "e2e"))
import kperf_file  # noqa: E402

EVENTS = [
    "cycles:ukhGHppp",
    "{task-clock,Page-Faults:u}:k, cs",
    "L1-dcache-load-misses,r11",
    "cpu/event=0x3c,umask=1,edge,config1=2,period=9,name=x/u",
    "cpu/slots/,cycles/freq=99/",
    "imc/reads/",
    "sched:sched_switch,sch*:*",
    "mem:0x1000/8:rw",
    "skx::MEM_LOAD_RETIRED:L3_MISS",
    "netburst::instr_retired:NBOGUSNTAG:k",
]
JIT_MAPS = [
    "1000 20 first\n1010 8 Lazy:~second one\n",
    "0x7f0000000000 ffffff big\r\nffffffffffffff00 ff last\nbad line\n10 0 empty\n20 1 cut",
]
PMUS = "sysfs/bus/event_source/devices"
TREE = {
    "sysfs/devices/system/cpu/online": "0-3",
    "sysfs/devices/system/cpu/possible": "0-3",
    f"{PMUS}/software/type": "1",
    f"{PMUS}/cpu/type": "4",
    f"{PMUS}/cpu/format/event": "config:0-7,32-35",
    f"{PMUS}/cpu/format/umask": "config:8-15",
    f"{PMUS}/cpu/format/edge": "config:18",
    f"{PMUS}/cpu/events/slots": "event=0,umask=4",
    f"{PMUS}/uncore_imc_0/type": "12",
    f"{PMUS}/uncore_imc_0/cpumask": "0,2",
    f"{PMUS}/uncore_imc_0/format/event": "config:0-7",
    f"{PMUS}/uncore_imc_0/events/reads": "event=4",
    f"{PMUS}/uncore_imc_0/events/reads.scale": "6.1e-5",
    f"{PMUS}/uncore_imc_0/events/reads.unit": "MiB",
    "tracefs/sched/sched_switch/id": "300",
    "tracefs/sched/sched_wakeup/id": "301",
}


def words(*values):
    return struct.pack(f"={len(values)}Q", *values)


def record(kind, body):
    return struct.pack("=IHH", kind, 2, 8 + len(body)) + body


def ring(start, sample_type, body):
    """The layout, where the ring starts, and a sample between records of every other kind."""
    layout = words(sample_type | IP_TID_TIME, 0xF, 1 << 17, 0b11, 1, start)
    others = [record(kind, words(1, 2, 3, 4, 5, 6, 7, 8, 0x41, 7, kind)) for kind in range(1, 16)]
    return (
        layout + b"".join(others[:8]) + record(9, words(0x1000, 7, 9) + body) + b"".join(others[9:])
    )


IP_TID_TIME = 0x7
RINGS = [
    ring(0, 0x120, words(1000, 3, 2**64 - 512, 0x1000, 0x2000)),  # period, call chain
    ring(4000, 0x400, struct.pack("=I12s", 12, b"raw")),
    ring(3500, 0x800, words(1, 0, 0x1000, 0x2000, 1)),  # branches
    ring(3400, 0x3000, words(2, 1, 2, 16, 3, 4, 16)),  # registers, stack
    ring(8, 0x10, words(1, 5, 5, 42, 1)),  # a group's counts
]
# Each header, with a payload of the size that it calls for, then an end or a timestamp.
SPE_HEADERS = [0xB0, 0xB1, 0xB2, 0xB3, 0x98, 0x99, 0x9A, 0x64, 0x48, 0x49, 0x4A, 0x52, 0x43]
SPE_PACKETS = b"".join(bytes([header] * (1 + 2 ** (header >> 4 & 3))) for header in SPE_HEADERS)
SPE_STREAMS = [SPE_PACKETS + b"\x01\0\0", SPE_PACKETS + b"\x71" * 9 + b"\x20\x98\1\2\x22\0"]


def varints(*values):
    out = bytearray()
    for value in values:
        while value >= 0x80:
            out.append(value & 0x7F | 0x80)
            value >>= 7
        out.append(value)
    return bytes(out)


def section(*parts):
    return varints(sum(map(len, parts))) + b"".join(parts)


def strings(*texts):
    return b"".join(varints(len(text) + 1) + text.encode() + b"\0" for text in texts)


def ask(worker, kind, grant=1, session=0, detail=0, amount=0, text=b""):
    return bytes([kind, worker]) + varints(grant, session, detail, amount) + section(text)


POLICY = """
[default]
allow = own
sessions = 3
connections = 4
[group root]
allow = own, kernel, system-count, addresses
[total]
sessions = 6
workers = 4
"""
# As in control.h, and then as in broker.c.
CLOSED, OPEN, CLOSE, BEGIN, COMMIT, DROP, NEXT_STORED, NEXT_FOREIGN, FORWARD = 3, *range(8, 16)
CONNECT, EXIT, PING, IDLE, RELOAD, RESTART = range(32, 38)
# Root, a user, and that user's container each have a stored session.
STORED = b"".join(
    bytes([CONNECT, who]) + b"".join(ask(who, step, session=who) for step in (OPEN, BEGIN, COMMIT))
    for who in range(3)
)
BROKER_STEPS = [
    *(STORED + ask(kind % 3, kind, 1, 1, 2, 2, b"a\0b\0c\0d\0") for kind in range(18)),
    STORED + bytes([CONNECT, 11]) + ask(3, FORWARD) + ask(0, FORWARD, session=2) + ask(3, CLOSE),
    STORED + bytes([RESTART, 0]) + ask(0, NEXT_STORED) + ask(0, NEXT_STORED, detail=5),
    STORED + bytes([PING, 0, EXIT, 33]) + ask(2, NEXT_STORED) + bytes([EXIT, 2, RELOAD, 1]),
    bytes([CONNECT, 1]) + ask(0, CLOSED) + bytes([IDLE, 0, CONNECT, 1, EXIT, 0] + [PING, 0] * 7),
]

NAME, UNWIND, FRAME_POINTERS, REPLY, FILE_REQUEST = (bytes([kind]) for kind in range(1, 6))
ROOT_FILES = ["bin/program", "bin/.debug/debug", "usr/lib/debug/.build-id/ab/cd.debug", "alt"]
FILES = [(0, ""), (1, "abcd"), (2, "debug"), (3, "/alt"), (3, "../alt"), (3, "/bin")]
NAMED = strings("abcd", "[ext4]") + varints(1, 2, 3, 1) + strings("f", "_Z1f", "a.c") + varints(7)
UNWOUND = varints(1, 0, 0x7000, 2) + words(0x1000, 0x2000) + b"\0\1"
CLAIM = varints(1, 2)  # the DSO and the phase
SYMBOLIZER_SCRIPTS = [
    *(
        NAME
        + section(
            CLAIM,
            FILE_REQUEST + section(varints(dso, role, 0), strings(name)),
            REPLY + section(NAMED * 4, bytes([1, 0x30, 4, 8])),
        )
        for dso in range(3)
        for role, name in FILES
    ),
    NAME
    + section(CLAIM, REPLY + section(NAMED * 4, bytes(4)))
    + b"\0"  # the JIT map changes
    + section(CLAIM, REPLY + section(b"\x20")),
    UNWIND + section(CLAIM, REPLY + section(UNWOUND * 2, bytes(2))),
    FRAME_POINTERS + section(CLAIM) * 2 + section(CLAIM, REPLY + section(b"\1\2")),
]
OWNER = varints(1, 1, 4, 5, 4, 6)  # confined, the level, and the two namespaces
GROUPS = varints(2, 1000, 27)
STORE_ENTRIES = [
    bytes([2, 2, 9])
    + section(
        varints(1000) + GROUPS + strings("name", "pid 1") + varints(*range(11), 1, 5, 1),
        strings("code", "Text.") + varints(1000, 1000, 0) + OWNER,
    ),
    bytes([4, 3, 9]) + section(varints(7, 0, 1000) + OWNER + varints(0, 1) + GROUPS),
]
SECTIONS = kperf_file.sections(kperf_file.steady({"main;parse": 3, "main;render;main": 2}))
PROFILES = [
    varints(choice) + b"".join(varints(kind) + section(payload.replace(*change)) for kind, payload in SECTIONS)
    for choice in range(0, 0x40, 3)
    for change in [(b"", b""), (b'"offCpu": false', b'"offCpu": true')]
]
METRIC_FILES = [
    r"""[{"MetricName": "a", "MetricExpr": "d_ratio(x\\-y, cpu@z\\,cmask\\=1@k) if #SMT_on else -1e3 % b",
      "ScaleUnit": "100%", "MetricGroup": "G;H", "MetricThreshold": "a > 0.1 & ipc < 2 | 1 ^ 3"},
     {"MetricName": "b", "Unit": "cpu_core", "MetricExpr": "min(TSC, max(duration_time, .5)) * source_count(e)"},
     {"ArchStdEvent": "c", "MetricExpr": "has_event(e) + strcmp_cpuid_str(0x410fd493) / (a - #slots)"},
     {"EventName": "e", "EventCode": "0xB7, 0xBB", "UMask": "0x1", "MSRValue": "0x10"},
     {"EventName": "f", "UMask": "0x2", "Unit": "cpu_atom"}]""",
    "(a + 1) * 2 if b < c else d_ratio(#num_cpus, -e)",
]

SEEDS = {
    "broker": BROKER_STEPS,
    "elf": elf_seeds.libraries(),
    "event": EVENTS,
    "file": PROFILES,
    "jit": JIT_MAPS + runtime_seeds.dumps(),
    "metrics": METRIC_FILES,
    "ring": RINGS,
    "runtime": runtime_seeds.images(),
    "snapshot": STORE_ENTRIES,
    "spe": SPE_STREAMS,
    "symclient": SYMBOLIZER_SCRIPTS,
}


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


for name, line in TREE.items():
    write(name, line + "\n")
write("broker.conf", POLICY)
for name in ROOT_FILES:
    # To write one again would look like a change to a mapped file.
    if not Path("root", name).exists():
        write(f"root/{name}", name)
for target, inputs in SEEDS.items():
    for number, content in enumerate(inputs):
        write(f"{target}/seed-{number}", content)
