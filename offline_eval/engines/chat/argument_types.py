"""Gives a call's arguments the types that the tool's schema states, where that loses nothing."""

import ast
import json
import re
import warnings
from contextlib import suppress
from decimal import Decimal
from typing import Any

from offline_eval.engines.chat.subschemas import (
    Schema,
    Subschemas,
    choices,
    of_item,
    of_property,
    type_of,
)

_NUMBER = re.compile(r"[-+]?(?:\d{1,100}(?:\.\d{0,100})?|\.\d{1,100})(?:[eE][-+]?\d{1,2})?", re.A)
_WORDS = {"true": True, "false": False, "null": None, "none": None}


def typed(arguments: dict[str, Any], schema: Schema, *, is_bare: bool) -> dict[str, Any]:
    """In a format that `is_bare`, no quotes tell an argument that is text from any other."""
    result: dict[str, Any] = _typed(arguments, schema, Subschemas(schema), False, is_bare)
    return result


def _typed(
    value: Any, schema: Any, within: Subschemas, is_bare: bool, has_bare_values: bool = False
) -> Any:
    options = within.options(schema)
    fitting = (own for own in _readings(value, options, is_bare) if _allowing(own, options))
    value = next(fitting, value)
    options = _allowing(value, options)
    if isinstance(value, list):
        return [
            _typed(item, {"anyOf": [of_item(option, n) for option in options]}, within, False)
            for n, item in enumerate(value)
        ]
    if not isinstance(value, dict):
        return value
    options = [option for option in options if _is_its_variant(value, option)] or options
    schemas = {key: {"anyOf": [of_property(option, key) for option in options]} for key in value}
    return {key: _typed(item, schemas[key], within, has_bare_values) for key, item in value.items()}


def _readings(value: Any, options: list[Schema], is_bare: bool) -> list[Any]:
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


def _allowing(value: Any, options: list[Schema]) -> list[Schema]:
    kind = type_of(value)
    kinds = (kind, "number") if kind == "integer" else (kind,)
    return [
        option
        for option in options
        if option.get("type", kind) in kinds and value in (choices(option) or [value])
    ]


def _is_its_variant(value: dict[str, Any], option: Schema) -> bool:
    """Of a union of objects, by the keys that it needs and by those that have fixed values."""
    declared = option.get("properties", {})
    fixed = {key: choices(declared[key]) for key in value if isinstance(declared.get(key), dict)}
    agrees = all(str(value[key]) in map(str, listed) for key, listed in fixed.items() if listed)
    return agrees and all(key in value for key in option.get("required", ()))
