"""What a worker for each user costs, and how well it keeps one user's trouble from another."""

import contextlib
import itertools
import os
import signal
import statistics
import threading
import time
from collections.abc import Iterator

from harness import User, program
from measure import Bench, Figures, Row, column, require, show, status_bytes, tool

FIRST_UID = 54300
PACED_MS = 500
SETTLE_SECONDS = 2


def probe(bench: Bench, user: User, *arguments: object) -> Figures:
    return bench.run(*user.command(tool("probe"), *arguments))


def first_call(bench: Bench) -> Iterator[Row]:
    users = (User(bench.home, uid) for uid in itertools.count(FIRST_UID))
    for counting, work in enumerate(["call", "counting session"]):
        bench.restart()
        # The kernel turns its scheduler hooks off a second after the last event closes.
        time.sleep(SETTLE_SECONDS)
        (rounds,) = bench.in_turn(lambda: probe(bench, next(users), "first", counting))
        first, later = (column(rounds, key) for key in ("first_ns", "later_ns"))
        extra = statistics.median(first[1:]) - statistics.median(later[1:])
        yield Row(
            f"A user's first {work}, beside a later one",
            *(show(side[1:], "ns") for side in (first, later)),
            f"{show([extra], 'ns')} more",
            "10 ms more at most",
            extra <= 10e6,
            show(first[:1], "ns"),
        )


def idle_worker(bench: Bench) -> Iterator[Row]:
    user = User(bench.home, FIRST_UID)
    for words in ("stat", "record -g"):
        command = [program("kperfctl"), *words.split(), "--", tool("paths"), 1024, 1024, 100_000]
        bench.run(*user.command(*command))
        time.sleep(SETTLE_SECONDS)
        for name in ("worker", "opener"):
            (pid,) = bench.daemon.pids_of(user, f"kperfd-{name}")
            pss, rss = (status_bytes(pid, "smaps_rollup", key) for key in ("Pss", "Rss"))
            work = f"An idle {name} after `{words}`: PSS, beside RSS"
            row = Row(work, show([pss], "bytes"), show([rss], "bytes"))
            if name == "worker":
                row.target, row.met = "5 MiB", pss <= 5 * 2**20
            yield row


@contextlib.contextmanager
def frozen(bench: Bench, user: User) -> Iterator[None]:
    with user.connect() as client:
        client.call("ListSessions")
        (pid,) = bench.daemon.pids_of(user, "kperfd-worker")
        os.kill(pid, signal.SIGSTOP)
        client.send("ListSessions")
        with user.connect():
            yield
        require(pid in bench.daemon.pids(), "the frozen worker was replaced too soon")
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def killed(bench: Bench, user: User) -> Iterator[None]:
    done = threading.Event()
    victims = set()

    def kill_each() -> None:
        while not done.wait(0.02):
            with contextlib.suppress(ConnectionError, ProcessLookupError), user.connect() as client:
                client.call("ListSessions")
                for pid in bench.daemon.pids_of(user, "kperfd-worker"):
                    os.kill(pid, signal.SIGKILL)
                    victims.add(pid)

    killer = threading.Thread(target=kill_each)
    killer.start()
    try:
        yield
    finally:
        done.set()
        killer.join()
    require(len(victims) >= 5, f"only {len(victims)} workers were killed")


@contextlib.contextmanager
def flooded(user: User, mode: str) -> Iterator[None]:
    flooder = user.workload(tool("probe"), mode, 1000)
    yield
    require(flooder.poll() is None, f"{mode} ended early")
    flooder.destroy()


def isolation(bench: Bench) -> Iterator[Row]:
    caller, other = User(bench.home, FIRST_UID), User(bench.home, FIRST_UID + 1)
    troubles = {
        "frozen": lambda: frozen(bench, other),
        "killed over and over": lambda: killed(bench, other),
        "flooded with calls": lambda: flooded(other, "flood-calls"),
        "flooded with connections": lambda: flooded(other, "flood-connections"),
        "flooded with connections that call": lambda: flooded(other, "flood-deserted-calls"),
    }

    def usual() -> Figures:
        return probe(bench, caller, "paced", PACED_MS)

    for state, trouble in troubles.items():

        def troubled() -> Figures:
            with trouble():
                figures = usual()
            time.sleep(0.5)  # The daemon may have a backlog.
            return figures

        sides = bench.in_turn(troubled, usual)
        for key, work in (("read_ns", "A read"), ("session_ns", "A whole session")):
            during, before = (column(side[1:], key) for side in sides)
            ratio = statistics.median(during) / statistics.median(before)
            yield Row(
                f"{work} while another user's worker is {state}, beside its usual time",
                *(show(during, "ns"), show(before, "ns")),
                *(f"{ratio:.3g}×", "2× at most", ratio <= 2),
            )
