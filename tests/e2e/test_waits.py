"""The waits of an off-CPU report, by stack."""

import json
import os
import re
from pathlib import Path

from harness import program, wait_until
from samples import record, start
from traces import MS


def test_each_stack_has_its_number_of_waits_the_longest_and_a_histogram(daemon, alice, home):
    outputs = ["-o", "p.json", "-o", "p.txt", "-o", "p.jsonl"]
    alice.kperfctl("record", "--off-cpu", "--call-graph", "dwarf", *outputs, "--", program("calls"), "naps", 4, "tails", 5)
    samples = map(json.loads, (home / "p.jsonl").read_text().splitlines())
    naps = [each["period"] for each in samples if each["kind"] == "blocked" and each["stack"][:3] == ["syscall", "nap", "step_naps"]]
    waits = json.loads((home / "p.json").read_text())["waits"]
    (row,) = [each for each in waits if each["state"] == "blocked" and each["stack"][:3] == ["syscall", "nap", "step_naps"]]
    assert (row["count"], row["totalNs"], row["maxNs"]) == (4, sum(naps), max(naps)) and max(naps) > 75 * MS
    assert sum(each["count"] for each in row["histogram"]) == 4
    assert all(each["count"] == sum(each["fromNs"] <= n < each["toNs"] for n in naps) for each in row["histogram"])
    assert any("usleep" in each["stack"] and each["count"] == 1 for each in waits)
    assert re.search(r"Blocked .* in 4 waits, the longest .*\n  syscall < nap < step_naps < main", (home / "p.txt").read_text())
    assert "includes any wait for a CPU after the wake-up" in " ".join((home / "p.txt").read_text().split())


def test_waiting_for_a_cpu_is_told_from_being_blocked(daemon, alice):
    cpu = min(os.sched_getaffinity(0))
    command = ["taskset", "-c", cpu, program("known"), "--threads", 2, "spin", 100, "sleep", 30]
    waits = json.loads(record(alice, "--off-cpu", "--", *command, format="json"))["waits"]
    assert {each["state"] for each in waits if "heavy" in each["stack"]} == {"preempted"}
    assert sum(each["count"] for each in waits if each["state"] == "blocked" and "nap" in each["stack"]) == 2


def test_a_wait_that_lasts_through_reads_counts_once(daemon, alice):
    workload = alice.workload(program("calls"), "--wait", "ticks", 1)
    session = start(alice, "--off-cpu", "--call-graph", "dwarf", "-p", workload.pid)
    workload.work()
    wait_until(lambda: ") S " in Path(f"/proc/{workload.pid}/stat").read_text())
    totals = []
    for _ in range(3):
        waits = json.loads(alice.kperfctl("read", session, "--format", "json").stdout)["waits"]
        (row,) = [each for each in waits if each["state"] == "blocked" and "read" in each["stack"]]
        assert (row["count"], row["maxNs"]) == (1, row["totalNs"])
        totals.append(row["totalNs"])
    assert totals[0] < totals[1] < totals[2]
