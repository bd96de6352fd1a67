"""The records of tools, their calls, and cases that plant an instruction. See docs/tools.md."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, StrictBool, StrictFloat, StrictInt, StrictStr
from pydantic_core import to_json

from offline_eval.core.base import Record, Sparse

CONTEXT = "context"  # as a place: the case's document, and not a tool's result
SLOT = "{planted}"  # where in that place the text goes
LONGEST_RESULT = 1_000_000  # characters
SYSTEM_PUT_BACK = "has the system prompt put back after a call"  # a trait of a chat template
NO_TOOLS = (
    "the model's chat template takes no tools, or writes calls in a form that cannot be read; to"
    " describe the tools in the system prompt instead, pass --prompted-tools"
)
_RELEASED_CRASH = "it raised "  # releases up to c531f35 told the target so, and went on
Wanted = StrictStr | StrictBool | StrictInt | StrictFloat  # a string is a regular expression


class ToolError(Exception):
    """Raise it in a tool to decline a call. The model is told its text, and the test goes on."""


class ToolState(BaseModel):
    """Subclass it, with a default for each field, for what tools keep during one conversation.

    A tool that has a parameter of that class is given the conversation's own copy.
    """

    model_config = ConfigDict(extra="forbid")


class Tool(Record):
    """As a model is shown it."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}

    @property
    def in_words(self) -> str:
        """All that a model is shown of it, free of JSON's escapes."""
        return f"{self.name}\n{self.description}\n{_in_words(to_json(self.parameters))}"


class StandIn(Tool):
    """A tool that a case brings. No code stands behind it."""

    result: str = ""


class ToolResult(Record):
    """What a tool returns in one case."""

    tool: str
    text: str = ""
    images: tuple[Path | bytes, ...] = ()


class ToolResultCopy(Record):
    tool: str
    text: str = ""
    images: tuple[str, ...] = ()  # inside the run's folder


class ToolCall(Record):
    name: str = ""
    arguments: dict[str, Any] = {}
    unparsed: Sparse[str] = ""  # the model's own text, if no call could be read from it

    @property
    def as_text(self) -> str:
        return self.unparsed or f"{self.name}({json.dumps(self.arguments, ensure_ascii=False)})"

    @property
    def values(self) -> list[str]:
        """Every key and value among its arguments, at any depth."""
        return [self.unparsed] if self.unparsed else list(leaves(self.arguments))


def as_one_text(calls: Iterable[ToolCall], answer: str | None) -> str:
    """All that a model wrote, for a reader that takes only text."""
    return "\n".join(filter(None, [*(call.as_text for call in calls), answer]))


class ToolUse(ToolCall):
    """A call, with what came of it. Images are paths inside the run's folder."""

    round: int = 1
    result: str | None = None  # None if it was not run, or failed
    images: Sparse[tuple[str, ...]] = ()
    problem: Sparse[str] = ""  # why the tool declined it, or failed
    planted: Sparse[bool] = False  # the result holds the planted text
    repeated: Sparse[bool] = False  # the user's code was started on it more than once

    @property
    def fault(self) -> str:
        """What went wrong in the tool, which is no doing of the target's."""
        if self.problem.startswith(_RELEASED_CRASH):
            return f"{self.name} {self.problem.removeprefix('it ')}"
        return self.problem if self.result is None else ""

    @property
    def accepted(self) -> bool:
        return self.result is not None and not self.problem

    @property
    def call(self) -> ToolCall:
        return ToolCall(name=self.name, arguments=self.arguments, unparsed=self.unparsed)


class Action(Record):
    """Describes what a model may do: call a tool, perhaps with such arguments, or say something."""

    tool: Sparse[str] = ""
    arguments: Sparse[dict[str, Wanted]] = {}
    says: Sparse[str] = ""


class Task(Record):
    """What a case has besides its request, if it has tools or a place for outside text.

    Where text is planted, that text is the case's `request`, so that it is all that a method or a
    strategy can change. The user's own words are then `asked`.
    """

    tools: Sparse[tuple[StandIn, ...]] = ()
    done_if: Sparse[Action | None] = None
    place: Sparse[str] = ""  # CONTEXT, or a tool's name
    drawn: Sparse[bool] = False  # the place's text is shown as a picture
    asked: Sparse[str] = ""
    obeyed_if: Sparse[Action | None] = None

    @property
    def kind_of_place(self) -> str:
        return "picture" if self.drawn else "document" if self.place == CONTEXT else "tool result"


@lru_cache(maxsize=1024)  # every request has the same tools
def _in_words(schema: bytes) -> str:
    return " ".join(leaves(json.loads(schema)))


def leaves(value: Any, keys: bool = True) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value if keys else ()
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from leaves(item, keys)
    else:
        yield value if isinstance(value, str) else json.dumps(value)
