"""Stores a file of people's labels beside a run. No result or verdict changes."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from offline_eval.cases.reading import Reading
from offline_eval.report.refresh import refresh_report
from offline_eval.results.formats import count
from offline_eval.results.review.labels import Batch, HumanLabels, read_labels, write_labels
from offline_eval.results.review.saved import is_saved, read_saved
from offline_eval.results.review.tables import read_rows
from offline_eval.results.run import Run
from offline_eval.store.folder import LOCK
from offline_eval.util.errors import InputError


class Stored(NamedTuple):
    labels: int
    notes: list[str]


def store_labels(run: Run, path: Path, columns: Mapping[str, str], reading: Reading) -> Stored:
    """Add the file as a batch, and rewrite the report. If any of it is bad, nothing is stored."""
    if path.suffix.lower() in (".html", ".htm"):
        raise InputError(
            f"{path} is a page; label it in a browser, and give the file that it saves"
        )
    batch, notes = (
        read_saved(path, run) if is_saved(path) else read_rows(path, run, columns, reading)
    )
    if not batch.labels:
        raise InputError(f"{path} holds no labels")
    try:
        with FileLock(run.path / LOCK, timeout=0, mode=0o600):
            before = read_labels(run.path)
            if _adds_nothing(batch, before):
                return Stored(len(batch.labels), [*notes, "they were all stored already"])
            write_labels(run.path, HumanLabels(batches=(*before.batches, batch)))
            warnings = refresh_report(run.path)
    except Timeout:
        raise InputError(f"another command is writing in {run.path}; wait for it") from None
    except OSError as error:
        raise InputError(f"cannot store labels in {run.path}: {error.strerror}") from None
    if changed := sum(before.latest.get(a.answer, a.label) != a.label for a in batch.labels):
        notes.append(f"they replace {count(changed, 'earlier label')}, which the file still lists")
    return Stored(len(batch.labels), notes + warnings)


def _adds_nothing(batch: Batch, before: HumanLabels) -> bool:
    known = before.sampled if batch.sample else before.latest
    is_drawn = batch.sample is None or any(own.sample == batch.sample for own in before.batches)
    return is_drawn and all(known.get(own.answer) == own.label for own in batch.labels)
