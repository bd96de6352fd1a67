"""Ends a command whose user's function keeps Python's global lock, as a backtracking `re` does.

No thread of the command can then run, so this module also runs as a process of its own. The command
tells it, several times a second, which functions are running.
"""

import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_BEAT_SECONDS = 0.5
_AFTER_A_SIGNAL = 4  # seconds, by which a command that is not frozen has ended
_SHORTEST_LIMIT = 10  # seconds, as a library's import can keep the lock for a few
_RESUMES = "Finished calls are saved, and the same command resumes."

is_allowed = False  # a program that imports us is never killed


class _Reporter:
    def __init__(self) -> None:
        self.running = Counter[tuple[str, float]]()  # by name and limit
        self.lock = threading.Lock()
        command = [sys.executable, "-I", "-S", __file__, str(os.getpid())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        self._process = subprocess.Popen(command, bufsize=0, **pipes)  # type: ignore[call-overload]
        os.set_blocking(self._process.stdin.fileno(), False)
        threading.Thread(target=self._beat, daemon=True).start()

    def report(self) -> None:
        with self.lock, suppress(OSError):
            self._process.stdin.write(f"{json.dumps(list(+self.running))}\n".encode())

    def _beat(self) -> None:
        while self._process.poll() is None:
            time.sleep(_BEAT_SECONDS)
            self.report()


_reporters: list[_Reporter] = []  # the one, from the first call of a function


@contextmanager
def watching(name: str, seconds: float) -> Iterator[None]:
    if not is_allowed:
        yield
        return
    if not _reporters:
        _reporters.append(_Reporter())
    (reporter,) = _reporters
    with reporter.lock:
        reporter.running[name, seconds] += 1
    if reporter.running[name, seconds] == 1:
        reporter.report()
    try:
        yield
    finally:
        with reporter.lock:
            reporter.running[name, seconds] -= 1


def _watch(command: int) -> None:
    """Silence is counted in beats, so the time for which a job is suspended does not count."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    running: list[tuple[str, float]] = []
    silence = 0.0
    while os.getppid() == command:
        if select.select([0], [], [], _BEAT_SECONDS)[0]:
            if not (lines := os.read(0, 2**20).splitlines()):
                return
            with suppress(ValueError):  # a full pipe cuts a line short
                running = json.loads(lines[-1])
            silence = 0
            continue
        silence += _BEAT_SECONDS
        limits = [max(seconds, _SHORTEST_LIMIT) for _, seconds in running]
        if running and silence >= (_AFTER_A_SIGNAL if signals else max(limits)):
            names = " or ".join(name for name, _ in running)
            print(
                f"\nError: {names} has frozen the command for {silence:g} s, in native code such as"
                f" a backtracking `re` pattern. Mend it, or raise --function-seconds. {_RESUMES}",
                file=sys.stderr,
                flush=True,
            )
            os.kill(command, signal.SIGKILL)
            return


if __name__ == "__main__":
    _watch(int(sys.argv[1]))
