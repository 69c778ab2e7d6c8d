"""Recipes of docs/cookbook.md, run as they are printed."""

import re
import shutil
import signal
from pathlib import Path

import pytest

import kperf_file
import runtimes
from harness import ROOT, program, wait_until
from profiles import build


def blocks(title):
    text = (ROOT / "docs/cookbook.md").read_text().partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    return re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S)


def shell(user, script):
    path = f"{Path(program('kperfctl')).parent}:{user.environment['PATH']}"
    return user.spawn("bash", "-ec", script, env={"PATH": path, "TZ": "UTC"})


def test_what_happened_at_3_am(daemon, alice, home):
    record, ask = blocks("What happened at 3 am?")
    (home / "server").symlink_to(program("known"))
    server = alice.workload("./server", "--wait", "spin", 300)
    recorder = shell(alice, f"pidof() {{ echo {server.pid}; }}\n{record}")
    wait_until(lambda: list(home.glob("profiles/*.kperf")))
    server.work()
    server.finish("\n")
    recorder.finish()
    assert "heavy" in alice.kperfctl("report", "profiles").stdout

    for path in home.glob("profiles/*"):
        path.unlink()
    kperf_file.write(home / "profiles/2026-12-26T023000.000Z.kperf", list(kperf_file.night()))
    first_rows = re.findall(r"^ *Self .*\n(.*)", shell(alice, ask).finish().stdout, re.M)
    assert "03:00:00" in first_rows[0] and ["rehash" in row for row in first_rows] == [True, True]
    assert "rehash" in (home / "night.html").read_text()


def test_did_my_change_make_it_slower(daemon, alice, home):
    counts, profiles = blocks("Did my change make it slower?")
    for name, pages in ("old", 2000), ("new", 6000):
        (home / name).mkdir()
        (home / name / "bench").write_text(f"#!/bin/sh\nexec {program('known')} pages {pages} spin {pages // 40}\n")
        (home / name / "bench").chmod(0o755)
    result = shell(alice, counts).finish(check=False)
    assert result.returncode == 3 and re.search(r"Failed: .*page-faults", result.stdout)
    assert re.search(r"more +heavy\n", shell(alice, profiles).finish().stdout)
    assert '"diff":true' in (home / "change.html").read_text()


def test_which_instruction(daemon, alice, home):
    (recipe,) = blocks("Which instruction?")
    (home / "hotspots.c").write_text((ROOT / "tests/workloads/hotspots.c").read_text())
    build(home / "hotspots", home / "hotspots.c", "-g")
    text = shell(alice, recipe).finish().stdout
    assert re.search(r"%.* value = scramble\(value\);", text) and re.search(r"^ *\d+\.\d%.* divide$", text, re.M)


def test_which_calls_are_slow(start_daemon, alice, home):
    start_daemon("[default]\nallow = own, tracepoints, probes\n")
    # Debian's redis-server is a link to this program, in a package that would start a service.
    (home / "redis-server").symlink_to(shutil.which("redis-check-rdb"))
    server = alice.spawn("./redis-server", *"--port 0 --unixsocket redis.sock --appendonly yes --appendfsync always".split())
    wait_until((home / "redis.sock").exists)

    def traced(recipe, *command):
        tracer = shell(alice, f"pidof() {{ echo {server.pid}; }}\nexec {recipe.replace('10s', '10min')}")
        wait_until(lambda: '"running"' in alice.kperfctl("sessions", "--format", "json").stdout)
        alice.run("redis-cli", "-s", "redis.sock", *command)
        # Its answer to another client shows that it has finished with the first.
        alice.run("redis-cli", "-s", "redis.sock", "quit")
        tracer.send_signal(signal.SIGINT)
        result = tracer.finish()
        wait_until(lambda: '"running"' not in alice.kperfctl("sessions", "--format", "json").stdout)
        return result.stdout + result.stderr

    syncs, commands = blocks("Which calls are slow?")
    # How long a sync takes is the disk's affair, so the test lists them all.
    text = traced(syncs.replace("1ms", "1ns"), "-r", 20, "incr", "n")
    assert re.search(r"^ *20 .* fdatasync$", text, re.M)
    assert len(re.findall(rf"\d\d:\d\d:\d\d\.\d+ .* fdatasync  thread {server.pid} .*\n.*fdatasync\n +flushAppendOnlyFile\n", text)) == 20
    text = traced(commands, "blpop", "nothing", "0.01")
    assert re.search(r"^ *2( +[\d.]+ [µunm]?s){4} +processCommand$", text, re.M)


@pytest.mark.slow
@pytest.mark.parametrize(
    "title, start, hottest",
    [
        ("Which Python function?", runtimes.python, r"split\.py:\d+ +burn"),
        ("Which Java method?", runtimes.java, r"Split\.burn"),
        ("Which Go function?", lambda user: user.workload(runtimes.go_program("go", "-ldflags=-s -w")), r"main\.mix"),
    ],
)
def test_which_function_of_a_runtime(daemon, alice, title, start, hottest):
    (recipe,) = blocks(title)
    target = start(alice)
    for _ in range(30):
        target.send_line()
    text = shell(alice, f"pid={target.pid}\n{recipe}").finish().stdout
    assert re.search(hottest, re.findall(r"^ *Self .*\n(.*)", text, re.M)[-1])
