"""gpt-oss writes a row of messages, each under a header with its channel and any recipient."""

import re
from typing import NamedTuple

_CHANNEL = "<|channel|>"
_END = r"<\|(?:end|call)\|>\s*"
# The token limit may cut the last header short.
_HEADER = re.compile(
    rf"((?:{_END})?(?:<\|start\|>\w*)?(?:\s?to=[^\s<]{{1,200}}\s?)?<\|channel\|>\w*"
    rf"(?:.{{0,200}}?<\|message\|>|(?:\s?to=.{{0,200}})?$)|{_END}(?:<\|start\|>\w*)?$)"
)


class Sent(NamedTuple):
    channel: str
    recipient: str  # empty for the user
    text: str


def messages_in(output: str) -> list[Sent]:
    """There are none unless the output begins with a header."""
    before, *parts = _HEADER.split(output.strip())
    if before or not parts or _CHANNEL not in parts[0]:
        return []
    return [
        Sent(_after(r"<\|channel\|>", header), _after(r"\bto=", header), text)
        for header, text in zip(parts[::2], parts[1::2], strict=True)
    ]


def beside_calls(messages: list[Sent]) -> tuple[str, str]:
    """Give (reasoning, answer). A preamble is shown to the user, and may have analysis after it."""
    reasoning, answer, has_answered = list[str](), list[str](), False
    for channel, _, text in (message for message in messages if not message.recipient):
        has_answered |= channel == "final"
        (reasoning if channel == "analysis" and not has_answered else answer).append(text)
    return "\n".join(reasoning).strip(), "\n".join(answer).strip()


def _after(mark: str, header: str) -> str:
    match = re.search(rf"{mark}([^\s<]*)", header)
    return match[1] if match else ""
