"""Copies of the built programs where every uid can run them, wherever the checkout is."""

import atexit
import functools
import json
import os
import shutil
import tempfile
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
BUILD = (ROOT / os.environ.get("KPERF_BUILD", "build")).resolve()
SHARED = ROOT.parent / "shared"

_FOLDERS = ["daemon", "client/kperfctl", "client/exporter", "tests/tools", "tests/workloads", "."]
_copying = threading.Lock()


def _sanitized() -> bool:
    options = BUILD / "meson-info/intro-buildoptions.json"
    return options.exists() and any(
        option["name"] == "b_sanitize" and option["value"] not in ("none", [])
        for option in json.loads(options.read_text())
    )


SANITIZED = _sanitized()


def require_root() -> None:
    if os.geteuid() != 0:
        pytest.skip("needs root, to run the daemon and to act as other users")


def public_directory() -> Path:
    """A new folder that any uid can write to, with a path short enough for a socket."""
    path = Path(tempfile.mkdtemp(prefix="kperf-", dir="/tmp"))
    path.chmod(0o1777)
    return path


def temporary_stage() -> Path:
    """A public folder that lasts until the last test has run."""
    os.umask(0o022)
    stage = public_directory()
    atexit.register(shutil.rmtree, stage, ignore_errors=True)
    return stage


def _copy(source: Path, stage: Path) -> Path:
    copy = stage / source.relative_to(BUILD)
    if not os.path.lexists(copy):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy, follow_symlinks=False)
    return copy


@functools.cache
def _stage() -> Path:
    """Mirrors the build folder's layout, as programs find their libraries relative to themselves."""
    stage = temporary_stage()
    for folder, subfolders, files in os.walk(BUILD):
        subfolders[:] = [
            name for name in subfolders if (ROOT / Path(folder, name).relative_to(BUILD)).is_dir()
        ]
        for name in files:
            if name.endswith(".so") or ".so." in name:
                _copy(Path(folder, name), stage)
    return stage


def program(name: str) -> str:
    """The staged path of a tool, a workload, kperfd, kperfctl or any path in the build folder."""
    if name == "kperfd":
        program("kperfd-worker"), program("kperfd-opener"), program("kperfd-symbolizer")
    for folder in _FOLDERS:
        if (BUILD / folder / name).is_file():
            with _copying:
                return str(_copy(BUILD / folder / name, _stage()))
    raise FileNotFoundError(f"{name} is not built in {BUILD}")
