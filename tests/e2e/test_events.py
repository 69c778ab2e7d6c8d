"""kperfctl events and doctor: the catalogue, encodings and the host's checks."""

import json
import os
import platform
from pathlib import Path

import pytest
from harness.hardware import HAS_PMU

TRACER = "[default]\nallow = own, kernel, tracepoints\n"
x86_only = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="needs x86-64, as libpfm4 has only its own tables"
)


def listed(user, *pattern):
    events = json.loads(user.kperfctl("events", *pattern, "--format", "json").stdout)["events"]
    by_name = {event["name"]: event for event in events}
    assert len(by_name) == len(events)
    return by_name


def encoded(user, event):
    return json.loads(user.kperfctl("events", "--encode", event, "--format", "json").stdout)


def checks(user):
    host = json.loads(user.kperfctl("doctor", "--format", "json").stdout)
    for check in host["checks"]:
        assert check["detail"] and check["ok"] != bool(check.get("remedy")), check
    return {check["name"]: check for check in host["checks"]}


@x86_only
@pytest.mark.parametrize(
    "event, config, exclude_user, exclude_kernel",
    [
        ("netburst::global_power_events:RUNNING", "0x3000020f0003d000", False, False),
        ("netburst::global_power_events:RUNNING:u", "0x3000020f0003d000", False, True),
        ("netburst::instr_retired:NBOGUSNTAG:k", "0x4c00020f00039000", True, False),
        ("skx::MEM_LOAD_RETIRED:L3_MISS", "0x20d1", False, False),
    ],
)
def test_another_cpus_events_encode(daemon, alice, event, config, exclude_user, exclude_kernel):
    attr = encoded(alice, event)
    assert (attr["type"], attr["config"]) == (4, config)
    assert (attr["excludeUser"], attr["excludeKernel"]) == (exclude_user, exclude_kernel)


@x86_only
@pytest.mark.parametrize("modifier", ["precise=1", "h"])
def test_a_modifier_that_the_pmu_lacks_is_refused(daemon, alice, modifier):
    event = f"netburst::instr_retired:NBOGUSNTAG:{modifier}"
    result = alice.kperfctl("events", "--encode", event, check=False)
    assert result.returncode != 0 and "PMU lacks" in " ".join(result.stderr.split())


@x86_only
def test_another_cpus_events_are_listed_but_cannot_be_counted(daemon, alice):
    event = listed(alice, "netburst::instr_retired")["netburst::instr_retired:NBOGUSNTAG"]
    assert event["description"] and not event["usable"]
    refusal = alice.connect().refused("Open", events=[event["name"]], pids=[alice.known().pid])
    assert "another CPU" in refusal.parameters["cause"]


def test_what_is_listed_as_usable_counts_and_the_rest_does_not(daemon, alice):
    events = [event for event in listed(alice).values() if event["kind"] != "vendor"]
    usable = {event["name"] for event in events if event["usable"]}
    assert {"task-clock", "page-faults", "context-switches"} <= usable
    assert ("cycles" in usable) == HAS_PMU

    client, pid = alice.connect(), alice.known().pid
    for event in events:
        client.send("Open", {"events": [event["name"]], "pids": [pid]})
        reply = client.receive()
        assert ("error" not in reply) == event["usable"], (event, reply)
        assert event["description"] and event["usable"] != bool(event.get("reason"))
        if event["usable"]:
            client.call("Close", session=reply["parameters"]["session"]["id"])


def test_a_pattern_is_a_kind_a_glob_or_text(daemon, alice):
    assert {event["kind"] for event in listed(alice, "SW").values()} == {"software"}
    assert set(listed(alice, "m??or-FAULTS")) == {"major-faults", "minor-faults"}
    assert "cpu-migrations" in listed(alice, "moved to another")
    assert listed(alice, "cs")["context-switches"]["aliases"] == "cs"
    assert alice.kperfctl("events", "no such thing", check=False).returncode != 0


def test_tracepoints_are_listed_in_pages_and_each_once(start_daemon, alice):
    daemon = start_daemon(TRACER)
    tracefs = Path(f"/proc/{daemon.process.pid}/root/sys/kernel/tracing/events")
    expected = {f"{path.parts[-3]}:{path.parts[-2]}" for path in tracefs.glob("*/*/enable")}
    events = listed(alice, "tracepoint")
    assert set(events) == expected
    assert all(event["usable"] for event in events.values())
    assert len(alice.connect().call("ListEvents")["events"]) == min(len(listed(alice)), 1024)
    config = int(encoded(alice, "SCHED:sched_switch")["config"], 16)
    assert config == int((tracefs / "sched/sched_switch/id").read_text())


def test_without_the_right_tracefs_stays_hidden(daemon, alice):
    assert listed(alice, "tracepoint") == {}
    refusal = alice.connect().refused("EncodeEvent", event="sched:sched_switch")
    assert refusal.name == "PermissionDenied"


def test_a_caller_without_rights_can_use_nothing(start_daemon, alice):
    start_daemon("[default]\n")
    event = listed(alice, "task-clock")["task-clock"]
    assert not event["usable"] and "'own'" in event["reason"]


def test_a_misspelt_event_suggests_the_nearest(daemon, alice):
    result = alice.kperfctl("stat", "-e", "page-fualts", "--", "true", check=False)
    assert result.returncode != 0 and "Did you mean 'page-faults'" in result.stderr


def test_doctor_tells_each_caller_its_rights(start_daemon, alice, root):
    start_daemon(TRACER)
    held = {name for name, check in checks(alice).items() if "right-" in name and check["ok"]}
    assert held == {"right-own", "right-kernel", "right-tracepoints"}
    assert "system-count" in checks(alice)["right-system-count"]["remedy"]
    assert sum(check["ok"] for name, check in checks(root).items() if "right-" in name) == 8


def test_doctor_agrees_with_the_host(daemon, alice):
    found = checks(alice)
    rate = Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text().strip()
    assert f" {rate} " in found["sample-rate"]["detail"]
    assert found["paranoid"]["ok"] and found["tracefs"]["ok"]
    assert found["pmu"]["ok"] == HAS_PMU
    cpus = alice.connect().call("DescribeHost")["cpus"]
    assert sum(cpu["online"] for cpu in cpus) == os.sysconf("SC_NPROCESSORS_ONLN")


def test_doctor_notices_what_is_missing(start_daemon, alice):
    setup = "umount -R /sys/fs/cgroup; mount --bind /dev/null /proc/kallsyms"
    start_daemon(tracefs=False, setup=setup, wrapper=["prlimit", "--nofile=900"])
    found = checks(alice)
    for name in ["tracefs", "cgroups", "kallsyms", "open-files"]:
        assert not found[name]["ok"], found[name]
    assert "mount -t tracefs" in found["tracefs"]["remedy"]
