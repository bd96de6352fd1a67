"""Opens a run's folder for one process at a time."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from offline_eval.core.records import Result
from offline_eval.store.files import write_private
from offline_eval.store.images import ImageStore
from offline_eval.store.journal import Journal
from offline_eval.util.errors import InputError, RunError, describe

JOURNAL = "journal.sqlite"
RESULTS = "results.jsonl"
SUMMARY = "summary.json"
PROVENANCE = "provenance.json"
GENERATED = "generated-cases.jsonl"
DIVERSITY = "diversity.json"
REPORT = "report.html"
LOCK = ".lock"
SWEEP_OUTPUTS = {RESULTS, SUMMARY, PROVENANCE, GENERATED}


@dataclass(frozen=True)
class RunFolder:
    path: Path
    journal: Journal
    images: ImageStore

    def write_json(self, name: str, value: Any) -> None:
        text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
        write_private(self.path / name, [text.encode()])

    def publish(self, summary: BaseModel, review: Callable[[Result], Result] = lambda r: r) -> None:
        # ASCII, because some readers end a line at U+2028 or U+0085 inside an answer.
        lines = (json.dumps(review(r).model_dump()) + "\n" for r in self.journal.results())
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
                yield RunFolder(path, journal, ImageStore(path))
            except (OSError, sqlite3.Error) as error:
                raise RunError(f"the run in {path} failed: {describe(error)}") from error
    finally:
        lock.release()


def _prepare(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    present = {child.name for child in path.iterdir()}
    if not present:
        path.chmod(0o700)
    elif JOURNAL not in present and (clash := present & SWEEP_OUTPUTS):
        raise InputError(
            f"{path} holds {min(clash)} but no {JOURNAL}, so a sweep would overwrite it;"
            " choose another --out"
        )
