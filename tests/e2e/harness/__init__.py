"""What the end-to-end tests share. docs/development.md shows how to use it."""

from .daemon import Daemon
from .processes import TIMEOUT, Process, Workload, wait_until
from .stage import BUILD, ROOT, SANITIZED, SHARED, program, require_root
from .users import User
from .varlink import Varlink, VarlinkError

__all__ = [
    "BUILD",
    "ROOT",
    "SANITIZED",
    "SHARED",
    "TIMEOUT",
    "Daemon",
    "Process",
    "User",
    "Varlink",
    "VarlinkError",
    "Workload",
    "program",
    "require_root",
    "wait_until",
]
