"""This machine's RAM, within any limit that a container puts on it."""

from contextlib import suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
# For each version of cgroups: the limit, the statistics, and the count of what cannot be reclaimed.
_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def total_ram() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _containers())])


def free_ram() -> int:
    left = (max(0, limit - used) for limit, used in _containers())
    return min([psutil.virtual_memory().available, *left])


def _containers() -> list[tuple[int, int]]:
    containers = []
    for limit, statistics, used in _FILES:
        with suppress(OSError, ValueError):  # there is no such limit
            most = int((CGROUP / limit).read_text())
            counts = dict(line.split() for line in (CGROUP / statistics).read_text().splitlines())
            containers.append((most, int(counts.get(used, 0))))
    return containers
