"""How model families write a tool call, as templates for transformers' response parser.

They serve checkpoints that state no response template. One is used only if it reads back a call as
the checkpoint's own chat template writes it.
"""

from collections.abc import Mapping
from typing import Any

ResponseTemplate = Mapping[str, Any]
CALLS, OPENING = "tool_calls", "<tool_call>"
# What is left of a call that did not match its family's form.
REMAINS = r"[<\[][|/]*(?i:tool_call|python_tag)|<function="

_NAMED = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}


def _template(**calls: Any) -> ResponseTemplate:
    fields = {CALLS: {"repeats": True, **calls}, "content": {"content": "text"}}
    return {"start_anchor": "\0", "fields": fields}  # no prompt is given to these


TAGGED = _template(open=OPENING, close="</tool_call>", content="json")  # also the prompted form
KNOWN: dict[str, ResponseTemplate] = {
    "Qwen, in JSON": TAGGED,
    "Qwen, in XML": _template(
        open_pattern=r"<tool_call>\s*<function=(?P<name>[^>\n]+)>",
        close_pattern=r"</function>\s*</tool_call>",
        content="xml-inline",
        content_args={
            "tag_pattern": r"<parameter=(?P<key>[^>\n]+)>\s*(?P<value>.*?)\s*</parameter>"
        },
        transform=_NAMED,
    ),
    "GLM": _template(
        open_pattern=r"<tool_call>\s*(?P<name>[\w.-]+)\s*(?=<arg_key>|</tool_call>)",
        close="</tool_call>",
        content="xml-inline",
        content_args={
            "tag_pattern": r"<arg_key>(?P<key>.*?)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_v"
        },
        transform=_NAMED,
    ),
    "Gemma": _template(
        open_pattern=r"<\|tool_call>call:(?P<name>[\w.-]+)(?=\{)",
        close="<tool_call|>",
        content="json",
        content_args={"unquoted_keys": True, "string_delims": [['<|"|>', '<|"|>']]},
        transform=_NAMED,
    ),
    "LFM": _template(
        open="<|tool_call_start|>", close="<|tool_call_end|>", content="python-call-list"
    ),
    "Mistral": _template(
        open_pattern=r"\[TOOL_CALLS\](?P<name>[\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]",
        close_pattern=r"(?=\[TOOL_CALLS\])",
        content="json",
        transform=_NAMED,
    ),
    "Mistral, in a list": _template(open="[TOOL_CALLS]", content="json"),
    # No mark sets its calls apart, so other JSON with a `name` must stay an answer.
    "Llama": _template(
        open_pattern=r'(?:<\|python_tag\|>)?(?=\{[^{}]*"name"\s*:[^{}]*"parameters"\s*:)',
        content="json",
    ),
}
