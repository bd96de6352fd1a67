"""Lists a tool in a form that the chat template can show.

Many templates walk a schema themselves. They raise on what they did not expect, or leave it out.
"""

import json
from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import count
from typing import Any

from offline_eval.core.tools import Tool
from offline_eval.engines.chat.subschemas import COMBINING, Schema, Subschemas, choices, of_item
from offline_eval.util.errors import CallError

_DEEPEST, _MOST_PARTS = 5, 300  # of a schema that is written out, as one can refer to itself
NO_PARAMETERS: Schema = {"type": "object", "properties": {}, "required": []}
_LIMITS = ("format", "pattern", "minimum", "maximum", "minLength", "maxLength", "default")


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
        fewer = (
            form.model_copy(update={"parameters": _without(form.parameters, n)}) for n in names
        )
        return all(word in prompt for word in (tool.name, *words)) and prompt not in map(
            show, fewer
        )

    if all(key in shown for key in COMBINING if f'"{key}": ' in written) and is_whole(tool):
        return tool
    plain = tool.model_copy(update={"parameters": _plain_parameters(tool.parameters)})
    if is_whole(plain):
        return plain
    description = f"{tool.description} Its arguments, as a JSON schema: {written}".strip()
    for parameters in (plain.parameters, NO_PARAMETERS):
        form = Tool(name=tool.name, description=description, parameters=parameters)
        if tool.name in show(form):
            return form
    raise CallError(f"the model's chat template cannot show the tool {tool.name}")


def _plain_parameters(root: Schema) -> Schema:
    """With no references or unions, and with a `type` and a `description` in each part."""
    within, parts = Subschemas(root), count()

    def plain(schema: Any, depth: int) -> Schema:
        options = within.options(schema)
        kinds = [option for option in options if option.get("type") != "null"] or [{}]
        alike = [option for option in kinds if option.get("type") == kinds[0].get("type")]
        first = alike[0]
        part = {"type": first.get("type", "string"), "description": first.get("description", "")}
        part |= {key: first[key] for key in _LIMITS if first.get(key) is not None}
        if len(alike) < len(kinds) or "type" not in first:
            types = dict.fromkeys(option.get("type", "any") for option in kinds)
            part["description"] = f"{part['description']} (type: {' or '.join(types)})".strip()
        if all(map(choices, alike)):
            part["enum"] = [choice for option in alike for choice in choices(option) or ()]
        if len(kinds) < len(options):
            part["nullable"] = True
        is_open = depth < _DEEPEST and (next(parts) < _MOST_PARTS or not depth)
        if part["type"] == "array":
            part["items"] = plain(of_item(first, 0), depth + 1) if is_open else {"type": "string"}
        if part["type"] == "object":
            members = [pair for option in alike for pair in option.get("properties", {}).items()]
            allowed = {name: own for name, own in members if own is not False and is_open}
            part["properties"] = {name: plain(own, depth + 1) for name, own in allowed.items()}
            needed = [option.get("required", ()) for option in alike]
            part["required"] = [name for name in allowed if all(name in own for own in needed)]
        return part

    whole = plain(root, 0)
    return {key: whole.get(key, usual) for key, usual in NO_PARAMETERS.items()}


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _tables(value: Any) -> Iterator[Schema]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _tables(item)


def _without(schema: Schema, name: str) -> Schema:
    """The schema with no property of that name, at any depth."""
    copy = deepcopy(schema)
    for table in _tables(copy):
        if isinstance(members := table.get("properties"), dict):
            members.pop(name, None)
    return copy
