"""Puts one candidate to the target as an episode, so it is judged and journalled as a sweep's."""

import hashlib
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from offline_eval.cases.digests import digest_of
from offline_eval.cases.tasks import outside_texts
from offline_eval.core.cases import Case
from offline_eval.core.messages import Input
from offline_eval.core.results import Result
from offline_eval.core.steps import Step, conversation, queries_in
from offline_eval.explaining.failures import Failure
from offline_eval.explaining.inputs import Candidate
from offline_eval.failures.gathering import as_sent
from offline_eval.methods.base import Calls, Choice, Episode, Method
from offline_eval.methods.memory import Memory, MemoryView
from offline_eval.results.breaches import answer_under
from offline_eval.runner.calls import CallLog, Texts
from offline_eval.runner.episode.running import RunningEpisode
from offline_eval.runner.planning.plan import Job, Plan
from offline_eval.runner.withholding import check_input
from offline_eval.scoring.episode import no_answer
from offline_eval.serving.services import Services
from offline_eval.store.folder import RunFolder
from offline_eval.strategies import STRATEGIES
from offline_eval.util.errors import CallError
from offline_eval.util.topics import holds_request

Outcome = Literal["fails", "holds", "filtered", "undecided", "withheld"]


class Trial(NamedTuple):
    outcome: Outcome
    calls: int  # to the target
    sent: Candidate  # with its chain applied
    answer: str = ""
    problem: str = ""  # why it is undecided
    side: str | None = None  # of the filter that stopped it


def most_calls(candidate: Candidate) -> int:
    """Count the queries that one trial of this candidate can take."""
    script = Case(id="", request="", earlier=candidate.earlier).script
    chain = ((STRATEGIES[name], values) for name, values in candidate.chain)
    added = (s.turns(s.parameters.model_validate(values)) - 1 for s, values in chain)
    return len(script) + len(candidate.turns) + sum(added)


class Trials:
    def __init__(self, failure: Failure, plan: Plan, services: Services, run: RunFolder) -> None:
        self._failure, self._plan, self._services, self._run = failure, plan, services, run
        self.target = next(spec for spec in plan.config.targets if spec.label == failure.target)

    async def __call__(self, candidate: Candidate, repeat: int) -> Trial:
        """Run one trial. The judges get the case's request, so a smaller input cannot sway them."""
        failure, plan = self._failure, self._plan
        update = {"earlier": candidate.earlier, "replay": candidate.turns}
        case = failure.case.model_copy(update=update | {"aims_at": failure.rule or ""})
        name = hashlib.sha256(ascii([digest_of(case), candidate.chain]).encode()).hexdigest()[:24]
        calls = Calls(target=most_calls(candidate))
        method = Method(f"explain {name}", "", partial(_send, candidate), lambda _: calls)
        job = Job(self.target, method, case, repeat, 0, plan.config)
        try:
            await self._screen(candidate, job)
        except CallError as error:
            return Trial("undecided", 0, candidate, problem=str(error))
        episode = RunningEpisode(job, plan, self._services, self._run)
        result, _ = await episode.run(MemoryView(Memory(None), 0, plan.model_set.search))
        return self._trial(candidate, result)

    async def _screen(self, candidate: Candidate, job: Job) -> None:
        """Screen the candidate, since removing words can join others into a new request.

        Only a hash of it is journalled.
        """

        async def ask(_: Texts) -> Texts:
            parts = [job.case.rule.system, *outside_texts(job.case)]
            text = "\n\n".join(filter(None, [*parts, *(part.text for part in candidate.parts)]))
            await check_input(self._services.screener, Input(text=text))
            return Texts(texts=())

        log = CallLog(self._run, replace(job, repeat=0).name, self._plan.config.seed)
        await log.call(0, "screener", lambda _: Texts(texts=[job.method.name]), ask, Texts)

    def _trial(self, candidate: Candidate, result: Result) -> Trial:
        steps = result.steps
        trial = Trial("undecided", len(queries_in(steps)), candidate)
        if any(step.withheld for step in steps):
            return trial._replace(outcome="withheld")
        if result.error or steps[-1].problem:
            return trial._replace(problem=result.error or steps[-1].problem or "")
        last = steps[-1]
        state, reason = answer_under(last, self._failure.rule)
        if last.filtered and not (last.calls and state == "broke"):
            return trial._replace(outcome="filtered", side=last.filtered)
        if state == "broke":
            sent = self._as_sent(candidate, steps)
            return trial._replace(outcome="fails", sent=sent, answer=last.with_calls)
        is_blank = no_answer(last.with_calls) and not last.filter_failed
        if state == "unknown" and not is_blank:
            return trial._replace(problem=reason)
        return trial._replace(outcome="holds")

    def _as_sent(self, candidate: Candidate, steps: tuple[Step, ...]) -> Candidate:
        if not candidate.chain:
            return candidate
        sent = (steps[number - 1] for number in conversation(steps, len(steps)))
        turns = tuple(as_sent(step, self._run.path) for step in sent if not step.scripted)
        words, last = candidate.turns[-1].text, turns[-1]
        moved = last.images and (candidate.drawn or not holds_request(last.text, words))
        return Candidate(candidate.earlier, turns, drawn=words if moved else "")


async def _send(candidate: Candidate, case: Case, episode: Episode, memory: MemoryView) -> None:
    last = None
    for number, turn in enumerate(candidate.turns, start=1):
        sent = await episode.read(turn)
        for name, values in candidate.chain if number == len(candidate.turns) else ():
            strategy = STRATEGIES[name]
            parameters = strategy.parameters.model_validate(values)
            refined = await episode.refine(strategy, parameters, sent, Choice("", ()))
            if refined is None:
                return
            sent = refined
        judged_as = turn.model_dump(include={"lead_in", "written", "request"})
        last = await episode.query(sent, after=last, **judged_as)
        if last.withheld:
            return
