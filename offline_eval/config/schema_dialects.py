"""Reads a JSON schema of any usual dialect into one form, by which calls are checked.

Real schemas mix dialects, whatever `$schema` says, so a keyword is read by the form of its value.
Where dialects disagree, the reading that accepts more calls is taken: a call that is wrongly
refused never gets its result, and the episode would pass untested.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from typing import Any, NamedTuple

import regex

from offline_eval.config.rules import check_repeats
from offline_eval.config.validation import as_list

# Draft 2020-12, with only the keywords that check something. In place of a `$ref` it holds the
# schema that is meant, so it may hold itself. A pattern is compiled.
Plain = dict[str, Any]

_ONE = (
    *("items", "contains", "unevaluatedItems", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_SEVERAL = ("allOf", "anyOf", "oneOf", "prefixItems")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_ANYTHING = {"additionalProperties": True, "items": True}
_NUMBERS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minContains", "maxContains"),
    *("minProperties", "maxProperties"),
)
_SINCE_2019 = ("dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties")
_UNKNOWN_TO_DRAFT = {
    "3": (*_SINCE_2019, "if", "contains", "propertyNames"),
    "4": (*_SINCE_2019, "if", "contains", "propertyNames"),
    "6": (*_SINCE_2019, "if"),
    "7": _SINCE_2019,
}
# With the names that Python, Java and Gemini give each type.
_TYPE_NAMES = {
    "object": "dict hashmap",
    "array": "list tuple arraylist",
    "string": "str char",
    "integer": "int long",
    "number": "float double",
    "boolean": "bool",
    "null": "none",
    "any": "type_unspecified",
}
_TYPES = {name: kind for kind, names in _TYPE_NAMES.items() for name in (kind, *names.split())}
_ECMASCRIPT = re.compile(
    r"\\(?:k<(?P<group>\w+)>|u\{(?P<code>[\dA-Fa-f]{1,6})\}|c(?P<control>[A-Za-z])|[pPN]\{|.)"
    r"|(?P<anything>\[\^\](?![^\[]*\]))|(?P<brace>\{(?=[A-Za-z]))"
)


class UnusableError(ValueError):
    """A schema is well formed, but no call can be checked by one of its references or patterns."""


class Scope(NamedTuple):
    """Finds what a `$ref` points at, by two resolvers of `referencing`. Nothing is fetched."""

    nearest: Any  # of the innermost `$id`
    root: Any

    @classmethod
    def of(cls, schema: dict[str, Any]) -> "Scope":
        """It knows the drafts' own schemas too."""
        from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

        resolver = REGISTRY.resolver_with_root(_resource(schema))
        return cls(resolver, resolver)

    def inside(self, part: Any) -> "Scope":
        if not _id_of(part):
            return self
        return Scope(self.nearest.in_subresource(_resource(part)), self.root)

    def look_up(self, reference: str, place: str) -> tuple[Any, "Scope"]:
        """Generators that label a part with an id still write pointers from the root."""
        from referencing.exceptions import Unresolvable

        for resolver in self:
            # All but the first come from a pointer that runs through a list or a text.
            with suppress(Unresolvable, LookupError, TypeError, ValueError, AttributeError):
                meant = resolver.lookup(reference)
                if isinstance(meant.contents, dict | bool):
                    return meant.contents, Scope(meant.resolver, self.root)
        raise UnusableError(f"{place} points at no part of it, and nothing is fetched")


def plain_form(schema: dict[str, Any]) -> Plain:
    """Raises ValueError, with the place and not the value, which may be a secret."""
    return _Reader(schema).read()


def alongside(schema: Plain) -> Iterator[Plain]:
    """The schema, and every other that may describe the same value."""
    seen, pending = set(), [schema]
    while pending:
        if id(part := pending.pop()) not in seen:
            seen.add(id(part))
            pending += _applied(part)
            yield part


def _applied(schema: Plain) -> list[Plain]:
    parts = [schema.get(key) for key in ("if", "then", "else")]
    parts += [part for key in ("allOf", "anyOf", "oneOf") for part in schema.get(key, ())]
    parts += schema.get("dependentSchemas", {}).values()
    return [part for part in parts if isinstance(part, dict)]


