"""Reading traces through kperfctl."""

import json
import re
import subprocess

MS = 1_000_000
PROBES = "[default]\nallow = own, probes\n"


class Trace(dict):
    """A JSON report, with its rows by name in `calls`."""

    def __init__(self, text):
        super().__init__(json.loads(text))
        self.calls = {row["name"]: row for row in self["calls"]}
        self.counts = {row["name"]: row["count"] for row in self["calls"] if row["count"]}
        self.warnings = {warning["code"] for warning in self["warnings"]}


def trace(user, *arguments):
    path = user.home / f"trace-{user.uid}.json"
    user.kperfctl("trace", "-o", path, *arguments)
    return Trace(path.read_text())


def read_trace(user, session, *arguments):
    return Trace(user.kperfctl("read", session, "--format", "json", *arguments).stdout)


def defined_probes(worker_pid):
    """The definitions in uprobe_events that a worker has asked for."""
    script = "mount -t tracefs tracefs /sys/kernel/tracing 2>/dev/null; cat /sys/kernel/tracing/uprobe_events"
    text = subprocess.check_output(["unshare", "--mount", "sh", "-c", script], text=True)
    return re.findall(rf"^p:kperfd/p{worker_pid:08x}\w+", text, re.M)
