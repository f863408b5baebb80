"""The cores and memory that this process may use, which in a container are less than the machine has."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, in cgroup v2 and v1. Each may set a limit."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, group = _CGROUPS / (controllers and controller), Path(name.lstrip("/"))
                yield from (root / each for each in (group, *group.parents))


def _words(group: Path, *names: str) -> list[str]:
    return [word for name in names for word in (group / name).read_text().split()]


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if it has a quota of CPU time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, _words(group, *names))
                if quota > 0:
                    cores = min(cores, max(1, math.floor(quota / period)))
    return cores


def available_memory() -> int:
    """The bytes that can still be allocated. Cached files count as free, since the kernel gives them up."""
    free = psutil.virtual_memory().available
    for group in _groups("memory"):
        for names, cached in (
            (("memory.max", "memory.current"), ("inactive_file", "active_file")),
            (("memory.limit_in_bytes", "memory.usage_in_bytes"), ("total_inactive_file", "total_active_file")),
        ):
            with contextlib.suppress(OSError, ValueError):
                limit, used, *words = _words(group, *names, "memory.stat")
                counts = dict(zip(words[::2], words[1::2]))
                free = min(free, int(limit) - int(used) + sum(int(counts.get(key, 0)) for key in cached))
    return max(free, 0)
