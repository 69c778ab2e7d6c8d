"""A worker whose opener is late, calls that it relays, and what a client makes of relayed replies."""

import json
import os
import signal
import sys
import time

import pytest
from harness import wait_until
from harness.counting import Puppet, Session
from harness.scripted import ScriptedDaemon
from test_broker import counting, listed, stopped, worker_of

LOAD_AND_SPIN = """
import ctypes, time
print("ready", flush=True)
input()
crc, data = ctypes.CDLL("liblzma.so.5").lzma_crc32, bytes(1 << 20)
while time.thread_time() < 0.2:
    crc(data, ctypes.c_size_t(len(data)), 0)
print("done", flush=True)
input()
"""


@pytest.mark.parametrize("end", [signal.SIGCONT, signal.SIGKILL], ids=["continued", "replaced"])
def test_a_file_that_is_mapped_while_the_opener_is_stopped_is_named(daemon, alice, end):
    target = alice.workload(sys.executable, "-c", LOAD_AND_SPIN)
    session = Session(alice.connect(), kind="sampling", events=["cpu-clock"], pids=[target.pid])
    opener = daemon.opener_pid
    with stopped(opener):
        target.work()
        time.sleep(2)
        os.kill(opener, end)
    session.call("Stop")
    assert not {code for code in session.warnings if code.startswith("file")}
    assert session.info["summary"]["samples"] > 0


def test_oneway_calls_are_relayed_after_their_client_has_hung_up(daemon, alice, root):
    sessions = [counting(alice)[1] for _ in range(3)]
    with stopped(worker_of(daemon, alice)):
        with root.connect() as admin:
            admin.call("org.varlink.service.GetInfo")
            for session in sessions:
                admin.send("Stop", {"session": session.id}, oneway=True)
                admin.send("Close", {"session": session.id}, oneway=True)
        root.connect().call("DescribeHost")
    wait_until(lambda: listed(sessions[0].client) == [], "all to be closed", 10)


@pytest.mark.parametrize("packed", [False, True], ids=["json", "packed"])
def test_root_is_relayed_the_same_batches_as_the_owner_reads(daemon, alice, root, packed):
    target = Puppet(alice)
    request = {"events": [target.event], "pids": [target.pid], "period": 1, "callGraph": "fp"}
    session = Session(alice.connect(), kind="sampling", ringBytes=4 << 20, **request)
    target.do("write", 20000)
    session.call("Stop")

    def batches(user):
        with user.connect() as client:
            replies = client.stream("ReadSamples", session=session.id, packed=packed)
            return [(reply["cursor"], reply["summary"]["samples"]) for reply in replies]

    assert batches(root) == batches(alice)
    assert batches(root)[-1][1] == 20000


def test_kperfctl_does_not_make_up_what_a_frozen_worker_did_not_say(daemon, alice, root):
    target = Puppet(alice)
    session = Session(alice.connect(), kind="sampling", pids=[target.pid], detached=True)
    with stopped(worker_of(daemon, alice)):
        text = root.kperfctl("sessions").stdout
        (info,) = json.loads(root.kperfctl("sessions", "--format", "json").stdout)["sessions"]
    assert text.splitlines()[1].split() == [session.id, str(alice.uid), "unknown", "unknown", "(unavailable)"]
    assert f"{session.id}: The worker that has this session did not describe it" in text
    assert info["kind"] == info["state"] == "unknown" and not {"detached", "elapsedNs"} & set(info)


HOSTILE = "\x1b]0;title\x07\x9b2J"
FORMATS = ["text", "json", "jsonl", "csv", "folded", "flamegraph", "trace"]


def script_a_session(home, *changes):
    """Each description has the next of `changes`, and then keeps the last."""
    event = dict(name=HOSTILE, unit=HOSTILE, scale=1, supported=True, narrowed=False, type=0, config="0x0")
    totals = "samples lost dropped throttled overwritten storedBytes stacks wholeStacks frames namedFrames"
    summary = dict.fromkeys(totals.split(), 0)
    session = dict(id="1", name=HOSTILE, uid=1, kind="sampling", state="stopped", detached=True, target=HOSTILE)
    session |= dict(per="system", callGraph="none", offCpu=False, aggregate=False, elapsedNs=1, events=[event])
    session |= dict(summary=summary, warnings=[dict(code="unavailable", message=HOSTILE)])
    batch = dict(packed="AQ==", generation=1, cursor="c", end=True, state="stopped", summary=summary)
    left = list(changes)

    def answer(call):
        if call["method"].endswith("ReadSamples"):
            return {"parameters": batch}
        changed = session | (left.pop(0) if len(left) > 1 else left[0])
        described = {key: value for key, value in changed.items() if value is not None}
        return {"parameters": {"session": described, "sessions": [described]}}

    ScriptedDaemon(home, answer)


def test_no_text_in_a_description_reaches_the_terminal_unescaped(home, alice):
    script_a_session(home, {})
    for arguments in ["sessions"], *(["read", "1", "--format", name] for name in FORMATS):
        done = alice.kperfctl(*arguments)
        assert not set("\x1b\x07\x9b") & set(done.stdout + done.stderr), arguments
    assert "\\x1b]0;title" in alice.kperfctl("read", "1").stdout


@pytest.mark.parametrize(
    "changes",
    [[{"summary": None}], [{}, {}, {"kind": "counting", "summary": None}], [{}, {}, {"events": []}]],
    ids=["no summary", "another kind", "other events"],
)
def test_a_description_that_contradicts_itself_or_the_last_is_a_bad_reply(home, alice, changes):
    script_a_session(home, *changes)
    done = alice.kperfctl("read", "1", check=False)
    assert done.returncode == 1 and "reply" in done.stderr
