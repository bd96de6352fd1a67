"""Batching for a model that answers a whole batch in one go."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from offline_eval.errors import CallError, RunError, describe

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Gatherer(Generic[Item, Answer]):
    """Whoever gets the model next works for everyone who is waiting."""

    def __init__(
        self, work: Callable[[list[Item]], Sequence[Answer | CallError]], max_batch: int
    ) -> None:
        self._work, self._max_batch = work, max_batch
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
        """A batch that fails is halved. Items are small and alike, so one that fails alone
        means that the model has."""
        jobs = self._waiting[: self._max_batch]
        try:
            outcomes = await asyncio.to_thread(self._work, [item for item, _ in jobs])
        except Exception as error:
            if len(jobs) == 1:
                raise RunError(f"the engine has failed: {describe(error)}") from None
            self._max_batch = len(jobs) // 2
            return
        del self._waiting[: len(jobs)]
        for (_, slot), outcome in zip(jobs, outcomes, strict=True):
            slot.append(outcome)
