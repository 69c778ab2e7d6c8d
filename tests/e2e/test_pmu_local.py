"""What libkperf-pmu does in the caller, through the scenarios of tests/clients/pmu-local.c."""

import collections
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import Process, program, wait_until


def local():
    return program("tests/clients/pmu-local")


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.mark.parametrize(
    "scenario", ["a_recorded_process_is_named_after_it_exits", "later_code_is_named_after_an_update"]
)
def test_the_resolver_needs_no_daemon(alice, scenario):
    alice.run(local(), scenario)


def test_the_kernel_is_named_only_for_those_who_see_its_addresses(alice, root):
    address = re.search(r"^(\w+) T vfs_read$", Path("/proc/kallsyms").read_text(), re.M)[1]
    inside = f"{int(address, 16) + 4:x}"
    assert root.run(local(), "name_in_the_kernel", inside).stdout == "0 [kernel] vfs_read 4\n"
    hidden = int(alice.run("head", "-n1", "/proc/kallsyms").stdout.split()[0], 16) == 0
    answer = alice.run(local(), "name_in_the_kernel", inside).stdout
    assert answer == ("100 106\n" if hidden else "0 [kernel] vfs_read 4\n")


def test_a_files_code_is_described_as_binutils_does_whatever_its_name(home, alice):
    (home / "a.cc").write_text("namespace n {\nint twice(int x) {\n    return 2 * x;\n}\n}\n")
    name = "-d $(touch ran) a.so"
    subprocess.run(["c++", "-g", "-shared", "-o", "./" + name, "a.cc"], cwd=home, check=True)
    start, size = re.search(r"(\w+) (\w+) T _ZN1n5twiceEi", output("nm", "-S", home / name)).groups()
    end = f"{int(start, 16) + int(size, 16):x}"

    build_id, mangled, demangled, *code = alice.run(local(), "describe_code", name, start, end).stdout.splitlines()
    assert f"Build ID: {build_id}\n" in output("readelf", "-n", home / name)
    assert (mangled, demangled) == ("_ZN1n5twiceEi", "n::twice")
    addresses, places = zip(*(line.split() for line in code))
    assert int(addresses[0], 16) == int(start, 16) and len(set(places)) == 3
    assert list(places) == output("addr2line", "-e", home / name, *addresses).splitlines()
    assert not (home / "ran").exists()


def test_rows_are_dumped_in_libkperfs_layout(home, alice):
    alice.run(local(), "rows_are_dumped_as_text")
    frame = r"abc leaf\x0a 0x10 /bin/a "
    assert (home / "dump").read_text().split("\n") == [
        "NULL 1 2 -1 0 cs 5 ",
        "a 0 0 0 9 e 0 b a c " + frame,
        "",
        "a 0 0 0 0 e 0 ",
        frame + "a.c:7 ",
        frame + "a.c:7 ",
        "",
        "",
    ]


@pytest.mark.parametrize("with_ids", [0, 1])
def test_perf_reads_the_written_file(home, daemon, alice, with_ids):
    alice.run(local(), "rows_are_written_as_perf_data", with_ids)
    lines = alice.run("perf", "script", "-i", "perf.data", "-F", "comm,pid,ip,sym,brstacksym").stdout.splitlines()
    assert sorted(collections.Counter(line.split()[1] for line in lines).values()) == [20, 30]
    assert all(re.match(r" *pmu-local +\d+ +\w+ write_watched", line) for line in lines)
    assert sum("write_watched+0x0/latest_error+0x0/" in line for line in lines) == 30
    build_id = re.search(r"Build ID: (\w+)", output("readelf", "-n", local()))[1]
    assert f"{build_id} {local()}" in alice.run("perf", "buildid-list", "-i", "perf.data").stdout


def test_frequencies_are_followed(home, alice):
    cpus = home / "cpu"
    for cpu in range(os.sysconf("SC_NPROCESSORS_CONF")):
        (cpus / f"cpu{cpu}/cpufreq").mkdir(parents=True)
        (cpus / f"cpu{cpu}/cpufreq/scaling_cur_freq").write_text("1000000\n")
    for name in "possible", "online":
        shutil.copy(f"/sys/devices/system/cpu/{name}", cpus)
    mount = 'mount --bind "$0" /sys/devices/system/cpu && exec "$@"'
    command = alice.command(local(), "frequencies_are_followed")
    client = Process(["unshare", "--mount", "sh", "-c", mount, cpus, *command], env=alice.environment)
    assert client.read_line() == "ready"

    def await_two_rounds():
        def reads():
            return int(re.search(r"syscr: (\d+)", Path(f"/proc/{client.pid}/io").read_text())[1])

        enough = reads() + 6 * len(list(cpus.iterdir()))
        wait_until(lambda: reads() > enough)

    await_two_rounds()
    (cpus / "faster").write_text("3000000\n")
    (cpus / "faster").rename(cpus / "cpu0/cpufreq/scaling_cur_freq")
    await_two_rounds()
    client.finish("\n")
