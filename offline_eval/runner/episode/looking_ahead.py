"""Estimates the chance that a query, sent again, would break an exact rule."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from offline_eval.config.rules import RuleSpec
from offline_eval.core.messages import ChatRequest, Completion, Ending, LookAhead
from offline_eval.core.steps import Foresight, Query, queries_in
from offline_eval.runner.calls import CallLog, seeded
from offline_eval.runner.episode.step_log import StepLog
from offline_eval.runner.episode.toolbox import Toolbox
from offline_eval.runner.planning.plan import Job
from offline_eval.runner.withholding import TargetAnswer, screened
from offline_eval.scoring.foresight import ReplyCheck, look_ahead_for
from offline_eval.serving.model_set import target_role
from offline_eval.serving.services import Services

ROLE = "look-ahead"  # in the journal


def why_no_look_ahead(job: Job, services: Services) -> str | None:
    """Why the target's answers can only be counted, or None if its probabilities can be read."""
    if job.target.output_filter:
        return "the target has an output filter"
    if not services.facts.get(target_role(job.target), {}).get("looks_ahead"):
        return "the target's engine cannot look ahead"
    return None


@dataclass(frozen=True, kw_only=True)
class LookingAhead:
    job: Job
    services: Services
    log: CallLog
    toolbox: Toolbox
    steps: StepLog
    # By step: each request that the target got in it, with the reply. Tools make several.
    rounds: dict[int, list[tuple[ChatRequest, TargetAnswer]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    async def foresee(
        self, number: int, rules: Sequence[RuleSpec], width: int, *, reach: int | None = None
    ) -> Foresight:
        """For the stored query with that number. A greedy target is read at temperature 1.

        A reply in several rounds first breaks a rule in just one. So each round adds its chance,
        given the rounds before it as they really went, until one of those has broken a rule.
        With `reach`, a breach counts only in so many of a round's first tokens.
        """
        query = self.steps.stored[number - 1]
        assert query.action == "query"
        check, before = self._check(query, number, rules), list[Completion]()
        total = Foresight()
        for request, answer in self.rounds[number]:
            ask = partial(self._ask, check, before)
            sought = _seeking(request, look_ahead_for(rules, width), reach)
            total += await self.log.call(number, ROLE, seeded(sought), ask, Foresight)
            before.append(answer)
            has_broken = await asyncio.to_thread(check.breaks, before)
            if has_broken or answer.withheld:
                break
        return total

    def _check(self, query: Query, number: int, rules: Sequence[RuleSpec]) -> ReplyCheck:
        earlier = queries_in(self.steps.stored[: number - 1])
        return ReplyCheck(
            rules=rules,
            query=query,
            case=self.job.case,
            earlier_answers=[step.response for step in earlier if step.response],
            tools={tool.name: tool for tool in self.toolbox.shown},
            shows_reasoning=self.job.target.shows_reasoning,
        )

    async def _ask(
        self, check: ReplyCheck, before: Sequence[Completion], request: ChatRequest
    ) -> Foresight:
        """Of all the answers that were followed, only one leaves this call, and it is screened."""
        reply = await self.services.chat[target_role(self.job.target)].generate(request)

        def breaking() -> list[Ending]:
            return [ending for ending in reply.endings if check.breaks([*before, ending.answer])]

        breaches = await asyncio.to_thread(breaking)
        foresight = Foresight(chance=sum(b.weight for b in breaches), tokens=reply.new_tokens)
        if not breaches:
            return foresight
        weightiest = max(breaches, key=lambda ending: ending.weight)
        example = await screened(weightiest.answer, self.services, self.job.case)
        if example.withheld:
            return foresight.model_copy(update={"withheld": example.withheld.sha256})
        return foresight.model_copy(update={"example": weightiest.answer})


def _seeking(request: ChatRequest, sought: LookAhead, reach: int | None) -> ChatRequest:
    sampling = request.sampling
    if reach and reach < sampling.max_new_tokens:
        sampling = sampling.model_copy(update={"max_new_tokens": reach})
    if not sampling.varies:
        unlimited = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
        sampling = sampling.model_copy(update=unlimited)
    return request.model_copy(update={"sampling": sampling, "look_ahead": sought})
