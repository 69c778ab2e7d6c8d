"""Counting sessions over a raw connection, and a target whose every write is known."""

from typing import Any

from .processes import Workload, wait_until
from .stage import program
from .users import User
from .varlink import Varlink


class Puppet(Workload):
    """tests/workloads/puppet.c. `event` counts its writes exactly."""

    def __init__(self, user: User, *wrapper: Any):
        super().__init__(user.command(*wrapper, program("puppet")), cwd=user.home)
        self.event = f"mem:{self.address}/8:w"

    def do(self, verb: str, argument: Any = 0) -> int:
        self.send_line(f"{verb} {argument}")
        return int(self.read_line())


class Session:
    """Opens and, unless told otherwise, starts a session."""

    def __init__(self, client: Varlink, **request: Any):
        self.client = client
        self.id = client.call("Open", **{"start": True, **request})["session"]["id"]

    def call(self, method: str, **parameters: Any) -> dict[str, Any]:
        return self.client.call(method, session=self.id, **parameters)

    @property
    def info(self) -> dict[str, Any]:
        return self.call("Describe")["session"]

    @property
    def warnings(self) -> set[str]:
        return {warning["code"] for warning in self.info.get("warnings", [])}

    def wait_for(self, state: str) -> None:
        wait_until(lambda: self.info["state"] == state, f"the session to be {state}")

    def counts(self, **parameters: Any) -> list[dict[str, Any]]:
        reply = self.call("ReadCounts", **parameters)
        counts = reply["counts"]
        while reply.get("next"):
            reply = self.call("ReadCounts", page=reply["next"])
            counts += reply["counts"]
        return counts

    def exact(self) -> int:
        """The total of its one event, which must be exact."""
        (count,) = self.counts(per="system")
        assert count["status"] == "exact", (count, self.info)
        return count["value"]

    def by(self, per: str, key: str) -> dict[Any, int]:
        """The rows of its one event, which must all be exact."""
        counts = self.counts(per=per)
        assert {count["status"] for count in counts} == {"exact"}, counts
        return {count[key]: count["value"] for count in counts}
