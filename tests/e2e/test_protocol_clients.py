"""Clients that share no code with ours."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT

GOPATH = "/usr/share/gocode"


@pytest.fixture
def go_client(home):
    if not shutil.which("go") or not Path(GOPATH, "src/github.com/varlink").is_dir():
        pytest.skip("needs golang-go and golang-github-varlink-go-dev")
    environment = os.environ | {"GOPATH": GOPATH, "GO111MODULE": "off", "CGO_ENABLED": "0"}
    source = ROOT / "tests/clients/varlink.go"
    subprocess.run(["go", "build", "-o", home / "varlink", source], env=environment, check=True)
    return home / "varlink"


def test_varlink_s_go_client_introspects_counts_and_samples(daemon, alice, go_client):
    target = alice.known("writes", 500)
    client = alice.spawn(go_client, daemon.socket, target.pid, target.address)
    assert client.read_line() == "ready"
    target.work()
    target.finish()
    found = json.loads(client.finish().stdout)

    documented = re.findall(
        r"^\| `([A-Z]\w+)` \|.*\|.*\|$", (ROOT / "docs/protocol.md").read_text(), re.M
    )
    assert {name.removeprefix("io.kperf.") for name in found["methods"]} == {
        *documented,
        "org.varlink.service.GetInfo",
        "org.varlink.service.GetInterfaceDescription",
    }
    assert [(count["value"], count["status"]) for count in found["counts"]] == [(500, "exact")]
    assert sum(found["leaves"].values()) == 500 and all(
        "+0x" not in name for name in found["leaves"]
    )
    assert found["refusal"] == "io.kperf.NoSuchSession"


def test_the_python_client_in_the_docs_works(daemon, alice):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.S)[1]
    event, value, status = alice.run(sys.executable, "-c", code).stdout.split()
    assert event.startswith("page-faults") and int(value) > 0 and status == "exact"
    mistyped = alice.run(sys.executable, "-c", code.replace("page-faults", "page-fualts"), check=False)
    assert mistyped.returncode == 1 and "InvalidEvent" in mistyped.stderr and "Did you mean" in mistyped.stderr
