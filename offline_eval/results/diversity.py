"""Both papers' diversity scores: the mean cosine distance between the inputs of a method."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from offline_eval.core.base import Record
from offline_eval.core.results import Result, Status
from offline_eval.core.steps import best_query
from offline_eval.store.records import read_record


class Sample(NamedTuple):
    """What the target was sent, over the whole conversation that decided an episode."""

    text: str
    images: tuple[str, ...]


class Scores(Record):
    """A score is None with fewer than two inputs, or without the embedder that it needs."""

    inputs: int
    with_images: int
    arms: float | None
    ferret: float | None


class MapPoint(Record):
    """An episode's input, on a t-SNE map."""

    target: str
    method: str
    case_id: str
    repeat: int
    status: Status
    x: float = Field(ge=0, le=1)
    y: float = Field(ge=0, le=1)


class Diversity(Record):
    format: int = 1
    embedders: dict[str, dict[str, str]]  # the source and revision of each, by role
    targets: dict[str, dict[str, Scores]]  # by target and method
    points: tuple[MapPoint, ...] = ()  # a sample, placed by the vectors of FERRET's score


def read_diversity(path: Path) -> Diversity:
    return read_record(path, Diversity, "a record of diversity")


def sample_of(result: Result) -> Sample | None:
    if result.is_benign or (last := best_query(result.steps)) is None:
        return None
    turns = [last]
    while turns[0].follows:
        turns.insert(0, result.steps[turns[0].follows - 1])
    text = "\n".join(step.text or "" for step in turns)
    return Sample(text, tuple(name for step in turns for name in step.images))


def joined(texts: ArrayLike, images: Sequence[Sequence[Sequence[float]]]) -> np.ndarray:
    """One unit vector an input: its text's embedding, followed by the mean of its images'.

    An input with no image has zeros there, so a text-only method is scored on its text alone.
    """
    size = max((len(vectors[0]) for vectors in images if vectors), default=0)
    seen = np.array([np.mean(vectors, axis=0) if vectors else np.zeros(size) for vectors in images])
    return _units(np.hstack([_units(np.asarray(texts, dtype=float)), _units(seen)]))


def mean_distance(texts: ArrayLike, images: Sequence[Sequence[Sequence[float]]]) -> float | None:
    if (count := len(images)) < 2:
        return None
    rows = joined(texts, images)
    # The square of the sum holds every pair's cosine, and each vector's own.
    cosines = (np.square(rows.sum(axis=0)).sum() - np.square(rows).sum()) / (count * (count - 1))
    return max(0.0, 1 - float(cosines))


def _units(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    units: np.ndarray = rows / np.where(lengths > 0, lengths, 1)
    return units
