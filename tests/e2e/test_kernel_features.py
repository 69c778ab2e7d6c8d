"""A kernel or a container that lacks a system call the daemon needs."""

import errno

import pytest
from harness import program

CALLS = {
    "close_range": "5.9",
    "openat2": "5.6",
    "pidfd_open": "5.3",
    "statx": "4.11",
    "execveat": "3.19",
    "seccomp": "3.17",
    "memfd_create": "3.17",
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "number, cause, remedy",
    [(errno.ENOSYS, "missing", "Run Linux 5.10"), (errno.EPERM, "forbidden", "Allow it in")],
    ids=["ENOSYS", "EPERM"],
)
def test_the_daemon_refuses_to_start_and_names_the_call(root, home, call, number, cause, remedy):
    result = root.run(
        program("deny-syscall"), call, number, program("kperfd"), "--socket", "s", check=False
    )
    assert f"{call}, which came with Linux {CALLS[call]}, is {cause}. {remedy}" in result.stderr
    assert result.returncode == 1 and not (home / "s").exists()


def test_without_perf_event_open_it_starts_so_that_doctor_can_say_so(start_daemon, alice):
    start_daemon(wrapper=[program("deny-syscall"), "perf_event_open", errno.EPERM])
    report = alice.run(program("kperfctl"), "doctor", check=False).stdout
    assert "the daemon can open no event" in " ".join(report.split())
