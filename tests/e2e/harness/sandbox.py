"""A pid namespace that outlives the clients in it."""

from pathlib import Path
from typing import Any

from .processes import Process, wait_until
from .users import User
from .varlink import Varlink


class Sandbox:
    """Its pid 1 is a process of `user`, and its clients act as that user."""

    def __init__(self, user: User):
        self.user = user
        init = user.command("sleep", "600")
        outer = Process(["unshare", "--pid", "--fork", "--kill-child", *init])
        children = Path(f"/proc/{outer.pid}/task/{outer.pid}/children")
        self.pid = int(wait_until(children.read_text))
        wait_until(lambda: Path(f"/proc/{self.pid}/comm").read_text() == "sleep\n")

    def spawn(self, *command: Any, **options: Any) -> Process:
        enter = ["nsenter", "--pid", "--target", self.pid]
        return Process([*enter, *self.user.command(*command)], **options)

    def connect(self) -> Varlink:
        return Varlink(self.user.environment["KPERF_SOCKET"], self.spawn)
