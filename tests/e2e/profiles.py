"""What the tests of names and stacks share: building programs, and reading profiles back."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from harness import ROOT, Workload, program, wait_until

WORKLOADS = ROOT / "tests/workloads"
SAMPLING = ["-e", "cpu-clock:u", "-F", "2000"]

x86_only = pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs x86-64")


def run(*command, **options):
    """Runs a tool, and returns its output. Skips the test if the tool is not installed."""
    if not shutil.which(str(command[0])):
        pytest.skip(f"needs {command[0]}")
    options = {"stdout": subprocess.PIPE, "text": True, "check": True, **options}
    return subprocess.run([str(part) for part in command], **options).stdout


def build(output, source, *flags, compiler="gcc"):
    run(compiler, "-O2", "-D_GNU_SOURCE", WORKLOADS / source, "-o", output, *flags)
    return output


def install(name, path):
    """A copy of a built workload that the test may spoil."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(program(name), path)
    return path


class Profile:
    """A session's samples, with its summary and its warnings by code."""

    def __init__(self, user, session):
        lines = user.kperfctl("read", session, "--format", "jsonl").stdout.splitlines()
        report = json.loads(user.kperfctl("read", session, "--format", "json").stdout)
        self.samples = [json.loads(line) for line in lines]
        self.summary = report["summary"]
        self.call_graph = report["callGraph"]
        self.warnings = {note["code"]: note["message"] for note in report["warnings"]}
        assert self.samples, self.warnings

    def leaves(self, module=""):
        """The sampled frames in files whose path ends so, in order of time."""
        frames = (sample["frames"][0] for sample in self.samples)
        return [frame for frame in frames if frame["module"].endswith(str(module))]

    def names(self, module=""):
        """Those frames counted by name; raw ones under None."""
        return Counter(leaf["function"] if leaf["named"] else None for leaf in self.leaves(module))

    def top(self, module=""):
        return self.names(module).most_common(1)[0][0]

    def share(self, holds):
        """The share of samples whose list of names, leaf first, satisfies `holds`."""
        return sum(bool(holds(sample["stack"])) for sample in self.samples) / len(self.samples)


def start(user, target, *flags):
    return user.kperfctl("start", *SAMPLING, *flags, "-p", target.pid).stdout.strip()


def stop(user, session):
    user.kperfctl("stop", session, check=False)  # It may have finished by itself.
    return Profile(user, session)


def held(user, *command):
    """A process that awaits a line before it becomes `command`."""
    return user.workload("sh", "-c", 'echo ready; read -r _; exec "$@"', "sh", *command)


def record(user, command, *flags):
    """The profile of a command, read after its end."""
    target = held(user, *command)
    session = start(user, target, *flags)
    target.finish("\n")
    return stop(user, session)


def record_work(user, target, *flags):
    """The profile of a Workload's next piece of work, read while it lives."""
    session = start(user, target, *flags)
    target.work()
    return stop(user, session)


@contextlib.contextmanager
def paused(daemon):
    """The daemon gets to the records of what happens meanwhile only when that is over."""
    server = daemon.worker_pid
    os.kill(server, signal.SIGSTOP)
    try:
        # Its threads run on until one of them has been scheduled to take the signal.
        wait_until(lambda: set(run("ps", "-Lo", "state=", "-p", server).split()) == {"T"})
        yield
    finally:
        os.kill(server, signal.SIGCONT)


def shell(user, script, setup=None):
    """A shell that runs `script` as its work; in a mount namespace that `setup` prepares."""
    command = user.command("sh", "-c", f"echo ready; read -r _; {script}; echo done; read -r _; :")
    if setup:
        wrapper = ["unshare", "--mount", "sh", "-ec", f'{setup}; exec "$@"', "sh"]
        command = [*wrapper, *command]
    return Workload(command, cwd=user.home)
