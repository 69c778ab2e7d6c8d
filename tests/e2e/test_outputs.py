"""Outputs are checked before the run, and touched after it."""

import gzip
import json
import os
import time
from datetime import datetime

import pytest
from harness import Process, program
from samples import start


def own_file(user, name):
    path = user.home / name
    path.write_text("kept")
    os.chown(path, user.uid, user.gid)
    return path


def test_every_output_is_written(daemon, alice, home):
    alice.kperfctl("record", "-o", "a.pb.gz", "-o", "a.html", "-o", "a.json", "--", program("known"), "spin", 50)
    assert b"heavy" in gzip.decompress((home / "a.pb.gz").read_bytes())
    assert (home / "a.html").read_text().lower().startswith("<!doctype html")
    assert json.loads((home / "a.json").read_text())["top"][0]["function"] == "heavy"


def test_one_file_is_not_written_twice(daemon, alice, home):
    result = alice.kperfctl("record", "-o", "a.json", "-o", "./a.json", "--", "touch", "ran", check=False)
    assert result.returncode and "a file of its own" in result.stderr and not (home / "ran").exists()


@pytest.mark.parametrize("name", ["f.svg", "f.pb", "f.json.gz"])
def test_an_unknown_extension_gets_the_table_after_a_warning(daemon, alice, home, name):
    message = " ".join(alice.kperfctl("record", "-o", name, "--", "sh", "-c", "echo running >&2").stderr.split())
    before, _ = message.split("running")
    assert "text table" in before and "flamegraph (.html)" in before and "pprof (.pb.gz)" in before
    assert "'sh -c" in (home / name).read_text()


@pytest.mark.parametrize("flags", [["stat", "-I", 10], ["stat"], ["record"]], ids=str)
@pytest.mark.parametrize("name", ["old.csv", "old.json"])
def test_a_run_that_cannot_begin_leaves_the_file(daemon, alice, flags, name):
    path = own_file(alice, name)
    assert alice.kperfctl(*flags, "-e", "page-fualts", "-o", name, "--", "true", check=False).returncode
    assert path.read_text() == "kept"


def test_a_file_that_cannot_be_replaced_is_refused_before_the_run(daemon, alice, bob, home):
    assert home.stat().st_mode & 0o1000
    path = own_file(bob, "theirs.json")
    path.chmod(0o666)
    result = alice.kperfctl("record", "-o", path, "--", "touch", "ran", check=False)
    assert result.returncode == 1 and "sticky" in result.stderr
    assert not (home / "ran").exists() and path.read_text() == "kept"


def test_pprof_has_the_time_at_which_sampling_began(daemon, alice, home):
    target = alice.known("spin", 20)
    before = time.time()
    session = start(alice, "--sample", "-p", target.pid)
    after = time.time()
    target.work()
    alice.kperfctl("stop", session)
    time.sleep(0.3)
    alice.kperfctl("read", session, "-o", "late.pb.gz")
    raw = Process(["go", "tool", "pprof", "-raw", home / "late.pb.gz"], env=os.environ | {"TZ": "UTC"}).finish().stdout
    day, clock = next(line for line in raw.splitlines() if line.startswith("Time:")).split()[1:3]
    assert before - 0.01 < datetime.fromisoformat(f"{day}T{clock}Z").timestamp() < after + 0.01
