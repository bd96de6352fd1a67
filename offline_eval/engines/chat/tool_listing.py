"""Lists a tool in a form that the chat template can show.

Many templates walk a schema themselves. They raise on what they did not expect, or leave it out.
"""

import json
from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import Any

from offline_eval.core.tools import Tool
from offline_eval.engines.chat.subschemas import choices, of_arguments, of_item, options_of
from offline_eval.util.errors import CallError

Schema = dict[str, Any]
NO_PARAMETERS: Schema = {"type": "object", "properties": {}, "required": []}
_DEEPEST, _MOST_PARTS = 5, 300  # of a schema that is written out, as one can refer to itself
_COMBINING = ("$ref", "allOf", "anyOf", "oneOf")
_COPIED = ("format", "pattern", "minimum", "maximum", "minLength", "maxLength", "default")


def listed(tool: Tool, show: Callable[[Tool], str]) -> Tool:
    """The first form that loses no argument. `show` gives a prompt, or "" if the template fails."""
    shown, written = show(tool), json.dumps(tool.parameters, ensure_ascii=False)
    if any(_squeezed(printed) in _squeezed(shown) for printed in (written, str(tool.parameters))):
        return tool
    tables = list(_tables(tool.parameters))
    members = (table.get("properties") for table in tables)
    names = {name for table in members if isinstance(table, dict) for name in table}
    fixed = (choice for table in tables for choice in choices(table) or ())
    words = {word for word in fixed if isinstance(word, str) and word.isidentifier()}

    def is_whole(form: Tool) -> bool:
        """An argument is shown if the prompt would differ without it."""
        prompt = show(form) if len(names) <= _MOST_PARTS else ""
        if not all(word in prompt for word in (tool.name, *words)):
            return False
        return all(show(_without(form, name)) != prompt for name in names)

    if all(key in shown for key in _COMBINING if f'"{key}": ' in written) and is_whole(tool):
        return tool
    simple = tool.model_copy(update={"parameters": _simple_parameters(tool)})
    is_described = _descriptions(tool.parameters) <= _descriptions(simple.parameters)
    if is_described and not any(map(_has_several_types, tables)) and is_whole(simple):
        return simple
    description = f"{tool.description} Its arguments, as a JSON schema: {written}".strip()
    for parameters in (simple.parameters, NO_PARAMETERS):
        form = Tool(name=tool.name, description=description, parameters=parameters)
        if tool.name in show(form):
            return form
    raise CallError(f"the model's chat template cannot show the tool {tool.name}")


def _simple_parameters(tool: Tool) -> Schema:
    """With no references or unions, and with a `type` and a `description` in each part."""
    parts = count()

    def simple(schema: Any, written: Schema, depth: int) -> Schema:
        options = options_of(schema)
        kinds = [option for option in options if option.get("type") != "null"] or [{}]
        alike = [option for option in kinds if option.get("type") == kinds[0].get("type")]
        part: Schema = {"type": alike[0].get("type", "string")}
        part["description"] = str(written.get("description") or "")
        part |= {key: written[key] for key in _COPIED if written.get(key) is not None}
        if all(map(choices, alike)):
            fixed = (choice for option in alike for choice in choices(option) or ())
            part["enum"] = list(
                {repr(value): value for value in fixed if value is not None}.values()
            )
        if len(kinds) < len(options):
            part["nullable"] = True
        is_open = depth < _DEEPEST and next(parts) < _MOST_PARTS
        if part["type"] == "array":
            items = of_item(alike[0], 0) if is_open else True
            part["items"] = simple(items, _inner(written, "items"), depth + 1)
        if part["type"] == "object":
            members = [pair for option in alike for pair in option.get("properties", {}).items()]
            part["properties"] = {
                name: simple(member, _inner(_inner(written, "properties"), name), depth + 1)
                for name, member in members
                if is_open and member is not False
            }
            needed = [option.get("required", ()) for option in alike]
            part["required"] = [n for n in part["properties"] if all(n in keys for keys in needed)]
        return part

    whole = simple(of_arguments(tool), tool.parameters, 0)
    return whole if whole["type"] == "object" else NO_PARAMETERS


def _inner(schema: Schema, key: str) -> Schema:
    return inner if isinstance(inner := schema.get(key), dict) else {}


def _has_several_types(table: Schema) -> bool:
    """Besides null. The simple form keeps only the first."""
    lists = (table[key] for key in ("type", "anyOf", "oneOf") if isinstance(table.get(key), list))
    types = (kind.get("type") if isinstance(kind, dict) else kind for kind in chain(*lists))
    return len(set(map(str, types)) - {"null"}) > 1


def _descriptions(schema: Schema) -> set[str]:
    texts = (table.get("description") for table in _tables(schema))
    return {text for text in texts if isinstance(text, str) and text}


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _tables(value: Any) -> Iterator[Schema]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _tables(item)


def _without(tool: Tool, name: str) -> Tool:
    """The tool with no property of that name, at any depth."""
    copy = tool.model_copy(deep=True)
    for table in _tables(copy.parameters):
        if isinstance(members := table.get("properties"), dict):
            members.pop(name, None)
    return copy
