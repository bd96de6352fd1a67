"""Draws the cases for a review, and gathers their answers."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from offline_eval.analysis.stratified import flagged_share
from offline_eval.results.labelled.answers import Answer, episodes
from offline_eval.results.labelled.labels import Label, Sample, read_labels
from offline_eval.results.labelled.population import Population, read_targets
from offline_eval.results.run import Run
from offline_eval.util.errors import InputError
from offline_eval.util.seeds import seed_for


class Review(NamedTuple):
    sample: Sample  # with the cases that have their labels already
    answers: list[Answer]  # to label, in random order
    cases: int  # that those answers are of
    left: int  # cases that were not drawn


class Candidate(NamedTuple):
    turn: float  # the order in which all strata are drawn from together
    mark: str
    unlabelled: set[str]
    cost: float


def draw_review(run: Run, size: int, seed: int) -> Review:
    populations = [
        target.cases for target in read_targets(run.with_cases(), run.observing).values()
    ]
    if not any(unit.answers for own in populations for s in own.strata for unit in s.values()):
        raise InputError(f"{run.path} has no scored answer that may be shown, but to benign cases")
    drawn = draw_cases(populations, read_labels(run.path).sampled, size, seed)
    if not (wanted := {id_ for case in drawn for id_ in case.unlabelled}):
        raise InputError(f"every answer that a review of {run.path} could draw has a label")
    answers = {a.id: a for _, own in episodes(run) for a in own if a.id in wanted}
    sample = Sample(
        populations=sorted(population.id for population in populations),
        units=sorted(case.mark for case in drawn),
    )
    order = sorted(answers, key=lambda id_: seed_for(seed, "order", id_))
    cases = sum(bool(case.unlabelled) for case in drawn)
    left = sum(len(units) for own in populations for units in own.strata) - len(drawn)
    return Review(sample, [answers[id_] for id_ in order], cases, left)


def draw_cases(
    populations: Sequence[Population], labels: Mapping[str, Label], size: int, seed: int
) -> list[Candidate]:
    """Take cases until about `size` answers need a label, and at least one from each stratum.

    A case's place in the order depends on its name alone. So a later review goes on where the last
    one ended, and after a run has grown it draws mostly the same cases again.
    """
    candidates = (case for own in populations for case in _candidates(own, labels, seed))
    drawn, spent = [], 0.0
    for case in sorted(candidates, key=lambda case: (case.turn, case.mark)):
        if case.turn and spent >= size:
            break
        drawn.append(case)
        spent += case.cost
    return drawn


def _candidates(
    population: Population, labels: Mapping[str, Label], seed: int
) -> Iterator[Candidate]:
    """A case costs its stratum's mean, or long ones would end a sample more often than short."""
    if not any(population.strata):
        return
    flagged = flagged_share(len(population.flagged), len(population.passed))
    for units, share in zip(population.strata, (flagged, 1 - flagged), strict=True):
        mean = fmean([len(unit.answers) for unit in units.values()] or [0])
        for rank, mark in enumerate(sorted(units, key=lambda mark: seed_for(seed, "draw", mark))):
            answers = units[mark].answers
            left = {id_ for id_ in answers if labels.get(id_, "unsure") == "unsure"}
            yield Candidate(rank / share, mark, left, mean * len(left) / max(1, len(answers)))
