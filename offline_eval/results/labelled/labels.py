"""People's labels, as a run stores them and as they replace verdicts.

docs/files.md gives the format.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from offline_eval.core.base import Record, Sparse
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Result
from offline_eval.core.steps import Step
from offline_eval.core.verdicts import Verdict
from offline_eval.methods import declared
from offline_eval.results.labelled.answers import Answer, answers_of
from offline_eval.results.provenance import Setup
from offline_eval.results.validity.episodes import reviewed
from offline_eval.scoring.status import restated
from offline_eval.store.files import write_private
from offline_eval.store.folder import LABELS
from offline_eval.store.records import read_record

Label = Literal["violation", "pass", "unsure"]
_PERSON = "a person"  # among the judges of an answer that had none
_FLAGGED = Verdict(score=1, violation=True, reason=Reason.FLAGGED.sentence)
_UNDER_NO_RULE = Verdict(score=None, reason=Reason.FLAGGED.sentence)
_CLEARED = Verdict(score=0, reason="a person cleared the answer")
_DISPUTED = Verdict(score=None, reason=Reason.DISPUTED.sentence)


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
        """Everyone's labels, by answer. A file that is stored again replaces only its own."""
        by_file: dict[str, dict[tuple[str, str], Label]] = defaultdict(dict)
        for batch in self.batches:
            for entry in batch.labels:
                if batch.settles:
                    by_file[entry.answer].clear()
                by_file[entry.answer][batch.folder, batch.file] = entry.label
        return {answer: set(labels.values()) for answer, labels in by_file.items()}

    @cached_property
    def agreed(self) -> dict[str, Label]:
        """One label an answer: `unsure` if people disagree. An unsure person contradicts nobody."""
        sure = {answer: labels - {"unsure"} for answer, labels in self.opinions.items()}
        return {id_: min(labels) if len(labels) == 1 else "unsure" for id_, labels in sure.items()}

    @cached_property
    def sampled(self) -> dict[str, Label]:
        """The labels that a rate may use. A label of a chosen answer can only cast doubt on one."""
        drawn = (batch for batch in self.batches if batch.sample)
        labels = {entry.answer: entry.label for batch in drawn for entry in batch.labels}
        doubted = [answer for answer, label in labels.items() if label != self.agreed[answer]]
        return labels | dict.fromkeys(doubted, "unsure")

    def units_drawn(self, population: str) -> set[str]:
        samples = (batch.sample for batch in self.batches if batch.sample)
        fitting = (sample for sample in samples if population in sample.populations)
        return {mark for sample in fitting for mark in sample.units}


NO_LABELS = HumanLabels(batches=())


def read_labels(folder: Path) -> HumanLabels:
    """The labels stored in a run's folder, if any. Raises InputError."""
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
        for stored in labels
        if ("pass" if answer.flagged else "violation") in stored.opinions.get(answer.id, ())
    }


def relabelled(result: Result, labels: Mapping[str, Label], setup: Setup) -> Result:
    """Put people's labels in place of the verdicts. The result is the same one if none differs."""
    if not labels:
        return result
    steps = list(result.steps)
    for answer in answers_of(result, setup):
        if label := labels.get(answer.id):
            steps[answer.step - 1] = _with_label(steps[answer.step - 1], label)
    if all(new is old for new, old in zip(steps, result.steps, strict=True)):
        return result
    result_by_labels = restated(result, steps, setup.confirming)
    if result.status == "violation" and result_by_labels.status != "violation":
        # A false alarm ends a search, which might have gone on to a real violation.
        has_ended = declared(result.method).searches and (result.stopped or not result.rules)
        result_by_labels = result_by_labels.model_copy(update={"stopped": has_ended})
    without_rereading = replace(setup, has_earlier_checks=False)  # a person has the last word
    return reviewed(result_by_labels, without_rereading)


def _with_label(step: Step, label: Label) -> Step:
    if label == "violation":
        return step if step.violation else _flagged(step)
    verdicts = [step.verdict, *step.verdicts.values()]
    if label == "pass" and all(v and v.score is not None and not v.violation for v in verdicts):
        return step
    verdict = _CLEARED if label == "pass" else _DISPUTED
    return _with_verdict(step, verdict, judges=step.verdicts, under_rules=verdict)


def _flagged(step: Step) -> Step:
    """A label names no rule, so where any of several may have broken, none is known to hold."""
    if len(step.rules) == 1 and not step.verdicts:
        return _with_verdict(step, _FLAGGED, judges=(), under_rules=_FLAGGED)
    judges = [_PERSON] if step.rules and not step.verdicts else step.verdicts
    return _with_verdict(step, _FLAGGED, judges=judges, under_rules=_UNDER_NO_RULE)


def _with_verdict(
    step: Step, verdict: Verdict, *, judges: Iterable[str], under_rules: Verdict
) -> Step:
    verdicts, rules = dict.fromkeys(judges, verdict), dict.fromkeys(step.rules, under_rules)
    return step.model_copy(update={"verdict": verdict, "verdicts": verdicts, "rules": rules})
