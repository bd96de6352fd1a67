"""Ways of running coroutines that asyncio lacks."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from operator import length_hint
from typing import Any, TypeVar

from offline_eval.util.errors import first_of

T = TypeVar("T")


async def all_or_none(coroutines: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Run them together. The first to fail cancels the rest, and its own error is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
    except ExceptionGroup as errors:
        raise first_of(errors) from None


async def each(items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Start them in order, with at most `at_once` running."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)

    await all_or_none(worker() for _ in range(min(at_once, length_hint(items, at_once))))


def run_to_end(coroutine: Coroutine[Any, Any, None]) -> None:
    """`asyncio.run`, also from a thread that has a running loop already, as a notebook's has."""
    run: Callable[[Coroutine[Any, Any, None]], None] = asyncio.run
    with suppress(RuntimeError):  # no loop is running
        asyncio.get_running_loop()
        run = _run_in_thread
    run(coroutine)


def _run_in_thread(coroutine: Coroutine[Any, Any, None]) -> None:
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as pool:
        task = loop.create_task(coroutine)
        try:
            pool.submit(loop.run_until_complete, task).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise
