"""Opens a run's folder for one process at a time."""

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
from offline_eval.store.files import cause_in, write_private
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
        if not set(names) <= (written := self._written()):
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


@contextmanager
def open_run(path: Path) -> Iterator[RunFolder]:
    """Open and lock a run's folder. It is an OS lock, so it is released if the process dies."""
    lock = FileLock(path / LOCK, timeout=0, mode=0o600)
    try:
        _prepare(path)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another sweep is running in {path}; wait for it, or choose another --out"
        ) from None
    except OSError as error:
        raise InputError(f"cannot use {path} as the run's folder: {error.strerror}") from None
    try:
        with closing(Journal(path / JOURNAL)) as journal:
            try:
                _check_outputs(run := RunFolder(path, journal, ImageStore(path)))
                yield run
            except (OSError, sqlite3.Error) as error:
                raise RunError(f"the run in {path} failed: {cause_in(path, error)}") from error
    finally:
        lock.release()


def discard(path: Path) -> None:
    """Remove a journal that has served its purpose, and its folder if nothing else is there."""
    for name in (JOURNAL, LOCK):
        (path / name).unlink(missing_ok=True)
    with suppress(OSError):
        path.rmdir()


def _prepare(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    present = {child.name for child in path.iterdir()}
    if not present:
        path.chmod(0o700)
    elif JOURNAL not in present:
        _refuse_any(path, SWEEP_OUTPUTS, f"but no {JOURNAL}")
    elif not (path / JOURNAL).stat().st_size:
        _refuse_any(path, SWEEP_OUTPUTS, f"but its {JOURNAL} is empty")


def _check_outputs(run: RunFolder) -> None:
    """Refuse a user's own files, and the results of work that the journal has lost."""
    path, journal = run.path, run.journal
    early = {PROVENANCE, GENERATED} if journal.read_meta("provenance") else set()
    if journal.read_meta(_WRITTEN) is None:  # it is new, or is from a release that kept no list
        finished = journal.has_work() and any((path / name).exists() for name in (RESULTS, SUMMARY))
        journal.write_meta(_WRITTEN, sorted(SWEEP_OUTPUTS if finished else early))
    if not journal.has_work():
        _refuse_any(path, SWEEP_OUTPUTS - early, f"but its {JOURNAL} holds no work")
    run.check_free(*SWEEP_OUTPUTS - early)


def _refuse_any(folder: Path, names: Collection[str], why: str) -> None:
    if found := sorted(name for name in names if os.path.lexists(folder / name)):
        them = "them" if found[1:] else "it"
        raise InputError(
            f"{folder} holds {', '.join(found)}, {why}. To overwrite nothing, this command stops;"
            f" move {them} away, or choose another --out"
        )
