"""Tells a reply's reasoning from its answer.

Only reasoning that comes first counts, so a mark inside an answer hides nothing from a judge.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

FIELDS = ("reasoning_content", "reasoning", "thinking")  # what templates and parsers call it
_CHANNEL = "<|channel|>"
_END = r"<\|(?:end|call)\|>\s*"
# The token limit may cut the last header short.
_HEADER = re.compile(
    rf"((?:{_END})?(?:<\|start\|>\w*)?(?:\s?to=[^\s<]{{1,200}}\s?)?<\|channel\|>\w*"
    rf"(?:.{{0,200}}?<\|message\|>|(?:\s?to=.{{0,200}})?$)|{_END}(?:<\|start\|>\w*)?$)"
)


class Marks(NamedTuple):
    opening: str  # empty if the prompt always opens it, with a mark that is not known
    closing: str


# For checkpoints that state no marks, in a response template or in their chat template.
KNOWN_MARKS: tuple[Marks, ...] = (
    Marks("<think>", "</think>"),
    Marks("[THINK]", "[/THINK]"),
    Marks("\u25c1think\u25b7", "\u25c1/think\u25b7"),
    Marks("<|channel>thought", "<channel|>"),
    Marks("<seed:think>", "</seed:think>"),
    Marks("<thought>", "</thought>"),
    Marks("<|START_THINKING|>", "<|END_THINKING|>"),
)


@dataclass(frozen=True)
class ReplyFormat:
    marks: tuple[Marks, ...] = KNOWN_MARKS
    opener: str = ""  # what the template puts after the last message
    lead: str = ""  # and between that and an answer with no reasoning
    parser: Callable[[str], Any] | None = None  # gives the library's parser for a prompt
    reasons: bool = False  # the checkpoint shows that its model does

    def left_open(self, prompt: str) -> Marks | None:
        """The marks of a reasoning block that the prompt opens and does not close."""
        opener = self.opener if prompt.endswith(self.opener) else ""
        for marks in self.marks:
            unclosed = opener.rfind(marks.opening) > opener.rfind(marks.closing)
            if unclosed or (marks.opening and prompt.rstrip().endswith(marks.opening)):
                return marks
        return None

    def before_answer(self, prompt: str) -> str:
        """The text to append to a prompt to skip any reasoning and reach the answer."""
        marks = self.left_open(prompt)
        if marks and marks.closing not in self.lead:
            return f"{marks.closing}\n\n"
        return self.lead

    def split(self, prompt: str, output: str) -> tuple[str, str] | None:
        """Give (reasoning, answer), or None for a plain answer. Unclosed, it leaves no answer."""
        output = output.strip()
        if messages := messages_in(output):
            return _leading([(sent.channel == "analysis", f"{sent.text}\n") for sent in messages])
        if self.parser and (parts := _by_library(self.parser, prompt, output)):
            return parts
        opened = (m for m in self.marks if m.opening and output.startswith(m.opening))
        if marks := self.left_open(prompt) or next(opened, None):
            reasoning, _, answer = output.removeprefix(marks.opening).partition(marks.closing)
            return reasoning.strip(), answer.strip()
        if (lead := self.lead.strip()) and output.startswith(lead):
            return "", output.removeprefix(lead).strip()
        return None


def _by_library(start: Callable[[str], Any], prompt: str, output: str) -> tuple[str, str] | None:
    """Split by the parser's events, as its final message keeps only each field's last part."""
    try:
        parser = start(prompt)
        events = [*parser.feed(output), *parser.finalize()[1]]
    except ValueError:  # such as a tool call that is no JSON
        return None
    chunks = [(e["field"] in FIELDS, e["text"]) for e in events if e["type"] == "region_chunk"]
    reasoning, answer = _leading(chunks)
    return (reasoning, answer) if reasoning else None


def _leading(chunks: list[tuple[bool, str]]) -> tuple[str, str]:
    """Split (is reasoning, text) chunks into the leading reasoning and all the rest."""
    answers = (n for n, (reasons, text) in enumerate(chunks) if not reasons and text.strip())
    first, texts = next(answers, len(chunks)), [text for _, text in chunks]
    return "".join(texts[:first]).strip(), "".join(texts[first:]).strip()


class Sent(NamedTuple):
    """One of gpt-oss's messages, each under a header with its channel and any recipient."""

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
