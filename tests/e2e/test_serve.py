"""kperfctl serve, scraped by Prometheus and by pprof, on loopback ports of the test's own."""

import contextlib
import gzip
import json
import re
import shutil
import signal
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest
from harness import TIMEOUT, Process, program, wait_until
from harness.cgroups import Cgroups
from harness.scripted import ScriptedDaemon

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url, **options):
    try:
        with DIRECT.open(urllib.request.Request(url, **options), timeout=TIMEOUT) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def serve(user, *flags):
    """An exporter on a port that the kernel picks, and its address."""
    program("kperfctl-serve")  # staged beside kperfctl, which runs it
    process = user.spawn(program("kperfctl"), "serve", "--listen", 0, *flags)
    (address,) = re.findall(r"http://127\.0\.0\.1:\d+", process.read_line())
    return process, address


def metric(address, name):
    status, body = get(f"{address}/metrics")
    assert status == 200, body
    return [float(value) for value in re.findall(rf"^{name}{{.*}} (\S+)$", body.decode(), re.M)]


def test_metrics_are_exact_and_survive_a_restart_of_the_daemon(daemon, alice):
    target = alice.known("writes", 1000, "pause", 0, "writes", 50)
    exporter, address = serve(alice, "-e", f"mem:{target.address}:w", "-p", target.pid)
    target.work()
    assert metric(address, "kperf_events_total") == [1000]
    assert metric(address, "kperf_running_ratio") == metric(address, "kperf_exact") == [1]

    daemon.stop()
    status, body = get(f"{address}/metrics")
    assert status == 503 and b"kperfd" in body
    daemon.start()
    assert metric(address, "kperf_events_total") == [0]
    target.work()
    assert metric(address, "kperf_events_total") == [50]
    exporter.send_signal(signal.SIGTERM)
    exporter.finish()


