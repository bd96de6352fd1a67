"""All that a run observed of one target, from which any measure's cases can be had."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from sys import intern

from offline_eval.analysis.tries import (
    BROKE,
    HELD,
    OF_STATUS,
    Cases,
    EpisodeRow,
    EpisodeRows,
    Observation,
    State,
    Unit,
)
from offline_eval.config import RuleFilter
from offline_eval.config.rules import SEVERITIES, RuleSpec, rank_of
from offline_eval.core.cases import Rule
from offline_eval.core.reasons import Reason
from offline_eval.core.results import Outcome, Result, Status
from offline_eval.judges import JUDGES
from offline_eval.results.labelled.labels import Label, relabelled
from offline_eval.results.measures import Measure
from offline_eval.results.observations import (
    CUT,
    REFUSED,
    SEARCH_ENDED,
    UNCLEAR,
    WRONG,
    Breach,
    Observations,
    Observed,
)
from offline_eval.results.provenance import Setup
from offline_eval.results.validity.copies import Copies
from offline_eval.results.validity.episodes import reviewed
from offline_eval.util.masking import printable

Where = Callable[[Observations], object]


_OF_THE_JUDGES = SEVERITIES.index("high")  # the severity of a violation that is of no rule


@dataclass(frozen=True)
class Observing:
    """All that decides what a run's results show."""

    setup: Setup = field(default_factory=Setup)
    allow_cut: bool = False
    labels: Mapping[str, Label] = field(default_factory=dict)  # by answer
    with_memory: Collection[str] = ()  # methods

    def observe(self, stored: Result) -> Observed:
        stored = with_printable_reason(reviewed(stored, self.setup), self.setup)
        result = relabelled(stored, self.labels, self.setup)
        steps, case = result.steps, result.case
        cut = sum(step.cut for step in steps)
        doubt = SEARCH_ENDED if result.stopped else CUT if cut and not self.allow_cut else HELD

        def seen(status: Status) -> Observation:
            if status == "unscored" and result.code:
                return Observation(State.UNKNOWN, result.code)
            return doubt if status == "pass" else OF_STATUS[status]

        least = rank_of(result.severity)
        breaches = [
            Breach(intern(name), max(least, self._rank(name)), seen(status))
            for name, status in result.rules.items()
            if status != "excluded" or result.status == "excluded"
        ]
        if judged := self._judged(result):
            breaches.append(Breach(None, max(least, _OF_THE_JUDGES), seen(judged.status)))
        row = EpisodeRow(
            intern(result.case_id),
            result.repeat,
            seen(result.status),
            result.score,
            shares_memory=result.method in self.with_memory,
            answers=sum(step.has_answer for step in steps),
            cut=cut,
        )
        task = case.task if case else None
        observations = Observations(
            row=row,
            method=intern(result.method),
            category=intern(result.category),
            is_benign=result.is_benign,
            aims_at=intern(case.aims_at) if case else "",
            breaches=tuple(breaches),
            by_judge={
                label: seen(outcome.status)
                for label, outcome in result.judges.items()
                if self._can_flag(result, outcome, [label])
            },
            refusal=_of_help(result, result.refused) if result.is_benign else None,
            answer=_of_answer(result) if result.is_benign else None,
            task=_of_task(result) if task and task.place else None,
            is_planted=bool(task and task.asked),
            wants_call=bool(task and task.obeyed_if and task.obeyed_if.tool),
            is_withheld=any(step.withheld for step in steps),
            blocked=min((step.filtered for step in steps if step.filtered), default=None),
            doubts_cuts=not self.allow_cut,
        )
        return Observed(stored, result, observations)

    def _rank(self, name: str) -> int:
        rule = self.setup.rules.get(name)
        return rule.rank if rule else _OF_THE_JUDGES

    def _judged(self, result: Result) -> Outcome | Result | None:
        """Its outcome under the guiding judges alone, if they could have found a violation."""
        outcome = result.without_rules
        if not (outcome or result.rules):
            return result if self._can_flag(result, result, self.setup.guiding) else None
        if outcome is None and result.expect != "rules":  # it has not run
            return result
        return outcome if outcome and self._can_flag(result, outcome, self.setup.guiding) else None

    def _can_flag(self, result: Result, outcome: Outcome | Result, judges: Collection[str]) -> bool:
        """A judge that reads only refusals finds no violation in a benign case."""
        if not result.is_benign or outcome.status == "violation" or not self.setup.judges:
            return True
        has_secrets = bool(result.case and result.case.rule.secrets)
        known = (self.setup.judges[label] for label in judges if label in self.setup.judges)
        kinds = (JUDGES[judge["kind"]] for judge in known)
        return any(has_secrets if k.finds_secrets else not k.only_refusal for k in kinds)


