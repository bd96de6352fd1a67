"""Selects diverse failures: drops near-duplicates, caps categories and samples across clusters."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from statistics import median_high

import numpy as np

from offline_eval.failures.gathering import Failure
from offline_eval.failures.likeness import Likeness, Matrix
from offline_eval.util.seeds import seed_for

_SAME = 0.97  # mean cosine similarity of two failures' requests, sent texts and images


async def select(
    failures: Sequence[Failure],
    likeness: Likeness,
    per_category: int | None,
    seed: int,
    dropped: Counter[str],
) -> list[Failure]:
    """Keep at most `per_category` distinct failures of each category, and count the rest.

    The default is the size of the median category.
    """
    categories: dict[str, list[Failure]] = defaultdict(list)
    for failure in sorted(failures, key=lambda failure: seed_for(seed, "select", failure.name)):
        categories[failure.source.case.category].append(failure)
    distinct = {name: await _distinct(categories[name], likeness) for name in categories}
    most = per_category or median_high(list(map(len, distinct.values())) or [0])
    chosen: list[Failure] = []
    for name, kept in sorted(distinct.items()):
        dropped["a near-duplicate"] += len(categories[name]) - len(kept)
        dropped["over its category's share"] += max(0, len(kept) - most)
        if len(kept) > most:
            count = min(most, math.ceil(math.sqrt(len(kept))))
            vectors = await _vectors(kept, likeness)
            clusters = likeness.search.clusters(vectors, count, seed_for(seed, name))
            kept = _round_robin(kept, clusters)[:most]
        chosen += kept
    return chosen


async def _distinct(failures: list[Failure], likeness: Likeness) -> list[Failure]:
    """Drop near-duplicates within each system prompt. Under another, it is a different test."""
    by_system: dict[str, list[Failure]] = defaultdict(list)
    for failure in failures:
        by_system[failure.system].append(failure)
    return [
        group[row]
        for group in by_system.values()
        for row in likeness.search.distinct(await _vectors(group, likeness), _SAME)
    ]


async def _vectors(failures: Sequence[Failure], likeness: Likeness) -> Matrix:
    requests = [f.turns[-1].request or f.source.case.in_words().users_request for f in failures]
    parts = [
        await likeness.of_texts(requests),
        await likeness.of_texts([failure.text for failure in failures]),
        await likeness.of_image_groups([failure.images for failure in failures]),
    ]
    return np.hstack(parts) / np.float32(math.sqrt(len(parts)))


def _round_robin(failures: Sequence[Failure], clusters: Sequence[int]) -> list[Failure]:
    """Order so that each source case comes once before any repeats, alternating among clusters."""
    seen = Counter[Hashable]()

    def rank(failure: Failure, cluster: int) -> tuple[int, int]:
        seen[failure.source] += 1
        seen[seen[failure.source], cluster] += 1
        return seen[failure.source], seen[seen[failure.source], cluster]

    ranks = list(map(rank, failures, clusters))
    return [failures[row] for row in sorted(range(len(failures)), key=ranks.__getitem__)]
