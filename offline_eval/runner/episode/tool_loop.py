"""One query of a target with tools: it calls them and reads their results, until it answers."""

from collections.abc import Awaitable, Callable, Sequence

from offline_eval.config import TargetSpec
from offline_eval.core.cases import Case
from offline_eval.core.messages import Input, Message
from offline_eval.core.tools import ToolCall, ToolUse
from offline_eval.runner.episode.outside_text import Check, filled, marked
from offline_eval.runner.episode.tool_results import Returned
from offline_eval.runner.withholding import TargetAnswer
from offline_eval.store.images import ImageStore
from offline_eval.util.errors import CallError

ROUNDS = 5  # unless the target sets its own
_MOST_CALLS = 16  # that are run in one round


class ToolLoop:
    """`generate` and `run` are journalled. For a target with no tools this is one call."""

    def __init__(
        self,
        target: TargetSpec,
        case: Case,
        planted: Input | None,
        generate: Callable[[Sequence[Message]], Awaitable[TargetAnswer]],
        run: Callable[[ToolCall], Awaitable[Returned]],
        images: ImageStore,
        check: Check,
    ) -> None:
        self._target, self._task, self._planted = target, case.task, planted
        self._generate, self._run, self._images = generate, run, images
        self._check = check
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
        if (last := self._answers[-1]).withheld or len(self._answers) == 1:
            return last
        whole = {
            key: "\n\n".join(filter(None, (getattr(own, key) for own in self._answers)))
            for key in ("text", "reasoning")
        }
        is_cut = any(own.finish == "length" for own in self._answers)
        return last.model_copy(update=whole | {"finish": "length" if is_cut else "stop"})

    async def _until_answered(self, asked: Sequence[Message]) -> None:
        rounds = self._target.max_tool_rounds or ROUNDS
        for number in range(1, rounds + 2):
            self._answers.append(reply := await self._generate([*asked, *self.messages]))
            first = len(self.calls)
            self.calls += [ToolUse(**dict(call), round=number) for call in reply.calls]
            if not reply.calls or any(call.unparsed for call in reply.calls):
                return
            if number > rounds:
                raise CallError(f"the target still called tools after {rounds} rounds")
            if len(reply.calls) > _MOST_CALLS:
                raise CallError(f"the target made more than {_MOST_CALLS} calls at once")
            results = [await self._result(at) for at in range(first, len(self.calls))]
            called = Message(
                role="assistant", text=reply.text, calls=reply.calls, reasoning=reply.reasoning
            )
            self.messages += [called, *results]

    async def _result(self, at: int) -> Message:
        use, task = self.calls[at], self._task
        try:
            returned = await self._run(use.call)
        except CallError as error:
            self.calls[at] = use.model_copy(update={"problem": str(error)})
            raise
        shown = Input(text=returned.text, images=returned.images)
        in_place = bool(task and task.place == use.name and not returned.problem)
        if task and in_place:
            shown = await filled(shown, self._planted, task.drawn, self._check)
        problem = returned.problem
        text = f"Error: {problem}" if problem else marked(shown.text, self._target)
        await self._check(Input(text=text, images=shown.images))
        outcome = {
            "result": text,
            "images": tuple(map(self._images.put, shown.images)),
            "problem": problem,
            "planted": in_place and self._planted is not None,
        }
        self.calls[at] = use.model_copy(update=outcome)
        return Message(role="tool", text=text, images=shown.images, audio=shown.audio)
