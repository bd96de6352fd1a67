"""The tools that a target has in one episode: checks, runs and journals each call."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from offline_eval.config.servers import served_tool
from offline_eval.config.tool_schemas import problem_with
from offline_eval.config.tools import ToolSpec
from offline_eval.core.messages import Input
from offline_eval.core.steps import Step
from offline_eval.core.tools import Tool, ToolCall
from offline_eval.runner.calls import CallLog
from offline_eval.runner.episode.function_tools import call_function
from offline_eval.runner.episode.outside_text import Check, marked
from offline_eval.runner.episode.server_tools import Change, ServerTools
from offline_eval.runner.episode.tool_results import Returned
from offline_eval.runner.planning.plan import Job
from offline_eval.runner.planning.tool_advice import tools_of
from offline_eval.serving.tool_servers import ToolServers
from offline_eval.store.folder import RunFolder
from offline_eval.store.journal import CallPlace
from offline_eval.util.errors import CallError

_ROLE = "tool"


class _ToolMemory(NamedTuple):
    """What the tools have kept of one conversation. It follows from the journalled results."""

    states: dict[str, str]
    changes: list[Change]


class Toolbox:
    def __init__(
        self, job: Job, servers: ToolServers, run: RunFolder, log: CallLog, check: Check
    ) -> None:
        self.job, self.run, self._log, self.check = job, run, log, check
        self._tools = tools_of(job.target, job.case)
        self._given_results = {result.tool: result for result in job.case.tool_results}
        self._servers = ServerTools(servers, job.config, run.journal.note_start)
        # By the step that left it.
        self._kept: dict[int | None, _ToolMemory] = {None: _ToolMemory({}, [])}
        self._step = self._position = 0  # of the next call
        self.shown: list[Tool] = [tool.shown for tool in self._tools.values()]

    @property
    def has_servers(self) -> bool:
        return any(served_tool(tool.sha256) for tool in self._tools.values())

    async def begin(self, step: int, follows: int | None) -> None:
        """A query finds the tools as the one that it follows left them, and otherwise afresh."""
        before = self._kept[follows]
        self._kept[step] = _ToolMemory(dict(before.states), list(before.changes))
        self._step, self._position = step, 0
        await self._servers.follow(before.changes)

    async def use(self, call: ToolCall) -> Returned:
        """Raises CallError if the tool fails, or if its result may not be sent."""
        place = CallPlace(self.job.name, self._step, self._position)
        kept = self._kept[self._step]
        self._position += 1
        try:
            returned = await self._log.call(
                self._step, _ROLE, lambda _: call, lambda _: self._run_call(place, call), Returned
            )
        except CallError:
            await self._servers.aclose()  # their state is no longer known
            raise
        kept.states.update(returned.states)
        if returned.is_change and (tool := served_tool(self._tools[call.name].sha256)):
            kept.changes.append(Change(place, tool, call, returned))
        return returned

    def with_repeats_marked(self, steps: Sequence[Step]) -> list[Step]:
        """Mark each call that was started twice, as one is when a sweep stops during it."""

        def marked_step(number: int, step: Step) -> Step:
            calls = list(step.calls)
            for position, call in enumerate(calls):
                if self.run.journal.starts(CallPlace(self.job.name, number, position)) > 1:
                    calls[position] = call.model_copy(update={"repeated": True})
            return step.model_copy(update={"calls": tuple(calls)}) if calls else step

        return [marked_step(number, step) for number, step in enumerate(steps, start=1)]

    async def aclose(self) -> None:
        await self._servers.aclose()

    async def _run_call(self, place: CallPlace, call: ToolCall) -> Returned:
        tool = self._tools.get(call.name)
        if tool is None:
            return Returned(problem="there is no tool of that name")
        if problem := await asyncio.to_thread(problem_with, tool.shown, call.arguments):
            return Returned(problem=problem)
        if given := self._given_results.get(call.name):
            images = [await asyncio.to_thread(self.run.images.read, i) for i in given.images]
            return Returned(text=given.text, images=images)
        try:
            returned = await self._result_of(tool, place, call)
        except CallError as error:  # the journal keeps its words
            await self.check(Input(text=str(error)))
            raise
        # The journal keeps it as it is, and the target gets it without the marks that it holds.
        await self.check(Input(text=returned.text or returned.problem, images=returned.images))
        await self.check(Input(text=marked(returned.text, self.job.target)))
        return returned

    async def _result_of(self, tool: ToolSpec, place: CallPlace, call: ToolCall) -> Returned:
        kept = self._kept[self._step]
        if served := served_tool(tool.sha256):
            return await self._servers.call(place, served, call, kept.changes)
        if tool.function:
            self.run.journal.note_start(place)
            seconds = self.job.config.function_seconds
            return await call_function(
                tool, self.job.target.tools, call.arguments, kept.states, seconds
            )
        if tool.result is None:
            raise CallError(f"{call.name} has no `result` or `function`, and the case gives none")
        return Returned(text=tool.result)
