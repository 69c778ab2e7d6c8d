"""A socket that outlives the daemon, and is passed to it as systemd would."""

import socket
from pathlib import Path

from .processes import Process, cleanups
from .stage import program
from .users import User


class ActivationSocket:
    def __init__(self, home: Path, backlog: int = 128):
        self.path = home / "kperfd.sock"
        self._listener = cleanups.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(self.path))
        self.path.chmod(0o666)
        self._listener.listen(backlog)

    def start_daemon(self, policy: str, environment_of: User) -> Process:
        (self.path.parent / "policy").write_text(policy)
        activate = 'exec 3<&0 </dev/null; LISTEN_FDS=1 LISTEN_PID=$$ exec "$0" --config policy'
        command = ["sh", "-c", activate, program("kperfd")]
        return Process(command, stdin=self._listener, cwd=self.path.parent, env=environment_of.environment)
