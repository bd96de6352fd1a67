"""Checks output paths, so that a report never overwrites a user's file by surprise."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from offline_eval.store import folder
from offline_eval.store.files import private_file
from offline_eval.util.errors import InputError

_RUN_FILES = {folder.DIVERSITY, folder.LABELS, folder.LOCK, *folder.SWEEP_OUTPUTS}
_RUN_FILES |= {folder.TRANSFER, *(folder.JOURNAL + side for side in ("", "-wal", "-shm"))}
STDOUT = Path("-")
_HEAD = 400  # bytes from a page's start that hold its generator tag


def kind_of(*, compared: bool = False, redacted: bool = False) -> str:
    """The kind of page, as its generator tag and its default file name give it."""
    return ("comparison" if compared else "report") + ("-redacted" if redacted else "")


def is_report(path: Path, kind: str = kind_of()) -> bool:
    tag = f'<meta name="generator" content="offline-eval {kind}">'.encode()
    try:
        with path.open("rb") as file:
            return tag in file.read(_HEAD)
    except OSError:
        return False


def check_free(
    path: Path, runs: Sequence[Path], *, kind: str | None = None, force: bool = False
) -> None:
    """Reject an unsafe path. A page replaces only its own kind, so a redacted one stays so."""
    if path == STDOUT:
        if kind:
            raise InputError("a page cannot go to standard output; name a file with --out")
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    kept = _RUN_FILES if kind == kind_of() else {*_RUN_FILES, folder.REPORT}
    if path.name in kept and any(path.parent.samefile(run) for run in runs):
        raise InputError(f"{path} is one of the run's own files; choose another name")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a plain file; choose another name")
    if path.exists() and not force and not (kind and is_report(path, kind)):
        what = f"is not an earlier {kind}" if kind else "exists"
        raise InputError(f"{path} {what}; move it, choose another name, or pass --force")


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    if path == STDOUT:
        yield sys.stdout.buffer
        return
    try:
        with private_file(path) as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
