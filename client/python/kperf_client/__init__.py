"""Count and profile through kperfd, with no privileges.

    with kperf_client.count("task-clock", "page-faults") as counts:
        work()
    print(counts["page-faults"].value)

A failure raises Error, with its cause and remedy. A result that is narrowed, estimated or
incomplete issues a MeasurementWarning, and keeps it in `warnings`.
"""

from ._client import (
    DaemonUnavailable,
    Error,
    InvalidEvent,
    MeasurementWarning,
    PermissionDenied,
    QuotaExceeded,
)
from ._counting import Count, Counts, Status, ThreadCounters, count
from ._profiles import Frame, Profile, Sample, load, profile

__all__ = [
    "Count",
    "Counts",
    "DaemonUnavailable",
    "Error",
    "Frame",
    "InvalidEvent",
    "MeasurementWarning",
    "PermissionDenied",
    "Profile",
    "QuotaExceeded",
    "Sample",
    "Status",
    "ThreadCounters",
    "count",
    "load",
    "profile",
]
