"""Gives each way that a command can end its message and its exit status."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from offline_eval.cli import interrupts
from offline_eval.util.environment import NO_HOME
from offline_eval.util.errors import InputError, RunError

_BAD_PATH = {
    *(errno.ENAMETOOLONG, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST),
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ELOOP),
}


@contextmanager
def handled() -> Iterator[None]:
    failure = None
    with interrupts.handled():
        if sys.stdout is sys.__stdout__:
            sys.stdout = _guarded(sys.__stdout__, _Results)
        if sys.stderr is sys.__stderr__:
            sys.stderr = _guarded(sys.__stderr__, _Output)
        try:
            try:
                yield
            finally:
                sys.stdout.flush()
        except Exception as error:
            failure = _explained(error)
            if failure is None:
                raise
    if failure:
        from offline_eval.util.terminal import say

        say(f"Error: {failure}")
        sys.exit(2 if isinstance(failure, InputError) else 1)


def _explained(error: Exception) -> InputError | RunError | None:
    """Turn an error into a message. A fault of the program gives None, and keeps its traceback."""
    if isinstance(error, InputError | RunError):
        return error
    if isinstance(error, OSError) and error.errno:
        path = str(error.filename or "")
        path = f"{path[:150]}...{path[-50:]}" if len(path) > 300 else path
        text = f"cannot use {path}: {error.strerror}" if path else str(error.strerror)
        return InputError(text) if error.errno in _BAD_PATH else RunError(text)
    # pathlib has no class for these two.
    if isinstance(error, RuntimeError) and "home directory" in str(error):
        return InputError(f"a path starts with ~, but its user is unknown or {NO_HOME}")
    if isinstance(error, RuntimeError) and str(error).startswith("Symlink loop"):
        return InputError(str(error))
    return None


class _Output(io.FileIO):
    """Drops what is written after a write has failed, so that no sweep is lost to its log."""

    _failed = False

    def write(self, data: Any) -> int:
        if not self._failed:
            try:
                return super().write(data)
            except OSError as error:
                self._failed = True
                self._on_failure(error)
        return len(data)

    def _on_failure(self, error: OSError) -> None:
        pass


class _Results(_Output):
    def _on_failure(self, error: OSError) -> None:
        """After `| head`, the command runs to its end, so that a failed gate still exits 1."""
        if not isinstance(error, BrokenPipeError):
            raise RunError(f"cannot write to standard output: {error.strerror}") from None


def _guarded(stream: io.TextIOWrapper | None, kind: type[_Output]) -> TextIO:
    if stream is None:  # the command was started with it closed
        return io.TextIOWrapper(io.BufferedWriter(kind(os.devnull, "w")), "utf-8", "replace")
    stream.flush()
    buffered = io.BufferedWriter(kind(stream.fileno(), "w", closefd=False))
    by_line = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(buffered, stream.encoding, stream.errors, line_buffering=by_line)
