"""Versions of Python, Java and Go, and programs that are already running in them."""

import functools
import json
import os
from pathlib import Path

import pytest

from harness import ROOT, Workload, stage
from profiles import WORKLOADS, run


def versions(debian, *others):
    """Debian's own is in every run of the tests, and conda-forge's in the slow ones."""
    return [debian, *(pytest.param(each, marks=pytest.mark.slow) for each in others)]


PYTHONS = versions("python3", *(f"python=3.{minor}" for minor in (9, 10, 12, 13, 14)))
JAVAS = versions("java", *(f"openjdk={major}" for major in (11, 21, 25)))
GOS = versions("go", "go-nocgo=1.26")


@functools.cache
def prefix(spec):
    return Path(
        run(ROOT / "tests/tools/conda-prefix", spec).strip() if "=" in spec or spec == "py-spy" else "/usr"
    )


@functools.cache
def programs():
    """A folder that every user can read, with split.py and the Java classes."""
    folder = stage.temporary_stage()
    run("cp", WORKLOADS / "split.py", folder)
    run("/usr/bin/javac", "--release", "11", "-d", folder, *WORKLOADS.glob("*.java"))
    return folder


@functools.cache
def go_program(spec, *flags, cgo=False):
    output = stage.temporary_stage() / "split"
    sources = [WORKLOADS / "split.go", *[WORKLOADS / "split_cgo.go"] * cgo]
    environment = {**os.environ, "CGO_ENABLED": str(int(cgo)), "GOROOT": ""}
    run(prefix(spec) / "bin/go", "build", "-o", output, *flags, *sources, env=environment)
    return output


def running(user, spec, name, *arguments):
    """The cache is out of the user's reach, so a prefix there is mounted for this process alone."""
    if prefix(spec) == Path("/usr"):
        return user.workload(f"/usr/bin/{name}", *arguments)
    mounted = user.home / "prefix"
    mounted.mkdir(exist_ok=True)
    script = 'mount --bind "$1" "$2"; shift 2; exec "$@"'
    command = user.command(mounted / "bin" / name, *arguments)
    wrapper = ["unshare", "--mount", "sh", "-ec", script, "sh", prefix(spec), mounted]
    return Workload([*wrapper, *command], cwd=user.home, env=user.environment)


def python(user, spec="python3", shape="split", flags=()):
    return running(user, spec, "python3", *flags, programs() / "split.py", shape)


def java(user, spec="java", shape="split", flags=()):
    return running(user, spec, "java", *flags, "-cp", programs(), "Split", shape)


def line_of(source, mark):
    lines = (WORKLOADS / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"LINE: {mark}"))


class Recording:
    """A session with plain -g on a running target, for as long as `work` takes."""

    def __init__(self, user, pid, work, *flags):
        self.user = user
        self.session = user.kperfctl("start", "-g", *flags, "-p", pid).stdout.strip()
        work()
        user.kperfctl("stop", self.session, check=False)  # It may have finished by itself.
        report = json.loads(self.read("json"))
        self.whole = report["summary"]["wholeStacks"] / report["summary"]["stacks"]
        self.warnings = {note["code"]: note["message"] for note in report["warnings"]}
        self.folded = self.read("folded")

    def read(self, format, *flags):
        return self.user.kperfctl("read", self.session, "--format", format, *flags).stdout

    def count(self, part=""):
        return count(self.folded, part)

    def share(self, part, among=""):
        return self.count(part) / self.count(among)

    @functools.cached_property
    def samples(self):
        return [json.loads(line) for line in self.read("jsonl").splitlines()]

    def lines(self, function):
        """The file's name and the line, of each frame in that function."""
        frames = (frame for sample in self.samples for frame in sample["frames"])
        return [(Path(f["file"]).name, f.get("line")) for f in frames if f["function"] == function]


def count(folded, part=""):
    stacks = (line.rpartition(" ") for line in folded.splitlines())
    return sum(int(number) for stack, _, number in stacks if part in stack)


def recording(user, target, *flags):
    return Recording(user, target.pid, target.work, *flags)
