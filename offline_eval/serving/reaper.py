"""Ends some processes when the one that started them ends, even if that is killed.

Ray's core dies with the driver, but its agents can stay on, and so could an engine's child that
holds a GPU. This module runs as a process of its own, until its pipe from that one closes.
"""

import select
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_POLL_SECONDS = 2


def children_given(folder: Path) -> list[int]:
    """The child processes whose command line names this folder."""
    roots = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(str(folder) in argument for argument in child.cmdline()):
                roots.append(child.pid)
    return roots


@contextmanager
def reaping(roots: Iterable[int], folder: Path | None = None) -> Iterator[None]:
    """Watch these processes and everything that they start. The folder is removed after them."""
    # -P keeps this folder, with its modules' plain names, off the import path.
    command = [sys.executable, "-P", __file__, str(folder or ""), *map(str, roots)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def _reap(folder: str, roots: Iterable[int]) -> None:
    """Kill them once the pipe closes. psutil checks start times, so a reused id is safe."""
    watched = set()
    for pid in roots:
        with suppress(psutil.Error):
            watched.add(psutil.Process(pid))
    parents = list(watched)
    while True:
        for parent in parents:
            with suppress(psutil.Error):
                watched.update(parent.children(recursive=True))
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            break
    for process in watched:
        with suppress(psutil.Error):
            process.kill()
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _reap(sys.argv[1], map(int, sys.argv[2:]))
