"""The tools that a target has in one case: checks a call's arguments, and gives its result."""

import asyncio
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from offline_eval.config import TargetSpec
from offline_eval.config.functions import function_of
from offline_eval.config.tool_schemas import problem_with
from offline_eval.config.tools import ToolSpec, as_text
from offline_eval.core.records import Case, Input, Record
from offline_eval.core.tools import Tool, ToolCall
from offline_eval.media.images import Picture
from offline_eval.runner.outside_text import Check, marked
from offline_eval.store.images import ImageStore
from offline_eval.util import threads
from offline_eval.util.errors import CallError, describe

_LONGEST_RESULT = 1_000_000  # characters


class Returned(Record):
    text: str = ""
    images: tuple[Picture, ...] = ()
    problem: str = ""  # why the tool refused. The model is told


def tools_of(target: TargetSpec, case: Case) -> dict[str, ToolSpec]:
    """The target's own tool takes the place of a case's that has its name."""
    stand_ins = (
        (ToolSpec.model_construct(**dict(own)) for own in case.task.tools) if case.task else ()
    )
    return {tool.name: tool for tool in (*stand_ins, *target.tools)}


class Toolbox:
    def __init__(
        self,
        target: TargetSpec,
        case: Case,
        images: ImageStore,
        check: Check,
    ) -> None:
        self._target, self._images, self._check = target, images, check
        self._tools = tools_of(target, case)
        self._of_the_case = {result.tool: result for result in case.tool_results}
        self.shown: list[Tool] = [tool.shown for tool in self._tools.values()]

    async def run(self, call: ToolCall) -> Returned:
        if (tool := self._tools.get(call.name)) is None:
            return Returned(problem="there is no tool of that name")
        if problem := await asyncio.to_thread(problem_with, tool.shown, call.arguments):
            return Returned(problem=problem)
        if given := self._of_the_case.get(call.name):
            images = [await asyncio.to_thread(self._images.read, own) for own in given.images]
            return Returned(text=given.text, images=images)
        if tool.function:
            found = await _from_function(tool, call.arguments)
        elif tool.result is None:
            raise CallError(f"{call.name} has no `result` or `function`, and the case gives none")
        else:
            found = Returned(text=tool.result)
        # The journal keeps it as it is, and the target gets it without the marks that it holds.
        await self._check(Input(text=found.text or found.problem, images=found.images))
        await self._check(Input(text=marked(found.text, self._target)))
        return found


async def _from_function(tool: ToolSpec, arguments: dict[str, Any]) -> Returned:
    function = function_of(str(tool.function), tool.sha256)
    try:
        value = await threads.call(partial(function, **deepcopy(arguments)))
    except (Exception, SystemExit) as error:
        return Returned(problem=_storable(f"it raised {describe(error):.300}"))
    has_images = isinstance(value, list | tuple) and any(map(_is_image, value))
    items = value if has_images else [value]
    try:
        text = "\n".join(as_text(item) for item in items if not _is_image(item))
    except (TypeError, ValueError, RecursionError) as error:
        raise CallError(f"the result of {tool.name} is no JSON: {describe(error)}") from None
    if len(text) > _LONGEST_RESULT:
        raise CallError(f"{tool.name} returned more than {_LONGEST_RESULT:,} characters")
    images = [await asyncio.to_thread(_picture, item) for item in items if _is_image(item)]
    return Returned(text=_storable(text), images=images)


def _is_image(value: Any) -> bool:
    return isinstance(value, Image.Image | Path)


def _picture(image: Image.Image | Path) -> Picture:
    return Picture.read(image) if isinstance(image, Path) else Picture.of(image)


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
