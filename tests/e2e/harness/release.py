"""The first release, built from its commit, for the tests that nothing released has changed."""

import fcntl
import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from .stage import ROOT, temporary_stage

COMMIT = "f4da47cce665dce4f10d5220da534a18350a18ee"

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kperfd"
_SOURCE = _CACHE / f"release-{COMMIT[:7]}"

# It runs in an empty environment, so that one cached build suits every variant of ours.
_BUILD_SCRIPT = """
git -C "$1" archive "$2" | tar -x
meson setup -Dwerror=false -Ddebug=false build
ninja -C build daemon/kperfd client/kperfctl/kperfctl \
    tests/clients/library tests/clients/pmu tests/clients/pmu-errors tests/clients/both
mkdir -p partial/lib
cd build
cp daemon/kperfd client/kperfctl/kperfctl tests/clients/{pmu,pmu-errors,both} ../partial
cp client/libkperf-client.so.0 client/pmu/libkperf-pmu.so.0 ../partial/lib
# The release links this one statically.
cc -o ../partial/library tests/clients/library.p/*.o client/libkperf-client.so -pthread
cd ..
cp systemd/kperfd.conf partial
mv partial installed
"""


def _build() -> None:
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", COMMIT], check=False).returncode:
        pytest.fail(
            f"This test builds commit {COMMIT[:7]}, which {ROOT} lacks. Run it in a full clone; "
            "'git fetch --unshallow' completes a shallow one.",
            pytrace=False,
        )
    shutil.rmtree(_SOURCE, ignore_errors=True)
    _SOURCE.mkdir()
    command = ["bash", "-euo", "pipefail", "-c", _BUILD_SCRIPT, "bash", ROOT, COMMIT]
    subprocess.run(command, cwd=_SOURCE, env={"PATH": os.environ["PATH"]}, check=True)


@functools.cache
def _stage() -> Path:
    _CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{_SOURCE}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (_SOURCE / "installed").is_dir():
            _build()
    return shutil.copytree(_SOURCE / "installed", temporary_stage() / "release")


def released(name: str) -> str:
    """The staged path of one of the release's programs, of its kperfd.conf, or of its lib folder."""
    return str(_stage() / name)
