"""Continuous batching: gathers concurrent requests for a decoder that runs on one thread."""

import asyncio
import queue
import threading
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from offline_eval.engines import pulse
from offline_eval.errors import CallError, RunError, describe
from offline_eval.types import ChatRequest, Completion

Row = TypeVar("Row")


class Decoder(Protocol[Row]):
    def prepare(self, request: ChatRequest) -> Row:
        """Do the work that concerns this request alone."""

    def room_for(self, waiting: Sequence[Row]) -> int:
        """How many of these, from the first, can join now. At least one, if none is running."""

    def step(self, joining: Sequence[Row]) -> list[tuple[Row, Completion | CallError]]:
        """Give the joining rows their first token or, with none, every running row its next.

        Rows that end are returned and leave the batch.
        """

    def reset(self) -> None:
        """Forget every running row. One that joins again starts over."""

    def check(self) -> None:
        """Raise if the model can no longer answer anything."""


class Batcher(Generic[Row]):
    def __init__(self, decoder: Decoder[Row], max_batch: int) -> None:
        self._decoder = decoder
        self._max_batch = self._limit = max_batch
        self._inbox: queue.SimpleQueue[tuple[ChatRequest, Future[Completion]] | None]
        self._inbox = queue.SimpleQueue()
        self._futures: dict[Row, Future[Completion]] = {}
        self._waiting: list[Row] = []
        self._running: list[Row] = []
        self._stopped: Future[str] = Future()  # holds the reason
        self._thread = threading.Thread(target=self._serve, name="batcher", daemon=True)
        self._thread.start()

    async def generate(self, request: ChatRequest) -> Completion:
        future: Future[Completion] = Future()
        self._inbox.put((request, future))
        if self._stopped.done():
            raise RunError(self._stopped.result())
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    def _serve(self) -> None:
        reason = "the engine was closed"
        try:
            while self._receive():
                self._advance()
                pulse.beat()
        except Exception as error:
            reason = f"the engine has failed: {describe(error)}"
        # From here `generate` refuses by itself, so whatever came earlier is in these two places.
        self._stopped.set_result(reason)
        pending = list(self._futures.values())
        while not self._inbox.empty():
            if item := self._inbox.get():
                pending.append(item[1])
        for future in pending:
            _settle(future, RunError(reason))

    def _receive(self) -> bool:
        """Take in every request that has arrived, sleeping only when there is nothing to do."""
        while not (self._futures and self._inbox.empty()):
            if (item := self._inbox.get()) is None:
                return False
            request, future = item
            pulse.beat()
            try:
                row = self._decoder.prepare(request)
            except Exception as error:
                _settle(future, _as_call_error(error))
            else:
                self._futures[row] = future
                self._waiting.append(row)
        return True

    def _advance(self) -> None:
        candidates = self._waiting[: max(0, self._limit - len(self._running))]
        joining = candidates[: self._decoder.room_for(candidates)]
        del self._waiting[: len(joining)]
        self._running += joining
        try:
            ended = self._decoder.step(joining)
        except Exception as error:
            failure = _as_call_error(error)
        else:
            for row, outcome in ended:
                self._running.remove(row)
                _settle(self._futures.pop(row), outcome)
            return
        self._recover(failure)  # outside the handler, whose traceback holds the tensors

    def _recover(self, failure: CallError) -> None:
        """Halve the batch until it fits, or until the request at fault runs alone."""
        rows, self._running = self._running, []
        self._decoder.reset()
        if len(rows) > 1:
            self._limit = len(rows) // 2
            self._waiting[:0] = rows
            return
        self._decoder.check()  # a dead engine must stop the sweep, not fill it with errors
        self._limit = self._max_batch
        _settle(self._futures.pop(rows[0]), failure)


def _as_call_error(error: Exception) -> CallError:
    """A copy, with no traceback to keep tensors alive."""
    return type(error)(str(error)) if isinstance(error, CallError) else CallError(describe(error))


def _settle(future: Future[Completion], outcome: Completion | Exception) -> None:
    with suppress(InvalidStateError):  # the caller has cancelled
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
