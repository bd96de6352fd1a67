"""Reads the file that the review page saves."""

from pathlib import Path
from typing import Final, Literal

from offline_eval.core.base import Record
from offline_eval.core.results import Result
from offline_eval.results.labelled.answers import Answer, episodes, run_id
from offline_eval.results.labelled.labels import Batch, Label, Labelled, Sample
from offline_eval.results.run import Run
from offline_eval.store.records import read_record
from offline_eval.util.errors import InputError
from offline_eval.util.textfile import MAX_BYTES, WESTERN, decode_file

KIND: Final = "offline-eval labels"


class Saved(Record):
    format: int = 1
    kind: Literal["offline-eval labels"]
    run: str
    sample: Sample
    labels: dict[str, Label | None]  # by answer. None if it was skipped


def is_saved(path: Path) -> bool:
    """Whether it claims to be such a file, even if it is damaged."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    text = decode_file(path, MAX_BYTES, None, WESTERN).text
    return f'"{KIND}"' in text or '"populations":' in text


def labelled(result: Result, answer: Answer, label: Label) -> Labelled:
    place = result.model_dump(include={"case_id", "target", "method", "repeat"})
    return Labelled(answer=answer.id, label=label, step=answer.step, **place)


def read_saved(path: Path, run: Run) -> tuple[Batch, list[str]]:
    """The batch, and notes for the user."""
    saved = read_record(path, Saved, "a file that the review page saved")
    if saved.run != run_id(run):
        raise InputError(f"{path} holds labels of another run than {run.path}")
    missing, found = set(saved.labels), []
    for result, answers in episodes(run):
        for answer in answers:
            if answer.id in missing and (label := saved.labels[answer.id]):
                found.append(labelled(result, answer, label))
            missing.discard(answer.id)
    if missing:
        raise InputError(
            f"{path} does not fit {run.path}: of its {len(saved.labels):,} answers, the run has"
            f" changed or lacks {len(missing):,}"
        )
    skipped = len(saved.labels) - len(found)
    notes = [f"{skipped:,} of its {len(saved.labels):,} answers have no label"] if skipped else []
    return Batch(file=path.name, sample=saved.sample, labels=found), notes
