"""Tells a model that is slow to load from one that hangs, by what its processes do.

A library gives no sign of life while it loads, and may hold the interpreter's lock, so the
processes are watched from outside.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import psutil

from offline_eval.util.errors import RunError

T = TypeVar("T")

POLLS = 4  # checks for progress within the stall limit
_BYTES_A_SECOND = 2**16  # more than an idle Ray worker reads or allocates
_BUSY = 0.2  # of a core
_BUSY_LIMITS = 5  # stall limits for a load that only computes: compiling polls like a spin lock
_LONGEST, _LONGEST_IN_LIMITS = 3600, 12  # a load ends after the longer of these, whatever it does


class Activity(NamedTuple):
    memory: int = 0
    read: int = 0
    cpu_seconds: float = 0


def activity_of(pid: int) -> Activity:
    """Sum what a process and its descendants have done."""
    activities = [Activity()]
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                counters = process.io_counters() if hasattr(process, "io_counters") else None
                read = getattr(counters, "read_chars", 0) + getattr(counters, "read_bytes", 0)
                cpu_seconds = sum(process.cpu_times()[:4])
                activities.append(Activity(process.memory_info().rss, read, cpu_seconds))
    return Activity(*map(sum, zip(*activities, strict=True)))


def longest_load(stall_seconds: float) -> float:
    return max(_LONGEST, _LONGEST_IN_LIMITS * stall_seconds)


async def unless_hung(
    name: str, load: Awaitable[T], poll: Callable[[], Awaitable[Activity]], stall_seconds: float
) -> T:
    """Await a load. It counts polls and not seconds, so a suspended driver reports no hang."""
    task, interval = asyncio.ensure_future(load), stall_seconds / POLLS
    longest = longest_load(stall_seconds)
    before, polls = Activity(), 0
    stuck = idle = 0  # polls in a row with nothing read or allocated; and nothing computed either
    try:
        while not (await asyncio.wait([task], timeout=interval))[0]:
            now = await poll()
            if task.done():
                break
            moved = max(abs(now.memory - before.memory), abs(now.read - before.read))
            busy = abs(now.cpu_seconds - before.cpu_seconds) > _BUSY * interval
            stuck = 0 if moved > _BYTES_A_SECOND * interval else stuck + 1
            idle = idle + 1 if stuck and not busy else 0
            before, polls = now, polls + 1
            if idle >= POLLS or stuck >= _BUSY_LIMITS * POLLS:
                why = f"it made no progress for {stuck * interval:g} s"
            elif polls * interval >= longest:
                why = f"it was not ready after {longest:g} s"
            else:
                continue
            raise RunError(f"{name} hangs while loading: {why} (see --stall-seconds)")
        return task.result()
    finally:
        task.cancel()
