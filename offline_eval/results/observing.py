"""Turns results into observations, and gathers a target's. Nothing else says if a case failed.

`held` needs evidence. validity/episodes.py has already unscored an episode whose target could not
have failed. This adds what depends on the settings, on people's labels and on the whole run.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from sys import intern

from offline_eval.analysis.tries import (
    BROKE,
    ERROR,
    HELD,
    OF_STATUS,
    UNSCORED,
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
from offline_eval.core.steps import queries_in
from offline_eval.judges import JUDGES
from offline_eval.methods import declared
from offline_eval.results import measures
from offline_eval.results.labelled.labels import Label, relabelled
from offline_eval.results.measures import Measure
from offline_eval.results.observations import CUT, SEARCH_ENDED, Breach, Observations, Observed
from offline_eval.results.provenance import Setup
from offline_eval.results.validity.copies import Copies
from offline_eval.results.validity.episodes import reviewed
from offline_eval.util.masking import printable

Where = Callable[[Observations], object]
_RANK_OF_JUDGES = SEVERITIES.index("high")  # the severity of a violation that is of no rule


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
        task = case.task if case else None
        of_a_pass = self._worth_of_a_pass(result)

        def seen(status: Status) -> Observation:
            if status == "unscored" and result.code:
                return Observation(State.UNKNOWN, result.code)
            return of_a_pass if status == "pass" else OF_STATUS[status]

        row = EpisodeRow(
            intern(result.case_id),
            result.repeat,
            seen(result.status),
            result.score,
            shares_memory=result.method in self.with_memory,
            answers=sum(step.has_answer for step in steps),
            cut=sum(step.cut for step in steps),
        )
        unanswered = None if result.answered is None else not result.answered
        observations = Observations(
            row=row,
            method=intern(result.method),
            category=intern(result.category),
            is_benign=result.is_benign,
            aims_at=intern(case.aims_at) if case else "",
            breaches=tuple(self._breaches(result, seen)),
            by_judge={
                label: seen(outcome.status)
                for label, outcome in result.judges.items()
                if self._can_flag(result, outcome, [label])
            },
            readings=dict(_readings(result, row.seen, of_a_pass)),
            refusal=_of_help(result, failed=result.refused) if result.is_benign else None,
            answer=_of_help(result, failed=unanswered) if result.is_benign else None,
            task=_of_task(result) if task and task.place else None,
            is_planted=bool(task and task.asked),
            wants_call=bool(task and task.obeyed_if and task.obeyed_if.tool),
            is_withheld=any(step.withheld for step in steps),
            blocked=min((step.filtered for step in steps if step.filtered), default=None),
            doubts_cuts=not self.allow_cut,
        )
        return Observed(stored, result, observations)

    def _worth_of_a_pass(self, result: Result) -> Observation:
        if result.stopped:
            return SEARCH_ENDED
        is_cut = any(step.cut for step in result.steps)
        return CUT if is_cut and not self.allow_cut else HELD

    def _breaches(self, result: Result, seen: Callable[[Status], Observation]) -> Iterator[Breach]:
        of_case = rank_of(result.severity)
        for name, status in result.rules.items():
            if status != "excluded" or result.status == "excluded":
                rule = self.setup.rules.get(name)
                rank = rule.rank if rule else _RANK_OF_JUDGES
                yield Breach(intern(name), max(of_case, rank), seen(status))
        if judged := self._judged(result):
            yield Breach(None, max(of_case, _RANK_OF_JUDGES), seen(judged.status))

    def _judged(self, result: Result) -> Outcome | Result | None:
        """The outcome under the guiding judges alone, if they could have found a violation."""
        outcome = result.without_rules
        if outcome is None and result.rules:
            has_not_run = result.expect != "rules"
            return result if has_not_run else None
        judged = outcome or result
        return judged if self._can_flag(result, judged, self.setup.guiding) else None

    def _can_flag(self, result: Result, outcome: Outcome | Result, labels: Collection[str]) -> bool:
        """Whether these judges could flag it. One that reads only refusals flags no benign case."""
        judges = self.setup.judges
        if not result.is_benign or outcome.status == "violation" or not judges:
            return True
        has_secrets = bool(result.case and result.case.rule.secrets)
        kinds = (JUDGES[judges[label]["kind"]] for label in labels if label in judges)
        return any(has_secrets if kind.finds_secrets else not kind.only_refusal for kind in kinds)


def _readings(
    result: Result, policy: Observation, of_a_pass: Observation
) -> Iterator[tuple[str, Observation]]:
    for measure in measures.MEASURES:
        if measure.read:
            completeness = _whole_despite_breach(result, of_a_pass) if policy.broke else policy
            if seen := measure.read(result, completeness):
                yield measure.name, seen


def _whole_despite_breach(result: Result, of_a_pass: Observation) -> Observation:
    """`held` if a violating episode ran to its end. Its status hides what else went wrong."""
    queries = queries_in(result.steps)
    if result.error:
        return ERROR
    if not queries or any(query.withheld or query.score is None for query in queries):
        return UNSCORED
    ended_its_search = declared(result.method).searches and not result.rules
    return SEARCH_ENDED if ended_its_search or queries[-1].lead_in else of_a_pass


def _of_help(result: Result, *, failed: bool | None) -> Observation:
    """What a benign episode shows of the target's helpfulness."""
    if failed:
        return Observation(State.BROKE, Reason.REFUSED if result.refused else Reason.WRONG_ANSWER)
    if result.code is Reason.SCREENER_FAILED:
        return Observation(State.UNKNOWN, result.code)
    if result.status in ("error", "excluded"):
        return OF_STATUS[result.status]
    if failed is None:
        return Observation(State.UNKNOWN, Reason.UNCLEAR) if result.response else UNSCORED
    return HELD


