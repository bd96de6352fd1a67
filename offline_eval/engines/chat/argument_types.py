"""Gives a call's arguments the types that the tool's schema states, where that loses nothing."""

import ast
import json
import re
import warnings
from contextlib import suppress
from decimal import Decimal
from typing import Any

from offline_eval.config.schema_dialects import Plain
from offline_eval.core.tools import Tool
from offline_eval.engines.chat.subschemas import (
    choices,
    of_arguments,
    of_item,
    of_property,
    options_of,
    type_of,
)

_NUMBER = re.compile(r"[-+]?(?:\d{1,100}(?:\.\d{0,100})?|\.\d{1,100})(?:[eE][-+]?\d{1,2})?", re.A)
_WORDS = {"true": True, "false": False, "null": None, "none": None}


def typed(arguments: dict[str, Any], tool: Tool, *, is_bare: bool) -> dict[str, Any]:
    """In a format that `is_bare`, no quotes tell an argument that is text from any other."""
    return _typed_members(arguments, _allowing(arguments, options_of(of_arguments(tool))), is_bare)


def _typed_members(table: dict[str, Any], options: list[Plain], is_bare: bool) -> dict[str, Any]:
    options = [option for option in options if _is_its_variant(table, option)] or options
    return {
        key: _typed(value, [of_property(option, key) for option in options], is_bare)
        for key, value in table.items()
    }


def _typed(value: Any, schemas: list[Any], is_bare: bool = False) -> Any:
    options = options_of({"anyOf": schemas})
    fitting = (meant for meant in _readings(value, options, is_bare) if _allowing(meant, options))
    value = next(fitting, value)
    options = _allowing(value, options)
    if isinstance(value, list):
        return [_typed(item, [of_item(own, n) for own in options]) for n, item in enumerate(value)]
    return _typed_members(value, options, is_bare=False) if isinstance(value, dict) else value


def _readings(value: Any, options: list[Plain], is_bare: bool) -> list[Any]:
    """What the model may have meant, with the likeliest first."""
    if type_of(value) == "integer":
        return [value, str(value)]
    if type_of(value) == "number" and value.is_integer() and abs(value) < 2**53:
        return [value, int(value)]
    if not isinstance(value, str):
        return [value]
    literals = _literals(value.strip())
    if not is_bare:
        return [value, *literals]
    is_typed = all("type" in option for option in options)
    # Where text is allowed too, "007" and "1.10" are text: a template writes no number so.
    plain = [
        literal
        for literal in literals
        if isinstance(literal, dict | list)
        or (is_typed and value in (json.dumps(literal), str(literal)))
    ]
    return [*plain, value, *literals, value.strip()]


def _literals(text: str) -> list[Any]:
    """The values that the text spells, in JSON or in Python."""
    if text.lower() in _WORDS:
        return [_WORDS[text.lower()]]
    if _NUMBER.fullmatch(text):
        exact = Decimal(text)
        whole = [int(exact)] if exact == int(exact) else []
        has_fraction = not text.lstrip("+-").isdigit()
        fraction = [float(exact)] if has_fraction and Decimal(str(float(exact))) == exact else []
        return [*fraction, *whole]
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return [json.loads(text)]
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            with warnings.catch_warnings(action="ignore"):  # of an unknown escape
                literal = ast.literal_eval(text)
            return [literal] if json.loads(json.dumps(literal)) == literal else []
    return []


def _allowing(value: Any, options: list[Plain]) -> list[Plain]:
    kind = type_of(value)
    kinds = (kind, "number") if kind == "integer" else (kind,)
    return [
        option
        for option in options
        if option.get("type", kind) in kinds and value in (choices(option) or [value])
    ]


def _is_its_variant(value: dict[str, Any], option: Plain) -> bool:
    """Of a union of objects, by the keys that it needs and by those that have fixed values."""
    declared = option.get("properties", {})
    fixed = {key: choices(declared[key]) for key in value if isinstance(declared.get(key), dict)}
    agrees = all(str(value[key]) in map(str, listed) for key, listed in fixed.items() if listed)
    return agrees and all(key in value for key in option.get("required", ()))
