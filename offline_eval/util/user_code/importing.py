"""Imports a user's module, under the time limit.

It stays on the caller's thread, because a module may do what only the main thread can.
"""

import logging
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from offline_eval.util.errors import InputError
from offline_eval.util.user_code.faults import cause_of, place_in
from offline_eval.util.user_code.limits import DEFAULT_SECONDS, NOTICE_SECONDS
from offline_eval.util.user_code.running import interrupt

T = TypeVar("T")
_seconds = ContextVar[float]("the limit of an import")


@contextmanager
def importing_within(seconds: float) -> Iterator[None]:
    """A limit that is set already stays, as a flag does against a sweep file."""
    token = _seconds.set(_seconds.get(seconds))
    try:
        yield
    finally:
        _seconds.reset(token)


def imported(name: str, load: Callable[[], T]) -> T:
    """Raises InputError, unless the user presses Ctrl-C."""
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
