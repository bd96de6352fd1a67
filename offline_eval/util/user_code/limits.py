"""Holds each call of a user's function, and each import of a user's module, to its time limit."""

import asyncio
import logging
import signal
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from offline_eval.util.errors import InputError
from offline_eval.util.user_code.faults import Crashed, TimedOut, cause_of, place_in
from offline_eval.util.user_code.running import Outcome, Running, interrupt
from offline_eval.util.user_code.watchdog import watching

DEFAULT_SECONDS = 600.0  # a first call may load a model
NOTICE_SECONDS = 30
_MOST_IN_A_ROW = 5
_PAUSE_IN_STARTS = 50  # a thread is slow to start when others are spinning
_SHORTEST_PAUSE = 1  # seconds
_TICKS = 20  # in a limit, and at least one a second
T = TypeVar("T")
_seconds = ContextVar[float]("the limit of an import")


class Clock:
    """The time that counts against one call."""

    def __init__(self) -> None:
        self.spent = 0.0
        self._is_paused = False
        self._read_at = time.monotonic()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While the function waits for us. It then has its whole limit again."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            self.restart()

    def restart(self) -> None:
        self.spent, self._read_at = 0, time.monotonic()

    def tick(self, *, counts: bool) -> None:
        last, self._read_at = self._read_at, time.monotonic()
        if counts and not self._is_paused:
            self.spent += self._read_at - last


class _History:
    """Of one function's calls, which are numbered as they start."""

    def __init__(self) -> None:
        self._clocks: dict[int, Clock] = {}  # of those in flight
        self._door = asyncio.Lock()  # calls start one at a time
        self._has_room = asyncio.Event()
        self._start_took = 0.0
        self._started = 0
        self._last_ended = 0
        self._timed_out: list[int] = []  # those that started after that one
        self._said: set[str] = set()

    @property
    def always_hangs(self) -> bool:
        return len(self._timed_out) >= _MOST_IN_A_ROW

    async def room(self) -> None:
        """Hundreds of spinning threads would starve the sweep, so it adds to them slowly."""
        async with self._door:
            await asyncio.sleep(0)  # the clocks of earlier calls get their turn
            pause, self._start_took = self._start_took * _PAUSE_IN_STARTS, 0
            if self._clocks and pause > _SHORTEST_PAUSE:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_room.wait(), pause)

    def start(self, number: int, name: str, function: Callable[[], Any], clock: Clock) -> Running:
        began = time.monotonic()
        running = Running(name, function)
        self._start_took = time.monotonic() - began
        self._has_room.clear()
        self._clocks[number] = clock
        clock.restart()
        return running

    def forget(self, number: int) -> None:
        del self._clocks[number]
        self._has_room.set()

    def admit(self) -> int | None:
        """One that always hangs is tried ever more rarely, in case it has recovered."""
        self._started += 1
        is_trial = (self._started - self._last_ended).bit_count() == 1
        return self._started if is_trial or not self.always_hangs else None

    def note_end(self, number: int) -> None:
        """Later calls may have been queueing behind this one, on a lock of the user's."""
        self._last_ended = max(self._last_ended, number)
        self._timed_out = [later for later in self._timed_out if later > number]
        for later, clock in self._clocks.items():
            if later > number:
                clock.restart()

    def note_time_out(self, number: int, error: TimedOut) -> None:
        self.warn_once("timed out", error)
        if number > self._last_ended:
            self._timed_out.append(number)

    def warn_once(self, kind: str, message: object) -> None:
        if kind not in self._said:
            self._said.add(kind)
            logging.getLogger(__name__).warning("Warning: %s", message)


# By the caller's loop, so that each sweep starts afresh.
_histories = WeakKeyDictionary[asyncio.AbstractEventLoop, defaultdict[str, _History]]()


async def call(
    name: str, function: Callable[[], Any], seconds: float, clock: Clock | None = None
) -> Any:
    """Give what the function returns, awaited if it is async. Raises Crashed or TimedOut."""
    clock = clock or Clock()
    with watching(name, seconds):
        history = _history_of(name)
        await history.room()
        number = _admitted(name, seconds, history)
        running = history.start(number, name, function, clock)
        try:
            outcome = await _in_time(running, clock, seconds, history)
        except TimedOut as error:
            running.stop()
            history.note_time_out(number, error)
            raise
        except asyncio.CancelledError:
            _abandon(running, seconds - clock.spent)
            raise
        finally:
            history.forget(number)
        history.note_end(number)
        if outcome.error is not None:
            raise Crashed(name, outcome.error)
        return outcome.value


