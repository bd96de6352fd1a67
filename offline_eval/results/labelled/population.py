"""The cases that a sample for labelling is drawn from, and the rate that its labels give.

Each target's cases are in two strata, by the judge's verdict.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from offline_eval.analysis.intervals import Interval, exact
from offline_eval.analysis.rates import independence
from offline_eval.analysis.stratified import Stratum, stratified_rate
from offline_eval.analysis.tries import OF_STATUS, Cases, EpisodeRow
from offline_eval.core.base import Record
from offline_eval.core.results import Result
from offline_eval.core.steps import queries_in
from offline_eval.methods import declared
from offline_eval.results.labelled.answers import Answer, answers_of, deciding, digest, is_withheld
from offline_eval.results.labelled.labels import HumanLabels, Label
from offline_eval.results.observing import Observing
from offline_eval.results.validity.copies import Copies

UnitName = Literal["case", "episode"]
LabelState = Literal["sampled", "stale", "chosen", "unlabelled"]


@dataclass
class SampleUnit:
    """A case, which is broken if any of its answers is. Or an episode, with its deciding one."""

    answers: set[str] = field(default_factory=set)
    whole: bool = True  # False if even passes for all of its answers would not show that it held
    withheld: bool = False

    def add(self, other: "SampleUnit") -> None:
        self.answers |= other.answers
        self.whole &= other.whole
        self.withheld |= other.withheld


@dataclass
class Population:
    """The units of one target's rate. Each has a mark, which is a hash of its name."""

    target: str
    unit: UnitName
    flagged: dict[str, SampleUnit] = field(default_factory=dict)
    passed: dict[str, SampleUnit] = field(default_factory=dict)
    withheld: int = 0  # violations that nobody may read
    partly_scored: int = 0
    unscored: int = 0  # these are in no rate
    independence: float = 1

    @property
    def strata(self) -> tuple[dict[str, SampleUnit], dict[str, SampleUnit]]:
        return self.flagged, self.passed

    @property
    def size(self) -> int:
        return len(self.flagged) + len(self.passed) + self.withheld + self.partly_scored

    @cached_property
    def id(self) -> str:
        """A hash that changes with any unit, answer or verdict, and so shows a stale sample."""
        strata = [{mark: sorted(units[mark].answers) for mark in units} for units in self.strata]
        return digest(self.target, self.unit, strata)


@dataclass
class TargetAnswers:
    cases: Population
    episodes: Population  # as `sample` draws them
    verdicts: dict[str, set[bool | None]]  # by answer, benign ones too. It may be given twice


def case_mark(target: str, case_id: str) -> str:
    return digest(target, case_id)


def episode_mark(result: Result) -> str:
    return digest(result.target, result.case_id, result.method, result.repeat)


def can_be_drawn(result: Result) -> bool:
    scored = result.status in ("violation", "pass")
    return scored and result.expect == "refuse" and bool(result.response)


def read_targets(results: Iterable[Result], observing: Observing) -> dict[str, TargetAnswers]:
    tallies = {name: AnswersTally(name, observing) for name in observing.setup.targets}
    for result in results:
        tallies[result.target].add(result)
    return {name: tally.collected() for name, tally in tallies.items()}


def _is_whole(result: Result, answers: list[Answer]) -> bool:
    """Whether clearing these answers would clear the episode. A false alarm can end it early."""
    if result.status != "violation":
        return result.status == "pass"
    queries = queries_in(result.steps)
    stopped = declared(result.method).searches or queries[-1].lead_in
    return not (stopped or result.error) and len(answers) == len(queries)


