"""Writes files that only their owner can read, and that a crash never leaves half-written."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from offline_eval.util.errors import describe

_FULL = 2**20  # free bytes
_LONGEST_NAME = 200  # bytes, so that any name that fits has a temporary one that fits


@contextmanager
def private_file(path: Path, *, locked: bool = True) -> Iterator[BinaryIO]:
    """Write a file atomically. Unless `locked`, the temporary file is unique to this process."""
    name = os.fsdecode(os.fsencode(path.name)[:_LONGEST_NAME])
    draft = path.with_name(f".{name}{'' if locked else f'.{os.getpid()}'}.part")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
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


def is_full(folder: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _FULL
    return False


def cause_in(folder: Path, error: Exception) -> str:
    """Describe a failure to write there. SQLite can call a full disk an I/O error."""
    return f"the disk is full ({describe(error)})" if is_full(folder) else describe(error)
