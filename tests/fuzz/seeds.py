"""Writes the fuzzers' other first inputs, and the trees that they read, into the current folder."""

import struct
from pathlib import Path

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


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


for name, line in TREE.items():
    write(name, line + "\n")
for target, inputs in {"event": EVENTS, "jit": JIT_MAPS, "ring": RINGS, "spe": SPE_STREAMS}.items():
    for number, content in enumerate(inputs):
        write(f"{target}/seed-{number}", content)
