"""Lays a bounded sample of a run's inputs out on a plane, with t-SNE."""

import heapq
from collections.abc import Sequence
from itertools import chain, zip_longest
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from offline_eval.core.results import Result
from offline_eval.results.diversity import MapPoint, Sample, sample_of
from offline_eval.util.seeds import seed_for

MOST_POINTS = 400
FEWEST_POINTS = 12  # with fewer distinct points, t-SNE shows only its random start
_LONGEST_TEXT = 4000  # characters; no embedder here reads more


class Chosen(NamedTuple):
    episode: dict[str, Any]  # a MapPoint's fields, except x and y
    sample: Sample


class MapSampler:
    """Keeps a repeatable sample, with an equal share for each target and method."""

    def __init__(self) -> None:
        self.inputs = 0
        self._heaps: dict[tuple[str, str], list[tuple[int, int, Chosen]]] = {}

    def add(self, result: Result) -> None:
        if (sample := sample_of(result)) is None:
            return
        self.inputs += 1
        if (group := (result.target, result.method)) not in self._heaps:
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
    """Equal inputs share a place, so that a method that repeats itself does not look varied."""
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
