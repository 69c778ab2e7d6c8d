"""Processes that a test starts: no wait is unbounded, and none outlives the test."""

import contextlib
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# Only a hang should ever reach this.
TIMEOUT = float(os.environ.get("KPERF_TEST_TIMEOUT", "60"))

SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "exitcode=97:allocator_may_return_null=1",
    "UBSAN_OPTIONS": "exitcode=97:halt_on_error=1:print_stacktrace=1",
    "TSAN_OPTIONS": "exitcode=97:allocator_may_return_null=1:atexit_sleep_ms=0:die_after_fork=0",
}

# Undone, last first, when the test ends.
cleanups = contextlib.ExitStack()


def assert_no_sanitizer_report(output: str | bytes | None) -> None:
    text = output.decode(errors="replace") if isinstance(output, bytes) else output or ""
    assert not re.search(r"[a-z]Sanitizer\b|: runtime error: ", text), text


def wait_until(condition: Callable[[], T], what: str = "", timeout: float = TIMEOUT) -> T:
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


class Process(subprocess.Popen):
    """A Popen with text pipes by default, whose process group is killed when the test ends."""

    def __init__(self, command: list[Any], **options: Any):
        defaults: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        if options.get("text", True):
            defaults["encoding"] = "utf-8"
        super().__init__(
            [part if isinstance(part, bytes) else str(part) for part in command],
            **{**defaults, "start_new_session": True, **options},
        )
        cleanups.callback(self.destroy)

    def send_line(self, line: str = "") -> None:
        assert self.stdin
        os.write(self.stdin.fileno(), line.encode() + b"\n")

    def read_line(self, timeout: float = TIMEOUT) -> str:
        """The next line of standard output, without its newline. Never reads ahead."""
        assert self.stdout
        poll = select.poll()
        poll.register(self.stdout, select.POLLIN)
        line = b""
        while not line.endswith(b"\n"):
            assert poll.poll(timeout * 1000), f"{self.args!r} printed no line"
            byte = os.read(self.stdout.fileno(), 1)
            assert byte, f"{self.args!r} ended its output: {self.finish(check=False)}"
            line += byte
        return line[:-1].decode()

    def finish(
        self, input: Any = None, check: bool = True, timeout: float = TIMEOUT
    ) -> subprocess.CompletedProcess:
        """Ends standard input and waits for the exit, which must be 0 if `check` is set."""
        if self.stdin and self.stdin.closed:
            self.stdin = None
        stdout, stderr = self.communicate(input, timeout)
        assert_no_sanitizer_report(stderr)
        assert not check or self.returncode == 0, f"{self.args!r} gave {self.returncode}:\n{stderr}"
        return subprocess.CompletedProcess(self.args, self.returncode, stdout, stderr)

    def destroy(self) -> None:
        # Once reaped, the pid may be someone else's.
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.kill()
            self.wait(TIMEOUT)
        for pipe in filter(None, [self.stdin, self.stdout, self.stderr]):
            with contextlib.suppress(OSError):
                pipe.close()


class Workload(Process):
    """A program that prints "ready [ADDRESS]", awaits a line, works, prints "done" and waits."""

    def __init__(self, command: list[Any], **options: Any):
        super().__init__(command, **options)
        word, _, self.address = self.read_line().partition(" ")
        assert word == "ready"

    def work(self) -> None:
        """Lets it do its work and waits for that. It lives on until finish()."""
        self.send_line()
        assert self.read_line() == "done"
