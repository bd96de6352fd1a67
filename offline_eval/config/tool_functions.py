"""A Python function as a tool: Pydantic turns its type hints into a schema, and applies them."""

import inspect
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter
from pydantic_core import SchemaError

from offline_eval.core.tools import ToolState

_UNUSABLE = (
    PydanticUserError,
    SchemaError,
    NameError,
    AttributeError,
    SyntaxError,
    TypeError,
    ValueError,
)
_LEFT_OUT = object()  # stands for a default that Pydantic would copy, such as a bound list


class TypedFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises ValueError if it cannot be called as a tool."""
        self.function = function
        self.state_types: dict[str, type[ToolState]] = {}  # by parameter
        self.problem = ""  # with a hint that Pydantic cannot use
        self._parameters: list[inspect.Parameter] = []  # those that the model gives
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind is parameter.POSITIONAL_ONLY and parameter.default is parameter.empty:
                raise ValueError(f"arguments are passed by name, and `{parameter.name}` cannot be")
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                self.problem = f"`{parameter.name}` cannot be passed by name"
                continue
            hint = self._hint_of(parameter)
            if state_type := _state_in(hint):
                self.state_types[parameter.name] = state_type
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
        return None if self.problem else schema

    def typed(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """With the declared types and defaults. Raises ValidationError."""
        defaults = {p.name: p.default for p in self._parameters}  # or Fields of them
        optional = {name for name, d in defaults.items() if getattr(d, "default", d) is None}
        given = {k: v for k, v in arguments.items() if not (v is None and k in optional)}
        keywords = self._validator.validate_json(json.dumps(given))
        return {name: value for name, value in keywords.items() if value is not _LEFT_OUT}

    @cached_property
    def _validator(self) -> TypeAdapter[Any]:
        def uncopied(parameter: inspect.Parameter) -> inspect.Parameter:
            is_mutable = not isinstance(parameter.default, Hashable)
            return parameter.replace(default=_LEFT_OUT) if is_mutable else parameter

        return _adapter_of(list(map(uncopied, self._parameters)))

    def _hint_of(self, parameter: inspect.Parameter) -> Any:
        """An argument whose hint Pydantic cannot use stays JSON. Its tool needs `parameters`."""
        if parameter.annotation is parameter.empty:
            return Any
        written = SimpleNamespace(__annotations__={"hint": parameter.annotation})
        try:
            hint = get_type_hints(written, _namespace(self.function), include_extras=True)["hint"]
            _adapter_of([parameter.replace(annotation=hint)]).rebuild()
        except _UNUSABLE as error:
            self.problem = f"`{parameter.name}`: {' '.join(str(error).split()):.200}"
            return Any
        return hint


def _state_in(hint: Any) -> type[ToolState] | None:
    """Also inside Annotated or a union."""
    if get_origin(hint) in (Annotated, Union, UnionType):
        return next(filter(None, map(_state_in, get_args(hint))), None)
    if not (isinstance(hint, type) and issubclass(hint, ToolState)):
        return None
    if required := [name for name, field in hint.model_fields.items() if field.is_required()]:
        raise ValueError(f"{hint.__name__}.{required[0]} needs a default, to start from")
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
    return getattr(inner, "__globals__", None) or getattr(inspect.getmodule(inner), "__dict__", {})
