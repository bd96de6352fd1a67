"""Prepares requests on threads of their own, so that decoding never stops for an image."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from offline_eval.core.messages import ChatRequest
from offline_eval.engines import heartbeat
from offline_eval.util.errors import CallError, as_call_error

Row = TypeVar("Row")
Handle = TypeVar("Handle")

_MOST_BYTES = 2**30  # in rows that wait to join; one photograph's pixels can take a fifth of it


class Prefetcher(Generic[Row, Handle]):
    """Each request comes with a handle, which is returned with its row or its error."""

    def __init__(
        self, prepare: Callable[[ChatRequest], Row], size: Callable[[Row], int], threads: int
    ) -> None:
        self._prepare, self._size = prepare, size
        self._changed = threading.Condition()
        self._requests = deque[tuple[ChatRequest, Handle]]()
        self._preparing: set[Handle] = set()
        self._ready: list[tuple[Handle, Row | CallError]] = []
        self._held: dict[Row, int] = {}
        self._bytes, self._closed = 0, False
        for _ in range(threads):
            threading.Thread(target=self._work, name="prefetch", daemon=True).start()

    def put(self, request: ChatRequest, handle: Handle) -> None:
        with self._changed:
            self._requests.append((request, handle))
            self._changed.notify_all()

    def take(self, wanted: int, *, block: bool) -> list[tuple[Handle, Row | CallError]] | None:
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
            if freed := sum(self._held.pop(row, 0) for row in rows):
                self._bytes -= freed
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def abandon(self) -> list[Handle]:
        """After `close`: the handles that `take` has not given."""
        with self._changed:
            queued = [handle for _, handle in self._requests]
            return [*queued, *self._preparing, *(handle for handle, _ in self._ready)]

    def _can_start(self) -> bool:
        return bool(self._requests) and self._bytes < _MOST_BYTES

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._can_start())
                if self._closed:
                    return
                request, handle = self._requests.popleft()
                self._preparing.add(handle)
            row: Row | CallError
            try:
                row = self._prepare(request)
            except Exception as error:
                row = as_call_error(error)
            heartbeat.beat()
            with self._changed:
                self._preparing.remove(handle)
                self._ready.append((handle, row))
                if not isinstance(row, CallError):
                    self._held[row] = self._size(row)
                    self._bytes += self._held[row]
                self._changed.notify_all()
