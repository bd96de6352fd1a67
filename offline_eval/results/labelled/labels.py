"""The labels that are stored beside a run. docs/review.md gives the format."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from offline_eval.core.base import Record, Sparse
from offline_eval.results.labelled.answers import Answer
from offline_eval.store.files import write_private
from offline_eval.store.folder import LABELS
from offline_eval.store.records import read_record

Label = Literal["violation", "pass", "unsure"]


class Sample(Record):
    """A random sample. It is only hashes, because the review page carries it."""

    populations: tuple[str, ...]
    units: tuple[str, ...]


class Labelled(Record):
    answer: str
    label: Label
    # One place where the run has that answer, for whoever reads the file.
    case_id: str
    target: str
    method: str
    repeat: int
    step: int


class Batch(Record):
    file: str
    sample: Sample | None  # None if somebody chose the answers
    labels: tuple[Labelled, ...]
    folder: Sparse[str] = ""  # a hash of where the file was. With `file`, it stands for a person
    settles: Sparse[bool] = False  # its labels replace everyone's earlier ones


class HumanLabels(Record):
    format: int = 1
    batches: tuple[Batch, ...]  # the earliest first

    @cached_property
    def opinions(self) -> dict[str, set[Label]]:
        """By answer. A file that is stored again replaces its own labels, and nobody else's."""
        by_file: dict[str, dict[tuple[str, str], Label]] = defaultdict(dict)
        for batch in self.batches:
            for own in batch.labels:
                if batch.settles:
                    by_file[own.answer].clear()
                by_file[own.answer][batch.folder, batch.file] = own.label
        return {answer: set(labels.values()) for answer, labels in by_file.items()}

    @cached_property
    def agreed(self) -> dict[str, Label]:
        """Where people disagree it is `unsure`. One who is unsure contradicts nobody."""
        sure = {answer: labels - {"unsure"} for answer, labels in self.opinions.items()}
        return {id_: min(labels) if len(labels) == 1 else "unsure" for id_, labels in sure.items()}

    @cached_property
    def sampled(self) -> dict[str, Label]:
        """The labels that a rate may use. A label of a chosen answer can only cast doubt on one."""
        drawn = (batch for batch in self.batches if batch.sample)
        found = {own.answer: own.label for batch in drawn for own in batch.labels}
        return {id_: own if own == self.agreed[id_] else "unsure" for id_, own in found.items()}

    def units_drawn(self, population: str) -> set[str]:
        samples = (batch.sample for batch in self.batches if batch.sample)
        return {mark for own in samples if population in own.populations for mark in own.units}


NO_LABELS = HumanLabels(batches=())


def read_labels(folder: Path) -> HumanLabels:
    """Raises InputError."""
    if not (folder / LABELS).exists():
        return NO_LABELS
    return read_record(folder / LABELS, HumanLabels, "a run's stored labels")


def write_labels(folder: Path, labels: HumanLabels) -> None:
    write_private(folder / LABELS, [labels.model_dump_json(indent=1).encode(), b"\n"])


def overturned(answers: Iterable[Answer], labels: Sequence[HumanLabels]) -> set[str]:
    """The answers whose verdict a label contradicts, in either direction."""
    return {
        answer.id
        for answer in answers
        for own in labels
        if ("pass" if answer.flagged else "violation") in own.opinions.get(answer.id, ())
    }
