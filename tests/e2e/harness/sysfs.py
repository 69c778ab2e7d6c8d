"""Another machine's /sys and /proc/cpuinfo, in a mount namespace."""

import os
from pathlib import Path
from typing import Any

from .stage import public_directory

# Each of these that a tree has takes the place of the real one.
_MOUNTS = [
    "sys/bus/event_source/devices",
    "sys/bus/pci/devices",
    "sys/class",
    "sys/devices/system/cpu",
    "sys/devices/system/node",
    "proc/cpuinfo",
]


class Tree:
    """`files` maps paths to their text, or to a Path for a symbolic link."""

    def __init__(self, home: Path, files: dict[str, Any]):
        self.root = public_directory()
        self.root = self.root.rename(home / self.root.name)
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                os.symlink(content, path)
            else:
                path.write_text(f"{content}\n")

    def setup(self, *only: str) -> str:
        """Shell code that mounts it, or those parts of it."""
        present = [path for path in only or _MOUNTS if (self.root / path).exists()]
        return "; ".join(f"mount --bind {self.root / path} /{path}" for path in present)

    def command(self, *command: Any) -> list[Any]:
        """For root to run."""
        return ["unshare", "--mount", "sh", "-ec", f'{self.setup()}; exec "$@"', "sh", *command]


def pmu(name: str, **files: Any) -> dict[str, Any]:
    """A value that is a dict makes a folder."""
    folder = f"sys/bus/event_source/devices/{name}"
    tree = {}
    for file, content in files.items():
        inside = content.items() if isinstance(content, dict) else [("", content)]
        tree |= {f"{folder}/{file}/{leaf}".rstrip("/"): text for leaf, text in inside}
    return tree


def cpus(count: int, threads: int = 1, midr: int | None = None) -> dict[str, Any]:
    folder = "sys/devices/system/cpu"
    tree: dict[str, Any] = {f"{folder}/online": f"0-{count - 1}"}
    for cpu in range(count):
        first = cpu - cpu % threads
        siblings = f"{first}-{first + threads - 1}" if threads > 1 else first
        tree[f"{folder}/cpu{cpu}/topology/thread_siblings_list"] = siblings
        tree[f"{folder}/cpu{cpu}/topology/physical_package_id"] = 0
        if midr:
            tree[f"{folder}/cpu{cpu}/regs/identification/midr_el1"] = f"{midr:#018x}"
    return tree
