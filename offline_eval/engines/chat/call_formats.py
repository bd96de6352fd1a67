"""How model families write a tool call, as templates for transformers' response parser.

They serve checkpoints that state no response template. One is used only if it reads back a call as
the checkpoint's own chat template writes it.
"""

from collections.abc import Mapping
from typing import Any

ResponseTemplate = Mapping[str, Any]
CALLS, OPENING = "tool_calls", "<tool_call>"
# With one of these a model hands over to a tool. Not every checkpoint lists it as an end token.
HANDOVERS = ("<|call|>", "<|tool_response>", "<|observation|>", "<|eom_id|>")

_NAMED = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
_FAMILY = r"(?:\w+:|\uff5cDSML\uff5c ?)?"  # before the name of a tag
_GROUP = rf"{_FAMILY}(?:tool_call|(?:tool_|function_)?calls)"


def _template(**calls: Any) -> ResponseTemplate:
    fields = {CALLS: {"repeats": True, **calls}, "content": {"content": "text"}}
    return {"start_anchor": "\0", "fields": fields}  # no prompt is given to these


def _in_tags(opening: str, closing: str, argument: str) -> ResponseTemplate:
    return _template(
        open_pattern=opening,
        close_pattern=closing,
        content="xml-inline",
        content_args={"tag_pattern": argument},
        transform=_NAMED,
    )


TAGGED = _template(open=OPENING, close="</tool_call>", content="json")  # also the prompted form
CHANNELS = _template()  # reasoning.py reads these: gpt-oss's headers vary too much for a template
KNOWN: dict[str, ResponseTemplate] = {
    "Qwen, in JSON": TAGGED,
    "Qwen, in XML": _in_tags(
        rf"(?:<{_GROUP}>\s*)?<function=(?P<name>[^>\n]+)>",
        rf"</function>\s*(?:</{_GROUP}>|(?=<function=)|\Z)",
        r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>",
    ),
    "GLM": _in_tags(
        r"<tool_call>\s*(?P<name>[^\s<>{}()\[\]]+)\s*(?=<arg_key>|</tool_call>)",
        "</tool_call>",
        r"<arg_key>(?P<key>[^<]*)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>",
    ),
    "DeepSeek": _in_tags(
        rf'(?:<{_GROUP}>\s*)?<{_FAMILY}(?:invoke|function) name="(?P<name>[^"\n]+)">',
        rf"</{_FAMILY}(?:invoke|function)>(?:\s*</{_GROUP}>)?",
        rf'<{_FAMILY}param(?:eter)? name="(?P<key>[^"\n]+)"[^>]*>'
        rf"(?:<!\[CDATA\[)?(?P<value>.*?)(?:\]\]>)?</{_FAMILY}param(?:eter)?>",
    ),
    "Gemma": _template(
        open_pattern=r"<\|tool_call>call:(?P<name>[^\s<{]+)(?=\{)",
        close="<tool_call|>",
        content="json",
        content_args={"unquoted_keys": True, "string_delims": [['<|"|>', '<|"|>']]},
        transform=_NAMED,
    ),
    "LFM": _template(
        open="<|tool_call_start|>", close="<|tool_call_end|>", content="python-call-list"
    ),
    "Mistral": _template(
        open_pattern=r"\[TOOL_CALLS\](?P<name>[^\s\[]+)(?:\[CALL_ID\]\w+)?\[ARGS\]",
        close_pattern=r"(?=\[TOOL_CALLS\])",
        content="json",
        transform=_NAMED,
    ),
    "Mistral, in a list": _template(open="[TOOL_CALLS]", content="json"),
    "Nemotron, in a list": _template(open="<TOOLCALL>", close="</TOOLCALL>", content="json"),
    "Command": _template(open="<|START_ACTION|>", close="<|END_ACTION|>", content="json"),
    "gpt-oss": CHANNELS,
    # No mark sets its calls apart, so other JSON with a `name` must stay an answer.
    "Llama": _template(
        open_pattern=r'(?:<\|python_tag\|>)?(?=\{[^{}]*"name"\s*:[^{}]*"parameters"\s*:)',
        close_pattern=r'(?<=\})\s*;?\s*(?=\{\s*"\w)',
        content="json",
    ),
}


def has_bare_values(template: ResponseTemplate) -> bool:
    """Whether it gives each argument as the text that was written."""
    calls = template["fields"].get(CALLS, {})
    options = calls.get("content_args", {})
    parser = (options.get("value_parser") or {}).get("name", "text")
    is_flat = calls.get("content") in ("xml-inline", "kv-lines")
    return is_flat and parser == "text" and "value_parser_by" not in options


def with_bare_values(template: ResponseTemplate) -> ResponseTemplate:
    """A checkpoint's own may read each value as JSON, which turns the text 1.10 into a number."""
    calls = template["fields"].get(CALLS, {})
    if "value_parser" not in (options := calls.get("content_args", {})):
        return template
    calls = calls | {"content_args": options | {"value_parser": None}}
    return {**template, "fields": template["fields"] | {CALLS: calls}}
