"""Facts about the machine that defaults depend on."""

import os


def usable_cores() -> int:
    """The cores that this process may run on, which a cluster's scheduler often limits."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
