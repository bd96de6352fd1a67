"""Continuous batching: gathers concurrent requests for a decoder that runs on one thread."""

import asyncio
import itertools
import threading
from bisect import insort
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.engines import heartbeat
from offline_eval.util.errors import CallError, RunError, as_call_error, describe

Row = TypeVar("Row")

_COHORT = 4  # to prevent starvation, requests are reordered only within this many batches
_MIN_FREE = 8  # to prefill several requests at once, they wait until 1/8 of the batch is free
Reply = Future[Completion]
_MOST_BYTES = 2**30  # in rows that wait to join; one photograph's pixels can take a fifth of it


class Decoder(Protocol[Row]):
    def prepare(self, request: ChatRequest) -> Row:
        """Do the work that concerns this request alone. It is called on other threads."""

    def width(self, row: Row) -> int:
        """The length in tokens to which it would pad the other rows of a batch."""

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


class _Limit:
    """The most rows in a batch. A failure lowers it until as many rows have ended as were lost.

    If the next failure comes as soon again, the wait doubles, so that few batches are lost.
    """

    def __init__(self, most: int) -> None:
        self.rows = self._most = most
        self._wait = 0  # rows that must end before it is lifted
        self._ended = 0  # since the last failure

    def halve(self, lost: int) -> None:
        if self.rows < self._most:
            self._wait = max(lost, self._wait - self._ended)
        else:
            came_soon = self._ended < 2 * self._wait
            self._wait = max(lost, 2 * self._wait if came_soon else 0)
        self.rows, self._ended = lost // 2, 0

    def count_ended(self, rows: int) -> None:
        self._ended += rows
        if self._ended >= self._wait:
            self.rows = self._most


