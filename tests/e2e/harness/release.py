"""Earlier versions, built from their commits, for the tests that nothing released has changed."""

import fcntl
import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from .stage import ROOT, temporary_stage

COMMIT = "f4da47cce665dce4f10d5220da534a18350a18ee"
# The last that saved sessions as version 1. Unlike the first release, it has a worker for each user.
WORKERS_COMMIT = "19bbfeeadb3684208c43d6e616942008c427d5e3"

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kperfd"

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

_WORKERS_BUILD_SCRIPT = """
git -C "$1" archive "$2" | tar -x
meson setup -Dwerror=false -Ddebug=false -Doptimization=0 build
ninja -C build daemon/kperfd{,-opener,-worker,-symbolizer}
mkdir partial
cp build/daemon/kperfd{,-opener,-worker,-symbolizer} partial
mv partial installed
"""


def _build(commit: str, script: str, source: Path) -> None:
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", commit], check=False).returncode:
        pytest.fail(
            f"This test builds commit {commit[:7]}, which {ROOT} lacks. Run it in a full clone; "
            "'git fetch --unshallow' completes a shallow one.",
            pytrace=False,
        )
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir()
    command = ["bash", "-euo", "pipefail", "-c", script, "bash", ROOT, commit]
    subprocess.run(command, cwd=source, env={"PATH": os.environ["PATH"]}, check=True)


@functools.cache
def _stage(commit: str, script: str) -> Path:
    source = _CACHE / f"release-{commit[:7]}"
    _CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{source}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (source / "installed").is_dir():
            _build(commit, script, source)
    return shutil.copytree(source / "installed", temporary_stage() / source.name)


def released(name: str) -> str:
    """The staged path of one of the release's programs, of its kperfd.conf, or of its lib folder."""
    return str(_stage(COMMIT, _BUILD_SCRIPT) / name)


def daemon_with_workers() -> str:
    """The staged kperfd of WORKERS_COMMIT."""
    return str(_stage(WORKERS_COMMIT, _WORKERS_BUILD_SCRIPT) / "kperfd")
