"""Stores people's labels beside a run, and counts it again. Its results stay as they are."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from offline_eval.cases.readers.table import Reading
from offline_eval.labels.reading import is_saved, read_rows, read_saved
from offline_eval.report.page import refresh_report
from offline_eval.results.labelled.answers import digest
from offline_eval.results.labelled.labels import Batch, HumanLabels, read_labels, write_labels
from offline_eval.results.run import Run, load_run
from offline_eval.store.folder import SUMMARY, locked
from offline_eval.store.records import write_record
from offline_eval.util.errors import InputError
from offline_eval.util.formats import count


class Stored(NamedTuple):
    labels: int
    notes: list[str]


def store_labels(
    run: Run, path: Path, columns: Mapping[str, str], reading: Reading, *, settles: bool = False
) -> Stored:
    """Add the file as a batch, and rewrite the summary and the report. A bad one stores nothing."""
    if path.suffix.lower() in (".html", ".htm"):
        raise InputError(
            f"{path} is a page; label it in a browser, and give the file that it saves"
        )
    if is_saved(path):
        batch, notes = read_saved(path, run)
    else:
        batch, notes = read_rows(path, run, columns, reading)
    if not batch.labels:
        raise InputError(f"{path} holds no labels")
    batch = batch.model_copy(
        update={"folder": digest(str(path.resolve().parent)), "settles": settles}
    )
    with locked(run.path):
        before = read_labels(run.path)
        after = HumanLabels(batches=(*before.batches, batch))
        if _adds_nothing(batch, before, after):
            notes.append("they were all stored already")
        else:
            write_labels(run.path, after)
            notes += _conflicts(batch, before, after)
        # Even if nothing was added: the command that stored them may have stopped here.
        write_record(run.path / SUMMARY, load_run(run.path).summary)
        return Stored(len(batch.labels), notes + refresh_report(run.path))


def _adds_nothing(batch: Batch, before: HumanLabels, after: HumanLabels) -> bool:
    known_samples = [None, *(earlier.sample for earlier in before.batches)]
    same_labels = (before.opinions, before.sampled) == (after.opinions, after.sampled)
    return batch.sample in known_samples and same_labels


def _conflicts(batch: Batch, before: HumanLabels, after: HumanLabels) -> Iterator[str]:
    """Say how many earlier labels the batch replaces, and on how many answers files disagree."""
    labels = {entry.answer: entry.label for entry in batch.labels}
    disputed = {answer for answer in labels if after.opinions[answer] >= {"pass", "violation"}}
    undisputed = labels.keys() - disputed
    replaced = sum(before.agreed.get(a, labels[a]) != labels[a] for a in undisputed)
    if replaced:
        yield f"they replace {count(replaced, 'earlier label')}, which the file still lists"
    if disputed:
        yield (
            f"another file disagrees on {count(len(disputed), 'answer')}, which now count as"
            " unknown; store the right labels with --settle"
        )
