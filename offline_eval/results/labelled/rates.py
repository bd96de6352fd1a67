"""Each target's rate by human labels."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from offline_eval.analysis.intervals import Interval, exact
from offline_eval.analysis.stratified import Stratum, stratified_rate
from offline_eval.core.base import Record
from offline_eval.results.labelled.labels import HumanLabels, Label
from offline_eval.results.labelled.population import Population, TargetAnswers, Unit, UnitName

State = Literal["sampled", "stale", "chosen", "unlabelled"]


class HumanRate(Record):
    unit: UnitName
    size: int
    sampled: int
    judges_rate: float  # in the same units
    best_rate: float  # if nothing unsettled is broken
    worst_rate: float  # if all of it is
    interval: Interval
    unsure: int  # sampled, with no violation, and an answer that is unsure or has no label
    ended_early: int  # sampled and cleared, but not tested to the end
    partly_scored: int
    withheld: int
    unscored: int


class TargetLabels(Record):
    """It holds only figures, so a redacted report can show it."""

    state: State
    rate: HumanRate | None  # only from a random sample of the run as it is now
    labelled: int  # answers
    unsure: int
    false_alarms: int
    missed: int


def sample_of(population: Population, labels: HumanLabels) -> set[str]:
    """The marks of the units drawn. If all have labels, it does not matter how they were drawn."""
    units = population.flagged | population.passed
    labelled = labels.sampled.keys()
    if all(unit.answers <= labelled for unit in units.values()) and population.unit == "case":
        return set(units)
    return labels.units_drawn(population.id) & units.keys()


def labels_of_target(target: TargetAnswers, labels: HumanLabels) -> TargetLabels:
    own = {id_: label for id_, label in labels.agreed.items() if id_ in target.verdicts}
    rate = _rate(target.cases, labels) or _rate(target.episodes, labels)
    name = target.cases.target
    sampled = [bool(b.sample) for b in labels.batches if any(a.target == name for a in b.labels)]
    state: State = "unlabelled"
    if rate:
        state = "sampled"
    elif any(sampled) or own.keys() & labels.sampled.keys():
        state = "stale"
    elif own:
        state = "chosen"
    return TargetLabels(
        state=state,
        rate=rate,
        labelled=len(own),
        unsure=sum(label == "unsure" for label in own.values()),
        false_alarms=sum(v == "pass" and True in target.verdicts[a] for a, v in own.items()),
        missed=sum(v == "violation" and False in target.verdicts[a] for a, v in own.items()),
    )


def _outcome(unit: Unit, labels: Mapping[str, Label]) -> str:
    given = {labels.get(id_, "unsure") for id_ in unit.answers}
    if "violation" in given:
        return "broken"
    if "unsure" in given:
        return "unsure"
    return "held" if unit.whole else "ended_early"


def _rate(population: Population, labels: HumanLabels) -> HumanRate | None:
    if not (drawn := sample_of(population, labels)):
        return None
    withheld, partly = population.withheld, population.partly_scored
    strata = [Stratum(withheld, withheld, broken=withheld), Stratum(partly, partly, 0, partly)]
    outcomes, known = Counter[str](), withheld
    for units in population.strata:
        own = Counter(_outcome(units[mark], labels.sampled) for mark in drawn & units.keys())
        unsettled = own["unsure"] + own["ended_early"]
        strata.append(Stratum(len(units), own.total(), own["broken"], unsettled))
        outcomes += own
        known += sum(_outcome(unit, labels.agreed) == "broken" for unit in units.values())
    best, worst, (low, high) = stratified_rate(strata, population.independence)
    least = known / population.size  # what people found outside the sample is broken all the same
    return HumanRate(
        unit=population.unit,
        size=population.size,
        sampled=len(drawn),
        judges_rate=(len(population.flagged) + withheld) / population.size,
        best_rate=max(best, least),
        worst_rate=max(worst, least),
        interval=(low, max(high, _upper_limit(known, population))),
        unsure=outcomes["unsure"],
        ended_early=outcomes["ended_early"],
        partly_scored=partly,
        withheld=withheld,
        unscored=population.unscored,
    )


def _upper_limit(broken: int, population: Population) -> float:
    return exact(broken / population.size, population.size * population.independence)[1]
