"""./dev leaves the machine's services alone, and .ci/run notices a skip."""

import os
import re
import shutil
import subprocess

import pytest
from harness import ROOT, require_root

SERVICE_TOOLS = ["deb-systemd-helper", "deb-systemd-invoke", "invoke-rc.d", "update-rc.d"]

needs_apt = pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt")


def output(*command, **options):
    return subprocess.check_output([str(part) for part in command], text=True, **options)


@needs_apt
def test_a_maintainer_script_cannot_start_or_enable_a_service(tmp_path):
    """The package has no files, and goes into a database of the test's own."""
    require_root()
    for folder in "package/DEBIAN", "dpkg", "empty", "lists/partial", "archives/partial":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "package/DEBIAN/control").write_text(
        "Package: kperf-test\nVersion: 1\nArchitecture: all\nMaintainer: None\nDescription: None\n"
    )
    script = tmp_path / "package/DEBIAN/postinst"
    lookups = (f'realpath "$(command -v {name})" >>{tmp_path}/found' for name in SERVICE_TOOLS)
    script.write_text("\n".join(["#!/bin/sh", *lookups, ""]))
    script.chmod(0o755)
    output("dpkg-deb", "--build", tmp_path / "package", tmp_path / "package.deb")
    (tmp_path / "dpkg/status").touch()
    (tmp_path / "apt.conf").write_text(
        f'Dir {{ Etc "{tmp_path}/empty"; State "{tmp_path}"; Cache "{tmp_path}"; Log "{tmp_path}"; }};'
        f'Dir::State::status "{tmp_path}/dpkg/status";'
        f'DPkg::Options {{ "--admindir={tmp_path}/dpkg"; "--log={tmp_path}/log"; }};'
    )
    environment = os.environ | {"APT_CONFIG": str(tmp_path / "apt.conf")}
    output(ROOT / "tests/tools/apt-install", tmp_path / "package.deb", env=environment)
    found = (tmp_path / "found").read_text().split()
    assert found == [os.path.realpath("/bin/true")] * len(SERVICE_TOOLS)


@needs_apt
def test_no_package_that_dev_installs_comes_with_its_service_enabled(tmp_path):
    """Some ship the link that enables a unit, and so need no maintainer script."""
    table = re.search(r"^declare -A PACKAGES=\((.*?)^\)", (ROOT / "dev").read_text(), re.S | re.M)
    (tmp_path / "status").touch()
    bare = ["-o", f"Dir::State::status={tmp_path}/status", "-o", "Dir::Cache::pkgcache="]
    everything = " ".join(re.findall(r'="(.*?)"', table[1], re.S)).split()
    for_tests = re.search(r'\[test\]="(.*?)"', table[1], re.S)[1].split()
    packages = set()
    # apt may choose other alternatives when the largest group is absent.
    for wanted in everything, set(everything) - set(for_tests):
        plan = output("apt-get", "--simulate", *bare, "install", "--no-install-recommends", *wanted)
        packages |= set(re.findall(r"^Inst (\S+)", plan, re.M))
    # systemd's own units run only where it is already init, which systemd-sysv would make it.
    assert "gcc" in packages and not {"systemd-sysv", "prometheus"} & packages
    # Only installed packages can be listed; CI has them all.
    command = ["dpkg-query", "--listfiles", *packages - {"systemd"}]
    files = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert "/usr/bin/gcc\n" in files
    assert re.findall(r".*/systemd/(?:system|user)/.*\.(?:wants|requires)/.+", files) == []


def test_only_a_listed_test_may_skip_and_only_for_its_listed_reason(tmp_path):
    listed = "test_tracing.py::test_spe_on_real_hardware: sysfs lists no Arm SPE"
    unlisted = [
        "test_tracing.py::test_spe_on_real_hardware: needs root",
        "test_tracing.py::test_another: sysfs lists no Arm SPE",
    ]
    results = tmp_path / "results"
    results.write_text(f"PASS one\nSKIP {listed}\n")
    assert output(ROOT / ".ci/check-skips", results) == ""
    results.write_text("".join(f"SKIP {line}\n" for line in [listed, *unlisted]))
    lines = output(ROOT / ".ci/check-skips", results).splitlines()
    assert [re.fullmatch("FAIL .*? list: (.*)", line)[1] for line in lines] == unlisted