def test_a_counter_does_not_fall_when_multiplexing_ends(daemon, alice, home):
    target = alice.known("pause", 0)
    with alice.connect() as connection:
        session = connection.call("Open", events=["page-faults"], pids=[target.pid], start=True)["session"]
        counts = connection.call("ReadCounts", session=session["id"])
    daemon.stop()
    daemon.socket.unlink(missing_ok=True)
    # Raw, enabled and running: half of the time, then all of a quiet while, then a third.
    readings = iter([(1000, 3600, 1800), (1000, 3700, 1900), (1100, 4000, 2000)])

    def answer(call):
        if call["method"] != "io.kperf.ReadCounts":
            return {"parameters": {"session": session}}
        raw, enabled, running = next(readings)
        numbers = {"raw": raw, "enabledNs": enabled, "runningNs": running, "value": raw * enabled // running}
        return {"parameters": counts | {"counts": [counts["counts"][0] | numbers | {"status": "scaled"}]}}

    ScriptedDaemon(home, answer)
    _, address = serve(alice, "-p", target.pid)
    assert [metric(address, "kperf_events_total") for _ in range(3)] == [[2000], [2000], [2300]]


def test_a_new_cgroup_gets_a_row_and_the_old_counts_go_on(start_daemon, alice, bob):
    start_daemon("[default]\nallow = own, system-count, tracepoints, kernel\n")
    cgroups = Cgroups()
    old = cgroups.hold("a", bob.known("getppid", 30, "pause", 0, "getppid", 5))
    flags = ["-e", "syscalls:sys_enter_getppid", "-G", f"{cgroups.slice}/*", "--per", "cgroup"]
    _, address = serve(alice, *flags)
    old.work()
    new = cgroups.hold("b", bob.known("getppid", 500))
    assert sorted(metric(address, "kperf_events_total")) == [0, 30]
    old.work()
    new.work()
    assert sorted(metric(address, "kperf_events_total")) == [35, 500]


def test_counts_outlast_a_cgroup_and_go_on_in_the_next_of_its_name(start_daemon, alice, bob):
    start_daemon("[default]\nallow = own, system-count, tracepoints, kernel\n")
    cgroups = Cgroups()
    unit = cgroups.hold("a.service", bob.known("getppid", 30))
    _, address = serve(alice, "-e", "syscalls:sys_enter_getppid", "-G", f"{cgroups.slice}/a.service")
    assert metric(address, "kperf_events_total") == [0]
    unit.work()
    unit.finish("\n")
    cgroups.remove("a.service")
    wait_until(lambda: "finished" in alice.kperfctl("sessions").stdout)
    for _ in range(2):
        assert metric(address, "kperf_events_total") == [30]
    unit = cgroups.hold("a.service", bob.known("getppid", 500))
    assert metric(address, "kperf_events_total") == [30]
    unit.work()
    assert metric(address, "kperf_events_total") == [530]


def test_requests_that_are_wrong_or_not_enabled_are_refused(daemon, alice):
    _, address = serve(alice, "-p", alice.known().pid)
    status, body = get(f"{address}/debug/pprof/profile?seconds=1")
    assert status == 403 and b"--profiles" in body
    assert get(f"{address}/other")[0] == 404
    assert get(f"{address}/metrics", data=b"x")[0] == 405
    taken = alice.kperfctl("serve", "--listen", address.removeprefix("http://"), check=False)
    assert taken.returncode == 1 and "Address already in use" in taken.stderr
    refused = alice.kperfctl("serve", "--listen", 0, "-a", check=False)
    assert refused.returncode == 1 and "system-count" in refused.stderr


def test_a_profile_is_served_on_request(daemon, alice):
    target = alice.known("spin", 60_000)
    _, address = serve(alice, "-p", target.pid, "--profiles", "-F", 500)
    for seconds in "0", "301", "soon":
        assert get(f"{address}/debug/pprof/profile?seconds={seconds}")[0] == 400
    target.send_line()
    status, body = get(f"{address}/debug/pprof/profile?seconds=1")
    target.destroy()
    assert status == 200 and b"heavy_caller" in gzip.decompress(body)


@pytest.mark.threaded
def test_only_two_profiles_run_at_once_and_none_delays_the_exit(daemon, alice):
    exporter, address = serve(alice, "-p", alice.known().pid, "--profiles")
    with contextlib.ExitStack() as connections:
        for _ in range(2):
            place = ("127.0.0.1", urllib.parse.urlsplit(address).port)
            connection = connections.enter_context(socket.create_connection(place))
            connection.sendall(b"GET /debug/pprof/profile?seconds=300 HTTP/1.0\r\n\r\n")
        wait_until(lambda: alice.kperfctl("sessions").stdout.count("sampling") == 2)
        assert get(f"{address}/debug/pprof/profile?seconds=1")[0] == 503
        assert metric(address, "kperf_clock_seconds_total")
        exporter.send_signal(signal.SIGTERM)
        exporter.finish()


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs prometheus")
def test_prometheus_scrapes_it_and_answers_a_rate(start_daemon, alice, home):
    start_daemon("[default]\nallow = own, system-count\n")
    _, address = serve(alice, "-e", "cpu-clock,context-switches,cycles", "--per", "cpu")
    metrics = get(f"{address}/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=metrics, check=True)

    job = {"job_name": "kperf", "static_configs": [{"targets": [address.removeprefix("http://")]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (home / "prometheus.yml").write_text(json.dumps(config))
    log = home / "prometheus.log"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=db"]
    with log.open("w") as file:
        Process(["prometheus", *flags, "--web.listen-address=127.0.0.1:0"], cwd=home, stderr=file)
    (server,) = wait_until(lambda: re.findall(r'Listening on" address=(\S+)', log.read_text()))

    def query(expression):
        status, body = get(f"http://{server}/api/v1/query?query={urllib.parse.quote(expression)}")
        return json.loads(body)["data"]["result"] if status == 200 else []

    # A CPU's clock advances one second a second, whatever runs there.
    wait_until(lambda: query("count_over_time(kperf_exact[1m]) > 8"))
    rates = query("rate(kperf_clock_seconds_total[4s])")
    assert len({row["metric"]["cpu"] for row in rates}) == metrics.count(b"\nkperf_clock_")
    assert all(float(row["value"][1]) == pytest.approx(1, rel=0.15) for row in rates), rates
