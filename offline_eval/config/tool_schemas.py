"""Checks a tool's JSON schema, and a call's arguments against it."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

import regex

from offline_eval.config.rules import PATTERN_SECONDS
from offline_eval.config.schema_dialects import Plain, UnusableError, alongside, plain_form
from offline_eval.core.tools import Tool
from offline_eval.util.errors import CallError, describe

CHECK_SECONDS = 10.0  # of processor time, for all of one call's arguments
_LONGEST = 100_000  # characters of a schema
_DEEPEST = 150  # Pydantic could not read a deeper one back from a run's files
_OF_AN_OBJECT = ("type", "properties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf")
_OF_NO_ARGUMENTS = ("$schema", "$id", "title", "description", "required", "additionalProperties")
_deadline: ContextVar[float] = ContextVar("deadline")


def checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema as it was written. It may be unusable, as a stored run must still open."""
    with suppress(UnusableError):
        check_usable(schema)
    return schema


def check_usable(schema: Any) -> None:
    """For a schema that a user gives. Raises ValueError."""
    if not (isinstance(schema, dict) and _is_of_arguments(schema) and _takes_an_object(schema)):
        raise ValueError('a schema must have type = "object", with the arguments as its properties')


def _is_of_arguments(schema: dict[str, Any]) -> bool:
    """A bare table of arguments would be read as unknown keywords, and so accept anything."""
    if any(key in schema for key in _OF_AN_OBJECT):
        return True
    return all(k in _OF_NO_ARGUMENTS and not isinstance(v, dict) for k, v in schema.items())


def _takes_an_object(schema: dict[str, Any]) -> bool:
    kinds = [part["type"] for part in alongside(plain_schema(schema)) if "type" in part]
    return all(kind == ["null"] for kind in kinds) or any("object" in kind for kind in kinds)


def plain_schema(schema: dict[str, Any]) -> Plain:
    """Shared between callers, so it is not to be changed. Raises ValueError."""
    try:
        return _read(json.dumps(schema))
    except (TypeError, RecursionError) as error:
        raise ValueError(f"it is no JSON schema: {error}") from None


@lru_cache(maxsize=2048)
def _read(text: str) -> Plain:
    if len(text) > _LONGEST:
        raise ValueError(f"a schema has at most {_LONGEST:,} characters")
    schema = json.loads(text)
    if depth_of(schema) > _DEEPEST:
        raise ValueError(f"a schema nests at most {_DEEPEST} tables and lists")
    try:
        json.dumps(schema, ensure_ascii=False).encode()
        return plain_form(schema)
    except UnicodeError:
        raise ValueError("a schema holds half of a surrogate pair, which is not text") from None
    except ValueError as error:
        raise type(error)(f"it is no JSON schema: {error}") from None


def depth_of(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


def argument_names(schema: dict[str, Any]) -> set[str] | None:
    """The arguments that it declares, in any of its branches. None if it declares none."""
    names = set(schema.get("properties") or ())
    with suppress(UnusableError):
        parts = alongside(plain_schema(schema))
        names.update(name for part in parts for name in part.get("properties", ()))
    return names or None


def problem_with(tool: Tool, arguments: dict[str, Any]) -> str | None:
    """Why the tool would refuse them, for the model to read. Raises CallError if none can say."""
    from jsonschema.exceptions import best_match

    _deadline.set(time.thread_time() + CHECK_SECONDS)
    try:
        validator = _validator_class()(plain_schema(tool.parameters))
        error = best_match(validator.iter_errors(arguments))
    except TimeoutError as slow:
        raise CallError(f"the schema of {tool.name} is too slow: {slow}") from None
    except (ValueError, RecursionError) as failure:
        raise CallError(f"the schema of {tool.name} is unusable: {describe(failure)}") from None
    return f"invalid arguments: {error.message:.300}" if error else None


@cache
def _validator_class() -> Any:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import extend

    keywords = {
        "allOf": _all_of,
        "oneOf": _usual("anyOf"),  # branches may differ only in `format`, which is not checked
        "not": _not,
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "byPattern": _by_pattern,
        "additionalProperties": _additional,
        "unevaluatedProperties": _unevaluated,
    }
    return extend(Draft202012Validator, keywords)


def _usual(keyword: str) -> Any:
    from jsonschema import Draft202012Validator

    return Draft202012Validator.VALIDATORS[keyword]


def _check_the_time() -> None:
    if time.thread_time() > _deadline.get():
        raise TimeoutError(f"checking one call did not finish in {CHECK_SECONDS:g} s")


def _matches(pattern: regex.Pattern[str], text: str) -> bool:
    _check_the_time()
    try:
        return bool(pattern.search(text, timeout=PATTERN_SECONDS, concurrent=True))
    except (TimeoutError, MemoryError):
        raise TimeoutError(
            f"a pattern did not finish in {PATTERN_SECONDS:g} s; simplify its repeats"
        ) from None


def _refusal(message: str) -> Any:
    from jsonschema import ValidationError

    return ValidationError(message)


def _all_of(validator: Any, parts: list[Plain], value: Any, schema: Plain) -> Iterator[Any]:
    _check_the_time()  # every `$ref` comes here, and a few can stand for millions of checks
    yield from _usual("allOf")(validator, parts, value, schema)


def _not(validator: Any, unwanted: Plain, value: Any, _: Plain) -> Iterator[Any]:
    """The library's message would print the whole schema, with each `$ref` written out."""
    if validator.evolve(schema=unwanted).is_valid(value):
        yield _refusal(f"{value!r} is not allowed")


def _multiple_of(validator: Any, step: float, value: Any, _: Plain) -> Iterator[Any]:
    """In binary, 19.99 is only very nearly a multiple of 0.01."""
    if validator.is_type(value, "number"):
        steps = Fraction(value) / Fraction(step) if abs(value) < float("inf") else None
        if steps is None or abs(steps - round(steps)) > abs(steps) / 10**15:
            yield _refusal(f"{value!r} is not a multiple of {step}")


def _pattern(validator: Any, pattern: regex.Pattern[str], value: Any, _: Plain) -> Iterator[Any]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield _refusal(f"{value!r} does not match {pattern.pattern!r}")


def _by_pattern(validator: Any, schemas: dict[Any, Plain], value: Any, _: Plain) -> Iterator[Any]:
    for name in value if isinstance(value, dict) else ():
        for pattern, schema in schemas.items():
            if _matches(pattern, name):
                yield from validator.descend(value[name], schema, path=name)


def _additional(validator: Any, others: Plain, value: Any, schema: Plain) -> Iterator[Any]:
    return _undeclared(validator, others, value, [schema])


def _unevaluated(validator: Any, others: Plain, value: Any, schema: Plain) -> Iterator[Any]:
    """A property counts as declared even by a branch that the value does not take."""
    parts = list(alongside(schema))
    of_branches = [part.get("unevaluatedProperties", False) for part in parts[1:]]
    additional = [part.get("additionalProperties", False) for part in parts]
    if all(allowed is False for allowed in (*of_branches, *additional)):
        yield from _undeclared(validator, others, value, parts)


def _undeclared(validator: Any, others: Any, value: Any, parts: list[Plain]) -> Iterator[Any]:
    if isinstance(value, dict):
        names = {name for part in parts for name in part.get("properties", ())}
        patterns = [pattern for part in parts for pattern in part.get("byPattern", ())]
        rest = {
            name: item
            for name, item in value.items()
            if name not in names and not any(_matches(pattern, name) for pattern in patterns)
        }
        yield from _usual("additionalProperties")(validator, others, rest, {})
