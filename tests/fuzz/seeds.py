"""Writes the fuzzers' other first inputs, and the trees that they read, into the current folder."""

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


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


for name, line in TREE.items():
    write(name, line + "\n")
for target, inputs in {"event": EVENTS, "jit": JIT_MAPS}.items():
    for number, content in enumerate(inputs):
        write(f"{target}/seed-{number}", content)