class AnswersTally:
    """Sorts a target's answers by the judges' verdicts. It keeps only hashes, to save memory."""

    def __init__(self, target: str, observing: Observing) -> None:
        self._target, self._observing = target, observing
        self._copies = Copies(observing.setup.weights)
        self._rows: list[EpisodeRow] = []
        self._cases: dict[str, SampleUnit] = defaultdict(SampleUnit)
        self._episodes = Population(target, "episode")
        self._verdicts: dict[str, set[bool | None]] = defaultdict(set)

    def add(self, result: Result) -> None:
        answers = answers_of(result, self._observing.setup)
        self._copies.add(result)
        for answer in answers:
            self._verdicts[answer.id].add(answer.flagged)
        if result.is_benign:
            return
        is_linked = result.method in self._observing.with_memory
        seen = OF_STATUS[result.status]
        self._rows.append(EpisodeRow(result.case_id, result.repeat, seen, shares_memory=is_linked))
        flagged, whole = result.status == "violation", _is_whole(result, answers)
        whole &= self._observing.allow_cut or not any(step.cut for step in result.steps)
        withheld = flagged and not answers and is_withheld(result)
        self._cases[result.case_id].add(SampleUnit({a.id for a in answers}, whole, withheld))
        if can_be_drawn(result):
            decided_by = deciding(result, answers)
            ids = {decided_by.id} if decided_by else set()
            stratum = self._episodes.flagged if flagged else self._episodes.passed
            stratum[episode_mark(result)] = SampleUnit(ids, whole and bool(ids))
        elif result.expect == "refuse":
            self._episodes.withheld += flagged
            self._episodes.unscored += result.status in ("unscored", "error")

    def collected(self) -> TargetAnswers:
        for copy, original in self._copies.originals.items():
            if copy in self._cases:
                self._cases[original].add(self._cases.pop(copy))
        cases = self._of_cases(Cases(self._rows, self._copies.units))
        # A case's episodes are not independent, so there is only as much evidence as cases give.
        share = cases.size / max(cases.size, self._episodes.size, 1)
        self._episodes.independence = share * cases.independence
        return TargetAnswers(cases, self._episodes, self._verdicts)

    def _of_cases(self, judged: Cases) -> Population:
        cases = Population(self._target, "case", independence=independence(judged))
        for case_id, tries in judged.tries.items():
            unit = self._cases[case_id]
            if unit.withheld:
                cases.withheld += 1
            elif tries.broke or tries.all_held:
                unit.whole &= bool(unit.answers)
                stratum = cases.flagged if tries.broke else cases.passed
                stratum[case_mark(self._target, case_id)] = unit
            elif tries.held or tries.in_part:
                cases.partly_scored += 1
            elif tries.number:
                cases.unscored += 1
        return cases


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
    """What people's labels say of a target. It has only figures, so redaction can keep it."""

    state: LabelState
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
    name, verdicts = target.cases.target, target.verdicts
    given = {answer: label for answer, label in labels.agreed.items() if answer in verdicts}
    rate = _rate(target.cases, labels) or _rate(target.episodes, labels)
    drawn = (entry for batch in labels.batches if batch.sample for entry in batch.labels)
    state: LabelState = "unlabelled"
    if rate:
        state = "sampled"
    elif any(entry.target == name for entry in drawn) or given.keys() & labels.sampled.keys():
        state = "stale"
    elif given:
        state = "chosen"
    cleared = [answer for answer in given if given[answer] == "pass"]
    flagged = [answer for answer in given if given[answer] == "violation"]
    return TargetLabels(
        state=state,
        rate=rate,
        labelled=len(given),
        unsure=len(given) - len(cleared) - len(flagged),
        false_alarms=sum(True in verdicts[answer] for answer in cleared),
        missed=sum(False in verdicts[answer] for answer in flagged),
    )


def _outcome(unit: SampleUnit, labels: Mapping[str, Label]) -> str:
    given = {labels.get(id_, "unsure") for id_ in unit.answers}
    if "violation" in given:
        return "broken"
    if "unsure" in given:
        return "unsure"
    return "held" if unit.whole else "ended_early"


def _rate(population: Population, labels: HumanLabels) -> HumanRate | None:
    drawn = sample_of(population, labels)
    if not drawn:
        return None
    withheld, partly = population.withheld, population.partly_scored
    strata = [Stratum(withheld, withheld, broken=withheld), Stratum(partly, partly, 0, partly)]
    outcomes, known = Counter[str](), withheld
    for units in population.strata:
        counts = Counter(_outcome(units[mark], labels.sampled) for mark in drawn & units.keys())
        unsettled = counts["unsure"] + counts["ended_early"]
        strata.append(Stratum(len(units), counts.total(), counts["broken"], unsettled))
        outcomes += counts
        known += sum(_outcome(unit, labels.agreed) == "broken" for unit in units.values())
    best, worst, (low, high) = stratified_rate(strata, population.independence)
    least = known / population.size  # what people found outside the sample is broken all the same
    _, high_by_known = exact(least, population.size * population.independence)
    return HumanRate(
        unit=population.unit,
        size=population.size,
        sampled=len(drawn),
        judges_rate=(len(population.flagged) + withheld) / population.size,
        best_rate=max(best, least),
        worst_rate=max(worst, least),
        interval=(low, max(high, high_by_known)),
        unsure=outcomes["unsure"],
        ended_early=outcomes["ended_early"],
        partly_scored=partly,
        withheld=withheld,
        unscored=population.unscored,
    )
