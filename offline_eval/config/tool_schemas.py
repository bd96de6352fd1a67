"""Checks a tool's JSON schema, and a call's arguments against it."""

import json
from typing import Any

from offline_eval.core.tools import Tool
from offline_eval.util.errors import CallError, describe

_LONGEST = 100_000  # characters of a schema


def checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        if len(json.dumps(schema)) > _LONGEST:
            raise ValueError(f"a schema has at most {_LONGEST:,} characters")
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        # The library's message quotes the value, which may be a secret.
        wanted = f"{error.validator} {error.validator_value}"
        raise ValueError(f"it is no JSON schema: {error.json_path} needs {wanted:.200}") from None
    except (TypeError, RecursionError) as error:
        raise ValueError(f"it is no JSON schema: {error}") from None
    if schema.get("type") != "object":
        raise ValueError('it must have type = "object", with the arguments as its properties')
    return schema


def argument_names(schema: dict[str, Any]) -> set[str] | None:
    return set(schema.get("properties", ())) or None


def problem_with(tool: Tool, arguments: dict[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = Draft202012Validator(tool.parameters, registry=Registry())  # so it fetches nothing
    try:
        error = best_match(validator.iter_errors(arguments))
    except (Unresolvable, RecursionError) as failure:
        raise CallError(f"the schema of {tool.name} is unusable: {describe(failure)}") from None
    return f"invalid arguments: {error.message:.300}" if error else None