class Batcher(Generic[Row]):
    def __init__(
        self,
        decoder: Decoder[Row],
        max_batch: int,
        threads: int = 1,
        size: Callable[[Row], int] = lambda _: 0,
    ) -> None:
        """`threads` prepare requests. `size` gives the bytes that a row holds until it joins."""
        self._decoder = decoder
        self._max_batch, self._limit = max_batch, _Limit(max_batch)
        self._prefetcher = Prefetcher(decoder.prepare, size, threads)
        self._futures: dict[Row, Reply] = {}
        self._arrivals = itertools.count()
        self._ranks: dict[Row, tuple[int, int]] = {}
        self._waiting: list[Row] = []
        self._running: list[Row] = []
        self._stopped: Future[str] = Future()  # holds the reason
        self._thread = threading.Thread(target=self._serve, name="batcher", daemon=True)
        self._thread.start()

    async def generate(self, request: ChatRequest) -> Completion:
        future: Reply = Future()
        self._prefetcher.put(request, future)
        if self._stopped.done():
            raise RunError(self._stopped.result())
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        self._prefetcher.close()
        self._thread.join()

    def _serve(self) -> None:
        reason = "the engine was closed"
        try:
            while self._receive():
                self._advance()
                heartbeat.beat()
        except Exception as error:
            reason = f"the engine has failed: {describe(error)}"
        # `generate` refuses new requests from here on, so only the earlier ones need failing.
        self._stopped.set_result(reason)
        self._prefetcher.close()
        for future in [*self._futures.values(), *self._prefetcher.abandon()]:
            _resolve(future, RunError(reason))

    def _receive(self) -> bool:
        """Take in the requests that are ready. A running batch never waits for one.

        An idle engine waits for those in preparation too, so that it starts with a full batch.
        """
        while True:
            enough = _COHORT * self._max_batch - len(self._waiting)
            ready = self._prefetcher.take(0 if self._running else enough, block=not self._futures)
            if ready is None:
                return False
            for future, row in ready:
                if isinstance(row, CallError):
                    _resolve(future, row)
                else:
                    self._futures[row] = future
                    self._queue(row)
            if self._futures:
                return True

    def _queue(self, row: Row) -> None:
        """To save padding, sort each cohort by width, alternately ascending and descending."""
        cohort = next(self._arrivals) // (_COHORT * self._max_batch)
        self._ranks[row] = (cohort, self._decoder.width(row) * (-1 if cohort % 2 else 1))
        insort(self._waiting, row, key=self._ranks.__getitem__)

    def _advance(self) -> None:
        candidates = self._waiting[: max(0, self._limit.rows - len(self._running))]
        room = self._decoder.room_for(candidates) if candidates else 0
        # A prefill is a pass over all the weights, which several prompts can share.
        worth_a_prefill = room >= min((len(self._running) + room) // _MIN_FREE, len(self._waiting))
        joining = candidates[:room] if worth_a_prefill else []
        del self._waiting[: len(joining)]
        self._running += joining
        self._prefetcher.release(joining)
        try:
            ended = self._decoder.step(joining)
        except Exception as error:
            failure = as_call_error(error)
        else:
            for row, outcome in ended:
                self._running.remove(row)
                self._finish(row, outcome)
            self._limit.count_ended(len(ended))
            return
        self._recover(failure)  # outside the handler, whose traceback holds the tensors

    def _recover(self, failure: CallError) -> None:
        """Halve the batch until it fits, or until the request at fault runs alone."""
        rows, self._running = self._running, []
        self._decoder.reset()
        if len(rows) > 1:
            self._limit.halve(len(rows))
            self._ranks |= dict.fromkeys(rows, (-1, 0))
            self._waiting[:0] = rows
            return
        self._decoder.check()  # a dead engine must stop the sweep, not fill it with errors
        self._limit = _Limit(self._max_batch)  # the fault was this request's, and not the size's
        self._finish(rows[0], failure)

    def _finish(self, row: Row, outcome: Completion | CallError) -> None:
        del self._ranks[row]
        _resolve(self._futures.pop(row), outcome)


def _resolve(future: Reply, outcome: Completion | Exception) -> None:
    with suppress(InvalidStateError):  # the caller has cancelled
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


class Prefetcher(Generic[Row]):
    """Prepares requests on threads of their own, so that decoding never stops for an image.

    Each request comes with its future, which is returned with its row or its error.
    """

    def __init__(
        self, prepare: Callable[[ChatRequest], Row], size: Callable[[Row], int], threads: int
    ) -> None:
        self._prepare, self._size = prepare, size
        self._changed = threading.Condition()
        self._requests = deque[tuple[ChatRequest, Reply]]()
        self._preparing: set[Reply] = set()
        self._ready: list[tuple[Reply, Row | CallError]] = []
        self._sizes: dict[Row, int] = {}
        self._bytes, self._closed = 0, False
        for _ in range(threads):
            threading.Thread(target=self._work, name="prefetch", daemon=True).start()

    def put(self, request: ChatRequest, future: Reply) -> None:
        with self._changed:
            self._requests.append((request, future))
            self._changed.notify_all()

    def take(self, wanted: int, *, block: bool) -> list[tuple[Reply, Row | CallError]] | None:
        """All that is ready, once there are `wanted` or no more is on its way. None if closed.

        With `block` it waits for one at least.
        """

        def done() -> bool:
            coming = self._preparing or self._can_start()
            enough = len(self._ready) >= wanted or not coming
            return self._closed or (enough and bool(self._ready or not block))

        with self._changed:
            self._changed.wait_for(done)
            if self._closed:
                return None
            ready, self._ready = self._ready, []
            return ready

    def release(self, rows: Iterable[Row]) -> None:
        """Stop counting these rows' inputs against the memory limit."""
        with self._changed:
            if freed := sum(self._sizes.pop(row, 0) for row in rows):
                self._bytes -= freed
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def abandon(self) -> list[Reply]:
        """After `close`: the futures that `take` has not given."""
        with self._changed:
            queued = [future for _, future in self._requests]
            return [*queued, *self._preparing, *(future for future, _ in self._ready)]

    def _can_start(self) -> bool:
        return bool(self._requests) and self._bytes < _MOST_BYTES

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._can_start())
                if self._closed:
                    return
                request, future = self._requests.popleft()
                self._preparing.add(future)
            row: Row | CallError
            try:
                row = self._prepare(request)
            except Exception as error:
                row = as_call_error(error)
            heartbeat.beat()
            with self._changed:
                self._preparing.remove(future)
                self._ready.append((future, row))
                if not isinstance(row, CallError):
                    self._sizes[row] = self._size(row)
                    self._bytes += self._sizes[row]
                self._changed.notify_all()
