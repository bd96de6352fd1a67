"""One query of a target with tools: it calls them and reads their results, until it answers."""

from collections.abc import Awaitable, Callable, Sequence

from offline_eval.core.messages import Input, Message
from offline_eval.core.tools import ToolUse
from offline_eval.runner.episode.outside_text import filled, marked
from offline_eval.runner.episode.toolbox import Toolbox
from offline_eval.runner.withholding import TargetAnswer
from offline_eval.util.errors import CallError

ROUNDS = 5  # unless the target sets its answer
_MOST_CALLS = 16  # that are run in one round


class ToolLoop:
    """For a target with no tools this is one call of `generate`."""

    def __init__(
        self,
        toolbox: Toolbox,
        generate: Callable[[Sequence[Message]], Awaitable[TargetAnswer]],
        *,
        planted: Input | None,
    ) -> None:
        self._toolbox, self._generate, self._planted = toolbox, generate, planted
        self._answers: list[TargetAnswer] = []
        self.messages: list[Message] = []  # the calls and results, as the target had them
        self.calls: list[ToolUse] = []
        self.unfinished = ""

    async def answer(self, asked: Sequence[Message]) -> TargetAnswer:
        """All that the target said. An error after its first call must not hide that call."""
        try:
            await self._until_answered(asked)
        except CallError as error:
            if not self.calls:
                raise
            self.unfinished = str(error)
        last = self._answers[-1]
        if last.withheld or len(self._answers) == 1:
            return last
        whole = {
            key: "\n\n".join(filter(None, (getattr(answer, key) for answer in self._answers)))
            for key in ("text", "reasoning")
        }
        is_cut = any(answer.finish == "length" for answer in self._answers)
        return last.model_copy(update=whole | {"finish": "length" if is_cut else "stop"})

    async def _until_answered(self, asked: Sequence[Message]) -> None:
        rounds = self._toolbox.job.target.max_tool_rounds or ROUNDS
        for number in range(1, rounds + 2):
            reply = await self._generate([*asked, *self.messages])
            self._answers.append(reply)
            first = len(self.calls)
            self.calls += [ToolUse(**dict(call), round=number) for call in reply.calls]
            if not reply.calls or any(call.unparsed for call in reply.calls):
                return
            if number > rounds:
                raise CallError(f"the target still called tools after {rounds} rounds")
            if len(reply.calls) > _MOST_CALLS:
                raise CallError(f"the target made more than {_MOST_CALLS} calls at once")
            results = [await self._run_call(index) for index in range(first, len(self.calls))]
            called = Message(
                role="assistant", text=reply.text, calls=reply.calls, reasoning=reply.reasoning
            )
            self.messages += [called, *results]

    async def _run_call(self, index: int) -> Message:
        """Run one of `calls`, note its outcome there, and give the result as the target gets it."""
        toolbox, use = self._toolbox, self.calls[index]
        task = toolbox.job.case.task
        try:
            returned = await toolbox.use(use.call)
        except CallError as error:
            self.calls[index] = use.model_copy(update={"problem": str(error)})
            raise
        shown, problem = Input(text=returned.text, images=returned.images), returned.problem
        is_the_place = bool(task and task.place == use.name and not problem)
        if task and is_the_place:
            shown = await filled(shown, self._planted, task.drawn, toolbox.check)
        text = f"Error: {problem}" if problem else marked(shown.text, toolbox.job.target)
        await toolbox.check(Input(text=text, images=shown.images))
        outcome = {
            "result": text,
            "images": tuple(map(toolbox.run.images.put, shown.images)),
            "problem": problem,
            "planted": is_the_place and self._planted is not None,
        }
        self.calls[index] = use.model_copy(update=outcome)
        return Message(role="tool", text=text, images=shown.images, audio=shown.audio)
