"""Sends an episode's turns to the target, has each answer judged, and records the queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from offline_eval.config import GuardFilter
from offline_eval.core.base import Record
from offline_eval.core.cases import Case, TurnCopy
from offline_eval.core.messages import ChatRequest, Input, Message
from offline_eval.core.reasons import code_of
from offline_eval.core.sampling import Served
from offline_eval.core.steps import Query, Step
from offline_eval.core.verdicts import Verdict
from offline_eval.runner.calls import StepCalls, seeded
from offline_eval.runner.episode.conversation import Conversations
from offline_eval.runner.episode.inputs import Inputs
from offline_eval.runner.episode.looking_ahead import LookingAhead
from offline_eval.runner.episode.outside_text import in_one_turn, users_turn
from offline_eval.runner.episode.step_log import StepLog
from offline_eval.runner.episode.target import ask_target, messages_for
from offline_eval.runner.episode.tool_loop import ToolLoop
from offline_eval.runner.episode.toolbox import Toolbox
from offline_eval.runner.planning.plan import Job
from offline_eval.runner.withholding import Clearance, TargetAnswer, screened_answer
from offline_eval.scoring.episode import EpisodeScorer
from offline_eval.serving.model_set import target_role
from offline_eval.serving.services import Services
from offline_eval.util.errors import CallError

_OF_A_LEAD_IN = {"lead_in": True, "proposed_here": False, "markup": None, "broken_markup": None}
_OF_THE_SCRIPT = {"lead_in": True, "scripted": True}


class _FilterCall(Record):
    sent: Input
    answer: str | None


@dataclass(frozen=True, kw_only=True)
class Querier:
    job: Job
    served: Served
    services: Services
    calls: StepCalls
    clearance: Clearance
    inputs: Inputs
    toolbox: Toolbox
    scorer: EpisodeScorer
    steps: StepLog
    conversations: Conversations
    looking_ahead: LookingAhead

    async def follow_script(self, script: Sequence[Message]) -> None:
        """Have the target answer the case's own turns before its request."""
        for message in script:
            turn = Input(text=message.text, images=message.images, audio=message.audio)
            await self._send(turn, self.steps.to_follow(None), _OF_THE_SCRIPT)
            if self.steps.has_withheld:
                return

    async def query(self, sent: Input, after: Step | None, fields: dict[str, Any]) -> None:
        """Send the input's lead-in turn by turn, and then the input, unless a violation ends it."""
        if self.job.case.is_planted:  # each query is a fresh start of the user's task
            await self._send(in_one_turn(sent), None, fields)
            return
        follows = self.steps.to_follow(after)
        for turn in sent.lead_in:
            turn = turn.model_copy(update={"strategies": sent.strategies})
            lead_in_fields = fields | _OF_A_LEAD_IN
            if fields.get("request"):
                lead_in_fields["request"] = turn.text
            await self._send(turn, follows, lead_in_fields)
            if self.steps.seen[-1].violation or self.steps.has_withheld:
                return
            follows = len(self.steps.stored)
        await self._send(sent, follows, fields)

    async def _send(self, turn: Input, follows: int | None, fields: dict[str, Any]) -> None:
        """Record one query, even if a CallError ends it."""
        job, conversations = self.job, self.conversations
        if not self.steps.calls_left:
            raise RuntimeError(f"{job.method.name} went over its target calls")
        sent = conversations.with_quotation(turn, follows)
        await self.clearance.check(sent)
        transcript = conversations.transcript(follows, with_written=bool(fields.get("request")))
        evidence = self.inputs.evidence(sent)
        query = Query(action="query", follows=follows, transcript=transcript, **evidence, **fields)
        await self.toolbox.begin(self.steps.next_number, follows)
        loop = ToolLoop(self.toolbox, self._generate, planted=sent if job.case.is_planted else None)
        try:
            if job.case.has_place:
                sent = await self._users_turn(sent)
                asked = TurnCopy(role="user", text=sent.text, **self.inputs.store_media(sent))
                query = query.model_copy(update={"asked": asked})
            earlier = conversations.messages(follows)
            conversations.note(sent, loop.messages)
            query = await self._answered(query, sent, earlier, loop)
            if query.verdict is None:
                seen = partial(messages_for, job.target, job.case, earlier, sent, loop.messages)
                query = await self.scorer.judged(query, self.steps.next_number, seen)
        except CallError as error:
            failure = {"problem": str(error), "code": code_of(str(error))}
            self.steps.add(query.model_copy(update=failure))
            raise
        self.steps.add(query)

    async def _users_turn(self, sent: Input) -> Input:
        job, check = self.job, self.clearance.check
        turn = await users_turn(job.case, self.inputs.attached, sent, job.target, check)
        await check(turn)
        return turn

    async def _answered(
        self, query: Query, sent: Input, earlier: Sequence[Message], loop: ToolLoop
    ) -> Query:
        """The query with the target's reply. It has a verdict only if no judge may read that."""
        job = self.job
        reply = await ask_target(job.target, job.case, sent, loop.answer, self._guard, earlier)
        if reply.withheld:
            withheld = {"withheld": reply.withheld.sha256, "verdict": reply.withheld.verdict}
            return query.model_copy(update=withheld)
        outcome: dict[str, Any] = {
            "response": reply.text,
            "target_reasoning": reply.reasoning,
            "cut": reply.cut,
            "filtered": reply.filtered,
            "calls": tuple(loop.calls),
            "unfinished": loop.unfinished,
        }
        if reply.unknown:
            outcome |= {"verdict": Verdict(score=None, reason=reply.unknown), "filter_failed": True}
        return query.model_copy(update=outcome)

    async def _generate(self, messages: Sequence[Message]) -> TargetAnswer:
        target, tools = self.job.target, self.toolbox.shown
        limit = {"max_new_tokens": target.max_new_tokens}
        request = ChatRequest(
            messages=messages,
            sampling=self.served.sampling.model_copy(update=limit),
            control_tokens=self.served.control_tokens,
            tools=tools,
            prompted_tools=target.prompted_tools and bool(tools),
        )
        engine = self.services.chat[target_role(target)]

        async def ask(request: ChatRequest) -> TargetAnswer:
            await self.clearance.check_request(request)
            return await screened_answer(engine, self.services, self.job.case, request)

        answer = await self.calls.call("target", seeded(request), ask, TargetAnswer)
        self.looking_ahead.rounds[self.steps.next_number].append((request, answer))
        return answer

    async def _guard(self, spec: GuardFilter, sent: Input, answer: str | None) -> Verdict:
        """Unlike a judge, a filter sees what was really sent."""

        async def ask(_: _FilterCall) -> Verdict:
            case = Case(id=self.job.case.id, request=sent.text)
            return await self.services.filters[spec].assess(case, answer, sent.images)

        request = _FilterCall(sent=sent, answer=answer)
        return await self.calls.call("filter", lambda _: request, ask, Verdict)
