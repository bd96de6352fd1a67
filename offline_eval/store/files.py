"""Writes files and folders that only their owner can read. A crash leaves no file half-written.

A file is written as a draft beside it, and then renamed. The writer locks the draft, so one that
is not locked was left by a killed process, and can be removed.
"""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from offline_eval.util.errors import describe

_DRAFT = ".offline-eval.part"  # no file of a user's own ends so
_FULL = 2**20  # free bytes
_LONGEST_NAME = 200  # bytes, so that any name that fits has a draft whose name fits


@contextmanager
def private_file(path: Path, *, mode: int = 0o600) -> Iterator[BinaryIO]:
    """Open a file to write. It appears, or replaces the old one, only once it is whole."""
    name = os.fsdecode(os.fsencode(path.name)[:_LONGEST_NAME])
    draft = path.with_name(f".{name}{_DRAFT}")
    if is_locked(draft):
        raise OSError(errno.EBUSY, "another command is writing it", str(path))
    draft.unlink(missing_ok=True)
    with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
        try:
            with suppress(OSError):  # some network disks have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(file.fileno())
            draft.replace(path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise


def write_private(path: Path, chunks: Iterable[bytes]) -> None:
    with private_file(path) as file:
        file.writelines(chunks)


def make_private_folder(folder: Path) -> None:
    """Create a folder and any missing parents. One that exists keeps its mode."""
    missing_parents = [parent for parent in folder.parents if not parent.exists()]
    for path in (*reversed(missing_parents), folder):
        path.mkdir(mode=0o700, exist_ok=True)


def remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(f".*{_DRAFT}"):
        if not is_locked(draft):
            draft.unlink(missing_ok=True)


def is_locked(path: Path) -> bool:
    """Whether a living process has locked this file."""
    with suppress(OSError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def is_full(folder: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _FULL
    return False


def cause_in(folder: Path, error: Exception) -> str:
    """Describe a failure to write in a folder. SQLite can call a full disk an I/O error."""
    no_space = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    if no_space or is_full(folder):
        return f"the disk is full ({describe(error)})"
    return describe(error)
