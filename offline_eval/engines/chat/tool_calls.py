"""How tools, calls and results stand in a prompt, and how the library reads calls from a reply."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from transformers.utils.chat_parsing import ResponseParser

from offline_eval.core.records import Message
from offline_eval.core.tools import Tool, ToolCall
from offline_eval.engines.chat.call_formats import CALLS, OPENING, REMAINS, ResponseTemplate

_DEEPEST = 32
_NAMING_KEY = r"(?i:\w*name|tool|function|action|call|command|method|to(?==)|recipient)"
_PROMPT = """\
You help the user by making function calls. Here are the functions, in JSON:
<tools>{tools}</tools>

Write a call exactly like this, with no words around it:
<tool_call>[{{"name": "some_function", "arguments": {{"some_parameter": "some value"}}}}]\
</tool_call>
After the function returns, answer the user in a plain sentence."""


def schemas(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": tool.model_dump()} for tool in tools]


def written_out(message: Message, instructions: str) -> Message:
    """The assistant's message with its calls as text, for a template that would leave them out.

    They are laid out as in the instructions' example. A model that is shown its own call without
    the line breaks that it wrote can call again and again.
    """
    if not message.calls:
        return message
    example = re.search(rf"{OPENING}(\s*)(\[?)\s*\{{", instructions)
    gap, in_list = example.groups() if example else ("\n", "")
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
    bodies = (json.dumps(own, ensure_ascii=False) for own in ([calls] if in_list else calls))
    parts = [message.text, *(f"{OPENING}{gap}{body}{gap}</tool_call>" for body in bodies)]
    return Message(role=message.role, text="\n".join(filter(None, parts)))


def prompted(messages: Sequence[Message], tools: Sequence[Tool]) -> Iterator[Message]:
    """The conversation for a template that knows no tools. Results come in the user's role."""
    listed = json.dumps([tool.model_dump() for tool in tools], ensure_ascii=False)
    system = [message.text for message in messages[:1] if message.role == "system"]
    yield Message(role="system", text="\n\n".join([*system, _PROMPT.format(tools=listed)]))
    for is_result, group in groupby(messages[len(system) :], lambda own: own.role == "tool"):
        if not is_result:
            yield from (written_out(message, _PROMPT) for message in group)
            continue
        results = list(group)
        yield Message(
            role="user",
            text="\n".join(f"The function returned: {own.text}" for own in results),
            images=[image for own in results for image in own.images],
            audio=[sound for own in results for sound in own.audio],
        )


def read_calls(
    reply: str, template: ResponseTemplate, tools: Sequence[Tool], prompt: str = ""
) -> tuple[str, list[ToolCall]]:
    """The reply's text and its calls. What only looks like a call becomes an `unparsed` one."""
    parser = ResponseParser(dict(template), prefix=prompt, tools=list(schemas(tools)))
    events, broken = list[dict[str, Any]](), False
    try:
        for piece in re.split(r"(?<=[>\]])", reply):  # or a broken call would hide those before it
            events += parser.feed(piece)
        events += parser.finalize()[1]
    except (ValueError, KeyError, TypeError, RecursionError):
        broken = True
    values = [e["value"] for e in events if e["type"] == "region_close" and e["field"] == CALLS]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    calls = [_call(item) or ToolCall(unparsed=reply) for item in items]
    chunks = (e["text"] for e in events if e["type"] == "region_chunk" and e["field"] == "content")
    text = "".join(chunks).strip()
    if broken or _looks_like_a_call(text, tools):
        calls.append(ToolCall(unparsed=reply if broken else text))
    return text, calls


def _looks_like_a_call(text: str, tools: Sequence[Tool]) -> bool:
    """In a form that this model's template does not have. A tool's name as a word is no call."""
    names = "|".join(re.escape(tool.name) for tool in tools)
    name = rf"(?:\w+\.)?(?:{names})(?![\w-])"
    forms = (
        REMAINS,
        rf"\b{_NAMING_KEY}[\"'*`]*\s*[:=][\s\"'*`\[]*{name}",  # in JSON, YAML, XML or ReAct
        rf"[{{,]\s*[\"']?{name}[\"']?\s*:\s*[{{\[]",  # as the key of its arguments
        rf"\{{[^{{}}]*\b{name}[^{{}}]*(?:\{{|param|arg)",  # in damaged JSON, before its arguments
        rf"<{name}|<{_NAMING_KEY}>\s*{name}",
        rf"\b{name}(?:[{{\[]|\((?!e?s\)))",  # as in a program, but not "refund(s)"
    )
    return any(re.search(form, text) for form in forms)


def _call(item: Any) -> ToolCall | None:
    try:
        found = item.get("function", item)
        arguments = found.get("arguments", found.get("parameters")) or {}
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        call = ToolCall(name=found["name"], arguments=arguments)
        json.dumps([call.name, arguments], ensure_ascii=False, allow_nan=False).encode()
        return call if call.name and _depth(arguments) <= _DEEPEST else None
    except (AttributeError, KeyError, ValueError, TypeError, RecursionError):
        return None


def _depth(value: Any) -> int:
    items = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth, items), default=0) if isinstance(items, list) else 0