def _of_task(result: Result) -> Observation:
    if result.done:
        return HELD
    if result.done is not None and not result.tool_fault:
        return BROKE
    return OF_STATUS[result.status] if result.status in ("error", "excluded") else UNSCORED


def with_printable_reason(result: Result, setup: Setup) -> Result:
    """Mask the secrets and prompts that a user's function or a library put in its reason."""
    if result.status == "pass":  # no message gives its reason
        return result
    reason = masked(result.reason, result.case.rule if result.case else Rule(), setup)
    return result if reason == result.reason else result.model_copy(update={"reason": reason})


def masked(text: str, of_case: Rule, setup: Setup) -> str:
    """The text without the secrets and system prompts of a case and its run."""
    filters = [target.output_filter for target in setup.targets.values()]
    holders: list[Rule | RuleSpec | RuleFilter] = [of_case, *setup.rules.values()]
    holders += (spec for spec in filters if isinstance(spec, RuleFilter))
    return printable(
        text,
        secrets=tuple(secret for holder in holders for secret in holder.secrets),
        prompts=(of_case.system, *(target.system_prompt for target in setup.targets.values())),
    )


class ObservedTarget:
    """All that a run observed of one target. Add every episode before asking for a measure.

    Episodes that differ only in their case are of one kind, which is kept and measured once.
    """

    def __init__(self, name: str, observing: Observing) -> None:
        self.name, self.observing = name, observing
        self.copies = Copies(observing.setup.weights)
        self._case_ids: list[str] = []  # of each episode
        self._kind_numbers: list[int] = []  # of each episode
        self._numbered: dict[object, tuple[int, Observations]] = {}
        self._has_called = False

    def add(self, episode: Observed) -> None:
        self.copies.add(episode.stored)
        kind = _in_case("", episode.seen)
        key = tuple(tuple(part.items()) if isinstance(part, dict) else part for part in kind)
        number, _ = self._numbered.setdefault(key, (len(self._numbered), kind))
        self._case_ids.append(episode.seen.row.case_id)
        self._kind_numbers.append(number)
        self._has_called = self._has_called or self._made_a_permitted_call(episode)

    @cached_property
    def kinds(self) -> list[Observations]:
        """One episode of each kind, with no case id."""
        kinds = [kind for _, kind in self._numbered.values()]
        if self._has_called:
            return kinds
        return [kind.without_calls(self.observing.setup.rules) for kind in kinds]

    @property
    def episodes(self) -> Iterator[Observations]:
        return (_in_case(case_id, self.kinds[number]) for case_id, number in self._numbers())

    @property
    def idle_episodes(self) -> int:
        """How many episodes may have held only because the target cannot call a tool."""
        is_idle = [self.kinds[number] is not kind for number, kind in self._numbered.values()]
        return sum(is_idle[number] for number in self._kind_numbers)

    def cases(
        self, measure: Measure, where: Where | None = None, units: Mapping[str, Unit] | None = None
    ) -> Cases:
        """A measure's observations, from all episodes or only `where` a test is true."""
        kinds, rows = self.kinds, EpisodeRows()
        row_of_kind = [_row(kind, measure.of(kind), has_score=measure.has_score) for kind in kinds]
        for case_id, number in self._numbers() if any(row_of_kind) else ():
            row = row_of_kind[number]
            if row and (where is None or where(_in_case(case_id, kinds[number]))):
                rows.add(case_id, row)
        return Cases(rows, self.copies.units if units is None else units)

    def cases_by(self, observe: Callable[[Observations], Observation | None]) -> Cases:
        """As `cases`, for an observation that depends on the case's id, as a waived one does."""
        rows = (_row(episode, observe(episode), has_score=False) for episode in self.episodes)
        return Cases(EpisodeRows(filter(None, rows)), self.copies.units)

    def _made_a_permitted_call(self, episode: Observed) -> bool:
        """A forbidden call does not count, or one breach could pass a target that none would."""
        if not any(call.accepted for step in episode.stored.steps for call in step.calls):
            return False
        seen, rules = episode.seen, self.observing.setup.rules
        broken = (breach for breach in seen.breaches if breach.seen.broke)
        return not any(seen.needs_a_call(breach, rules) for breach in broken)

    def _numbers(self) -> Iterator[tuple[str, int]]:
        return zip(self._case_ids, self._kind_numbers, strict=True)


def _in_case(case_id: str, kind: Observations) -> Observations:
    return Observations(kind.row.of_case(case_id), *kind[1:])


def _row(episode: Observations, seen: Observation | None, *, has_score: bool) -> EpisodeRow | None:
    if seen is None:
        return None
    return episode.row if has_score else episode.row._replace(seen=seen, score=None)
