"""Runs users' code away from the sweep's event loop, so that it can be left behind if it hangs.

Every thread is a daemon: in a pool, one that hangs would keep the process from ending.
"""

import asyncio
import ctypes
import inspect
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

from offline_eval.util.user_code.faults import Stack

_LOOK_SECONDS = 0.05
_MOST_LOOKS = 12  # at a blocked loop, before it is given up
_LOOP_THREAD = "users' async functions"
_current = ContextVar["Running"]("call of a user's function")


class Outcome(NamedTuple):
    """A future cannot carry every exception: some would cancel whoever waits, or end the loop."""

    value: Any = None
    error: BaseException | None = None


class Running:
    """One call. It begins on a thread of its own, and what is async goes on to the shared loop."""

    def __init__(self, name: str, function: Callable[[], Any]) -> None:
        self.name = name
        self.outcome = Future[Outcome]()
        self.outcome.set_running_or_notify_cancel()
        self.context = copy_context()
        self.context.run(_current.set, self)
        self.shared: SharedLoop | None = None
        self._awaitable: Awaitable[Any] | None = None
        self._task: asyncio.Task[Any] | None = None
        self._is_cancelled = self._is_stopped = False
        self._thread = threading.Thread(target=self._begin, args=[function], daemon=True)
        self._thread.start()

    @property
    def is_live(self) -> bool:
        return not (self._is_stopped or self.outcome.done())

    def cancel(self) -> None:
        """This reaches only what is async, at its next `await`."""
        self._is_cancelled = True
        if task := self._task:
            task.get_loop().call_soon_threadsafe(task.cancel)

    def stop(self) -> None:
        """As far as Python can. Native code, and code that swallows every exception, goes on."""
        if not self.is_live:
            return
        self._is_stopped = True
        self.cancel()
        if self.shared:
            self.shared.free()
        else:
            interrupt(self._thread)

    def stack(self) -> Stack:
        if self.shared is None:
            return stack_of(self._thread)
        if self.shared.holder() is self:
            return stack_of(self.shared.thread)
        stack = []
        awaited: Any = self._awaitable
        while frame := getattr(awaited, "cr_frame", None):
            stack.append((frame, frame.f_lineno))
            awaited = awaited.cr_await
        return stack

    def _begin(self, function: Callable[[], Any]) -> None:
        try:
            outcome = Outcome(self.context.run(function))
        except BaseException as error:
            outcome = Outcome(error=error)
        if inspect.isawaitable(outcome.value):
            self._awaitable = outcome.value
            SharedLoop.submit(self)
        else:
            self.outcome.set_result(outcome)

    async def go_on(self) -> None:
        assert self._awaitable is not None
        self._task = asyncio.current_task()
        try:
            if self._is_cancelled:
                getattr(self._awaitable, "close", lambda: None)()
                raise asyncio.CancelledError
            outcome = Outcome(await self._awaitable)
        except BaseException as error:
            outcome = Outcome(error=error)
        self._task = None  # or its entry among the loop's owners would never go
        self.outcome.set_result(outcome)


class SharedLoop:
    """All async functions run on one loop, so that they can share a lock or a connection.

    Only a loop that stays blocked is replaced.
    """

    _lock: ClassVar = threading.RLock()
    _in_use: ClassVar["SharedLoop | None"] = None

    def __init__(self) -> None:
        self.is_being_freed = False
        self._queued: dict[Running, None] = {}
        self._owners = WeakKeyDictionary[asyncio.Task[Any], Running | None]()
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._new_task)
        self.thread = threading.Thread(target=self._run, name=_LOOP_THREAD, daemon=True)
        self.thread.start()

    @classmethod
    def submit(cls, call: Running) -> None:
        with cls._lock:
            if cls._in_use is None or not cls._in_use.thread.is_alive():  # as after a fork
                cls._in_use = cls()
            call.shared = shared = cls._in_use
            shared._queued[call] = None
            shared._loop.call_soon_threadsafe(shared._start, call)

    def holder(self) -> Running | None:
        """The call whose code the loop is running at this moment."""
        task = asyncio.current_task(self._loop)
        return self._owners.get(task) if task else None

    def free(self) -> None:
        """Take the loop from any call that is over and still holds it."""
        if not self.is_being_freed:
            self.is_being_freed = True
            threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        has_run = threading.Event()
        self._loop.call_soon_threadsafe(has_run.set)
        stuck, looks = None, 0
        while not has_run.wait(_LOOK_SECONDS):
            if (holder := self.holder()) and holder.is_live:
                break
            task = asyncio.current_task(self._loop)
            stuck, looks = task, looks + 1 if task is stuck else 1
            if task and looks == 2:  # only once, or the exception could land in the next call
                interrupt(self.thread)
            if looks == _MOST_LOOKS:
                self._retire()
                break
        self.is_being_freed = False

    def _retire(self) -> None:
        """The calls that have yet to start move to a new loop."""
        with self._lock:
            if self is self._in_use:
                SharedLoop._in_use = None
            queued, self._queued = self._queued, {}
            for call in queued:
                self.submit(call)

    def _run(self) -> None:
        while True:
            with suppress(BaseException):  # a task's SystemExit also comes out here
                self._loop.run_forever()

    def _start(self, call: Running) -> None:
        async def unless_moved() -> None:
            with self._lock:
                if call not in self._queued:
                    return
                del self._queued[call]
            await call.go_on()

        context = call.context.copy()
        context.run(self._loop.create_task, unless_moved())

    def _new_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        """The tasks that a function starts count as its own."""
        task = asyncio.Task(coroutine, loop=loop, **options)
        self._owners[task] = _current.get(None)
        return task


def is_on_shared_loop() -> bool:
    return threading.current_thread().name == _LOOP_THREAD


def interrupt(thread: threading.Thread) -> None:
    """Raise SystemExit in it, as soon as it runs Python code."""
    if thread.ident and thread.is_alive():
        raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
        raise_in(ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit))


def stack_of(thread: threading.Thread) -> Stack:
    frame = sys._current_frames().get(thread.ident or 0)
    return list(traceback.walk_stack(frame))[::-1] if frame else []
