"""The keys of a target's `tools`. docs/tools.md describes them."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PydanticUserError, TypeAdapter, model_validator

from offline_eval.config import functions
from offline_eval.config.tool_definitions import in_our_keys
from offline_eval.config.tool_schemas import checked_schema
from offline_eval.config.validation import Name, Spec
from offline_eval.core.records import Sparse
from offline_eval.core.tools import Tool
from offline_eval.exclusions import exclusion_reason
from offline_eval.util.errors import InputError

MOST_TOOLS = 128
_OF_A_TOOL = set(Tool.model_fields)


class ToolSpec(Spec):
    name: Sparse[str] = Field("", pattern=r"^[\w./:-]{0,128}$")
    description: Sparse[str] = ""
    parameters: Sparse[Annotated[dict[str, Any], AfterValidator(checked_schema)] | None] = None
    result: str | None = None  # fixed
    function: Sparse[Name | None] = None  # a user's
    sha256: Sparse[Name | None] = None  # of that function

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if isinstance(value, str) or callable(value):
            value = {"function": value}
        if isinstance(value, Mapping):
            value = in_our_keys(value)
        if isinstance(value, Mapping) and callable(value.get("function")):
            label, sha256 = functions.register(value["function"])
            value = {**value, "function": label, "sha256": sha256}
        if isinstance(value, Mapping) and not isinstance(value.get("result"), str | None):
            value = {**value, "result": as_text(value["result"])}
        return super()._known_keys(value)  # type: ignore[operator]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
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

    def described_by(self, function: Callable[..., Any]) -> Self:
        """Whatever the user left out comes from its name, docstring and type hints."""
        found: dict[str, Any] = {
            "name": self.name or str(self.function).rpartition(":")[2],
            "description": self.description or inspect.getdoc(function) or "",
            "parameters": self.parameters or _schema_of(function, str(self.function)),
        }
        try:
            return self.model_validate(self.model_dump() | found)
        except ValueError as error:
            raise InputError(f"{self.function} cannot be a tool: {error}") from None


def as_text(result: Any) -> str:
    return (
        result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
    )


def _schema_of(function: Callable[..., Any], label: str) -> dict[str, Any]:
    try:
        schema = TypeAdapter[Any](function).json_schema()  # type: ignore[arg-type]
    except (PydanticUserError, NameError, TypeError, ValueError):
        raise InputError(
            f"the type hints of {label} give no schema; give its `parameters`"
        ) from None
    for argument in schema.get("properties", {}).values():
        argument.pop("title", None)
    return schema
