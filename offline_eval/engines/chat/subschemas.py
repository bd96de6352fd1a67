"""What a JSON schema allows in one place, with its references and combinations worked out.

This only guides reading and showing. The tool's own check decides whether arguments are valid.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT7, DRAFT202012

Schema = dict[str, Any]
_MOST_STEPS, _MOST_OPTIONS, _DEEPEST = 2000, 200, 24
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_UNIONS = ("anyOf", "oneOf")
COMBINING = (*_REFERENCES, *_UNIONS, "allOf")
_TYPES: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


class Subschemas:
    def __init__(self, root: Schema) -> None:
        # The registry is empty, so nothing is fetched.
        resources = (draft.create_resource(root) for draft in (DRAFT202012, DRAFT7))
        self._resolvers = [Registry().resolver_with_root(resource) for resource in resources]
        self._steps = 0

    def options(self, schema: Any) -> list[Schema]:
        """Plain schemas, of which a value must match one. Each has one `type`, or none for any."""
        self._steps = 0
        return self._options(schema, 0)

    def _options(self, schema: Any, depth: int) -> list[Schema]:
        self._steps += 1
        if schema is False:
            return []
        if not isinstance(schema, dict) or depth > _DEEPEST or self._steps > _MOST_STEPS:
            return [{}]
        required = [self._target(schema[key]) for key in _REFERENCES if key in schema]
        groups = [[part] for part in (*required, *schema.get("allOf", ()))]
        groups += [schema[key] for key in _UNIONS if key in schema]
        options = _by_type({key: value for key, value in schema.items() if key not in COMBINING})
        for group in groups:
            others = [option for part in group for option in self._options(part, depth + 1)]
            both = (joint for one in options for other in others for joint in _both(one, other))
            options = list(islice(both, _MOST_OPTIONS))
        return [*options, {"type": "null"}] if schema.get("nullable") is True else options

    def _target(self, reference: str) -> Any:
        for resolver in self._resolvers:
            with suppress(Unresolvable, AttributeError, TypeError, ValueError):  # of another draft
                return resolver.lookup(reference).contents
        return True


def type_of(value: Any) -> str:
    return _TYPES.get(type(value), "")


def choices(option: Schema) -> list[Any] | None:
    listed = [option["const"]] if "const" in option else option.get("enum")
    return listed if isinstance(listed, list) else None


def of_property(option: Schema, name: str) -> Any:
    """A key is not matched against `patternProperties`, as a pattern can be slow."""
    others = [*option.get("patternProperties", {}).values()]
    others += [option["additionalProperties"]] if "additionalProperties" in option else []
    return option.get("properties", {}).get(name, {"anyOf": others or [False]})


def of_item(option: Schema, index: int) -> Any:
    first, rest = option.get("prefixItems", ()), option.get("items", False)
    if isinstance(rest, list):  # a tuple, before 2020
        first, rest = rest, option.get("additionalItems", False)
    return first[index] if index < len(first) else rest


def _by_type(schema: Schema) -> list[Schema]:
    stated = schema.get("type", [])
    names = [stated] if isinstance(stated, str) else stated
    names = names or [type_of(choice) for choice in choices(schema) or ()]
    implied = {"properties": "object", "items": "array", "prefixItems": "array"}
    names = names or [name for key, name in implied.items() if key in schema]
    return [schema | {"type": name} for name in dict.fromkeys(names)] or [schema]


def _both(one: Schema, other: Schema) -> Iterator[Schema]:
    joint = other | one
    types = {schema["type"] for schema in (one, other) if "type" in schema}
    if types == {"integer", "number"}:
        joint["type"] = "integer"
    elif len(types) > 1:
        return
    if "properties" in one and "properties" in other:
        first, second = one["properties"], other["properties"]
        shared = {name: {"allOf": [first[name], second[name]]} for name in first if name in second}
        joint["properties"] = first | second | shared
    if "required" in one and "required" in other:
        joint["required"] = list(dict.fromkeys([*one["required"], *other["required"]]))
    yield joint
