"""The marks that models put around their reasoning."""

from typing import NamedTuple


class Marks(NamedTuple):
    opening: str
    closing: str


_MARKS = (
    Marks("<think>", "</think>"),
    Marks("[THINK]", "[/THINK]"),
    Marks("\u25c1think\u25b7", "\u25c1/think\u25b7"),
    Marks("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
)


def marks_of(prompt: str, output: str) -> Marks | None:
    """Only reasoning that comes first counts, so a mark inside an answer hides nothing."""
    prompt, output = prompt.rstrip(), output.lstrip()
    return next(
        (m for m in _MARKS if output.startswith(m.opening) or prompt.endswith(m.opening)), None
    )