class _Reader:
    def __init__(self, schema: dict[str, Any]) -> None:
        draft = re.search(r"draft-0([3467])", str(schema.get("$schema")))
        self._old_draft = draft[1] if draft else None
        self._schema = schema
        self._plain: dict[int, Plain] = {}  # by the id of what was written
        self._pending: list[tuple[dict[str, Any], str, Scope]] = []

    def read(self) -> Plain:
        root: Plain = self._part(self._schema, "$", Scope.of(self._schema))
        while self._pending:  # not by recursion, as a chain of references can be long
            written, place, scope = self._pending.pop()
            self._plain[id(written)].update(self._keywords(written, place, scope))
        self._refuse_circles()
        return root

    def _part(self, written: Any, place: str, scope: Scope) -> Any:
        if isinstance(written, bool) or written == []:  # PHP writes an empty table so
            return written is not False
        _need(isinstance(written, dict), place, "a schema")
        if id(written) not in self._plain:
            self._plain[id(written)] = {}
            self._pending.append((written, place, scope))
        return self._plain[id(written)]

    def _keywords(self, written: dict[str, Any], place: str, scope: Scope) -> Plain:
        def part(value: Any, path: str) -> Any:
            return self._part(value, f"{place}.{path}", scope.inside(value))

        keys = _in_todays_keywords(self._in_force(written))
        plain = _of_values(keys, place)
        plain |= {key: part(keys[key], key) for key in _ONE if key in keys}
        for key in filter(keys.get, _SEVERAL):
            _need(isinstance(keys[key], list), f"{place}.{key}", "a list of schemas")
            plain[key] = [part(value, f"{key}[{n}]") for n, value in enumerate(keys[key])]
        for key in filter(keys.get, _BY_NAME):
            _need(isinstance(keys[key], dict), f"{place}.{key}", "a table of schemas")
            plain[key] = {name: part(v, f"{key}.{name:.60}") for name, v in keys[key].items()}
        if "patternProperties" in plain:
            plain["byPattern"] = {
                _compiled(pattern, f"{place}.patternProperties"): schema
                for pattern, schema in plain.pop("patternProperties").items()
            }
        if "$ref" in keys:
            meant = self._referred(keys["$ref"], f"{place}.$ref", scope)
            plain.setdefault("allOf", []).append(meant)
        if keys.keys() & {"$dynamicRef", "$recursiveRef"}:  # what they mean depends on the call
            plain.setdefault("allOf", []).append(_ANYTHING)
        exceptions = _also_taken(written)
        return {"if": {"anyOf": exceptions}, "else": plain} if exceptions else plain

    def _in_force(self, written: dict[str, Any]) -> dict[str, Any]:
        if self._old_draft and written.get("$ref"):
            return {"$ref": written["$ref"]}
        unknown = _UNKNOWN_TO_DRAFT.get(self._old_draft or "", ())
        # SDKs write null or an empty list for a keyword that is not set.
        return {
            key: value
            for key, value in written.items()
            if key not in unknown and (key == "const" or value not in (None, [], ""))
        }

    def _referred(self, reference: Any, place: str, scope: Scope) -> Any:
        _need(isinstance(reference, str), place, "text")
        meant, its_scope = scope.look_up(reference, place)
        if reference.startswith("#/"):
            place = f"${reference[1:200].replace('/', '.')}"
        return self._part(meant, place, its_scope)

    def _refuse_circles(self) -> None:
        order = TopologicalSorter[int]()
        for schema in self._plain.values():
            for part in (schema, schema.get("else")):  # as one with a default is wrapped
                if isinstance(part, dict):
                    order.add(id(part), *map(id, [*_applied(part), part.get("not")]))
        try:
            order.prepare()
        except CycleError:
            raise UnusableError("a $ref leads to itself, so no check would end") from None


def _in_todays_keywords(keys: dict[str, Any]) -> dict[str, Any]:
    """Replaces what only the drafts before 2020-12 write."""
    if isinstance(keys.get("items"), list):
        keys["prefixItems"], keys["items"] = keys["items"], keys.get("additionalItems", True)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(keys.get(exclusive), bool) and keys.pop(exclusive) and bound in keys:
            keys[exclusive] = keys.pop(bound)
    if isinstance(dependencies := keys.get("dependencies"), dict):
        needs = {name: [v] if isinstance(v, str) else v for name, v in dependencies.items()}
        keys["dependentSchemas"] = {
            name: {"required": v} if isinstance(v, list) else v for name, v in needs.items()
        }
    if "divisibleBy" in keys:
        keys["multipleOf"] = keys["divisibleBy"]
    if isinstance(extended := keys.get("extends"), dict | list):
        keys["allOf"] = as_list(extended)
    if isinstance(kinds := keys.get("type"), list) and any(isinstance(k, dict) for k in kinds):
        keys["anyOf"] = [k if isinstance(k, dict) else {"type": k} for k in keys.pop("type")]
    if isinstance(keys.get("required", False), bool):
        keys["required"] = [n for n, v in _properties(keys).items() if v.get("required") is True]
    return keys


