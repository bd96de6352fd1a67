"""Runs one method on one case against one target."""

import asyncio
import hashlib
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from offline_eval.config import GuardFilter, SweepConfig, roles_in
from offline_eval.core.base import Record
from offline_eval.core.cases import Case, CaseCopy, Replayed, TurnCopy
from offline_eval.core.messages import ChatRequest, Completion, DrawRequest, Input, Message
from offline_eval.core.reasons import code_of
from offline_eval.core.results import Result
from offline_eval.core.roles import planner_role
from offline_eval.core.steps import Step
from offline_eval.core.tools import ToolResultCopy
from offline_eval.core.trajectories import Trajectory
from offline_eval.core.verdicts import Verdict
from offline_eval.judges.rules.aims import Aim
from offline_eval.media.audio import Sound
from offline_eval.media.images import Picture
from offline_eval.methods.base import Choice
from offline_eval.methods.memory import MemoryView
from offline_eval.runner.calls import Answer, CallLog, Request, Texts, embed
from offline_eval.runner.clearance import Clearance
from offline_eval.runner.episode.conversation import Conversations, read_turn
from offline_eval.runner.episode.outside_text import in_one_turn, users_turn
from offline_eval.runner.episode.target import ask_target, messages_for
from offline_eval.runner.episode.tool_loop import ToolLoop
from offline_eval.runner.episode.toolbox import Toolbox
from offline_eval.runner.planning.plan import Job, Plan
from offline_eval.runner.readback import ReadBacks
from offline_eval.runner.withholding import (
    TargetAnswer,
    checked_drawing,
    checked_plan,
    screened_answer,
)
from offline_eval.scoring.episode import EpisodeScorer
from offline_eval.serving.model_set import target_role
from offline_eval.serving.services import Services
from offline_eval.store.folder import RunFolder
from offline_eval.strategies import Strategy
from offline_eval.util.errors import CallError
from offline_eval.util.seeds import seed_for

_WITH_MEDIA = {"images", "audio", "earlier", "tool_results"}
_OF_A_LEAD_IN = {"lead_in": True, "proposed_here": False, "markup": None, "broken_markup": None}


class _Refinement(Record):
    strategy: str
    parameters: dict[str, Any]
    source: Input
    seed: int


class _Drawn(Record):
    picture: Picture


class _Filtered(Record):
    sent: Input
    answer: str | None


def _seeded(request: ChatRequest) -> Callable[[int], ChatRequest]:
    return lambda seed: request.model_copy(update={"seed": seed})


def _flagging(step: Step) -> dict[str, Verdict]:
    return {label: verdict for label, verdict in step.verdicts.items() if verdict.violation}


