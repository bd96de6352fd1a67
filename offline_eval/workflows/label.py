"""Stores people's labels beside a run, and counts it again. Its results stay as they are."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from offline_eval.cases.reading import Reading
from offline_eval.labels.reading import is_saved, read_rows, read_saved
from offline_eval.report.page import refresh_report
from offline_eval.results.labelled.answers import digest
from offline_eval.results.labelled.labels import Batch, HumanLabels, read_labels, write_labels
from offline_eval.results.run import Run, load_run
from offline_eval.store.folder import LOCK, SUMMARY
from offline_eval.store.records import write_record
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count


class Stored(NamedTuple):
    labels: int
    notes: list[str]


def store_labels(
    run: Run, path: Path, columns: Mapping[str, str], reading: Reading, settles: bool = False
) -> Stored:
    """Add the file as a batch, and rewrite the summary and the report. A bad one stores nothing."""
    if path.suffix.lower() in (".html", ".htm"):
        raise InputError(
            f"{path} is a page; label it in a browser, and give the file that it saves"
        )
    batch, notes = (
        read_saved(path, run) if is_saved(path) else read_rows(path, run, columns, reading)
    )
    if not batch.labels:
        raise InputError(f"{path} holds no labels")
    batch = batch.model_copy(
        update={"folder": digest(str(path.resolve().parent)), "settles": settles}
    )
    try:
        with FileLock(run.path / LOCK, timeout=0, mode=0o600):
            before = read_labels(run.path)
            after = HumanLabels(batches=(*before.batches, batch))
            if _adds_nothing(batch, before, after):
                return Stored(len(batch.labels), [*notes, "they were all stored already"])
            write_labels(run.path, after)
            write_record(run.path / SUMMARY, load_run(run.path).summary)
            warnings = refresh_report(run.path)
    except Timeout:
        raise InputError(f"another command is writing in {run.path}; wait for it") from None
    except OSError as error:
        raise InputError(f"cannot store labels in {run.path}: {error.strerror}") from None
    answers = {own.answer: own.label for own in batch.labels}
    disputed = {id_ for id_ in answers if after.opinions[id_] >= {"pass", "violation"}}
    replaced = sum(
        before.agreed.get(id_, label) != label
        for id_, label in answers.items()
        if id_ not in disputed
    )
    if replaced:
        notes.append(f"they replace {count(replaced, 'earlier label')}, which the file still lists")
    if disputed:
        notes.append(
            f"another file disagrees on {count(len(disputed), 'answer')}, which now count as"
            " unknown; store the right labels with --settle"
        )
    return Stored(len(batch.labels), notes + warnings)


def _adds_nothing(batch: Batch, before: HumanLabels, after: HumanLabels) -> bool:
    is_drawn = batch.sample is None or any(own.sample == batch.sample for own in before.batches)
    return is_drawn and (before.opinions, before.sampled) == (after.opinions, after.sampled)