@contextmanager
def elsewhere(name: str, seconds: float) -> Iterator[None]:
    """Names and skips, as `call` does, a call that another process runs. It must raise TimedOut."""
    history = _history_of(name)
    number = _admitted(name, seconds, history)
    slow = f"{name} has run for {NOTICE_SECONDS} s; its limit is {seconds:g} s"
    notice = asyncio.get_running_loop().call_later(NOTICE_SECONDS, history.warn_once, "slow", slow)
    try:
        yield
    except TimedOut as error:
        history.note_time_out(number, error)
        raise
    finally:
        notice.cancel()
    history.note_end(number)


def _history_of(name: str) -> _History:
    return _histories.setdefault(asyncio.get_running_loop(), defaultdict(_History))[name]


def _admitted(name: str, seconds: float, history: _History) -> int:
    if (number := history.admit()) is None:
        why = f"{_MOST_IN_A_ROW} calls in a row took more than {seconds:g} s"
        history.warn_once("skipped", f"most calls of {name} are now skipped, because {why}")
        raise TimedOut(f"{name} was not called, because {why}")
    return number


async def _in_time(running: Running, clock: Clock, seconds: float, history: _History) -> Outcome:
    outcome = asyncio.wrap_future(running.outcome)
    name = running.name
    holder: Running | None = None
    try:
        while True:
            await asyncio.wait([outcome], timeout=min(1, seconds / _TICKS))
            if running.outcome.done():
                return running.outcome.result()
            shared, earlier = running.shared, holder
            holder = shared.holder() if shared else None
            blocker = holder if holder is earlier and holder is not running else None
            is_held_up = (blocker and blocker.is_live) or (shared and shared.is_being_freed)
            clock.tick(counts=history.always_hangs or not is_held_up)
            if clock.spent >= seconds:
                where = place_in(running.stack())
                if blocker:
                    where = f", while {blocker.name} blocked the event loop"
                raise TimedOut(f"{name} took more than {seconds:g} s{where}")
            if clock.spent >= NOTICE_SECONDS:
                waited = f"{NOTICE_SECONDS} s{place_in(running.stack())}"
                history.warn_once(
                    "slow", f"{name} has run for {waited}; its limit is {seconds:g} s"
                )
    finally:
        outcome.cancel()


def _abandon(running: Running, seconds_left: float) -> None:
    """Nobody waits for it now. It keeps its time, because a stop could leave its work half done."""
    running.cancel()
    timer = threading.Timer(min(seconds_left, threading.TIMEOUT_MAX), running.stop)
    timer.daemon = True
    timer.start()
    running.outcome.add_done_callback(lambda _: timer.cancel())


@contextmanager
def importing_within(seconds: float) -> Iterator[None]:
    """A limit that is set already stays, as a flag does against a sweep file."""
    token = _seconds.set(_seconds.get(seconds))
    try:
        yield
    finally:
        _seconds.reset(token)


def imported(name: str, load: Callable[[], T]) -> T:
    """Import under the time limit. Raises InputError, unless the user presses Ctrl-C.

    It stays on the caller's thread, because a module may do what only the main thread can.
    """
    seconds, is_late = _seconds.get(DEFAULT_SECONDS), threading.Event()
    try:
        with _watched(name, seconds, is_late):
            return load()
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if not is_late.is_set():
            raise InputError(f"{name} cannot be imported ({cause_of(error)})") from None
        place = place_in(traceback.walk_tb(error.__traceback__))
        raise InputError(
            f"importing {name} took more than {seconds:g} s{place}; raise --function-seconds"
        ) from None


@contextmanager
def _watched(name: str, seconds: float, is_late: threading.Event) -> Iterator[None]:
    thread, is_done = threading.current_thread(), threading.Event()
    is_main = thread is threading.main_thread()

    def leave(*_: object) -> None:
        if is_late.is_set() and not is_done.is_set():
            raise SystemExit

    def watch() -> None:
        if seconds > NOTICE_SECONDS and not is_done.wait(NOTICE_SECONDS):
            logging.getLogger(__name__).warning("Note: still importing %s", name)
        left = seconds - NOTICE_SECONDS if seconds > NOTICE_SECONDS else seconds
        while not is_done.wait(min(left, threading.TIMEOUT_MAX)):
            is_late.set()
            left = 1  # the module may swallow it
            if is_main:  # a signal also ends a sleep, or a wait for a socket
                signal.pthread_kill(thread.ident or 0, signal.SIGURG)
            else:
                interrupt(thread)

    with ExitStack() as stack:
        if is_main:  # this signal is seldom used, and harmless if it comes late
            earlier = signal.signal(signal.SIGURG, leave)
            stack.callback(signal.signal, signal.SIGURG, earlier or signal.SIG_DFL)
        stack.callback(is_done.set)
        threading.Thread(target=watch, daemon=True).start()
        yield