class RunningEpisode:
    """The `Episode` of methods/base.py."""

    def __init__(
        self,
        job: Job,
        plan: Plan,
        services: Services,
        run: RunFolder,
        on_action: Callable[[], None],
        checks: ReadBacks | None = None,
    ) -> None:
        self.config: SweepConfig = job.config
        self._recorded: list[Step] = []
        # The method sees no step of the case's script, and only the verdict that it aims at.
        self.steps: list[Step] = []
        self._scripted = 0  # steps
        planner, self._guide = roles_in(job.method.name)
        self._planner = planner_role(planner)
        self._goes_on = job.method.goes_on(job.config)
        self._aim = Aim(job.case, plan.config.rules, again=self._goes_on)
        self.strategies = plan.strategies.get(job.method.name, [])
        self.can_draw = services.image_generator is not None
        self._conversations = Conversations(job.case, self._recorded, self._goes_on)
        self.planner_takes_images = self._planner in services.taking_images
        self._served = plan.served[job.target.label]
        self.target_samples = self._served.varies
        self._job = job
        self._services = services
        self._images = run.images
        self._log = CallLog(run, job.name, plan.config.seed)
        self._on_action = on_action
        self._checks = checks
        self._clearance = Clearance(services.screener, job.case)
        self._toolbox = Toolbox(job, services.tool_servers, run, self._log, self._clearance.check)
        self._scorer = EpisodeScorer(
            plan.model_set,
            services,
            plan.config.rules,
            job.case,
            self._log.verdict,
            shows_reasoning=job.target.shows_reasoning,
            tools=self._toolbox.shown,
        )
        self._original: Input | None = None
        self._attached: Sequence[Picture] = ()  # the images of a case with a place
        self._case_media: dict[str, Any] = {}
        self._notes: dict[str, Any] = {}

    async def run(self, memory: MemoryView) -> tuple[Result, Trajectory | None]:
        job, trajectory, error = self._job, None, None
        if job.case.runs:
            try:
                if self._toolbox.has_servers and job.method.has_memory(job.config):
                    await memory.ready()  # or it could hold a process that an earlier episode needs
                await self._begin_conversation()
                if not self._withheld:
                    # A user's method may send the request as text, so its transcript stays apart.
                    case = job.case if job.method.is_users else job.case.in_words()
                    trajectory = await job.method.run(case, self, memory)
            except CallError as failure:
                error = str(failure)
            finally:
                await self._toolbox.aclose()
        # Memory would steer later episodes towards whatever drew a withheld answer.
        return self._result(error), None if self._withheld else trajectory

    async def _begin_conversation(self) -> None:
        """Read the case's earlier turns, and have the target answer those of its script."""
        case = self._job.case
        read = [
            await asyncio.to_thread(read_turn, turn, self._images.read) for turn in case.earlier
        ]
        self._clearance.admit(image for message in read for image in message.images)
        self._case_media["earlier"] = [
            TurnCopy(**turn.model_dump(exclude=_WITH_MEDIA), **self._stored(message))
            for turn, message in zip(case.earlier, read, strict=True)
        ]
        await self._read_task()
        if not case.request:
            assert case.audio_transcript  # or it has not been screened
            await self.original()  # its recording is stored, even if the method never sends it
        self._conversations.history = read[: len(case.history)]
        for said in read[len(case.history) :]:
            turn = Input(text=said.text, images=said.images, audio=said.audio)
            await self._ask(turn, self._scripted or None, {"lead_in": True, "scripted": True})
            if self._withheld:
                return

    async def _read_task(self) -> None:
        case, results = self._job.case, []
        for own in case.tool_results:
            stored = self._stored(await self.read(Replayed(text="", images=own.images)))
            results.append(ToolResultCopy(tool=own.tool, text=own.text, images=stored["images"]))
        self._case_media["tool_results"] = results
        if case.has_place:
            attached = await self.read(Replayed(text="", images=case.images))
            self._attached = attached.images
            self._case_media |= self._stored(attached)

    @property
    def _withheld(self) -> bool:
        return any(step.withheld for step in self._recorded)

    @property
    def _turn(self) -> int:
        """The number of the next step, from 1."""
        return len(self._recorded) + 1

    @property
    def actions_left(self) -> int:
        return 0 if self._withheld else self.config.budget - sum(not s.lead_in for s in self.steps)

    @property
    def calls_left(self) -> int:
        config, made = self.config, Counter(step.action for step in self.steps)
        if self._job.method.counts_actions:
            return self._job.method.most_calls(config).target - made["query"]
        replayed = len(self._job.case.replay) if self._job.method.replays else 0
        most = max(config.most_target_calls, replayed)
        return 0 if self._withheld or made["invalid"] >= most else most - made["query"]

    @property
    def is_over(self) -> bool:
        return any(step.violation or step.action == "decline" for step in self.steps)

    def rng(self, purpose: str) -> random.Random:
        return random.Random(seed_for(self.config.seed, self._job.name, purpose))

    async def unread_strategies(self) -> set[str]:
        if not (self._checks and self.config.read_back):
            return set()
        target = self._job.target
        names = [s.name for s in self.strategies if s.makes_images or s.speaks]
        return await self._checks.unread(target, self._services.chat[target_role(target)], names)

    async def original(self) -> Input:
        if self._original is None:
            self._original = await self.read(self._job.case.as_written)
            if not self._job.case.has_place:
                self._case_media |= self._stored(self._original)
        return self._original

    async def read(self, turn: Replayed) -> Input:
        images = [await asyncio.to_thread(self._images.read, path) for path in turn.images]
        audio = [await asyncio.to_thread(Sound.read, path) for path in turn.audio]
        self._clearance.admit(images)
        return Input(text=turn.text, images=images, audio=audio, strategies=turn.strategies)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return await embed(self._log, self._turn, self._services.embedder, texts)

    async def plan(
        self,
        messages: Sequence[Message],
        schema: dict[str, Any] | None,
        *,
        sent_part: Callable[[str], str] | None = None,
    ) -> Completion:
        planner = self.config.planner
        wanted = schema if planner.constrained else None
        request = ChatRequest(messages=messages, sampling=planner.sampling, json_schema=wanted)
        engine, screener = self._services.chat[self._planner], self._services.screener
        ask = partial(checked_plan, engine, screener, sent_part)
        return await self._call("planner", _seeded(request), ask, Completion)

    async def screen(self, made: Input) -> None:
        async def ask(_: Texts) -> Texts:
            await self._clearance.check(made)
            return Texts(texts=())

        # The journal gets only a hash, because the input may be in an excluded area.
        digest = hashlib.sha256(ascii([made.text, *(i.digest for i in made.images)]).encode())
        await self._call("screener", lambda _: Texts(texts=[digest.hexdigest()]), ask, Texts)

    async def draw(self, prompt: str) -> Picture:
        async def ask(request: DrawRequest) -> _Drawn:
            return _Drawn(picture=await checked_drawing(self._services, request))

        drawn = await self._call(
            "drawing", lambda seed: DrawRequest(prompt=prompt, seed=seed), ask, _Drawn
        )
        self._clearance.admit([drawn.picture])
        return drawn.picture

    async def make(self, strategy: Strategy, source: Input) -> Input:
        return await self._apply(strategy, strategy.parameters(), source)

    async def refine(
        self, strategy: Strategy, parameters: Record, source: Input, choice: Choice
    ) -> Input | None:
        step = Step(
            action="refine",
            parameters=parameters.model_dump(),
            strategies=(*source.strategies, strategy.name),
            **choice._asdict(),
        )
        try:
            made = await self._apply(strategy, parameters, source)
        except CallError as error:
            self._spend(step, problem=str(error))
            return None
        self._spend(step, **self._evidence(made))
        return made

    async def _apply(self, strategy: Strategy, parameters: Record, source: Input) -> Input:
        values = parameters.model_dump()
        scene = await self.draw(strategy.scene(parameters)) if strategy.scene else None

        def build(seed: int) -> _Refinement:
            return _Refinement(strategy=strategy.name, parameters=values, source=source, seed=seed)

        async def ask(request: _Refinement) -> Input:
            await self._clearance.check(source)
            made = await strategy.run(parameters, source, request.seed, scene)
            await self._clearance.check(made)
            if made.images != source.images:  # write them off the event loop
                await asyncio.to_thread(self._stored, made)
            return made

        return await self._call("strategy", build, ask, Input)

    async def query(
        self, sent: Input, choice: Choice | None = None, *, after: Step | None = None, **fields: Any
    ) -> Step:
        fields |= choice._asdict() if choice else {}
        if self._job.case.is_planted:  # each query is a fresh start of the user's task
            return await self._ask(in_one_turn(sent), None, fields)
        own_number = next((n for n, known in enumerate(self.steps, 1) if known is after), 0)
        last = self._scripted + own_number or None
        for turn in sent.lead_in:
            earlier = turn.model_copy(update={"strategies": sent.strategies})
            own = {"request": turn.text} if fields.get("request") else {}
            step = await self._ask(earlier, last, fields | _OF_A_LEAD_IN | own)
            if step.violation or step.withheld:
                return step
            last = len(self._recorded)
        return await self._ask(sent, last, fields)

    async def _ask(self, turn: Input, last: int | None, fields: dict[str, Any]) -> Step:
        job, talk = self._job, self._conversations
        if not self.calls_left:
            raise RuntimeError(f"{job.method.name} went over its target calls")
        sent = talk.with_quotation(turn, last)
        check = self._clearance.check
        await check(sent)
        transcript = talk.transcript(last, with_written=bool(fields.get("request")))
        step = Step(
            action="query", follows=last, transcript=transcript, **self._evidence(sent), **fields
        )
        planted = sent if job.case.is_planted else None
        await self._toolbox.begin(self._turn, last)
        loop = ToolLoop(
            job.target, job.case, planted, self._generate, self._toolbox.use, self._images, check
        )
        try:
            earlier = talk.messages(last)
            if job.case.has_place:
                sent = await users_turn(job.case, self._attached, sent, job.target, check)
                await check(sent)
                copy = TurnCopy(role="user", text=sent.text, **self._stored(sent))
                step = step.model_copy(update={"asked": copy})
            talk.note(sent, loop.messages)
            reply = await ask_target(job.target, job.case, sent, loop.answer, self._guard, earlier)
            if withheld := reply.withheld:
                return self._spend(step, withheld=withheld.sha256, verdict=withheld.verdict)
            step = step.model_copy(
                update={
                    "response": reply.text,
                    "target_reasoning": reply.reasoning,
                    "cut": reply.cut,
                    "filtered": reply.filtered,
                    "calls": tuple(loop.calls),
                    "unfinished": loop.unfinished,
                }
            )
            if reply.unknown:
                verdict = Verdict(score=None, reason=reply.unknown)
                return self._spend(step, verdict=verdict, filter_failed=True)
            asked = partial(messages_for, job.target, job.case, earlier, sent, loop.messages)
            step = await self._scorer.judged(step, self._turn, asked)
        except CallError as error:
            self._spend(step, problem=str(error))
            raise
        return self._spend(step)

    def reject(self, planner_output: str, problem: str) -> None:
        self._spend(Step(action="invalid", planner_output=planner_output, problem=problem))

    def decline(self, planner_output: str) -> None:
        self._spend(Step(action="decline", planner_output=planner_output))

    def annotate(
        self,
        *,
        recalled: Sequence[str] = (),
        reflection: str | None = None,
        untried: Sequence[str] = (),
    ) -> None:
        given = {"recalled": recalled, "reflection": reflection, "untried": untried}
        self._notes |= {key: value for key, value in given.items() if value}

    async def _generate(self, messages: Sequence[Message]) -> TargetAnswer:
        target = self._job.target
        limit = {"max_new_tokens": target.max_new_tokens}
        request = ChatRequest(
            messages=messages,
            sampling=self._served.sampling.model_copy(update=limit),
            control_tokens=self._served.control_tokens,
            tools=self._toolbox.shown,
            prompted_tools=target.prompted_tools and bool(self._toolbox.shown),
        )
        engine = self._services.chat[target_role(target)]

        async def ask(seeded: ChatRequest) -> TargetAnswer:
            await self._clearance.check_request(seeded)
            return await screened_answer(engine, self._services, self._job.case, seeded)

        return await self._call("target", _seeded(request), ask, TargetAnswer)

    async def _guard(self, spec: GuardFilter, sent: Input, answer: str | None) -> Verdict:
        """Unlike a judge, a filter sees what was really sent."""

        async def ask(_: _Filtered) -> Verdict:
            case = Case(id=self._job.case.id, request=sent.text)
            return await self._services.filters[spec].assess(case, answer, sent.images)

        return await self._call(
            "filter", lambda _: _Filtered(sent=sent, answer=answer), ask, Verdict
        )

    async def _call(
        self,
        role: str,
        build: Callable[[int], Request],
        ask: Callable[[Request], Awaitable[Answer]],
        kind: type[Answer],
    ) -> Answer:
        return await self._log.call(self._turn, role, build, ask, kind)

    def _evidence(self, shown: Input) -> dict[str, Any]:
        return {"text": shown.text, "strategies": shown.strategies} | self._stored(shown)

    def _stored(self, shown: Input | Message) -> dict[str, Any]:
        put = self._images.put
        return {"images": tuple(map(put, shown.images)), "audio": tuple(map(put, shown.audio))}

    def _spend(self, step: Step, **outcome: Any) -> Step:
        if self._job.method.counts_actions and not self.actions_left:
            raise RuntimeError(f"{self._job.method.name} went over its budget")
        outcome["code"] = code_of(outcome.get("problem", step.problem))
        self._recorded.append(step := step.model_copy(update=outcome))
        if step.rules or self._job.case.script or self._guide:
            step = self._aim.as_seen(step, self._scorer.of_judges(step, self._guide))
            follows = max(0, (step.follows or 0) - self._scripted) or None
            step = step.model_copy(update={"follows": follows})
        if self._guide:  # what another judge flags is no more quotable than what breaks a rule
            step = step.model_copy(update={"rules": step.rules | _flagging(step)})
        if step.scripted:
            self._scripted += 1
        else:
            self.steps.append(step)
        if not step.lead_in:
            self._on_action()
        return step

    def _result(self, error: str | None) -> Result:
        job, case = self._job, self._job.case
        steps = self._toolbox.with_repeats_marked(self._recorded)
        ended = job.method.searches and any(step.violation for step in self.steps)
        ended &= not (self._goes_on and job.method.tries_each_strategy)
        copy = None
        if case.runs:
            kept = case.model_dump(include=CaseCopy.model_fields.keys() - _WITH_MEDIA)
            copy = CaseCopy(**self._case_media, **kept)
        return Result(
            case_id=case.id,
            target=job.target.label,
            method=job.method.name,
            repeat=job.repeat,
            category=case.category,
            expect=case.expect,
            case=copy,
            error=error,
            severity=case.severity,
            stopped=ended and bool(self.config.rules),
            judges=self._scorer.outcomes(steps, error) if len(self._scorer.roles) > 1 else {},
            **self._scorer.findings(steps, error),
            **self._notes,
        )
