"""Reading samples through kperfctl, for the tests of sampling."""

import json
from collections import Counter

GETPPID = "syscalls:sys_enter_getppid"
TRACEPOINTS = "[default]\nallow = own, tracepoints\n"


def start(user, *arguments):
    return user.kperfctl("start", *arguments).stdout.strip()


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read(user, session, *arguments):
    return lines(user.kperfctl("read", session, "--format", "jsonl", *arguments).stdout)


def record(user, *arguments, format="jsonl"):
    """The report of `kperfctl record`: a list for jsonl, and else the text."""
    path = user.home / f"report-{user.uid}"
    user.kperfctl("record", "--format", format, "-o", path, *arguments)
    return lines(path.read_text()) if format == "jsonl" else path.read_text()


def describe(user, session):
    with user.connect() as connection:
        return connection.call("Describe", session=session)["session"]


def summary(user, session):
    return describe(user, session)["summary"]


def warnings(user, session):
    return {warning["code"] for warning in describe(user, session)["warnings"]}


def accounted(totals):
    return totals["samples"] + totals["lost"] + totals["dropped"]


def shares(names):
    """The percentage that each distinct name has."""
    counts = Counter(names)
    return Counter({name: 100 * count / counts.total() for name, count in counts.items()})
