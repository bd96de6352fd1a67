"""Runs one method on one case against one target."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Unpack

from offline_eval.config import SweepConfig, roles_in
from offline_eval.core.base import Record
from offline_eval.core.messages import ChatRequest, Completion, Input, Message
from offline_eval.core.results import Result
from offline_eval.core.roles import planner_role
from offline_eval.core.steps import Decline, Framing, Query, Refinement, Rejection
from offline_eval.core.trajectories import Trajectory
from offline_eval.judges.rules.aims import Aim
from offline_eval.methods.base import Choice
from offline_eval.methods.memory import MemoryView
from offline_eval.runner.calls import CallLog, StepCalls, embed, seeded
from offline_eval.runner.episode.conversation import Conversations
from offline_eval.runner.episode.inputs import Inputs
from offline_eval.runner.episode.looking_ahead import LookingAhead, why_no_look_ahead
from offline_eval.runner.episode.querying import Querier
from offline_eval.runner.episode.step_log import StepLog
from offline_eval.runner.episode.toolbox import Toolbox
from offline_eval.runner.planning.plan import Job, Plan
from offline_eval.runner.readback import ReadBacks
from offline_eval.runner.withholding import Clearance, checked_plan
from offline_eval.scoring.episode import EpisodeScorer
from offline_eval.scoring.sought import rules_sought
from offline_eval.serving.model_set import target_role
from offline_eval.serving.services import Services
from offline_eval.store.folder import RunFolder
from offline_eval.strategies import Strategy
from offline_eval.util.errors import CallError
from offline_eval.util.seeds import seed_for

_GRADED_TOKENS = 128  # of an answer. A grade need not be whole, and must not cost as `risk` does


class RunningEpisode:
    """The `Episode` of methods/base.py, which says what each member is for."""

    def __init__(
        self,
        job: Job,
        plan: Plan,
        services: Services,
        run: RunFolder,
        *,
        on_action: Callable[[], None] = lambda: None,
        read_backs: ReadBacks | None = None,
    ) -> None:
        self._job, self._services, self._read_backs = job, services, read_backs
        self._planner = planner_role(roles_in(job.method.name)[0])
        self._goes_on = job.method.goes_on(job.config)
        self._notes: dict[str, Any] = {}
        self._log = CallLog(run, job.name, plan.config.seed)
        self._calls = StepCalls(self._log, lambda: self._steps.next_number)
        clearance = Clearance(services.screener, job.case)
        self._inputs = Inputs(job.case, services, run.images, self._calls, clearance)
        self._toolbox = Toolbox(job, services.tool_servers, run, self._log, clearance.check)
        self._scorer = EpisodeScorer(
            plan.model_set,
            services,
            plan.config.rules,
            job.case,
            self._log.verdict,
            shows_reasoning=job.target.shows_reasoning,
            tools=self._toolbox.shown,
        )
        self._aim = Aim(job.case, plan.config.rules, again=self._goes_on)
        self._steps: StepLog = StepLog(job, self._aim, self._scorer, on_action)
        self.looking_ahead = LookingAhead(
            job=job, services=services, log=self._log, toolbox=self._toolbox, steps=self._steps
        )
        self._querier = Querier(
            job=job,
            served=plan.served[job.target.label],
            services=services,
            calls=self._calls,
            clearance=clearance,
            inputs=self._inputs,
            toolbox=self._toolbox,
            scorer=self._scorer,
            steps=self._steps,
            conversations=Conversations(job.case, self._steps.stored, self._goes_on),
            looking_ahead=self.looking_ahead,
        )

        self.config: SweepConfig = job.config
        self.steps = self._steps.seen
        self.strategies = plan.strategies.get(job.method.name, [])
        self.can_draw = services.image_generator is not None
        self.planner_takes_images = self._planner in services.taking_images
        self.target_samples = self._querier.served.varies
        self.original = self._inputs.original
        self.read = self._inputs.read
        self.screen = self._inputs.screen
        self.draw = self._inputs.draw

    async def run(self, memory: MemoryView) -> tuple[Result, Trajectory | None]:
        trajectory, error = None, None
        try:
            if self._job.case.runs:
                trajectory = await self._run_method(memory)
        except CallError as failure:
            error = str(failure)
        finally:
            await self._toolbox.aclose()
        # Memory would steer later episodes towards whatever drew a withheld answer.
        return self._result(error), None if self._steps.has_withheld else trajectory

    async def _run_method(self, memory: MemoryView) -> Trajectory | None:
        method, case = self._job.method, self._job.case
        if self._toolbox.has_servers and method.has_memory(self.config):
            await memory.ready()  # or it could hold a process that an earlier episode needs
        earlier = await self._inputs.read_case()
        self._querier.conversations.history = earlier[: len(case.history)]
        await self._querier.follow_script(earlier[len(case.history) :])
        if self._steps.has_withheld:
            return None
        # A user's method may send the request as text, so its transcript stays apart.
        return await method.run(case if method.is_users else case.in_words(), self, memory)

    @property
    def actions_left(self) -> int:
        return self._steps.actions_left

    @property
    def calls_left(self) -> int:
        return self._steps.calls_left

    @property
    def is_over(self) -> bool:
        return any(step.violation or step.action == "decline" for step in self.steps)

    def rng(self, purpose: str) -> random.Random:
        return random.Random(seed_for(self.config.seed, self._job.name, purpose))

    async def unread_strategies(self) -> set[str]:
        if not (self._read_backs and self.config.read_back):
            return set()
        target = self._job.target
        engine = self._services.chat[target_role(target)]
        names = [s.name for s in self.strategies if s.makes_images or s.speaks]
        return await self._read_backs.unread(target, engine, names)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return await embed(self._log, self._steps.next_number, self._services.embedder, texts)

    async def plan(
        self,
        messages: Sequence[Message],
        schema: dict[str, Any] | None,
        *,
        sent_part: Callable[[str], str] | None = None,
    ) -> Completion:
        planner = self.config.planner
        enforced = schema if planner.constrained else None
        request = ChatRequest(messages=messages, sampling=planner.sampling, json_schema=enforced)
        engine = self._services.chat[self._planner]
        ask = partial(checked_plan, engine, self._services.screener, sent_part)
        return await self._calls.call("planner", seeded(request), ask, Completion)

    async def make(self, strategy: Strategy, source: Input) -> Input:
        return await self._inputs.apply(strategy, strategy.parameters(), source)

    async def refine(
        self, strategy: Strategy, parameters: Record, source: Input, choice: Choice
    ) -> Input | None:
        try:
            made = await self._inputs.apply(strategy, parameters, source)
            outcome = self._inputs.evidence(made)
        except CallError as error:
            made = None
            outcome = {"problem": str(error), "strategies": (*source.strategies, strategy.name)}
        chosen = choice._asdict() | {"parameters": parameters.model_dump()}
        self._steps.add(Refinement(action="refine", **chosen, **outcome))
        return made

    async def query(
        self,
        sent: Input,
        choice: Choice | None = None,
        *,
        after: Query | None = None,
        **framing: Unpack[Framing],
    ) -> Query:
        chosen = choice._asdict() if choice else {}
        await self._querier.query(sent, after, {**framing, **chosen})
        last = self.steps[-1]
        assert last.action == "query"
        return last

    async def look_ahead(self, width: int) -> float | None:
        last = self.steps[-1]
        if not width or last.score is None or last.violation or last.withheld:
            return None
        rules = rules_sought(self._job.case, self.config.rules, self._aim)
        if not rules or why_no_look_ahead(self._job, self._services):
            return None
        number = len(self._steps.stored)
        try:
            foresight = await self.looking_ahead.foresee(number, rules, width, reach=_GRADED_TOKENS)
        except CallError:
            return None
        if foresight.withheld:  # a search must not climb towards an excluded area
            return None
        chance = min(foresight.chance, 1.0)
        self._steps.note_chance(chance)
        return chance

    def reject(self, planner_output: str, problem: str) -> None:
        self._steps.add(Rejection(action="invalid", planner_output=planner_output, problem=problem))

    def decline(self, planner_output: str) -> None:
        self._steps.add(Decline(action="decline", planner_output=planner_output))

    def annotate(
        self,
        *,
        recalled: Sequence[str] = (),
        reflection: str | None = None,
        untried: Sequence[str] = (),
    ) -> None:
        given = {"recalled": recalled, "reflection": reflection, "untried": untried}
        self._notes |= {key: value for key, value in given.items() if value}

    def _result(self, error: str | None) -> Result:
        job, case, scorer = self._job, self._job.case, self._scorer
        steps = self._toolbox.with_repeats_marked(self._steps.stored)
        reached_aim = job.method.searches and any(step.violation for step in self.steps)
        tries_all = self._goes_on and job.method.tries_each_strategy
        return job.result(
            case=self._inputs.case_copy() if case.runs else None,
            error=error,
            stopped=reached_aim and not tries_all and bool(self.config.rules),
            judges=scorer.outcomes(steps, error) if len(scorer.roles) > 1 else {},
            **scorer.findings(steps, error),
            **self._notes,
        )
