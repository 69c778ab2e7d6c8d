"""What sysfs says that this host can do. No test asks the daemon, whose answer may be the bug."""

from pathlib import Path

_PMUS = list(Path("/sys/bus/event_source/devices").iterdir())
_CORE_PMUS = [pmu for pmu in _PMUS if pmu.name == "cpu" or (pmu / "cpus").exists()]


def _has_branch_stacks(pmu: Path) -> bool:
    depth = pmu / "caps/branches"
    # AMD's BRS has a depth too, but serves only an event of its own.
    brs = (pmu / "events/branch-brs").exists()
    return depth.exists() and int(depth.read_text()) > 0 and not brs


HAS_PMU = bool(_CORE_PMUS)
HAS_BRANCH_STACKS = any(map(_has_branch_stacks, _CORE_PMUS))
HAS_SPE = any(pmu.name.startswith("arm_spe") for pmu in _PMUS)
