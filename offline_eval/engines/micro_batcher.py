"""Batching for a model that answers a whole batch in one go."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from offline_eval.util.errors import CallError, RunError, describe

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class MicroBatcher(Generic[Item, Answer]):
    """Merges concurrent calls: the caller that holds the lock runs all the waiting items."""

    def __init__(
        self, work: Callable[[list[Item]], Sequence[Answer | CallError]], max_batch: int
    ) -> None:
        self._work = work
        self._max_batch = self._limit = max_batch
        self._known_good: list[Item] = []  # tells a bad item from a dead model
        self._waiting: list[tuple[Item, list[Answer | CallError]]] = []
        self._busy = asyncio.Lock()

    async def all(self, items: Sequence[Item]) -> list[Answer]:
        slots: list[list[Answer | CallError]] = [[] for _ in items]
        self._waiting += zip(items, slots, strict=True)
        async with self._busy:
            while not all(slots):
                await self._next_batch()
        answers = []
        for (outcome,) in slots:
            if isinstance(outcome, CallError):
                raise outcome
            answers.append(outcome)
        return answers

    async def _next_batch(self) -> None:
        """Run one batch. If it fails it is halved, until it fits or the bad item runs alone."""
        jobs = self._waiting[: self._limit]
        outcomes = await self._attempt([item for item, _ in jobs])
        if not isinstance(outcomes, str):
            if not isinstance(outcomes[0], CallError):
                self._known_good = [jobs[0][0]]
        elif len(jobs) > 1:
            self._limit = len(jobs) // 2
            return
        elif not self._known_good or isinstance(await self._attempt(self._known_good), str):
            raise RunError(f"the engine has failed: {outcomes}")
        else:
            self._limit, outcomes = self._max_batch, [CallError(outcomes)]
        del self._waiting[: len(jobs)]
        for (_, slot), outcome in zip(jobs, outcomes, strict=True):
            slot.append(outcome)

    async def _attempt(self, items: list[Item]) -> list[Answer | CallError] | str:
        """Gives a failure as text, so that no traceback keeps its tensors alive."""
        try:
            return list(await asyncio.to_thread(self._work, items))
        except Exception as error:
            return describe(error)
