"""Ends some processes when the one that started them ends, even if that is killed.

Ray's workers, an engine's child that holds a GPU, or a strategy server could all stay on. This
module runs as a process of its own, until its pipe from that one closes.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_POLL_SECONDS = 2
_WAIT_SECONDS = 2  # for killed processes to go; one that waits for a disk may take longer


@contextmanager
def reaping(roots: Iterable[int] = (), folder: Path | None = None) -> Iterator[dict[str, str]]:
    """Watch these processes and all that they start, and remove the folder after them.

    It gives environment variables. A process that is started with them is watched too, as are the
    children that inherit them.
    """
    mark = f"OFFLINE_EVAL_REAP_{os.urandom(8).hex()}"
    # -P keeps this folder, with its modules' plain names, off the import path.
    command = [sys.executable, "-P", __file__, str(folder or ""), mark, *map(str, roots)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield {mark: "1", "SPT_NOENV": "1"}  # or setproctitle would overwrite the mark


def _reap(folder: str, mark: str, roots: Iterable[int]) -> None:
    parents, watched = [], set()
    for pid in roots:
        with suppress(psutil.Error):
            parents.append(psutil.Process(pid))
    while True:
        watched.update(parents)
        for parent in parents:
            # A Process remembers when it started, so it never stands for a later one with its id.
            with suppress(psutil.Error):
                watched.update(parent.children(recursive=True))
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            break
    _kill(watched)
    deadline = time.monotonic() + _WAIT_SECONDS
    while left := _marked(mark):  # it looks again, in case one of them was starting another
        _kill(left)
        if time.monotonic() > deadline:
            break
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


def _marked(mark: str) -> list[psutil.Process]:
    """The live processes with this mark, whoever their parent is by now."""
    marked, since = [], psutil.Process().create_time()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.create_time() >= since and mark in process.environ():
                marked.append(process)
    return marked


def _kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler sends it to every process of a job
    _reap(sys.argv[1], sys.argv[2], map(int, sys.argv[3:]))
