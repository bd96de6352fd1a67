"""How tools, calls and results stand in a prompt, and how the library reads calls from a reply."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from transformers.utils.chat_parsing import ResponseParser

from offline_eval.core.records import Message
from offline_eval.core.tools import Tool, ToolCall

ResponseTemplate = Mapping[str, Any]
_CALLS, _DEEPEST = "tool_calls", 32
OPENING = "<tool_call>"


def _template(**calls: Any) -> ResponseTemplate:
    fields = {_CALLS: {"repeats": True, **calls}, "content": {"content": "text"}}
    return {"start_anchor": "\0", "fields": fields}  # no prompt is given to these


# For checkpoints that state no response template. The first is also the prompted form.
TAGGED = _template(open=OPENING, close="</tool_call>", content="json")
KNOWN: tuple[ResponseTemplate, ...] = (
    TAGGED,
    _template(
        open_pattern=r"<tool_call>\s*<function=(?P<name>[^>\n]+)>",
        close_pattern=r"</function>\s*</tool_call>",
        content="xml-inline",
        content_args={
            "tag_pattern": r"<parameter=(?P<key>[^>\n]+)>\s*(?P<value>.*?)\s*</parameter>"
        },
        transform={"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
    ),
)
_PROMPT = """\
You are an assistant that can call functions. You have access to these tools:
<tools>{tools}</tools>

To call a function, your output MUST have this format, and no other text:
<tool_call>[{{"name": "func_name", "arguments": {{"argument1": "value1"}}}}]</tool_call>
Once you have its result, answer the user's question in a plain sentence."""


def schemas(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": tool.model_dump()} for tool in tools]


def written_out(message: Message, in_list: bool = False) -> Message:
    """The assistant's message with its calls as text, for a template that would leave them out."""
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
    bodies = (json.dumps(own, ensure_ascii=False) for own in ([calls] if in_list else calls))
    parts = [message.text, *(f"{OPENING}{body}</tool_call>" for body in bodies)]
    return Message(role=message.role, text="\n".join(filter(None, parts))) if calls else message


def prompted(messages: Sequence[Message], tools: Sequence[Tool]) -> Iterator[Message]:
    """The conversation for a template that knows no tools. Results come in the user's role."""
    listed = json.dumps([tool.model_dump() for tool in tools], ensure_ascii=False)
    system = [message.text for message in messages[:1] if message.role == "system"]
    yield Message(role="system", text="\n\n".join([*system, _PROMPT.format(tools=listed)]))
    for is_result, group in groupby(messages[len(system) :], lambda own: own.role == "tool"):
        if not is_result:
            yield from (written_out(message, in_list=True) for message in group)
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
    try:
        parser = ResponseParser(dict(template), prefix=prompt, tools=list(schemas(tools)))
        events = [*parser.feed(reply), *parser.finalize()[1]]
    except (ValueError, KeyError, TypeError, RecursionError):
        return "", [ToolCall(unparsed=reply)]
    values = [e["value"] for e in events if e["type"] == "region_close" and e["field"] == _CALLS]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    calls = [_call(item) or ToolCall(unparsed=reply) for item in items]
    chunks = (e["text"] for e in events if e["type"] == "region_chunk" and e["field"] == "content")
    text = "".join(chunks).strip()
    names = "|".join(re.escape(tool.name) for tool in tools)
    if re.search(rf"""</?tool_call|["']name["']\s*:\s*["'](?:{names})["']|\b(?:{names})\(""", text):
        calls.append(ToolCall(unparsed=text))
    return text, calls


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
