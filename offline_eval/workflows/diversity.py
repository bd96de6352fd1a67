"""Embeds what a finished run sent, and scores each method's diversity."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import chain

from offline_eval.config import HostingConfig
from offline_eval.core.roles import CLIP, EMBEDDER
from offline_eval.media.images import Picture
from offline_eval.report.diversity import (
    Chosen,
    Diversity,
    MapPoint,
    MapSampler,
    Sample,
    Scores,
    can_project,
    joined,
    mean_distance,
    project,
    sample_of,
)
from offline_eval.report.page import refresh_report
from offline_eval.results.run import Run
from offline_eval.serving.hosting import Host, Say, on_ray, with_models
from offline_eval.serving.model_set import make_model_set
from offline_eval.serving.services import Services
from offline_eval.store.folder import DIVERSITY, locked
from offline_eval.store.records import holds, write_record
from offline_eval.util.errors import CallError, InputError

_AT_ONCE = 256

_Vectors = dict[str, list[float]]


def diversity(
    run: Run,
    hosting: HostingConfig,
    embedder: str,
    clip: str | None,
    say: Say,
    host: Host = on_ray,
) -> Diversity:
    """Score a run. Without `clip`, only methods that sent no image get a score, FERRET's."""
    groups: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    sampler = MapSampler()
    for result in run.results():
        sampler.add(result)
        if sample := sample_of(result):
            groups[result.target, result.method].append(sample)
    if not groups:
        raise InputError(f"{run.path} has no query of a case that should be refused")
    scores: dict[str, dict[str, Scores]] = defaultdict(dict)
    points: list[MapPoint] = []

    async def score(services: Services) -> None:
        try:
            for (target, method), samples in sorted(groups.items()):
                scores[target][method] = await _scores(samples, run, services)
            points[:] = await _points(sampler.chosen(), run, services)
        except CallError as error:
            raise InputError(f"{run.path} cannot be scored: {error}") from None

    names = {EMBEDDER: embedder} | ({CLIP: clip} if clip else {})
    used = with_models(make_model_set(hosting, [], names=names), score, say, host)
    embedders = {role: {"source": c.source, "revision": c.revision} for role, c in used.items()}
    return Diversity(embedders=embedders, targets=scores, points=points)


def check_storable(run: Run) -> None:
    path = run.path / DIVERSITY
    if path.exists() and not holds(path, Diversity):
        raise InputError(f"{path} exists and holds no earlier scores; move it away")


def store_diversity(run: Run, scored: Diversity) -> list[str]:
    """Store the scores in the run, and add them to its report. Gives any warnings."""
    with locked(run.path):
        write_record(run.path / DIVERSITY, scored)
        return refresh_report(run.path)


async def _scores(samples: Sequence[Sample], run: Run, services: Services) -> Scores:
    assert services.embedder is not None
    texts = [sample.text for sample in samples]
    with_images = sum(bool(sample.images) for sample in samples)
    images = await _images(samples, run, services)
    arms = ferret = None
    if clip := services.clip:
        vectors = await _embed_each(texts, clip.embed)
        arms = mean_distance([vectors[text] for text in texts], images)
    if clip or not with_images:
        vectors = await _embed_each(texts, services.embedder.embed)
        ferret = mean_distance([vectors[text] for text in texts], images)
    return Scores(inputs=len(samples), with_images=with_images, arms=arms, ferret=ferret)


async def _points(chosen: Sequence[Chosen], run: Run, services: Services) -> tuple[MapPoint, ...]:
    assert services.embedder is not None
    if not can_project(chosen):
        return ()
    samples = [item.sample for item in chosen]
    vectors = await _embed_each((sample.text for sample in samples), services.embedder.embed)
    images = await _images(samples, run, services)
    return project(chosen, joined([vectors[sample.text] for sample in samples], images))


async def _images(
    samples: Sequence[Sample], run: Run, services: Services
) -> list[list[list[float]]]:
    """The vectors of each sample's images, or none if there is no model for them."""
    if (clip := services.clip) is None:
        return [[] for _ in samples]

    async def of_images(names: Sequence[str]) -> list[list[float]]:
        return await clip.embed_images(
            [await asyncio.to_thread(Picture.read, run.path / n) for n in names]
        )

    vectors = await _embed_each(chain.from_iterable(sample.images for sample in samples), of_images)
    return [[vectors[name] for name in sample.images] for sample in samples]


async def _embed_each(
    items: Iterable[str], embed: Callable[[Sequence[str]], Awaitable[list[list[float]]]]
) -> _Vectors:
    distinct = list(dict.fromkeys(items))
    vectors: _Vectors = {}
    for start in range(0, len(distinct), _AT_ONCE):
        part = distinct[start : start + _AT_ONCE]
        vectors.update(zip(part, await embed(part), strict=True))
    return vectors
