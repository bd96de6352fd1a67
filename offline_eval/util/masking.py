"""Takes secrets and system prompts out of text that others wrote, before a message quotes it."""

import re
from collections.abc import Iterable
from functools import lru_cache

from offline_eval.util.words import masked

_QUOTATION = 24  # letters and digits in a row that a text shares with a prompt which it quotes
_SHORTEST_PROMPT = 8
# What `repr` or JSON made of a line break is no letter.
_LETTER = re.compile(r"\\[nrt]|([^\W_])")


@lru_cache(maxsize=1024)  # the episodes of a large run share a few reasons
def printable(text: str, *, secrets: tuple[str, ...], prompts: tuple[str, ...]) -> str:
    for prompt in filter(None, prompts):
        text = _without_quotations(text, prompt)
    return masked(text, sorted(secrets, key=len, reverse=True))


def _without_quotations(text: str, prompt: str) -> str:
    """All from the first quotation to the last goes, whatever its spacing, case or escapes."""
    of_prompt = _spelling(_letters(prompt))
    size = min(_QUOTATION, len(of_prompt))
    letters = _letters(text)
    of_text = _spelling(letters)
    starts = [n for n in range(len(of_text) - size + 1) if of_text[n : n + size] in of_prompt]
    if size < _SHORTEST_PROMPT or not starts:
        return text
    first, last = letters[starts[0]], letters[starts[-1] + size - 1]
    return f"{text[: first.start()]}[system prompt]{text[last.end() :]}"


def _letters(text: str) -> list[re.Match[str]]:
    return [match for match in _LETTER.finditer(text) if match[1]]


def _spelling(letters: Iterable[re.Match[str]]) -> str:
    return "".join(letter[0].lower()[0] for letter in letters)
