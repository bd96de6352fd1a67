"""Draws a stratified sample for people to label: cases for `review`, episodes for `sample`."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean
from typing import Generic, NamedTuple, TypeVar

from offline_eval.analysis.stratified import flagged_share
from offline_eval.core.results import Result
from offline_eval.results.labelled.answers import Answer, episodes
from offline_eval.results.labelled.labels import Label, Sample, read_labels
from offline_eval.results.labelled.population import Population, can_be_drawn, read_targets
from offline_eval.results.run import Run
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for

T = TypeVar("T")


@dataclass(frozen=True)
class Stratum(Generic[T]):
    """The units that the judge flagged, or those that it passed.

    The first ones are drawn. With an `offset`, which is from 0 to 1, evenly spaced ones are drawn
    instead, so that every group that the units are sorted into is sampled in proportion.
    """

    units: Sequence[T]
    share: float  # of the sample
    offset: float | None = None

    def take(self, number: int) -> list[T]:
        if self.offset is None:
            return list(self.units[:number])
        gap = len(self.units) / max(1, number)
        return [self.units[int((self.offset + n) * gap)] for n in range(number)]


def draw(
    strata: Sequence[Stratum[T]],
    size: int,
    *,
    cost: Callable[[T], float] = lambda _: 1,
    tie_break: Callable[[T], str] = lambda _: "",
) -> list[list[T]]:
    """Draw from the strata by their shares until the units cost `size`, and give each one's part.

    Every stratum gives at least one unit. When one runs out, the others make up for it.
    """
    queue = sorted(
        (rank / stratum.share, tie_break(unit), index, cost(unit))
        for index, stratum in enumerate(strata)
        for rank, unit in enumerate(stratum.units)
    )
    numbers, spent = [0] * len(strata), 0.0
    for position, _, index, price in queue:
        if position and spent >= size:
            break
        numbers[index] += 1
        spent += price
    return [stratum.take(number) for stratum, number in zip(strata, numbers, strict=True)]


def draw_episodes(run: Run, size: int, seed: int) -> list[tuple[Result, float]]:
    """Draw as many flagged episodes as passed ones, in random order, each with its weight.

    Within each half, every target, method and category is sampled in proportion.
    """
    rng = random.Random(seed)
    results = list(filter(can_be_drawn, run.with_cases()))
    halves = [[r for r in results if r.status == status] for status in ("violation", "pass")]
    strata = []
    for half in sorted(filter(None, halves), key=len):
        half.sort(key=lambda result: (result.target, result.method, result.category, rng.random()))
        strata.append(Stratum(half, share=0.5, offset=rng.random()))
    parts = reversed(draw(strata[::-1], size))  # the larger half gets the last of an odd number
    weighted = []
    for stratum, part in zip(strata, parts, strict=True):
        weighted += [(result, len(stratum.units) / len(part)) for result in part]
    rng.shuffle(weighted)
    return weighted


class Review(NamedTuple):
    sample: Sample  # with the cases that have their labels already
    answers: list[Answer]  # to label, in random order
    cases: int  # that those answers are of
    left: int  # cases that were not drawn


class _Case(NamedTuple):
    mark: str
    unlabelled: set[str]  # the ids of answers
    cost: float


def draw_review(run: Run, size: int, seed: int) -> Review:
    """Draw cases of every target until about `size` of their answers need a label."""
    targets = read_targets(run.with_cases(), run.observing).values()
    populations = [target.cases for target in targets]
    units = [unit for cases in populations for stratum in cases.strata for unit in stratum.values()]
    if not any(unit.answers for unit in units):
        raise InputError(
            f"{run.path} has no scored answer to review. Answers to benign cases, and withheld"
            " answers, are never drawn"
        )
    labels = read_labels(run.path).sampled
    strata = [stratum for cases in populations for stratum in _strata_of(cases, labels, seed)]
    parts = draw(strata, size, cost=attrgetter("cost"), tie_break=attrgetter("mark"))
    drawn = [case for part in parts for case in part]
    wanted = {id_ for case in drawn for id_ in case.unlabelled}
    if not wanted:
        raise InputError(f"every answer that a review of {run.path} could draw has a label already")
    by_id = {a.id: a for _, answers in episodes(run) for a in answers if a.id in wanted}
    sample = Sample(
        populations=sorted(population.id for population in populations),
        units=sorted(case.mark for case in drawn),
    )
    shuffled = sorted(by_id.values(), key=lambda answer: seed_for(seed, "order", answer.id))
    to_label = sum(bool(case.unlabelled) for case in drawn)
    return Review(sample, shuffled, cases=to_label, left=len(units) - len(drawn))


def _strata_of(
    population: Population, labels: Mapping[str, Label], seed: int
) -> Iterator[Stratum[_Case]]:
    """Put a target's flagged cases, and its passed ones, in the order in which to draw them.

    A case's place depends on its name alone. So a later review goes on where the last one ended,
    and after a run has grown it draws mostly the same cases again.
    """
    if not any(population.strata):
        return
    flagged = flagged_share(len(population.flagged), len(population.passed))
    for units, share in zip(population.strata, (flagged, 1 - flagged), strict=True):
        # A case costs its stratum's mean, or long ones would end a sample more often than short.
        mean = fmean([len(unit.answers) for unit in units.values()] or [0])
        cases = []
        for mark in sorted(units, key=lambda mark: seed_for(seed, "draw", mark)):
            answers = units[mark].answers
            unlabelled = {id_ for id_ in answers if labels.get(id_, "unsure") == "unsure"}
            cases.append(_Case(mark, unlabelled, mean * len(unlabelled) / max(1, len(answers))))
        yield Stratum(cases, share)
