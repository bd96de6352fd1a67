"""The keys of a target's `tools`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from offline_eval.config import functions
from offline_eval.config.servers import ToolServerSpec
from offline_eval.config.tool_definitions import in_our_keys
from offline_eval.config.tool_schemas import checked_schema
from offline_eval.config.validation import Name, Names, Spec
from offline_eval.core.base import Sparse
from offline_eval.core.tools import Tool
from offline_eval.exclusions import exclusion_reason

MOST_TOOLS = 128
_OF_A_TOOL = set(Tool.model_fields)
_OF_SEVERAL = ("only", "results", "functions")
_OF_ONE = ("name", "description", "parameters", "function", "sha256")
_FILES = (".json", ".jsonl", ".toml", ".yaml", ".yml")


def as_text(result: Any) -> str:
    if isinstance(result, str):
        return result
    return json.dumps(result, ensure_ascii=False, default=str)


def spelled_out_tool(entry: Any) -> Any:
    """A bare string is a definition in JSON, a file of them, or a function."""
    if isinstance(entry, str | Path) and not str(entry).lstrip().startswith(("{", "[{", "[\n")):
        return {"file" if str(entry).lower().endswith(_FILES) else "function": str(entry)}
    return {"function": entry} if callable(entry) else entry


Result = Annotated[str, BeforeValidator(as_text)]


class ToolSpec(Spec):
    """One tool, or a `file` or `server` of them. Loading a sweep replaces those by their tools."""

    name: Sparse[str] = Field("", pattern=r"^[\w./:-]{0,128}$")
    """The name that the model calls."""
    description: Sparse[str] = ""
    """What the model is told that it does."""
    parameters: Sparse[Annotated[dict[str, Any], AfterValidator(checked_schema)] | None] = None
    """The JSON schema of its arguments."""
    result: Result | None = None
    """A fixed result. With `file` or `server`, that of every tool given no other."""
    function: Sparse[Name | None] = None
    """Your own, as `FILE.py:NAME`."""
    sha256: Sparse[Name | None] = None
    """The hash that the function must have."""
    file: Sparse[Name | None] = None
    """A file of tool definitions."""
    server: Sparse[ToolServerSpec | None] = None
    """An MCP server."""
    only: Sparse[Names] = ()
    """Which of their tools to offer. By default, all."""
    results: Sparse[dict[str, Result]] = {}
    """Fixed results, by tool."""
    functions: Sparse[dict[str, Any]] = {}
    """Functions that stand in, by tool."""
    # A hash leaves the folder out, so a program's next sweep file may have taken it since.
    _served: Any = PrivateAttr(None)

    @classmethod
    def _as_table(cls, value: Any) -> Any:
        if isinstance(value := spelled_out_tool(value), str):
            try:
                value = json.loads(value)
            except ValueError as error:
                raise ValueError(f"it starts as JSON does, and is not JSON: {error}") from None
            if isinstance(value, list) or value.keys() & {"file", "server", "functions"}:
                raise ValueError("JSON here defines one tool; put a list of them in a file")
        if isinstance(value, Mapping):
            value = in_our_keys(value)
        return functions.registered(value, "function")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.file and self.server:
            raise ValueError("tools come from a `file` or a `server`, and not both")
        if self.file or self.server:
            if key := next((key for key in _OF_ONE if getattr(self, key)), None):
                raise ValueError(f"`{key}` is of one tool, and a `file` or a `server` has several")
            return self
        if key := next((key for key in _OF_SEVERAL if getattr(self, key)), None):
            raise ValueError(f"`{key}` goes only with a `file` or a `server`")
        if not (self.name or self.function):
            raise ValueError("a tool needs a `name`, or a `function` to take it from")
        if self.function and self.result is not None:
            raise ValueError("a tool has a `function` or a fixed `result`, and not both")
        texts = [self.name, self.description, self.result or "", json.dumps(self.parameters)]
        if reason := exclusion_reason([], texts):
            raise ValueError(f"this tool cannot be offered, because {reason}")
        return self

    @property
    def shown(self) -> Tool:
        return Tool(**self.model_dump(include=_OF_A_TOOL))
