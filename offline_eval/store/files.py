"""Writes files that only their owner can read, and that a crash never leaves half-written."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def private_file(path: Path, *, locked: bool = True) -> Iterator[BinaryIO]:
    """Write a file atomically. Unless `locked`, the temporary file is unique to this process."""
    draft = path.with_name(f".{path.name}{'' if locked else f'.{os.getpid()}'}.part")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            yield file
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
    draft.replace(path)


def write_private(path: Path, chunks: Iterable[bytes]) -> None:
    with private_file(path) as file:
        file.writelines(chunks)
