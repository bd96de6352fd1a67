"""Locks a folder for one process at a time, and opens a run's folder under that lock."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from offline_eval.core.results import Result
from offline_eval.store.files import (
    cause_in,
    is_locked,
    make_private_folder,
    remove_abandoned_drafts,
    write_private,
)
from offline_eval.store.images import ImageStore
from offline_eval.store.journal import Journal
from offline_eval.util.errors import InputError, RunError

JOURNAL = "journal.sqlite"
RESULTS = "results.jsonl"
SUMMARY = "summary.json"
PROVENANCE = "provenance.json"
GENERATED = "generated-cases.jsonl"
DIVERSITY = "diversity.json"
LABELS = "human-labels.json"
TRANSFER = "transfer.json"
REPORT = "report.html"
LOCK = ".lock"
SWEEP_OUTPUTS = {RESULTS, SUMMARY, PROVENANCE, GENERATED, "memory.json"}
_WRITTEN = "written"  # the journal's list of the files that its run has written
_RELEASED_LOCKS = {"fix": ".fixing", "harden": ".hardening"}  # stored folders hold these names


@dataclass(frozen=True)
class RunFolder:
    path: Path
    journal: Journal
    images: ImageStore

    def check_free(self, *names: str, within: Path | None = None) -> None:
        """Refuse any of these files that exists, unless this run wrote it."""
        others = set(names) - self._written()
        _refuse_any(within or self.path, others, "which this run has no record of writing")

    def claim(self, *names: str, within: Path | None = None) -> None:
        """Check these files, and record that this run is about to write them."""
        self.check_free(*names, within=within)
        written = self._written()
        if not written.issuperset(names):
            self.journal.write_meta(_WRITTEN, sorted({*written, *names}))
            self.journal.sync()  # or a power cut could keep a file and lose the record of it

    def _written(self) -> set[str]:
        return set(map(str, self.journal.read_meta(_WRITTEN) or ()))

    def write_json(self, name: str, value: Any) -> None:
        self.claim(name)
        text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
        write_private(self.path / name, [text.encode()])

    def unpublish(self) -> None:
        """Make the run read as unfinished. The journal still holds every result."""
        for name in sorted({SUMMARY, RESULTS} & self._written(), reverse=True):
            (self.path / name).unlink(missing_ok=True)

    def publish(self, summary: BaseModel, results: Iterable[Result]) -> None:
        self.claim(RESULTS, SUMMARY)
        # ASCII, because some readers end a line at U+2028 or U+0085 inside an answer.
        lines = (json.dumps(result.model_dump()) + "\n" for result in results)
        write_private(self.path / RESULTS, (line.encode() for line in lines))
        self.write_json(SUMMARY, summary.model_dump(mode="json"))


def lock_of(command: str) -> str:
    """The name of the file that a command locks in a folder that is not a run's."""
    return _RELEASED_LOCKS.get(command, f".offline-eval-{command}.lock")


@contextmanager
def locked(folder: Path, lock: str = LOCK, *, is_users: bool = False) -> Iterator[None]:
    """Create a folder if need be, and keep every other command out of it.

    It is an OS lock, so it is released if the process dies. An empty folder is closed to other
    users, unless it is the working directory or `is_users`. A failed write becomes a RunError.
    """
    busy = InputError(f"another command is running in {folder}; wait for it to end")
    file_lock = FileLock(folder / lock, timeout=0, mode=0o600)
    try:
        make_private_folder(folder)
        if _is_in_use(folder):
            raise busy
        if not (is_users or any(folder.iterdir()) or folder.samefile(os.curdir)):
            with suppress(PermissionError):  # it is another user's; the files are still private
                folder.chmod(0o700)
        file_lock.acquire()
    except Timeout:
        raise busy from None
    except OSError as error:
        raise InputError(f"cannot use {folder}: {error.strerror}") from None
    try:
        remove_abandoned_drafts(folder)
        yield
    except (OSError, sqlite3.Error) as error:
        raise RunError(f"the work in {folder} failed: {cause_in(folder, error)}") from error
    finally:
        file_lock.release()


def _is_in_use(folder: Path) -> bool:
    patterns = (LOCK, *_RELEASED_LOCKS.values(), lock_of("*"))
    return any(is_locked(path) for pattern in patterns for path in folder.glob(pattern))


@contextmanager
def open_run(path: Path) -> Iterator[RunFolder]:
    """Lock a run's folder and open its journal. The folder may hold the user's other files."""
    _check_has_journal(path)
    with locked(path), closing(Journal(path / JOURNAL)) as journal:
        run = RunFolder(path, journal, ImageStore(path))
        _check_outputs(run)
        yield run


def _check_has_journal(path: Path) -> None:
    """With no journal, a file that has the name of one of a run's is the user's own."""
    if not os.path.lexists(path / JOURNAL):
        users_lock = {LOCK} if _size_of(path / LOCK) else set()  # ours is empty
        _refuse_any(path, SWEEP_OUTPUTS | users_lock, f"but no {JOURNAL}")
    elif not _size_of(path / JOURNAL):
        _refuse_any(path, SWEEP_OUTPUTS, f"but its {JOURNAL} is empty")


def _size_of(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _check_outputs(run: RunFolder) -> None:
    """Refuse a user's own files, and the results of work that the journal has lost."""
    path, journal = run.path, run.journal
    written_before_work = {PROVENANCE, GENERATED} if journal.read_meta("provenance") else set()
    written_after_work = SWEEP_OUTPUTS - written_before_work
    if journal.read_meta(_WRITTEN) is None:  # it is new, or is from a release that kept no list
        has_results = any((path / name).exists() for name in (RESULTS, SUMMARY))
        is_finished = journal.has_work() and has_results
        journal.write_meta(_WRITTEN, sorted(SWEEP_OUTPUTS if is_finished else written_before_work))
    if not journal.has_work():
        _refuse_any(path, written_after_work, f"but its {JOURNAL} holds no work")
    run.check_free(*written_after_work)


def _refuse_any(folder: Path, names: Collection[str], why: str) -> None:
    present = sorted(name for name in names if os.path.lexists(folder / name))
    if present:
        them = "them" if len(present) > 1 else "it"
        raise InputError(
            f"{folder} holds {', '.join(present)}, {why}. To overwrite nothing, this command stops;"
            f" move {them} away, or choose another --out"
        )
