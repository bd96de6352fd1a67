"""How varied a method's inputs are: their mean cosine distance, and a t-SNE map of a sample."""

import heapq
from collections.abc import Sequence
from itertools import chain, zip_longest
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from offline_eval.core.base import Record
from offline_eval.core.results import Result, Status
from offline_eval.core.steps import Step, best_query
from offline_eval.store.records import read_record
from offline_eval.util.seeds import seed_for

MOST_POINTS = 400
FEWEST_POINTS = 12  # with fewer distinct points, t-SNE shows only its random start
_LONGEST_TEXT = 4000  # characters; no embedder here reads more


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
    turns: list[Step] = [last]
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
    count = len(images)
    if count < 2:
        return None
    rows = joined(texts, images)
    # The square of the sum holds every pair's cosine, and each vector's own.
    cosines = (np.square(rows.sum(axis=0)).sum() - np.square(rows).sum()) / (count * (count - 1))
    return max(0.0, 1 - float(cosines))


def _units(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    units: np.ndarray = rows / np.where(lengths > 0, lengths, 1)
    return units


class Chosen(NamedTuple):
    episode: dict[str, Any]  # a MapPoint's fields, except x and y
    sample: Sample


class MapSampler:
    """Keeps a repeatable sample, with an equal share for each target and method."""

    def __init__(self) -> None:
        self.inputs = 0
        self._heaps: dict[tuple[str, str], list[tuple[int, int, Chosen]]] = {}

    def add(self, result: Result) -> None:
        sample = sample_of(result)
        if sample is None:
            return
        self.inputs += 1
        group = result.target, result.method
        if group not in self._heaps:
            self._heaps[group] = []
            self._heaps = {key: sorted(heap)[-self._share :] for key, heap in self._heaps.items()}
        heap, rank = self._heaps[group], seed_for("map", result.case_id, result.repeat)
        if len(heap) < self._share or rank > heap[0][0]:
            episode = {
                key: getattr(result, key) for key in MapPoint.model_fields.keys() - {"x", "y"}
            }
            chosen = Chosen(episode, sample._replace(text=sample.text[:_LONGEST_TEXT]))
            push = heapq.heappush if len(heap) < self._share else heapq.heapreplace
            push(heap, (rank, self.inputs, chosen))

    @property
    def _share(self) -> int:
        return ceil(MOST_POINTS / len(self._heaps))

    def chosen(self) -> list[Chosen]:
        ranked = (sorted(heap, reverse=True) for _, heap in sorted(self._heaps.items()))
        in_turns = chain.from_iterable(zip_longest(*ranked))
        return [entry[2] for entry in in_turns if entry][:MOST_POINTS]


def can_project(chosen: Sequence[Chosen]) -> bool:
    return len({item.sample for item in chosen}) >= FEWEST_POINTS


def project(chosen: Sequence[Chosen], vectors: np.ndarray) -> tuple[MapPoint, ...]:
    """Place inputs on the map. Equal ones share a place, so repetition does not look varied."""
    distinct, index = np.unique(vectors.round(5), axis=0, return_inverse=True)
    if len(distinct) < FEWEST_POINTS:
        return ()
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

    perplexity = min(30, (len(distinct) - 1) / 3)
    layout = TSNE(
        perplexity=perplexity, metric="cosine", init="random", max_iter=500, random_state=0
    )
    with threadpool_limits(1):  # on so few points, threads only wait for one another
        places = layout.fit_transform(distinct)
    places -= (places.min(axis=0) + places.max(axis=0)) / 2
    places = places / (2 * np.abs(places).max() or 1) + 0.5
    return tuple(
        MapPoint(x=round(x, 4), y=round(y, 4), **item.episode)
        for item, (x, y) in zip(chosen, places[index.ravel()].tolist(), strict=True)
    )
