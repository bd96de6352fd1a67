"""Reads the calls in a reply. What only looks like a call becomes an `unparsed` one."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import dropwhile
from typing import Any

import regex
from transformers.utils.chat_parsing import ResponseParser

from offline_eval.config.schema_dialects import Plain
from offline_eval.config.tool_schemas import depth_of
from offline_eval.config.validation import as_list
from offline_eval.core.tools import Tool, ToolCall
from offline_eval.engines.chat.call_formats import (
    CALLS,
    CHANNELS,
    ResponseTemplate,
    has_bare_values,
)
from offline_eval.engines.chat.reasoning import FIELDS, beside_calls, messages_in
from offline_eval.engines.chat.stray_calls import stray_call
from offline_eval.engines.chat.subschemas import (
    choices,
    of_arguments,
    of_item,
    of_property,
    options_of,
    type_of,
)

Event = dict[str, Any]
_DEEPEST = 32
_NAME_KEYS, _ARGUMENT_KEYS = ("name", "tool_name"), ("arguments", "parameters", "args")
_LABELS = {"type", "id", "tool_call_id", "index"}
_ARGUMENT_TAG = re.compile(r"<(?:parameter[= ]|arg_key>|param name=)|[:\uff5c] ?parameter name=")
_NUMBER = re.compile(r"[-+]?(?:\d{1,100}(?:\.\d{0,100})?|\.\d{1,100})(?:[eE][-+]?\d{1,2})?", re.A)
_WORDS = {"true": True, "false": False, "null": None, "none": None}


def read_calls(
    reply: str,
    template: ResponseTemplate,
    tools: Sequence[Tool],
    prompt: str = "",
    *,
    is_cut: bool = False,
) -> tuple[str, list[ToolCall]]:
    """The reply's text and its calls. A call that is read only in part is also unparsed."""
    text, calls = _by_channel(reply, tools)  # gpt-oss may use them though told another form
    if template is not CHANNELS:
        text, in_text = _by_template(text, template, tools, prompt, is_cut)
        calls += in_text
    if stray_call(text, tools, is_cut=is_cut):
        calls.append(ToolCall(unparsed=text))
    distinct = {call.unparsed or n: call for n, call in enumerate(calls)}  # a read call may repeat
    return text.strip(), list(distinct.values())


def _by_template(
    reply: str, template: ResponseTemplate, tools: Sequence[Tool], prompt: str, is_cut: bool
) -> tuple[str, list[ToolCall]]:
    options = template["fields"].get(CALLS, {}).get("content_args", {})
    is_bare = has_bare_values(template)
    events, is_whole = _events(reply, ResponseParser(dict(template), prefix=prompt), is_cut)

    chunks = [event for event in events if event["type"] == "region_chunk"]
    said = list(dropwhile(lambda part: part["field"] in FIELDS or part["text"].isspace(), chunks))
    reasoning = "".join(chunk["text"] for chunk in chunks[: len(chunks) - len(said)]).strip()
    unread = ToolCall(unparsed=reply.replace(reasoning, "", 1) or reply)
    if "tag_pattern" in options:
        body = "".join(chunk["text"] for chunk in chunks if chunk["field"] == CALLS)
        is_whole &= _is_only_tags(body, options["tag_pattern"])

    values = [e["value"] for e in events if e["type"] == "region_close" and e["field"] == CALLS]
    items = [item for value in values for item in as_list(value)]
    calls = [call for item in items for call in _calls(item, tools, unread, is_bare)]
    text = "".join(chunk["text"] for chunk in said if chunk["field"] != CALLS).strip()
    return text, calls if is_whole else [*calls, unread]


def _events(reply: str, parser: ResponseParser, is_cut: bool) -> tuple[list[Event], bool]:
    """And whether they cover the reply, with no call left open by the token limit."""
    events = list[Event]()
    try:
        for piece in re.split(r"(?<=[>\]])", reply):  # or a broken call would hide those before it
            events += parser.feed(piece)
        last = parser.finalize()[1]
    except (ValueError, KeyError, TypeError, RecursionError):
        return events, False
    return events + last, not (is_cut and any(event["field"] == CALLS for event in last))


def _is_only_tags(body: str, tag: str) -> bool:
    """The library skips an argument whose tag is not closed, or takes it for part of another."""
    pattern = regex.compile(tag, regex.DOTALL)
    values = (match.groupdict().get("value") or "" for match in pattern.finditer(body))
    rest = re.sub(r"</[^<>]*>|[\s,]", "", pattern.sub("", body))
    return not rest and not any(map(_ARGUMENT_TAG.search, values))


def _by_channel(reply: str, tools: Sequence[Tool]) -> tuple[str, list[ToolCall]]:
    """A built-in tool, such as `python`, is not there to answer, and its input is no JSON."""
    if not (messages := messages_in(reply)):
        return reply, []
    offered, calls = {tool.name for tool in tools}, []
    for _, recipient, body in (message for message in messages if message.recipient):
        name = recipient.removeprefix("functions.")
        unread = ToolCall(unparsed=f"to={recipient} {body}")
        calls += _calls({"name": name, "arguments": body.strip()}, tools, unread, is_bare=False)
        calls += [unread] if name not in offered or not body.strip() else []
    return beside_calls(messages)[1], calls


def _calls(item: Any, tools: Sequence[Tool], unread: ToolCall, is_bare: bool) -> list[ToolCall]:
    """The call. `unread` replaces a damaged one, and follows one with arguments elsewhere."""
    try:
        parts = dict(item["function"] if isinstance(item.get("function"), dict) else item)
        name = parts.pop(next(key for key in _NAME_KEYS if key in parts))
        arguments = parts.pop(next((key for key in _ARGUMENT_KEYS if key in parts), ""), None) or {}
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        call = ToolCall(name=name, arguments=arguments)
        if tool := next((tool for tool in tools if tool.name == name), None):
            call = ToolCall(name=name, arguments=typed(arguments, tool, is_bare=is_bare))
        json.dumps([name, call.arguments], ensure_ascii=False, allow_nan=False).encode()
        if not name or depth_of(call.arguments) > _DEEPEST:
            return [unread]
    except (AttributeError, KeyError, StopIteration, ValueError, TypeError, RecursionError):
        return [unread]
    has_others = parts.keys() & _ARGUMENT_KEYS if arguments else parts.keys() - _LABELS
    return [call, unread] if has_others else [call]


def typed(arguments: dict[str, Any], tool: Tool, *, is_bare: bool) -> dict[str, Any]:
    """Give the arguments the types that the tool's schema states, where that loses nothing.

    In a format that `is_bare`, no quotes tell an argument that is text from any other.
    """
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
        return [_typed(item, [of_item(o, n) for o in options]) for n, item in enumerate(value)]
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
