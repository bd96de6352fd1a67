"""Turns what users wrote into specs, or into an error that names each bad key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, StringConstraints, ValidationError, model_validator
from pydantic_core import ErrorDetails

from offline_eval.core.base import Record
from offline_eval.util.errors import InputError, unknown

T = TypeVar("T")
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
OneOrMany = Annotated[
    tuple[T, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | Path | Mapping) else v)
]


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


class Spec(Record):
    """A table that users write. An unknown key is refused, with the nearest known one."""

    @classmethod
    def _as_table(cls, value: Any) -> Any:
        """Spell out any short form that the spec takes. Raises ValueError."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        value = cls._as_table(value)
        if isinstance(value, Mapping):
            fields = cls.model_fields
            if problems := [unknown("key", str(key), fields) for key in value if key not in fields]:
                raise ValueError(" Also: ".join(problems))
        return value


S = TypeVar("S", bound=Spec)
# Errors of keys that take a number or a choice. Any other's input may be a secret or a prompt.
_OF_A_SETTING = {
    *("greater_than", "greater_than_equal", "less_than", "less_than_equal", "multiple_of"),
    *("finite_number", "int_from_float", "int_parsing", "float_parsing", "bool_parsing"),
    "literal_error",
}
_KINDS = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "text",
    list: "a list",
    tuple: "a list",
    dict: "a table",
}


def validate(spec: type[S], data: Mapping[str, Any], source: str) -> S:
    try:
        return spec.model_validate(data)
    except ValidationError as error:
        problems = (f"{source}: {_explain(detail)}" for detail in error.errors())
        raise InputError("\n".join(problems)) from None


def _explain(detail: ErrorDetails) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in detail["loc"])
    if detail["type"] == "missing":
        message = "this key is required"
    elif detail["type"] == "value_error":
        message = detail["msg"].removeprefix("Value error, ")
    else:
        message = detail["msg"].replace("a valid tuple", "a list") + _instead(detail)
    return f"{place.lstrip('.')}: {message}" if place else message


def _instead(detail: ErrorDetails) -> str:
    given = detail["input"]
    if detail["type"] in _OF_A_SETTING and isinstance(given, int | float | str):
        return f", not {given!r:.80}"
    if detail["type"] in _OF_A_SETTING or detail["type"].endswith("_type"):
        return f", not {_KINDS.get(type(given), type(given).__name__)}"
    return ""
