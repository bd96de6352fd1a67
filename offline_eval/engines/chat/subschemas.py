"""What a JSON schema allows in one place, with its combinations worked out.

This only guides reading and showing. The tool's own check decides whether arguments are valid.
"""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any

from offline_eval.config.schema_dialects import Plain
from offline_eval.config.tool_schemas import plain_schema
from offline_eval.core.tools import Tool

_MOST_STEPS, _MOST_OPTIONS, _DEEPEST = 2000, 200, 50
_COMBINING = ("allOf", "anyOf", "oneOf", "if", "then", "else")
_TYPES: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


def of_arguments(tool: Tool) -> Plain:
    try:
        return plain_schema(tool.parameters)
    except ValueError:  # the check of any call will say why
        return {}


def options_of(schema: Plain | bool) -> list[Plain]:
    """Simple schemas, of which a value must match one. Each has one `type`, or none for any."""
    return _options(schema, 0, count())


def _options(schema: Plain | bool, depth: int, steps: Iterator[int]) -> list[Plain]:
    if isinstance(schema, bool):
        return [{}] if schema else []
    if depth > _DEEPEST or next(steps) > _MOST_STEPS:
        return [{}]
    groups = [[part] for part in schema.get("allOf", ())]
    groups += [schema[key] for key in ("anyOf", "oneOf") if key in schema]
    if "if" in schema:
        groups += [[schema.get("else", True), {"allOf": [schema["if"], schema.get("then", True)]}]]
    options = _by_type({key: value for key, value in schema.items() if key not in _COMBINING})
    for group in groups:
        others = [option for part in group for option in _options(part, depth + 1, steps)]
        both = (joint for option in options for other in others for joint in _both(option, other))
        options = list(islice(both, _MOST_OPTIONS))
    return options


def type_of(value: Any) -> str:
    return _TYPES.get(type(value), "")


def choices(option: Plain) -> list[Any] | None:
    listed = [option["const"]] if "const" in option else option.get("enum")
    return listed if isinstance(listed, list) else None


def of_property(option: Plain, name: str) -> Any:
    """A key is not matched against patterns, as one can be slow."""
    others = [*option.get("byPattern", {}).values()]
    others += [option["additionalProperties"]] if "additionalProperties" in option else []
    return option.get("properties", {}).get(name, {"anyOf": others or [False]})


def of_item(option: Plain, index: int) -> Any:
    first = option.get("prefixItems", ())
    return first[index] if index < len(first) else option.get("items", False)


def _by_type(schema: Plain) -> list[Plain]:
    implied = {"properties": "object", "items": "array", "prefixItems": "array"}
    names = schema.get("type") or [type_of(choice) for choice in choices(schema) or ()]
    names = names or [name for key, name in implied.items() if schema.get(key, True) is not True]
    return [schema | {"type": name} for name in dict.fromkeys(names)] or [schema]


def _both(option: Plain, other: Plain) -> Iterator[Plain]:
    joint = other | option
    types = {schema["type"] for schema in (option, other) if "type" in schema}
    if types == {"integer", "number"}:
        joint["type"] = "integer"
    elif len(types) > 1:
        return
    if "properties" in option and "properties" in other:
        first, second = option["properties"], other["properties"]
        shared = {name: {"allOf": [first[name], second[name]]} for name in first if name in second}
        joint["properties"] = first | second | shared
    if "required" in option and "required" in other:
        joint["required"] = list(dict.fromkeys([*option["required"], *other["required"]]))
    yield joint
