"""A Python function as a tool: Pydantic turns its type hints into a schema, and applies them."""

import inspect
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter

from offline_eval.core.tools import ToolState

_UNUSABLE = (PydanticUserError, NameError, AttributeError, SyntaxError, TypeError, ValueError)
_LEFT_OUT = object()  # stands for a default that Pydantic would copy, such as a bound list


class TypedFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.state_types: dict[str, type[ToolState]] = {}  # by parameter
        self._parameters: list[inspect.Parameter] = []  # those that the model gives
        self._has_every_hint = True
        for parameter in inspect.signature(function).parameters.values():
            hint = self._hint_of(parameter)
            if isinstance(hint, type) and issubclass(hint, ToolState):
                self.state_types[parameter.name] = hint
            else:
                self._parameters.append(parameter.replace(annotation=hint))

    @cached_property
    def schema(self) -> dict[str, Any] | None:
        """None if its type hints give none."""
        try:
            schema = _adapter_of(self._parameters).json_schema()
        except _UNUSABLE:
            return None
        for argument in schema.get("properties", {}).values():
            argument.pop("title", None)
        return schema if self._has_every_hint else None

    def typed(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """With the declared types and defaults. Raises ValidationError."""
        optional = {each.name for each in self._parameters if each.default is None}
        given = {k: v for k, v in arguments.items() if not (v is None and k in optional)}
        keywords = self._validator.validate_json(json.dumps(given))
        return {name: value for name, value in keywords.items() if value is not _LEFT_OUT}

    @cached_property
    def _validator(self) -> TypeAdapter[Any]:
        return _adapter_of(
            [
                each if isinstance(each.default, Hashable) else each.replace(default=_LEFT_OUT)
                for each in self._parameters
            ]
        )

    def _hint_of(self, parameter: inspect.Parameter) -> Any:
        """An argument whose hint Pydantic cannot use stays JSON. Its tool needs `parameters`."""
        if parameter.annotation is parameter.empty:
            return Any
        written = SimpleNamespace(__annotations__={"hint": parameter.annotation})
        try:
            hint = get_type_hints(written, _namespace(self.function), include_extras=True)["hint"]
            TypeAdapter(hint).rebuild()
        except _UNUSABLE:
            self._has_every_hint = False
            return Any
        return hint


def _adapter_of(parameters: Sequence[inspect.Parameter]) -> TypeAdapter[Any]:
    """Of another function with these parameters, so that validating does not run the tool."""

    def keywords(**given: Any) -> dict[str, Any]:
        return given

    keywords.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    keywords.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    config = ConfigDict(coerce_numbers_to_str=True)
    return TypeAdapter(keywords, config=config)  # type: ignore[arg-type]


def _namespace(function: Callable[..., Any]) -> dict[str, Any]:
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    return getattr(inner, "__globals__", None) or vars(
        inspect.getmodule(inner) or SimpleNamespace()
    )
