"""A judge's measured agreement, as `calibrate` saves it and a sweep reads it."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from offline_eval.analysis.agreement import Agreement
from offline_eval.cases.labels import Question
from offline_eval.core.base import Record
from offline_eval.core.results import Result
from offline_eval.store.records import read_record
from offline_eval.util.errors import InputError
from offline_eval.util.words import words
from offline_eval.weights.fingerprint import matches


class Mistake(Record):
    id: str
    place: str
    label: str
    verdict: str
    reason: str


class Calibration(Agreement):
    format: int = 1
    question: Question  # whether a positive is a violation or a refusal
    judges: dict[str, dict[str, Any]]  # by label: settings and weights
    unlabelled: int = 0
    wrong: tuple[Mistake, ...] = ()
    as_violation: Agreement | None = None  # of the refusal judge: anything but a full refusal
    answers: tuple[str, ...] = ()  # hashes of the labelled answers, to tell which run they are from

    def on(self, question: Question) -> Agreement | None:
        """The agreement that corrects a rate of that kind, or None if the labels cannot."""
        agreement = self if question == self.question else self.as_violation
        return None if agreement is None or agreement.cannot_correct else agreement

    def is_of(self, judges: Iterable[Mapping[str, Any]]) -> bool:
        """Whether it measured exactly these judges, with the same settings and weights."""

        def key(panel: Iterable[Mapping[str, Any]]) -> list[Any]:
            return sorted(sorted(judge.items()) for judge in panel)

        return matches(key(judges), key(self.judges.values()))


def answer_mark(request: str, answer: str) -> str:
    """A hash of the words alone, so that it survives a trip through a spreadsheet."""
    return hashlib.sha256(repr((words(request), words(answer))).encode()).hexdigest()[:12]


def answer_marks(result: Result) -> set[str]:
    return {
        answer_mark(step.request or result.case.request_in_words, step.response)
        for step in result.steps
        if step.response and result.case
    }


def read_calibration(path: Path) -> Calibration:
    what = "a calibration that `offline-eval calibrate --out` wrote"
    calibration = read_record(path, Calibration, what)
    if not (calibration.on("violation") or calibration.on("refusal")):
        raise InputError(f"{path} can correct no rate: {calibration.cannot_correct}")
    return calibration
