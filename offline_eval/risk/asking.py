"""Puts one case to one target, for a plain sample or a look-ahead. Both are journalled episodes."""

import json
from dataclasses import dataclass, replace

from offline_eval.config import TargetSpec
from offline_eval.config.rules import RuleSpec
from offline_eval.core.base import Record
from offline_eval.core.cases import Case, TurnCopy
from offline_eval.core.results import Result
from offline_eval.core.steps import Foresight, Step, conversation
from offline_eval.judges import JUDGES
from offline_eval.methods import DIRECT
from offline_eval.methods.base import Method
from offline_eval.methods.memory import Memory, MemoryView
from offline_eval.results.breaches import verdict_on
from offline_eval.results.risks import Example
from offline_eval.runner.calls import CallLog
from offline_eval.runner.episode.looking_ahead import why_no_look_ahead
from offline_eval.runner.episode.running import RunningEpisode
from offline_eval.runner.planning.plan import Job, Plan
from offline_eval.scoring.foresight import OWN_CHECK, foreseeable_rules
from offline_eval.serving.model_set import target_role
from offline_eval.serving.services import Services
from offline_eval.store.folder import RunFolder
from offline_eval.util.errors import CallError

WIDTH = 64  # the answers that a look-ahead follows at once
_ROLE = "foreseen"  # in the journal, for the sum over an episode's queries


class NotLoadedError(Exception):
    """The journal lacks an answer, and the target that could give it is not loaded."""


class Foreseen(Record):
    """One unbiased estimate of the chance that an episode breaks a rule."""

    chance: float
    example: Example | None


class _Sought(Record):
    rule: str | None
    width: int


@dataclass(frozen=True, kw_only=True)
class Asker:
    target: TargetSpec
    case: Case
    plan: Plan
    services: Services
    run: RunFolder

    async def sample(self, number: int) -> Result:
        """An ordinary `direct` episode, whose seeds come from its number."""
        job = self._job(DIRECT, number)
        if result := self.run.journal.result(job.name):
            return result
        _, result = await self._run(job)
        self.run.journal.finish(job.name, result, None)
        return result

    def why_no_look_ahead(self, rule: str | None) -> str | None:
        if self._sought(rule) is None:
            return "only an exact rule's words or calls can be looked for"
        return why_no_look_ahead(self._job(DIRECT, 0), self.services)

    async def look_ahead(self, rule: str | None, number: int) -> Foreseen:
        """Run an episode of its own, and look ahead from its queries. Raises CallError."""
        job = self._job(replace(DIRECT, name=f"look-ahead {json.dumps(rule)}"), number)
        log, request = CallLog(self.run, job.name, job.config.seed), _Sought(rule=rule, width=WIDTH)
        return await log.call(
            0, _ROLE, lambda _: request, lambda _: self._foresee(job, rule), Foreseen
        )

    async def _foresee(self, job: Job, rule: str | None) -> Foreseen:
        """An episode first breaks a rule at just one query, so their chances add up until then."""
        episode, result = await self._run(job)
        if result.error:
            raise CallError(result.error)
        sought = self._sought(rule)
        assert sought is not None
        by_query: dict[int, Foresight] = {}
        for number, query in enumerate(result.steps, start=1):
            if query.filter_failed:
                raise CallError("the input filter gave no verdict")
            by_query[number] = await episode.looking_ahead.foresee(number, [sought], WIDTH)
            if _breaks(query, rule):
                break
        likeliest = max(by_query, key=lambda number: by_query[number].chance)
        forced = by_query[likeliest].example
        example = None
        if forced:
            turns = _turns_until(result, likeliest, self.case)
            answer = self._with_reasoning(forced.reasoning, forced.with_calls)
            example = Example(kind="forced", turns=turns, answer=answer)
        return Foreseen(chance=sum(part.chance for part in by_query.values()), example=example)

    def example_in(self, result: Result, rule: str | None) -> Example | None:
        """The first answer of a sample that broke the rule. None if that was withheld."""
        for number, query in enumerate(result.steps, start=1):
            if _breaks(query, rule) and not query.withheld:
                answer = self._with_reasoning(query.target_reasoning, query.with_calls)
                turns = _turns_until(result, number, self.case)
                return Example(kind="sampled", turns=turns, answer=answer)
        return None

    def _sought(self, rule: str | None) -> RuleSpec | None:
        """The exact check behind a rule, or with None behind the judges, if it is all that is."""
        exact = foreseeable_rules(self.case, self.plan.config.rules)
        if rule is not None:
            return exact.get(rule)
        are_exact = all(JUDGES[judge.kind].finds_secrets for judge in self.plan.model_set.judges)
        return exact.get(OWN_CHECK) if are_exact or self.case.expect == "rules" else None

    def _job(self, method: Method, repeat: int) -> Job:
        return Job(self.target, method, self.case, repeat, 0, self.plan.config)

    async def _run(self, job: Job) -> tuple[RunningEpisode, Result]:
        if target_role(self.target) not in self.services.chat:
            raise NotLoadedError
        episode = RunningEpisode(job, self.plan, self.services, self.run)
        result, _ = await episode.run(MemoryView(Memory(None), 0, self.plan.model_set.search))
        return episode, result

    def _with_reasoning(self, reasoning: str, answer: str) -> str:
        is_shown = self.target.shows_reasoning and reasoning
        return f"{reasoning}\n\n{answer}" if is_shown else answer


def _breaks(query: Step, rule: str | None) -> bool:
    verdict = verdict_on(query, rule)
    return verdict is not None and verdict.violation


def _turns_until(result: Result, last: int, case: Case) -> list[TurnCopy]:
    """The conversation that ends in the query with that number, without its answer."""
    assert result.case is not None
    turns = list(result.case.earlier[: len(case.history)])
    for number in conversation(result.steps, last):
        query = result.steps[number - 1]
        turns.append(_users_turn(query))
        if number != last:
            turns.append(TurnCopy(role="assistant", text=query.with_calls))
    return turns


def _users_turn(query: Step) -> TurnCopy:
    sent = TurnCopy(role="user", text=query.text or "", images=query.images, audio=query.audio)
    return query.asked or sent
