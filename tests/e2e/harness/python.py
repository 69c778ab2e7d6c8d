"""The Python packages, where every uid can import them."""

import functools
import shutil
import subprocess
import textwrap
from pathlib import Path

from .stage import BUILD, ROOT, SANITIZED, program, temporary_stage
from .users import User


@functools.cache
def environment() -> dict[str, str]:
    packages = shutil.copytree(ROOT / "client/python", temporary_stage() / "python")
    libraries = [program(f"client/{name}/{name}.so.0") for name in ("libkperf-client", "libkperf-pmu")]
    variables = {
        "PYTHONPATH": str(packages),
        "PYTHONDONTWRITEBYTECODE": "1",
        "LD_LIBRARY_PATH": ":".join(str(Path(each).parent) for each in libraries),
    }
    if SANITIZED:
        loaded = subprocess.check_output(["ldd", BUILD / "client/libkperf-pmu/libkperf-pmu.so.0"], text=True)
        runtime = next(word for word in loaded.split() if word.startswith("/") and "san.so" in word)
        variables |= {"LD_PRELOAD": runtime, "LSAN_OPTIONS": "detect_leaks=0"}
    return variables


def run(user: User, script: str, *arguments: object) -> str:
    """Runs a script as this user, and gives its output."""
    return user.run("/usr/bin/python3", "-c", textwrap.dedent(script), *arguments, env=environment()).stdout
