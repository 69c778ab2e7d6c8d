"""Fixtures for the end-to-end tests. Whatever a test starts through them ends with the test."""

import functools
import os
import shutil

import pytest

pytest.register_assert_rewrite("harness")

from harness import Daemon, User, processes, stage  # noqa: E402


def pytest_terminal_summary(terminalreporter):
    """Adds a line for each test to the results that .ci/run counts."""
    words = {"passed": "PASS", "failed": "FAIL", "error": "FAIL", "xfailed": "FAIL"}
    with open(os.environ.get("KPERF_RESULTS", os.devnull), "a") as results:
        for outcome, word in words.items():
            for report in terminalreporter.stats.get(outcome, []):
                print(word, report.nodeid, file=results, flush=True)
        for report in terminalreporter.stats.get("skipped", []):
            reason = report.longrepr[2].removeprefix("Skipped: ")
            print(f"SKIP {report.nodeid}: {reason}", file=results, flush=True)


@pytest.fixture(autouse=True)
def home():
    """A folder that every uid can write to: the users' working directory, and the socket's."""
    path = stage.public_directory()
    with processes.cleanups:
        processes.cleanups.callback(shutil.rmtree, path, ignore_errors=True)
        yield path


@pytest.fixture
def start_daemon(home):
    """start_daemon(policy, **options) gives a Daemon."""
    return functools.partial(Daemon, home)


@pytest.fixture
def daemon(start_daemon):
    """A daemon that gives everyone `own`."""
    return start_daemon()


@pytest.fixture
def make_user(home):
    """make_user(uid, gid=uid, groups=()) gives a User."""
    return functools.partial(User, home)


@pytest.fixture
def alice(make_user):
    return make_user(54001)


@pytest.fixture
def bob(make_user):
    return make_user(54002)


@pytest.fixture
def root(make_user):
    return make_user(0)
