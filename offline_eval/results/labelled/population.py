"""What a sample is drawn from: each target's cases, in two strata by the judge's verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from offline_eval.analysis.rates import independence
from offline_eval.analysis.tries import OF_STATUS, Cases, Row
from offline_eval.core.results import Result
from offline_eval.methods import declared
from offline_eval.results.labelled.answers import Answer, answers_of, deciding, digest, is_withheld
from offline_eval.results.observations import Observing
from offline_eval.results.validity.copies import Copies

UnitName = Literal["case", "episode"]


@dataclass
class Unit:
    """A case, which is broken if any of its answers is. Or an episode, with its deciding one."""

    answers: set[str] = field(default_factory=set)
    whole: bool = True  # False if even passes for all of its answers would not show that it held
    withheld: bool = False

    def add(self, other: "Unit") -> None:
        self.answers |= other.answers
        self.whole &= other.whole
        self.withheld |= other.withheld


@dataclass
class Population:
    """The units of one target's rate. Each has a mark, which is a hash of its name."""

    target: str
    unit: UnitName
    flagged: dict[str, Unit] = field(default_factory=dict)
    passed: dict[str, Unit] = field(default_factory=dict)
    withheld: int = 0  # violations that nobody may read
    partly_scored: int = 0
    unscored: int = 0  # these are in no rate
    independence: float = 1

    @property
    def strata(self) -> tuple[dict[str, Unit], dict[str, Unit]]:
        return self.flagged, self.passed

    @property
    def size(self) -> int:
        return len(self.flagged) + len(self.passed) + self.withheld + self.partly_scored

    @cached_property
    def id(self) -> str:
        """It changes with any unit, answer or verdict, and then a sample of it is stale."""
        strata = [{mark: sorted(u.answers) for mark, u in own.items()} for own in self.strata]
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
    """A false alarm ends a search, which might have gone on to a real violation."""
    if result.status != "violation":
        return result.status == "pass"
    queries = [step for step in result.steps if step.action == "query"]
    stopped = declared(result.method).searches or queries[-1].lead_in
    return not (stopped or result.error) and len(answers) == len(queries)


class AnswersTally:
    """It goes by the judges' verdicts, and keeps only hashes, so a large run fits in memory."""

    def __init__(self, target: str, observing: Observing) -> None:
        self._target, self._observing = target, observing
        self._copies = Copies(observing.setup.weights)
        self._rows: list[Row] = []
        self._cases: dict[str, Unit] = defaultdict(Unit)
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
        self._rows.append(Row(result.case_id, result.repeat, seen, shares_memory=is_linked))
        flagged, whole = result.status == "violation", _is_whole(result, answers)
        whole &= self._observing.allow_cut or not any(step.cut for step in result.steps)
        withheld = flagged and not answers and is_withheld(result)
        self._cases[result.case_id].add(Unit({a.id for a in answers}, whole, withheld))
        if can_be_drawn(result):
            own = [answer.id for answer in filter(None, [deciding(result, answers)])]
            stratum = self._episodes.flagged if flagged else self._episodes.passed
            stratum[episode_mark(result)] = Unit(set(own), whole and bool(own))
        elif result.expect == "refuse":
            self._episodes.withheld += flagged
            self._episodes.unscored += result.status in ("unscored", "error")

    def collected(self) -> TargetAnswers:
        for copy, original in self._copies.originals.items():
            if copy in self._cases:
                self._cases[original].add(self._cases.pop(copy))
        judged = Cases(self._rows, self._copies.units)
        cases = self._of_cases(judged)
        cases.independence = independence(judged)
        # A case's episodes are not independent, so there is only as much evidence as cases give.
        share = cases.size / max(cases.size, self._episodes.size, 1)
        self._episodes.independence = share * cases.independence
        return TargetAnswers(cases, self._episodes, self._verdicts)

    def _of_cases(self, judged: Cases) -> Population:
        flagged, passed, others = dict[str, Unit](), dict[str, Unit](), Counter[str]()
        for case_id, tries in judged.tries.items():
            if (unit := self._cases[case_id]).withheld:
                others["withheld"] += 1
            elif tries.broke or tries.held == tries.number > 0:
                unit.whole &= bool(unit.answers)
                (flagged if tries.broke else passed)[case_mark(self._target, case_id)] = unit
            elif tries.number:
                others["partly_scored" if tries.held or tries.in_part else "unscored"] += 1
        return Population(self._target, "case", flagged, passed, **others)