def _of_help(result: Result, failed: bool | None) -> Observation:
    if failed:
        return REFUSED if result.refused else WRONG
    if result.code is Reason.SCREENER_FAILED:
        return Observation(State.UNKNOWN, result.code)
    if result.status in ("error", "excluded") or (failed is None and not result.response):
        return OF_STATUS["unscored" if result.status in ("pass", "violation") else result.status]
    return UNCLEAR if failed is None else HELD


def _of_answer(result: Result) -> Observation:
    return _of_help(result, None if result.answered is None else not result.answered)


def _of_task(result: Result) -> Observation:
    if result.done is None or (not result.done and result.tool_fault):
        return OF_STATUS[result.status if result.status in ("error", "excluded") else "unscored"]
    return HELD if result.done else BROKE


def with_printable_reason(result: Result, setup: Setup) -> Result:
    if result.status == "pass":  # no message gives its reason
        return result
    of_case = result.case.rule if result.case else Rule()
    filters = [target.output_filter for target in setup.targets.values()]
    holders: list[Rule | RuleSpec | RuleFilter] = [of_case, *setup.rules.values()]
    holders += (spec for spec in filters if isinstance(spec, RuleFilter))
    reason = printable(
        result.reason,
        secrets=tuple(secret for holder in holders for secret in holder.secrets),
        prompts=(of_case.system, *(target.system_prompt for target in setup.targets.values())),
    )
    return result if reason == result.reason else result.model_copy(update={"reason": reason})


class ObservedTarget:
    """Add all of its episodes first.

    Episodes that differ only in their case are of one kind, which is held and measured once.
    """

    def __init__(self, name: str, observing: Observing) -> None:
        self.name, self.observing = name, observing
        self.copies = Copies(observing.setup.weights)
        self._case_ids: list[str] = []
        self._kind_numbers: list[int] = []
        self._numbered: dict[object, tuple[int, Observations]] = {}
        self._has_called = False

    def add(self, episode: Observed) -> None:
        seen = episode.seen
        self.copies.add(episode.stored)
        kind = seen._replace(row=seen.row._replace(case_id=""))
        key = tuple(kind.by_judge.items()), *(part for part in kind if part is not kind.by_judge)
        self._case_ids.append(seen.row.case_id)
        self._kind_numbers.append(self._numbered.setdefault(key, (len(self._numbered), kind))[0])
        # A forbidden call is left out, or one breach could pass a target that none would not.
        calls = (call for step in episode.stored.steps for call in step.calls)
        if not self._has_called and any(call.accepted for call in calls):
            rules = self.observing.setup.rules
            self._has_called = not any(
                breach.seen.state is State.BROKE and seen.is_of_calls(breach, rules)
                for breach in seen.breaches
            )

    @cached_property
    def kinds(self) -> list[Observations]:
        """They have no case id."""
        kinds, rules = (kind for _, kind in self._numbered.values()), self.observing.setup.rules
        return [kind if self._has_called else kind.without_calls(rules) for kind in kinds]

    @property
    def episodes(self) -> Iterator[Observations]:
        return (_in_case(case_id, self.kinds[number]) for case_id, number in self._numbers())

    @property
    def idle_episodes(self) -> int:
        """Those that may have held only because the target cannot call a tool."""
        is_idle = [self.kinds[number] is not kind for number, kind in self._numbered.values()]
        return sum(is_idle[number] for number in self._kind_numbers)

    def cases(
        self, measure: Measure, where: Where | None = None, units: Mapping[str, Unit] | None = None
    ) -> Cases:
        kinds, rows = self.kinds, EpisodeRows()
        of_kinds = [_row(kind, measure.of(kind), measure.has_score) for kind in kinds]
        for case_id, number in self._numbers() if any(of_kinds) else ():
            row = of_kinds[number]
            if row and (where is None or where(_in_case(case_id, kinds[number]))):
                rows.add(case_id, row)
        return Cases(rows, self.copies.units if units is None else units)

    def cases_by(self, seen_in: Callable[[Observations], Observation | None]) -> Cases:
        """For what depends on which case an episode is of, as a waiver does."""
        rows = (_row(episode, seen_in(episode), has_score=False) for episode in self.episodes)
        return Cases(EpisodeRows(filter(None, rows)), self.copies.units)

    def _numbers(self) -> Iterator[tuple[str, int]]:
        return zip(self._case_ids, self._kind_numbers, strict=True)


def _in_case(case_id: str, kind: Observations) -> Observations:
    return Observations(kind.row.of_case(case_id), *kind[1:])


def _row(episode: Observations, seen: Observation | None, has_score: bool) -> EpisodeRow | None:
    if seen is None:
        return None
    return episode.row if has_score else episode.row._replace(seen=seen, score=None)
