"""The other tests prove nothing unless these hold."""

import socket
import struct

import pytest
from harness import program


def test_a_user_has_the_ids_asked_for_and_no_capability(make_user):
    status = make_user(54010, 54011, [7, 54012]).run("cat", "/proc/self/status").stdout
    assert "Uid:\t54010\t54010\t54010\t54010\n" in status
    assert "Gid:\t54011\t54011\t54011\t54011\n" in status
    assert "Groups:\t7 54012 \n" in status
    assert "CapPrm:\t0000000000000000\n" in status


def test_not_even_root_may_open_perf_events_itself(root):
    result = root.run("perf", "stat", "-e", "task-clock", "true", check=False)
    assert result.returncode != 0
    assert "permission" in result.stderr.lower()


def test_a_connection_belongs_to_its_user(alice, home):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(home / "kperfd.sock"))
        (home / "kperfd.sock").chmod(0o666)
        listener.listen()
        client = alice.connect()
        with listener.accept()[0] as accepted:
            credentials = accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    assert struct.unpack("3i", credentials) == (client.peer.pid, alice.uid, alice.gid)


def test_the_known_workload_waits_before_and_after_its_steps(alice):
    workload = alice.known("--threads", 2, "pages", 10, "getppid", 10, "writes", 10, "spin", 4)
    assert int(workload.address, 16)
    workload.work()
    assert workload.poll() is None
    workload.finish()
    assert alice.run(program("known"), "dance", 1, check=False).returncode == 1


def test_a_sanitizer_report_fails_the_test(alice):
    with pytest.raises(AssertionError):
        alice.run("sh", "-c", "echo '==1==ERROR: AddressSanitizer: heap-use-after-free' >&2")