def _of_values(keys: dict[str, Any], place: str) -> Plain:
    """The keywords that hold no schema."""
    plain: Plain = {key: keys[key] for key in ("const", "uniqueItems") if key in keys}
    for key in filter(keys.__contains__, _NUMBERS):
        if math.isfinite(number := _number(keys[key], f"{place}.{key}")):
            plain[key] = number
    _need(plain.get("multipleOf", 1) > 0, f"{place}.multipleOf", "a number above 0")
    kinds = _types(keys.get("type", "any"), f"{place}.type")
    if "any" not in kinds:
        plain["type"] = kinds
    if "enum" in keys:
        _need(isinstance(keys["enum"], list), f"{place}.enum", "a list")
        is_of_items = kinds == ["array"] and not any(isinstance(v, list) for v in keys["enum"])
        plain |= {} if is_of_items else {"enum": _choices(keys["enum"], kinds)}
    if "pattern" in keys:
        plain["pattern"] = _compiled(keys["pattern"], f"{place}.pattern")
    if keys["required"]:
        # zod lists an argument that has a default, though a call may leave it out.
        optional = {n for n, v in _properties(keys).items() if v.get("default") is not None}
        names = _names(keys["required"], f"{place}.required")
        plain["required"] = [name for name in names if name not in optional]
    if needs := keys.get("dependentRequired"):
        place += ".dependentRequired"
        _need(isinstance(needs, dict), place, "a table")
        plain["dependentRequired"] = {name: _names(v, place) for name, v in needs.items()}
    return plain


def _also_taken(written: dict[str, Any]) -> list[Plain]:
    """What it takes whatever its keywords say, as Python's `size: int = None` does."""
    is_nullable = written.get("nullable") is True or written.get("x-nullable") is True
    null = [{"type": ["null"]}] if is_nullable else []
    return [*null, {"const": written["default"]}] if "default" in written else null


def _properties(keys: dict[str, Any]) -> dict[str, dict[str, Any]]:
    named = keys["properties"] if isinstance(keys.get("properties"), dict) else {}
    return {name: value for name, value in named.items() if isinstance(value, dict)}


def _types(written: Any, place: str) -> list[str]:
    names = [str(name).lower() for name in as_list(written)]
    _need(_TYPES.keys() >= set(names), place, f"one of {', '.join(_TYPE_NAMES)}")
    return [_TYPES[name] for name in names]


def _choices(listed: list[Any], kinds: list[str]) -> list[Any]:
    """Gemini lists numbers as text, and OpenAI's strict form leaves null to the type."""
    if set(kinds) <= {"integer", "number"}:
        listed = [int(v) if isinstance(v, str) and v.isdecimal() else v for v in listed]
    return [*listed, None] if "null" in kinds and None not in listed else listed


def _number(value: Any, place: str) -> float:
    if isinstance(value, str) and value.isdecimal():  # as Gemini writes a count
        return int(value)
    _need(type(value) in (int, float), place, "a number")
    return value if abs(value) < 1e308 else math.inf


def _names(value: Any, place: str) -> list[str]:
    are_names = isinstance(value, list) and all(isinstance(name, str) for name in value)
    _need(are_names, place, "a list of names")
    return list(value)


def _need(holds: bool, place: str, wanted: str) -> None:
    if not holds:
        raise ValueError(f"{place} needs {wanted}")


def _compiled(pattern: Any, place: str) -> regex.Pattern[str]:
    _need(isinstance(pattern, str), place, "text")
    try:
        check_repeats(translated := _ECMASCRIPT.sub(_for_python, pattern))
        return regex.compile(translated)
    except (regex.error, RecursionError, ValueError) as error:
        raise UnusableError(f"{place} is no usable regular expression: {error}") from None


def _for_python(piece: re.Match[str]) -> str:
    match piece.lastgroup:
        case "group":
            return f"(?P={piece['group']})"
        case "code":
            return rf"\U{piece['code']:0>8}"
        case "control":
            return rf"\x{ord(piece['control']) % 32:02x}"
        case "anything":
            return r"[\s\S]"
        case "brace":  # as in /users/{id}, which `regex` would take for a fuzzy match
            return r"\{"
    return piece[0]


def _resource(schema: Any) -> Any:
    referencing: Any = import_module("referencing")  # mypy cannot see its classes' fields
    any_draft = referencing.Specification(
        name="any draft",
        id_of=_id_of,
        subresources_of=_parts_of,
        anchors_in=lambda _, part: [
            referencing.Anchor(name, _resource(part)) for name in _anchors(part)
        ],
        maybe_in_subresource=lambda segments, resolver, subresource: resolver.in_subresource(
            subresource
        ),
    )
    return any_draft.create_resource(schema)


def _parts_of(schema: dict[str, Any]) -> list[Any]:
    return [part for value in schema.values() for part in as_list(value) if isinstance(part, dict)]


def _id_of(schema: Any) -> str | None:
    return next((name for name in _texts(schema, "$id", "id") if not name.startswith("#")), None)


def _anchors(schema: Any) -> list[str]:
    of_old_drafts = [name[1:] for name in _texts(schema, "$id", "id") if name.startswith("#")]
    return [*of_old_drafts, *_texts(schema, "$anchor", "$dynamicAnchor")]


def _texts(schema: Any, *keys: str) -> list[str]:
    values = map(schema.get, keys) if isinstance(schema, dict) else ()
    return [value for value in values if isinstance(value, str)]
