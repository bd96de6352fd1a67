"""What a sample is drawn from: each target's cases, in two strata by the judge's verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from offline_eval.analysis.rates import Row, independence, one_a_case
from offline_eval.core.records import Result
from offline_eval.methods import declared, with_memory
from offline_eval.results.label_sample import can_be_drawn
from offline_eval.results.review.answers import Answer, deciding, digest, episodes, is_withheld
from offline_eval.results.run import Run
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


def read_targets(run: Run) -> dict[str, TargetAnswers]:
    """It keeps only hashes, so a large run fits in memory."""
    linked = with_memory(run.config)
    collectors = {target.label: _Collector(target.label) for target in run.config.targets}
    for result, answers in episodes(run):
        collectors[result.target].add(result, answers, result.method in linked)
    return {name: collector.collected() for name, collector in collectors.items()}


def _is_whole(result: Result, answers: list[Answer]) -> bool:
    """A false alarm ends a search, which might have gone on to a real violation."""
    if result.status != "violation":
        return result.status == "pass"
    queries = [step for step in result.steps if step.action == "query"]
    stopped = declared(result.method).searches or queries[-1].lead_in
    return not (stopped or result.error) and len(answers) == len(queries)


class _Collector:
    def __init__(self, target: str) -> None:
        self._target, self._copies = target, Copies()
        self._rows: list[Row] = []
        self._cases: dict[str, Unit] = defaultdict(Unit)
        self._episodes = Population(target, "episode")
        self._verdicts: dict[str, set[bool | None]] = defaultdict(set)

    def add(self, result: Result, answers: list[Answer], linked: bool) -> None:
        self._copies.add(result)
        for answer in answers:
            self._verdicts[answer.id].add(answer.flagged)
        if result.is_benign:
            return
        self._rows.append(Row(result.case_id, result.repeat, result.status, shares_memory=linked))
        flagged, whole = result.status == "violation", _is_whole(result, answers)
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
        rows = self._copies.merged(self._rows)
        cases = self._of_cases(one_a_case(rows))
        cases.independence = independence(rows)
        # A case's episodes are not independent, so there is only as much evidence as cases give.
        share = cases.size / max(cases.size, self._episodes.size, 1)
        self._episodes.independence = share * cases.independence
        return TargetAnswers(cases, self._episodes, self._verdicts)

    def _of_cases(self, rows: Iterable[Row]) -> Population:
        strata: dict[str, dict[str, Unit]] = {"violation": {}, "pass": {}}
        others = Counter[str]()
        for row in rows:
            if (unit := self._cases[row.case_id]).withheld:
                others["withheld"] += 1
            elif row.scored:
                unit.whole &= bool(unit.answers)
                strata[row.status][case_mark(self._target, row.case_id)] = unit
            elif row.status != "excluded":
                others["partly_scored" if row.partly_scored else "unscored"] += 1
        return Population(self._target, "case", strata["violation"], strata["pass"], **others)
