"""Ends a command with status 130 soon after Ctrl-C or SIGTERM, whatever it is doing.

The signal raises KeyboardInterrupt, so that the command can clean up. A download, or a library's
native code, may not react for minutes, so a thread ends the process if that takes too long. That is
safe, because every command also survives `kill -9`.
"""

import atexit
import logging
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_GRACE_SECONDS = 2.5
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_DONE = b"\0"  # no signal has this number
_SHOW_CURSOR = "\x1b[?25h"  # a progress bar hides it

hint = ""  # what the running command says about resuming


@contextmanager
def handled() -> Iterator[None]:
    """After a signal the process ends here, even if a library has made another error of it."""
    # Python writes each signal's number to this pipe at once, even if the main thread is busy.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(reader, done), daemon=True)
    watcher.start()
    with ExitStack() as stack:
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
        stack.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
        sys.unraisablehook = _unless_interrupted
        # Ctrl-C's handler is set too, because a shell starts a background job with it ignored.
        handlers = (signal.default_int_handler, lambda *_: signal.raise_signal(signal.SIGINT))
        for number, handler in zip(_SIGNALS, handlers, strict=True):
            stack.callback(signal.signal, number, signal.signal(number, handler))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, lambda *_: None)  # the watcher still hears of it
            done.set()
            os.write(writer, _DONE)
            watcher.join()
            for number in _SIGNALS:  # the work is done, so its status stands while Python ends
                atexit.register(signal.signal, number, signal.SIG_IGN)


def _watch(reader: int, done: threading.Event) -> None:
    while (byte := os.read(reader, 1))[0] not in _SIGNALS:
        if byte == _DONE:
            return
    logging.disable()  # libraries report each task that is cut short
    done.wait(_GRACE_SECONDS)
    with suppress(OSError):  # it goes past sys.stderr, whose lock the main thread may hold
        line = f"Interrupted. {hint}".strip()  # on a new line, as a progress bar leaves one open
        if select.select([], [2], [], 0)[1]:
            os.write(2, f"{_SHOW_CURSOR if os.isatty(2) else ''}\n{line}\n".encode())
    os._exit(130)


def _unless_interrupted(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python prints an exception that is raised in a finaliser, and goes on."""
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)


# A signal to a forked child, such as one of a user's judge, is not a signal to the command.
os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
